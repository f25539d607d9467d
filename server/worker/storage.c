#include "server/worker/storage.h"

#include <stdlib.h>

dev_status_t storage_create(account_t *account, size_t size, storage_t **out_storage,
                            dev_error_t *err)
{
    device_t *device = account->device;
    DEV_TRY(account_check(account, RESOURCE_MEMORY, size, err));
    storage_t *storage = malloc(sizeof *storage);
    if (!storage)
        return dev_out_of_memory(err);
    void *address = NULL;
    dev_status_t status =
        size ? device->backend->alloc(device->handle, size, &address, err) : DEV_OK;
    if (device_outcome(device, status, err) != DEV_OK) {
        free(storage);
        return status;
    }
    *storage = (storage_t){account_retain(account), address, size, .references = 1};
    account_charge(account, RESOURCE_MEMORY, (int64_t)size);
    *out_storage = storage;
    return DEV_OK;
}

storage_t *storage_retain(storage_t *storage)
{
    storage->references++;
    return storage;
}

void storage_release(storage_t **storage)
{
    storage_t *released = *storage;
    *storage = NULL;
    if (!released || --released->references)
        return;
    device_t *device = released->account->device;
    if (released->size)
        device->backend->free(device->handle, released->address, released->size);
    account_charge(released->account, RESOURCE_MEMORY, -(int64_t)released->size);
    account_release(&released->account);
    marks_destroy(&released->marks);
    free(released);
}

void storage_give_to_user(storage_t *storage)
{
    account_t *session = storage->account;
    if (!session->user)
        return;
    storage->account = account_retain(session->user);
    account_charge(session, RESOURCE_MEMORY, -(int64_t)storage->size);
    account_charge(storage->account, RESOURCE_MEMORY, (int64_t)storage->size);
    account_release(&session);
}

void storage_swap(storage_t *a, storage_t *b)
{
    storage_t old = *a;
    a->address = b->address;
    a->marks = b->marks;
    b->address = old.address;
    b->marks = old.marks;
}

void storage_mark(storage_t *storage, const dev_span_t spans[DEV_SPAN_COUNT], fault_t *fault)
{
    for (int i = 0; i < DEV_SPAN_COUNT; i++)
        marks_set(&storage->marks, spans[i], fault);
}
