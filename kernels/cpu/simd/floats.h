/* Shuffles and functions of vectors of f32, for every kernel set. */
#ifndef DEV_KERNELS_CPU_SIMD_FLOATS_H
#define DEV_KERNELS_CPU_SIMD_FLOATS_H

#include "kernels/cpu/simd/simd.h"

TEMPLATE int64_t float_bytes(dev_dtype_t dtype, int64_t count)
{
    return count * (dtype == DEV_F32 ? 4 : 2);
}

/* Stores the first `count` bytes, if any. It is even. */
TEMPLATE void vec_store_bytes(uint8_t *to, int64_t count, vec_t bytes)
{
    if (count >= VECTOR_BYTES)
        vec_store(to, bytes);
    else if (count > 0)
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512 && !defined(DEV_EMULATED)
        _mm512_mask_storeu_epi8(to, (UINT64_C(1) << count) - 1, (__m512i)bytes);
#elif DEV_ISA_LEVEL == DEV_LEVEL_AVX2 && !defined(DEV_EMULATED)
        vec_store_halves(to, (int32_t)count / 2, bytes);
#else
        memcpy(to, &bytes, count);
#endif
}

#define FOUR_LANES(f, i) f(i), f((i) + 1), f((i) + 2), f((i) + 3)
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4), FOUR_LANES(f, 8), FOUR_LANES(f, 12)
#elif DEV_ISA_LEVEL == DEV_LEVEL_AVX2
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4)
#else
#define EACH_LANE(f) FOUR_LANES(f, 0)
#endif

/* Lane i of the result is lane source(i) of `a` followed by `b`. */
#ifdef __clang__
#define SHUFFLE(a, b, source) __builtin_shufflevector(a, b, EACH_LANE(source))
#else
#define SHUFFLE(a, b, source) __builtin_shuffle(a, b, (ivec_t){EACH_LANE(source)})
#endif

#define SAME(i)     (i)
#define EVEN(i)     (2 * (i))
#define ODD(i)      (2 * (i) + 1)
#define ZIP_LOW(i)  ((i) / 2 + (i) % 2 * LANES)
#define ZIP_HIGH(i) (ZIP_LOW(i) + LANES / 2)

/* Gives each lane i of `vector` that value. Left as a loop, it vectorises. */
#define SET_LANES(vector, value)                                                                   \
    do {                                                                                           \
        float lanes_[LANES];                                                                       \
        _Pragma("GCC unroll 1") for (int i = 0; i < LANES; i++) lanes_[i] = (value);               \
        (vector) = vec_load(lanes_);                                                               \
    } while (0)

TEMPLATE vec_t vec_of(float value)
{
    return vec_splat(dev_f32_bits(value));
}

TEMPLATE vec_t vec_select(ivec_t mask, vec_t yes, vec_t no)
{
    return (vec_t)((mask & (ivec_t)yes) | (~mask & (ivec_t)no));
}

/* Either, if one is NaN. */
TEMPLATE vec_t vec_max(vec_t a, vec_t b)
{
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512
    return _mm512_max_ps(a, b);
#elif DEV_ISA_LEVEL == DEV_LEVEL_AVX2
    return _mm256_max_ps(a, b);
#elif DEV_ISA_LEVEL >= DEV_LEVEL_NEON || defined(DEV_SIMD_NEON)
    return (vec_t)vmaxq_f32((float32x4_t)a, (float32x4_t)b);
#else
    return vec_select(a > b, a, b);
#endif
}

#define ACROSS_8(i) (((i) ^ 8) % LANES)
#define ACROSS_4(i) (((i) ^ 4) % LANES)
#define ACROSS_2(i) ((i) ^ 2)
#define ACROSS_1(i) ((i) ^ 1)

/* The greatest lane, in every lane. */
TEMPLATE vec_t vec_max_of_lanes(vec_t x)
{
    x = vec_max(x, SHUFFLE(x, x, ACROSS_8));
    x = vec_max(x, SHUFFLE(x, x, ACROSS_4));
    x = vec_max(x, SHUFFLE(x, x, ACROSS_2));
    return vec_max(x, SHUFFLE(x, x, ACROSS_1));
}

/* e^x for x ≤ 0, as a power of two; 0 where it would be subnormal. It keeps a NaN. */
TEMPLATE vec_t vec_exp(vec_t x)
{
    const float log2_e = 1.44269504F, adder = 0x1.8p23F + 127;
    const vec_t rounded = vec_fma(x, vec_of(log2_e), vec_of(adder));
    const vec_t f = vec_fma(x, vec_of(log2_e), adder - rounded);
    /* A fit of 2^f for |f| ≤ 1/2, with a relative error of 1e-7. */
    const vec_t p =
        1 + f * (0.693147F +
                 f * (0.24022242F + f * (0.05550734F + f * (0.009671513F + f * 0.0013264727F))));
    return (vec_t)((ivec_t)(p * (vec_t)((uvec_t)rounded << 23)) & ~(x < -86.9F));
}

#endif
