/* Fills a channel with a tensor or a module, between the sessions' turns, as fast as the importer
 * empties it. The session's queue goes on meanwhile. */
#ifndef DEV_SERVER_WORKER_CROSSING_EXPORT_H
#define DEV_SERVER_WORKER_CROSSING_EXPORT_H

#include "server/worker/attempt.h"
#include "server/worker/crossing/cargo.h"

/* Zeroed, it is none. The fields are private. */
typedef struct export
{
    watch_t bell;
    dev_channel_t *channel;
    session_t *session;
    cargo_t cargo;
    dev_manifest_cursor_t cursor;
    label_t label; /* of the next record */
    bool busy, finished;
    TAILQ_ENTRY(export) link;
}
export_t;

/* Takes the cargo over, and answers the command with a ticket. If there is a `fault`, the importer
 * gets that in place of the cargo. */
dev_status_t export_start(export_t *export, attempt_t *attempt, cargo_t cargo, fault_t *fault);
void export_end(export_t *export);

/* Sends one record of one export. Returns whether there may be more to do at once. */
bool exports_step(void);

#endif
