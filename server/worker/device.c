#include "server/worker/device.h"

#include <inttypes.h>

#include "proto/base/units.h"

dev_status_t device_check_memory(const device_t *device, uint64_t size, dev_error_t *err)
{
    uint64_t total = device->handle->info.memory_total;
    uint64_t share = device->budget
                         ? memory_budget_share(device->budget, device->page->budget_slot, total)
                         : total;
    uint64_t left = share - DEV_MIN(share, device->memory_used);
    if (size <= left)
        return DEV_OK;
    dev_error_set(err, DEV_ERR_NO_MEMORY,
                  "cannot allocate %s (%" PRIu64 " bytes) on %s: %s of its %s is free",
                  dev_size_text(size).text, size, device->name, dev_size_text(left).text,
                  dev_size_text(share).text);
    if (share < total)
        dev_error_append(err, ", and other CPU devices hold %s of the %s that they all share",
                         dev_size_text(total - share).text, dev_size_text(total).text);
    return dev_error_append(err, "; free some tensors or use smaller ones");
}

static void set_memory_used(device_t *device, uint64_t used)
{
    device->memory_used = used;
    atomic_store_explicit(&device->page->memory_used, used, memory_order_relaxed);
}

/* A claim fails if another device has taken the room since the check. */
dev_status_t device_claim_memory(device_t *device, uint64_t size, dev_error_t *err)
{
    uint64_t used = device->memory_used + size;
    do
        DEV_TRY(device_check_memory(device, size, err));
    while (device->budget && !memory_budget_claim(device->budget, device->page->budget_slot, used,
                                                  device->handle->info.memory_total));
    set_memory_used(device, used);
    return DEV_OK;
}

void device_release_memory(device_t *device, uint64_t size)
{
    set_memory_used(device, device->memory_used - size);
    if (device->budget)
        memory_budget_release(device->budget, device->page->budget_slot, device->memory_used);
}
