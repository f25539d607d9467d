#include "server/worker/modules/modules.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/worker/modules/stacking.h"

typedef struct session_modules {
    session_t *session;
    table_t handles; /* of binding_t. Each counts as one of the session's against the quotas */
    LIST_HEAD(, binding) attached; /* the bindings that have a version */

    /* The current load. It becomes a module under its handle, or else gives `base` its values. */
    uint64_t load_handle; /* 0 if there is none */
    loading_t loading;
    dev_error_t load_failure; /* its first, which closes `loading` and answers all later commands */
    module_t *base;

    bool publishing;            /* the current command has started a publication */
    publication_t *publication; /* NULL once it is decided */
    dev_error_t publish_result;

    stacking_t stacking; /* of the current command */

    bool waiting;
    LIST_ENTRY(session_modules) load_link, wait_link;
} session_modules_t;

static struct {
    device_t *device;
    store_client_t *store;
    bool up_to_date; /* the store has named every module that is to be restored */
    watch_t watch;
    LIST_HEAD(, session_modules) loads, waiting;
    LIST_HEAD(, publication) publications; /* each takes effect even if its session has ended */
} part;

/* ---- Handles ---- */

/* All handles to one version share one, since a session counts once among the version's users. */
typedef struct binding {
    module_t *module;
    uint64_t version;
    size_t handles;
    LIST_ENTRY(binding) link;
} binding_t;

dev_status_t modules_find(const session_t *session, uint64_t handle, module_t **out_module,
                          dev_error_t *err)
{
    const binding_t *binding = table_find(&session->modules->handles, handle);
    if (!binding)
        return dev_fail(err, DEV_ERR_HANDLE,
                        "this session has no module %" PRIu64 ": it was freed, or never made",
                        handle);
    *out_module = binding->module;
    return DEV_OK;
}

static dev_status_t prepare_handle(session_t *session, uint64_t handle, dev_error_t *err)
{
    account_t *account = session->account;
    DEV_TRY(table_check_unused(&session->modules->handles, "module handle", handle, err));
    DEV_TRY(account_check(account, RESOURCE_HANDLES, 1, err));
    DEV_TRY(account_check(account, RESOURCE_HOST_MEMORY,
                          table_growth(&session->modules->handles, handle), err));
    return table_make_slot(&session->modules->handles, account, handle, err);
}

static void report_attached(const session_t *session, uint64_t version, int change)
{
    store_client_report(part.store, &(report_t){REPORT_ATTACHED, version, session->admission.user,
                                                .change = change});
}

dev_status_t modules_bind(session_t *session, uint64_t handle, module_t *module, uint64_t version,
                          dev_error_t *err)
{
    DEV_TRY(prepare_handle(session, handle, err));
    binding_t *binding;
    LIST_FOREACH (binding, &session->modules->attached, link)
        if (binding->version == version)
            break;
    if (!binding) {
        if (!(binding = malloc(sizeof *binding)))
            return dev_out_of_memory(err);
        *binding = (binding_t){.module = module_retain(module), .version = version};
        if (version) {
            LIST_INSERT_HEAD(&session->modules->attached, binding, link);
            report_attached(session, version, +1);
        }
    }
    binding->handles++;
    session->modules->handles.slots[handle] = binding;
    account_charge(session->account, RESOURCE_HANDLES, 1);
    return DEV_OK;
}

/* Accepts a handle that is not in use. */
static void modules_unbind(session_t *session, uint64_t handle)
{
    binding_t *binding = table_find(&session->modules->handles, handle);
    if (!binding)
        return;
    session->modules->handles.slots[handle] = NULL;
    account_charge(session->account, RESOURCE_HANDLES, -1);
    if (--binding->handles)
        return;
    if (binding->version) {
        LIST_REMOVE(binding, link);
        report_attached(session, binding->version, -1);
    }
    module_release(&binding->module);
    free(binding);
}

/* ---- Waiting for the store ---- */

static dev_status_t await_step(attempt_t *attempt, step_t step)
{
    session_modules_t *own = attempt->session->modules;
    if (step == STEP_AWAITING_WAKE && !own->waiting) {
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

static void end_publication(publication_t *publication, const dev_error_t *result)
{
    session_modules_t *own = publication->requester;
    if (own) {
        own->publish_result = *result;
        own->publication = NULL;
    }
    LIST_REMOVE(publication, link);
    publication_destroy(publication);
}

static void take_events(watch_t *watch)
{
    (void)watch;
    for (store_event_t event; store_client_next_event(part.store, &event);) {
        publication_t *publication;
        LIST_FOREACH (publication, &part.publications, link)
            if (publication->request.tag == event.tag)
                break;
        if (event.kind == EVENT_UP_TO_DATE)
            part.up_to_date = true;
        else
            published_apply(&event, publication ? publication->module : NULL);
        if (publication)
            end_publication(publication, &event.error);
    }
    if (part.store->lost) /* the next worker gets a new socket, and restores the modules */
        device_give_up(part.device,
                       &(dev_error_t){DEV_ERR_SYSTEM, "its worker lost its socket to the store"});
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

static void fail_load(session_modules_t *own, const dev_error_t *cause)
{
    own->load_failure = *cause;
    loading_close(&own->loading);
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
    DEV_TRY(modules_find(own->session, handle, &base, err));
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
    own->load_failure.status = DEV_OK;
    if (loading_open(&own->loading, attempt->jobs, part.store, session->account,
                     &session->admission.user, &attempt->err) != DEV_OK ||
        (command->inputs[0] && take_base(own, command->inputs[0], &attempt->err) != DEV_OK))
        fail_load(own, &attempt->err);
    return DEV_OK;
}

/* The entry of `base` that is to get the bytes of one of `values`, or NULL if none can. */
static const dev_manifest_entry_t *counterpart(const module_t *base, const module_t *values,
                                               size_t index)
{
    const dev_manifest_entry_t *entry = &values->manifest.entries[index];
    const dev_manifest_entry_t *old = dev_manifest_find(&base->manifest, entry->name);
    bool fits = old && old == &base->manifest.entries[old->owner] && entry->owner == index &&
                old->layout.dtype == entry->layout.dtype &&
                dev_layout_same_shape(&old->layout, &entry->layout);
    return fits ? old : NULL;
}

static dev_status_t describe(attempt_t *attempt, loading_t *loading)
{
    const dev_command_t *command = attempt->command;
    const module_t *base = attempt->session->modules->base, *values = loading->module;
    size_t offset = 0, first = values->manifest.entry_count;
    attempt->bytes = DEV_MAX_BULK; /* about what its allocations cost */
    DEV_TRY(loading_describe(loading, command->data, command->data_size, &offset, SIZE_MAX,
                             &attempt->err));
    for (size_t i = first; base && i < values->manifest.entry_count; i++)
        if (!counterpart(base, values, i))
            return dev_fail(&attempt->err, DEV_ERR_MISMATCH,
                            "the module has no entry \"%s\" of %s with bytes of its own",
                            module_entry_name(values, i).text,
                            dev_layout_text(&values->manifest.entries[i].layout).text);
    return DEV_OK;
}

/* How many items of that size the command's data holds, or 0 if it ends inside one. */
static size_t count_items(const dev_command_t *command, size_t size)
{
    return command->data_size % size ? 0 : command->data_size / size;
}

static dev_status_t survey(attempt_t *attempt, loading_t *loading)
{
    size_t count = count_items(attempt->command, sizeof(uint64_t));
    const query_t *found;
    DEV_TRY(loading_survey(loading, attempt->command->data, count, &found, &attempt->err));
    if (!found)
        return await_step(attempt, STEP_AWAITING_WAKE);
    bool *flags = malloc(count + 1);
    if (!flags)
        return dev_out_of_memory(&attempt->err);
    for (size_t i = 0; i < count; i++)
        flags[i] = !query_lacks(found, i);
    session_set_document(attempt->session, flags, count);
    return answer(attempt, 0);
}

/* Says which of the last `count` entries that were offered the client must send. */
static dev_status_t answer_wanted(attempt_t *attempt, const loading_t *loading, size_t count)
{
    bool *flags = malloc(count + 1);
    if (!flags)
        return dev_out_of_memory(&attempt->err);
    session_set_document(attempt->session,
                         memcpy(flags, &loading->wanted[loading->offered - count], count), count);
    return answer(attempt, 0);
}

static dev_status_t offer(attempt_t *attempt, loading_t *loading)
{
    size_t count = count_items(attempt->command, DEV_HASH_BYTES);
    step_t step;
    DEV_TRY(loading_offer(loading, attempt->command->data, count, &step, &attempt->err));
    return step == STEP_DONE ? answer_wanted(attempt, loading, count) : await_step(attempt, step);
}

static dev_status_t write_chunk(attempt_t *attempt, loading_t *loading)
{
    const dev_param_t *params = attempt->command->params;
    chunk_t chunk = {(size_t)params[0].integer, (uint64_t)params[1].integer,
                     attempt->session->payload, (size_t)params[2].integer};
    step_t step;
    DEV_TRY(loading_write(loading, chunk, &step, &attempt->err));
    if (step != STEP_DONE)
        return await_step(attempt, step);
    attempt->bytes = chunk.size;
    ACCOUNT_COUNT(attempt->session->account, bytes_written, chunk.size);
    return DEV_OK;
}

/* The session has no job in flight, and nobody else has the storages, so no op sees a mixture. */
static dev_status_t swap_values(module_t *base, module_t *values, dev_error_t *err)
{
    DEV_TRY(check_changeable(base, err));
    for (size_t i = 0; i < values->manifest.entry_count; i++) {
        size_t index = counterpart(base, values, i)->owner;
        storage_swap(base->holdings[index].storage, values->holdings[i].storage);
        dev_manifest_set_source(&base->manifest, index, &values->manifest.entries[i]);
    }
    return DEV_OK;
}

static dev_status_t commit(attempt_t *attempt, loading_t *loading)
{
    session_modules_t *own = attempt->session->modules;
    step_t step;
    DEV_TRY(loading_finish(loading, &step, &attempt->err));
    if (step != STEP_DONE)
        return await_step(attempt, step);
    if (loading->wanted_count)
        return answer_wanted(attempt, loading, loading->offered);
    dev_status_t status =
        own->base ? swap_values(own->base, loading->module, &attempt->err)
                  : modules_bind(own->session, own->load_handle, loading->module, 0, &attempt->err);
    end_load(own);
    return status == DEV_OK ? answer(attempt, 0) : status;
}

/* A load's failure is reported only by those of its commands that have an answer. */
static dev_status_t run_load_command(attempt_t *attempt)
{
    static dev_status_t (*const commands[])(attempt_t *, loading_t *) = {
        [DEV_CMD_MODULE_DESCRIBE] = describe, [DEV_CMD_MODULE_SURVEY] = survey,
        [DEV_CMD_MODULE_OFFER] = offer,       [DEV_CMD_MODULE_WRITE] = write_chunk,
        [DEV_CMD_MODULE_COMMIT] = commit,
    };
    session_modules_t *own = attempt->session->modules;
    const dev_command_t *command = attempt->command;
    if (!own->load_handle || own->load_handle != command->target)
        return dev_fail(&attempt->err, DEV_ERR_HANDLE,
                        "this session has no load %" PRIu64 ": it is over, or never began",
                        command->target);
    if (own->loading.module && commands[command->code](attempt, &own->loading) != DEV_OK)
        fail_load(own, &attempt->err);
    bool answered = command_groups_handler(command->code)->consequence == IS_ANSWERED;
    return answered ? dev_error_pass(&attempt->err, &own->load_failure) : DEV_OK;
}

/* ---- Modules ---- */

/* A client that gave up waiting cannot know whether its handle was bound, so any is accepted. */
static dev_status_t run_free(attempt_t *attempt)
{
    session_modules_t *own = attempt->session->modules;
    if (own->load_handle == attempt->command->target)
        end_load(own);
    modules_unbind(own->session, attempt->command->target);
    return DEV_OK;
}

static dev_status_t run_tensor(attempt_t *attempt)
{
    session_t *session = attempt->session;
    const dev_command_t *command = attempt->command;
    module_t *module;
    DEV_TRY(session_prepare_handle(session, command->target, &attempt->err));
    DEV_TRY(modules_find(session, command->inputs[0], &module, &attempt->err));
    uint64_t index = (uint64_t)command->params[0].integer;
    DEV_TRY(module_check_index(module, index, &attempt->err));
    tensor_t tensor = module_tensor(module, index);
    storage_retain(tensor.storage);
    return session_bind(session, command->target, tensor, &attempt->err);
}

static dev_status_t stack(attempt_t *attempt, stacking_t *stacking)
{
    session_t *session = attempt->session;
    const dev_command_t *command = attempt->command;
    dev_error_t *err = &attempt->err;
    DEV_TRY(session_prepare_handle(session, command->target, err));
    if (!stacking->module) {
        module_t *module;
        DEV_TRY(modules_find(session, command->inputs[0], &module, err));
        DEV_TRY(stacking_open(stacking, module, command->data,
                              count_items(command, DEV_LISTED_HANDLE_BYTES), session->account,
                              err));
    }
    return stacking_continue(stacking, attempt);
}

static dev_status_t run_stack(attempt_t *attempt)
{
    stacking_t *stacking = &attempt->session->modules->stacking;
    dev_status_t status = stack(attempt, stacking);
    if (status != DEV_OK || (attempt->step == STEP_DONE && !attempt->unfinished))
        stacking_close(stacking);
    return status;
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
    DEV_TRY(modules_find(session, command->target, &module, &attempt->err));
    session_modules_t *own = session->modules;
    DEV_TRY(publication_start(part.store, module, name, &session->admission.user, &options,
                              &own->publication, &attempt->err));
    own->publication->requester = own;
    LIST_INSERT_HEAD(&part.publications, own->publication, link);
    return DEV_OK;
}

static dev_status_t run_publish(attempt_t *attempt)
{
    session_modules_t *own = attempt->session->modules;
    if (!own->publishing)
        DEV_TRY(start_publishing(attempt));
    own->publishing = own->publication != NULL;
    if (own->publishing)
        return await_step(attempt, STEP_AWAITING_WAKE);
    DEV_TRY(dev_error_pass(&attempt->err, &own->publish_result));
    return answer(attempt, 0);
}

static dev_status_t run_attach(attempt_t *attempt)
{
    session_t *session = attempt->session;
    char name[DEV_MAX_MODULE_NAME + 1], *document;
    DEV_TRY(take_name(attempt, 0, name));
    if (!session->resumed) {
        /* The client may know of an event that is still on its way here. Taking the events resets
         * the store's descriptor, so the worker is also told to run another round. */
        take_events(&part.watch);
        published_retry(name);
        worker_wake(session);
    }
    module_t *module;
    uint64_t version;
    DEV_TRY(published_find(name, &module, &version, &attempt->err));
    if (!module)
        return await_step(attempt, STEP_AWAITING_WAKE);
    size_t size;
    DEV_TRY(module_document(module, session->account, &document, &size, &attempt->err));
    dev_status_t status =
        modules_bind(session, attempt->command->target, module, version, &attempt->err);
    if (status != DEV_OK) {
        free(document);
        return status;
    }
    session_set_document(attempt->session, document, size);
    return answer(attempt, 0);
}

/* ---- The part ---- */

static bool step(void)
{
    bool ended = false, moved = false;
    dev_error_t err;
    published_step(&moved, &ended);
    for (publication_t *each = LIST_FIRST(&part.publications), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (publication_step(each, part.device, &moved, &err) != DEV_OK) {
            end_publication(each, &err);
            ended = moved = true;
        }
    }
    session_modules_t *own;
    LIST_FOREACH (own, &part.loads, load_link) {
        bool read = false;
        if (loading_read(&own->loading, &read, &err) != DEV_OK) {
            fail_load(own, &err);
            read = true;
        }
        if (read && own->waiting)
            worker_wake(own->session);
        moved |= read;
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
    return DEV_OK;
}

static void close_session(session_t *session)
{
    session_modules_t *own = session->modules;
    if (!own)
        return;
    stop_waiting(own);
    end_load(own);
    stacking_close(&own->stacking);
    if (own->publication)
        own->publication->requester = NULL;
    for (size_t handle = 0; handle < own->handles.capacity; handle++)
        modules_unbind(session, handle);
    table_destroy(&own->handles, session->account);
    free(own);
    session->modules = NULL;
}

static dev_status_t start(jobs_t *jobs, dev_error_t *err)
{
    DEV_TRY(store_client_open(jobs->device->store_socket, &part.store, err));
    part.device = jobs->device;
    part.watch = (watch_t){part.store->poller, take_events};
    published_open(jobs, part.store);
    /* So that the first session does not miss a module that is about to be restored. */
    int64_t deadline_ns = dev_now_ns() + STORE_TIMEOUT_NS;
    while (!part.up_to_date && store_client_await(part.store, deadline_ns))
        take_events(&part.watch);
    return worker_watch(&part.watch, err);
}

static void stop(device_t *device)
{
    (void)device;
    worker_unwatch(&part.watch);
    published_close();
    for (publication_t *each = LIST_FIRST(&part.publications), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        publication_destroy(each);
    }
    store_client_close(&part.store);
}

static const handler_t handlers[] = {
    [DEV_CMD_MODULE_BEGIN] = {run_begin, IS_ONLY_NOTED, true},
    [DEV_CMD_MODULE_DESCRIBE] = {run_load_command, IS_ONLY_NOTED, false},
    [DEV_CMD_MODULE_OFFER] = {run_load_command, IS_ANSWERED, false},
    [DEV_CMD_MODULE_WRITE] = {run_load_command, IS_ONLY_NOTED, false},
    [DEV_CMD_MODULE_COMMIT] = {run_load_command, IS_ANSWERED, true},
    [DEV_CMD_MODULE_FREE] = {run_free, IS_ONLY_NOTED, false},
    [DEV_CMD_MODULE_TENSOR] = {run_tensor, BINDS_TARGET, false},
    [DEV_CMD_MODULE_PUBLISH] = {run_publish, IS_ANSWERED, true},
    [DEV_CMD_MODULE_ATTACH] = {run_attach, IS_ANSWERED, false},
    [DEV_CMD_MODULE_SURVEY] = {run_load_command, IS_ANSWERED, false},
    [DEV_CMD_MODULE_MOVE_NAME] = {run_publish, IS_ANSWERED, true},
    [DEV_CMD_MODULE_STACK] = {run_stack, BINDS_TARGET, true},
};

const command_group_t modules_group = {
    .handlers = handlers,
    .handler_count = DEV_COUNT(handlers),
    .start = start,
    .stop = stop,
    .open_session = open_session,
    .close_session = close_session,
    .step = step,
};
