#include "server/worker/modules/module.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/array.h"

#define MODULE_FOOTPRINT 4096 /* of one with few entries */

/* Brings the charge for the host's memory up to date. */
static void recharge(module_t *module)
{
    size_t footprint = MODULE_FOOTPRINT + module->manifest.footprint + module->document_size;
    account_charge(module->account, RESOURCE_HOST_MEMORY, (int64_t)(footprint - module->footprint));
    module->footprint = footprint;
}

static void discharge(module_t *module)
{
    account_charge(module->account, RESOURCE_HOST_MEMORY, -(int64_t)module->footprint);
    module->footprint = 0;
    account_release(&module->account);
}

dev_status_t module_check_index(const module_t *module, uint64_t index, dev_error_t *err)
{
    if (index < module->manifest.entry_count)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_RANGE, "the module has %zu entries, so none is number %" PRId64,
                    module->manifest.entry_count, (int64_t)index);
}

tensor_t module_tensor(const module_t *module, size_t index)
{
    const dev_manifest_entry_t *entry = &module->manifest.entries[index];
    const holding_t *holding = &module->holdings[entry->owner];
    return (tensor_t){.storage = holding->storage,
                      .view = holding->stacked
                                  ? dev_stack_view(&entry->layout, holding->stacked, holding->place)
                                  : dev_manifest_view(&entry->layout)};
}

blob_key_t module_key(const module_t *module, size_t index)
{
    const dev_manifest_entry_t *entry = &module->manifest.entries[index];
    blob_key_t key = {.size = entry->owner == index ? entry->source_bytes : 0};
    memcpy(key.hash, entry->hash, sizeof key.hash);
    return key;
}

dev_text_t module_entry_name(const module_t *module, size_t index)
{
    return dev_text_shown(module->manifest.entries[index].name);
}

const char *module_owner(const module_t *module)
{
    const account_t *account = module->account;
    return account->user ? account->user->name : account->name;
}

dev_status_t module_create(account_t *account, module_t **out_module, dev_error_t *err)
{
    DEV_TRY(account_check(account, RESOURCE_HOST_MEMORY, MODULE_FOOTPRINT, err));
    module_t *module = malloc(sizeof *module);
    if (!module)
        return dev_out_of_memory(err);
    *module = (module_t){.references = 1, .account = account_retain(account)};
    snprintf(module->blob_owner, sizeof module->blob_owner, "%s", module_owner(module));
    recharge(module);
    *out_module = module;
    return DEV_OK;
}

module_t *module_retain(module_t *module)
{
    module->references++;
    return module;
}

void module_release(module_t **module)
{
    module_t *released = *module;
    *module = NULL;
    if (!released || --released->references)
        return;
    for (size_t i = 0; i < released->holding_count; i++)
        storage_release(&released->holdings[i].storage);
    discharge(released);
    dev_manifest_destroy(&released->manifest);
    free(released->holdings);
    free(released->document);
    free(released);
}

static dev_status_t allocate_entry(module_t *module, size_t index, dev_error_t *err)
{
    const dev_manifest_entry_t *entry = &module->manifest.entries[index];
    module->holdings[index] = (holding_t){.storage = NULL};
    if (dev_manifest_is_tied(&module->manifest, index))
        return DEV_OK;
    dev_view_t view = dev_manifest_view(&entry->layout);
    dev_status_t status = storage_create(module->account, dev_view_storage_bytes(&view),
                                         &module->holdings[index].storage, err);
    if (status != DEV_OK)
        dev_error_prefix(err, "\"%s\", %s: ", module_entry_name(module, index).text,
                         dev_layout_text(&entry->layout).text);
    return status;
}

dev_status_t module_allocate(module_t *module, dev_error_t *err)
{
    size_t more = MODULE_FOOTPRINT + module->manifest.footprint - module->footprint;
    if (account_check(module->account, RESOURCE_HOST_MEMORY, more, err) != DEV_OK)
        return dev_error_prefix(err, "the module's names and metadata: ");
    recharge(module);
    size_t count = module->manifest.entry_count;
    if (!DEV_ARRAY_RESERVE(module->holdings, module->holding_capacity, count))
        return dev_out_of_memory(err);
    for (; module->holding_count < count; module->holding_count++)
        DEV_TRY(allocate_entry(module, module->holding_count, err));
    return DEV_OK;
}

void module_publish(module_t *module, const char *owner)
{
    if (module->published)
        return;
    module->published = true;
    account_t *account = account_of_user(module->account->device, owner);
    if (!account)
        return; /* the storages keep the session's account alive, and it rolls up to its user */
    for (size_t i = 0; i < module->holding_count; i++)
        if (module->holdings[i].storage)
            storage_give(module->holdings[i].storage, account);
    discharge(module);
    module->account = account;
    recharge(module);
}

dev_status_t module_document(module_t *module, const account_t *reader, char **out_bytes,
                             size_t *out_size, dev_error_t *err)
{
    if (!module->document)
        DEV_TRY(dev_manifest_pack(&module->manifest, false, &module->document,
                                  &module->document_size, err));
    recharge(module);
    DEV_TRY(account_check(reader, RESOURCE_HOST_MEMORY, module->document_size, err));
    char *copy = malloc(module->document_size + 1);
    if (!copy)
        return dev_out_of_memory(err);
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): packing set it */
    *out_bytes = memcpy(copy, module->document, module->document_size);
    *out_size = module->document_size;
    return DEV_OK;
}
