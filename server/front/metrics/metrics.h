/* What the daemon tells Prometheus. docs/monitoring.md lists it all. */
#ifndef DEV_SERVER_FRONT_METRICS_METRICS_H
#define DEV_SERVER_FRONT_METRICS_METRICS_H

#include <stdio.h>

#include "server/front/requests.h"

/* NULL if a client could open a session now. */
const char *metrics_why_not_ready(const requests_t *node);

void metrics_write(const requests_t *node, time_t start_time, FILE *to);

#endif
