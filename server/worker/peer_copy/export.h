/* Fills a channel with a tensor or a module, between the sessions' turns, as fast as the importer
 * empties it. The session's queue goes on meanwhile. */
#ifndef DEV_SERVER_WORKER_PEER_COPY_EXPORT_H
#define DEV_SERVER_WORKER_PEER_COPY_EXPORT_H

#include "server/worker/exec/attempt.h"
#include "server/worker/peer_copy/payload.h"

/* Zeroed, it is none. The fields are private. */
typedef struct export
{
    watch_t bell;
    dev_channel_t *channel;
    session_t *session;
    payload_t payload;
    dev_manifest_cursor_t cursor;
    payload_header_t header; /* of the next record */
    bool busy, finished;
    TAILQ_ENTRY(export) link;
}
export_t;

/* Takes the payload over, and answers the command with a ticket. If there is a `fault`, the
 * importer gets that in place of the payload. */
dev_status_t export_start(export_t *export, attempt_t *attempt, payload_t payload, fault_t *fault);
void export_end(export_t *export);

/* Sends one record of one export. Returns whether there may be more to do at once. */
bool exports_step(void);

#endif
