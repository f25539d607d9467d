/* One thread's use of the store, for one user. Every call may block.
 *
 * A line whose store has gone finds nothing and stores nothing. */
#ifndef DEV_SERVER_WORKER_BLOBS_LINE_H
#define DEV_SERVER_WORKER_BLOBS_LINE_H

#include "server/store/errand.h"
#include "server/worker/blobs/load.h"

typedef struct {
    int socket, packs;
    char user[MAX_USER_NAME + 1];
    errand_t errand;
    outcome_t outcome;
    int file; /* the pack that was last read */
    uint64_t file_number;
} line_t;

void line_open(line_t *line, const blobs_t *blobs, const user_t *user);
void line_close(line_t *line);

/* Runs the line's `errand` with `count` of its keys. If the store has gone, the outcome is zeros
 * and an error. */
const outcome_t *line_run(line_t *line, errand_kind_t kind, size_t count);

/* Holds and places at most ERRAND_MAX_KEYS blobs. The places last until the next errand. */
const place_t *line_find(line_t *line, errand_kind_t kind, const blob_key_t *keys, size_t count);

/* Returns 0 or an errno. */
int line_read(line_t *line, place_t place, uint64_t offset, void *data, size_t size);

/* Tells the store that a blob's bytes are wrong, or else of the `error` that reading them gave. */
void line_complain(line_t *line, const blob_key_t *key, uint64_t pack, int error);

/* Waits until a pack, or with 0 the directory of them, is on the disk. Returns 0 or an errno. After
 * an error, the pack's next read comes from the disk and not from the page cache. */
int line_sync(const line_t *line, uint64_t pack);

/* What the rest of this folder needs of blobs.c, from any thread. */
int blobs_socket(const blobs_t *blobs);
void blobs_wake(blobs_t *blobs);
void blobs_refuse(blobs_t *blobs, uint64_t tag, const dev_error_t *why);

/* Runs a function on a thread that blobs_close() waits for. This and the rest are for the command
 * thread. */
dev_status_t blobs_spawn(blobs_t *blobs, const char *name, void (*run)(void *), void *argument,
                         dev_error_t *err);

/* Notes that the threads with that argument have writing to do, for which no session waits. */
void blobs_leave_behind(blobs_t *blobs, const void *argument, const char *user);

/* Fails if a user has left too many behind: each has buffers that nobody is charged for. */
dev_status_t blobs_admit(blobs_t *blobs, const char *user, dev_error_t *err);

#endif
