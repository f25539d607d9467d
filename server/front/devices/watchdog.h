/* Times how long a worker has made no progress while work waits for it.
 *
 * Only time in which the front itself runs counts. So a host that was paused, or a job that was
 * suspended, does not come back to find its workers replaced. */
#ifndef DEV_SERVER_FRONT_DEVICES_WATCHDOG_H
#define DEV_SERVER_FRONT_DEVICES_WATCHDOG_H

#include "proto/base/clock.h"
#include "proto/base/error.h"

/* Zeroed, it has seen nothing. */
typedef struct {
    bool waiting;
    uint64_t progress;
    int64_t checked_ns, stalled_ns;
} watchdog_t;

/* The longest time between two checks. */
static inline int64_t watchdog_interval_ns(int64_t limit_ns)
{
    return DEV_MIN(limit_ns / 4 + 1, DEV_S);
}

/* `progress` is any number that changes as the worker goes on. Returns whether it has stayed the
 * same, with work waiting, for `limit_ns`. */
static inline bool watchdog_check(watchdog_t *watchdog, int64_t now_ns, bool waiting,
                                  uint64_t progress, int64_t limit_ns)
{
    int64_t elapsed_ns = DEV_MIN(now_ns - watchdog->checked_ns, watchdog_interval_ns(limit_ns));
    bool stalled = waiting && watchdog->waiting && progress == watchdog->progress;
    *watchdog =
        (watchdog_t){waiting, progress, now_ns, stalled ? watchdog->stalled_ns + elapsed_ns : 0};
    return watchdog->stalled_ns >= limit_ns;
}

#endif
