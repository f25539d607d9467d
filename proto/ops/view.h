/* A tensor is a view of a storage. The client and the worker each keep one for every handle, and
 * apply each command to it with these same calls. */
#ifndef DEV_PROTO_OPS_VIEW_H
#define DEV_PROTO_OPS_VIEW_H

#include "proto/wire/caps.h"
#include "proto/wire/command.h"

typedef struct {
    size_t offset, size;
} dev_span_t;

enum { DEV_SPAN_DATA, DEV_SPAN_SCALES, DEV_SPAN_COUNT };

typedef struct {
    dev_layout_t layout;
    uint64_t storage;                 /* any number that tells a session's storages apart */
    dev_span_t spans[DEV_SPAN_COUNT]; /* within the storage */
    bool read_only; /* as is every view of it. The client has 0 for its `storage` */
} dev_view_t;

static inline bool dev_spans_overlap(dev_span_t a, dev_span_t b)
{
    return DEV_MAX(a.offset, b.offset) < DEV_MIN(a.offset + a.size, b.offset + b.size);
}

/* The view that a create command makes, and the bytes of storage that it needs. */
dev_status_t dev_view_create(const dev_command_t *command, uint64_t storage, dev_view_t *out_view,
                             dev_error_t *err);
size_t dev_view_storage_bytes(const dev_view_t *view);

/* The view that one of the four view commands makes of `base`. */
dev_status_t dev_view_derive(const dev_view_t *base, const dev_command_t *command,
                             dev_view_t *out_view, dev_error_t *err);

/* Refuses a read-only view as the target of a write or an op. */
dev_status_t dev_view_check_writable(const dev_view_t *view, dev_error_t *err);

/* Checks a range of the tensor's own bytes, which are its data and then its scales. */
dev_status_t dev_view_check_range(const dev_view_t *view, uint64_t offset, uint64_t size,
                                  dev_error_t *err);

/* Where a checked range starts in the storage, and how much of it is contiguous from there. */
dev_span_t dev_view_locate(const dev_view_t *view, size_t offset, size_t size);

/* Refuses an op's output that overlaps its input of that number, in the same storage. */
dev_status_t dev_views_check_overlap(dev_opcode_t code, int input, const dev_view_t *in,
                                     const dev_view_t *out, dev_error_t *err);

/* Makes the op of a command and runs every check on it. Absent tensors are NULL, and the addresses
 * are left for the caller. */
dev_status_t dev_views_make_op(const dev_command_t *command, const dev_view_t *out,
                               const dev_view_t *const inputs[DEV_MAX_INPUTS],
                               const dev_caps_t *caps, dev_op_t *out_op, dev_error_t *err);

#endif
