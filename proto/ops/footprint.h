/* Which bytes of a storage a tensor has, for the overlap checks and the error marks. */
#ifndef DEV_PROTO_OPS_FOOTPRINT_H
#define DEV_PROTO_OPS_FOOTPRINT_H

#include "proto/ops/operand.h"

typedef struct {
    size_t offset, size;
} dev_span_t;

/* A tensor has two: from its first element to the end of its last, and its scales. */
enum { DEV_SPAN_DATA, DEV_SPAN_SCALES, DEV_SPAN_COUNT };

static inline bool dev_spans_overlap(dev_span_t a, dev_span_t b)
{
    return DEV_MAX(a.offset, b.offset) < DEV_MIN(a.offset + a.size, b.offset + b.size);
}

/* A contiguous run of bytes, repeated at each level in turn. With no level it is all of `span`. */
typedef struct {
    dev_span_t span;
    struct {
        size_t size, step; /* the extent of what is repeated, and the distance between repeats */
    } levels[DEV_MAX_RANK];
    uint32_t level_count;
    bool repeats; /* two elements may share bytes. It may then hold more than the tensor's bytes */
} dev_footprint_t;

/* That of one of an operand's two spans. */
dev_footprint_t dev_footprint_of(const dev_operand_t *operand,
                                 const dev_span_t spans[DEV_SPAN_COUNT], int part);

/* Never false for two that share a byte. It tells apart slices of one tensor's columns, heads and
 * so on, but may be true for others that only interleave. */
bool dev_footprints_overlap(const dev_footprint_t *a, const dev_footprint_t *b);

bool dev_footprints_equal(const dev_footprint_t *a, const dev_footprint_t *b);

/* The same test of overlap for two operands in one storage. */
bool dev_operands_overlap(const dev_operand_t *a, const dev_span_t a_spans[DEV_SPAN_COUNT],
                          const dev_operand_t *b, const dev_span_t b_spans[DEV_SPAN_COUNT]);

#endif
