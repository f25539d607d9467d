/* dev_state_open(): from a path to files, from the files to a catalog, and from that to a state. */
#include "client/lib/call.h"
#include "client/lib/state/catalog.h"
#include "client/lib/state/folder.h"
#include "client/lib/state/selection.h"

static dev_status_t read_checkpoint(const char *path, bool from_folder, dev_catalog_t *catalog,
                                    dev_state_t *state, dev_error_t *err)
{
    const dev_file_t *file;
    bool is_index = dev_ends_with(path, ".json");
    DEV_TRY(dev_files_open(dev_state_files(state), path, &file, err));
    DEV_TRY(is_index ? dev_catalog_read_index(catalog, file, dev_state_files(state), err)
                     : dev_catalog_read_header(catalog, file, err));
    dev_status_t status = dev_catalog_to_state(catalog, state, err);
    if (status != DEV_OK) {
        err->status = status == DEV_ERR_NO_MEMORY ? status : DEV_ERR_FORMAT;
        return dev_error_prefix(err, "cannot load %s: ", file->shown);
    }
    if (from_folder || is_index)
        DEV_TRY(dev_folder_add_tie(dev_file_path_folder(path).text, state, err));
    return dev_catalog_check_index(catalog, file, state, err);
}

static dev_status_t read_path(const char *path, dev_state_t *state, dev_error_t *err)
{
    struct stat found;
    dev_file_path_t inside;
    bool is_folder = stat(path, &found) == 0 && S_ISDIR(found.st_mode);
    if (is_folder)
        DEV_TRY(dev_folder_find(path, &inside, err));
    dev_catalog_t catalog = {0};
    dev_status_t status =
        read_checkpoint(is_folder ? inside.text : path, is_folder, &catalog, state, err);
    dev_catalog_clear(&catalog);
    return status;
}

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
    dev_status_t status = read_path(path, state, err);
    if (status == DEV_OK && (patterns.include || patterns.exclude))
        status = narrow(&state, &patterns, err);
    if (status == DEV_OK)
        *out_state = state;
    else
        dev_state_destroy(&state);
    return status;
}
