#ifndef DEV_SERVER_WORKER_MEMORY_HANDLE_TABLE_H
#define DEV_SERVER_WORKER_MEMORY_HANDLE_TABLE_H

#include "server/worker/memory/account.h"

/* A table of pointers by handle, charged as host memory since the client picks the handles.
 * Zeroed, it is empty. */
typedef struct {
    void **slots;
    size_t capacity;
} table_t;

static inline void *table_find(const table_t *table, uint64_t handle)
{
    return handle < table->capacity ? table->slots[handle] : NULL;
}

/* Refuses a handle that is out of range, or in use. `name` is for the message. */
dev_status_t table_check_unused(const table_t *table, const char *name, uint64_t handle,
                                dev_error_t *err);

/* The bytes that a slot for `handle` would add, for the caller to check before it makes one. */
size_t table_growth(const table_t *table, size_t handle);
dev_status_t table_make_slot(table_t *table, account_t *account, size_t handle, dev_error_t *err);
void table_destroy(table_t *table, account_t *account);

#endif
