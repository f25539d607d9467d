/* dev_state_open(): from a path to files, from the files to a table of tensors, and from that to a
 * state. And dev_state_select(), which takes a part of one as the patterns do. */
#include "client/lib/call.h"
#include "client/lib/checkpoint/config.h"
#include "client/lib/checkpoint/files.h"
#include "client/lib/checkpoint/quantized/description.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* ---- The include and exclude patterns ---- */

static bool matches_any(const char *const *patterns, const char *name)
{
    while (patterns && *patterns)
        if (fnmatch(*patterns++, name, 0) == 0)
            return true;
    return false;
}

static dev_status_t check_patterns(const dev_state_t *state, const char *kind,
                                   const char *const *patterns, dev_error_t *err)
{
    size_t count = dev_state_count(state);
    for (; patterns && *patterns; patterns++) {
        size_t i = 0;
        while (i < count && fnmatch(*patterns, dev_state_entry(state, i)->info.name, 0) != 0)
            i++;
        if (i < count)
            continue;
        dev_error_set(err, DEV_ERR_NOT_FOUND,
                      "the %s pattern \"%s\" matches none of the %zu tensors", kind,
                      dev_text_shown(*patterns).text, count);
        if (count > 0)
            dev_error_append(err, ": it must match a whole name, such as \"%s\"",
                             dev_text_shown(dev_state_entry(state, count / 2)->info.name).text);
        return DEV_ERR_NOT_FOUND;
    }
    return DEV_OK;
}

/* Of the names for the same bytes, the first to be taken owns them. `owners` has that name, at the
 * index of the entry that owned them before. */
static dev_status_t take(const dev_state_entry_t *entry, const char **owners, dev_state_t *chosen,
                         dev_error_t *err)
{
    const dev_state_entry_t *original = entry->original ? entry->original : entry;
    dev_entry_info_t info = entry->info;
    info.tied_to = owners[original->index];
    if (!info.tied_to)
        owners[original->index] = info.name;
    return dev_state_append(chosen, &info, info.tied_to ? entry->spelling : original->spelling,
                            &entry->source, err);
}

static dev_status_t take_entries(const dev_state_t *whole, const dev_checkpoint_options_t *patterns,
                                 dev_state_t *chosen, dev_error_t *err)
{
    size_t count = dev_state_count(whole);
    const char **owners = calloc(count + 1, sizeof *owners);
    dev_status_t status = owners ? DEV_OK : dev_out_of_memory(err);
    for (size_t i = 0; i < count && status == DEV_OK; i++) {
        const dev_state_entry_t *entry = dev_state_entry(whole, i);
        if ((!patterns->include || matches_any(patterns->include, entry->info.name)) &&
            !matches_any(patterns->exclude, entry->info.name))
            status = take(entry, owners, chosen, err);
    }
    free(owners);
    return status;
}

static dev_status_t take_metadata(const dev_state_t *whole, dev_state_t *chosen)
{
    const dev_contents_t *contents = dev_state_contents(whole);
    chosen->scheme = whole->scheme;
    for (size_t i = 0; i < contents->metadata_count; i++)
        DEV_TRY(dev_state_set_metadata(chosen, contents->metadata[i]->key,
                                       contents->metadata[i]->value));
    return DEV_OK;
}

/* Adds the entries that the patterns take, and all the metadata, to an empty state. */
static dev_status_t filter(const dev_state_t *whole, const dev_checkpoint_options_t *patterns,
                           dev_state_t *chosen, dev_error_t *err)
{
    const dev_contents_t *contents = dev_state_contents(whole);
    DEV_TRY(check_patterns(whole, "include", patterns->include, err));
    DEV_TRY(check_patterns(whole, "exclude", patterns->exclude, err));
    DEV_TRY(take_entries(whole, patterns, chosen, err));
    if (dev_state_count(chosen) == 0 && contents->entry_count > 0)
        return dev_fail(
            err, DEV_ERR_NOT_FOUND,
            "the patterns leave none of the %zu tensors: include more, or exclude fewer",
            contents->entry_count);
    return take_metadata(whole, chosen);
}

/* Replaces *state, even on failure, with one that owns it and has the chosen entries. */
static dev_status_t narrow(dev_state_t **state, const dev_checkpoint_options_t *patterns,
                           dev_error_t *err)
{
    dev_state_t *whole = *state;
    DEV_TRY(dev_state_create(state));
    (*state)->whole = whole;
    return filter(whole, patterns, *state, err);
}

/* ---- Choosing by name ---- */

static dev_status_t take_named(const dev_state_t *whole, const char *const *names, size_t count,
                               const char **owners, dev_state_t *chosen, dev_error_t *err)
{
    for (size_t i = 0; i < count; i++) {
        const dev_state_entry_t *entry;
        DEV_TRY(dev_state_require(whole, names[i], &entry, err));
        DEV_TRY(take(entry, owners, chosen, err));
    }
    return take_metadata(whole, chosen);
}

dev_status_t dev_state_select(const dev_state_t *state, const char *const *names, size_t count,
                              dev_state_t **out_state)
{
    dev_error_t *err = dev_call_error();
    dev_state_t *chosen;
    DEV_TRY(dev_call_require(state));
    DEV_TRY(dev_call_require(out_state));
    if (count > 0)
        DEV_TRY(dev_call_require(names));
    DEV_TRY(dev_state_create(&chosen));
    const char **owners = calloc(dev_state_count(state) + 1, sizeof *owners);
    dev_status_t status =
        owners ? take_named(state, names, count, owners, chosen, err) : dev_out_of_memory(err);
    free(owners);
    if (status == DEV_OK)
        *out_state = chosen;
    else
        dev_state_destroy(&chosen);
    return status;
}

/* ---- Opening ---- */

static dev_status_t refuse_contents(const dev_file_t *file, dev_error_t *err)
{
    err->status = err->status == DEV_ERR_NO_MEMORY ? err->status : DEV_ERR_FORMAT;
    return dev_error_prefix(err, "cannot load %s: ", file->shown);
}

/* With `described`, the files beside it add what the tensors do not say. */
static dev_status_t fill_state(const dev_file_t *file, bool described, dev_tensor_table_t *table,
                               dev_state_t *state, dev_error_t *err)
{
    json_t *config = NULL;
    if (described)
        DEV_TRY(dev_json_load_beside(dev_file_path_folder(file->path).text, "config.json", &config,
                                     err));
    dev_description_t description = {.rules = NULL};
    dev_status_t status =
        described ? dev_description_read(file->path, config, table, &description, err) : DEV_OK;
    if (status == DEV_OK)
        status = dev_tensor_table_to_state(table, &description, state, err);
    if (status == DEV_OK)
        status = dev_tied_head_add(config, state, err);
    if (status == DEV_OK)
        status = dev_tensor_table_add_missing(table, true, state, err);
    state->scheme = description.scheme;
    dev_description_clear(&description);
    json_decref(config);
    return status == DEV_OK ? DEV_OK : refuse_contents(file, err);
}

static dev_status_t check_none_refused(const dev_file_t *file, const dev_state_t *state,
                                       dev_error_t *err)
{
    for (size_t i = 0; i < dev_state_count(state); i++) {
        const dev_state_entry_t *entry = dev_state_entry(state, i);
        if (entry->source.kind == DEV_SOURCE_REFUSED)
            return dev_fail(err, DEV_ERR_FORMAT, "cannot load \"%s\" of %s: %s",
                            dev_text_shown(entry->info.name).text, file->shown,
                            entry->source.reason);
    }
    return DEV_OK;
}

static dev_status_t read_checkpoint(const char *path, const dev_checkpoint_options_t *patterns,
                                    dev_tensor_table_t *table, dev_state_t **state,
                                    dev_error_t *err)
{
    struct stat found;
    dev_file_path_t inside;
    bool is_folder = stat(path, &found) == 0 && S_ISDIR(found.st_mode);
    if (is_folder) {
        DEV_TRY(dev_folder_find(path, &inside, err));
        path = inside.text;
    }
    const dev_file_t *file;
    bool is_index = dev_ends_with(path, ".json");
    DEV_TRY(dev_files_open(&(*state)->files, path, &file, err));
    DEV_TRY(is_index ? dev_tensor_table_read_index(table, file, &(*state)->files, err)
                     : dev_tensor_table_read_header(table, file, &table->tensors, err));

    /* A lone file of other tensors may lie beside any program's config.json. */
    bool described = is_folder || is_index || strcmp(basename(path), "model.safetensors") == 0 ||
                     dev_tied_head_embeddings(&table->tensors) || dev_scheme_shown(table);
    DEV_TRY(fill_state(file, described, table, *state, err));
    if (patterns->include || patterns->exclude)
        DEV_TRY(narrow(state, patterns, err));
    DEV_TRY(dev_tensor_table_refuse_missing(table, *state, err));
    return check_none_refused(file, *state, err);
}

dev_status_t dev_state_open(const char *path, const dev_checkpoint_options_t *options,
                            dev_state_t **out_state)
{
    dev_error_t *err = dev_call_error();
    dev_checkpoint_options_t patterns;
    dev_state_t *state;
    DEV_TRY(dev_call_require(path));
    DEV_TRY(dev_call_require(out_state));
    DEV_TRY(dev_call_options(options, &patterns, sizeof patterns));
    if (!*path)
        return dev_fail(err, DEV_ERR_INVALID, "the checkpoint's path is empty");
    DEV_TRY(dev_state_create(&state));
    dev_tensor_table_t table = {0};
    dev_status_t status = read_checkpoint(path, &patterns, &table, &state, err);
    dev_tensor_table_clear(&table);
    if (status == DEV_OK)
        *out_state = state;
    else
        dev_state_destroy(&state);
    return status;
}
