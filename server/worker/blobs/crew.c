/* The static functions here are entered and left locked, unless they say otherwise. */
#include "server/worker/blobs/crew.h"

#include <stdlib.h>
#include <string.h>

#include "proto/base/clock.h"

/* Small blobs wait no longer for company, so the next load finds those of one that has stalled. */
#define GATHER_NS (250 * DEV_MS)

void crew_unlock_and_leave(blobs_load_t *load)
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

static void answer_question(blobs_load_t *load)
{
    unlock(load);
    for (size_t done = 0; done < load->question_size; done += ERRAND_MAX_KEYS) {
        size_t count = DEV_MIN(load->question_size - done, ERRAND_MAX_KEYS);
        const place_t *places =
            line_find(&load->line, load->question_kind, &load->question[done], count);
        for (size_t i = 0; i < count; i++)
            load->answer[done + i] = places[i].pack || !load->question[done + i].size;
    }
    lock(load);
    load->asking = false;
    wake_caller(load);
}

static void write_piece(blobs_load_t *load)
{
    parcel_t *parcel = belt_at(&load->in, load->in.removed);
    const blobs_piece_t *piece = &parcel->piece;
    unlock(load);
    bool right = parcel->out_hash
                     ? packer_add_unhashed(load->packer, &parcel->key, piece->data, piece->size)
                     : packer_add(load->packer, &parcel->key, piece->data, piece->size);
    lock(load);
    if (parcel->out_hash && !load->packer->taken && !load->closed)
        memcpy(parcel->out_hash, parcel->key.hash, sizeof parcel->key.hash);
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

void crew_write(void *argument)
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
    crew_unlock_and_leave(load);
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
        parcel->error = size ? line_read(line, place, offset, (void *)piece->data, size) : 0;
        piece->tag = order->tag;
        piece->offset = offset;
        piece->lost = parcel->error != 0;
        piece->last = piece->lost || (offset += size) == order->key.size;
        parcel->key = order->key;
        parcel->pack = place.pack;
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
    const place_t *places = line_run(line, ERRAND_FETCH, count)->places;
    lock(load);
    for (size_t i = 0; i < count; i++)
        read_blob(load, line, &orders[i], places[i]);
}

void crew_read(void *argument)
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
    crew_unlock_and_leave(load);
}

/* Unlocked. The store hears of damage first, or it would take the blob's new copy for a repeat. */
static void check_piece(const blobs_load_t *load, parcel_t *parcel, verifier_t *verifier)
{
    blobs_piece_t *piece = &parcel->piece;
    if (!piece->offset)
        verifier_start(verifier, load->user.name, &parcel->key, true);
    if (!piece->lost)
        verifier_add(verifier, piece->data, piece->size);
    if (!piece->last ||
        ((verifier_matches(verifier, &parcel->key) || !parcel->key.size) && !piece->lost))
        return;
    piece->lost = true;
    piece->size = 0;
    if (parcel->pack) {
        line_t line;
        line_open(&line, load->blobs, &load->user);
        line_complain(&line, &parcel->key, parcel->pack, parcel->error);
        line_close(&line);
    }
}

void crew_check(void *argument)
{
    blobs_load_t *load = argument;
    verifier_t verifier = {.mac = NULL};
    lock(load);
    while (!load->closed) {
        if (load->out.checked == load->out.added) {
            pthread_cond_wait(&load->for_checker, &load->mutex);
            continue;
        }
        parcel_t *parcel = belt_at(&load->out, load->out.checked);
        unlock(load);
        check_piece(load, parcel, &verifier);
        lock(load);
        load->out.checked++;
        wake_caller(load);
    }
    verifier_destroy(&verifier);
    crew_unlock_and_leave(load);
}
