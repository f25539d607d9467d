#include "server/worker/modules/loading.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

/* An offer is not answered while the store is this far behind. That keeps a client's progress
 * true, and its last wait short, however slow the disk. */
#define MAX_BACKLOG (256 * DEV_MIB)

#define TURN_BYTES DEV_MAX_BULK
#define PIECE_COST (4 * DEV_KIB) /* beyond its bytes */

_Static_assert(DEV_MAX_BULK <= BLOBS_MAX_PIECE, "a write is one piece");

static dev_text_t name_of(const dev_member_t *entry)
{
    return dev_text_printable(entry->name, strlen(entry->name));
}

blob_key_t loading_key(const dev_member_t *entry)
{
    blob_key_t key = {.size = entry->source_bytes};
    memcpy(key.hash, entry->hash, sizeof key.hash);
    return key;
}

void loading_close(loading_t *loading)
{
    if (loading->blobs)
        blobs_load_close(&loading->blobs);
    filler_destroy(&loading->client.filler);
    filler_destroy(&loading->store.filler);
    module_release(&loading->module);
    free(loading->wanted);
    loading->wanted = NULL;
}

void loading_fail(loading_t *loading, const dev_error_t *cause)
{
    if (loading->module)
        loading->failure = *cause;
    loading_close(loading);
}

/* Ends each public call. */
static dev_status_t outcome(loading_t *loading, dev_status_t status)
{
    if (status != DEV_OK)
        loading_close(loading);
    return status;
}

void loading_open(loading_t *loading, jobs_t *jobs, blobs_t *blobs, account_t *account,
                  const user_t *user)
{
    *loading = (loading_t){.client.filler.jobs = jobs, .store.filler.jobs = jobs};
    if (module_create(account, &loading->module, &loading->failure) == DEV_OK)
        outcome(loading, blobs_load_open(blobs, user, &loading->blobs, &loading->failure));
}

dev_status_t loading_describe(loading_t *loading, const void *records, size_t size, size_t *offset,
                              size_t until)
{
    DEV_TRY(loading->failure.status);
    dev_error_t *err = &loading->failure;
    module_t *module = loading->module;
    if (loading->pinned)
        return outcome(loading,
                       dev_fail(err, DEV_ERR_INVALID,
                                "a load is described before any entry without a hash is sent"));
    DEV_TRY(outcome(
        loading, dev_manifest_unpack_some(&module->manifest, records, size, offset, until, err)));
    bool *wanted = realloc(loading->wanted, module->manifest.entry_count + 1);
    if (!wanted)
        return outcome(loading, dev_out_of_memory(err));
    loading->wanted = wanted;
    return outcome(loading, module_allocate(module, err));
}

/* ---- Choosing where each entry comes from ---- */

static dev_status_t ask_sizes(loading_t *loading, const char *sizes, size_t count, dev_error_t *err)
{
    if (count < 1)
        return dev_fail(err, DEV_ERR_RANGE, "a survey has one or more sizes, of 8 bytes each");
    blob_key_t *keys = calloc(count, sizeof *keys);
    if (!keys)
        return dev_out_of_memory(err);
    for (size_t i = 0; i < count; i++) {
        memcpy(&keys[i].size, sizes + i * sizeof keys->size, sizeof keys->size);
        keys[i].size = le64toh(keys[i].size);
    }
    dev_status_t status = blobs_ask_sizes(loading->blobs, keys, count, err);
    free(keys);
    return status;
}

dev_status_t loading_survey(loading_t *loading, const char *sizes, size_t count,
                            const bool **out_flags, step_t *out_step)
{
    DEV_TRY(loading->failure.status);
    if (!loading->asking)
        DEV_TRY(outcome(loading, ask_sizes(loading, sizes, count, &loading->failure)));
    *out_flags = blobs_answer(loading->blobs);
    loading->asking = !*out_flags;
    *out_step = *out_flags ? STEP_DONE : STEP_AWAITING_PART;
    return DEV_OK;
}

/* Has the next entry that was not yet offered come from the store, or else from the client. */
static dev_status_t route_next(loading_t *loading, bool stored, dev_error_t *err)
{
    const dev_manifest_t *manifest = &loading->module->manifest;
    size_t index = loading->offered++;
    bool has_bytes = dev_manifest_has_bytes(manifest, index);
    loading->wanted[index] = has_bytes && !stored;
    loading->wanted_count += loading->wanted[index];
    if (!has_bytes || !stored)
        return DEV_OK;
    blob_key_t key = loading_key(&manifest->entries[index]);
    loading->store.entries++;
    loading->store.backlog += key.size;
    return blobs_get(loading->blobs, &key, index, err);
}

static dev_status_t ask(loading_t *loading, const char *hashes, size_t count, dev_error_t *err)
{
    dev_manifest_t *manifest = &loading->module->manifest;
    size_t left = manifest->entry_count - loading->offered;
    if (count < 1 || count > left)
        return dev_fail(err, DEV_ERR_RANGE, "the offer has %zu hashes, and %zu entries await one",
                        count, left);
    blob_key_t *keys = malloc(count * sizeof *keys);
    if (!keys)
        return dev_out_of_memory(err);
    for (size_t i = 0; i < count; i++) {
        dev_member_t *entry = &manifest->entries[loading->offered + i];
        memcpy(entry->hash, hashes + i * DEV_HASH_BYTES, DEV_HASH_BYTES);
        keys[i] = loading_key(entry);
    }
    dev_status_t status = blobs_ask(loading->blobs, keys, count, err);
    free(keys);
    loading->asking = true;
    return status;
}

dev_status_t loading_offer(loading_t *loading, const char *hashes, size_t count,
                           const bool **out_wanted, step_t *out_step)
{
    DEV_TRY(loading->failure.status);
    if (!loading->asking)
        DEV_TRY(outcome(loading, ask(loading, hashes, count, &loading->failure)));
    const bool *stored = blobs_answer(loading->blobs);
    *out_step = stored && loading->store.backlog <= MAX_BACKLOG ? STEP_DONE : STEP_AWAITING_PART;
    if (*out_step != STEP_DONE)
        return DEV_OK;
    loading->asking = false;
    *out_wanted = loading->wanted + loading->offered;
    for (size_t i = 0; i < count; i++)
        DEV_TRY(outcome(loading, route_next(loading, stored[i], &loading->failure)));
    return DEV_OK;
}

dev_status_t loading_recall(loading_t *loading)
{
    DEV_TRY(loading->failure.status);
    while (loading->offered < loading->module->manifest.entry_count)
        DEV_TRY(outcome(loading, route_next(loading, true, &loading->failure)));
    return DEV_OK;
}

/* ---- From the client ---- */

static dev_status_t check_write(const loading_t *loading, const run_t *run, dev_error_t *err)
{
    const run_t *next = &loading->client.run;
    if (run->entry >= loading->offered || !loading->wanted[run->entry])
        return dev_fail(err, DEV_ERR_INVALID, "entry %zu was not asked for", run->entry);
    if (run->offset != next->offset || (next->offset && run->entry != next->entry))
        return dev_fail(err, DEV_ERR_INVALID,
                        "byte %" PRIu64 " of entry %zu is out of turn: send each entry whole, and "
                        "in order",
                        run->offset, run->entry);
    const dev_member_t *entry = &loading->module->manifest.entries[run->entry];
    if (run->size < 1 || run->size > entry->source_bytes - run->offset)
        return dev_fail(err, DEV_ERR_RANGE,
                        "%zu bytes at offset %" PRIu64 " are no part of \"%s\", which has %" PRIu64,
                        run->size, run->offset, name_of(entry).text, entry->source_bytes);
    return DEV_OK;
}

/* Gives the store's copy of the run's bytes, or NULL if it has no room yet. */
static const char *put(loading_t *loading, const run_t *run)
{
    static const uint8_t zeros[DEV_HASH_BYTES];
    dev_member_t *entry = &loading->module->manifest.entries[run->entry];
    blob_key_t key = loading_key(entry);
    if (memcmp(key.hash, zeros, sizeof zeros) != 0)
        return blobs_put(loading->blobs, &key, run->data, run->size);
    loading->pinned = true;
    return blobs_put_unhashed(loading->blobs, key.size, entry->hash, run->data, run->size);
}

/* The device gets the store's private copy, so it holds the very bytes that were hashed. */
dev_status_t loading_write(loading_t *loading, run_t run, step_t *out_step)
{
    DEV_TRY(loading->failure.status);
    dev_error_t *err = &loading->failure;
    const dev_member_t *entries = loading->module->manifest.entries;
    run_t *left = &loading->client.run;
    if (!left->size) {
        DEV_TRY(outcome(loading, check_write(loading, &run, err)));
        if (!(run.data = put(loading, &run))) {
            *out_step = STEP_AWAITING_PART;
            return DEV_OK;
        }
        *left = run;
    }
    DEV_TRY(outcome(loading, filler_feed(&loading->client.filler, loading->module, left, err)));
    *out_step = left->size ? STEP_AWAITING_DEVICE : STEP_DONE;
    if (left->offset == entries[left->entry].source_bytes) {
        loading->wanted[left->entry] = false;
        loading->wanted_count--;
        left->offset = 0;
    }
    return DEV_OK;
}

/* ---- From the store ---- */

/* False if it must wait for the device, or has failed. */
static bool take_piece(loading_t *loading, const blobs_piece_t *piece)
{
    size_t taken = loading->store.taken;
    if (piece->size) {
        run_t run = {piece->tag, piece->offset + taken, (const char *)piece->data + taken,
                     piece->size - taken};
        if (outcome(loading, filler_feed(&loading->store.filler, loading->module, &run,
                                         &loading->failure)) != DEV_OK)
            return false;
        loading->store.taken = run.size ? piece->size - run.size : 0;
        if (run.size)
            return false;
    }
    if (piece->last) {
        loading->store.entries--;
        loading->store.backlog -= loading->module->manifest.entries[piece->tag].source_bytes;
        loading->wanted[piece->tag] = piece->lost;
        loading->wanted_count += piece->lost;
    }
    blobs_release(loading->blobs);
    return true;
}

bool loading_pump(loading_t *loading)
{
    if (!loading->module || !loading->store.entries)
        return false;
    size_t moved = 0;
    blobs_piece_t piece;
    while (moved < TURN_BYTES && blobs_peek(loading->blobs, &piece) && take_piece(loading, &piece))
        moved += piece.size + PIECE_COST;
    return moved || !loading->module;
}

/* ---- The end ---- */

static dev_status_t refuse_changed(const loading_t *loading, const blob_key_t *wrong,
                                   dev_error_t *err)
{
    const dev_manifest_t *manifest = &loading->module->manifest;
    for (size_t i = 0; i < manifest->entry_count; i++) {
        blob_key_t key = loading_key(&manifest->entries[i]);
        if (memcmp(&key, wrong, sizeof key) == 0)
            return dev_fail(err, DEV_ERR_INVALID,
                            "the bytes of \"%s\" do not have the hash that was offered for them: "
                            "its file or memory changed during the load. Load it again",
                            name_of(&manifest->entries[i]).text);
    }
    return err->status;
}

dev_status_t loading_settle(loading_t *loading, const bool **out_wanted, step_t *out_step)
{
    DEV_TRY(loading->failure.status);
    dev_error_t *err = &loading->failure;
    size_t count = loading->module->manifest.entry_count;
    if (loading->offered < count || loading->client.run.offset)
        return outcome(loading,
                       dev_fail(err, DEV_ERR_INVALID,
                                "the load is not at its end: %zu of its %zu entries were "
                                "offered%s",
                                loading->offered, count,
                                loading->client.run.offset ? ", and one is half sent" : ""));
    blob_key_t wrong;
    *out_step = STEP_AWAITING_PART;
    if (loading->store.entries || !blobs_settle(loading->blobs, &wrong, err))
        return DEV_OK;
    if (err->status != DEV_OK)
        return outcome(loading, refuse_changed(loading, &wrong, err));
    *out_step = STEP_AWAITING_DEVICE;
    if (!filler_idle(&loading->client.filler) || !filler_idle(&loading->store.filler))
        return DEV_OK;
    DEV_TRY(outcome(loading, filler_check(&loading->client.filler, loading->module, err)));
    DEV_TRY(outcome(loading, filler_check(&loading->store.filler, loading->module, err)));
    *out_step = STEP_DONE;
    *out_wanted = loading->wanted_count ? loading->wanted : NULL;
    return DEV_OK;
}
