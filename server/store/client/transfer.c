/* Hashing is the slowest step in either direction, so the transfer's thread leaves reading to a
 * second one. Without it, a load whose blobs must be hashed again takes 5 to 10% longer. The
 * functions of both threads are entered and left locked. */
#include "server/store/client/transfer.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/thread.h"

/* Closed transfers outlast their sessions while the disk is slow, and nobody is charged for them.
 */
#define MAX_TRANSFERS       (4 * MAX_SESSIONS)
#define MAX_USER_UNFINISHED 64

/* The longest wait for more small blobs, so that the next load finds those of one that has stalled.
 */
#define GATHER_NS (250 * DEV_MS)

/* A wake-up costs more than reading a small piece. So threads are woken in batches, and before one
 * sleeps.
 */
#define PIECES_PER_WAKEUP 64

/* Pieces of blobs on their way from one thread to another, in bounded memory. The caller locks. */
#define QUEUE_BYTES  (8 * MAX_PIECE_BYTES)
#define QUEUE_PIECES 1024

/* Zeroed, it is empty. The counts only grow. */
typedef struct {
    uint64_t added, removed, bytes_added, bytes_removed;
    blob_piece_t pieces[QUEUE_PIECES];
    uint64_t ends[QUEUE_PIECES]; /* `bytes_added` once each piece is added */
    _Alignas(16) char bytes[QUEUE_BYTES];
} piece_queue_t;

static blob_piece_t *piece_queue_at(piece_queue_t *queue, uint64_t number)
{
    return &queue->pieces[number % QUEUE_PIECES];
}

/* The next piece, which the caller may fill unlocked, with room for `size` bytes; or NULL. */
static blob_piece_t *piece_queue_reserve(piece_queue_t *queue, size_t size)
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

static void piece_queue_commit(piece_queue_t *queue)
{
    queue->bytes_added = queue->ends[queue->added++ % QUEUE_PIECES];
}

/* True if half of the queue is free. Waking a producer only then costs one wake-up for many pieces.
 */
static bool piece_queue_remove(piece_queue_t *queue)
{
    queue->bytes_removed = queue->ends[queue->removed++ % QUEUE_PIECES];
    return queue->added - queue->removed <= QUEUE_PIECES / 2 &&
           queue->bytes_added - queue->bytes_removed <= QUEUE_BYTES / 2;
}

struct transfer {
    store_client_t *client;
    user_t user;
    atomic_bool ended; /* its thread has */

    /* The command thread's. */
    pthread_t thread, reader;
    bool unfinished; /* it was closed with work left to do */
    LIST_ENTRY(transfer) link;

    /* Shared. */
    pthread_mutex_t mutex;
    pthread_cond_t work, reader_work;
    bool closed, awaited, asking, must_flush, flushed;
    query_t *query;
    STAILQ_HEAD(, query) reads;
    size_t wrong;
    piece_queue_t puts, gets;
    uint64_t verified; /* of the pieces that have been added to `gets` */

    /* The transfer's thread's. But the reader calls connection_read(), which otherwise only a
     * publication does. */
    connection_t connection;
    pack_writer_t writer;
    verifier_t verifier;

    /* The reader's. */
    size_t read_index; /* the next piece's key in the first of `reads`, and its offset */
    uint64_t read_offset;
};

static void unlock_and_signal(transfer_t *transfer, pthread_cond_t *condition)
{
    pthread_mutex_unlock(&transfer->mutex);
    pthread_cond_signal(condition);
}

static bool is_worth_a_wakeup(const blob_piece_t *piece, uint64_t count)
{
    return piece->size == MAX_PIECE_BYTES || count % PIECES_PER_WAKEUP == 0;
}

/* ---- The reader ---- */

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
    uint64_t offset = transfer->read_offset, left = query->keys[index].size - offset;
    blob_piece_t *piece = piece_queue_reserve(&transfer->gets, DEV_MIN(left, MAX_PIECE_BYTES));
    if (!piece)
        return false;
    pthread_mutex_unlock(&transfer->mutex);
    piece->tag = query->first_tag + index;
    piece->key = query->keys[index];
    piece->place = query->places[index];
    piece->offset = offset;
    piece->error = connection_read(&transfer->connection, piece->place, offset, (void *)piece->data,
                                   piece->size);
    piece->last = piece->error || piece->size == left;
    transfer->read_index = index + piece->last;
    transfer->read_offset = piece->last ? 0 : offset + piece->size;
    pthread_mutex_lock(&transfer->mutex);
    piece_queue_commit(&transfer->gets);
    if (is_worth_a_wakeup(piece, transfer->gets.added))
        pthread_cond_signal(&transfer->work);
    return true;
}

static void *run_reader(void *argument)
{
    transfer_t *transfer = argument;
    pthread_mutex_lock(&transfer->mutex);
    while (!transfer->closed) {
        if (read_next(transfer))
            continue;
        pthread_cond_signal(&transfer->work);
        pthread_cond_wait(&transfer->reader_work, &transfer->mutex);
    }
    pthread_mutex_unlock(&transfer->mutex);
    return NULL;
}

/* ---- The transfer's thread ---- */

static void wake_caller(transfer_t *transfer)
{
    if (transfer->awaited)
        eventfd_write(transfer->client->wakeup, 1);
    transfer->awaited = false;
}

static void answer_query(transfer_t *transfer)
{
    pthread_mutex_unlock(&transfer->mutex);
    query_run(transfer->query, &transfer->user, &transfer->writer);
    pthread_mutex_lock(&transfer->mutex);
    transfer->asking = false;
    wake_caller(transfer);
}

static void write_piece(transfer_t *transfer, blob_piece_t *piece)
{
    bool unhashed = !key_has_hash(&piece->key);
    pthread_mutex_unlock(&transfer->mutex);
    bool right = pack_writer_add(&transfer->writer, &piece->key, piece->data, piece->size);
    pthread_mutex_lock(&transfer->mutex);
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
    pthread_mutex_unlock(&transfer->mutex);
    pack_writer_flush(&transfer->writer);
    pthread_mutex_lock(&transfer->mutex);
    transfer->flushed = transfer->puts.removed == transfer->puts.added;
    wake_caller(transfer);
}

/* The store hears of damage first, or it would take the blob's new copy for a duplicate. */
static void verify_piece(transfer_t *transfer, blob_piece_t *piece)
{
    verifier_t *verifier = &transfer->verifier;
    pthread_mutex_unlock(&transfer->mutex);
    if (!piece->offset)
        verifier_start(verifier, transfer->user.name, &piece->key, true);
    verifier_add(verifier, piece->data, piece->size);
    piece->lost = piece->error || (piece->last && !verifier_matches(verifier, &piece->key));
    if (piece->lost)
        connection_reject(&transfer->connection, &piece->key, piece->place, piece->error);
    else if (piece->last)
        connection_confirm(&transfer->connection, &piece->key, piece->place);
    pthread_mutex_lock(&transfer->mutex);
    if (is_worth_a_wakeup(piece, ++transfer->verified))
        wake_caller(transfer);
}

static void await_work(transfer_t *transfer)
{
    int64_t deadline_ns = dev_now_ns() + GATHER_NS;
    if (transfer->gets.removed < transfer->verified)
        wake_caller(transfer);
    if (!transfer->writer.small_count || transfer->writer.taken)
        pthread_cond_wait(&transfer->work, &transfer->mutex);
    else if (pthread_cond_timedwait(&transfer->work, &transfer->mutex,
                                    &(struct timespec){deadline_ns / DEV_S, deadline_ns % DEV_S}))
        transfer->must_flush = true;
}

static void *run(void *argument)
{
    transfer_t *transfer = argument;
    piece_queue_t *puts = &transfer->puts;
    connection_open(&transfer->connection, transfer->client->reports.socket, &transfer->user);
    pthread_mutex_lock(&transfer->mutex);
    for (;;) {
        if (transfer->asking)
            answer_query(transfer);
        else if (puts->removed < puts->added)
            write_piece(transfer, piece_queue_at(puts, puts->removed));
        else if (transfer->closed)
            break;
        else if (transfer->must_flush)
            flush(transfer);
        else if (transfer->verified < transfer->gets.added)
            verify_piece(transfer, piece_queue_at(&transfer->gets, transfer->verified));
        else
            await_work(transfer);
    }
    pthread_mutex_unlock(&transfer->mutex);
    pack_writer_abandon(&transfer->writer);
    pack_writer_flush(&transfer->writer);
    verifier_destroy(&transfer->verifier);
    pthread_join(transfer->reader, NULL);
    connection_close(&transfer->connection);
    transfer->ended = true;
    eventfd_write(transfer->client->wakeup, 1);
    return NULL;
}

/* ---- The command thread ---- */

static void destroy(transfer_t *transfer)
{
    for (query_t *query; (query = STAILQ_FIRST(&transfer->reads)); query_destroy(&query))
        STAILQ_REMOVE_HEAD(&transfer->reads, link);
    query_destroy(&transfer->query);
    pthread_cond_destroy(&transfer->work);
    pthread_cond_destroy(&transfer->reader_work);
    pthread_mutex_destroy(&transfer->mutex);
    free(transfer);
}

/* Frees the transfers whose threads have ended. */
static void reap(store_client_t *client)
{
    for (transfer_t *transfer = LIST_FIRST(&client->transfers), *next; transfer; transfer = next) {
        next = LIST_NEXT(transfer, link);
        if (transfer->ended) {
            pthread_join(transfer->thread, NULL);
            LIST_REMOVE(transfer, link);
            destroy(transfer);
        }
    }
}

static dev_status_t check_limits(const store_client_t *client, const char *user, dev_error_t *err)
{
    int count = 0, unfinished = 0;
    const transfer_t *each;
    LIST_FOREACH (each, &client->transfers, link) {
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

static void stop_threads(transfer_t *transfer)
{
    pthread_mutex_lock(&transfer->mutex);
    transfer->closed = true;
    transfer->unfinished = !transfer->flushed || transfer->asking;
    unlock_and_signal(transfer, &transfer->work);
    pthread_cond_signal(&transfer->reader_work);
}

dev_status_t transfer_open(store_client_t *client, const user_t *user, transfer_t **out_transfer,
                           dev_error_t *err)
{
    reap(client);
    DEV_TRY(check_limits(client, user->name, err));
    transfer_t *transfer = calloc(1, sizeof *transfer);
    if (!transfer)
        return dev_out_of_memory(err);
    transfer->client = client;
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
    pthread_cond_init(&transfer->reader_work, NULL);
    int error = dev_thread_start(&transfer->reader, "blob-reader", run_reader, transfer);
    if (!error && (error = dev_thread_start(&transfer->thread, "blob-transfer", run, transfer))) {
        stop_threads(transfer);
        pthread_join(transfer->reader, NULL);
    }
    if (error) {
        destroy(transfer);
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot start a thread: %s", strerror(error));
    }
    LIST_INSERT_HEAD(&client->transfers, transfer, link);
    *out_transfer = transfer;
    return DEV_OK;
}

void transfer_close(transfer_t **transfer)
{
    if (*transfer)
        stop_threads(*transfer);
    *transfer = NULL;
}

void transfer_ask(transfer_t *transfer, query_t *query)
{
    query_destroy(&transfer->query);
    pthread_mutex_lock(&transfer->mutex);
    transfer->query = query;
    transfer->asking = transfer->awaited = true;
    unlock_and_signal(transfer, &transfer->work);
}

const query_t *transfer_answer(transfer_t *transfer)
{
    pthread_mutex_lock(&transfer->mutex);
    bool ready = !transfer->asking;
    transfer->awaited |= !ready;
    pthread_mutex_unlock(&transfer->mutex);
    return ready ? transfer->query : NULL;
}

void transfer_read(transfer_t *transfer)
{
    pthread_mutex_lock(&transfer->mutex);
    STAILQ_INSERT_TAIL(&transfer->reads, transfer->query, link);
    transfer->query = NULL;
    transfer->awaited = true;
    unlock_and_signal(transfer, &transfer->reader_work);
}

const blob_piece_t *transfer_peek(transfer_t *transfer)
{
    pthread_mutex_lock(&transfer->mutex);
    uint64_t oldest = transfer->gets.removed;
    bool ready = oldest < transfer->verified;
    transfer->awaited |= !ready;
    pthread_mutex_unlock(&transfer->mutex);
    return ready ? piece_queue_at(&transfer->gets, oldest) : NULL;
}

void transfer_release(transfer_t *transfer)
{
    pthread_mutex_lock(&transfer->mutex);
    if (piece_queue_remove(&transfer->gets))
        unlock_and_signal(transfer, &transfer->reader_work);
    else
        pthread_mutex_unlock(&transfer->mutex);
}

const void *transfer_put(transfer_t *transfer, const blob_piece_t *piece)
{
    pthread_mutex_lock(&transfer->mutex);
    blob_piece_t *copy = piece_queue_reserve(&transfer->puts, piece->size);
    transfer->awaited |= !copy;
    pthread_mutex_unlock(&transfer->mutex);
    if (!copy)
        return NULL;
    const void *data = memcpy((void *)copy->data, piece->data, piece->size);
    *copy = *piece;
    copy->data = data;
    pthread_mutex_lock(&transfer->mutex);
    piece_queue_commit(&transfer->puts);
    transfer->must_flush = transfer->flushed = false;
    unlock_and_signal(transfer, &transfer->work);
    return data;
}

bool transfer_flush(transfer_t *transfer, size_t *out_wrong)
{
    pthread_mutex_lock(&transfer->mutex);
    bool flushed = transfer->flushed;
    *out_wrong = transfer->wrong;
    if (!flushed)
        transfer->must_flush = transfer->awaited = true;
    unlock_and_signal(transfer, &transfer->work);
    return flushed;
}

/* ---- The worker's socket ---- */

dev_status_t store_client_open(int socket, store_client_t **out_client, dev_error_t *err)
{
    store_client_t *client = calloc(1, sizeof *client);
    if (!client) {
        close(socket);
        return dev_out_of_memory(err);
    }
    client->poller = epoll_create1(EPOLL_CLOEXEC);
    client->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!send_queue_open(&client->reports, socket, client->poller, NULL) ||
        epoll_ctl(client->poller, EPOLL_CTL_ADD, client->wakeup,
                  &(struct epoll_event){EPOLLIN, {NULL}}) != 0) {
        dev_error_set(err, DEV_ERR_SYSTEM, "cannot watch a descriptor: %s", strerror(errno));
        store_client_close(&client);
        return DEV_ERR_SYSTEM;
    }
    *out_client = client;
    return DEV_OK;
}

void store_client_close(store_client_t **client)
{
    store_client_t *self = *client;
    *client = NULL;
    if (!self)
        return;
    int64_t deadline_ns = dev_now_ns() + STORE_TIMEOUT_NS;
    while (!LIST_EMPTY(&self->transfers)) {
        if (!store_client_await(self, deadline_ns))
            return; /* their threads still use it */
        for (store_event_t ignored; store_client_next_event(self, &ignored);) {
        }
    }
    send_queue_close(&self->reports);
    close(self->wakeup);
    close(self->poller);
    free(self);
}

bool store_client_await(const store_client_t *client, int64_t deadline_ns)
{
    int timeout_ms = dev_ms_until(deadline_ns);
    return timeout_ms > 0 && poll(&(struct pollfd){client->poller, POLLIN, 0}, 1, timeout_ms) != 0;
}

bool store_client_next_event(store_client_t *client, store_event_t *out_event)
{
    eventfd_t count;
    eventfd_read(client->wakeup, &count);
    reap(client);
    send_queue_flush(&client->reports);
    int socket = client->reports.socket;
    ssize_t size = dev_fd_receive(socket, out_event, sizeof *out_event, NULL, 0, MSG_DONTWAIT);
    if ((client->lost = size == DEV_FD_CLOSED))
        epoll_ctl(client->poller, EPOLL_CTL_DEL, socket, NULL);
    return size > 0;
}

/* Only one kind has an error, which would be most of the others' size. */
void store_client_report(store_client_t *client, const report_t *report)
{
    send_queue_send(&client->reports, report,
                    report->kind == REPORT_RESTORED ? sizeof *report : offsetof(report_t, error));
}
