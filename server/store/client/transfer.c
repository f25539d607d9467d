#include "server/store/client/transfer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "proto/base/clock.h"
#include "proto/base/thread.h"
#include "server/store/client/piece_queue.h"

/* Closed transfers outlast their sessions while the disk is slow, and nobody is charged for them.
 */
#define MAX_TRANSFERS       (4 * MAX_SESSIONS)
#define MAX_USER_UNFINISHED 64

/* The longest wait for more small blobs, so that the next load finds those of one that has stalled.
 */
#define GATHER_NS (250 * DEV_MS)

struct transfer {
    transfers_t *transfers;
    user_t user;
    atomic_bool ended; /* its thread has */

    /* The command thread's. */
    pthread_t thread;
    bool unfinished; /* it was closed with work left to do */
    LIST_ENTRY(transfer) link;

    /* Shared. */
    pthread_mutex_t mutex;
    pthread_cond_t work;
    bool closed, awaited, asking, must_flush, flushed;
    query_t *query;
    STAILQ_HEAD(, query) reads;
    size_t wrong;
    piece_queue_t puts, gets;

    /* The transfer's thread's. */
    connection_t connection;
    pack_writer_t writer;
    verifier_t verifier;
    size_t read_index; /* the next piece's key in the first of `reads`, and its offset */
    uint64_t read_offset;
};

static void lock(transfer_t *transfer)
{
    pthread_mutex_lock(&transfer->mutex);
}

static void unlock(transfer_t *transfer)
{
    pthread_mutex_unlock(&transfer->mutex);
}

static void unlock_and_signal(transfer_t *transfer)
{
    unlock(transfer);
    pthread_cond_signal(&transfer->work);
}

/* ---- The transfer's thread. Its functions are entered and left locked ---- */

static void wake_caller(transfer_t *transfer)
{
    if (transfer->awaited)
        eventfd_write(transfer->transfers->wakeup, 1);
    transfer->awaited = false;
}

static void answer_query(transfer_t *transfer)
{
    unlock(transfer);
    query_run(transfer->query, &transfer->user, &transfer->writer);
    lock(transfer);
    transfer->asking = false;
    wake_caller(transfer);
}

static void write_piece(transfer_t *transfer, blob_piece_t *piece)
{
    bool unhashed = !key_has_hash(&piece->key);
    unlock(transfer);
    bool right = pack_writer_add(&transfer->writer, &piece->key, piece->data, piece->size);
    lock(transfer);
    if (unhashed && !transfer->writer.taken && !transfer->closed)
        memcpy(piece->out_hash, piece->key.hash, sizeof piece->key.hash);
    if (!right && transfer->wrong == NO_TAG)
        transfer->wrong = piece->tag;
    if (piece_queue_remove(&transfer->puts) && !transfer->must_flush)
        wake_caller(transfer);
}

static void flush(transfer_t *transfer)
{
    transfer->must_flush = false;
    unlock(transfer);
    pack_writer_flush(&transfer->writer);
    lock(transfer);
    transfer->flushed = !piece_queue_oldest(&transfer->puts);
    wake_caller(transfer);
}

/* The store hears of damage first, or it would take the blob's new copy for a duplicate. */
static void read_piece(transfer_t *transfer, const blob_key_t *key, place_t place,
                       blob_piece_t *piece)
{
    unlock(transfer);
    piece->offset = transfer->read_offset;
    int error = connection_read(&transfer->connection, place, piece->offset, (void *)piece->data,
                                piece->size);
    if (!piece->offset)
        verifier_start(&transfer->verifier, transfer->user.name, key, true);
    verifier_add(&transfer->verifier, piece->data, piece->size);
    piece->last = error || piece->offset + piece->size == key->size;
    piece->lost = error || (piece->last && !verifier_matches(&transfer->verifier, key));
    if (piece->lost)
        connection_reject(&transfer->connection, key, place, error);
    lock(transfer);
}

/* False if there is nothing to read, or no room for it. */
static bool read_next(transfer_t *transfer)
{
    query_t *query = STAILQ_FIRST(&transfer->reads);
    if (!query)
        return false;
    size_t index = transfer->read_index;
    while (index < query->count && !query->places[index].pack)
        index++;
    if (index == query->count) {
        STAILQ_REMOVE_HEAD(&transfer->reads, link);
        query_destroy(&query);
        transfer->read_index = 0;
        return true;
    }
    const blob_key_t *key = &query->keys[index];
    blob_piece_t *piece = piece_queue_reserve(
        &transfer->gets, DEV_MIN(key->size - transfer->read_offset, MAX_PIECE_BYTES));
    if (!piece)
        return false;
    piece->tag = query->first_tag + index;
    read_piece(transfer, key, query->places[index], piece);
    transfer->read_index = index + piece->last;
    transfer->read_offset = piece->last ? 0 : piece->offset + piece->size;
    piece_queue_commit(&transfer->gets);
    wake_caller(transfer);
    return true;
}

static void await_work(transfer_t *transfer)
{
    int64_t deadline_ns = dev_now_ns() + GATHER_NS;
    if (!transfer->writer.small_count || transfer->writer.taken)
        pthread_cond_wait(&transfer->work, &transfer->mutex);
    else if (pthread_cond_timedwait(&transfer->work, &transfer->mutex,
                                    &(struct timespec){deadline_ns / DEV_S, deadline_ns % DEV_S}))
        transfer->must_flush = true;
}

static void *run(void *argument)
{
    transfer_t *transfer = argument;
    connection_open(&transfer->connection, transfer->transfers->socket, &transfer->user);
    lock(transfer);
    for (;;) {
        blob_piece_t *put = piece_queue_oldest(&transfer->puts);
        if (transfer->asking)
            answer_query(transfer);
        else if (put)
            write_piece(transfer, put);
        else if (transfer->closed)
            break;
        else if (transfer->must_flush)
            flush(transfer);
        else if (!read_next(transfer))
            await_work(transfer);
    }
    unlock(transfer);
    pack_writer_abandon(&transfer->writer);
    pack_writer_flush(&transfer->writer);
    verifier_destroy(&transfer->verifier);
    connection_close(&transfer->connection);
    transfer->ended = true;
    eventfd_write(transfer->transfers->wakeup, 1);
    return NULL;
}

/* ---- The command thread ---- */

static void destroy(transfer_t *transfer)
{
    for (query_t *query; (query = STAILQ_FIRST(&transfer->reads)); query_destroy(&query))
        STAILQ_REMOVE_HEAD(&transfer->reads, link);
    query_destroy(&transfer->query);
    pthread_cond_destroy(&transfer->work);
    pthread_mutex_destroy(&transfer->mutex);
    free(transfer);
}

void transfers_reap(transfers_t *transfers)
{
    for (transfer_t *transfer = LIST_FIRST(&transfers->all), *next; transfer; transfer = next) {
        next = LIST_NEXT(transfer, link);
        if (transfer->ended) {
            pthread_join(transfer->thread, NULL);
            LIST_REMOVE(transfer, link);
            destroy(transfer);
        }
    }
}

static dev_status_t check_limits(const transfers_t *transfers, const char *user, dev_error_t *err)
{
    int count = 0, unfinished = 0;
    const transfer_t *each;
    LIST_FOREACH (each, &transfers->all, link) {
        count++;
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a reaped one has left the list */
        unfinished += each->unfinished && strcmp(each->user.name, user) == 0;
    }
    if (unfinished >= MAX_USER_UNFINISHED)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "too many interrupted loads of %s are still waiting for the store's disk: "
                        "try again shortly",
                        user);
    if (count >= MAX_TRANSFERS)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "too many loads are waiting for the store's disk: try again shortly");
    return DEV_OK;
}

dev_status_t transfer_open(transfers_t *transfers, const user_t *user, transfer_t **out_transfer,
                           dev_error_t *err)
{
    transfers_reap(transfers);
    DEV_TRY(check_limits(transfers, user->name, err));
    transfer_t *transfer = calloc(1, sizeof *transfer);
    if (!transfer)
        return dev_out_of_memory(err);
    transfer->transfers = transfers;
    transfer->user = *user;
    transfer->flushed = true;
    transfer->wrong = NO_TAG;
    transfer->writer.connection = &transfer->connection;
    STAILQ_INIT(&transfer->reads);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&transfer->work, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&transfer->mutex, NULL);
    int error = dev_thread_start(&transfer->thread, "blob-transfer", run, transfer);
    if (error) {
        destroy(transfer);
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot start a thread: %s", strerror(error));
    }
    LIST_INSERT_HEAD(&transfers->all, transfer, link);
    *out_transfer = transfer;
    return DEV_OK;
}

void transfer_close(transfer_t **transfer)
{
    transfer_t *self = *transfer;
    if (!self)
        return;
    lock(self);
    self->closed = true;
    self->unfinished = !self->flushed || self->asking;
    unlock_and_signal(self);
    *transfer = NULL;
}

void transfer_ask(transfer_t *transfer, query_t *query)
{
    query_destroy(&transfer->query);
    lock(transfer);
    transfer->query = query;
    transfer->asking = transfer->awaited = true;
    unlock_and_signal(transfer);
}

const query_t *transfer_answer(transfer_t *transfer)
{
    lock(transfer);
    bool ready = !transfer->asking;
    transfer->awaited |= !ready;
    unlock(transfer);
    return ready ? transfer->query : NULL;
}

void transfer_read(transfer_t *transfer)
{
    lock(transfer);
    STAILQ_INSERT_TAIL(&transfer->reads, transfer->query, link);
    transfer->query = NULL;
    transfer->awaited = true;
    unlock_and_signal(transfer);
}

const blob_piece_t *transfer_peek(transfer_t *transfer)
{
    lock(transfer);
    const blob_piece_t *piece = piece_queue_oldest(&transfer->gets);
    transfer->awaited |= !piece;
    unlock(transfer);
    return piece;
}

void transfer_release(transfer_t *transfer)
{
    lock(transfer);
    if (piece_queue_remove(&transfer->gets))
        unlock_and_signal(transfer);
    else
        unlock(transfer);
}

const void *transfer_put(transfer_t *transfer, const blob_piece_t *piece)
{
    lock(transfer);
    blob_piece_t *copy = piece_queue_reserve(&transfer->puts, piece->size);
    transfer->awaited |= !copy;
    unlock(transfer);
    if (!copy)
        return NULL;
    const void *data = memcpy((void *)copy->data, piece->data, piece->size);
    *copy = *piece;
    copy->data = data;
    lock(transfer);
    piece_queue_commit(&transfer->puts);
    transfer->must_flush = transfer->flushed = false;
    unlock_and_signal(transfer);
    return data;
}

bool transfer_flush(transfer_t *transfer, size_t *out_wrong)
{
    lock(transfer);
    bool flushed = transfer->flushed;
    *out_wrong = transfer->wrong;
    if (!flushed)
        transfer->must_flush = transfer->awaited = true;
    unlock_and_signal(transfer);
    return flushed;
}
