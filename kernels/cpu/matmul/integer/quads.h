/* Products of bytes, four to a word, and the shuffles that go with them.
 *
 *   vec_madd_quads(u, s, partial)   adds the products of each word's four bytes to its partial sum.
 *                                   `s` is signed. So is `u` on Arm, and on x86-64 it is unsigned
 *   vec_negate_partial(partial)
 *   vec_total(partial)              the partial sums as int32
 *   vec_add_neighbours(a, b)        the sums of lanes 0 and 1, 2 and 3, and so on, through a then b
 *   vec_permute(words, lanes)       the word of each of those lanes
 *   vec_look_up(table, nibbles)     the byte of 16 that each byte names
 *
 * Without a dot-product instruction, x86-64 keeps a partial sum as two int16, which wrap. That is
 * exact if one factor is within ±24, and each half of a finished sum within ±32767. */
#ifndef DEV_KERNELS_CPU_MATMUL_INTEGER_QUADS_H
#define DEV_KERNELS_CPU_MATMUL_INTEGER_QUADS_H

#include "kernels/cpu/simd/simd.h"

#define HAS_QUADS DEV_ISA_HAS_INT4_QUADS(DEV_ISA_LEVEL)

typedef uint8_t bvec_t __attribute__((vector_size(VECTOR_BYTES)));

#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512
#define X86(operation) _mm512_##operation
typedef __m512i x86_vec_t;

TEMPLATE uvec_t vec_add_neighbours(uvec_t a, uvec_t b)
{
    const uvec_t even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return (uvec_t)_mm512_permutex2var_epi32((__m512i)a, (__m512i)even, (__m512i)b) +
           (uvec_t)_mm512_permutex2var_epi32((__m512i)a, (__m512i)(even + 1), (__m512i)b);
}

TEMPLATE vec_t vec_permute(vec_t words, uvec_t lanes)
{
    return _mm512_permutexvar_ps((__m512i)lanes, words);
}

TEMPLATE bvec_t vec_look_up(const uint8_t table[16], bvec_t nibbles)
{
    return (bvec_t)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table)),
                                       (__m512i)nibbles);
}

#elif DEV_ISA_LEVEL == DEV_LEVEL_AVX2
#define X86(operation) _mm256_##operation
typedef __m256i x86_vec_t;

TEMPLATE uvec_t vec_add_neighbours(uvec_t a, uvec_t b)
{
    const uvec_t sums = (uvec_t)_mm256_shuffle_ps((vec_t)a, (vec_t)b, 0x88) +
                        (uvec_t)_mm256_shuffle_ps((vec_t)a, (vec_t)b, 0xDD);
    return (uvec_t)_mm256_permute4x64_epi64((__m256i)sums, 0xD8);
}

TEMPLATE vec_t vec_permute(vec_t words, uvec_t lanes)
{
    return _mm256_permutevar8x32_ps(words, (__m256i)lanes);
}

TEMPLATE bvec_t vec_look_up(const uint8_t table[16], bvec_t nibbles)
{
    return (bvec_t)_mm256_shuffle_epi8(load_twice(table), (__m256i)nibbles);
}

#elif DEV_ISA_LEVEL >= DEV_LEVEL_NEON
TEMPLATE uvec_t vec_add_neighbours(uvec_t a, uvec_t b)
{
    return (uvec_t)vpaddq_u32((uint32x4_t)a, (uint32x4_t)b);
}

TEMPLATE vec_t vec_permute(vec_t words, uvec_t lanes)
{
    return (vec_t)vqtbl1q_u8((uint8x16_t)words, (uint8x16_t)(lanes * 0x04040404 + 0x03020100));
}

TEMPLATE bvec_t vec_look_up(const uint8_t table[16], bvec_t nibbles)
{
    return (bvec_t)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)nibbles);
}

#else
TEMPLATE vec_t vec_permute(vec_t words, uvec_t lanes)
{
    return (vec_t){words[lanes[0]], words[lanes[1]], words[lanes[2]], words[lanes[3]]};
}

TEMPLATE bvec_t vec_look_up(const uint8_t table[16], bvec_t nibbles)
{
    for (int i = 0; i < VECTOR_BYTES; i++)
        nibbles[i] = table[nibbles[i]];
    return nibbles;
}
#endif

#ifdef X86
#define UNSIGNED_OFFSET 128 /* added to a signed byte, makes it the first factor */
#else
#define UNSIGNED_OFFSET 0
#endif

/* a·b + sum, for words that an int16 holds. On x86-64, `a` is not negative. */
TEMPLATE ivec_t vec_madd_small(ivec_t a, ivec_t b, ivec_t sum)
{
    return UNSIGNED_OFFSET ? (ivec_t)vec_madd_int16((vec_t)a, (vec_t)b, (vec_t)sum) : a * b + sum;
}

#if DEV_ISA_HAS_INT8_QUADS(DEV_ISA_LEVEL)
TEMPLATE vec_t vec_madd_quads(vec_t u, vec_t s, vec_t partial)
{
    return vec_madd(DEV_WORD_INT8_QUAD, u, s, partial);
}

TEMPLATE vec_t vec_negate_partial(vec_t partial)
{
    return (vec_t)(-(uvec_t)partial);
}

TEMPLATE uvec_t vec_total(vec_t partial)
{
    return (uvec_t)partial;
}

#elif HAS_QUADS
TEMPLATE vec_t vec_madd_quads(vec_t u, vec_t s, vec_t partial)
{
    const uhvec_t products = (uhvec_t)X86(maddubs_epi16)((x86_vec_t)u, (x86_vec_t)s);
    partial = (vec_t)((uhvec_t)partial + products);
#ifndef DEV_EMULATED /* or gcc regroups the additions, and spills the products */
    __asm__("" : "+v"(partial));
#endif
    return partial;
}

TEMPLATE vec_t vec_negate_partial(vec_t partial)
{
    return (vec_t)(-(uhvec_t)partial);
}

TEMPLATE uvec_t vec_total(vec_t partial)
{
    return (uvec_t)X86(madd_epi16)((x86_vec_t)partial, (x86_vec_t)vec_splat(0x00010001));
}
#endif

#endif
