/* The arithmetic of `sample`, which every device must match bit for bit. docs/sampling.md puts the
 * steps in order. Like formats.h, the file is both C and C++.
 *
 * A token costs one f32 subtraction and at most two multiplications, each rounded to nearest even.
 * Every product goes straight into an integer, so none can be fused with a sum, and no result
 * depends on whether subnormals are flushed. The rest is integers, which sum in any order. */
#ifndef DEV_KERNELS_SAMPLING_H
#define DEV_KERNELS_SAMPLING_H

#include "kernels/formats.h"

/* ---- Keys: integers that order as floats do. -0 equals 0, and every NaN is the largest. ---- */

#define DEV_KEY_NAN       ((int32_t)DEV_F32_NAN)
#define DEV_KEY_MINUS_INF (-(int32_t)DEV_F32_INF)

DEV_FORMAT_FN int32_t dev_key_of(float value)
{
    int32_t bits = (int32_t)dev_f32_bits(value), magnitude = bits & INT32_MAX;
    int32_t key = bits < 0 ? -magnitude : magnitude;
    return magnitude > (int32_t)DEV_F32_INF ? DEV_KEY_NAN : key;
}

DEV_FORMAT_FN float dev_key_value(int32_t key)
{
    return dev_f32_from_bits(key < 0 ? 0x80000000U - (uint32_t)key : (uint32_t)key);
}

/* Whether a row whose largest key is `top` has a token to give. */
DEV_FORMAT_FN bool dev_sample_is_possible(int32_t top)
{
    return top != DEV_KEY_NAN && top > DEV_KEY_MINUS_INF;
}

/* ---- The parameters, which the host prepares ---- */

typedef struct {
    float penalty, inverse_penalty;
    float rate;     /* 65,536ths of a halving of the weight, for each unit of logit; 0: greedy */
    uint64_t top_p; /* in units of 2^-64 */
    bool has_top_p;
} dev_sampler_t;

/* The parameters are rounded to f32 first, so that they mean the same from C and from Python. */
static inline dev_sampler_t dev_sampler(float temperature, float top_p, float penalty)
{
    const double log2_e = 1.4426950408889634, coldest = 0x1p-60;
    const double divisor = temperature < coldest ? coldest : temperature;
    dev_sampler_t sampler = {penalty, 1 / penalty,
                             temperature > 0 ? (float)(65536 * log2_e / divisor) : 0,
                             top_p < 1 ? (uint64_t)(top_p * 0x1p64) : 0, top_p < 1};
    return sampler;
}

/* ---- A token ---- */

/* Its key, after the penalty. A logit below 2^-100 is left alone, lest it become subnormal. */
DEV_FORMAT_FN int32_t dev_sample_key(dev_sampler_t sampler, float logit, bool seen)
{
    float penalized = logit * (logit < 0 ? sampler.penalty : sampler.inverse_penalty);
    bool applies = seen & (__builtin_fabsf(logit) >= 0x1p-100F);
    return dev_key_of(applies ? penalized : logit);
}

/* 2^(40 - steps / 65536), rounded down after a relative error below 2^-15. The fraction's part is
 * 1 - f·g(f), where g is a cubic whose coefficients are scaled so that each product fits 32 bits.
 */
DEV_FORMAT_FN uint64_t dev_fixed_exp2(uint32_t steps)
{
    uint32_t f = steps & 0xFFFF, g = 57544;
    g = 55849 - (f * g >> 19);
    g = 62770 - (f * g >> 18);
    g = 45419 - (f * g >> 18);
    return (uint64_t)(0x80000000U - (f * g >> 1)) << 9 >> (steps >> 16);
}

/* How far it is below `top`, the row's largest key, which may be that of +Inf. */
DEV_FORMAT_FN uint32_t dev_sample_steps(float rate, int32_t top, int32_t key)
{
    const float vanishes = 41 << 16;
    float steps = (dev_key_value(top) - dev_key_value(key)) * rate;
    steps = steps < vanishes ? steps : vanishes;
    return key == top ? 0 : (uint32_t)(int32_t)steps;
}

DEV_FORMAT_FN uint64_t dev_sample_weight(float rate, int32_t top, int32_t key)
{
    return dev_fixed_exp2(dev_sample_steps(rate, top, key));
}

/* ---- A row ---- */

/* total · fraction / 2^64, rounded down. */
DEV_FORMAT_FN uint64_t dev_fraction_of(uint64_t total, uint64_t fraction)
{
    return (uint64_t)(__extension__(unsigned __int128) total * fraction >> 64);
}

/* Top-p keeps tokens, the likeliest first, until their weights add up to this. */
DEV_FORMAT_FN uint64_t dev_sample_nucleus(dev_sampler_t sampler, uint64_t total)
{
    uint64_t nucleus = dev_fraction_of(total, sampler.top_p);
    return nucleus ? nucleus : 1;
}

/* A number below `total`, from output number `seed` of SplitMix64. The token drawn is the first at
 * which the running sum of the kept weights, in the row's order, exceeds it. */
DEV_FORMAT_FN uint64_t dev_sample_draw(uint64_t seed, uint64_t total)
{
    uint64_t bits = (seed + 1) * UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return dev_fraction_of(total, bits ^ bits >> 31);
}

#endif
