#include "server/worker/modules/module.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/units.h"

/* Names and shapes take the host's memory, which no quota of the device's counts. */
#define MAX_USER_FOOTPRINT ((size_t)1 << 30)
#define MODULE_FOOTPRINT   4096 /* of one with few entries */

typedef struct ledger {
    char user[MAX_USER_NAME + 1];
    size_t footprint; /* of the modules that the user made, and that still exist */
    LIST_ENTRY(ledger) link;
} ledger_t;

static LIST_HEAD(, ledger) ledgers;

/* NULL if the host is out of memory. */
static ledger_t *ledger_of(const char *user)
{
    ledger_t *ledger;
    LIST_FOREACH (ledger, &ledgers, link)
        if (strcmp(ledger->user, user) == 0)
            return ledger;
    if (!(ledger = calloc(1, sizeof *ledger)))
        return NULL;
    snprintf(ledger->user, sizeof ledger->user, "%s", user);
    LIST_INSERT_HEAD(&ledgers, ledger, link);
    return ledger;
}

static dev_status_t update_ledger(module_t *module, dev_error_t *err)
{
    ledger_t *ledger = module->ledger;
    size_t footprint = MODULE_FOOTPRINT + module->manifest.footprint;
    ledger->footprint += footprint - module->footprint;
    module->footprint = footprint;
    if (ledger->footprint <= MAX_USER_FOOTPRINT)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_LIMIT,
                    "the names, shapes and metadata of %s's modules on %s pass the limit of %s: "
                    "free or drop some modules",
                    ledger->user, module->account->device->name,
                    dev_size_text(MAX_USER_FOOTPRINT).text);
}

const char *module_owner(const module_t *module)
{
    const account_t *account = module->account;
    return account->user ? account->user->name : account->name;
}

dev_status_t module_create(account_t *account, module_t **out_module, dev_error_t *err)
{
    module_t *module = malloc(sizeof *module);
    if (!module)
        return dev_out_of_memory(err);
    *module = (module_t){.references = 1, .account = account_retain(account)};
    snprintf(module->lender, sizeof module->lender, "%s", module_owner(module));
    module->ledger = ledger_of(module->lender);
    dev_status_t status = module->ledger ? update_ledger(module, err) : dev_out_of_memory(err);
    if (status == DEV_OK)
        *out_module = module;
    else
        module_release(&module);
    return status;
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
    for (size_t i = 0; i < released->storage_count; i++)
        storage_release(&released->storages[i]);
    ledger_t *ledger = released->ledger;
    if (ledger && !(ledger->footprint -= released->footprint)) {
        LIST_REMOVE(ledger, link);
        free(ledger);
    }
    account_release(&released->account);
    dev_manifest_destroy(&released->manifest);
    free(released->storages);
    free(released->document);
    free(released);
}

static dev_status_t allocate_entry(module_t *module, size_t index, dev_error_t *err)
{
    const dev_member_t *entry = &module->manifest.entries[index];
    module->storages[index] = NULL;
    if (dev_manifest_is_tied(&module->manifest, index))
        return DEV_OK;
    dev_view_t view = dev_manifest_view(&entry->layout);
    dev_status_t status = storage_create(module->account, dev_view_storage_bytes(&view),
                                         &module->storages[index], err);
    if (status != DEV_OK)
        dev_error_prefix(err,
                         "\"%s\", %s: ", dev_text_printable(entry->name, strlen(entry->name)).text,
                         dev_layout_text(&entry->layout).text);
    return status;
}

dev_status_t module_allocate(module_t *module, dev_error_t *err)
{
    DEV_TRY(update_ledger(module, err));
    size_t count = module->manifest.entry_count;
    if (count > module->storage_capacity) {
        size_t capacity = DEV_MAX(2 * module->storage_capacity, count);
        storage_t **storages = realloc(module->storages, capacity * sizeof *storages);
        if (!storages)
            return dev_out_of_memory(err);
        module->storages = storages;
        module->storage_capacity = capacity;
    }
    for (; module->storage_count < count; module->storage_count++)
        DEV_TRY(allocate_entry(module, module->storage_count, err));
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
    for (size_t i = 0; i < module->storage_count; i++)
        if (module->storages[i])
            storage_give(module->storages[i], account);
    account_release(&module->account);
    module->account = account;
}

dev_status_t module_document(module_t *module, char **out_bytes, size_t *out_size, dev_error_t *err)
{
    if (!module->document)
        dev_manifest_pack(&module->manifest, false, &module->document, &module->document_size, err);
    char *copy = module->document ? malloc(module->document_size + 1) : NULL;
    if (!copy)
        return dev_out_of_memory(err);
    *out_bytes = memcpy(copy, module->document, module->document_size);
    *out_size = module->document_size;
    return DEV_OK;
}
