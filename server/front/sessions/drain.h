/* The time between a signal to stop and the stop, in which clients get the results of the work that
 * they had queued.
 *
 * Sessions go on as usual until their device runs out of work. After that each may still read, and
 * is ended once it starts on anything new or falls quiet. */
#ifndef DEV_SERVER_FRONT_SESSIONS_DRAIN_H
#define DEV_SERVER_FRONT_SESSIONS_DRAIN_H

#include "server/front/sessions/relay.h"

typedef struct {
    int64_t look_ns;
    unsigned idle_looks[MAX_DEVICES]; /* in a row */
    struct {
        uint64_t work, traffic; /* sums of counters, of which only a change matters */
        int64_t moved_ns;       /* 0 until the device has run out of work */
    } sessions[MAX_SESSIONS];
} drain_t;

/* Ends the sessions that are done, with that error. `drain` starts zeroed, and no session may open
 * meanwhile. */
void drain_on_tick(drain_t *drain, relays_t *relays, const supervisor_t *devices,
                   size_t device_count, const dev_error_t *why);

#endif
