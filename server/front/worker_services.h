/* What the front provides to every worker: the store, tickets and the memory budget. */
#ifndef DEV_SERVER_FRONT_WORKER_SERVICES_H
#define DEV_SERVER_FRONT_WORKER_SERVICES_H

#include "server/front/tickets.h"
#include "server/memory_budget.h"
#include "server/options.h"
#include "server/store/store.h"

/* Zeroed, it is closed. */
typedef struct {
    store_t *store;
    tickets_t tickets;
    memory_budget_t *budget; /* with a slot for each device, by its index */
    int budget_fd;
} worker_services_t;

dev_status_t worker_services_open(worker_services_t *services, const options_t *options,
                                  dev_error_t *err);

/* After the workers have gone. */
void worker_services_close(worker_services_t *services);

/* Sends a device's new worker its first message: its status page, and a descriptor for each
 * service. */
dev_status_t worker_services_send(worker_services_t *services, const char *device, int control,
                                  int page_fd, dev_error_t *err);

#endif
