/* The vectors of the kernel set being compiled. Arithmetic uses the compiler's vector operators.
 * Each set's header adds its register blocking and these, which take any alignment:
 *
 *   vec_splat(word)                 that word in every lane
 *   vec_fma(a, b, sum)              a·b + sum in f32
 *   vec_madd_int16(a, b, sum)       adds the products of each word's two int16 to an int32
 *   vec_max_int16(a, b)             the greater of each two int16
 *   vec_any(mask), vec_sum(floats)  over all lanes
 *   vec_transpose_four(from, out)   four columns of a square of LANES × LANES words
 *
 *   vec_from_int(integers)          as f32
 *   vec_from_e2m1(codes)            each word's low nibble, as f32
 *   vec_split_f16(pairs, low, high) each word's two f16, as f32
 *
 *   vec_load_bytes(from, count)     the first `count` bytes, if any, then zeros; reads no more
 *   vec_load_f16(from)              LANES of them, as f32
 *   vec_load_uint16, vec_load_int8  LANES of them, each widened to a word
 *   vec_load_int8_pairs(from)       2·LANES of them, each widened to an int16
 *   vec_store_f16(to, floats)       rounded to nearest even
 *   vec_store_uint16(to, words)     each below 65536
 *
 *   vec_load_e2m1, vec_load_e5m2(from, scale, out)   an MX block, scaled, as f32
 *   vec_load_e4m3(from, scale_by_256, out)           likewise, given 256 times any scale
 *   vec_look_up_nibbles(from, values, bf16, scale, out)   a block of nibbles through a table, given
 *                                   in both forms, and times the scale; but in another order:
 *   nibble_source(place)            the element that lands in that place */
#ifndef DEV_KERNELS_CPU_SIMD_SIMD_H
#define DEV_KERNELS_CPU_SIMD_SIMD_H

#include <string.h>

#include "kernels/cpu/matmul/gemm.h"
#include "kernels/formats.h"

/* The kernels are templates: a caller fixes their types and sizes, and their loops over registers
 * unroll. Sanitized and emulated builds test the same source without paying to compile that. */
#if defined(DEV_EMULATED) || defined(__SANITIZE_ADDRESS__)
#define TEMPLATE static inline
#define UNROLL
#else
#define TEMPLATE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif
#endif

#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512
#define LANES INT64_C(16)
#elif DEV_ISA_LEVEL == DEV_LEVEL_AVX2
#define LANES INT64_C(8)
#else
#define LANES INT64_C(4)
#endif
#define VECTOR_BYTES  (4 * LANES)
#define BLOCK_VECTORS (DEV_MX_BLOCK / LANES) /* of f32, in an MX block */
#define CACHE_LINE    INT64_C(64)
#define UNIT_SCALE    127 /* the e8m0 code of 1 */

typedef float vec_t __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t uvec_t __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ivec_t __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t hvec_t __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t uhvec_t __attribute__((vector_size(VECTOR_BYTES)));
typedef float unaligned_vec_t __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

TEMPLATE vec_t vec_load(const void *from)
{
    return *(const unaligned_vec_t *)from;
}

TEMPLATE void vec_store(void *to, vec_t vector)
{
    *(unaligned_vec_t *)to = vector;
}

/* From the e4m3 in the high byte of each half, an f16 of 1/256 its value. The shift leaves a copy
 * of the sign in the exponent's top bit, which must be set for NaN alone. Adding one to the code
 * carries into that bit for NaN alone, so an xor sees to both. */
TEMPLATE uvec_t e4m3_shifted_to_f16(uvec_t shifted)
{
    return shifted ^ ((shifted + 0x00800080) & 0x40004000);
}

TEMPLATE uvec_t e4m3_to_f16(uvec_t high_bytes)
{
    return e4m3_shifted_to_f16((uvec_t)((hvec_t)(high_bytes & 0xFF00FF00) >> 1));
}

#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512
#include "kernels/cpu/simd/simd_avx512.h"
#elif DEV_ISA_LEVEL == DEV_LEVEL_AVX2
#include "kernels/cpu/simd/simd_avx2.h"
#elif DEV_ISA_LEVEL >= DEV_LEVEL_NEON || defined(DEV_SIMD_NEON)
#include "kernels/cpu/simd/simd_neon.h"
#else
#include "kernels/cpu/simd/simd_portable.h"
#endif

#if DEV_ISA_LEVEL > 0
/* fp8 blocks for the sets that convert f16 in hardware: a shift makes either format an f16. */
TEMPLATE void vec_load_e5m2(const uint8_t *from, uint8_t scale, vec_t out[BLOCK_VECTORS])
{
    UNROLL
    for (int64_t v = 0; v < BLOCK_VECTORS; v += 2) {
        uvec_t halves = (uvec_t)((uhvec_t)vec_load_int8_pairs(from + v * LANES) << 8);
        vec_scale_f16(halves, dev_mx_tables.scale[scale], out + v);
    }
}

TEMPLATE void vec_load_e4m3(const uint8_t *from, float scale_by_256, vec_t out[BLOCK_VECTORS])
{
    UNROLL
    for (int64_t v = 0; v < BLOCK_VECTORS; v += 2) {
        uvec_t halves =
            e4m3_shifted_to_f16((uvec_t)((uhvec_t)vec_load_int8_pairs(from + v * LANES) << 7));
        vec_scale_f16(halves, scale_by_256, out + v);
    }
}
#endif

#if DEV_ISA_LEVEL < DEV_LEVEL_AVX512
TEMPLATE vec_t vec_load_bytes(const uint8_t *from, int64_t count)
{
    if (count >= VECTOR_BYTES)
        return vec_load(from);
#if DEV_ISA_LEVEL == DEV_LEVEL_AVX2 && !defined(DEV_EMULATED)
    if (count > 0 && count % 2 == 0)
        return vec_load_halves(from, (int32_t)count / 2);
#endif
    vec_t bytes = {0};
    if (count > 0)
        memcpy(&bytes, from, count);
    return bytes;
}

/* The entry that the low byte of each half names. */
TEMPLATE uvec_t vec_look_up_halves(const uint16_t table[256], uvec_t indices)
{
    uhvec_t entries = {0};
    UNROLL
    for (int i = 0; i < 2 * LANES; i++)
        entries[i] = table[((uhvec_t)indices)[i] & 0xFF];
    return (uvec_t)entries;
}
#endif

/* Adds the products of each pair of words to its sum. */
TEMPLATE vec_t vec_madd(dev_word_kind_t kind, vec_t a, vec_t b, vec_t sum)
{
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
    if (kind == DEV_WORD_BF16_PAIR)
        return vec_madd_bf16(a, b, sum);
#endif
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_VNNI
    if (kind == DEV_WORD_INT8_QUAD)
        return vec_madd_uint8_int8(a, b, sum);
#elif DEV_ISA_LEVEL >= DEV_LEVEL_NEON_DOT
    if (kind == DEV_WORD_INT8_QUAD)
        return vec_madd_int8(a, b, sum);
#endif
    return kind == DEV_WORD_F32 ? vec_fma(a, b, sum) : vec_madd_int16(a, b, sum);
}

TEMPLATE vec_t vec_add_sums(dev_word_kind_t kind, vec_t a, vec_t b)
{
    return dev_word_is_integer(kind) ? (vec_t)((uvec_t)a + (uvec_t)b) : a + b;
}

/* Prefetches never fault, so they may look past an operand; pointer arithmetic may not. */
TEMPLATE void prefetch_to_l2(const void *base, int64_t offset)
{
    __builtin_prefetch((const void *)((uintptr_t)base + offset), 0, 2);
}

TEMPLATE void prefetch_to_l1(const void *base, int64_t offset)
{
    __builtin_prefetch((const void *)((uintptr_t)base + offset), 0, 3);
}

#endif
