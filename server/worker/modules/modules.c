#include "server/worker/modules/modules.h"

#include <stdlib.h>
#include <string.h>

#include "proto/wire/module_commands.h"
#include "server/worker/modules/published.h"

typedef struct session_modules {
    session_t *session;
    module_handles_t handles;

    /* The load in hand. It becomes a module under its handle, or else gives `base` its values. */
    uint64_t load_handle; /* 0 if there is none */
    loading_t loading;
    module_t *base;

    request_t *request;
    bool waiting;
    LIST_ENTRY(session_modules) load_link, wait_link;
} session_modules_t;

static struct {
    blobs_t *blobs;
    watch_t watch;
    LIST_HEAD(, session_modules) loads, waiting;
} part;

module_handles_t *modules_of(const session_t *session)
{
    return &session->modules->handles;
}

/* ---- Waiting for the store ---- */

static dev_status_t go_on(attempt_t *attempt, step_t step)
{
    session_modules_t *own = attempt->session->modules;
    if (step == STEP_AWAITING_PART && !own->waiting) {
        own->waiting = true;
        LIST_INSERT_HEAD(&part.waiting, own, wait_link);
    }
    return await(attempt, step);
}

static void stop_waiting(session_modules_t *own)
{
    if (own->waiting)
        LIST_REMOVE(own, wait_link);
    own->waiting = false;
}

static void wake_waiting(void)
{
    for (session_modules_t *own; (own = LIST_FIRST(&part.waiting));) {
        stop_waiting(own);
        worker_wake(own->session);
    }
}

static void hear_store(watch_t *watch)
{
    (void)watch;
    published_take_notices();
    wake_waiting();
}

/* ---- Loads ---- */

static void end_load(session_modules_t *own)
{
    if (!own->load_handle)
        return;
    own->load_handle = 0;
    LIST_REMOVE(own, load_link);
    loading_close(&own->loading);
    module_release(&own->base);
}

static dev_status_t find_load(attempt_t *attempt, loading_t **out_loading)
{
    session_modules_t *own = attempt->session->modules;
    *out_loading = &own->loading;
    if (own->load_handle && own->load_handle == attempt->command->target)
        return DEV_OK;
    return dev_fail(&attempt->err, DEV_ERR_HANDLE,
                    "this session has no load %" PRIu64 ": it is over, or never began",
                    attempt->command->target);
}

/* Makes a load's failure the answer. */
static dev_status_t report(attempt_t *attempt, const loading_t *loading)
{
    attempt->err = loading->failure;
    return attempt->err.status;
}

static dev_status_t check_changeable(const module_t *base, dev_error_t *err)
{
    if (base->published)
        return dev_fail(err, DEV_ERR_DENIED,
                        "a module that has been published is read-only: load a new one, and "
                        "publish it under the same name");
    return DEV_OK;
}

static dev_status_t take_base(session_modules_t *own, uint64_t handle, dev_error_t *err)
{
    module_t *base;
    DEV_TRY(module_handles_find(&own->handles, handle, &base, err));
    DEV_TRY(check_changeable(base, err));
    own->base = module_retain(base);
    return DEV_OK;
}

static dev_status_t run_begin(attempt_t *attempt)
{
    session_t *session = attempt->session;
    session_modules_t *own = session->modules;
    const dev_command_t *command = attempt->command;
    if (!command->target)
        return dev_fail(&attempt->err, DEV_ERR_HANDLE, "a load needs a handle");
    end_load(own);
    own->load_handle = command->target;
    LIST_INSERT_HEAD(&part.loads, own, load_link);
    loading_open(&own->loading, attempt->jobs, part.blobs, session->account,
                 &session->admission.user);
    if (command->inputs[0] && take_base(own, command->inputs[0], &attempt->err) != DEV_OK)
        loading_fail(&own->loading, &attempt->err);
    return DEV_OK;
}

/* The entry of `base` that is to get the bytes of one of `values`, or NULL if none can. */
static const dev_member_t *counterpart(const module_t *base, const module_t *values, size_t index)
{
    const dev_member_t *entry = &values->manifest.entries[index];
    const dev_member_t *old = dev_manifest_find(&base->manifest, entry->name);
    bool fits = old && old == &base->manifest.entries[old->owner] && entry->owner == index &&
                old->layout.dtype == entry->layout.dtype &&
                dev_layout_same_shape(&old->layout, &entry->layout);
    return fits ? old : NULL;
}

static dev_status_t check_counterparts(const module_t *base, const module_t *values, size_t first,
                                       dev_error_t *err)
{
    for (size_t i = first; i < values->manifest.entry_count; i++) {
        const dev_member_t *entry = &values->manifest.entries[i];
        if (!counterpart(base, values, i))
            return dev_fail(err, DEV_ERR_MISMATCH,
                            "the module has no entry \"%s\" of %s with bytes of its own",
                            dev_text_printable(entry->name, strlen(entry->name)).text,
                            dev_layout_text(&entry->layout).text);
    }
    return DEV_OK;
}

static dev_status_t run_describe(attempt_t *attempt)
{
    const dev_command_t *command = attempt->command;
    const module_t *base = attempt->session->modules->base;
    loading_t *loading;
    DEV_TRY(find_load(attempt, &loading));
    size_t offset = 0, first = loading->module ? loading->module->manifest.entry_count : 0;
    attempt->bytes = DEV_MAX_BULK; /* about what its allocations cost */
    if (loading_describe(loading, command->data, command->data_size, &offset, SIZE_MAX) == DEV_OK &&
        base && check_counterparts(base, loading->module, first, &attempt->err) != DEV_OK)
        loading_fail(loading, &attempt->err);
    return DEV_OK;
}

static dev_status_t answer_flags(attempt_t *attempt, loading_t *loading, const bool *flags,
                                 size_t count)
{
    char *document = malloc(count + 1);
    if (!document) {
        dev_error_set(&attempt->err, DEV_ERR_NO_MEMORY, "the host is out of memory");
        loading_fail(loading, &attempt->err);
        return report(attempt, loading);
    }
    attach_document(attempt, memcpy(document, flags, count), count);
    return answer(attempt, 0);
}

static dev_status_t run_survey(attempt_t *attempt)
{
    const dev_command_t *command = attempt->command;
    loading_t *loading;
    DEV_TRY(find_load(attempt, &loading));
    size_t count =
        command->data_size % sizeof(uint64_t) ? 0 : command->data_size / sizeof(uint64_t);
    const bool *flags;
    step_t step;
    if (loading_survey(loading, command->data, count, &flags, &step) != DEV_OK)
        return report(attempt, loading);
    return step == STEP_DONE ? answer_flags(attempt, loading, flags, count) : go_on(attempt, step);
}

static dev_status_t run_offer(attempt_t *attempt)
{
    const dev_command_t *command = attempt->command;
    loading_t *loading;
    DEV_TRY(find_load(attempt, &loading));
    size_t count = command->data_size % DEV_HASH_BYTES ? 0 : command->data_size / DEV_HASH_BYTES;
    const bool *wanted;
    step_t step;
    if (loading_offer(loading, command->data, count, &wanted, &step) != DEV_OK)
        return report(attempt, loading);
    if (step != STEP_DONE)
        return go_on(attempt, step);
    worker_wake(attempt->session); /* the store tells of its pieces only after a round has asked */
    return answer_flags(attempt, loading, wanted, count);
}

static dev_status_t run_write(attempt_t *attempt)
{
    const dev_param_t *params = attempt->command->params;
    run_t run = {(size_t)params[0].integer, (uint64_t)params[1].integer, attempt->session->payload,
                 (size_t)params[2].integer};
    loading_t *loading;
    DEV_TRY(find_load(attempt, &loading));
    step_t step;
    if (loading_write(loading, run, &step) == DEV_OK && step != STEP_DONE)
        return go_on(attempt, step);
    attempt->bytes = run.size;
    ACCOUNT_COUNT(attempt->session->account, bytes_written, run.size);
    return DEV_OK;
}

/* The session has no job in flight, and nobody else has the storages, so no op sees a mixture. */
static dev_status_t swap_values(module_t *base, module_t *values, dev_error_t *err)
{
    DEV_TRY(check_changeable(base, err));
    for (size_t i = 0; i < values->manifest.entry_count; i++) {
        size_t index = counterpart(base, values, i)->owner;
        storage_swap(base->storages[index], values->storages[i]);
        dev_manifest_set_source(&base->manifest, index, &values->manifest.entries[i]);
    }
    return DEV_OK;
}

static dev_status_t run_commit(attempt_t *attempt)
{
    session_modules_t *own = attempt->session->modules;
    loading_t *loading;
    DEV_TRY(find_load(attempt, &loading));
    const bool *wanted;
    step_t step;
    if (loading_settle(loading, &wanted, &step) != DEV_OK)
        return report(attempt, loading);
    if (step != STEP_DONE)
        return go_on(attempt, step);
    if (wanted)
        return answer_flags(attempt, loading, wanted, loading->module->manifest.entry_count);
    dev_status_t status = own->base ? swap_values(own->base, loading->module, &attempt->err)
                                    : module_handles_bind(&own->handles, own->load_handle,
                                                          loading->module, 0, &attempt->err);
    end_load(own);
    return status == DEV_OK ? answer(attempt, 0) : status;
}

/* ---- Modules ---- */

/* A client that gave up waiting cannot know whether its handle was bound, so any is accepted. */
static dev_status_t run_free(attempt_t *attempt)
{
    session_modules_t *own = attempt->session->modules;
    if (own->load_handle == attempt->command->target)
        end_load(own);
    module_handles_unbind(&own->handles, attempt->command->target);
    return DEV_OK;
}

static dev_status_t run_tensor(attempt_t *attempt)
{
    session_t *session = attempt->session;
    const dev_command_t *command = attempt->command;
    module_t *module;
    DEV_TRY(session_prepare_handle(session, command->target, &attempt->err));
    DEV_TRY(module_handles_find(modules_of(session), command->inputs[0], &module, &attempt->err));
    int64_t index = command->params[0].integer;
    if ((uint64_t)index >= module->manifest.entry_count)
        return dev_fail(&attempt->err, DEV_ERR_RANGE,
                        "the module has %zu entries, so none is number %" PRId64,
                        module->manifest.entry_count, index);
    const dev_member_t *entry = &module->manifest.entries[index];
    tensor_t tensor = {.view = dev_manifest_view(&entry->layout),
                       .storage = storage_retain(module->storages[entry->owner])};
    return session_bind(session, command->target, tensor, &attempt->err);
}

/* The name is the command's data, from that offset on. */
static dev_status_t take_name(attempt_t *attempt, size_t offset,
                              char out_name[DEV_MAX_MODULE_NAME + 1])
{
    const char *name = attempt->command->data + offset;
    size_t size = attempt->command->data_size - offset;
    DEV_TRY(dev_module_name_check(name, size, &attempt->err));
    memcpy(out_name, name, size);
    out_name[size] = '\0';
    return DEV_OK;
}

static dev_status_t take_move(attempt_t *attempt, publish_options_t *options,
                              size_t *out_name_offset)
{
    const dev_command_t *command = attempt->command;
    const char *space =
        memchr(command->data, ' ', DEV_MIN(command->data_size, sizeof options->from));
    size_t size = space ? (size_t)(space - command->data) : 0;
    if (!size || memchr(command->data, '\0', size))
        return dev_fail(
            &attempt->err, DEV_ERR_INVALID,
            "a move takes the name of a device, such as cpu:0, a space and the module's name");
    dev_text_copy(options->from, sizeof options->from, command->data, size);
    options->replace = command->params[1].integer;
    *out_name_offset = size + 1;
    return DEV_OK;
}

static dev_status_t start_publishing(attempt_t *attempt)
{
    session_t *session = attempt->session;
    const dev_command_t *command = attempt->command;
    publish_options_t options = {.keep = false};
    size_t name_offset = 0;
    if (command->code == DEV_CMD_MODULE_MOVE_NAME)
        DEV_TRY(take_move(attempt, &options, &name_offset));
    else
        options.keep = command->params[1].integer;
    char name[DEV_MAX_MODULE_NAME + 1];
    module_t *module;
    DEV_TRY(take_name(attempt, name_offset, name));
    DEV_TRY(module_handles_find(modules_of(session), command->target, &module, &attempt->err));
    return published_request(module, name, &session->admission.user, &options,
                             &session->modules->request, &attempt->err);
}

static dev_status_t run_publish(attempt_t *attempt)
{
    session_modules_t *own = attempt->session->modules;
    if (!own->request)
        DEV_TRY(start_publishing(attempt));
    const dev_error_t *verdict = published_verdict(own->request);
    if (!verdict)
        return go_on(attempt, STEP_AWAITING_PART);
    attempt->err = *verdict;
    published_forget(&own->request);
    return attempt->err.status == DEV_OK ? answer(attempt, 0) : attempt->err.status;
}

static dev_status_t run_attach(attempt_t *attempt)
{
    session_t *session = attempt->session;
    char name[DEV_MAX_MODULE_NAME + 1], *document;
    DEV_TRY(take_name(attempt, 0, name));
    if (!session->resumed) {
        /* The client may know of a change that is still on its way here. Hearing the store quiets
         * its descriptor, so another round must see to whatever else it had. */
        hear_store(&part.watch);
        published_retry(name);
        worker_wake(session);
    }
    module_t *module;
    uint64_t version;
    DEV_TRY(published_find(name, &module, &version, &attempt->err));
    if (!module)
        return go_on(attempt, STEP_AWAITING_PART);
    size_t size;
    DEV_TRY(module_document(module, session->account, &document, &size, &attempt->err));
    dev_status_t status = module_handles_bind(modules_of(session), attempt->command->target, module,
                                              version, &attempt->err);
    if (status != DEV_OK) {
        free(document);
        return status;
    }
    attach_document(attempt, document, size);
    return answer(attempt, 0);
}

/* ---- The part ---- */

static bool step(void)
{
    bool ended = false, moved = published_step(&ended);
    session_modules_t *own;
    LIST_FOREACH (own, &part.loads, load_link) {
        if (!loading_pump(&own->loading))
            continue;
        moved = true;
        if (own->waiting)
            worker_wake(own->session);
    }
    if (ended)
        wake_waiting();
    return moved;
}

static dev_status_t open_session(session_t *session, dev_error_t *err)
{
    session_modules_t *own = session->modules = calloc(1, sizeof *own);
    if (!own)
        return dev_out_of_memory(err);
    own->session = session;
    own->handles = (module_handles_t){
        .account = session->account, .user = session->admission.user.name, .blobs = part.blobs};
    return DEV_OK;
}

static void close_session(session_t *session)
{
    session_modules_t *own = session->modules;
    if (!own)
        return;
    stop_waiting(own);
    end_load(own);
    published_forget(&own->request);
    module_handles_destroy(&own->handles);
    free(own);
    session->modules = NULL;
}

static dev_status_t start(jobs_t *jobs, dev_error_t *err)
{
    DEV_TRY(blobs_open(jobs->device->store_socket, &part.blobs, err));
    published_open(jobs, part.blobs);
    part.watch = (watch_t){blobs_fd(part.blobs), hear_store};
    return worker_watch(&part.watch, err);
}

static void stop(device_t *device)
{
    (void)device;
    worker_unwatch(&part.watch);
    published_close();
    blobs_close(&part.blobs);
}

static const handler_t handlers[] = {
    [DEV_CMD_MODULE_BEGIN] = {run_begin, IS_ONLY_NOTED, true},
    [DEV_CMD_MODULE_DESCRIBE] = {run_describe, IS_ONLY_NOTED, false},
    [DEV_CMD_MODULE_OFFER] = {run_offer, IS_ANSWERED, false},
    [DEV_CMD_MODULE_WRITE] = {run_write, IS_ONLY_NOTED, false},
    [DEV_CMD_MODULE_COMMIT] = {run_commit, IS_ANSWERED, true},
    [DEV_CMD_MODULE_FREE] = {run_free, IS_ONLY_NOTED, false},
    [DEV_CMD_MODULE_TENSOR] = {run_tensor, BINDS_TARGET, false},
    [DEV_CMD_MODULE_PUBLISH] = {run_publish, IS_ANSWERED, true},
    [DEV_CMD_MODULE_ATTACH] = {run_attach, IS_ANSWERED, false},
    [DEV_CMD_MODULE_SURVEY] = {run_survey, IS_ANSWERED, false},
    [DEV_CMD_MODULE_MOVE_NAME] = {run_publish, IS_ANSWERED, true},
};

const part_t modules_part = {
    .handlers = handlers,
    .handler_count = DEV_COUNT(handlers),
    .start = start,
    .stop = stop,
    .open_session = open_session,
    .close_session = close_session,
    .step = step,
};
