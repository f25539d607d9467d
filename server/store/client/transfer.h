/* A worker's end of the store: its socket for reports and events, and its transfers.
 *
 * A transfer moves one user's blobs into and out of the store, on threads of its own, so that
 * neither the disk nor hashing delays the worker's commands. Until it is closed, nothing that it
 * has found or put is evicted. A store that is full, read-only or absent has and keeps nothing.
 *
 * Every call here is for the command thread, and only those that say so block. When `poller` is
 * readable, take every event, then try again whatever found nothing ready. */
#ifndef DEV_SERVER_STORE_CLIENT_TRANSFER_H
#define DEV_SERVER_STORE_CLIENT_TRANSFER_H

#include "proto/base/clock.h"
#include "server/store/client/query.h"
#include "server/store/send_queue.h"

#define MAX_PIECE_BYTES ((size_t)256 * 1024)

typedef struct transfer transfer_t;

/* A disk that hangs keeps a worker from starting or stopping for no longer than this. */
#define STORE_TIMEOUT_NS (3 * DEV_S)

typedef struct {
    int poller;
    bool lost;  /* the socket has closed, so no event will come and no report be heard */
    int wakeup; /* an eventfd, for the transfers' threads */
    send_queue_t reports;
    LIST_HEAD(, transfer) transfers; /* with the closed ones whose threads are still running */
} store_client_t;

/* Takes over the socket that the front sent. */
dev_status_t store_client_open(int socket, store_client_t **out_client, dev_error_t *err);

/* Every transfer has been closed. It waits a little for their last writes. */
void store_client_close(store_client_t **client);

/* False if `poller` has not become readable by the deadline. */
bool store_client_await(const store_client_t *client, int64_t deadline_ns);

/* The next event, in the order of the store's decisions. A false return also resets `poller`. */
bool store_client_next_event(store_client_t *client, store_event_t *out_event);

void store_client_report(store_client_t *client, const report_t *report);

/* ---- Transfers ---- */

dev_status_t transfer_open(store_client_t *client, const user_t *user, transfer_t **out_transfer,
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
