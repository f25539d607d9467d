/* simd.h's functions for AVX-512: 32 registers of 16 words. */
#include <immintrin.h>

#define MICRO_ROWS    6
#define MICRO_VECTORS 4
#define DOT_ROWS      4
#define DOT_COLUMNS   4

TEMPLATE vec_t vec_splat(dev_word_t word)
{
    return (vec_t)_mm512_set1_epi32((int)word);
}

TEMPLATE vec_t vec_fma(vec_t a, vec_t b, vec_t sum)
{
    return _mm512_fmadd_ps(a, b, sum);
}

#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_VNNI
/* Given the intrinsics for these, gcc copies each sum to another register and back. */
#ifdef DEV_EMULATED
#define ACCUMULATE(instruction, sum, a, b) ((sum) = emulate_##instruction(sum, a, b))
#else
#define ACCUMULATE(instruction, sum, a, b)                                                         \
    __asm__(#instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#endif

TEMPLATE vec_t vec_madd_int16(vec_t a, vec_t b, vec_t sum)
{
    ACCUMULATE(vpdpwssd, sum, a, b);
    return sum;
}

/* Adds the products of each word's four bytes, unsigned in `a` and signed in `b`, to an int32. */
TEMPLATE vec_t vec_madd_uint8_int8(vec_t a, vec_t b, vec_t sum)
{
    ACCUMULATE(vpdpbusd, sum, a, b);
    return sum;
}
#else
TEMPLATE vec_t vec_madd_int16(vec_t a, vec_t b, vec_t sum)
{
    return (vec_t)((uvec_t)sum + (uvec_t)_mm512_madd_epi16((__m512i)a, (__m512i)b));
}
#endif

#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
/* Adds the products of each word's two bf16 to an f32. Subnormals, in or out, count as zero. */
TEMPLATE vec_t vec_madd_bf16(vec_t a, vec_t b, vec_t sum)
{
    ACCUMULATE(vdpbf16ps, sum, a, b);
    return sum;
}

/* 32 floats as bf16, in order. They round to nearest even, and subnormals become zero. */
TEMPLATE vec_t vec_to_bf16(vec_t first, vec_t second)
{
    return (vec_t)_mm512_cvtne2ps_pbh(second, first);
}

/* Stores LANES of them, unless one is subnormal. */
TEMPLATE bool vec_try_store_bf16(uint8_t *to, vec_t floats)
{
    enum { SUBNORMAL = 0x20 };
    if (__builtin_expect(_mm512_fpclass_ps_mask(floats, SUBNORMAL), 0))
        return false;
    _mm256_storeu_si256((void *)to, (__m256i)_mm512_cvtneps_pbh(floats));
    return true;
}

/* Each word gets a bf16 from the vector's first half, and then one from its second. */
TEMPLATE vec_t vec_interleave_halves(vec_t halves)
{
    const uvec_t lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vec_t)_mm512_permutexvar_epi16((__m512i)(lane * 0x10001 + 0x100000), (__m512i)halves);
}

/* As vec_to_bf16(), but each word has a lane of both. */
TEMPLATE vec_t vec_to_bf16_pairs(vec_t even, vec_t odd)
{
    return vec_interleave_halves(vec_to_bf16(even, odd));
}

/* Such pairs, from LANES bf16 at each place. */
TEMPLATE vec_t vec_load_bf16_pairs(const uint8_t *even, const uint8_t *odd)
{
    const __m512i low = _mm512_castsi256_si512(_mm256_loadu_si256((const void *)even));
    return vec_interleave_halves(
        (vec_t)_mm512_inserti64x4(low, _mm256_loadu_si256((const void *)odd), 1));
}

TEMPLATE uvec_t vec_min_unsigned(uvec_t a, uvec_t b)
{
    return (uvec_t)_mm512_min_epu32((__m512i)a, (__m512i)b);
}
#endif

TEMPLATE vec_t vec_load_bytes(const uint8_t *from, int64_t count)
{
    uint64_t mask = count <= 0 ? 0 : count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
    return (vec_t)_mm512_maskz_loadu_epi8(mask, from);
}

TEMPLATE uvec_t vec_look_up_halves(const uint16_t table[256], uvec_t indices)
{
    __m512i quarters[4];
    UNROLL
    for (int64_t i = 0; i < 4; i++)
        quarters[i] = _mm512_permutex2var_epi16((__m512i)vec_load(table + 64 * i), (__m512i)indices,
                                                (__m512i)vec_load(table + 64 * i + 32));
    const uint32_t odd = _mm512_movepi16_mask((__m512i)(indices << 9));
    return (uvec_t)_mm512_mask_blend_epi16(_mm512_movepi16_mask((__m512i)(indices << 8)),
                                           _mm512_mask_blend_epi16(odd, quarters[0], quarters[1]),
                                           _mm512_mask_blend_epi16(odd, quarters[2], quarters[3]));
}

TEMPLATE vec_t vec_load_f16(const uint8_t *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
}

TEMPLATE uvec_t vec_load_uint16(const uint8_t *from)
{
    return (uvec_t)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from));
}

TEMPLATE ivec_t vec_load_int8(const uint8_t *from)
{
    return (ivec_t)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from));
}

TEMPLATE vec_t vec_load_int8_pairs(const uint8_t *from)
{
    return (vec_t)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const void *)from));
}

TEMPLATE vec_t vec_from_int(ivec_t integers)
{
    return _mm512_cvtepi32_ps((__m512i)integers);
}

TEMPLATE void vec_store_f16(uint8_t *to, vec_t floats)
{
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
}

TEMPLATE void vec_store_uint16(uint8_t *to, uvec_t words)
{
    _mm256_storeu_si256((void *)to, _mm512_cvtepi32_epi16((__m512i)words));
}

TEMPLATE hvec_t vec_max_int16(hvec_t a, hvec_t b)
{
    return (hvec_t)_mm512_max_epi16((__m512i)a, (__m512i)b);
}

TEMPLATE bool vec_any(ivec_t mask)
{
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
}

TEMPLATE float vec_sum(vec_t floats)
{
    return _mm512_reduce_add_ps(floats);
}

/* The loads do half of the transposition, which spares the one port that shuffles. */
TEMPLATE void vec_transpose_four(const dev_word_t *from, vec_t out[4])
{
    __m512 rows[4];
    UNROLL
    for (int i = 0; i < 4; i++) {
        const float *row = (const void *)(from + i * LANES);
        rows[i] = _mm512_broadcast_f32x4(_mm_loadu_ps(row));
        rows[i] = _mm512_mask_broadcast_f32x4(rows[i], 0x00F0, _mm_loadu_ps(row + 4 * LANES));
        rows[i] = _mm512_mask_broadcast_f32x4(rows[i], 0x0F00, _mm_loadu_ps(row + 8 * LANES));
        rows[i] = _mm512_mask_broadcast_f32x4(rows[i], 0xF000, _mm_loadu_ps(row + 12 * LANES));
    }
    __m512 low01 = _mm512_unpacklo_ps(rows[0], rows[1]),
           high01 = _mm512_unpackhi_ps(rows[0], rows[1]);
    __m512 low23 = _mm512_unpacklo_ps(rows[2], rows[3]),
           high23 = _mm512_unpackhi_ps(rows[2], rows[3]);
    out[0] = _mm512_shuffle_ps(low01, low23, 0x44);
    out[1] = _mm512_shuffle_ps(low01, low23, 0xEE);
    out[2] = _mm512_shuffle_ps(high01, high23, 0x44);
    out[3] = _mm512_shuffle_ps(high01, high23, 0xEE);
}

TEMPLATE void vec_scale_f16(uvec_t halves, float scale, vec_t out[BLOCK_VECTORS])
{
    out[0] = _mm512_cvtph_ps(_mm512_castsi512_si256((__m512i)halves)) * scale;
    out[1] = _mm512_cvtph_ps(_mm512_extracti64x4_epi64((__m512i)halves, 1)) * scale;
}

TEMPLATE void vec_split_f16(uvec_t pairs, vec_t *out_low, vec_t *out_high)
{
    const uhvec_t order = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                           1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    __m512i halves = _mm512_permutexvar_epi16((__m512i)order, (__m512i)pairs);
    *out_low = _mm512_cvtph_ps(_mm512_castsi512_si256(halves));
    *out_high = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(halves, 1));
}

TEMPLATE vec_t vec_from_e2m1(uvec_t codes)
{
    return _mm512_permutexvar_ps((__m512i)codes, vec_load(dev_mx_tables.e2m1[UNIT_SCALE]));
}

TEMPLATE void vec_load_e2m1(const uint8_t *from, uint8_t scale, vec_t out[BLOCK_VECTORS])
{
    vec_t values = vec_load(dev_mx_tables.e2m1[scale]);
    UNROLL
    for (int64_t v = 0; v < BLOCK_VECTORS; v++) {
        __m512i bytes = _mm512_cvtepu8_epi64(_mm_loadl_epi64((const void *)(from + 8 * v)));
        out[v] =
            _mm512_permutexvar_ps(_mm512_or_si512(bytes, _mm512_slli_epi64(bytes, 28)), values);
    }
}

TEMPLATE void vec_look_up_nibbles(const uint8_t *from, const float values[16],
                                  const uint8_t bf16[32], float scale, vec_t out[BLOCK_VECTORS])
{
    (void)bf16;
    vec_t scaled = vec_load(values) * scale;
    uvec_t bytes = (uvec_t)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
    out[0] = _mm512_permutexvar_ps((__m512i)bytes, scaled);
    out[1] = _mm512_permutexvar_ps((__m512i)(bytes >> 4), scaled);
}

TEMPLATE int nibble_source(int place)
{
    return place % 16 * 2 + place / 16;
}
