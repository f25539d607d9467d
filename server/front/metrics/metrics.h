/* What the daemon tells Prometheus. docs/monitoring.md lists it all. */
#ifndef DEV_SERVER_FRONT_METRICS_METRICS_H
#define DEV_SERVER_FRONT_METRICS_METRICS_H

#include <stdio.h>

#include "server/front/requests.h"

/* NULL if a client could open a session now. */
const char *metrics_why_not_ready(const requests_t *node);

void metrics_write(const requests_t *node, time_t start_time, FILE *to);

/* ---- http.c ---- */

/* The routes of --metrics. They are served on the front's own thread, so an answer from /healthz
 * shows that its loop is turning, and the metrics need no lock.
 *
 * Zeroed, it is closed, and every call but the open does nothing. The fields are private. */
typedef struct {
    struct MHD_Daemon *daemon;
    loop_t *loop;
    const requests_t *node;
    time_t start_time;
} http_t;

/* Listens on HOST:PORT, and logs where. Its events come as WATCH_HTTP. */
dev_status_t http_open(http_t *http, const char *address, loop_t *loop, const requests_t *node,
                       dev_error_t *err);
void http_close(http_t *http);

/* For its events, and for a tick. */
void http_run(http_t *http);

#endif
