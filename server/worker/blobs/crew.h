/* A load, as its threads share it.
 *
 * Hashing is the slowest step either way, so a thread that hashes does as little else as it can.
 *
 *   putting   command thread -> writer (hashes, writes, and answers questions)
 *   getting   reader -> checker (hashes) -> command thread */
#ifndef DEV_SERVER_WORKER_BLOBS_CREW_H
#define DEV_SERVER_WORKER_BLOBS_CREW_H

#include <pthread.h>

#include "server/worker/blobs/belt.h"
#include "server/worker/blobs/packer.h"

typedef struct {
    blob_key_t key;
    uint64_t tag;
} order_t;

struct blobs_load {
    blobs_t *blobs;
    user_t user;
    pthread_mutex_t mutex; /* for all below */
    pthread_cond_t for_writer, for_reader, for_checker;
    unsigned references;
    bool closed, awaited;
    bool has_reader, has_checker;

    errand_kind_t question_kind;
    blob_key_t *question;
    bool *answer;
    size_t question_size;
    bool asking;

    bool settling, settled, has_wrong;
    blob_key_t wrong;
    packer_t *packer;
    line_t line;

    order_t *orders;
    size_t next_order, order_count, order_capacity;

    belt_t in, out;
};

static inline void lock(blobs_load_t *load)
{
    pthread_mutex_lock(&load->mutex);
}

static inline void unlock(blobs_load_t *load)
{
    pthread_mutex_unlock(&load->mutex);
}

/* The last to leave frees the load. */
void crew_unlock_and_leave(blobs_load_t *load);

/* The threads. Each takes a load and a reference to it. */
void crew_write(void *argument);
void crew_read(void *argument);
void crew_check(void *argument);

#endif
