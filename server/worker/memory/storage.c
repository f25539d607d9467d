#include "server/worker/memory/storage.h"

#include "server/spares.h"

/* Its own record, the back end's, and room for one mark. */
#define STORAGE_HOST_BYTES 448

static spares_t spare_storages;

/* `sign` is 1, or -1 to give back. */
static void charge(const storage_t *storage, int64_t sign)
{
    account_charge(storage->account, RESOURCE_MEMORY, sign * (int64_t)storage->size);
    account_charge(storage->account, RESOURCE_HOST_MEMORY, sign * STORAGE_HOST_BYTES);
}

static dev_status_t allocate(device_t *device, size_t size, void **out_address, dev_error_t *err)
{
    DEV_TRY(device_claim_memory(device, size, err));
    dev_status_t status = device->backend->alloc(device->handle, size, out_address, err);
    if (device_outcome(device, status, err) != DEV_OK)
        device_release_memory(device, size);
    return status;
}

dev_status_t storage_create(account_t *account, size_t size, storage_t **out_storage,
                            dev_error_t *err)
{
    device_t *device = account->device;
    DEV_TRY(account_check(account, RESOURCE_MEMORY, size, err));
    DEV_TRY(account_check(account, RESOURCE_HOST_MEMORY, STORAGE_HOST_BYTES, err));
    storage_t *storage = spares_take(&spare_storages, sizeof *storage);
    if (!storage)
        return dev_out_of_memory(err);
    void *address = NULL;
    dev_status_t status = size ? allocate(device, size, &address, err) : DEV_OK;
    if (status != DEV_OK) {
        spares_give(&spare_storages, storage);
        return status;
    }
    *storage = (storage_t){account_retain(account), address, size, .references = 1};
    charge(storage, 1);
    *out_storage = storage;
    return DEV_OK;
}

void storage_destroy(storage_t *storage)
{
    device_t *device = storage->account->device;
    if (storage->size)
        device->backend->free(device->handle, storage->address, storage->size);
    device_release_memory(device, storage->size);
    charge(storage, -1);
    account_release(&storage->account);
    marks_destroy(&storage->marks);
    spares_give(&spare_storages, storage);
}

void storage_give(storage_t *storage, account_t *account)
{
    account_t *old = storage->account;
    charge(storage, -1);
    storage->account = account_retain(account);
    charge(storage, 1);
    account_release(&old);
}

void storage_swap(storage_t *a, storage_t *b)
{
    storage_t old = *a;
    a->address = b->address;
    a->size = b->size;
    a->marks = b->marks;
    b->address = old.address;
    b->size = old.size;
    b->marks = old.marks;
}

void storage_mark(storage_t *storage, const dev_operand_t *operand,
                  const dev_span_t spans[DEV_SPAN_COUNT], fault_t *fault)
{
    for (int i = 0; i < DEV_SPAN_COUNT; i++) {
        dev_footprint_t bytes = dev_footprint_of(operand, spans, i);
        if (!bytes.repeats) /* no op writes such a view */
            marks_set(&storage->marks, &bytes, fault);
    }
}

fault_t *storage_fault(const storage_t *storage, const dev_operand_t *operand,
                       const dev_span_t spans[DEV_SPAN_COUNT])
{
    fault_t *earliest = NULL;
    for (int i = 0; i < DEV_SPAN_COUNT && storage->marks.count; i++) {
        dev_footprint_t bytes = dev_footprint_of(operand, spans, i);
        fault_t *fault = marks_find(&storage->marks, &bytes);
        if (fault && (!earliest || fault->command < earliest->command))
            earliest = fault;
    }
    return earliest;
}
