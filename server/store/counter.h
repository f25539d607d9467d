/* Where the store's thread serves workers and their lines. */
#ifndef DEV_SERVER_STORE_COUNTER_H
#define DEV_SERVER_STORE_COUNTER_H

#include "server/store/names.h"

typedef struct peer peer_t;

typedef struct {
    names_t *names;
    int poller; /* each of its events for a peer comes with that peer */
    LIST_HEAD(, peer) workers;
    errand_t errand;
    outcome_t outcome;
} counter_t;

/* Takes the socket over. The device's former worker is forgotten. */
void counter_add_worker(counter_t *counter, const char *device, int socket);

/* This may end any peer, so take one event at a time. */
void counter_on_event(counter_t *counter, peer_t *peer);

/* Takes all that the workers have reported so far. */
void counter_catch_up(counter_t *counter);

/* Drops a name on one device, or with "" on all, and tells their workers. */
dev_status_t counter_drop(counter_t *counter, const user_t *user, const char *name,
                          const char *device, dev_error_t *err);

void counter_close(counter_t *counter);

#endif
