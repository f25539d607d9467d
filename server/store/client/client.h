/* A worker's end of the store: its transfers, and the socket for reports and events.
 *
 * Every call is for the command thread, and only the open and the close block. When `poller` is
 * readable, take every event, then try again whatever had to wait for a transfer. */
#ifndef DEV_SERVER_STORE_CLIENT_CLIENT_H
#define DEV_SERVER_STORE_CLIENT_CLIENT_H

#include "proto/base/clock.h"
#include "server/store/client/transfer.h"
#include "server/store/send_queue.h"

/* A disk that hangs keeps a worker from starting or stopping for no longer than this. */
#define STORE_TIMEOUT_NS (3 * DEV_S)

typedef struct {
    int poller;
    transfers_t transfers;
    send_queue_t reports;
} store_client_t;

/* Takes over the socket that the front sent. */
dev_status_t store_client_open(int socket, store_client_t **out_client, dev_error_t *err);

/* Every transfer has been closed. It waits a little for their last writes. */
void store_client_close(store_client_t **client);

/* False if `poller` has not become readable by the deadline. */
bool store_client_await(const store_client_t *client, int64_t deadline_ns);

/* The next event, in the order of the store's decisions. A false return also resets `poller`. */
bool store_client_next_event(store_client_t *client, store_event_t *out_event);

void store_client_report(store_client_t *client, const report_t *report);

#endif
