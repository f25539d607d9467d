/* Hashing is the slowest step either way, so a thread that hashes does as little else as it can.
 *
 *   putting   command thread -> writer (hashes, writes, and answers questions)
 *   getting   reader -> checker (hashes) -> command thread */
#include "server/worker/blobs/load.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "proto/clock.h"
#include "server/worker/blobs/belt.h"
#include "server/worker/blobs/packer.h"

/* Small blobs wait no longer for company, so the next load finds those of one that has stalled. */
#define GATHER_NS (250 * DEV_MS)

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

static void lock(blobs_load_t *load)
{
    pthread_mutex_lock(&load->mutex);
}

static void unlock(blobs_load_t *load)
{
    pthread_mutex_unlock(&load->mutex);
}

static void unlock_and_leave(blobs_load_t *load)
{
    bool last = --load->references == 0;
    unlock(load);
    if (!last)
        return;
    pthread_cond_destroy(&load->for_writer);
    pthread_cond_destroy(&load->for_reader);
    pthread_cond_destroy(&load->for_checker);
    pthread_mutex_destroy(&load->mutex);
    free(load->packer);
    free(load->question);
    free(load->answer);
    free(load->orders);
    free(load);
}

static void wake_caller(blobs_load_t *load)
{
    if (load->awaited)
        blobs_wake(load->blobs);
    load->awaited = false;
}

/* ---- The threads. Each function is entered and left locked. ---- */

static void answer_question(blobs_load_t *load)
{
    unlock(load);
    for (size_t done = 0; done < load->question_size; done += ERRAND_MAX_KEYS) {
        size_t count = DEV_MIN(load->question_size - done, ERRAND_MAX_KEYS);
        const place_t *places = line_find(&load->line, ERRAND_ASK, &load->question[done], count);
        for (size_t i = 0; i < count; i++)
            load->answer[done + i] = places[i].pack || !load->question[done + i].size;
    }
    lock(load);
    load->asking = false;
    wake_caller(load);
}

static void write_piece(blobs_load_t *load)
{
    const parcel_t *parcel = belt_at(&load->in, load->in.removed);
    unlock(load);
    bool right = packer_add(load->packer, &parcel->key, parcel->piece.data, parcel->piece.size);
    lock(load);
    if (!right && !load->has_wrong) {
        load->has_wrong = true;
        load->wrong = parcel->key;
    }
    belt_remove(&load->in);
    if (!load->settling && belt_half_empty(&load->in))
        wake_caller(load);
}

static void flush(blobs_load_t *load)
{
    unlock(load);
    packer_flush(load->packer);
    lock(load);
}

static void await_pieces(blobs_load_t *load)
{
    int64_t deadline_ns = dev_now_ns() + GATHER_NS;
    if (!load->packer->count || load->packer->taken)
        pthread_cond_wait(&load->for_writer, &load->mutex);
    else if (pthread_cond_timedwait(&load->for_writer, &load->mutex,
                                    &(struct timespec){deadline_ns / DEV_S, deadline_ns % DEV_S}))
        flush(load);
}

static void run_writer(void *argument)
{
    blobs_load_t *load = argument;
    line_open(&load->line, load->blobs, &load->user);
    lock(load);
    while (!load->closed || load->in.removed < load->in.added) {
        if (load->asking) {
            answer_question(load);
        } else if (load->in.removed < load->in.added) {
            write_piece(load);
        } else if (load->settling) {
            load->settling = false;
            flush(load);
            load->settled = load->in.removed == load->in.added;
            wake_caller(load);
        } else {
            await_pieces(load);
        }
    }
    unlock(load);
    packer_destroy(&load->packer);
    line_close(&load->line);
    lock(load);
    unlock_and_leave(load);
}

static void read_blob(blobs_load_t *load, line_t *line, const order_t *order, place_t place)
{
    for (uint64_t offset = 0; !load->closed;) {
        size_t size = DEV_MIN(order->key.size - offset, BLOBS_MAX_PIECE);
        parcel_t *parcel = belt_reserve(&load->out, size);
        if (!parcel) {
            pthread_cond_wait(&load->for_reader, &load->mutex);
            continue;
        }
        unlock(load);
        blobs_piece_t *piece = &parcel->piece;
        read_result_t result =
            size ? line_read(line, place, offset, (void *)piece->data, size) : READ_DONE;
        piece->tag = order->tag;
        piece->offset = offset;
        piece->lost = result != READ_DONE;
        piece->last = piece->lost || (offset += size) == order->key.size;
        parcel->key = order->key;
        parcel->pack = result == READ_IMPOSSIBLE ? 0 : place.pack;
        lock(load);
        belt_commit(&load->out);
        pthread_cond_signal(&load->for_checker);
        if (piece->last)
            return;
    }
}

static void read_orders(blobs_load_t *load, line_t *line)
{
    order_t orders[ERRAND_MAX_KEYS];
    size_t count = DEV_MIN(load->order_count - load->next_order, ERRAND_MAX_KEYS);
    memcpy(orders, &load->orders[load->next_order], count * sizeof *orders);
    if ((load->next_order += count) == load->order_count)
        load->next_order = load->order_count = 0;
    unlock(load);
    for (size_t i = 0; i < count; i++)
        line->errand.keys[i] = orders[i].key;
    const place_t *places = line_run(line, ERRAND_FIND, count)->places;
    lock(load);
    for (size_t i = 0; i < count; i++)
        read_blob(load, line, &orders[i], places[i]);
}

static void run_reader(void *argument)
{
    blobs_load_t *load = argument;
    line_t line;
    line_open(&line, load->blobs, &load->user);
    lock(load);
    while (!load->closed) {
        if (load->order_count)
            read_orders(load, &line);
        else
            pthread_cond_wait(&load->for_reader, &load->mutex);
    }
    line_close(&line);
    unlock_and_leave(load);
}

/* Unlocked. The store hears of the damage first, or it would take the blob's new copy for a repeat.
 */
static void check_piece(const blobs_load_t *load, parcel_t *parcel, digest_t *digest)
{
    blobs_piece_t *piece = &parcel->piece;
    if (!piece->lost)
        digest_add(digest, piece->data, piece->size);
    if (!piece->last ||
        ((digest_matches(digest, &parcel->key) || !parcel->key.size) && !piece->lost))
        return;
    piece->lost = true;
    piece->size = 0;
    if (parcel->pack) {
        line_t line;
        line_open(&line, load->blobs, &load->user);
        line_condemn(&line, &parcel->key, parcel->pack);
        line_close(&line);
    }
}

static void run_checker(void *argument)
{
    blobs_load_t *load = argument;
    digest_t digest = {NULL, false};
    lock(load);
    while (!load->closed) {
        if (load->out.checked == load->out.added) {
            pthread_cond_wait(&load->for_checker, &load->mutex);
            continue;
        }
        parcel_t *parcel = belt_at(&load->out, load->out.checked);
        unlock(load);
        check_piece(load, parcel, &digest);
        lock(load);
        load->out.checked++;
        wake_caller(load);
    }
    digest_destroy(&digest);
    unlock_and_leave(load);
}

/* ---- The command thread ---- */

static dev_status_t start_thread(blobs_load_t *load, const char *name, void (*run)(void *),
                                 dev_error_t *err)
{
    DEV_TRY(blobs_spawn(load->blobs, name, run, load, err));
    load->references++;
    return DEV_OK;
}

dev_status_t blobs_load_open(blobs_t *blobs, const user_t *user, blobs_load_t **out_load,
                             dev_error_t *err)
{
    blobs_load_t *load = calloc(1, sizeof *load);
    if (!load)
        return dev_out_of_memory(err);
    load->blobs = blobs;
    load->user = *user;
    load->references = 1;
    load->settled = true;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&load->for_writer, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_cond_init(&load->for_reader, NULL);
    pthread_cond_init(&load->for_checker, NULL);
    pthread_mutex_init(&load->mutex, NULL);

    lock(load);
    load->packer = packer_create(&load->line);
    dev_status_t status =
        load->packer ? start_thread(load, "blob-writer", run_writer, err) : dev_out_of_memory(err);
    if (status != DEV_OK) {
        unlock_and_leave(load);
        return status;
    }
    unlock(load);
    *out_load = load;
    return DEV_OK;
}

void blobs_load_close(blobs_load_t **load)
{
    blobs_load_t *self = *load;
    if (!self)
        return;
    lock(self);
    self->closed = true;
    pthread_cond_signal(&self->for_writer);
    pthread_cond_signal(&self->for_reader);
    pthread_cond_signal(&self->for_checker);
    unlock_and_leave(self);
    *load = NULL;
}

dev_status_t blobs_ask(blobs_load_t *load, const blob_key_t *keys, size_t count, dev_error_t *err)
{
    lock(load);
    bool busy = load->asking;
    unlock(load);
    if (busy)
        return dev_fail(err, DEV_ERR_INVALID, "the store has not yet answered the last question");
    free(load->question);
    free(load->answer);
    load->question = calloc(count + 1, sizeof *keys);
    load->answer = calloc(count + 1, sizeof *load->answer);
    if (!load->question || !load->answer)
        return dev_out_of_memory(err);
    if (count)
        memcpy(load->question, keys, count * sizeof *keys);
    lock(load);
    load->question_size = count;
    load->asking = true;
    unlock(load);
    pthread_cond_signal(&load->for_writer);
    return DEV_OK;
}

const bool *blobs_answer(blobs_load_t *load)
{
    lock(load);
    bool ready = !load->asking;
    load->awaited |= !ready;
    unlock(load);
    return ready ? load->answer : NULL;
}

const void *blobs_put(blobs_load_t *load, const blob_key_t *key, const void *data, size_t size)
{
    lock(load);
    parcel_t *parcel = belt_reserve(&load->in, size);
    load->awaited |= !parcel;
    unlock(load);
    if (!parcel)
        return NULL;
    parcel->key = *key;
    if (size)
        memcpy((void *)parcel->piece.data, data, size);
    lock(load);
    belt_commit(&load->in);
    load->settling = load->settled = false;
    unlock(load);
    pthread_cond_signal(&load->for_writer);
    return parcel->piece.data;
}

bool blobs_settle(blobs_load_t *load, blob_key_t *out_wrong, dev_error_t *err)
{
    lock(load);
    bool settled = load->settled;
    if (!settled) {
        load->settling = load->awaited = true;
        pthread_cond_signal(&load->for_writer);
    } else if (load->has_wrong) {
        *out_wrong = load->wrong;
        dev_error_set(err, DEV_ERR_INVALID,
                      "%" PRIu64 " bytes that were sent do not have the hash that was given for "
                      "them: they changed during the load, or were damaged on the way",
                      load->wrong.size);
    } else {
        err->status = DEV_OK;
    }
    unlock(load);
    return settled;
}

static dev_status_t add_order(blobs_load_t *load, order_t order, dev_error_t *err)
{
    if (!load->has_reader)
        DEV_TRY(start_thread(load, "blob-reader", run_reader, err));
    load->has_reader = true;
    if (!load->has_checker)
        DEV_TRY(start_thread(load, "blob-checker", run_checker, err));
    load->has_checker = true;
    if (load->order_count == load->order_capacity) {
        size_t capacity = DEV_MAX(2 * load->order_capacity, ERRAND_MAX_KEYS);
        order_t *orders = realloc(load->orders, capacity * sizeof *orders);
        if (!orders)
            return dev_out_of_memory(err);
        load->orders = orders;
        load->order_capacity = capacity;
    }
    load->orders[load->order_count++] = order;
    return DEV_OK;
}

dev_status_t blobs_get(blobs_load_t *load, const blob_key_t *key, uint64_t tag, dev_error_t *err)
{
    lock(load);
    dev_status_t status = add_order(load, (order_t){*key, tag}, err);
    bool first = load->order_count == 1;
    unlock(load);
    if (first)
        pthread_cond_signal(&load->for_reader);
    return status;
}

bool blobs_peek(blobs_load_t *load, blobs_piece_t *out_piece)
{
    lock(load);
    bool ready = load->out.removed < load->out.checked;
    if (ready)
        *out_piece = belt_at(&load->out, load->out.removed)->piece;
    load->awaited |= !ready;
    unlock(load);
    return ready;
}

void blobs_release(blobs_load_t *load)
{
    lock(load);
    belt_remove(&load->out);
    bool roomy = belt_half_empty(&load->out);
    unlock(load);
    if (roomy)
        pthread_cond_signal(&load->for_reader);
}
