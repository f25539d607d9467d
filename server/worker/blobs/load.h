/* A load moves one user's blobs into and out of the store, on threads of its own. Until it is
 * closed, nothing that it has been promised or has put is evicted.
 *
 * Asking, putting and getting are three queues, none of which waits for the caller to serve
 * another. A store that is full, read-only or absent fails no load: it has and keeps nothing. */
#ifndef DEV_SERVER_WORKER_BLOBS_LOAD_H
#define DEV_SERVER_WORKER_BLOBS_LOAD_H

#include "server/worker/blobs/blobs.h"

#define BLOBS_MAX_PIECE ((size_t)256 * 1024)

typedef struct blobs_load blobs_load_t;

dev_status_t blobs_load_open(blobs_t *blobs, const user_t *user, blobs_load_t **out_load,
                             dev_error_t *err);

/* At any moment. Blobs that were put whole are still stored, so an interrupted load resumes. */
void blobs_load_close(blobs_load_t **load);

/* Asks which of any number of blobs the store has. It copies the keys. One question at a time. */
dev_status_t blobs_ask(blobs_load_t *load, const blob_key_t *keys, size_t count, dev_error_t *err);

/* The same, but of the keys' sizes alone: a flag is clear only if no blob has that size. */
dev_status_t blobs_ask_sizes(blobs_load_t *load, const blob_key_t *keys, size_t count,
                             dev_error_t *err);

/* NULL until it is known; then a flag for each key, valid until the next question. */
const bool *blobs_answer(blobs_load_t *load);

/* Takes the next `size` bytes, at most BLOBS_MAX_PIECE, of the blob that the client says is `key`.
 * A blob's pieces come in order and add up to its size, before the next blob starts. Returns a
 * private copy, valid until the next put; or NULL, having taken nothing, if the buffers are full.
 */
const void *blobs_put(blobs_load_t *load, const blob_key_t *key, const void *data, size_t size);

/* The same for a blob that comes with no hash. Another thread writes that to `out_hash`, between
 * the last piece and when the load has settled, unless it is closed first. */
const void *blobs_put_unhashed(blobs_load_t *load, uint64_t blob_size,
                               uint8_t out_hash[BLOB_HASH_BYTES], const void *data, size_t size);

/* False until every blob put so far has been hashed, and the store knows of it. Then err->status is
 * DEV_OK, or DEV_ERR_INVALID if the bytes of *out_wrong did not have its hash. */
bool blobs_settle(blobs_load_t *load, blob_key_t *out_wrong, dev_error_t *err);

/* Queues a blob to be read back, whether or not it was asked about. Any number may be queued. */
dev_status_t blobs_get(blobs_load_t *load, const blob_key_t *key, uint64_t tag, dev_error_t *err);

/* Blobs come in the order of the gets, and each one's pieces in order. Every piece but a blob's
 * last has BLOBS_MAX_PIECE bytes. */
typedef struct {
    uint64_t tag;
    uint64_t offset;
    const void *data;
    size_t size;
    bool last; /* the bytes can be trusted only once this has come without `lost` */
    bool lost; /* with `last` and no bytes: the blob was absent, or damaged and is now dropped */
} blobs_piece_t;

/* The oldest piece that has been read, if there is one. It is valid until it is released. */
bool blobs_peek(blobs_load_t *load, blobs_piece_t *out_piece);
void blobs_release(blobs_load_t *load);

#endif
