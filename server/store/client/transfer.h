/* A transfer moves one user's blobs into and out of the store, on threads of its own, so that
 * neither the disk nor hashing delays the worker's commands. Until it is closed, nothing that it
 * has found or put is evicted. A store that is full, read-only or absent has and keeps nothing.
 *
 * Every call here is for the command thread, and none blocks. After one that finds nothing ready,
 * `wakeup` becomes readable when it is worth trying again. */
#ifndef DEV_SERVER_STORE_CLIENT_TRANSFER_H
#define DEV_SERVER_STORE_CLIENT_TRANSFER_H

#include "server/store/client/query.h"

#define MAX_PIECE_BYTES ((size_t)256 * 1024)

typedef struct transfer transfer_t;

/* A worker's transfers, with the closed ones whose threads are still running. */
typedef struct {
    int socket; /* the worker's, to the store */
    int wakeup; /* an eventfd */
    LIST_HEAD(, transfer) all;
} transfers_t;

/* Frees those whose threads have ended. */
void transfers_reap(transfers_t *transfers);

dev_status_t transfer_open(transfers_t *transfers, const user_t *user, transfer_t **out_transfer,
                           dev_error_t *err);

/* At any moment, and accepts a NULL *transfer. Blobs that were put whole are still stored, so an
 * interrupted load resumes. */
void transfer_close(transfer_t **transfer);

/* Takes the query over, and destroys the one before, which has been answered. */
void transfer_ask(transfer_t *transfer, query_t *query);

/* The latest query, or NULL until it has been answered. */
const query_t *transfer_answer(transfer_t *transfer);

/* Queues the blobs that the answered query found, to be read. That ends the caller's use of it. */
void transfer_read(transfer_t *transfer);

typedef struct {
    size_t tag; /* the caller's, for the blob */
    blob_key_t key;
    const void *data;
    size_t size; /* from 1 to MAX_PIECE_BYTES */

    /* Of one that is put with a hash of zeros. The thread writes the hash there by the time that a
     * flush is done, unless the transfer is closed first. */
    uint8_t *out_hash;

    /* Of one that is read. The bytes can be trusted only once the last has come without `lost`. */
    uint64_t offset;
    bool last, lost; /* lost: the blob was damaged or could not be read */
    place_t place;
    int error; /* of reading it */
} blob_piece_t;

/* The oldest piece that has been read, or NULL. It is valid until it is released. */
const blob_piece_t *transfer_peek(transfer_t *transfer);
void transfer_release(transfer_t *transfer);

/* Takes a blob's next piece. They add up to its size before the next blob starts. Returns a private
 * copy of the data, valid until the next put; or NULL, having taken nothing, if there is no room.
 */
const void *transfer_put(transfer_t *transfer, const blob_piece_t *piece);

#define NO_TAG SIZE_MAX

/* False until every blob put so far has been hashed, and the store knows of it. Then *out_wrong is
 * the tag of the first whose bytes did not have its hash, or NO_TAG. */
bool transfer_flush(transfer_t *transfer, size_t *out_wrong);

#endif
