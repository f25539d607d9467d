/* Keeps one device's worker alive: starts it, watches it, and replaces it when it fails. */
#ifndef DEV_SERVER_FRONT_DEVICES_SUPERVISOR_H
#define DEV_SERVER_FRONT_DEVICES_SUPERVISOR_H

#include <sys/queue.h>

#include "proto/transport/channel.h"
#include "server/control.h"
#include "server/front/devices/selection.h"
#include "server/front/devices/watchdog.h"
#include "server/front/loop.h"
#include "server/front/worker_services.h"

typedef enum {
    WORKER_ABSENT, /* waiting out the back-off */
    WORKER_STARTING,
    WORKER_READY,
    WORKER_DYING, /* killed, and not yet reaped: its successor would find the device taken */
} worker_state_t;

typedef struct {
    device_name_t name;
    worker_state_t state;
    backend_info_t info; /* from the latest worker that became ready */
    dev_error_t fault;   /* why the latest one ended; DEV_OK if none has */
    bool lost_in_trial;  /* a fast path ended it, and the next will do without that */
    uint64_t sessions;   /* kept by the relays */

    /* The rest is private. */
    const options_t *options;
    loop_t *loop;
    worker_services_t *services;
    size_t index;
    pid_t pid;
    int control;
    int poller; /* a ready worker's own, which is readable while any event waits for it */
    watchdog_t watchdog;
    STAILQ_HEAD(, handover) handovers;
    size_t handover_count;
    status_page_t *page;
    int64_t since_ns, restart_ns; /* when it entered this state; when to leave WORKER_ABSENT */
    unsigned failures;            /* in a row */
    uint64_t restarts;
    dev_device_info_t earlier; /* for its totals, of the workers before this one */
    crash_guard_t crash_guard;
} supervisor_t;

/* Starts the first worker. Its events come as WATCH_WORKER with `index`. */
dev_status_t supervisor_open(supervisor_t *supervisor, const device_name_t *name,
                             const options_t *options, loop_t *loop, worker_services_t *services,
                             size_t index, dev_error_t *err);

/* Asks the worker to finish its op and stop; then waits for it, and kills it at the deadline. */
void supervisor_dismiss(supervisor_t *supervisor);
void supervisor_close(supervisor_t *supervisor, int64_t deadline_ns);

/* For the control socket's input. */
void supervisor_on_input(supervisor_t *supervisor);

/* For SIGCHLD, and for a tick. Each returns true if the worker has just been lost, and its sessions
 * with it; `fault` then says why. */
bool supervisor_on_child(supervisor_t *supervisor);
bool supervisor_on_tick(supervisor_t *supervisor);

/* Opens a session on a ready worker. The caller destroys *out_channel to end it. */
dev_status_t supervisor_connect(supervisor_t *supervisor, const admission_t *admission,
                                dev_channel_t **out_channel, dev_error_t *err);

/* Tells the worker that a session's role or limits have changed. */
dev_status_t supervisor_update(supervisor_t *supervisor, const admission_t *admission,
                               dev_error_t *err);

/* What a session has used: zeros until the worker has it. Valid until the next event. */
const usage_t *supervisor_usage(const supervisor_t *supervisor, const admission_t *admission);

/* The status page of a ready worker, valid until the next event. */
dev_status_t supervisor_page(const supervisor_t *supervisor, const status_page_t **out_page,
                             dev_error_t *err);

/* The strings point into the supervisor. */
dev_device_info_t supervisor_describe(const supervisor_t *supervisor);

#endif
