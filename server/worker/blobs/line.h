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

typedef enum {
    READ_DONE,
    READ_DAMAGED,
    READ_IMPOSSIBLE, /* the fault is not the blob's */
} read_result_t;

read_result_t line_read(line_t *line, place_t place, uint64_t offset, void *data, size_t size);
void line_condemn(line_t *line, const blob_key_t *key, uint64_t pack);

/* Waits until a pack, or with 0 the directory of them, is on the disk. Returns 0 or an errno. */
int line_sync(const line_t *line, uint64_t pack);

/* What the rest of this folder needs of blobs.c, from any thread. */
int blobs_socket(const blobs_t *blobs);
void blobs_wake(blobs_t *blobs);
void blobs_refuse(blobs_t *blobs, uint64_t tag, const dev_error_t *why);

/* Runs a function on a thread that blobs_close() waits for. For the command thread. */
dev_status_t blobs_spawn(blobs_t *blobs, const char *name, void (*run)(void *), void *argument,
                         dev_error_t *err);

#endif
