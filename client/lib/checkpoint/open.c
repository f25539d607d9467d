/* dev_state_open(): from a path to files, from the files to a catalog, and from that to a state. */
#include "client/lib/call.h"
#include "client/lib/checkpoint/catalog.h"
#include "client/lib/checkpoint/folder.h"
#include "client/lib/checkpoint/name_filter.h"
#include "client/lib/checkpoint/scheme.h"
#include "client/lib/checkpoint/tied_head.h"

#include <string.h>

/* Replaces *state, even on failure, with one that has its files and the chosen entries. */
static dev_status_t narrow(dev_state_t **state, const dev_checkpoint_options_t *patterns,
                           dev_error_t *err)
{
    dev_state_t *whole = *state;
    DEV_TRY(dev_state_create(state));
    *dev_state_files(*state) = *dev_state_files(whole);
    *dev_state_files(whole) = (dev_files_t){0};
    dev_status_t status = dev_state_select(whole, patterns, *state, err);
    dev_state_destroy(&whole);
    return status;
}

static dev_status_t refuse_contents(const dev_file_t *file, dev_error_t *err)
{
    err->status = err->status == DEV_ERR_NO_MEMORY ? err->status : DEV_ERR_FORMAT;
    return dev_error_prefix(err, "cannot load %s: ", file->shown);
}

/* Takes from the folder's other files what the tensors do not say. */
static dev_status_t read_description(const char *folder, dev_state_t *state, dev_text_t *out_scheme,
                                     dev_error_t *err)
{
    json_t *config;
    DEV_TRY(dev_config_load(folder, &config, err));
    *out_scheme = dev_scheme_described(folder, config);
    dev_status_t status = dev_tied_head_add(config, state, err);
    json_decref(config);
    return status;
}

static dev_status_t read_checkpoint(const char *path, const dev_checkpoint_options_t *patterns,
                                    dev_catalog_t *catalog, dev_state_t **state, dev_error_t *err)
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
    DEV_TRY(dev_files_open(dev_state_files(*state), path, &file, err));
    DEV_TRY(is_index ? dev_catalog_read_index(catalog, file, dev_state_files(*state), err)
                     : dev_catalog_read_header(catalog, file, &catalog->tensors, err));
    if (dev_catalog_to_state(catalog, *state, err) != DEV_OK)
        return refuse_contents(file, err);

    /* A lone file of other tensors may lie beside any program's config.json. */
    dev_text_t scheme = {""};
    if (is_folder || is_index || strcmp(basename(path), "model.safetensors") == 0 ||
        dev_tied_head_embeddings(*state))
        DEV_TRY(read_description(dev_file_path_folder(path).text, *state, &scheme, err));
    if (dev_catalog_add_missing(catalog, true, *state, err) != DEV_OK)
        return refuse_contents(file, err);
    if (patterns->include || patterns->exclude)
        DEV_TRY(narrow(state, patterns, err));
    dev_state_set_scheme(*state, scheme);
    return dev_catalog_refuse_missing(catalog, *state, err);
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
    dev_catalog_t catalog = {0};
    dev_status_t status = read_checkpoint(path, &patterns, &catalog, &state, err);
    dev_catalog_clear(&catalog);
    if (status == DEV_OK)
        *out_state = state;
    else
        dev_state_destroy(&state);
    return status;
}
