/* Reads a sharded checkpoint's index: {"metadata": {...}, "weight_map": {tensor: shard}}.
 *
 * As in transformers, every tensor of every shard that the index names is taken. Of several with
 * one name, the index picks one; if it does not list the name, the last shard by name wins. */
#include <string.h>

#include "client/lib/checkpoint/config.h"
#include "client/lib/checkpoint/tensor_table.h"

typedef struct {
    const char *name;
    dev_file_tensor_t *tensor;
} unlisted_t;

typedef struct {
    dev_tensor_table_t *table;
    dev_names_t shards;   /* of dev_metadata_t, whose keys are their names */
    dev_names_t unlisted; /* of unlisted_t */
} index_t;

static const char *shard_of(const dev_tensor_table_t *table, const char *tensor)
{
    return json_string_value(json_object_get(table->weight_map, tensor));
}

/* huggingface_hub notes ties in the metadata when it writes shards. */
static dev_status_t take_members(index_t *index, json_t *root, dev_error_t *err)
{
    dev_tensor_table_t *table = index->table;
    const char *key;
    json_t *value;
    table->weight_map = json_incref(json_object_get(root, "weight_map"));
    json_object_foreach (table->weight_map, key, value) {
        if (json_string_length(value) == 0)
            return dev_fail(err, DEV_ERR_FORMAT, "tensor \"%s\" has no shard's name",
                            dev_text_shown(key).text);
        DEV_TRY(dev_tensor_table_note(table, &index->shards, json_string_value(value), "", err));
    }
    json_object_foreach (json_object_get(root, "metadata"), key, value) {
        if (json_is_string(value))
            DEV_TRY(dev_tensor_table_note(table, &table->index_metadata, key,
                                          json_string_value(value), err));
    }
    return DEV_OK;
}

static dev_status_t check_shard_name(const dev_file_t *file, const char *shard, dev_error_t *err)
{
    bool climbs = strcmp(shard, "..") == 0 || strncmp(shard, "../", 3) == 0 ||
                  strstr(shard, "/../") || dev_ends_with(shard, "/..");
    if (*shard != '/' && !climbs)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_FORMAT,
                    "%s names the shard \"%s\", which %s and so may lie outside its folder: if you "
                    "trust it, put the shard or a link to it in the folder, and correct the index",
                    file->shown, dev_text_shown(shard).text,
                    climbs ? "contains \"..\"" : "is an absolute path");
}

static dev_status_t take_tensor(index_t *index, const char *shard, dev_file_tensor_t *tensor,
                                dev_error_t *err)
{
    dev_tensor_table_t *table = index->table;
    const char *listed = shard_of(table, tensor->name);
    if (table->tensors.count + index->unlisted.count == DEV_MAX_FILE_TENSORS)
        return dev_fail(err, DEV_ERR_FORMAT, "the shards of %s have more than %d tensors",
                        table->index->shown, DEV_MAX_FILE_TENSORS);
    if (listed)
        return strcmp(listed, shard) != 0 || dev_names_add(&table->tensors, tensor)
                   ? DEV_OK
                   : dev_out_of_memory(err);
    unlisted_t *rival = dev_names_find(&index->unlisted, tensor->name);
    if (rival) {
        if (strcmp(rival->tensor->piece.file->path, tensor->piece.file->path) < 0)
            rival->tensor = tensor;
        return DEV_OK;
    }
    unlisted_t *first =
        dev_arena_copy(&table->arena, &(unlisted_t){tensor->name, tensor}, sizeof *first);
    return first && dev_names_add(&index->unlisted, first) ? DEV_OK : dev_out_of_memory(err);
}

static dev_status_t read_shard(index_t *index, const char *shard, dev_files_t *files,
                               dev_error_t *err)
{
    dev_tensor_table_t *table = index->table;
    const dev_file_t *file;
    dev_file_path_t path = dev_file_path_join(dev_file_path_folder(table->index->path).text, shard);
    dev_error_t why;
    dev_status_t status = dev_files_open(files, path.text, &file, &why);
    if (status == DEV_ERR_NOT_FOUND)
        return dev_tensor_table_note(table, &table->missing_shards, shard, why.message, err);
    if (status != DEV_OK)
        return dev_fail(err, status, "%s", why.message);
    dev_names_t tensors = {0};
    status = dev_tensor_table_read_header(table, file, &tensors, err);
    for (size_t i = 0; i < tensors.count && status == DEV_OK; i++)
        status = take_tensor(index, shard, tensors.items[i], err);
    dev_names_clear(&tensors);
    return status;
}

static dev_status_t read_index(index_t *index, dev_files_t *files, dev_error_t *err)
{
    dev_tensor_table_t *table = index->table;
    const dev_file_t *file = table->index;
    json_t *root = NULL;
    DEV_TRY(dev_refuse_wrong_format(file, err));
    dev_status_t status = dev_json_file_load(file, &root, err);
    if (status == DEV_OK)
        status = take_members(index, root, err);
    json_decref(root);
    if (status != DEV_OK)
        return dev_file_damaged(file, err);
    if (index->shards.count == 0)
        return dev_fail(err, DEV_ERR_FORMAT,
                        "%s is not a checkpoint's index, since its \"weight_map\" is %s: give the "
                        "model's folder, or a .safetensors file",
                        file->shown, json_is_object(table->weight_map) ? "empty" : "missing");
    dev_metadata_t *const *shards = (dev_metadata_t *const *)index->shards.items;
    for (size_t i = 0; i < index->shards.count; i++)
        DEV_TRY(check_shard_name(file, shards[i]->key, err));
    for (size_t i = 0; i < index->shards.count; i++)
        DEV_TRY(read_shard(index, shards[i]->key, files, err));
    for (size_t i = 0; i < index->unlisted.count; i++)
        if (!dev_names_add(&table->tensors, ((unlisted_t *)index->unlisted.items[i])->tensor))
            return dev_out_of_memory(err);
    return DEV_OK;
}

dev_status_t dev_tensor_table_read_index(dev_tensor_table_t *table, const dev_file_t *index,
                                         dev_files_t *files, dev_error_t *err)
{
    index_t reading = {.table = table};
    table->index = index;
    dev_status_t status = read_index(&reading, files, err);
    dev_names_clear(&reading.shards);
    dev_names_clear(&reading.unlisted);
    return status;
}

/* Some writers list a tied name, and store nothing under it. */
static bool may_be_tie(const dev_tensor_table_t *table, const char *name)
{
    return !dev_names_find(&table->missing_shards, shard_of(table, name)) &&
           (dev_names_find(&table->metadata, name) ||
            dev_names_find(&table->index_metadata, name) || dev_ends_with(name, "lm_head.weight"));
}

dev_status_t dev_tensor_table_add_missing(const dev_tensor_table_t *table, bool ties_are_added,
                                          dev_state_t *state, dev_error_t *err)
{
    const char *listed;
    json_t *shard;
    json_object_foreach (table->weight_map, listed, shard) {
        if (dev_names_find(&table->tensors, listed) ||
            (!ties_are_added && may_be_tie(table, listed)))
            continue;
        dev_part_name_t name;
        if (!dev_layer_entry_name(table->weight_map, listed, &name))
            name = dev_parts_entry_name(table->weight_map, listed);
        dev_source_t source = {.kind = DEV_SOURCE_MISSING, .listed = listed};
        if (!dev_state_find(state, name.text))
            DEV_TRY(dev_tensor_table_add_absent(name.text, &source, state, err));
    }
    return DEV_OK;
}

dev_status_t dev_tensor_table_refuse_missing(const dev_tensor_table_t *table,
                                             const dev_state_t *state, dev_error_t *err)
{
    for (size_t i = 0; i < dev_state_count(state); i++) {
        const dev_state_entry_t *entry = dev_state_entry(state, i);
        if (entry->source.kind != DEV_SOURCE_MISSING)
            continue;
        const char *listed = entry->source.listed, *shard = shard_of(table, listed);
        const dev_metadata_t *gone = dev_names_find(&table->missing_shards, shard);
        if (gone)
            dev_error_set(err, DEV_ERR_NOT_FOUND, "a shard is missing, so finish the download: %s",
                          gone->value);
        else
            dev_error_set(err, DEV_ERR_FORMAT,
                          "%s puts \"%s\" in %s, which lacks it: download the index and its shards "
                          "again, all from one revision",
                          table->index->shown, dev_text_shown(listed).text,
                          dev_text_shown(shard).text);
        return dev_error_append(err, "; or, if it is not needed, exclude \"%s\"",
                                dev_text_shown(entry->info.name).text);
    }
    return DEV_OK;
}
