/* A module that is being filled, from a client and from the store at once, and that nobody can use
 * yet. After a call fails, the load is only to be closed. A call that gives a step other than
 * STEP_DONE is to be made again, with the same arguments. */
#ifndef DEV_SERVER_WORKER_MODULES_LOADING_H
#define DEV_SERVER_WORKER_MODULES_LOADING_H

#include "server/store/client/transfer.h"
#include "server/worker/exec/commands.h"
#include "server/worker/modules/uploader.h"

typedef struct {
    module_t *module;
    transfer_t *transfer;
    size_t offered; /* entries whose hashes have been looked up */
    bool *wanted;   /* for each of those: the client is yet to send all of it */
    size_t wanted_count;

    /* Private. */
    bool asking;
    bool has_unhashed; /* the transfer is to write a hash into an entry, so they must not move */
    struct {
        uploader_t uploader;
        chunk_t rest; /* of the latest write; between entries its `size` and `offset` are 0 */
    } client;
    struct {
        uploader_t uploader;
        size_t taken;     /* bytes of the current piece */
        uint64_t backlog; /* bytes of the entries that are still to come */
    } store;
} loading_t;

dev_status_t loading_open(loading_t *loading, jobs_t *jobs, store_client_t *store,
                          account_t *account, const user_t *user, dev_error_t *err);

/* Drops whatever it has, and zeroes it. Accepts one that is zeroed. */
void loading_close(loading_t *loading);

/* Adds records to the manifest, as dev_manifest_unpack_some() does, and allocates their entries. */
dev_status_t loading_describe(loading_t *loading, const void *records, size_t size, size_t *offset,
                              size_t until, dev_error_t *err);

/* Asks whether the user may have blobs of `count` sizes, of 64 bits each. NULL means to try again.
 */
dev_status_t loading_survey(loading_t *loading, const char *sizes, size_t count,
                            const query_t **out_answer, dev_error_t *err);

/* Looks up the next `count` entries, and starts reading those that the store has. The others become
 * wanted. With NULL `hashes`, the manifest has them. A hash of zeros is worked out from the bytes.
 */
dev_status_t loading_offer(loading_t *loading, const char *hashes, size_t count, step_t *out_step,
                           dev_error_t *err);

/* Takes the next bytes of an entry that is wanted. */
dev_status_t loading_write(loading_t *loading, chunk_t chunk, step_t *out_step, dev_error_t *err);

/* Moves a turn's worth from the store to the device, and sets *moved if there was any. */
dev_status_t loading_read(loading_t *loading, bool *moved, dev_error_t *err);

/* Waits for all that is under way. The module is then whole unless some entries are still wanted,
 * because the client has not sent them or the store's copy was lost. */
dev_status_t loading_finish(loading_t *loading, step_t *out_step, dev_error_t *err);

#endif
