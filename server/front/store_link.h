/* What the workers share through the front: the store, tickets and the memory budget. It also sends
 * the answers to requests about modules, which wait for the store's thread while the front goes on.
 */
#ifndef DEV_SERVER_FRONT_STORE_LINK_H
#define DEV_SERVER_FRONT_STORE_LINK_H

#include "proto/transport/message.h"
#include "server/front/tickets.h"
#include "server/memory_budget.h"
#include "server/options.h"
#include "server/store/store.h"

#define STORE_LINK_FDS 3 /* for each worker */

/* A request that waits for the store. */
typedef struct {
    store_request_t request;
    dev_address_t address;
    dev_envelope_t envelope;
    char answer[DEV_MAX_BODY];
} store_link_question_t;

/* Zeroed, it is closed. */
typedef struct {
    store_t *store;
    memory_budget_t *budget; /* with a slot for each device, by its index */
    int poller;              /* watch it for input */
    size_t waiting;          /* questions */

    /* The rest is private. */
    void *router;
    int budget_fd;
    tickets_t tickets;
} store_link_t;

dev_status_t store_link_open(store_link_t *store_link, const options_t *options, void *router,
                             dev_error_t *err);

/* After the workers have gone. It does not use the router. */
void store_link_close(store_link_t *store_link);

void store_link_on_input(store_link_t *store_link);

/* Makes the descriptors for a device's next worker. The caller sends them, then closes them. */
dev_status_t store_link_connect(store_link_t *store_link, const char *device,
                                int out_fds[STORE_LINK_FDS], dev_error_t *err);

#endif
