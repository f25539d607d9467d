#include "kernels/cpu/sampling/selection.h"

#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX2
#include <immintrin.h>
#endif

#define BLOCK      32 /* keys that are filtered at once */
#define FEW        32 /* keys that are cheaper to compare in pairs than to count into bins */
#define BIN_BITS   11
#define MOST_LANES (1 << 20) /* so that dealing one round is short */
#define MASS_LANES 4096 /* for a quota of weight: enough for a nucleus of several hundred keys */

/* ---- Filtering ---- */

/* A bit for each key of a block that is from `least` to `least` + `span`. */
static inline uint32_t block_within(const int32_t *keys, int32_t least, uint32_t span)
{
    uint32_t mask = 0;
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512
    for (int i = 0; i < BLOCK; i += 16) {
        __m512i offsets = _mm512_sub_epi32(_mm512_loadu_si512(keys + i), _mm512_set1_epi32(least));
        mask |= (uint32_t)_mm512_cmple_epu32_mask(offsets, _mm512_set1_epi32((int)span)) << i;
    }
#elif DEV_ISA_LEVEL == DEV_LEVEL_AVX2
    for (int i = 0; i < BLOCK; i += 8) {
        __m256i offsets = _mm256_sub_epi32(_mm256_loadu_si256((const void *)(keys + i)),
                                           _mm256_set1_epi32(least));
        __m256i within =
            _mm256_cmpeq_epi32(_mm256_min_epu32(offsets, _mm256_set1_epi32((int)span)), offsets);
        mask |= (uint32_t)_mm256_movemask_ps(_mm256_castsi256_ps(within)) << i;
    }
#else
    uint32_t found = 0;
    for (int i = 0; i < BLOCK; i++)
        found += (uint32_t)keys[i] - (uint32_t)least <= span;
    for (int i = 0; found && i < BLOCK; i++)
        mask |= (uint32_t)((uint32_t)keys[i] - (uint32_t)least <= span) << i;
#endif
    return mask;
}

/* Copies the keys from `least` to `most`, perhaps in place, and returns their number. `out_indices`
 * may be NULL. */
DEV_SPECIALIZED int64_t filter(dev_keys_t list, int32_t least, int32_t most, int32_t *out_keys,
                               int32_t *out_indices)
{
    const uint32_t span = (uint32_t)most - (uint32_t)least;
    int64_t kept = 0;
    DEV_FOR_EACH_STRIP (start, n, list.count) {
        for (int64_t at = start, end = start + n; at < end; at += BLOCK) {
            uint32_t mask = end - at >= BLOCK ? block_within(list.keys + at, least, span) : 0;
            for (int64_t i = 0; end - at < BLOCK && i < end - at; i++)
                mask |= (uint32_t)((uint32_t)list.keys[at + i] - (uint32_t)least <= span) << i;
            for (; mask; mask &= mask - 1, kept++) {
                const int64_t from = at + __builtin_ctz(mask);
                out_keys[kept] = list.keys[from];
                if (out_indices)
                    out_indices[kept] = dev_keys_index(&list, from);
            }
        }
    }
    return kept;
}

void dev_keys_keep(dev_keys_t *list, int32_t least)
{
    list->count = filter(*list, least, INT32_MAX, list->keys, list->indices);
    list->narrowed = true;
}

/* ---- The cutoff ---- */

/* In two loops, as the chain of dependent steps in one is too long to keep a core busy. */
void dev_keys_weigh(const int32_t *keys, int64_t count, float rate, int32_t top,
                    uint64_t *restrict out)
{
    uint32_t steps[DEV_STRIP];
    for (int64_t i = 0; i < count; i++)
        steps[i] = dev_sample_steps(rate, top, keys[i]);
    for (int64_t i = 0; i < count; i++)
        out[i] = dev_fixed_exp2(steps[i]);
}

static void fill_bins(const dev_keys_t *list, dev_quota_t quota, int32_t least, int shift,
                      uint64_t *restrict bins)
{
    uint64_t weights[DEV_STRIP];
    uint32_t places[DEV_STRIP];
    DEV_FOR_EACH_STRIP (at, n, list->count) {
        if (quota.rate != 0)
            dev_keys_weigh(list->keys + at, n, quota.rate, quota.top, weights);
        for (int64_t i = 0; i < n; i++)
            places[i] = ((uint32_t)list->keys[at + i] - (uint32_t)least) >> shift;
        for (int64_t i = 0; i < n; i++)
            bins[places[i]] += quota.rate != 0 ? weights[i] : 1;
    }
}

/* A radix selection: sums the weights in bins of keys, and goes on with the bin that meets the
 * quota. Each round settles at least five bits. */
dev_cutoff_t dev_keys_cutoff(const dev_keys_t *list, dev_quota_t quota)
{
    dev_keys_t rest = *list;
    uint64_t above = 0, bins[1 << BIN_BITS];
    while (quota.rate != 0 || rest.count > FEW) {
        int32_t least = INT32_MAX, most = INT32_MIN;
        DEV_FOR_EACH_STRIP (at, n, rest.count)
            for (int64_t i = at; i < at + n; i++) {
                least = DEV_MIN(least, rest.keys[i]);
                most = DEV_MAX(most, rest.keys[i]);
            }
        const uint32_t span = (uint32_t)most - (uint32_t)least;
        const int bits = DEV_MIN(63 - __builtin_clzll(rest.count | FEW), BIN_BITS);
        const int shift = DEV_MAX(32 - __builtin_clz(span | 1) - bits, 0);
        int64_t bin = span >> shift;
        memset(bins, 0, (bin + 1) * sizeof *bins);
        fill_bins(&rest, quota, least, shift, bins);
        while (bin >= 0 && above + bins[bin] < quota.wanted)
            above += bins[bin--];
        if (bin < 0)
            return (dev_cutoff_t){INT32_MIN, above};
        const int64_t first = least + (bin << shift), last = first + (INT64_C(1) << shift) - 1;
        if (shift == 0)
            return (dev_cutoff_t){(int32_t)first, above};
        rest.count = filter(rest, (int32_t)first, (int32_t)DEV_MIN(last, most), rest.spare, NULL);
        rest.keys = rest.spare;
    }
    int32_t places[FEW], key = INT32_MIN;
    dev_keys_place(rest.keys, (int32_t)rest.count, places);
    for (int64_t i = 0; i < rest.count; i++)
        key = DEV_MAX(key,
                      places[i] == (int32_t)(quota.wanted - above - 1) ? rest.keys[i] : INT32_MIN);
    return (dev_cutoff_t){key, 0};
}

/* Deals the keys into lanes and takes each lane's largest. The cutoff among those is no higher than
 * the true one, and with a few lanes for each key that is wanted, it is close. */
void dev_keys_shortlist(dev_keys_t *list, dev_quota_t quota)
{
    const int64_t lanes =
        quota.rate == 0 ? dev_round_up(2 * (int64_t)quota.wanted, 16) : MASS_LANES;
    if (2 * lanes > list->count || lanes > MOST_LANES)
        return;
    int32_t *restrict largest = list->spare;
    memcpy(largest, list->keys, lanes * sizeof *largest);
    for (int64_t at = lanes; at < list->count && dev_checkpoint(); at += lanes)
        for (int64_t i = 0, n = DEV_MIN(lanes, list->count - at); i < n; i++)
            largest[i] = DEV_MAX(largest[i], list->keys[at + i]);
    const dev_keys_t leaders = {.keys = largest, .spare = largest, .count = lanes};
    const int32_t least = dev_keys_cutoff(&leaders, quota).key;
    if (least > INT32_MIN)
        dev_keys_keep(list, least);
}

void dev_keys_rank(dev_keys_t *list, int64_t k)
{
    const dev_quota_t quota = {.wanted = k};
    dev_keys_shortlist(list, quota);
    if (list->count > 2 * k + FEW)
        dev_keys_keep(list, dev_keys_cutoff(list, quota).key);
    if (!list->narrowed)
        DEV_FOR_EACH_STRIP (at, n, list->count)
            for (int64_t i = at; i < at + n; i++)
                list->indices[i] = (int32_t)i;
    list->narrowed = true;
    dev_keys_sort(list->keys, list->indices, list->count, list->spare);
}
