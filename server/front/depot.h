/* What the workers share through the front: the store, and tickets. It also sends the answers
 * to requests about modules, which wait for the store's thread while the front goes on. */
#ifndef DEV_SERVER_FRONT_DEPOT_H
#define DEV_SERVER_FRONT_DEPOT_H

#include "proto/message.h"
#include "server/front/tickets.h"
#include "server/options.h"
#include "server/store/store.h"

#define DEPOT_FDS 2 /* for each worker */

/* A request that waits for the store. */
typedef struct {
    store_request_t request;
    dev_address_t address;
    dev_envelope_t envelope;
    char answer[DEV_MAX_BODY];
} depot_question_t;

/* Zeroed, it is closed. */
typedef struct {
    store_t *store;
    int poller;     /* watch it for input */
    size_t waiting; /* questions */

    /* The rest is private. */
    void *router;
    tickets_t tickets;
} depot_t;

dev_status_t depot_open(depot_t *depot, const options_t *options, void *router, dev_error_t *err);

/* After the workers have gone. It does not use the router. */
void depot_close(depot_t *depot);

void depot_on_input(depot_t *depot);

/* Makes the sockets for a device's next worker. The caller sends them, then closes them. */
dev_status_t depot_connect(depot_t *depot, const char *device, int out_fds[DEPOT_FDS],
                           dev_error_t *err);

#endif
