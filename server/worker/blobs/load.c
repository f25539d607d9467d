#include "server/worker/blobs/load.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/worker/blobs/crew.h"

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
    DEV_TRY(blobs_admit(blobs, user->name, err));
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
        load->packer ? start_thread(load, "blob-writer", crew_write, err) : dev_out_of_memory(err);
    if (status != DEV_OK) {
        crew_unlock_and_leave(load);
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
    if (!self->settled || self->asking)
        blobs_leave_behind(self->blobs, self, self->user.name);
    pthread_cond_signal(&self->for_writer);
    pthread_cond_signal(&self->for_reader);
    pthread_cond_signal(&self->for_checker);
    crew_unlock_and_leave(self);
    *load = NULL;
}

static dev_status_t ask(blobs_load_t *load, errand_kind_t kind, const blob_key_t *keys,
                        size_t count, dev_error_t *err)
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
    load->question_kind = kind;
    load->question_size = count;
    load->asking = true;
    unlock(load);
    pthread_cond_signal(&load->for_writer);
    return DEV_OK;
}

dev_status_t blobs_ask(blobs_load_t *load, const blob_key_t *keys, size_t count, dev_error_t *err)
{
    return ask(load, ERRAND_ASK, keys, count, err);
}

dev_status_t blobs_ask_sizes(blobs_load_t *load, const blob_key_t *keys, size_t count,
                             dev_error_t *err)
{
    return ask(load, ERRAND_SIZES, keys, count, err);
}

const bool *blobs_answer(blobs_load_t *load)
{
    lock(load);
    bool ready = !load->asking;
    load->awaited |= !ready;
    unlock(load);
    return ready ? load->answer : NULL;
}

static const void *put(blobs_load_t *load, const blob_key_t *key, uint8_t *out_hash,
                       const void *data, size_t size)
{
    lock(load);
    parcel_t *parcel = belt_reserve(&load->in, size);
    load->awaited |= !parcel;
    unlock(load);
    if (!parcel)
        return NULL;
    parcel->key = *key;
    parcel->out_hash = out_hash;
    if (size)
        memcpy((void *)parcel->piece.data, data, size);
    lock(load);
    belt_commit(&load->in);
    load->settling = load->settled = false;
    unlock(load);
    pthread_cond_signal(&load->for_writer);
    return parcel->piece.data;
}

const void *blobs_put(blobs_load_t *load, const blob_key_t *key, const void *data, size_t size)
{
    return put(load, key, NULL, data, size);
}

const void *blobs_put_unhashed(blobs_load_t *load, uint64_t blob_size,
                               uint8_t out_hash[BLOB_HASH_BYTES], const void *data, size_t size)
{
    return put(load, &(blob_key_t){.size = blob_size}, out_hash, data, size);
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
        DEV_TRY(start_thread(load, "blob-reader", crew_read, err));
    load->has_reader = true;
    if (!load->has_checker)
        DEV_TRY(start_thread(load, "blob-checker", crew_check, err));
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
