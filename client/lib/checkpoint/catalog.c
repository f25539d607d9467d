#include "client/lib/checkpoint/catalog.h"

#include "client/lib/checkpoint/parts.h"

#include <string.h>

void dev_catalog_clear(dev_catalog_t *catalog)
{
    dev_names_clear(&catalog->tensors);
    dev_names_clear(&catalog->metadata);
    dev_names_clear(&catalog->index_metadata);
    dev_names_clear(&catalog->missing_shards);
    json_decref(catalog->weight_map);
    dev_arena_clear(&catalog->arena);
}

dev_status_t dev_catalog_note(dev_catalog_t *catalog, dev_names_t *list, const char *key,
                              const char *value, dev_error_t *err)
{
    if (dev_names_find(list, key))
        return DEV_OK;
    if (list->count == DEV_MAX_STORED)
        return dev_fail(err, DEV_ERR_FORMAT, "it has more keys than the limit of %d",
                        DEV_MAX_STORED);
    dev_metadata_t pair = {dev_arena_string(&catalog->arena, key),
                           dev_arena_string(&catalog->arena, value)};
    dev_metadata_t *kept = dev_arena_copy(&catalog->arena, &pair, sizeof pair);
    bool added = pair.key && pair.value && kept && dev_names_add(list, kept);
    return added ? DEV_OK : dev_out_of_memory(err);
}

dev_status_t dev_catalog_blame(const dev_file_t *file, dev_error_t *err)
{
    if (err->status == DEV_ERR_NO_MEMORY || err->status == DEV_ERR_SYSTEM)
        return err->status;
    err->status = DEV_ERR_FORMAT;
    dev_error_prefix(err, "%s is damaged: ", file->shown);
    return dev_error_append(err, "; download it again, or have its maker save it again");
}

static dev_status_t add_plain(dev_stored_t *tensor, dev_state_t *state, dev_error_t *err)
{
    dev_entry_info_t info = {.name = tensor->name,
                             .dtype = tensor->type->name,
                             .rank = tensor->rank,
                             .shape = tensor->shape};
    dev_source_t source = {.kind = DEV_SOURCE_FILES, .pieces = {tensor->piece}};
    tensor->taken = true;
    return dev_state_append(state, &info, DEV_SPELLING_USUAL, &source, err);
}

static void mark_originals(dev_catalog_t *catalog, const dev_names_t *pairs)
{
    for (size_t i = 0; i < pairs->count; i++) {
        const dev_metadata_t *pair = pairs->items[i];
        dev_stored_t *tensor = dev_names_find(&catalog->tensors, pair->value);
        if (tensor)
            tensor->has_ties = true;
    }
}

/* safetensors' save_model() notes each name that it drops, with the one that it keeps. */
static bool is_tie(const dev_catalog_t *catalog, const dev_state_t *state,
                   const dev_metadata_t *pair)
{
    const dev_state_entry_t *kept = dev_state_find(state, pair->value);
    return kept && !kept->original && dev_key_can_tie(pair->key) &&
           !dev_state_find(state, pair->key) && !dev_names_find(&catalog->tensors, pair->key);
}

static dev_status_t add_pairs(const dev_catalog_t *catalog, const dev_names_t *pairs,
                              bool only_ties, dev_state_t *state)
{
    for (size_t i = 0; i < pairs->count; i++) {
        const dev_metadata_t *pair = pairs->items[i];
        if (is_tie(catalog, state, pair))
            DEV_TRY(dev_state_tie(state, pair->key, pair->value));
        else if (!only_ties && !dev_key_declares(pair->key))
            DEV_TRY(dev_state_set_metadata(state, pair->key, pair->value));
    }
    return DEV_OK;
}

dev_status_t dev_catalog_to_state(dev_catalog_t *catalog, dev_state_t *state, dev_error_t *err)
{
    mark_originals(catalog, &catalog->metadata);
    mark_originals(catalog, &catalog->index_metadata);
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        dev_stored_t *tensor = catalog->tensors.items[i];
        if (!tensor->taken)
            DEV_TRY(dev_parts_join(catalog, tensor, state, err));
        if (!tensor->taken)
            DEV_TRY(add_plain(tensor, state, err));
    }
    DEV_TRY(dev_catalog_add_missing(catalog, false, state, err));
    DEV_TRY(add_pairs(catalog, &catalog->metadata, false, state));
    return add_pairs(catalog, &catalog->index_metadata, true, state);
}
