/* Pieces of blobs on their way from one thread to another, in bounded memory. The caller locks. */
#ifndef DEV_SERVER_STORE_CLIENT_PIECE_QUEUE_H
#define DEV_SERVER_STORE_CLIENT_PIECE_QUEUE_H

#include "server/store/client/transfer.h"

#define QUEUE_BYTES  (8 * MAX_PIECE_BYTES)
#define QUEUE_PIECES 1024

/* Zeroed, it is empty. The counts only grow. */
typedef struct {
    uint64_t added, removed, bytes_added, bytes_removed;
    blob_piece_t pieces[QUEUE_PIECES];
    uint64_t ends[QUEUE_PIECES]; /* `bytes_added` once each piece is added */
    _Alignas(16) char bytes[QUEUE_BYTES];
} piece_queue_t;

static inline blob_piece_t *piece_queue_at(piece_queue_t *queue, uint64_t number)
{
    return &queue->pieces[number % QUEUE_PIECES];
}

/* The next piece, which the caller may fill unlocked, with room for `size` bytes; or NULL. */
static inline blob_piece_t *piece_queue_reserve(piece_queue_t *queue, size_t size)
{
    uint64_t start = queue->bytes_added;
    if (start % QUEUE_BYTES + size > QUEUE_BYTES)
        start += QUEUE_BYTES - start % QUEUE_BYTES;
    uint64_t end = (start + size + 15) / 16 * 16;
    if (queue->added - queue->removed == QUEUE_PIECES || end - queue->bytes_removed > QUEUE_BYTES)
        return NULL;
    queue->ends[queue->added % QUEUE_PIECES] = end;
    blob_piece_t *piece = piece_queue_at(queue, queue->added);
    *piece = (blob_piece_t){.data = &queue->bytes[start % QUEUE_BYTES], .size = size};
    return piece;
}

static inline void piece_queue_commit(piece_queue_t *queue)
{
    queue->bytes_added = queue->ends[queue->added++ % QUEUE_PIECES];
}

/* True if half of the queue is free. Waking a producer only then costs one wake-up for many pieces.
 */
static inline bool piece_queue_remove(piece_queue_t *queue)
{
    queue->bytes_removed = queue->ends[queue->removed++ % QUEUE_PIECES];
    return queue->added - queue->removed <= QUEUE_PIECES / 2 &&
           queue->bytes_added - queue->bytes_removed <= QUEUE_BYTES / 2;
}

#endif
