/* What attention needs of vectors, beyond matmul's. */
#ifndef DEV_KERNELS_CPU_ATTENTION_VECTORS_H
#define DEV_KERNELS_CPU_ATTENTION_VECTORS_H

#include <float.h>
#include <math.h>
#include <stdalign.h>

#include "kernels/cpu/simd/simd.h"

#define HAS_BF16_PAIRS   (DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16)
#define HAS_32_REGISTERS (MICRO_VECTORS == 4)

#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512
#define EACH_LANE(step, first)                                                                     \
    FOUR_LANES(step, first, 0), FOUR_LANES(step, first, 4), FOUR_LANES(step, first, 8),            \
        FOUR_LANES(step, first, 12)
#elif DEV_ISA_LEVEL == DEV_LEVEL_AVX2
#define EACH_LANE(step, first) FOUR_LANES(step, first, 0), FOUR_LANES(step, first, 4)
#else
#define EACH_LANE(step, first) FOUR_LANES(step, first, 0)
#endif
#define FOUR_LANES(step, first, i)                                                                 \
    (first) + (step) * (i), (first) + (step) * ((i) + 1), (first) + (step) * ((i) + 2),            \
        (first) + (step) * ((i) + 3)

/* Every second lane of a and then of b, from `first`. */
#ifdef __clang__
#define ALTERNATE(a, b, first) __builtin_shufflevector(a, b, EACH_LANE(2, first))
#else
#define ALTERNATE(a, b, first) __builtin_shuffle(a, b, (ivec_t){EACH_LANE(2, first)})
#endif

TEMPLATE vec_t vec_of(float value)
{
    return vec_splat(dev_f32_bits(value));
}

TEMPLATE vec_t vec_select(ivec_t mask, vec_t yes, vec_t no)
{
    return (vec_t)((mask & (ivec_t)yes) | (~mask & (ivec_t)no));
}

TEMPLATE ivec_t lanes_before(int64_t end)
{
    return (ivec_t){EACH_LANE(1, 0)} < (int32_t)end;
}

typedef struct {
    alignas(VECTOR_BYTES) dev_word_t words[LANES * LANES];
} square_t;

/* out[i · step] gets column i. */
TEMPLATE void transpose(const square_t *square, vec_t *out, int64_t step)
{
    UNROLL
    for (int64_t i = 0; i < LANES; i += 4) {
        vec_t four[4];
        vec_transpose_four(square->words + i, four);
        UNROLL
        for (int64_t j = 0; j < 4; j++)
            out[(i + j) * step] = four[j];
    }
}

TEMPLATE ivec_t is_finite(vec_t floats)
{
    return ((uvec_t)floats & DEV_F32_INF) != DEV_F32_INF;
}

/* Either, if one is NaN. */
TEMPLATE vec_t vec_max(vec_t a, vec_t b)
{
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512
    return _mm512_max_ps(a, b);
#elif DEV_ISA_LEVEL == DEV_LEVEL_AVX2
    return _mm256_max_ps(a, b);
#elif DEV_ISA_LEVEL >= DEV_LEVEL_NEON
    return (vec_t)vmaxq_f32((float32x4_t)a, (float32x4_t)b);
#else
    return vec_select(a > b, a, b);
#endif
}

/* The greatest lane, in every lane. */
TEMPLATE vec_t vec_max_of_lanes(vec_t x)
{
    UNROLL
    for (int lanes = LANES; lanes > 1; lanes /= 2)
        x = vec_max(ALTERNATE(x, x, 0), ALTERNATE(x, x, 1));
    return x;
}

/* The sums of neighbouring lanes: those of a, and then those of b. */
TEMPLATE vec_t vec_fold(vec_t a, vec_t b)
{
    return ALTERNATE(a, b, 0) + ALTERNATE(a, b, 1);
}

/* The same for 1, 2 or 4 vectors, which leaves each that part of the lanes. */
TEMPLATE vec_t vec_fold_all(const vec_t *x, int count)
{
    return count == 1   ? x[0]
           : count == 2 ? vec_fold(x[0], x[1])
                        : vec_fold(vec_fold(x[0], x[1]), vec_fold(x[2], x[3]));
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

/* cap · tanh(x / cap) */
TEMPLATE vec_t vec_soft_cap(vec_t x, float cap)
{
    const uvec_t sign = (uvec_t)x & ~DEV_F32_MAGNITUDE;
    const vec_t e = vec_exp((vec_t)((uvec_t)x ^ sign) * (-2 / cap));
    return (vec_t)((uvec_t)(cap * (1 - e) / (1 + e)) ^ sign);
}

/* A bias of -Inf hides a score, even a NaN. */
TEMPLATE vec_t vec_add_bias(vec_t scores, vec_t bias)
{
    return vec_select(bias == -INFINITY, bias, scores + bias);
}

/* Calls a template with a float type as a constant. */
#define WITH_TYPE(dtype, function, ...)                                                            \
    ((dtype) == DEV_F32   ? function(DEV_F32, __VA_ARGS__)                                         \
     : (dtype) == DEV_F16 ? function(DEV_F16, __VA_ARGS__)                                         \
                          : function(DEV_BF16, __VA_ARGS__))

TEMPLATE int64_t size_of(dev_dtype_t dtype)
{
    return dtype == DEV_F32 ? 4 : 2;
}

/* LANES elements of a row, from `at`, as f32. */
TEMPLATE vec_t vec_load_floats(dev_dtype_t dtype, const char *row, int64_t at)
{
    const uint8_t *from = (const uint8_t *)row + at * size_of(dtype);
    return dtype == DEV_F32   ? vec_load(from)
           : dtype == DEV_F16 ? vec_load_f16(from)
                              : (vec_t)(vec_load_uint16(from) << 16);
}

/* The same, with zeros from `end` on, where it reads nothing. */
TEMPLATE vec_t vec_load_until(dev_dtype_t dtype, const char *row, int64_t at, int64_t end)
{
    if (at + LANES <= end)
        return vec_load_floats(dtype, row, at);
    const vec_t bytes =
        vec_load_bytes((const uint8_t *)row + at * size_of(dtype), (end - at) * size_of(dtype));
    return vec_load_floats(dtype, (const char *)&bytes, 0);
}

TEMPLATE float element_of(dev_dtype_t dtype, const char *row, int64_t at)
{
    return vec_load_until(dtype, row, at, at + 1)[0];
}

/* A row of q or k is multiplied as words: f32, or where the set can, pairs of bf16. */
TEMPLATE dev_word_kind_t word_kind(dev_dtype_t dtype)
{
    return HAS_BF16_PAIRS && dtype == DEV_BF16 ? DEV_WORD_BF16_PAIR : DEV_WORD_F32;
}

TEMPLATE int64_t words_in(dev_dtype_t dtype, int64_t elements)
{
    return word_kind(dtype) == DEV_WORD_F32 ? elements : (elements + 1) / 2;
}

/* LANES words of a row of `size` elements, from word `at`. */
TEMPLATE vec_t vec_load_words(dev_dtype_t dtype, const char *row, int64_t at, int64_t size)
{
    if (word_kind(dtype) == DEV_WORD_F32)
        return vec_load_until(dtype, row, at, size);
    const uint8_t *from = (const uint8_t *)row + 4 * at;
    return 2 * (at + LANES) <= size ? vec_load(from) : vec_load_bytes(from, 2 * size - 4 * at);
}

#endif
