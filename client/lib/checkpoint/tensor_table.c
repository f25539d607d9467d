#include "client/lib/checkpoint/tensor_table.h"

void dev_tensor_table_clear(dev_tensor_table_t *table)
{
    dev_names_clear(&table->tensors);
    dev_names_clear(&table->metadata);
    dev_names_clear(&table->index_metadata);
    dev_names_clear(&table->missing_shards);
    json_decref(table->weight_map);
    dev_arena_clear(&table->arena);
}

dev_status_t dev_tensor_table_note(dev_tensor_table_t *table, dev_names_t *list, const char *key,
                                   const char *value, dev_error_t *err)
{
    if (dev_names_find(list, key))
        return DEV_OK;
    if (list->count == DEV_MAX_FILE_TENSORS)
        return dev_fail(err, DEV_ERR_FORMAT, "it has more keys than the limit of %d",
                        DEV_MAX_FILE_TENSORS);
    dev_metadata_t pair = {dev_arena_string(&table->arena, key),
                           dev_arena_string(&table->arena, value)};
    dev_metadata_t *kept = dev_arena_copy(&table->arena, &pair, sizeof pair);
    bool added = pair.key && pair.value && kept && dev_names_add(list, kept);
    return added ? DEV_OK : dev_out_of_memory(err);
}

dev_status_t dev_tensor_table_add_plain(dev_file_tensor_t *tensor, dev_state_t *state,
                                        dev_error_t *err)
{
    dev_entry_info_t info = {.name = tensor->name,
                             .dtype = tensor->type->name,
                             .rank = tensor->rank,
                             .shape = tensor->shape};
    dev_source_t source = {.kind = DEV_SOURCE_FILES, .pieces = {tensor->piece}};
    tensor->taken = true;
    return dev_state_append(state, &info, DEV_SPELLING_USUAL, &source, err);
}

dev_status_t dev_tensor_table_add_absent(const char *name, const dev_source_t *source,
                                         dev_state_t *state, dev_error_t *err)
{
    dev_entry_info_t empty = {.name = name, .dtype = "uint8", .rank = 1, .shape = &(int64_t){0}};
    return dev_state_append(state, &empty, DEV_SPELLING_USUAL, source, err);
}

static void mark_originals(dev_tensor_table_t *table, const dev_names_t *pairs)
{
    for (size_t i = 0; i < pairs->count; i++) {
        const dev_metadata_t *pair = pairs->items[i];
        dev_file_tensor_t *tensor = dev_names_find(&table->tensors, pair->value);
        if (tensor)
            tensor->has_ties = true;
    }
}

/* safetensors' save_model() notes each name that it drops, with the one that it keeps. */
static bool is_tie(const dev_tensor_table_t *table, const dev_state_t *state,
                   const dev_metadata_t *pair)
{
    const dev_state_entry_t *kept = dev_state_find(state, pair->value);
    return kept && !kept->original && dev_key_can_tie(pair->key) &&
           !dev_state_find(state, pair->key) && !dev_names_find(&table->tensors, pair->key);
}

static bool has_tie(const dev_state_t *state, const dev_metadata_t *pair)
{
    const dev_state_entry_t *tie = dev_state_find(state, pair->key);
    return tie && tie->original && strcmp(tie->info.tied_to, pair->value) == 0;
}

static dev_status_t add_pairs(const dev_tensor_table_t *table, const dev_names_t *pairs,
                              bool only_ties, dev_state_t *state)
{
    for (size_t i = 0; i < pairs->count; i++) {
        const dev_metadata_t *pair = pairs->items[i];
        if (is_tie(table, state, pair))
            DEV_TRY(dev_state_tie(state, pair->key, pair->value));
        else if (!only_ties && !dev_key_declares(pair->key) && !has_tie(state, pair))
            DEV_TRY(dev_state_set_metadata(state, pair->key, pair->value));
    }
    return DEV_OK;
}

dev_status_t dev_tensor_table_to_state(dev_tensor_table_t *table,
                                       const struct dev_description *description,
                                       dev_state_t *state, dev_error_t *err)
{
    mark_originals(table, &table->metadata);
    mark_originals(table, &table->index_metadata);
    DEV_TRY(dev_layers_join(table, description, state, err));
    for (size_t i = 0; i < table->tensors.count; i++) {
        dev_file_tensor_t *tensor = table->tensors.items[i];
        if (!tensor->taken)
            DEV_TRY(dev_parts_join(table, tensor, state, err));
        if (!tensor->taken)
            DEV_TRY(dev_tensor_table_add_plain(tensor, state, err));
    }
    DEV_TRY(dev_tensor_table_add_missing(table, false, state, err));
    DEV_TRY(dev_layers_check_any(description, state, err));
    DEV_TRY(add_pairs(table, &table->metadata, false, state));
    return add_pairs(table, &table->index_metadata, true, state);
}
