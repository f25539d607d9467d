#include "server/worker/memory/handle_table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

dev_status_t table_check_unused(const table_t *table, const char *name, uint64_t handle,
                                dev_error_t *err)
{
    if (handle < 1 || handle > DEV_MAX_HANDLE)
        return dev_fail(err, DEV_ERR_HANDLE, "the handle is %" PRIu64 ", but must be from 1 to %u",
                        handle, DEV_MAX_HANDLE);
    if (table_find(table, handle))
        return dev_fail(err, DEV_ERR_HANDLE, "%s %" PRIu64 " is in use", name, handle);
    return DEV_OK;
}

size_t table_growth(const table_t *table, size_t handle)
{
    size_t capacity = DEV_MAX(table->capacity, 64);
    while (capacity <= handle)
        capacity *= 2;
    return (capacity - table->capacity) * sizeof(void *);
}

dev_status_t table_make_slot(table_t *table, account_t *account, size_t handle, dev_error_t *err)
{
    size_t growth = table_growth(table, handle);
    if (!growth)
        return DEV_OK;
    void **slots = realloc(table->slots, table->capacity * sizeof(void *) + growth);
    if (!slots)
        return dev_out_of_memory(err);
    memset(slots + table->capacity, 0, growth);
    *table = (table_t){slots, table->capacity + growth / sizeof(void *)};
    account_charge(account, RESOURCE_HOST_MEMORY, (int64_t)growth);
    return DEV_OK;
}

void table_destroy(table_t *table, account_t *account)
{
    account_charge(account, RESOURCE_HOST_MEMORY, -(int64_t)(table->capacity * sizeof(void *)));
    free(table->slots);
    *table = (table_t){NULL, 0};
}
