/* Ranges and errors of groups. Each block is first reduced to one vector. Those of many groups are
 * then folded together, which costs far less than reducing each vector on its own. */
#ifndef DEV_KERNELS_CPU_QUANTIZE_MEASURE_H
#define DEV_KERNELS_CPU_QUANTIZE_MEASURE_H

#include "kernels/cpu/quantize/parts.h"
#include "kernels/scale_search.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

/* Which values an extreme is taken over. */
typedef enum { MAGNITUDES, ABOVE, BELOW } side_t;

/* Every vector unit can compare signed words. */
DEV_SPECIALIZED ivec_t max_words(ivec_t a, ivec_t b)
{
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512
    return (ivec_t)_mm512_max_epi32((__m512i)a, (__m512i)b);
#elif DEV_ISA_LEVEL == DEV_LEVEL_AVX2
    return (ivec_t)_mm256_max_epi32((__m256i)a, (__m256i)b);
#elif defined(__aarch64__)
    return (ivec_t)vmaxq_s32((int32x4_t)a, (int32x4_t)b);
#else
    return (ivec_t)vec_select(a > b, (vec_t)a, (vec_t)b);
#endif
}

/* The largest magnitudes in each lane of a block. A value of the other side counts as negative. */
DEV_SPECIALIZED ivec_t block_extremes(side_t side, const float *values)
{
    ivec_t extremes = {0};
    for (int64_t i = 0; i < BLOCK; i += LANES) {
        const uvec_t bits = (uvec_t)vec_load(values + i);
        const ivec_t magnitudes = (ivec_t)(side == ABOVE   ? bits
                                           : side == BELOW ? bits ^ ~DEV_F32_MAGNITUDE
                                                           : bits & DEV_F32_MAGNITUDE);
        extremes = i == 0 && side == MAGNITUDES ? magnitudes : max_words(extremes, magnitudes);
    }
    return extremes;
}

/* If so, the largest magnitude can stand for both ends of a range. */
static inline bool is_symmetric(const dev_quantization_t *type)
{
    return type->element != DEV_ELEMENT_UINT4 && !type->zero_points;
}

/* A vector for each block of a strip, and room for one more. */
typedef struct {
    alignas(64) uint32_t at[(STRIP_BLOCKS + 1) * LANES];
} partials_t;

/* Leaves the maximum or the sum of each group of that size at the start, in whole vectors. */
DEV_SPECIALIZED void fold(bool sums, partials_t *lanes, int64_t blocks, int64_t size)
{
#ifdef __clang_analyzer__ /* it does not see that a word is left for each group */
    *lanes = (partials_t){0};
#endif
    for (int64_t vectors = blocks, left = size / BLOCK * LANES; left > 1; left /= 2) {
        vec_store(lanes->at + vectors * LANES, (vec_t){0});
        vectors = (vectors + 1) / 2;
        for (int64_t v = 0; v < vectors; v++) {
            const uvec_t a = (uvec_t)vec_load(lanes->at + 2 * v * LANES);
            const uvec_t b = (uvec_t)vec_load(lanes->at + (2 * v + 1) * LANES);
            const uvec_t even = SHUFFLE(a, b, EVEN), odd = SHUFFLE(a, b, ODD);
            vec_store(lanes->at + v * LANES,
                      (vec_t)(sums ? even + odd : (uvec_t)max_words((ivec_t)even, (ivec_t)odd)));
        }
    }
}

/* Of each group of that size, as f32 bits. */
DEV_SPECIALIZED void find_extremes(side_t side, const float *values, int64_t blocks, int64_t size,
                                   partials_t *out)
{
    for (int64_t block = 0; block < blocks; block++)
        vec_store(out->at + block * LANES, (vec_t)block_extremes(side, values + block * BLOCK));
    fold(false, out, blocks, size);
}

/* Its lanes sum to the block's error. */
DEV_SPECIALIZED uvec_t block_errors(dev_element_t element, dev_trial_t trial,
                                    const float *restrict values)
{
    alignas(64) uint32_t errors[BLOCK];
    KEEP_LOOP
    for (int i = 0; i < BLOCK; i++)
        errors[i] = dev_search_error(element, trial, values[i]);
    uvec_t sum = {0};
    for (int64_t i = 0; i < BLOCK; i += LANES)
        sum += (uvec_t)vec_load(errors + i);
    return sum;
}

/* A strip's groups. Past its last, up to a whole vector of them, they are as if of zeros. */
typedef struct {
    int64_t count, blocks;
    partials_t above, below;
} groups_t;

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the name */
#define FOR_EACH_GROUP(i, groups)                                                                  \
    for (int64_t i = 0, end_ = ((groups)->count + LANES - 1) & -LANES; i < end_; i++)
/* NOLINTEND(bugprone-macro-parentheses) */

DEV_SPECIALIZED void find_ranges(dev_quantization_t type, const float *values, int64_t count,
                                 groups_t *out)
{
    const bool symmetric = is_symmetric(&type);
    out->count = count;
    out->blocks = count * (type.group / BLOCK);
    find_extremes(symmetric ? MAGNITUDES : ABOVE, values, out->blocks, type.group, &out->above);
    if (!symmetric)
        find_extremes(BELOW, values, out->blocks, type.group, &out->below);
}

DEV_SPECIALIZED dev_range_t range_at(dev_quantization_t type, const groups_t *groups, int64_t i)
{
    return (dev_range_t){groups->above.at[i], is_symmetric(&type) ? 0 : groups->below.at[i]};
}

typedef struct {
    alignas(64) float scales[STRIP_BLOCKS];
    alignas(64) int32_t zero_points[STRIP_BLOCKS];
} choices_t;

DEV_SPECIALIZED void store_where(ivec_t mask, vec_t value, void *to)
{
    vec_store(to, vec_select(mask, value, vec_load(to)));
}

DEV_SPECIALIZED void measure(dev_quantization_t type, const float *values, const groups_t *groups,
                             const choices_t *candidates, partials_t *restrict out_errors)
{
    const int shift = __builtin_ctz(type.group / BLOCK);
    float inverses[STRIP_BLOCKS], weights[STRIP_BLOCKS], least[STRIP_BLOCKS], most[STRIP_BLOCKS];
    FOR_EACH_GROUP (i, groups) {
        const dev_group_t candidate = {candidates->scales[i], candidates->zero_points[i]};
        const dev_trial_t trial = dev_search_trial(type, range_at(type, groups, i), candidate);
        inverses[i] = trial.inverse;
        weights[i] = trial.weight;
        least[i] = trial.least;
        most[i] = trial.most;
    }
    for (int64_t block = 0; block < groups->blocks; block++) {
        const int64_t i = block >> shift, limits = type.zero_points ? i : 0;
        const dev_trial_t trial = {inverses[i], weights[i], least[limits], most[limits]};
        vec_store(out_errors->at + block * LANES,
                  (vec_t)block_errors(type.element, trial, values + block * BLOCK));
    }
    fold(true, out_errors, groups->blocks, type.group);
}

/* Given the plain rule's choices, replaces those of the groups that the search applies to. */
DEV_SPECIALIZED void search_groups(dev_quantization_t type, const float *values,
                                   const groups_t *groups, choices_t *restrict chosen)
{
    partials_t least, errors;
    measure(type, values, groups, chosen, &least);
    FOR_EACH_GROUP (i, groups)
        least.at[i] &= -(uint32_t)dev_search_applies(type, range_at(type, groups, i));
    for (int number = 1; number < dev_search_count(type); number++) {
        const uint32_t handicap = (uint32_t)dev_search_handicap(number, type.group);
        choices_t candidates;
        FOR_EACH_GROUP (i, groups) {
            const dev_group_t candidate = dev_search_other(type, range_at(type, groups, i), number);
            candidates.scales[i] = candidate.scale;
            candidates.zero_points[i] = candidate.zero_point;
        }
        measure(type, values, groups, &candidates, &errors);
        for (int64_t i = 0; i < groups->count; i += LANES) {
            const uvec_t error = (uvec_t)vec_load(errors.at + i) + handicap;
            const ivec_t wins = error < (uvec_t)vec_load(least.at + i);
            store_where(wins, (vec_t)error, least.at + i);
            store_where(wins, vec_load(candidates.scales + i), chosen->scales + i);
            store_where(wins, vec_load(candidates.zero_points + i), chosen->zero_points + i);
        }
    }
}

#endif
