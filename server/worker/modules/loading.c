#include "server/worker/modules/loading.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

/* An offer is not answered while the store is this far behind. That keeps a client's progress
 * true, and its last wait short, however slow the disk. */
#define MAX_BACKLOG (256 * DEV_MIB)

#define TURN_BYTES DEV_MAX_BULK
#define PIECE_COST (4 * DEV_KIB) /* beyond its bytes */

_Static_assert(DEV_MAX_BULK <= MAX_PIECE_BYTES, "a write is one piece");

/* ---- The start ---- */

dev_status_t loading_open(loading_t *loading, jobs_t *jobs, store_client_t *store,
                          account_t *account, const user_t *user, dev_error_t *err)
{
    *loading = (loading_t){.client.uploader.jobs = jobs, .store.uploader.jobs = jobs};
    DEV_TRY(module_create(account, &loading->module, err));
    return transfer_open(store, user, &loading->transfer, err);
}

void loading_close(loading_t *loading)
{
    transfer_close(&loading->transfer);
    uploader_close(&loading->client.uploader);
    uploader_close(&loading->store.uploader);
    module_release(&loading->module);
    free(loading->wanted);
    *loading = (loading_t){.module = NULL};
}

dev_status_t loading_describe(loading_t *loading, const void *records, size_t size, size_t *offset,
                              size_t until, dev_error_t *err)
{
    module_t *module = loading->module;
    if (loading->has_unhashed)
        return dev_fail(err, DEV_ERR_INVALID,
                        "a load is described before any entry without a hash is sent");
    size_t first = module->manifest.entry_count;
    DEV_TRY(dev_manifest_unpack_some(&module->manifest, records, size, offset, until, err));
    for (size_t i = first; i < module->manifest.entry_count; i++)
        DEV_TRY(uploader_check_entry(&loading->client.uploader, module, i, err));
    bool *wanted = realloc(loading->wanted, module->manifest.entry_count + 1);
    if (!wanted)
        return dev_out_of_memory(err);
    loading->wanted = wanted;
    return module_allocate(module, err);
}

/* ---- Choosing where each entry comes from ---- */

dev_status_t loading_survey(loading_t *loading, const char *sizes, size_t count,
                            const query_t **out_answer, dev_error_t *err)
{
    if (count < 1)
        return dev_fail(err, DEV_ERR_RANGE, "a survey has one or more sizes, of 8 bytes each");
    if (!loading->asking) {
        query_t *query = query_create(FIND_SIZES, count);
        if (!query)
            return dev_out_of_memory(err);
        for (size_t i = 0; i < count; i++) {
            uint64_t size;
            memcpy(&size, sizes + i * sizeof size, sizeof size);
            query->keys[i].size = le64toh(size);
        }
        transfer_ask(loading->transfer, query);
    }
    *out_answer = transfer_answer(loading->transfer);
    loading->asking = !*out_answer;
    return DEV_OK;
}

static dev_status_t look_up(loading_t *loading, const char *hashes, size_t count, dev_error_t *err)
{
    dev_manifest_t *manifest = &loading->module->manifest;
    size_t first = loading->offered, left = manifest->entry_count - first;
    if (count < 1 || count > left)
        return dev_fail(err, DEV_ERR_RANGE, "the offer has %zu hashes, and %zu entries await one",
                        count, left);
    query_t *query = query_create(hashes ? FIND_OFFERED : FIND_TO_READ, count);
    if (!query)
        return dev_out_of_memory(err);
    query->first_tag = first;
    for (size_t i = 0; i < count; i++) {
        if (hashes)
            memcpy(manifest->entries[first + i].hash, hashes + i * DEV_HASH_BYTES, DEV_HASH_BYTES);
        query->keys[i] = module_key(loading->module, first + i);
    }
    transfer_ask(loading->transfer, query);
    return DEV_OK;
}

dev_status_t loading_offer(loading_t *loading, const char *hashes, size_t count, step_t *out_step,
                           dev_error_t *err)
{
    if (!loading->asking)
        DEV_TRY(look_up(loading, hashes, count, err));
    const query_t *answer = transfer_answer(loading->transfer);
    loading->asking = !answer || loading->store.backlog > MAX_BACKLOG;
    *out_step = loading->asking ? STEP_AWAITING_WAKE : STEP_DONE;
    if (loading->asking)
        return DEV_OK;
    for (size_t i = 0; i < answer->count; i++) {
        bool wanted = loading->wanted[loading->offered++] = query_lacks(answer, i);
        loading->wanted_count += wanted;
        loading->store.backlog += wanted ? 0 : answer->keys[i].size;
    }
    transfer_read(loading->transfer);
    return DEV_OK;
}

/* ---- From the client ---- */

static dev_status_t check_write(const loading_t *loading, const chunk_t *chunk, dev_error_t *err)
{
    const chunk_t *next = &loading->client.rest;
    if (chunk->entry >= loading->offered || !loading->wanted[chunk->entry])
        return dev_fail(err, DEV_ERR_INVALID, "entry %zu was not asked for", chunk->entry);
    if (chunk->offset != next->offset || (next->offset && chunk->entry != next->entry))
        return dev_fail(err, DEV_ERR_INVALID,
                        "byte %" PRIu64 " of entry %zu is out of turn: send each entry whole, and "
                        "in order",
                        chunk->offset, chunk->entry);
    uint64_t bytes = loading->module->manifest.entries[chunk->entry].source_bytes;
    if (chunk->size < 1 || chunk->size > bytes - chunk->offset)
        return dev_fail(err, DEV_ERR_RANGE,
                        "%zu bytes at offset %" PRIu64 " are no part of \"%s\", which has %" PRIu64,
                        chunk->size, chunk->offset,
                        module_entry_name(loading->module, chunk->entry).text, bytes);
    return DEV_OK;
}

/* The device gets the transfer's private copy, so it holds the very bytes that were hashed. */
dev_status_t loading_write(loading_t *loading, chunk_t chunk, step_t *out_step, dev_error_t *err)
{
    module_t *module = loading->module;
    chunk_t *rest = &loading->client.rest;
    *out_step = STEP_AWAITING_WAKE;
    if (!rest->size) {
        DEV_TRY(check_write(loading, &chunk, err));
        blob_piece_t piece = {chunk.entry, module_key(module, chunk.entry), chunk.data, chunk.size,
                              .out_hash = module->manifest.entries[chunk.entry].hash};
        loading->has_unhashed |= !key_has_hash(&piece.key);
        if (!(chunk.data = transfer_put(loading->transfer, &piece)))
            return DEV_OK;
        *rest = chunk;
    }
    DEV_TRY(uploader_feed(&loading->client.uploader, module, rest, err));
    *out_step = rest->size ? STEP_AWAITING_DEVICE : STEP_DONE;
    if (rest->offset == module->manifest.entries[rest->entry].source_bytes) {
        loading->wanted[rest->entry] = false;
        loading->wanted_count--;
        rest->offset = 0;
    }
    return DEV_OK;
}

/* ---- From the store ---- */

dev_status_t loading_read(loading_t *loading, bool *moved, dev_error_t *err)
{
    const blob_piece_t *piece;
    for (size_t done = 0; done < TURN_BYTES && loading->store.backlog &&
                          (piece = transfer_peek(loading->transfer));) {
        size_t taken = loading->store.taken;
        chunk_t chunk = {piece->tag, piece->offset + taken, (const char *)piece->data + taken,
                         piece->lost ? 0 : piece->size - taken};
        DEV_TRY(uploader_feed(&loading->store.uploader, loading->module, &chunk, err));
        loading->store.taken = chunk.size ? piece->size - chunk.size : 0;
        if (chunk.size)
            break; /* until a job has retired */
        if (piece->last) {
            loading->store.backlog -= loading->module->manifest.entries[piece->tag].source_bytes;
            loading->wanted[piece->tag] = piece->lost;
            loading->wanted_count += piece->lost;
        }
        done += piece->size + PIECE_COST;
        *moved = true;
        transfer_release(loading->transfer);
    }
    return DEV_OK;
}

/* ---- The end ---- */

dev_status_t loading_finish(loading_t *loading, step_t *out_step, dev_error_t *err)
{
    const module_t *module = loading->module;
    if (loading->offered < module->manifest.entry_count || loading->client.rest.offset)
        return dev_fail(err, DEV_ERR_INVALID,
                        "the load is not at its end: %zu of its %zu entries were offered%s",
                        loading->offered, module->manifest.entry_count,
                        loading->client.rest.offset ? ", and one is half sent" : "");
    size_t wrong;
    *out_step = STEP_AWAITING_WAKE;
    if (loading->store.backlog || !transfer_flush(loading->transfer, &wrong))
        return DEV_OK;
    if (wrong != NO_TAG)
        return dev_fail(err, DEV_ERR_INVALID,
                        "the bytes of \"%s\" do not have the hash that was offered for them: its "
                        "file or memory changed during the load. Load it again",
                        module_entry_name(module, wrong).text);
    *out_step = STEP_AWAITING_DEVICE;
    if (!uploader_idle(&loading->client.uploader) || !uploader_idle(&loading->store.uploader))
        return DEV_OK;
    *out_step = STEP_DONE;
    DEV_TRY(uploader_check(&loading->client.uploader, module, err));
    return uploader_check(&loading->store.uploader, module, err);
}
