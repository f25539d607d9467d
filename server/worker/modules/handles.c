#include "server/worker/modules/handles.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/wire/wire.h"

/* All handles to one version share one, since a session counts once among the version's users. */
typedef struct binding {
    module_t *module;
    uint64_t version;
    size_t handles;
    LIST_ENTRY(binding) link;
} binding_t;

dev_status_t module_handles_find(const module_handles_t *handles, uint64_t handle,
                                 module_t **out_module, dev_error_t *err)
{
    const binding_t *binding = table_find(&handles->table, handle);
    if (!binding)
        return dev_fail(err, DEV_ERR_HANDLE,
                        "this session has no module %" PRIu64 ": it was freed, or never made",
                        handle);
    *out_module = binding->module;
    return DEV_OK;
}

static dev_status_t prepare(module_handles_t *handles, uint64_t handle, dev_error_t *err)
{
    account_t *account = handles->account;
    if (handle < 1 || handle > DEV_MAX_HANDLE)
        return dev_fail(err, DEV_ERR_HANDLE, "the handle is %" PRIu64 ", but must be from 1 to %u",
                        handle, DEV_MAX_HANDLE);
    if (table_find(&handles->table, handle))
        return dev_fail(err, DEV_ERR_HANDLE, "module handle %" PRIu64 " is in use", handle);
    DEV_TRY(account_check(account, RESOURCE_HANDLES, 1, err));
    DEV_TRY(
        account_check(account, RESOURCE_HOST_MEMORY, table_growth(&handles->table, handle), err));
    return table_make_slot(&handles->table, account, handle, err);
}

static void report(const module_handles_t *handles, uint64_t version, int change)
{
    store_client_report(handles->store,
                        &(report_t){REPORT_ATTACHED, version, *handles->user, .change = change});
}

dev_status_t module_handles_bind(module_handles_t *handles, uint64_t handle, module_t *module,
                                 uint64_t version, dev_error_t *err)
{
    DEV_TRY(prepare(handles, handle, err));
    binding_t *binding;
    LIST_FOREACH (binding, &handles->attached, link)
        if (binding->version == version)
            break;
    if (!binding) {
        if (!(binding = malloc(sizeof *binding)))
            return dev_out_of_memory(err);
        *binding = (binding_t){.module = module_retain(module), .version = version};
        if (version) {
            LIST_INSERT_HEAD(&handles->attached, binding, link);
            report(handles, version, +1);
        }
    }
    binding->handles++;
    handles->table.slots[handle] = binding;
    account_charge(handles->account, RESOURCE_HANDLES, 1);
    return DEV_OK;
}

void module_handles_unbind(module_handles_t *handles, uint64_t handle)
{
    binding_t *binding = table_find(&handles->table, handle);
    if (!binding)
        return;
    handles->table.slots[handle] = NULL;
    account_charge(handles->account, RESOURCE_HANDLES, -1);
    if (--binding->handles)
        return;
    if (binding->version) {
        LIST_REMOVE(binding, link);
        report(handles, binding->version, -1);
    }
    module_release(&binding->module);
    free(binding);
}

void module_handles_destroy(module_handles_t *handles)
{
    for (size_t handle = 0; handle < handles->table.capacity; handle++)
        module_handles_unbind(handles, handle);
    table_destroy(&handles->table, handles->account);
}
