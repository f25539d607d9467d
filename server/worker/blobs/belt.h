/* Pieces of blobs on their way from one thread to another, in bounded memory. The caller locks. */
#ifndef DEV_SERVER_WORKER_BLOBS_BELT_H
#define DEV_SERVER_WORKER_BLOBS_BELT_H

#include "server/worker/blobs/load.h"

#define BELT_BYTES  (8 * BLOBS_MAX_PIECE)
#define BELT_PIECES 1024

typedef struct {
    blobs_piece_t piece;
    blob_key_t key;
    uint8_t *out_hash; /* for a blob that is put without one */
    uint64_t pack;
    int error;    /* of reading it */
    uint64_t end; /* of its bytes, among all that the belt has carried */
} parcel_t;

/* Zeroed, it is empty. The three counts only grow. */
typedef struct {
    uint64_t added, checked, removed;
    uint64_t bytes_added, bytes_removed;
    parcel_t parcels[BELT_PIECES];
    _Alignas(16) char bytes[BELT_BYTES];
} belt_t;

static inline parcel_t *belt_at(belt_t *belt, uint64_t number)
{
    return &belt->parcels[number % BELT_PIECES];
}

/* The next parcel, with room for `size` bytes that the caller may fill unlocked; or NULL. */
static inline parcel_t *belt_reserve(belt_t *belt, size_t size)
{
    uint64_t start = belt->bytes_added;
    if (start % BELT_BYTES + size > BELT_BYTES)
        start += BELT_BYTES - start % BELT_BYTES;
    uint64_t end = (start + size + 15) / 16 * 16;
    if (belt->added - belt->removed == BELT_PIECES || end - belt->bytes_removed > BELT_BYTES)
        return NULL;
    parcel_t *parcel = belt_at(belt, belt->added);
    *parcel =
        (parcel_t){.piece = {.data = &belt->bytes[start % BELT_BYTES], .size = size}, .end = end};
    return parcel;
}

static inline void belt_commit(belt_t *belt)
{
    belt->bytes_added = belt_at(belt, belt->added++)->end;
}

static inline void belt_remove(belt_t *belt)
{
    belt->bytes_removed = belt_at(belt, belt->removed++)->end;
}

/* When whoever found it full is worth waking: once for several pieces, not for each. */
static inline bool belt_half_empty(const belt_t *belt)
{
    return belt->added - belt->removed <= BELT_PIECES / 2 &&
           belt->bytes_added - belt->bytes_removed <= BELT_BYTES / 2;
}

#endif
