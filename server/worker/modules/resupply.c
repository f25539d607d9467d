#include "server/worker/modules/resupply.h"

#include <stdlib.h>
#include <string.h>

#include "server/worker/modules/loading.h"

struct resupply {
    device_t *device;
    module_t *module;
    bool may_change_sources;
    blobs_load_t *load;
    size_t entry;      /* the one in hand */
    size_t offset;     /* of the piece in that entry */
    size_t piece_size; /* 0 until the piece is downloaded */
    char piece[DEV_MAX_BULK];
    uint8_t hashes[][BLOB_HASH_BYTES]; /* by entry, for those that get a new source */
};

void resupply_destroy(resupply_t **resupply)
{
    if (*resupply)
        blobs_load_close(&(*resupply)->load);
    free(*resupply);
    *resupply = NULL;
}

static dev_status_t ask(resupply_t *resupply, dev_error_t *err)
{
    const dev_manifest_t *manifest = &resupply->module->manifest;
    blob_key_t *keys = calloc(manifest->entry_count + 1, sizeof *keys);
    if (!keys)
        return dev_out_of_memory(err);
    for (size_t i = 0; i < manifest->entry_count; i++)
        if (dev_manifest_has_bytes(manifest, i))
            keys[i] = loading_key(&manifest->entries[i]);
    dev_status_t status = blobs_ask(resupply->load, keys, manifest->entry_count, err);
    free(keys);
    return status;
}

dev_status_t resupply_start(device_t *device, blobs_t *blobs, const user_t *owner, module_t *module,
                            bool may_change_sources, resupply_t **out_resupply, dev_error_t *err)
{
    resupply_t *resupply =
        calloc(1, sizeof *resupply + module->manifest.entry_count * sizeof *resupply->hashes);
    if (!resupply)
        return dev_out_of_memory(err);
    resupply->device = device;
    resupply->module = module;
    resupply->may_change_sources = may_change_sources;
    dev_status_t status = blobs_load_open(blobs, owner, &resupply->load, err);
    if (status == DEV_OK)
        status = ask(resupply, err);
    if (status == DEV_OK)
        *out_resupply = resupply;
    else
        resupply_destroy(&resupply);
    return status;
}

static bool is_converted(const dev_member_t *entry)
{
    return entry->source != entry->layout.dtype;
}

static bool is_wanted(const resupply_t *resupply, const bool *stored, size_t index)
{
    return !stored[index] && (resupply->may_change_sources ||
                              !is_converted(&resupply->module->manifest.entries[index]));
}

static dev_status_t put_piece(resupply_t *resupply, bool *moved, dev_error_t *err)
{
    device_t *device = resupply->device;
    const dev_member_t *entry = &resupply->module->manifest.entries[resupply->entry];
    size_t bytes = dev_layout_bytes(&entry->layout);
    if (!resupply->piece_size) {
        dev_view_t view = dev_manifest_view(&entry->layout);
        dev_span_t span = dev_view_locate(
            &view, resupply->offset, DEV_MIN(bytes - resupply->offset, sizeof resupply->piece));
        const storage_t *storage = resupply->module->storages[resupply->entry];
        dev_status_t status = device->backend->download(
            device->handle, resupply->piece, storage->address + span.offset, span.size, err);
        DEV_TRY(device_outcome(device, status, err));
        resupply->piece_size = span.size;
    }
    blob_key_t key = loading_key(entry);
    const void *taken =
        is_converted(entry)
            ? blobs_put_unhashed(resupply->load, bytes, resupply->hashes[resupply->entry],
                                 resupply->piece, resupply->piece_size)
            : blobs_put(resupply->load, &key, resupply->piece, resupply->piece_size);
    if (!taken)
        return DEV_OK;
    *moved = true;
    resupply->offset = (resupply->offset + resupply->piece_size) % bytes;
    resupply->entry += resupply->offset == 0;
    resupply->piece_size = 0;
    return DEV_OK;
}

static void change_sources(resupply_t *resupply, const bool *stored)
{
    dev_manifest_t *manifest = &resupply->module->manifest;
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const dev_layout_t *layout = &manifest->entries[i].layout;
        if (!is_wanted(resupply, stored, i) || !is_converted(&manifest->entries[i]))
            continue;
        dev_member_t quantized = {.source = layout->dtype,
                                  .source_bytes = dev_layout_bytes(layout)};
        memcpy(quantized.hash, resupply->hashes[i], sizeof quantized.hash);
        dev_manifest_set_source(manifest, i, &quantized);
    }
}

dev_status_t resupply_step(resupply_t *resupply, bool *moved, bool *out_done, dev_error_t *err)
{
    const bool *stored = blobs_answer(resupply->load);
    if (!stored)
        return DEV_OK;
    for (; resupply->entry < resupply->module->manifest.entry_count; resupply->entry++)
        if (is_wanted(resupply, stored, resupply->entry))
            return put_piece(resupply, moved, err);
    blob_key_t wrong;
    if (!blobs_settle(resupply->load, &wrong, err))
        return DEV_OK;
    if (err->status != DEV_OK)
        return dev_fail(
            err, DEV_ERR_FORMAT,
            "the device's copy of the module is damaged, so it cannot be stored: load it again");
    change_sources(resupply, stored);
    *out_done = true;
    return DEV_OK;
}
