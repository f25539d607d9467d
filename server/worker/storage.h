/* A storage is one allocation on the device. Handles and jobs each hold a reference, so freeing a
 * tensor that a view or a running op uses is safe. */
#ifndef DEV_SERVER_WORKER_STORAGE_H
#define DEV_SERVER_WORKER_STORAGE_H

#include "server/worker/device.h"
#include "server/worker/fault.h"

/* Whom memory is charged to. It outlives its storages. */
typedef struct {
    device_t *device;
    uint64_t used, limit; /* limit 0: only the device's */
} account_t;

typedef struct {
    account_t *account;
    char *address; /* NULL if `size` is 0 */
    size_t size;
    size_t references;
    size_t jobs; /* in flight. The bytes and the marks are settled only while there is none */
    marks_t marks;
} storage_t;

dev_status_t storage_create(account_t *account, size_t size, storage_t **out_storage,
                            dev_error_t *err);
storage_t *storage_retain(storage_t *storage);
void storage_release(storage_t **storage);

/* Marks both spans of a tensor with `fault`, or clears them if it is NULL. */
void storage_mark(storage_t *storage, const dev_span_t spans[DEV_SPAN_COUNT], fault_t *fault);

/* What a handle names. One whose making failed has no storage, and its fault for ever. */
typedef struct {
    dev_view_t view;
    storage_t *storage;
    fault_t *fault;
} tensor_t;

#endif
