/* A worker's open device. */
#ifndef DEV_SERVER_WORKER_DEVICE_H
#define DEV_SERVER_WORKER_DEVICE_H

#include "server/control.h"
#include "server/memory_budget.h"
#include "server/worker/exec/tuning.h"

typedef struct {
    const char *name;
    const backend_t *backend;
    backend_device_t *handle;
    status_page_t *page;
    int store_socket, ticket_socket; /* to the front, for the commands that use them; or -1 */
    uint64_t memory_used;
    memory_budget_t *budget; /* NULL if it shares its memory with no other device */
    tuning_t tuning;
} device_t;

/* Counts that much more memory as used, if the device has it free. */
dev_status_t device_claim_memory(device_t *device, uint64_t size, dev_error_t *err);
void device_release_memory(device_t *device, uint64_t size);

/* The same check, which counts nothing. */
dev_status_t device_check_memory(const device_t *device, uint64_t size, dev_error_t *err);

/* Leaves the error for the front, and ends the process without calling the back end again. */
_Noreturn void device_give_up(device_t *device, const dev_error_t *err);

/* Passes on the status of a call to the back end, unless it says that the device is lost. */
static inline dev_status_t device_outcome(device_t *device, dev_status_t status,
                                          const dev_error_t *err)
{
    if (status == DEV_ERR_DEVICE_LOST)
        device_give_up(device, err);
    return status;
}

#endif
