/* simd.h's functions for AVX2: 16 registers of 8 words. */
#include <immintrin.h>

#define MICRO_ROWS    6
#define MICRO_VECTORS 2
#define DOT_ROWS      4
#define DOT_COLUMNS   2

TEMPLATE vec_t vec_splat(dev_word_t word)
{
    return (vec_t)_mm256_set1_epi32((int)word);
}

TEMPLATE vec_t vec_fma(vec_t a, vec_t b, vec_t sum)
{
    return _mm256_fmadd_ps(a, b, sum);
}

TEMPLATE vec_t vec_madd_int16(vec_t a, vec_t b, vec_t sum)
{
    uvec_t products = (uvec_t)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#ifdef DEV_EMULATED
    return (vec_t)((uvec_t)sum + products);
#else /* given the plain addition, gcc regroups the sums and copies them between registers */
    __asm__("vpaddd %1, %0, %0" : "+x"(sum) : "x"(products));
    return sum;
#endif
}

#ifndef DEV_EMULATED /* SIMDe's masked loads read the whole vector */
/* The first 1 to 15 halves of words. A call of memcpy() would spill every register. */
TEMPLATE vec_t vec_load_halves(const uint8_t *from, int32_t count)
{
    const ivec_t lane = {0, 1, 2, 3, 4, 5, 6, 7};
    uvec_t words = (uvec_t)_mm256_maskload_ps((const void *)from, (__m256i)(lane < count / 2));
    if (count % 2) {
        uint16_t last;
        memcpy(&last, from + sizeof last * (count - 1), sizeof last);
        words |= (uvec_t)(lane == count / 2) & (uint32_t)last;
    }
    return (vec_t)words;
}

TEMPLATE void vec_store_halves(uint8_t *to, int32_t count, vec_t halves)
{
    const ivec_t lane = {0, 1, 2, 3, 4, 5, 6, 7};
    _mm256_maskstore_ps((void *)to, (__m256i)(lane < count / 2), halves);
    if (count % 2) {
        const uvec_t word = (uvec_t)_mm256_permutevar8x32_ps(halves, _mm256_set1_epi32(count / 2));
        const uint16_t last = (uint16_t)word[0];
        memcpy(to + sizeof last * (count - 1), &last, sizeof last);
    }
}
#endif

TEMPLATE vec_t vec_load_f16(const uint8_t *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
}

TEMPLATE uvec_t vec_load_uint16(const uint8_t *from)
{
    return (uvec_t)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
}

TEMPLATE ivec_t vec_load_int8(const uint8_t *from)
{
    return (ivec_t)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from));
}

TEMPLATE vec_t vec_load_int8_pairs(const uint8_t *from)
{
    return (vec_t)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
}

TEMPLATE vec_t vec_from_int(ivec_t integers)
{
    return _mm256_cvtepi32_ps((__m256i)integers);
}

TEMPLATE void vec_store_f16(uint8_t *to, vec_t floats)
{
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
}

TEMPLATE void vec_store_uint16(uint8_t *to, uvec_t words)
{
    _mm_storeu_si128((void *)to, _mm_packus_epi32(_mm256_castsi256_si128((__m256i)words),
                                                  _mm256_extracti128_si256((__m256i)words, 1)));
}

TEMPLATE hvec_t vec_max_int16(hvec_t a, hvec_t b)
{
    return (hvec_t)_mm256_max_epi16((__m256i)a, (__m256i)b);
}

TEMPLATE bool vec_any(ivec_t mask)
{
    return _mm256_movemask_ps((vec_t)mask) != 0;
}

TEMPLATE float vec_sum(vec_t floats)
{
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(floats), _mm256_extractf128_ps(floats, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return two[0] + two[1];
}

TEMPLATE void vec_transpose_four(const dev_word_t *from, vec_t out[4])
{
    __m256 rows[4];
    UNROLL
    for (int i = 0; i < 4; i++) {
        const float *row = (const void *)(from + i * LANES);
        rows[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(row)),
                                       _mm_loadu_ps(row + 4 * LANES), 1);
    }
    __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]),
           high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
    __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]),
           high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
    out[0] = _mm256_shuffle_ps(low01, low23, 0x44);
    out[1] = _mm256_shuffle_ps(low01, low23, 0xEE);
    out[2] = _mm256_shuffle_ps(high01, high23, 0x44);
    out[3] = _mm256_shuffle_ps(high01, high23, 0xEE);
}

TEMPLATE void vec_scale_f16(uvec_t halves, float scale, vec_t out[2])
{
    out[0] = _mm256_cvtph_ps(_mm256_castsi256_si128((__m256i)halves)) * scale;
    out[1] = _mm256_cvtph_ps(_mm256_extracti128_si256((__m256i)halves, 1)) * scale;
}

TEMPLATE void vec_split_f16(uvec_t pairs, vec_t *out_low, vec_t *out_high)
{
    const uvec_t order = {0x05040100, 0x0D0C0908, 0x07060302, 0x0F0E0B0A,
                          0x05040100, 0x0D0C0908, 0x07060302, 0x0F0E0B0A};
    __m256i halves =
        _mm256_permute4x64_epi64(_mm256_shuffle_epi8((__m256i)pairs, (__m256i)order), 0xD8);
    *out_low = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
    *out_high = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
}

TEMPLATE vec_t look_up_e2m1(uvec_t codes, uint8_t scale)
{
    vec_t magnitudes =
        _mm256_permutevar8x32_ps(vec_load(dev_mx_tables.e2m1[scale]), (__m256i)codes);
    return (vec_t)((uvec_t)magnitudes | codes >> 3 << 31);
}

TEMPLATE vec_t vec_from_e2m1(uvec_t codes)
{
    return look_up_e2m1(codes, UNIT_SCALE);
}

TEMPLATE __m256i load_twice(const uint8_t *sixteen_bytes)
{
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)sixteen_bytes));
}

TEMPLATE void vec_load_e2m1(const uint8_t *from, uint8_t scale, vec_t out[BLOCK_VECTORS])
{
    const uvec_t shifts = {0, 4, 8, 12, 16, 20, 24, 28};
    UNROLL
    for (int64_t v = 0; v < BLOCK_VECTORS; v++) {
        dev_word_t eight;
        memcpy(&eight, from + 4 * v, sizeof eight);
        out[v] = look_up_e2m1((uvec_t)vec_splat(eight) >> shifts, scale);
    }
}

TEMPLATE void vec_look_up_nibbles(const uint8_t *from, const float values[16],
                                  const uint8_t bf16[32], float scale, vec_t out[BLOCK_VECTORS])
{
    (void)values;
    const uvec_t shifts = {0, 0, 0, 0, 4, 4, 4, 4};
    __m256i codes = (__m256i)((uvec_t)load_twice(from) >> shifts & 0x0F0F0F0F);
    __m256i low = _mm256_shuffle_epi8(load_twice(bf16), codes);
    __m256i high = _mm256_shuffle_epi8(load_twice(bf16 + 16), codes);
    const __m256i pairs[2] = {_mm256_unpacklo_epi8(low, high), _mm256_unpackhi_epi8(low, high)};
    UNROLL
    for (int64_t v = 0; v < 2; v++) {
        out[2 * v] = (vec_t)((uvec_t)pairs[v] << 16) * scale;
        out[2 * v + 1] = (vec_t)((uvec_t)pairs[v] & 0xFFFF0000) * scale;
    }
}

TEMPLATE int nibble_source(int place)
{
    return place / 16 * 16 + place % 4 * 4 + place / 8 % 2 * 2 + place / 4 % 2;
}
