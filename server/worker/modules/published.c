#include "server/worker/modules/modules.h"

#include <stdlib.h>
#include <string.h>

#define TURN_RECORD_BYTES (64 * DEV_KIB)

/* A load whose records come from the store too. */
typedef struct {
    loading_t loading;
    bool found;
    size_t received, described; /* bytes of the manifest */
    char records[];
} restore_t;

/* It has a module, or a failure to restore one, or else is being restored or waits its turn. */
typedef struct name {
    store_event_t event; /* that made it. Its `error` is the failure */
    module_t *module;
    restore_t *restore;
    TAILQ_ENTRY(name) link, restore_link;
} name_t;

static struct {
    jobs_t *jobs;
    store_client_t *store;
    TAILQ_HEAD(, name) all;
    TAILQ_HEAD(, name) restoring; /* by `restore_link`: those under way, then those that wait */
} names;

static bool is_restoring(const name_t *name)
{
    return !name->module && name->event.error.status == DEV_OK;
}

static name_t *look_up(const char *text)
{
    name_t *name;
    TAILQ_FOREACH (name, &names.all, link)
        if (strcmp(name->event.name, text) == 0)
            break;
    return name;
}

static void stop_restoring(name_t *name)
{
    TAILQ_REMOVE(&names.restoring, name, restore_link);
    if (name->restore)
        loading_close(&name->restore->loading);
    free(name->restore);
    name->restore = NULL;
}

static void remove_name(name_t *name)
{
    if (is_restoring(name))
        stop_restoring(name);
    TAILQ_REMOVE(&names.all, name, link);
    module_release(&name->module);
    free(name);
}

void published_apply(const store_event_t *event, module_t *module)
{
    name_t *name = look_up(event->name);
    if (name)
        remove_name(name);
    if (!module && event->kind != EVENT_RESTORE)
        return;
    if (!(name = calloc(1, sizeof *name))) /* the store lists it, so the next worker restores it */
        device_give_up(names.jobs->device,
                       &(dev_error_t){DEV_ERR_NO_MEMORY, "the host is out of memory"});
    name->event = *event;
    if (module) {
        module_publish(module, event->owner);
        name->module = module_retain(module);
        name->event.error.status = DEV_OK;
    }
    TAILQ_INSERT_TAIL(&names.all, name, link);
    if (is_restoring(name))
        TAILQ_INSERT_TAIL(&names.restoring, name, restore_link);
}

/* ---- Restoring ---- */

static dev_status_t open_restore(name_t *name, dev_error_t *err)
{
    user_t owner = {.admin = false};
    memcpy(owner.name, name->event.owner, sizeof owner.name);
    restore_t *restore = name->restore = calloc(1, sizeof *restore + name->event.manifest.size);
    account_t *account = restore ? account_of_restore(names.jobs->device, owner.name) : NULL;
    if (!account)
        return dev_out_of_memory(err);
    dev_status_t status =
        loading_open(&restore->loading, names.jobs, names.store, account, &owner, err);
    account_release(&account);
    DEV_TRY(status);
    query_t *query = query_create(FIND_TO_READ, 1);
    if (!query)
        return dev_out_of_memory(err);
    query->keys[0] = name->event.manifest;
    transfer_ask(restore->loading.transfer, query);
    return DEV_OK;
}

static dev_status_t read_manifest(restore_t *restore, bool *moved, dev_error_t *err)
{
    transfer_t *transfer = restore->loading.transfer;
    const query_t *answer = restore->found ? NULL : transfer_answer(transfer);
    const blob_piece_t *piece = transfer_peek(transfer);
    if ((answer && query_lacks(answer, 0)) || (piece && piece->lost))
        return dev_fail(err, DEV_ERR_FORMAT, "the store's list of its entries is damaged or gone");
    if (answer) {
        transfer_read(transfer);
        restore->found = *moved = true;
    } else if (piece) {
        memcpy(restore->records + piece->offset, piece->data, piece->size);
        restore->received += piece->size;
        transfer_release(transfer);
        *moved = true;
    }
    return DEV_OK;
}

static dev_status_t refuse_lost(const loading_t *loading, dev_error_t *err)
{
    size_t first = 0;
    while (!loading->wanted[first])
        first++;
    return dev_fail(err, DEV_ERR_FORMAT,
                    "%zu of its entries, from \"%s\" on, are damaged or gone in the store",
                    loading->wanted_count, module_entry_name(loading->module, first).text);
}

/* It is over once it fails, or the name has its module. */
static dev_status_t step_restore(name_t *name, bool *moved, dev_error_t *err)
{
    restore_t *restore = name->restore;
    loading_t *loading = &restore->loading;
    size_t size = name->event.manifest.size;
    if (!restore->found || restore->received < size)
        return read_manifest(restore, moved, err);
    DEV_TRY(loading_read(loading, moved, err));
    step_t step;
    size_t unoffered = loading->module->manifest.entry_count - loading->offered;
    if (unoffered) {
        DEV_TRY(loading_offer(loading, NULL, unoffered, &step, err));
        *moved |= step == STEP_DONE;
        return DEV_OK;
    }
    if (restore->described < size) {
        *moved = true;
        return loading_describe(loading, restore->records, size, &restore->described,
                                restore->described + TURN_RECORD_BYTES, err);
    }
    DEV_TRY(loading_finish(loading, &step, err));
    if (step == STEP_DONE && loading->wanted_count)
        return refuse_lost(loading, err);
    if (step == STEP_DONE)
        name->module = module_retain(loading->module);
    return DEV_OK;
}

static void end_restore(name_t *name, const dev_error_t *failure)
{
    stop_restoring(name);
    if (name->module)
        module_publish(name->module, name->event.owner);
    else
        name->event.error = *failure;
    store_client_report(
        names.store, &(report_t){REPORT_RESTORED, name->event.version, .error = name->event.error});
}

static void start_restore(name_t *name)
{
    dev_error_t err;
    TAILQ_REMOVE(&names.restoring, name, restore_link);
    TAILQ_INSERT_HEAD(&names.restoring, name, restore_link);
    store_client_report(names.store, &(report_t){REPORT_RESTORING, .version = name->event.version});
    if (open_restore(name, &err) != DEV_OK)
        end_restore(name, &err);
}

/* One at a time, since they share a disk, but for those that somebody is waiting to attach. */
void published_step(bool *moved, bool *ended)
{
    name_t *name = TAILQ_FIRST(&names.restoring);
    if (name && !name->restore) {
        start_restore(name);
        *moved = true;
        return;
    }
    for (name_t *next; name && name->restore; name = next) {
        next = TAILQ_NEXT(name, restore_link);
        dev_error_t err;
        if (step_restore(name, moved, &err) != DEV_OK || name->module) {
            end_restore(name, &err);
            *ended = *moved = true;
        }
    }
}

/* Damage lasts, and so does the store's refusal, but a shortage may have passed. */
static bool may_be_retried(const name_t *name)
{
    dev_status_t failure = name->event.error.status;
    return failure == DEV_ERR_NO_MEMORY || failure == DEV_ERR_LIMIT || failure == DEV_ERR_SYSTEM;
}

void published_retry(const char *text)
{
    name_t *name = look_up(text);
    if (!name || !may_be_retried(name))
        return;
    name->event.error.status = DEV_OK;
    TAILQ_INSERT_TAIL(&names.restoring, name, restore_link);
}

dev_status_t published_find(const char *text, module_t **out_module, uint64_t *out_version,
                            dev_error_t *err)
{
    const char *device = names.jobs->device->name;
    name_t *name = look_up(text);
    if (!name)
        return dev_fail(err, DEV_ERR_NOT_FOUND,
                        "%s has no module \"%s\": 'devctl module list' shows those published",
                        device, text);
    if (is_restoring(name) && !name->restore)
        start_restore(name);
    const dev_error_t *failure = &name->event.error;
    if (failure->status != DEV_OK)
        return dev_fail(
            err, failure->status,
            "the module \"%s\" did not come back after %s restarted, so %s it again: %.600s", text,
            device, may_be_retried(name) ? "make room and attach" : "load", failure->message);
    *out_module = name->module;
    *out_version = name->event.version;
    return DEV_OK;
}

void published_open(jobs_t *jobs, store_client_t *store)
{
    names.jobs = jobs;
    names.store = store;
    TAILQ_INIT(&names.all);
    TAILQ_INIT(&names.restoring);
}

void published_close(void)
{
    for (name_t *name = TAILQ_FIRST(&names.all), *next; name; name = next) {
        next = TAILQ_NEXT(name, link);
        remove_name(name);
    }
}
