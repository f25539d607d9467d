/* Where the store's thread serves workers and their connections. */
#ifndef DEV_SERVER_STORE_SERVICE_H
#define DEV_SERVER_STORE_SERVICE_H

#include "server/store/registry.h"

typedef struct peer peer_t;

typedef struct {
    registry_t *registry;
    int poller; /* each of its events for a peer comes with that peer */
    LIST_HEAD(, peer) workers;
} service_t;

/* Takes the socket over. The device's former worker is forgotten. */
void service_add_worker(service_t *service, const char *device, int socket);

/* This may end any peer, so take one event at a time. */
void service_on_input(service_t *service, peer_t *peer);

/* Takes all that the workers have reported so far. */
void service_take_reports(service_t *service);

/* Drops a name on one device, or with "" on all, and tells their workers. */
dev_status_t service_drop(service_t *service, const user_t *user, const char *name,
                          const char *device, dev_error_t *err);

void service_close(service_t *service);

#endif
