/* Waiting for a moment without sleeping, which saves a wake-up.
 *
 * A spin must yield, or on a small host it starves the very thread that it waits for. But where
 * other work wants the core, a yield gives it a whole time slice, and a sleeper would have been
 * woken sooner. So a yield that takes long ends all spinning for a while. */
#ifndef DEV_PROTO_BASE_SPIN_H
#define DEV_PROTO_BASE_SPIN_H

#include <sched.h>
#include <stdbool.h>

#include "proto/base/clock.h"

#define DEV_SPIN_SLOW_NS      (500 * DEV_US)
#define DEV_SPIN_MOST_REST_NS (200 * DEV_MS)

/* Zeroed, it is ready. */
typedef struct {
    int64_t rest_ns, rest_end_ns;
} dev_spinner_t;

static inline bool dev_spinner_resting(const dev_spinner_t *spinner, int64_t now_ns)
{
    return now_ns < spinner->rest_end_ns;
}

/* Takes the time and returns it. One slow yield costs a short rest; a run of them, longer ones. */
static inline int64_t dev_spinner_yield(dev_spinner_t *spinner, int64_t before_ns)
{
    sched_yield();
    int64_t now_ns = dev_now_ns();
    if (now_ns - before_ns < DEV_SPIN_SLOW_NS)
        return now_ns;
    bool again = before_ns - spinner->rest_end_ns < spinner->rest_ns;
    spinner->rest_ns = again ? 4 * spinner->rest_ns : 2 * DEV_MS;
    if (spinner->rest_ns > DEV_SPIN_MOST_REST_NS)
        spinner->rest_ns = DEV_SPIN_MOST_REST_NS;
    spinner->rest_end_ns = now_ns + spinner->rest_ns;
    return now_ns;
}

#endif
