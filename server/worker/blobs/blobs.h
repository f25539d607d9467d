/* A worker's line to the store, which keeps the names of published modules.
 *
 * All calls here and in load.h are for the command thread, and none blocks. When something may have
 * become possible, blobs_fd() is readable: take every notice, then try again whatever had to wait.
 */
#ifndef DEV_SERVER_WORKER_BLOBS_H
#define DEV_SERVER_WORKER_BLOBS_H

#include "server/store/notice.h"

typedef struct blobs blobs_t;

/* Takes over the socket that the front sent. */
dev_status_t blobs_open(int socket, blobs_t **out_blobs, dev_error_t *err);

/* Every load has been closed. It waits a little for their last writes. */
void blobs_close(blobs_t **blobs);

int blobs_fd(const blobs_t *blobs);

/* The next notice, in the order in which the store decided them. A false return also quiets the
 * descriptor. Take them all before looking a name up, too: a client may know of one already. */
bool blobs_next_notice(blobs_t *blobs, notice_t *out_notice);

typedef struct {
    uint64_t tag; /* the caller's, for the notice */
    const char *name;
    const user_t *user; /* who asks */
    /* Whose blobs the module was made from, if it came from another user's published one; else
     * NULL. Those that its new owner lacks are copied. */
    const char *lender;
    publish_options_t options;
    bool can_resupply;       /* the caller can act on a NOTICE_LACKING */
    uint64_t tensors, bytes; /* for the list */
    const void *manifest;    /* any bytes: what a restore needs to know */
    size_t manifest_size;
    const blob_key_t *keys; /* what a restore will read. They may repeat */
    size_t key_count;
} publication_t;

/* Copies its argument. If it succeeds, exactly one NOTICE_PUBLISHED, NOTICE_REFUSED or
 * NOTICE_LACKING follows. The store checks the name and its owner. */
dev_status_t blobs_publish(blobs_t *blobs, const publication_t *publication, dev_error_t *err);

/* Says that the work of a NOTICE_RESTORE begins, so that only this module is blamed if the worker
 * ends before it does. */
void blobs_report_restoring(blobs_t *blobs, uint64_t version);

/* Ends a NOTICE_RESTORE. `failure` is NULL if the module is back. */
void blobs_report_restored(blobs_t *blobs, uint64_t version, const dev_error_t *failure);

/* Says that one more (+1) or one fewer (-1) of that user's sessions has the module attached. A
 * version that has since been dropped or replaced is ignored. */
void blobs_report_attached(blobs_t *blobs, uint64_t version, const char *user, int change);

#endif
