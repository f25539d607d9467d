/* What crosses from one worker to another, and the records that carry it.
 *
 *   a tensor    TENSOR, BYTES..., END
 *   a module    MODULE, MANIFEST..., BYTES..., END
 *
 * FAULT takes the place of all that would follow. Both workers are one build. */
#ifndef DEV_SERVER_WORKER_CROSSING_CARGO_H
#define DEV_SERVER_WORKER_CROSSING_CARGO_H

#include "server/worker/modules/module.h"

/* A copy costs about as much as this many bytes more would. */
#define CARGO_COPY_COST ((size_t)1024)

/* A record's body. Only MANIFEST and BYTES have bulk. */
typedef struct {
    enum { CARGO_TENSOR, CARGO_MODULE, CARGO_MANIFEST, CARGO_BYTES, CARGO_END, CARGO_FAULT } kind;
    uint64_t size; /* of the bulk that is in use */
    dev_layout_t layout;
    char lender[MAX_USER_NAME + 1];
    dev_error_t error;
} label_t;

/* A tensor, or each entry of a module in turn, as one run of bytes. It holds a reference. */
typedef struct {
    module_t *module;
    dev_view_t view; /* of the tensor, or of the entry in hand */
    storage_t *storage;
    size_t offset, size, next_entry;
} cargo_t;

cargo_t cargo_of_tensor(const tensor_t *tensor);
cargo_t cargo_of_module(module_t *module);

/* Leaves it zeroed, and accepts that. */
void cargo_release(cargo_t *cargo);

/* Moves on to a view that has bytes left. False at the end. */
bool cargo_seek(cargo_t *cargo);

/* After a seek: where the next bytes, at most that many, are in the storage. It passes them. */
dev_span_t cargo_take(cargo_t *cargo, size_t most);

#endif
