#include "server/worker/storage.h"

#include <stdlib.h>

#include "proto/units.h"

static dev_status_t check_room(const account_t *account, size_t size, dev_error_t *err)
{
    const device_t *device = account->device;
    uint64_t total = device->handle->info.memory_total;
    if (size > total - device->memory_used)
        return dev_fail(err, DEV_ERR_NO_MEMORY,
                        "cannot allocate %s (%zu bytes) on %s: %s of its %s is free; free some "
                        "tensors or use smaller ones",
                        dev_size_text(size).text, size, device->name,
                        dev_size_text(total - device->memory_used).text, dev_size_text(total).text);
    if (account->limit && size > account->limit - account->used)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "cannot allocate %s (%zu bytes) on %s: the session holds %s, and devd's "
                        "--session-memory is %s",
                        dev_size_text(size).text, size, device->name,
                        dev_size_text(account->used).text, dev_size_text(account->limit).text);
    return DEV_OK;
}

/* A negative `bytes` gives memory back. */
static void charge(account_t *account, int64_t bytes)
{
    device_t *device = account->device;
    account->used += (uint64_t)bytes;
    device->memory_used += (uint64_t)bytes;
    atomic_store_explicit(&device->page->memory_used, device->memory_used, memory_order_relaxed);
}

dev_status_t storage_create(account_t *account, size_t size, storage_t **out_storage,
                            dev_error_t *err)
{
    device_t *device = account->device;
    DEV_TRY(check_room(account, size, err));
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
    *storage = (storage_t){account, address, size, .references = 1};
    charge(account, (int64_t)size);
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
    charge(released->account, -(int64_t)released->size);
    marks_destroy(&released->marks);
    free(released);
}

void storage_mark(storage_t *storage, const dev_span_t spans[DEV_SPAN_COUNT], fault_t *fault)
{
    for (int i = 0; i < DEV_SPAN_COUNT; i++)
        marks_set(&storage->marks, spans[i], fault);
}
