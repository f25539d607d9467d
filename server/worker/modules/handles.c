#include "server/worker/modules/handles.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proto/wire/wire.h"

/* A session counts once among a version's users, however many handles it has to it. */
typedef struct attachment {
    uint64_t version;
    size_t handles;
    LIST_ENTRY(attachment) link;
} attachment_t;

typedef struct module_slot {
    module_t *module;
    attachment_t *attachment;
} module_slot_t;

static bool in_use(const module_handles_t *handles, uint64_t handle)
{
    return handle < handles->capacity && handles->slots[handle].module;
}

dev_status_t module_handles_find(const module_handles_t *handles, uint64_t handle,
                                 module_t **out_module, dev_error_t *err)
{
    if (!in_use(handles, handle))
        return dev_fail(err, DEV_ERR_HANDLE,
                        "this session has no module %" PRIu64 ": it was freed, or never made",
                        handle);
    *out_module = handles->slots[handle].module;
    return DEV_OK;
}

static dev_status_t prepare(module_handles_t *handles, uint64_t handle, dev_error_t *err)
{
    if (handle < 1 || handle > DEV_MAX_HANDLE)
        return dev_fail(err, DEV_ERR_HANDLE, "the handle is %" PRIu64 ", but must be from 1 to %u",
                        handle, DEV_MAX_HANDLE);
    if (in_use(handles, handle))
        return dev_fail(err, DEV_ERR_HANDLE, "module handle %" PRIu64 " is in use", handle);
    DEV_TRY(account_check(handles->account, RESOURCE_HANDLES, 1, err));
    size_t old = handles->capacity;
    if (handle < old)
        return DEV_OK;
    size_t capacity = DEV_MAX(2 * old, handle + 1);
    size_t growth = (capacity - old) * sizeof(module_slot_t);
    DEV_TRY(account_check(handles->account, RESOURCE_HOST_MEMORY, growth, err));
    module_slot_t *slots = realloc(handles->slots, capacity * sizeof *slots);
    if (!slots)
        return dev_out_of_memory(err);
    memset(slots + old, 0, growth);
    account_charge(handles->account, RESOURCE_HOST_MEMORY, (int64_t)growth);
    handles->slots = slots;
    handles->capacity = capacity;
    return DEV_OK;
}

static void report(const module_handles_t *handles, uint64_t version, int change)
{
    store_client_report(handles->store,
                        &(report_t){REPORT_ATTACHED, version, *handles->user, .change = change});
}

/* NULL if the host is out of memory. */
static attachment_t *attach(module_handles_t *handles, uint64_t version)
{
    attachment_t *attachment;
    LIST_FOREACH (attachment, &handles->attachments, link)
        if (attachment->version == version)
            break;
    if (!attachment) {
        if (!(attachment = calloc(1, sizeof *attachment)))
            return NULL;
        attachment->version = version;
        LIST_INSERT_HEAD(&handles->attachments, attachment, link);
        report(handles, version, +1);
    }
    attachment->handles++;
    return attachment;
}

dev_status_t module_handles_bind(module_handles_t *handles, uint64_t handle, module_t *module,
                                 uint64_t version, dev_error_t *err)
{
    DEV_TRY(prepare(handles, handle, err));
    attachment_t *attachment = version ? attach(handles, version) : NULL;
    if (version && !attachment)
        return dev_out_of_memory(err);
    handles->slots[handle] = (module_slot_t){module_retain(module), attachment};
    account_charge(handles->account, RESOURCE_HANDLES, 1);
    return DEV_OK;
}

void module_handles_unbind(module_handles_t *handles, uint64_t handle)
{
    if (!in_use(handles, handle))
        return;
    attachment_t *attachment = handles->slots[handle].attachment;
    if (attachment && --attachment->handles == 0) {
        report(handles, attachment->version, -1);
        LIST_REMOVE(attachment, link);
        free(attachment);
    }
    module_release(&handles->slots[handle].module);
    account_charge(handles->account, RESOURCE_HANDLES, -1);
}

void module_handles_destroy(module_handles_t *handles)
{
    for (size_t handle = 0; handle < handles->capacity; handle++)
        module_handles_unbind(handles, handle);
    account_charge(handles->account, RESOURCE_HOST_MEMORY,
                   -(int64_t)(handles->capacity * sizeof(module_slot_t)));
    free(handles->slots);
}
