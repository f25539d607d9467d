/* A prober is a process that runs one back end's probe, and ends. The front sends it a page over
 * the control socket, and reads that page once the prober has ended or has run out of time. */
#ifndef DEV_SERVER_PROBER_H
#define DEV_SERVER_PROBER_H

#include "server/backends/common/probe.h"

#define PROBER_FLAG "--probe"

typedef struct {
    probe_report_t report;
    bool finished; /* the exit status cannot say so: a vendor's library may call exit(0) */
} prober_page_t;

/* Returns only if it was not started by the front. */
int prober_main(const char *kind);

#endif
