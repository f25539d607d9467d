/* What the daemon's processes hold, all told. */
#ifndef DEV_TESTS_CHAOS_CENSUS_H
#define DEV_TESTS_CHAOS_CENSUS_H

#include "tests/chaos/node.h"

typedef struct {
    uint64_t sessions, device_bytes;
    uint64_t descriptors, threads, channels;
    uint64_t front_kib, workers_kib; /* resident, but for the pages of files */
} census_t;

/* Drops the published modules, and waits for the daemon to come to rest with nothing in hand.
 * Unless `baseline` is NULL, it reports a daemon that stays above that. */
census_t census_take(pid_t daemon, const census_t *baseline);

#endif
