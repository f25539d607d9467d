/* A module that is being filled, from a client and from the store at once, and that nobody can use
 * yet. Its first failure gives its memory back, and is the result of every later call. */
#ifndef DEV_SERVER_WORKER_MODULES_LOADING_H
#define DEV_SERVER_WORKER_MODULES_LOADING_H

#include "server/worker/blobs/load.h"
#include "server/worker/exec/attempt.h"
#include "server/worker/modules/filler.h"

/* A call that gives a `step` other than STEP_DONE is to be made again, with the same arguments. */
typedef struct {
    module_t *module; /* NULL after a failure */
    dev_error_t failure;

    /* Private. */
    blobs_load_t *blobs;
    bool *wanted; /* for each entry that has been offered: the client is yet to send all of it */
    size_t wanted_count, offered;
    bool asking;
    bool pinned; /* the store is to write a hash into an entry, so they must not move */
    struct {
        filler_t filler;
        run_t
            run; /* what is left of the latest write; a `size` and `offset` of 0 between entries */
    } client;
    struct {
        filler_t filler;
        size_t taken;     /* of the piece in hand */
        size_t entries;   /* that are still to come */
        uint64_t backlog; /* their bytes */
    } store;
} loading_t;

/* A failure of its own shows in `failure` too. */
void loading_open(loading_t *loading, jobs_t *jobs, blobs_t *blobs, account_t *account,
                  const user_t *user);

/* Drops whatever it has. Accepts one that is zeroed. */
void loading_close(loading_t *loading);

/* Fails it with `cause`, unless it has failed already. */
void loading_fail(loading_t *loading, const dev_error_t *cause);

/* Adds records to the manifest, as dev_manifest_unpack_some() does, and allocates their entries. */
dev_status_t loading_describe(loading_t *loading, const void *records, size_t size, size_t *offset,
                              size_t until);

/* Takes `count` sizes, of 64 bits each. Once done, *out_flags has a flag for each, clear only if
 * the store has nothing of that size for the user. */
dev_status_t loading_survey(loading_t *loading, const char *sizes, size_t count,
                            const bool **out_flags, step_t *out_step);

/* Takes the hashes of the next `count` entries, and starts reading those that the store has. Once
 * done, *out_wanted has a flag for each, set if the client must send it. A hash of zeros is left
 * for the store to work out. */
dev_status_t loading_offer(loading_t *loading, const char *hashes, size_t count,
                           const bool **out_wanted, step_t *out_step);

/* Starts reading every entry that has been described, by the hash that its record had. */
dev_status_t loading_recall(loading_t *loading);

/* Takes the next bytes of an entry that is wanted. */
dev_status_t loading_write(loading_t *loading, run_t run, step_t *out_step);

/* Moves a turn's worth from the store to the device. False if there was nothing to do. */
bool loading_pump(loading_t *loading);

/* Waits for all that is under way. Then *out_wanted is NULL if the module is whole, or else has a
 * flag for each entry, set if the store's copy was lost or the client has not sent it. */
dev_status_t loading_settle(loading_t *loading, const bool **out_wanted, step_t *out_step);

/* The key of an entry's blob. */
blob_key_t loading_key(const dev_member_t *entry);

#endif
