#include "server/worker/modules/restore.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TURN_RECORD_BYTES (64 * DEV_KIB)

struct restore {
    blobs_load_t *reading; /* the manifest; NULL once it has come */
    char *records;
    size_t size, described;
    loading_t loading;
};

void restore_destroy(restore_t **restore)
{
    if (!*restore)
        return;
    if ((*restore)->reading)
        blobs_load_close(&(*restore)->reading);
    loading_close(&(*restore)->loading);
    free((*restore)->records);
    free(*restore);
    *restore = NULL;
}

dev_status_t restore_start(jobs_t *jobs, blobs_t *blobs, const char *owner,
                           const blob_key_t *manifest, restore_t **out_restore, dev_error_t *err)
{
    user_t user = {.admin = false};
    snprintf(user.name, sizeof user.name, "%s", owner);
    account_t *account = account_of_restore(jobs->device, owner);
    restore_t *restore = calloc(1, sizeof *restore);
    dev_status_t status = account && restore && (restore->records = malloc(manifest->size + 1))
                              ? blobs_load_open(blobs, &user, &restore->reading, err)
                              : dev_out_of_memory(err);
    if (status == DEV_OK)
        status = blobs_get(restore->reading, manifest, 0, err);
    if (status == DEV_OK) {
        restore->size = manifest->size;
        loading_open(&restore->loading, jobs, blobs, account, &user);
        *out_restore = restore;
    } else {
        restore_destroy(&restore);
    }
    account_release(&account);
    return status;
}

static dev_status_t read_manifest(restore_t *restore, bool *moved, dev_error_t *err)
{
    blobs_piece_t piece;
    if (!blobs_peek(restore->reading, &piece))
        return DEV_OK;
    *moved = true;
    if (piece.lost)
        return dev_fail(err, DEV_ERR_FORMAT, "the store's list of its entries is damaged or gone");
    if (piece.size)
        memcpy(restore->records + piece.offset, piece.data, piece.size);
    blobs_release(restore->reading);
    if (piece.last)
        blobs_load_close(&restore->reading);
    return DEV_OK;
}

static dev_status_t refuse_lost(const dev_manifest_t *manifest, const bool *lost, dev_error_t *err)
{
    size_t count = 0;
    const char *first = "";
    for (size_t i = 0; i < manifest->entry_count; i++)
        if (lost[i] && count++ == 0)
            first = manifest->entries[i].name;
    return dev_fail(err, DEV_ERR_FORMAT,
                    "%zu of its entries, from \"%s\" on, are damaged or gone in the store", count,
                    dev_text_printable(first, strlen(first)).text);
}

dev_status_t restore_step(restore_t *restore, bool *moved, module_t **out_module, dev_error_t *err)
{
    loading_t *loading = &restore->loading;
    if (restore->reading)
        return read_manifest(restore, moved, err);
    const bool *lost = NULL;
    step_t step = STEP_AWAITING_PART;
    if (restore->described < restore->size) {
        *moved = true;
        loading_describe(loading, restore->records, restore->size, &restore->described,
                         restore->described + TURN_RECORD_BYTES);
        loading_recall(loading);
    } else {
        *moved |= loading_pump(loading);
        loading_settle(loading, &lost, &step);
    }
    if (!loading->module) {
        *err = loading->failure;
        return err->status;
    }
    if (lost)
        return refuse_lost(&loading->module->manifest, lost, err);
    if (step == STEP_DONE)
        *out_module = module_retain(loading->module);
    return DEV_OK;
}
