/* bf16 to MXFP4 at the speed of memory, in AVX2, which is wide enough for that. For mx.c.
 *
 * It needs no f32, and so gets twice the lanes: dividing by the scale is a subtraction from the
 * exponent field. That is wrong for a subnormal, which rounds to zero all the same unless its scale
 * is one of the three least. */
#ifndef DEV_KERNELS_CPU_QUANTIZE_MX_BF16_H
#define DEV_KERNELS_CPU_QUANTIZE_MX_BF16_H

#include <immintrin.h>

#include "kernels/cpu/quantize/parts.h"

#define GROUP_BLOCKS   8 /* their scales are found together */
#define LEAST_SCALE    3
#define PREFETCH_BYTES 4096

static inline __m256i load_half_block(const uint16_t *values, int64_t half)
{
    return _mm256_loadu_si256((const void *)(values + half * (DEV_MX_BLOCK / 2)));
}

static inline __m256i magnitudes_of(__m256i values)
{
    return _mm256_and_si256(values, _mm256_set1_epi16(0x7FFF));
}

/* The largest magnitudes of eight blocks. Each step halves the candidates and doubles the blocks of
 * a register, so that all eight cost about what two would alone. */
static inline __m128i amaxes_of(const uint16_t *values)
{
    __m256i ones[8], twos[4], fours[2];
    for (int64_t i = 0; i < 8; i++)
        ones[i] = _mm256_max_epi16(magnitudes_of(load_half_block(values, 2 * i)),
                                   magnitudes_of(load_half_block(values, 2 * i + 1)));
    for (int64_t i = 0; i < 4; i++)
        twos[i] = _mm256_max_epi16(_mm256_unpacklo_epi16(ones[2 * i], ones[2 * i + 1]),
                                   _mm256_unpackhi_epi16(ones[2 * i], ones[2 * i + 1]));
    for (int64_t i = 0; i < 2; i++)
        fours[i] = _mm256_max_epi16(_mm256_unpacklo_epi32(twos[2 * i], twos[2 * i + 1]),
                                    _mm256_unpackhi_epi32(twos[2 * i], twos[2 * i + 1]));
    __m256i eight = _mm256_max_epi16(_mm256_unpacklo_epi64(fours[0], fours[1]),
                                     _mm256_unpackhi_epi64(fours[0], fours[1]));
    return _mm_max_epi16(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
}

/* Finds a group's scales, and each block's origin for steps_of(), twice over in 32 bits. False if a
 * block has too small a scale, unless it is all zeros. Sets *any_nan if a scale is NaN. */
static inline bool find_scales(const uint16_t *values, bool round_up, uint8_t *scales,
                               int32_t *origins, bool *any_nan)
{
    __m128i amax = amaxes_of(values), least = _mm_set1_epi16(LEAST_SCALE);
    __m128i carried = _mm_add_epi16(amax, _mm_set1_epi16(round_up ? 0x3F : 0)); /* above 1.5 */
    __m128i scale = _mm_subs_epu16(_mm_srli_epi16(carried, 7), _mm_set1_epi16(2));
    __m128i tiny =
        _mm_and_si128(_mm_cmpgt_epi16(least, scale), _mm_cmpgt_epi16(amax, _mm_setzero_si128()));
    if (_mm_movemask_epi8(tiny))
        return false;
    __m128i non_finite = _mm_cmpgt_epi16(amax, _mm_set1_epi16(0x7F7F));
    scale = _mm_blendv_epi8(scale, _mm_set1_epi16(DEV_E8M0_NAN), non_finite);
    *any_nan |= _mm_movemask_epi8(non_finite) != 0;
    _mm_storel_epi64((void *)scales, _mm_packus_epi16(scale, scale));

    /* The bits of 0.25 times the scale, less one step, plus the 1 that ties take back. */
    __m128i origin = _mm_sub_epi16(_mm_slli_epi16(_mm_max_epi16(scale, least), 7),
                                   _mm_set1_epi16((2 << 7) + (1 << 5) - 1));
    _mm_storeu_si128((void *)origins, _mm_unpacklo_epi16(origin, origin));
    _mm_storeu_si128((void *)(origins + 4), _mm_unpackhi_epi16(origin, origin));
    return true;
}

/* Every tie of e2m1 lies on a quarter of an octave, so the quarter decides the code: step 0 is
 * below 0.25, step 1 starts there, and step 20 ends at 8. A tie rounds up exactly if the top bit of
 * its mantissa is set; the others move down by one place, into the step before. */
static inline __m256i steps_of(__m256i values, __m256i origin)
{
    __m256i top_bit = _mm256_and_si256(_mm256_srli_epi16(values, 6), _mm256_set1_epi16(1));
    __m256i nudged = _mm256_add_epi16(magnitudes_of(values), top_bit);
    return _mm256_srli_epi16(_mm256_subs_epu16(nudged, origin), 5);
}

/* A block's 16 bytes, one a word, with the second and third quarters swapped. */
static inline __m256i encode_bf16_block(const uint16_t *values, int32_t origin)
{
    /* For steps 3 to 18, the code less 1. */
    const __m256i table =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 0, 0, 0, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6));
    __m256i low = load_half_block(values, 0), high = load_half_block(values, 1);
    __m256i origins = _mm256_set1_epi32(origin);
    __m256i steps = _mm256_packus_epi16(steps_of(low, origins), steps_of(high, origins));
    __m256i entry =
        _mm256_min_epi8(_mm256_sub_epi8(steps, _mm256_set1_epi8(3)), _mm256_set1_epi8(15));
    __m256i codes = _mm256_add_epi8(_mm256_shuffle_epi8(table, entry), /* 0 for a negative entry */
                                    _mm256_min_epu8(steps, _mm256_set1_epi8(1)));
    __m256i negative = _mm256_cmpgt_epi8(_mm256_setzero_si256(), _mm256_packs_epi16(low, high));
    codes = _mm256_or_si256(codes, _mm256_and_si256(negative, _mm256_set1_epi8(8)));
    return _mm256_maddubs_epi16(codes, _mm256_set1_epi16(16 << 8 | 1));
}

/* Quantises whole groups from the start of a span, as far as it can. Returns how many elements. */
static inline int64_t quantize_bf16_to_mxfp4(const uint16_t *values, int64_t count, bool round_up,
                                             parts_t out)
{
    int32_t origins[DEV_STRIP / DEV_MX_BLOCK];
    int64_t blocks = 0;
    bool any_nan = false;
    while ((blocks + GROUP_BLOCKS) * DEV_MX_BLOCK <= count &&
           find_scales(values + blocks * DEV_MX_BLOCK, round_up, out.scales + blocks,
                       origins + blocks, &any_nan))
        blocks += GROUP_BLOCKS;

    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    for (int64_t block = 0; block < blocks; block += 2) {
        const uint16_t *first = values + block * DEV_MX_BLOCK, *second = first + DEV_MX_BLOCK;
        /* This loop reads only from L1, so memory would otherwise stand idle. */
        __builtin_prefetch((const void *)((uintptr_t)first + PREFETCH_BYTES));
        __builtin_prefetch((const void *)((uintptr_t)second + PREFETCH_BYTES));
        __m256i bytes = _mm256_packus_epi16(encode_bf16_block(first, origins[block]),
                                            encode_bf16_block(second, origins[block + 1]));
        _mm256_storeu_si256((void *)(out.codes + block * (DEV_MX_BLOCK / 2)),
                            _mm256_permutevar8x32_epi32(bytes, in_order));
    }
    for (int64_t block = 0; any_nan && block < blocks; block++)
        if (out.scales[block] == DEV_E8M0_NAN)
            memset(out.codes + block * (DEV_MX_BLOCK / 2), 0, DEV_MX_BLOCK / 2);
    return blocks * DEV_MX_BLOCK;
}

#endif
