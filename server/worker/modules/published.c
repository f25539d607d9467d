#include "server/worker/modules/published.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/worker/modules/resupply.h"

/* It has a module, or a failure to restore one, or else is being restored or waits its turn. */
typedef struct name {
    notice_t notice; /* that made it. Its `error` is the failure */
    module_t *module;
    restore_t *restore;
    TAILQ_ENTRY(name) link, restore_link;
} name_t;

struct request {
    uint64_t tag;
    module_t *module; /* NULL once it is decided */
    char name[MAX_MODULE_NAME + 1];
    user_t user;
    publish_options_t options;
    resupply_t *resupply; /* if the store lacked some blobs at the first try */
    bool submitted;       /* the store's notice is awaited */
    bool forgotten;
    dev_error_t verdict;
    LIST_ENTRY(request) link;
};

static struct {
    jobs_t *jobs;
    blobs_t *blobs;
    TAILQ_HEAD(, name) all;
    TAILQ_HEAD(, name) restoring; /* by `restore_link`: those under way, then those that wait */
    LIST_HEAD(, request) undecided;
    uint64_t tags;
} names;

static bool is_restoring(const name_t *name)
{
    return !name->module && name->notice.error.status == DEV_OK;
}

static name_t *look_up(const char *text)
{
    name_t *name;
    TAILQ_FOREACH (name, &names.all, link)
        if (strcmp(name->notice.name, text) == 0)
            break;
    return name;
}

static void remove_name(name_t *name)
{
    if (is_restoring(name))
        TAILQ_REMOVE(&names.restoring, name, restore_link);
    TAILQ_REMOVE(&names.all, name, link);
    restore_destroy(&name->restore);
    module_release(&name->module);
    free(name);
}

/* With no module, it is to be restored, unless the notice says why not. */
static void add_name(const notice_t *notice, module_t *module)
{
    dev_error_t err;
    name_t *name = calloc(1, sizeof *name);
    if (!name) { /* the store lists it, so the next worker will bring it back */
        dev_error_set(&err, DEV_ERR_NO_MEMORY, "the host is out of memory");
        device_give_up(names.jobs->device, &err);
    }
    name->notice = *notice;
    if (module)
        name->notice.error.status = DEV_OK;
    name->module = module ? module_retain(module) : NULL;
    TAILQ_INSERT_TAIL(&names.all, name, link);
    if (is_restoring(name))
        TAILQ_INSERT_TAIL(&names.restoring, name, restore_link);
}

/* ---- Publishing ---- */

static dev_status_t submit(request_t *request, dev_error_t *err)
{
    const module_t *module = request->module;
    const dev_manifest_t *manifest = &module->manifest;
    publication_t publication = {
        .tag = request->tag,
        .name = request->name,
        .user = &request->user,
        .lender = strcmp(module->lender, request->user.name) ? module->lender : NULL,
        .options = request->options,
        .can_resupply = !request->resupply,
        .tensors = manifest->entry_count,
        .bytes = manifest->bytes};
    blob_key_t *keys = malloc((manifest->entry_count + 1) * sizeof *keys);
    char *records = NULL;
    dev_status_t status =
        keys ? dev_manifest_pack(manifest, true, &records, &publication.manifest_size, err)
             : dev_out_of_memory(err);
    if (status == DEV_OK) {
        for (size_t i = 0; i < manifest->entry_count; i++)
            if (dev_manifest_has_bytes(manifest, i))
                keys[publication.key_count++] = loading_key(&manifest->entries[i]);
        publication.keys = keys;
        publication.manifest = records;
        status = blobs_publish(names.blobs, &publication, err);
    }
    free(records);
    free(keys);
    request->submitted = status == DEV_OK;
    return status;
}

dev_status_t published_request(module_t *module, const char *name, const user_t *user,
                               const publish_options_t *options, request_t **out_request,
                               dev_error_t *err)
{
    if (!user->admin && strcmp(module_owner(module), user->name) != 0)
        return dev_fail(err, DEV_ERR_DENIED,
                        "the module is %s's, and only its owner or an admin may give it a name",
                        module_owner(module));
    request_t *request = calloc(1, sizeof *request);
    if (!request)
        return dev_out_of_memory(err);
    *request =
        (request_t){.tag = ++names.tags, .module = module, .user = *user, .options = *options};
    snprintf(request->name, sizeof request->name, "%s", name);
    dev_status_t status = submit(request, err);
    if (status != DEV_OK) {
        free(request);
        return status;
    }
    module_retain(module);
    LIST_INSERT_HEAD(&names.undecided, request, link);
    *out_request = request;
    return DEV_OK;
}

const dev_error_t *published_verdict(const request_t *request)
{
    return request->module ? NULL : &request->verdict;
}

void published_forget(request_t **request)
{
    if (*request && (*request)->module)
        (*request)->forgotten = true;
    else
        free(*request);
    *request = NULL;
}

static void end_request(request_t *request)
{
    LIST_REMOVE(request, link);
    resupply_destroy(&request->resupply);
    module_release(&request->module);
    if (request->forgotten)
        free(request);
}

/* A move tells modules apart by their manifests, so one that has a name already keeps its own. */
static dev_status_t start_resupply(request_t *request, const char *owner_name)
{
    /* The owner's share does not bind an admin, here as in the store. */
    user_t owner =
        strcmp(owner_name, request->user.name) == 0 ? request->user : (user_t){.admin = false};
    snprintf(owner.name, sizeof owner.name, "%s", owner_name);
    request->submitted = false;
    return resupply_start(names.jobs->device, names.blobs, &owner, request->module,
                          !request->module->published && !request->options.from[0],
                          &request->resupply, &request->verdict);
}

static bool step_requests(bool *ended)
{
    bool moved = false;
    for (request_t *request = LIST_FIRST(&names.undecided), *next; request; request = next) {
        next = LIST_NEXT(request, link);
        bool done = false;
        if (!request->submitted &&
            (resupply_step(request->resupply, &moved, &done, &request->verdict) != DEV_OK ||
             (done && submit(request, &request->verdict) != DEV_OK))) {
            end_request(request);
            *ended = moved = true;
        }
    }
    return moved;
}

static void decide(const notice_t *notice)
{
    request_t *request;
    LIST_FOREACH (request, &names.undecided, link)
        if (request->tag == notice->tag)
            break;
    if (!request)
        return;
    request->verdict = notice->error;
    if (notice->kind == NOTICE_LACKING && start_resupply(request, notice->owner) == DEV_OK)
        return;
    if (notice->kind == NOTICE_PUBLISHED) {
        module_publish(request->module, notice->owner);
        add_name(notice, request->module);
    }
    end_request(request);
}

void published_take_notices(void)
{
    notice_t notice;
    while (blobs_next_notice(names.blobs, &notice)) {
        bool unchanged = notice.kind == NOTICE_REFUSED || notice.kind == NOTICE_LACKING;
        name_t *old = unchanged ? NULL : look_up(notice.name);
        if (old)
            remove_name(old);
        if (notice.kind == NOTICE_RESTORE)
            add_name(&notice, NULL);
        else if (notice.kind != NOTICE_DROPPED)
            decide(&notice);
    }
}

/* ---- Restoring ---- */

static void end_restore(name_t *name, const dev_error_t *failure)
{
    TAILQ_REMOVE(&names.restoring, name, restore_link);
    restore_destroy(&name->restore);
    if (failure)
        name->notice.error = *failure;
    else
        module_publish(name->module, name->notice.owner);
    blobs_report_restored(names.blobs, name->notice.version, failure);
}

static void start_restore(name_t *name)
{
    dev_error_t err;
    TAILQ_REMOVE(&names.restoring, name, restore_link);
    TAILQ_INSERT_HEAD(&names.restoring, name, restore_link);
    blobs_report_restoring(names.blobs, name->notice.version);
    if (restore_start(names.jobs, names.blobs, name->notice.owner, &name->notice.manifest,
                      &name->restore, &err) != DEV_OK)
        end_restore(name, &err);
}

/* One at a time, since they share a disk, but for those that somebody is waiting to attach. */
static bool step_restores(bool *ended)
{
    name_t *name = TAILQ_FIRST(&names.restoring);
    if (name && !name->restore) {
        start_restore(name);
        return true;
    }
    bool moved = false;
    for (name_t *next; name && name->restore; name = next) {
        next = TAILQ_NEXT(name, restore_link);
        dev_error_t err;
        dev_status_t status = restore_step(name->restore, &moved, &name->module, &err);
        if (status != DEV_OK || name->module) {
            end_restore(name, status == DEV_OK ? NULL : &err);
            *ended = moved = true;
        }
    }
    return moved;
}

bool published_step(bool *ended)
{
    bool moved = step_requests(ended);
    return step_restores(ended) || moved;
}

/* Damage lasts, and so does the store's refusal, but a shortage may have passed. */
static bool may_mend_itself(const name_t *name)
{
    dev_status_t failure = name->notice.error.status;
    return failure == DEV_ERR_NO_MEMORY || failure == DEV_ERR_LIMIT || failure == DEV_ERR_SYSTEM;
}

void published_retry(const char *text)
{
    name_t *name = look_up(text);
    if (!name || !may_mend_itself(name))
        return;
    name->notice.error.status = DEV_OK;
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
    const dev_error_t *failure = &name->notice.error;
    if (failure->status != DEV_OK)
        return dev_fail(
            err, failure->status,
            "the module \"%s\" did not come back after %s restarted, so %s it again: %.600s", text,
            device, may_mend_itself(name) ? "make room and attach" : "load", failure->message);
    *out_module = name->module;
    *out_version = name->notice.version;
    return DEV_OK;
}

void published_open(jobs_t *jobs, blobs_t *blobs)
{
    names.jobs = jobs;
    names.blobs = blobs;
    TAILQ_INIT(&names.all);
    TAILQ_INIT(&names.restoring);
}

void published_close(void)
{
    for (name_t *name = TAILQ_FIRST(&names.all), *next; name; name = next) {
        next = TAILQ_NEXT(name, link);
        remove_name(name);
    }
    for (request_t *request = LIST_FIRST(&names.undecided), *next; request; request = next) {
        next = LIST_NEXT(request, link);
        end_request(request);
    }
}
