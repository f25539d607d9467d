/* What attention needs of vectors, beyond those of simd/. */
#ifndef DEV_KERNELS_CPU_ATTENTION_VECTORS_H
#define DEV_KERNELS_CPU_ATTENTION_VECTORS_H

#include <float.h>
#include <math.h>
#include <stdalign.h>

#include "kernels/cpu/simd/floats.h"

#define HAS_BF16_PAIRS   (DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16)
#define HAS_32_REGISTERS (MICRO_VECTORS == 4)

TEMPLATE ivec_t lanes_before(int64_t end)
{
    return (ivec_t){EACH_LANE(SAME)} < (int32_t)end;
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

/* The sums of neighbouring lanes: those of a, and then those of b. */
TEMPLATE vec_t vec_fold(vec_t a, vec_t b)
{
    return SHUFFLE(a, b, EVEN) + SHUFFLE(a, b, ODD);
}

/* The same for 1, 2 or 4 vectors, which leaves each that part of the lanes. */
TEMPLATE vec_t vec_fold_all(const vec_t *x, int count)
{
    return count == 1   ? x[0]
           : count == 2 ? vec_fold(x[0], x[1])
                        : vec_fold(vec_fold(x[0], x[1]), vec_fold(x[2], x[3]));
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

/* LANES elements of a row, from `at`, as f32. */
TEMPLATE vec_t vec_load_floats(dev_dtype_t dtype, const char *row, int64_t at)
{
    const uint8_t *from = (const uint8_t *)row + float_bytes(dtype, at);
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
        vec_load_bytes((const uint8_t *)row + float_bytes(dtype, at), float_bytes(dtype, end - at));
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
