/* The order in which top_k, route and sample choose: the largest first, and of equals the earlier.
 */
#ifndef DEV_KERNELS_REFERENCE_OPS_RANKING_H
#define DEV_KERNELS_REFERENCE_OPS_RANKING_H

#include <math.h>
#include <stdlib.h>

#include "kernels/reference/reference.h"
#include "proto/ops/defs/sampling.h"

typedef struct {
    int64_t key, index;
} dev_ranked_t;

/* -0 equals 0, and NaN is the largest. */
static inline int64_t dev_rank_key(double value)
{
    int64_t magnitude;
    memcpy(&magnitude, &(double){fabs(value)}, sizeof magnitude);
    return isnan(value) ? INT64_MAX : value < 0 ? -magnitude : magnitude;
}

static inline int dev_rank_compare(const void *first, const void *second)
{
    const dev_ranked_t *a = first, *b = second;
    if (a->key != b->key)
        return a->key > b->key ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static inline void dev_rank(dev_ranked_t *entries, int64_t count)
{
    qsort(entries, count, sizeof *entries, dev_rank_compare);
}

#endif
