/* Handles to modules, and the calls that move no tensor's bytes. */
#include "client/lib/module/module.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/clock.h"
#include "proto/base/units.h"

static void destroy_remote(void *pointer)
{
    dev_remote_t *remote = pointer;
    if (!remote)
        return;
    dev_state_destroy(&remote->state);
    free(remote->conversions);
    free(remote);
}

/* Takes a live handle. */
static dev_remote_t **slot_of(dev_session_t *session, dev_module_t module)
{
    dev_error_t never;
    return dev_handles_find(&session->modules, module.id, "", &never);
}

dev_status_t dev_modules_find(dev_session_t *session, dev_module_t module,
                              dev_remote_t **out_remote, dev_error_t *err)
{
    dev_remote_t **slot = dev_handles_find(&session->modules, module.id, "the handle", err);
    if (!slot)
        return DEV_ERR_HANDLE;
    if (!*slot)
        return dev_fail(err, DEV_ERR_HANDLE, "the module was moved, or was never made");
    *out_remote = *slot;
    return DEV_OK;
}

dev_status_t dev_modules_reserve(dev_session_t *session, dev_module_t *out_module, dev_error_t *err)
{
    session->destroy_module = destroy_remote;
    dev_remote_t *none = NULL;
    return dev_handles_add(&session->modules, &none, &out_module->id, err);
}

static dev_status_t add_entry(dev_remote_t *remote, const dev_manifest_t *manifest, size_t index,
                              dev_error_t *err)
{
    const dev_manifest_entry_t *entry = &manifest->entries[index];
    const dev_opaque_t *opaque = &entry->opaque;
    dev_entry_info_t info = {
        .name = entry->name,
        .dtype = opaque->type ? opaque->type : dev_dtype_name(entry->layout.dtype),
        .rank = opaque->type ? opaque->rank : entry->layout.rank,
        .shape = opaque->type ? opaque->shape : entry->layout.shape,
        .tied_to = entry->owner == index ? "" : manifest->entries[entry->owner].name};
    dev_source_t source = {.kind = DEV_SOURCE_READER, .reader = {dev_modules_read, remote}};
    DEV_TRY(dev_state_append(remote->state, &info, entry->spelling, &source, err));
    remote->conversions[index] =
        (dev_conversion_t){dev_manifest_is_converted(entry), entry->rounding};

    /* Whoever published it chose the opaque type and shape, which the worker cannot check. */
    const dev_layout_t *layout = &dev_state_entry(remote->state, index)->layout;
    if (layout->dtype == entry->layout.dtype && dev_layout_same_shape(layout, &entry->layout))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_PROTOCOL, "entry \"%s\" is said to be %s, but the device holds %s",
                    dev_text_shown(info.name).text, dev_entry_info_text(&info).text,
                    dev_layout_text(&entry->layout).text);
}

dev_status_t dev_modules_describe(dev_session_t *session, dev_module_t module,
                                  const dev_manifest_t *manifest, dev_error_t *err)
{
    dev_remote_t *remote = *slot_of(session, module) = calloc(1, sizeof *remote);
    if (!remote)
        return dev_out_of_memory(err);
    remote->conversions = calloc(manifest->entry_count + 1, sizeof *remote->conversions);
    if (!remote->conversions || dev_state_create(&remote->state) != DEV_OK)
        return dev_out_of_memory(err);
    for (size_t i = 0; i < manifest->entry_count; i++)
        DEV_TRY(add_entry(remote, manifest, i, err));
    for (size_t i = 0; i < manifest->metadata_count; i++)
        DEV_TRY(dev_state_set_metadata(remote->state, manifest->metadata[i].key,
                                       manifest->metadata[i].value));
    return DEV_OK;
}

void dev_modules_hand_over(dev_session_t *from, dev_module_t old, dev_session_t *to,
                           dev_module_t new)
{
    *slot_of(to, new) = *slot_of(from, old);
    *slot_of(from, old) = NULL;
}

static dev_status_t free_module(dev_session_t *session, dev_module_t *module, dev_error_t *err)
{
    dev_command_t command = {.code = DEV_CMD_MODULE_FREE, .target = dev_handle_slot(module->id)};
    DEV_TRY(dev_queue_command(session, &command, err));
    destroy_remote(*slot_of(session, *module));
    dev_handles_remove(&session->modules, module->id);
    module->id = 0;
    return DEV_OK;
}

/* If even the free cannot be queued, the handle stays taken until the session ends. */
void dev_modules_discard(dev_session_t *session, dev_module_t *module)
{
    dev_error_t later; /* a session that is lost says so again */
    if (session->lost.status == DEV_OK && free_module(session, module, &later) == DEV_OK)
        dev_queue_nudge(session, &later);
    module->id = 0;
}

dev_status_t dev_module_free(dev_session_t *session, dev_module_t *module)
{
    if (!module || !module->id)
        return DEV_OK;
    DEV_TRY(dev_session_enter(session));
    dev_remote_t *remote;
    dev_status_t status = dev_modules_find(session, *module, &remote, dev_call_error());
    if (status == DEV_OK)
        status = free_module(session, module, dev_call_error());
    return dev_session_leave(session, status);
}

/* ---- Looking inside ---- */

dev_status_t dev_module_contents(dev_session_t *session, dev_module_t module,
                                 const dev_contents_t **out_contents)
{
    DEV_TRY(dev_call_require(out_contents));
    DEV_TRY(dev_session_enter(session));
    dev_remote_t *remote;
    dev_status_t status = dev_modules_find(session, module, &remote, dev_call_error());
    if (status == DEV_OK)
        *out_contents = dev_state_contents(remote->state);
    return dev_session_leave(session, status);
}

dev_status_t dev_modules_tensor(dev_session_t *session, dev_module_t module,
                                const dev_state_entry_t *entry, dev_tensor_t *out_tensor,
                                dev_error_t *err)
{
    dev_view_t view = dev_manifest_view(&entry->layout);
    dev_command_t command = {.code = DEV_CMD_MODULE_TENSOR,
                             .inputs = {dev_handle_slot(module.id)},
                             .params = {{entry->index}}};
    return dev_tensors_adopt(session, &view, &command, out_tensor, err);
}

static dev_status_t find_entry(const dev_remote_t *remote, const char *name,
                               const dev_state_entry_t **out_entry, dev_error_t *err)
{
    DEV_TRY(dev_call_require(name));
    if ((*out_entry = dev_state_find(remote->state, name)))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_NOT_FOUND, "none of the module's %zu entries is named \"%s\"",
                    dev_state_count(remote->state), dev_text_shown(name).text);
}

static dev_status_t look_up(dev_session_t *session, dev_module_t module, const char *name,
                            dev_tensor_t *out_tensor, dev_error_t *err)
{
    dev_remote_t *remote;
    const dev_state_entry_t *entry;
    DEV_TRY(dev_modules_find(session, module, &remote, err));
    DEV_TRY(find_entry(remote, name, &entry, err));
    return dev_modules_tensor(session, module, entry, out_tensor, err);
}

dev_status_t dev_module_tensor(dev_session_t *session, dev_module_t module, const char *name,
                               dev_tensor_t *out_tensor)
{
    DEV_TRY(dev_call_require(name));
    DEV_TRY(dev_call_require(out_tensor));
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session, look_up(session, module, name, out_tensor, dev_call_error()));
}

static dev_status_t stack(dev_session_t *session, dev_module_t module, const char *const *names,
                          size_t count, dev_tensor_t *out_tensor, dev_error_t *err)
{
    dev_remote_t *remote;
    DEV_TRY(dev_modules_find(session, module, &remote, err));
    if (count < 1 || count > DEV_MAX_STACKED)
        return dev_fail(err, DEV_ERR_RANGE, "a stack has 1 to %d entries, not %zu", DEV_MAX_STACKED,
                        count);
    char list[DEV_MAX_STACKED * DEV_LISTED_HANDLE_BYTES];
    _Static_assert(sizeof list <= DEV_MAX_COMMAND_DATA, "one command lists them all");
    dev_layout_t layout = {0};
    for (size_t i = 0; i < count; i++) {
        const dev_state_entry_t *entry;
        DEV_TRY(find_entry(remote, names[i], &entry, err));
        DEV_TRY(dev_stack_grow(&layout, names[i], &entry->layout, err));
        dev_handle_list_put(list, i, entry->index);
    }
    dev_view_t view = dev_manifest_view(&layout);
    dev_command_t command = {.code = DEV_CMD_MODULE_STACK,
                             .inputs = {dev_handle_slot(module.id)},
                             .data = list,
                             .data_size = count * DEV_LISTED_HANDLE_BYTES};
    return dev_tensors_adopt(session, &view, &command, out_tensor, err);
}

dev_status_t dev_module_stack(dev_session_t *session, dev_module_t module, const char *const *names,
                              size_t count, dev_tensor_t *out_tensor)
{
    DEV_TRY(dev_call_require(names));
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session,
                             stack(session, module, names, count, out_tensor, dev_call_error()));
}

/* ---- Published names ---- */

static dev_status_t check_name(const char *name)
{
    DEV_TRY(dev_call_require(name));
    return dev_module_name_check(name, strlen(name), dev_call_error());
}

static dev_status_t ask_about(dev_session_t *session, dev_module_t module, dev_command_t command)
{
    command.target = dev_handle_slot(module.id);
    DEV_TRY(dev_session_enter(session));
    dev_remote_t *remote;
    dev_status_t status = dev_modules_find(session, module, &remote, dev_call_error());
    if (status == DEV_OK)
        status = dev_queue_ask(session, command, NULL, dev_call_error());
    return dev_session_leave(session, status);
}

dev_status_t dev_module_publish(dev_session_t *session, dev_module_t module, const char *name,
                                const dev_publish_options_t *options)
{
    dev_publish_options_t chosen;
    DEV_TRY(dev_call_options(options, &chosen, offsetof(dev_publish_options_t, reserved)));
    DEV_TRY(check_name(name));
    dev_command_t command = {.code = DEV_CMD_MODULE_PUBLISH,
                             .params = {{0}, {chosen.keep}},
                             .data = name,
                             .data_size = strlen(name)};
    return ask_about(session, module, command);
}

dev_status_t dev_module_move_name(dev_session_t *session, dev_module_t module, const char *name,
                                  const char *from_device, bool replace)
{
    DEV_TRY(check_name(name));
    DEV_TRY(dev_call_require(from_device));
    char data[sizeof(dev_text_t) + DEV_MAX_MODULE_NAME + 1];
    snprintf(data, sizeof data, "%s %s", dev_text_shown(from_device).text, name);
    dev_command_t command = {.code = DEV_CMD_MODULE_MOVE_NAME,
                             .params = {{0}, {replace}},
                             .data = data,
                             .data_size = strlen(data)};
    return ask_about(session, module, command);
}

static dev_status_t attach(dev_session_t *session, const char *name, dev_module_t *out_module,
                           dev_error_t *err)
{
    dev_module_t module;
    DEV_TRY(dev_modules_reserve(session, &module, err));
    dev_command_t command = {.code = DEV_CMD_MODULE_ATTACH,
                             .target = dev_handle_slot(module.id),
                             .data = name,
                             .data_size = strlen(name)};
    dev_document_t records;
    dev_manifest_t manifest = {.entries = NULL};
    dev_status_t status = dev_queue_ask(session, command, &records, err);
    if (status == DEV_OK)
        status = dev_manifest_unpack(&manifest, records.data, records.size, err);
    dev_document_destroy(&records);
    if (status == DEV_OK)
        status = dev_modules_describe(session, module, &manifest, err);
    dev_manifest_destroy(&manifest);
    if (status == DEV_OK)
        *out_module = module;
    else
        dev_modules_discard(session, &module);
    return status;
}

dev_status_t dev_module_attach(dev_session_t *session, const char *name, dev_module_t *out_module)
{
    DEV_TRY(check_name(name));
    DEV_TRY(dev_call_require(out_module));
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session, attach(session, name, out_module, dev_call_error()));
}

/* ---- Progress ---- */

/* A report is due after this long, or this many bytes. */
#define PERIOD_NS    (20 * DEV_MS)
#define PERIOD_BYTES (4 * DEV_MIB)

static void report(dev_reporter_t *reporter)
{
    reporter->reported = reporter->progress.bytes_done;
    if (reporter->report)
        reporter->report(reporter->context, &reporter->progress);
}

dev_status_t dev_reporter_step(dev_reporter_t *reporter, dev_error_t *err)
{
    const dev_link_t *link = &reporter->session->link;
    dev_session_restart_deadline(reporter->session);
    int64_t now = dev_now_ns();
    if (now < reporter->due_ns && reporter->progress.bytes_done - reporter->reported < PERIOD_BYTES)
        return DEV_OK;
    reporter->due_ns = now + PERIOD_NS;
    report(reporter);
    if (link->interrupted && link->interrupted(link->context))
        return dev_fail(err, DEV_ERR_INTERRUPTED, "interrupted after %s of the module's %s",
                        dev_size_text(reporter->progress.bytes_done).text,
                        dev_size_text(reporter->progress.bytes).text);
    return DEV_OK;
}

void dev_reporter_finish(dev_reporter_t *reporter)
{
    reporter->progress.bytes_done = reporter->progress.bytes;
    report(reporter);
}
