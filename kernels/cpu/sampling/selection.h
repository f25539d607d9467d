/* Finds the largest of a list of keys without sorting it. For the files compiled for each kernel
 * set. After an abort these return early, with results that must not be used as indices. */
#ifndef DEV_KERNELS_CPU_SAMPLING_SELECTION_H
#define DEV_KERNELS_CPU_SAMPLING_SELECTION_H

#include "kernels/cpu/elementwise/strip.h"
#include "kernels/cpu/sampling/sampling.h"
#include "kernels/sampling.h"

/* Steps through `count` elements, `n` at a time from `at`, with a checkpoint before each strip. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the names */
#define DEV_FOR_EACH_STRIP(at, n, count)                                                           \
    for (int64_t at = 0, n; (n = DEV_MIN((count)-at, DEV_STRIP)) > 0 && dev_checkpoint(); at += n)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Some of a row's keys, in the row's order. Each array has room for the whole row. */
typedef struct {
    int32_t *keys, *indices;
    int32_t *spare; /* the selection's own */
    int64_t count;
    bool narrowed; /* until then it is the whole row, and `indices` is not filled */
} dev_keys_t;

#define DEV_KEYS_WORDS 3 /* of scratch, for each element */

static inline dev_keys_t dev_keys_in(int32_t *scratch, int64_t count)
{
    const int64_t room = dev_padded_row(count);
    return (dev_keys_t){scratch, scratch + room, scratch + 2 * room, count, false};
}

static inline int32_t dev_keys_index(const dev_keys_t *list, int64_t at)
{
    return list->narrowed ? list->indices[at] : (int32_t)at;
}

static inline int32_t dev_largest_key(const int32_t *keys, int64_t count)
{
    int32_t largest = INT32_MIN;
    for (int64_t i = 0; i < count; i++)
        largest = DEV_MAX(largest, keys[i]);
    return largest;
}

/* Keys are taken, the largest first, until their weights add up to `wanted`. A key weighs what
 * dev_sample_weight() says; or with a rate of 0, it weighs 1. */
typedef struct {
    uint64_t wanted;
    float rate;
    int32_t top;
} dev_quota_t;

/* The last key taken, and with a rate the weight of all that are larger. */
typedef struct {
    int32_t key; /* INT32_MIN if they all weigh too little */
    uint64_t above;
} dev_cutoff_t;

/* dev_sample_weight() of at most a strip. */
#define dev_keys_weigh DEV_ISA_SYMBOL(dev_keys_weigh)
void dev_keys_weigh(const int32_t *keys, int64_t count, float rate, int32_t top, uint64_t *out);

/* Drops most of the keys below the cutoff, if that is cheap. */
#define dev_keys_shortlist DEV_ISA_SYMBOL(dev_keys_shortlist)
void dev_keys_shortlist(dev_keys_t *list, dev_quota_t quota);

#define dev_keys_cutoff DEV_ISA_SYMBOL(dev_keys_cutoff)
dev_cutoff_t dev_keys_cutoff(const dev_keys_t *list, dev_quota_t quota);

/* Drops the keys below `least`. */
#define dev_keys_keep DEV_ISA_SYMBOL(dev_keys_keep)
void dev_keys_keep(dev_keys_t *list, int32_t least);

/* Where a sort would put each of a few keys. It reads and writes up to a multiple of 16. */
#define dev_keys_place DEV_ISA_SYMBOL(dev_keys_place)
void dev_keys_place(const int32_t *keys, int32_t count, int32_t *out_places);

/* Sorts a narrowed list, or a part of one: the largest first, and equal keys as they were. `spare`
 * has room for two words an entry. */
#define dev_keys_sort DEV_ISA_SYMBOL(dev_keys_sort)
void dev_keys_sort(int32_t *keys, int32_t *indices, int64_t count, int32_t *spare);

#define DEV_RANK_WORDS (DEV_KEYS_WORDS + 1)

/* Leaves a sorted list of at least the k largest, with all that equal the last of those. Its
 * scratch has DEV_RANK_WORDS. */
#define dev_keys_rank DEV_ISA_SYMBOL(dev_keys_rank)
void dev_keys_rank(dev_keys_t *list, int64_t k);

#endif
