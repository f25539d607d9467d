/* Takes what another worker exports, in the session's own turns and a part for each command.
 *
 * A module gets its handle only once it is whole. A tensor is marked from the first byte to the
 * last, so an import that stops between them leaves nothing to compute on. */
#ifndef DEV_SERVER_WORKER_PEER_COPY_IMPORT_H
#define DEV_SERVER_WORKER_PEER_COPY_IMPORT_H

#include "server/worker/exec/attempt.h"
#include "server/worker/peer_copy/payload.h"

/* Zeroed, it is none. The fields are private. */
typedef struct {
    watch_t watch; /* of the claim's socket, and then of the channel's bell */
    session_t *session;
    bool open, claiming, watched;
    dev_channel_t *channel;
    payload_t payload;
    uint64_t handle; /* for the module */
    size_t part_cost;
} import_t;

/* Takes the payload over, which is to be filled, and claims the command's ticket. */
dev_status_t import_start(import_t *import, attempt_t *attempt, payload_t payload);

/* A handler, for the rest of that command and for each later part. */
dev_status_t import_continue(import_t *import, attempt_t *attempt);

void import_end(import_t *import);

#endif
