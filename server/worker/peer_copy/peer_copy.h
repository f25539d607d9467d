/* What is copied from one worker to another, and the records that carry it.
 *
 *   a tensor    TENSOR, BYTES..., END
 *   a module    MODULE, MANIFEST..., BYTES..., END
 *
 * FAULT takes the place of all that would follow. Both workers are one build. */
#ifndef DEV_SERVER_WORKER_PEER_COPY_PEER_COPY_H
#define DEV_SERVER_WORKER_PEER_COPY_PEER_COPY_H

#include "server/worker/exec/commands.h"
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

/* Leaves it zeroed, and accepts that. */
void payload_release(payload_t *payload);

/* Moves on to a view that has bytes left. False at the end. */
bool payload_seek(payload_t *payload);

/* After a seek: where the next bytes, at most that many, are in the storage. It passes them. */
dev_span_t payload_take(payload_t *payload, size_t most);

/* ---- export.c ---- */

/* Fills a channel with a tensor or a module, between the sessions' turns, as fast as the importer
 * empties it. The session's queue goes on meanwhile. Zeroed, it is none. The fields are private. */
typedef struct exporter {
    watch_t bell;
    dev_channel_t *channel;
    session_t *session;
    payload_t payload;
    dev_manifest_cursor_t cursor;
    payload_header_t header; /* of the next record */
    bool busy, finished;
    TAILQ_ENTRY(exporter) link;
} export_t;

/* Takes the payload over, and answers the command with a ticket. If there is a `fault`, the
 * importer gets that in place of the payload. */
dev_status_t export_start(export_t *export, attempt_t *attempt, payload_t payload, fault_t *fault);
void export_end(export_t *export);

/* Sends one record of one export. Returns whether there may be more to do at once. */
bool exports_step(void);

/* ---- import.c ---- */

/* Takes what another worker exports, in the session's own turns and a part for each command.
 *
 * A module gets its handle only once it is whole. A tensor is marked from the first byte to the
 * last, so an import that stops between them leaves nothing to compute on. Zeroed, it is none. The
 * fields are private. */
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

/* The part of the worker that serves the commands of copies between devices. */
extern const command_group_t peer_copy_group;

#endif
