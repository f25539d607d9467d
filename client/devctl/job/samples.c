#include "client/devctl/job/samples.h"

#include <stdlib.h>

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

ctl_spread_t ctl_samples_spread(double *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, compare);
    return (ctl_spread_t){
        .least = samples[0],
        .median = (samples[(count - 1) / 2] + samples[count / 2]) / 2,
        .p90 = samples[(count * 9 + 9) / 10 - 1],
        .p99 = samples[(count * 99 + 99) / 100 - 1],
        .p999 = samples[(count * 999 + 999) / 1000 - 1],
        .most = samples[count - 1],
    };
}
