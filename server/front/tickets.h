/* Joins the worker that exports a ticket to the one that imports it. The front only passes a
 * channel's descriptors on, and never sees the bytes. */
#ifndef DEV_SERVER_FRONT_TICKETS_H
#define DEV_SERVER_FRONT_TICKETS_H

#include <sys/queue.h>

#include "proto/base/error.h"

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

#endif
