#include "server/front/worker_services.h"

#include <unistd.h>

#include "server/control.h"

_Static_assert(MAX_DEVICES <= MEMORY_BUDGET_SLOTS, "each device has a slot");

dev_status_t worker_services_open(worker_services_t *services, const options_t *options,
                                  dev_error_t *err)
{
    /* A private daemon leaves nothing behind, and keeps no other daemon from its store. */
    store_options_t store = {.state_dir = options->private_daemon ? "" : options->state_dir,
                             .required = options->state_dir_named,
                             .size = options->store_size};
    DEV_TRY(store_open(&store, &services->store, err));
    DEV_TRY(tickets_open(&services->tickets, err));
    services->budget = shared_page_create(sizeof *services->budget, &services->budget_fd, err);
    return services->budget ? DEV_OK : err->status;
}

void worker_services_close(worker_services_t *services)
{
    if (!services->store)
        return;
    tickets_close(&services->tickets);
    if (services->budget)
        close(services->budget_fd);
    shared_page_destroy(services->budget, sizeof *services->budget);
    store_close(&services->store);
}

dev_status_t worker_services_send(worker_services_t *services, const char *device, int control,
                                  int page_fd, dev_error_t *err)
{
    int store, tickets;
    DEV_TRY(tickets_connect(&services->tickets, &tickets, err));
    dev_status_t status = store_connect(services->store, device, &store, err);
    if (status == DEV_OK) {
        const int fds[] = {page_fd, store, tickets, services->budget_fd};
        status = control_send(control, fds, DEV_COUNT(fds), NULL, err);
        close(store);
    }
    close(tickets);
    return status;
}
