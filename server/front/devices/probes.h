/* Runs the back ends' probes, side by side, each in a process of its own and with a time limit.
 * Nothing here blocks, and nothing that a vendor's library does can harm the front. */
#ifndef DEV_SERVER_FRONT_DEVICES_PROBES_H
#define DEV_SERVER_FRONT_DEVICES_PROBES_H

#include <sys/types.h>

#include "server/backends/backend.h"
#include "server/control.h"
#include "server/front/loop.h"

#define PROBES_MAX 8 /* kinds of accelerator */

typedef enum {
    PROBE_ABSENT,  /* neither a card nor its software */
    PROBE_NO_CARD, /* some of the software, and no card's device files */
    PROBE_BROKEN,  /* a card's device files, and no device */
    PROBE_READY,
} probe_verdict_t;

typedef struct {
    const backend_t *backend;
    probe_verdict_t verdict;
    probe_report_t report; /* all printable; it has devices or else a failure */

    /* The rest is private. */
    prober_page_t *page; /* while it runs */
    pid_t pid;           /* until it is reaped */
    int64_t started_ns, fresh_until_ns;
} probe_t;

typedef struct {
    loop_t *loop;
    int64_t limit_ns;
    probe_t all[PROBES_MAX]; /* in the order of backend_list */
    size_t count;
} probes_t;

/* `probes` is all zeros. Starts nothing. */
void probes_open(probes_t *probes, loop_t *loop, int64_t limit_ns);
void probes_close(probes_t *probes);

/* NULL for a back end that has no probe. */
probe_t *probes_find(probes_t *probes, const backend_t *backend);

/* Starts one probe, or all for NULL, unless it is running or has only just ended. */
void probes_start(probes_t *probes, const backend_t *backend);
bool probes_running(const probes_t *probes);

/* Gives each probe that is still running a verdict and a report from how far it has come. */
void probes_peek(probes_t *probes);

/* For SIGCHLD, and for a tick. */
void probes_on_child(probes_t *probes);
void probes_on_tick(probes_t *probes);

#endif
