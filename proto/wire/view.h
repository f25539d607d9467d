/* A tensor is a view of a storage. The client and the worker each keep one for every handle, and
 * apply each command to it with these same calls. */
#ifndef DEV_PROTO_WIRE_VIEW_H
#define DEV_PROTO_WIRE_VIEW_H

#include "proto/ops/footprint.h"
#include "proto/wire/command.h"

typedef struct {
    uint64_t storage;                 /* any number that tells a session's storages apart */
    dev_span_t spans[DEV_SPAN_COUNT]; /* within the storage */
    bool read_only; /* as is every view of it. The client has 0 for its `storage` */
    union {
        dev_operand_t operand; /* with no addresses */
        dev_layout_t layout;   /* the operand's */
    };
} dev_view_t;

/* The view that a create command makes, and the bytes of storage that it needs. */
dev_status_t dev_view_create(const dev_command_t *command, uint64_t storage, dev_view_t *out_view,
                             dev_error_t *err);
size_t dev_view_storage_bytes(const dev_view_t *view);

/* The view that one of the view commands makes of `base`. */
dev_status_t dev_view_derive(const dev_view_t *base, const dev_command_t *command,
                             dev_view_t *out_view, dev_error_t *err);

/* Refuses, as the target of a write or an op, a view that is read-only or may repeat elements. */
dev_status_t dev_view_check_writable(const dev_view_t *view, dev_error_t *err);

/* Refuses a strided view, which the message calls `name`. */
dev_status_t dev_view_require_dense(const dev_view_t *view, const char *name, dev_error_t *err);

/* Checks a range of the tensor's own bytes, which are its data and then its scales. */
dev_status_t dev_view_check_range(const dev_view_t *view, uint64_t offset, uint64_t size,
                                  dev_error_t *err);

/* Where a checked range starts in the storage, and how much of it is contiguous from there. */
dev_span_t dev_view_locate(const dev_view_t *view, size_t offset, size_t size);

/* Refuses an op's operand `written` if it overlaps operand `other`, in the same storage. */
dev_status_t dev_views_check_overlap(const dev_op_def_t *def, unsigned written,
                                     const dev_view_t *written_view, unsigned other,
                                     const dev_view_t *other_view, dev_error_t *err);

/* Makes an op from a view for each of its operands, or but for `out` NULL, and runs every check
 * that is the same on all devices. It sets no address, and touches no operand that the op lacks.
 * `params` has DEV_MAX_OP_PARAMS entries. */
dev_status_t dev_views_make_op(const dev_op_def_t *def, const dev_view_t *const *views,
                               const dev_param_t *params, dev_op_t *out_op, dev_error_t *err);

#endif
