/* Order statistics of repeated measurements. */
#ifndef DEVCTL_JOB_SAMPLES_H
#define DEVCTL_JOB_SAMPLES_H

#include <stddef.h>

#include "proto/base/clock.h"

typedef struct {
    double least, median, p90, p99, p999, most;
} ctl_spread_t;

/* Sorts the samples, of which there is at least one. */
ctl_spread_t ctl_samples_spread(double *samples, size_t count);

static inline double ctl_us_since(int64_t start_ns)
{
    return (double)(dev_now_ns() - start_ns) / (double)DEV_US;
}

/* Thousands of millions a second. 0 if no time passed, since JSON has no infinity. */
static inline double ctl_giga_rate(double amount, double us)
{
    return us > 0 ? amount / us / 1e3 : 0;
}

#endif
