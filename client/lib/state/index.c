/* Reads a sharded checkpoint's index: {"metadata": {...}, "weight_map": {tensor: shard}}. */
#include "client/lib/state/catalog.h"
#include "client/lib/state/impostors.h"
#include "client/lib/state/members.h"

#include <string.h>

#define SAME_REVISION ": download the index and its shards again, all from one revision"

typedef struct {
    dev_catalog_t *catalog;
    dev_names_t shards; /* of dev_metadata_t, whose keys are their names */
    bool has_map;
} index_t;

static dev_status_t add_weight(index_t *index, const char *tensor, const char *shard,
                               dev_error_t *err)
{
    dev_catalog_t *catalog = index->catalog;
    if (!shard || !*shard)
        return dev_fail(err, DEV_ERR_FORMAT, "tensor \"%s\" has no shard's name",
                        dev_name_text(tensor).text);
    if (dev_names_find(&catalog->weight_map, tensor))
        return dev_fail(err, DEV_ERR_FORMAT, "tensor \"%s\" is listed twice",
                        dev_name_text(tensor).text);
    DEV_TRY(dev_catalog_note(catalog, &index->shards, shard, "", err));
    return dev_catalog_note(catalog, &catalog->weight_map, tensor, shard, err);
}

static dev_status_t visit_weight(void *context, dev_json_t *json, const char *key, dev_error_t *err)
{
    json_t *shard;
    DEV_TRY(dev_json_value(json, &shard, err));
    dev_status_t status = add_weight(context, key, json_string_value(shard), err);
    json_decref(shard);
    return status;
}

/* huggingface_hub notes ties here when it writes shards. */
static dev_status_t visit_metadata(void *context, dev_json_t *json, const char *key,
                                   dev_error_t *err)
{
    dev_catalog_t *catalog = context;
    json_t *value;
    DEV_TRY(dev_json_value(json, &value, err));
    const char *text = json_string_value(value);
    dev_status_t status =
        text ? dev_catalog_note(catalog, &catalog->index_metadata, key, text, err) : DEV_OK;
    json_decref(value);
    return status;
}

static dev_status_t visit_index(void *context, dev_json_t *json, const char *key, dev_error_t *err)
{
    index_t *index = context;
    if (strcmp(key, "metadata") == 0)
        return dev_json_members(json, visit_metadata, index->catalog, err);
    if (strcmp(key, "weight_map") != 0)
        return dev_json_value(json, NULL, err);
    index->has_map = true;
    return dev_json_members(json, visit_weight, index, err);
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
                    file->shown, dev_name_text(shard).text,
                    climbs ? "contains \"..\"" : "is an absolute path");
}

static dev_status_t read_shard(dev_catalog_t *catalog, const dev_file_t *file, const char *shard,
                               dev_files_t *files, dev_error_t *err)
{
    const dev_file_t *opened;
    dev_file_path_t path = dev_file_path_join(dev_file_path_folder(file->path).text, shard);
    dev_status_t status = dev_files_open(files, path.text, &opened, err);
    if (status == DEV_ERR_NOT_FOUND)
        return dev_error_prefix(err, "a shard is missing, so finish the download: ");
    DEV_TRY(status);
    size_t first = catalog->tensors.count;
    DEV_TRY(dev_catalog_read_header(catalog, opened, err));
    for (size_t i = first; i < catalog->tensors.count; i++) {
        const dev_stored_t *tensor = catalog->tensors.items[i];
        const dev_metadata_t *listed = dev_names_find(&catalog->weight_map, tensor->name);
        if (!listed || strcmp(listed->value, shard) != 0)
            return dev_fail(err, DEV_ERR_FORMAT,
                            "%s holds \"%s\", which the index %s%s" SAME_REVISION, opened->shown,
                            dev_name_text(tensor->name).text, listed ? "puts in " : "does not list",
                            listed ? dev_name_text(listed->value).text : "");
    }
    return DEV_OK;
}

static dev_status_t read_index(index_t *index, const dev_file_t *file, dev_files_t *files,
                               dev_error_t *err)
{
    DEV_TRY(dev_refuse_impostor(file, err));
    if (dev_json_visit_file(file, DEV_MAX_JSON_VALUE, visit_index, index, err) != DEV_OK)
        return dev_catalog_blame(file, err);
    if (index->shards.count == 0)
        return dev_fail(err, DEV_ERR_FORMAT,
                        "%s is not a checkpoint's index, since its \"weight_map\" is %s: give the "
                        "model's folder, or a .safetensors file",
                        file->shown, index->has_map ? "empty" : "missing");
    dev_metadata_t *const *shards = (dev_metadata_t *const *)index->shards.items;
    for (size_t i = 0; i < index->shards.count; i++)
        DEV_TRY(check_shard_name(file, shards[i]->key, err));
    for (size_t i = 0; i < index->shards.count; i++)
        DEV_TRY(read_shard(index->catalog, file, shards[i]->key, files, err));
    return DEV_OK;
}

dev_status_t dev_catalog_read_index(dev_catalog_t *catalog, const dev_file_t *index,
                                    dev_files_t *files, dev_error_t *err)
{
    index_t reading = {.catalog = catalog};
    dev_status_t status = read_index(&reading, index, files, err);
    dev_names_clear(&reading.shards);
    return status;
}

dev_status_t dev_catalog_check_index(const dev_catalog_t *catalog, const dev_file_t *index,
                                     const dev_state_t *state, dev_error_t *err)
{
    for (size_t i = 0; i < catalog->weight_map.count; i++) {
        const dev_metadata_t *listed = catalog->weight_map.items[i];
        if (!dev_names_find(&catalog->tensors, listed->key) && !dev_state_find(state, listed->key))
            return dev_fail(err, DEV_ERR_FORMAT,
                            "%s puts \"%s\" in %s, which lacks it" SAME_REVISION, index->shown,
                            dev_name_text(listed->key).text, dev_name_text(listed->value).text);
    }
    return DEV_OK;
}
