/* The operands of attention and cache_write, and which keys a query sees. */
#ifndef DEV_PROTO_OPS_DEFS_ATTENTION_H
#define DEV_PROTO_OPS_DEFS_ATTENTION_H

#include <math.h>

#include "proto/ops/op.h"

#define DEV_MAX_HEAD_SIZE 4096

enum {
    DEV_ATTENTION_Q = 1,
    DEV_ATTENTION_K,
    DEV_ATTENTION_V,
    DEV_ATTENTION_MASK, /* once checked, it has the whole shape that it is broadcast to */
    DEV_ATTENTION_SINKS,
    DEV_ATTENTION_COUNTS,
    DEV_ATTENTION_LENGTHS,
    DEV_ATTENTION_PAGES,
    DEV_ATTENTION_WRITTEN,
};
enum { DEV_ATTENTION_SCALE, DEV_ATTENTION_CAUSAL, DEV_ATTENTION_WINDOW, DEV_ATTENTION_SOFT_CAP };

enum { DEV_CACHE_K = 1, DEV_CACHE_V, DEV_CACHE_SLOTS, DEV_CACHE_K_CACHE, DEV_CACHE_V_CACHE };

/* What a checked attention's shapes and parameters come to. */
typedef struct {
    int64_t sequences, tokens;     /* B, and T: of each sequence, or if packed of all */
    int64_t heads, groups;         /* H and G */
    int64_t key_size, value_size;  /* D and E */
    int64_t page_size, table_size; /* S and L */
    int64_t room;                  /* the most keys of a sequence */
    int64_t window;                /* the most keys that a query sees */
    bool packed, causal;
    float soft_cap;
    const int32_t *counts, *lengths, *pages; /* NULL if absent; only for an op in host memory */
} dev_attention_t;

dev_attention_t dev_attention_of(const dev_op_t *op);

/* Inline, so that the client library, which never calls it, needs no libm. */
static inline float dev_attention_scale(const dev_op_t *op)
{
    const double scale = op->params[DEV_ATTENTION_SCALE].real;
    const int64_t key_size = op->operands[DEV_ATTENTION_K].layout.shape[3];
    return (float)(scale != 0 ? scale : 1 / sqrt((double)DEV_MAX(key_size, 1)));
}

/* From `first` to before `end`. */
typedef struct {
    int64_t first, end;
} dev_key_range_t;

typedef struct {
    int64_t number, queries, length;
} dev_sequence_t;

static inline dev_sequence_t dev_attention_sequence(const dev_attention_t *a, int64_t number)
{
    return (dev_sequence_t){number, a->counts ? a->counts[number] : a->tokens,
                            a->lengths ? a->lengths[number] : a->room};
}

/* The keys that a sequence's queries from `first` to before `end` see between them, mask aside. */
static inline dev_key_range_t dev_attention_keys(const dev_attention_t *a, dev_sequence_t sequence,
                                                 int64_t first, int64_t end)
{
    int64_t past = sequence.length - sequence.queries;
    if (!a->causal)
        return (dev_key_range_t){0, sequence.length};
    return (dev_key_range_t){DEV_MAX(past + first + 1 - a->window, 0), DEV_MAX(past + end, 0)};
}

/* The page of k and v that is at that place in a sequence's table. */
static inline int64_t dev_attention_page(const dev_attention_t *a, int64_t sequence, int64_t place)
{
    return a->pages ? a->pages[sequence * a->table_size + place] : sequence;
}

#endif
