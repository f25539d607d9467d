/* What is copied from one worker to another, and the records that carry it.
 *
 *   a tensor    TENSOR, BYTES..., END
 *   a module    MODULE, MANIFEST..., BYTES..., END
 *
 * FAULT takes the place of all that would follow. Both workers are one build. */
#ifndef DEV_SERVER_WORKER_PEER_COPY_PAYLOAD_H
#define DEV_SERVER_WORKER_PEER_COPY_PAYLOAD_H

#include "server/worker/modules/module.h"

/* A copy costs about as much as this many bytes more would. */
#define PAYLOAD_COPY_COST ((size_t)1024)

/* A record's body. Only MANIFEST and BYTES have bulk. */
typedef struct {
    enum {
        PAYLOAD_TENSOR,
        PAYLOAD_MODULE,
        PAYLOAD_MANIFEST,
        PAYLOAD_BYTES,
        PAYLOAD_END,
        PAYLOAD_FAULT
    } kind;
    uint64_t size; /* of the bulk that is in use */
    dev_layout_t layout;
    char blob_owner[MAX_USER_NAME + 1];
    dev_error_t error;
} payload_header_t;

/* A tensor, or each entry of a module in turn, as one run of bytes. It holds a reference. */
typedef struct {
    module_t *module;
    dev_view_t view; /* of the tensor, or of the current entry */
    storage_t *storage;
    size_t offset, size, next_entry;
} payload_t;

payload_t payload_of_tensor(const tensor_t *tensor);
payload_t payload_of_module(module_t *module);

/* Leaves it zeroed, and accepts that. */
void payload_release(payload_t *payload);

/* Moves on to a view that has bytes left. False at the end. */
bool payload_seek(payload_t *payload);

/* After a seek: where the next bytes, at most that many, are in the storage. It passes them. */
dev_span_t payload_take(payload_t *payload, size_t most);

#endif
