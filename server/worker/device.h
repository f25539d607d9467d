/* A worker's open device. */
#ifndef DEV_SERVER_WORKER_DEVICE_H
#define DEV_SERVER_WORKER_DEVICE_H

#include "server/control.h"
#include "server/worker/tuning.h"

typedef struct {
    const char *name;
    const backend_t *backend;
    backend_device_t *handle;
    status_page_t *page;
    int store_socket, ticket_socket; /* to the front, for the parts that use them; or -1 */
    uint64_t memory_used;
    tuning_t tuning;
} device_t;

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
