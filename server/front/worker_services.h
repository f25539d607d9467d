/* What the front provides to every worker: the store, tickets and the memory budget. */
#ifndef DEV_SERVER_FRONT_WORKER_SERVICES_H
#define DEV_SERVER_FRONT_WORKER_SERVICES_H

#include <sys/queue.h>

#include "server/memory_budget.h"
#include "server/options.h"
#include "server/store/store.h"

/* ---- tickets.c ---- */

/* Joins the worker that exports a ticket to the one that imports it. The front only passes a
 * channel's descriptors on, and never sees the bytes. */
typedef struct {
    int poller;                            /* readable when there is something to do */
    LIST_HEAD(, ticket_holder) holders[3]; /* private */
} tickets_t;

/* Close it even after a failure. */
dev_status_t tickets_open(tickets_t *tickets, dev_error_t *err);
void tickets_close(tickets_t *tickets);

/* Makes the socket for a new worker. The caller sends it, then closes it. */
dev_status_t tickets_connect(tickets_t *tickets, int *out_socket, dev_error_t *err);

void tickets_on_input(tickets_t *tickets);

/* ---- All three ---- */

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
