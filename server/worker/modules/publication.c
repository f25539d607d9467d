#include "server/worker/modules/modules.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct supply {
    /* The device has no floats for an entry that it quantised, so the quantised bytes become its
     * source. That changes the manifest, by which a move tells modules apart, so it is done only
     * for a module that has never had a name. */
    bool may_change_sources;
    size_t entry, offset; /* of the next piece */
    size_t size;          /* 0 until it is downloaded */
    char piece[DEV_MAX_BULK];
    uint8_t hashes[][BLOB_HASH_BYTES]; /* by entry, for those that get a new source */
} supply_t;

static dev_status_t ask(publication_t *publication, dev_error_t *err)
{
    const module_t *module = publication->module;
    query_t *query = query_create(FIND_TO_PUBLISH, module->manifest.entry_count);
    size_t size;
    dev_status_t status =
        query ? dev_manifest_pack(&module->manifest, true, &query->manifest, &size, err)
              : dev_out_of_memory(err);
    if (status != DEV_OK) {
        query_destroy(&query);
        return status;
    }
    query->publish = publication->request;
    query->publish.module.manifest.size = size;
    memcpy(query->blob_owner, module->blob_owner, sizeof query->blob_owner);
    for (size_t i = 0; i < query->count; i++)
        query->keys[i] = module_key(module, i);
    transfer_ask(publication->transfer, query);
    return DEV_OK;
}

dev_status_t publication_start(store_client_t *store, module_t *module, const char *name,
                               const user_t *user, const publish_options_t *options,
                               publication_t **out_publication, dev_error_t *err)
{
    static uint64_t last_tag;
    if (!user->admin && strcmp(module_owner(module), user->name) != 0)
        return dev_fail(err, DEV_ERR_DENIED,
                        "the module is %s's, and only its owner or an admin may give it a name",
                        module_owner(module));
    publication_t *publication = calloc(1, sizeof *publication);
    if (!publication)
        return dev_out_of_memory(err);
    publication->module = module_retain(module);
    publication->request = (publish_request_t){
        .tag = ++last_tag,
        .module = {.tensors = module->manifest.entry_count, .bytes = module->manifest.bytes},
        .options = *options,
        .can_supply = true};
    snprintf(publication->request.module.name, sizeof publication->request.module.name, "%s", name);
    if (transfer_open(store, user, &publication->transfer, err) != DEV_OK ||
        ask(publication, err) != DEV_OK) {
        publication_destroy(publication);
        return err->status;
    }
    *out_publication = publication;
    return DEV_OK;
}

void publication_destroy(publication_t *publication)
{
    transfer_close(&publication->transfer);
    module_release(&publication->module);
    free(publication->supply);
    free(publication);
}

/* ---- Storing missing blobs from the device ---- */

static bool is_converted(const module_t *module, size_t index)
{
    return dev_manifest_is_converted(&module->manifest.entries[index]);
}

static bool is_supplied(const publication_t *publication, const query_t *answer, size_t index)
{
    return query_lacks(answer, index) &&
           (publication->supply->may_change_sources || !is_converted(publication->module, index));
}

static dev_status_t put_piece(publication_t *publication, device_t *device, bool *moved,
                              dev_error_t *err)
{
    supply_t *supply = publication->supply;
    const module_t *module = publication->module;
    const tensor_t entry = module_tensor(module, supply->entry);
    size_t bytes = dev_layout_bytes(&entry.view.layout);
    if (!supply->size) {
        dev_span_t span = dev_view_locate(&entry.view, supply->offset,
                                          DEV_MIN(bytes - supply->offset, sizeof supply->piece));
        dev_status_t status = device->backend->download(
            device->handle, supply->piece, entry.storage->address + span.offset, span.size, err);
        DEV_TRY(device_outcome(device, status, err));
        supply->size = span.size;
    }
    blob_key_t key = is_converted(module, supply->entry) ? (blob_key_t){.size = bytes}
                                                         : module_key(module, supply->entry);
    blob_piece_t piece = {supply->entry, key, supply->piece, supply->size,
                          .out_hash = supply->hashes[supply->entry]};
    if (!transfer_put(publication->transfer, &piece))
        return DEV_OK;
    *moved = true;
    supply->offset = (supply->offset + supply->size) % bytes;
    supply->entry += supply->offset == 0;
    supply->size = 0;
    return DEV_OK;
}

static void change_sources(publication_t *publication, const query_t *answer)
{
    dev_manifest_t *manifest = &publication->module->manifest;
    for (size_t i = 0; i < manifest->entry_count; i++) {
        const dev_layout_t *layout = &manifest->entries[i].layout;
        if (!is_supplied(publication, answer, i) || !is_converted(publication->module, i))
            continue;
        dev_manifest_entry_t quantized = {.source = layout->dtype,
                                          .source_bytes = dev_layout_bytes(layout)};
        memcpy(quantized.hash, publication->supply->hashes[i], sizeof quantized.hash);
        dev_manifest_set_source(manifest, i, &quantized);
    }
}

dev_status_t publication_step(publication_t *publication, device_t *device, bool *moved,
                              dev_error_t *err)
{
    const query_t *answer = transfer_answer(publication->transfer);
    if (!answer)
        return DEV_OK;
    DEV_TRY(dev_error_pass(err, &answer->error));
    if (!answer->needs_blobs)
        return DEV_OK;
    supply_t *supply = publication->supply;
    if (!supply) {
        supply = calloc(1, sizeof *supply + answer->count * sizeof *supply->hashes);
        if (!(publication->supply = supply))
            return dev_out_of_memory(err);
        supply->may_change_sources =
            !publication->module->published && !publication->request.options.from[0];
    }
    for (; supply->entry < answer->count; supply->entry++)
        if (is_supplied(publication, answer, supply->entry))
            return put_piece(publication, device, moved, err);
    size_t wrong;
    if (!transfer_flush(publication->transfer, &wrong))
        return DEV_OK;
    if (wrong != NO_TAG)
        return dev_fail(
            err, DEV_ERR_FORMAT,
            "the device's copy of the module is damaged, so it cannot be stored: load it again");
    change_sources(publication, answer);
    publication->request.can_supply = false;
    return ask(publication, err);
}
