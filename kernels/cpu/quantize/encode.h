/* From values and their scales to stored elements. */
#ifndef DEV_KERNELS_CPU_QUANTIZE_ENCODE_H
#define DEV_KERNELS_CPU_QUANTIZE_ENCODE_H

#include "kernels/cpu/quantize/parts.h"

/* A span of the input as f32, with zeros after it up to a multiple of `size`. */
static inline const float *load_padded(const dev_op_t *op, const dev_cells_t *span, int64_t size,
                                       dev_strip_t *strip)
{
    const float *values =
        dev_strip_load(&op->in[DEV_IN_SOURCE], dev_cells_at(span), span->count, strip->at);
    const int64_t missing = -span->count & (size - 1);
    if (!missing)
        return values;
    memset(strip->at + span->count, 0, missing * sizeof *values);
    return memmove(strip->at, values, span->count * sizeof *values);
}

/* The code of a value over its scale, with any zero point added, in the low byte. */
DEV_SPECIALIZED uint32_t code_of(dev_element_t element, dev_levels_t levels, float quotient)
{
    if (dev_element_is_integer(element))
        return dev_levels_sum(levels, quotient);
    const dev_minifloat_t format = dev_element_format(element);
    return dev_f32_bits(quotient) >> 31 << format.sign_at |
           dev_round_by_adding(format, dev_levels_magnitude(levels, quotient));
}

/* The low byte of each of a block's words. */
DEV_SPECIALIZED void narrow_block(const uint32_t *restrict words, uint8_t *restrict out)
{
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512 && !defined(DEV_EMULATED)
    const uvec_t low_halves = (uvec_t){EACH_LANE(SAME)} * 0x40004 + 0x20000;
    const __m512i halves = _mm512_permutex2var_epi16((__m512i)vec_load(words), (__m512i)low_halves,
                                                     (__m512i)vec_load(words + LANES));
    _mm256_storeu_si256((void *)out, _mm512_cvtepi16_epi8(halves));
#elif DEV_ISA_LEVEL == DEV_LEVEL_AVX2
    __m256i low[BLOCK_VECTORS];
    for (int64_t v = 0; v < BLOCK_VECTORS; v++)
        low[v] = (__m256i)((uvec_t)vec_load(words + v * LANES) & 0xFF);
    const __m256i bytes = _mm256_packus_epi16(_mm256_packus_epi32(low[0], low[1]),
                                              _mm256_packus_epi32(low[2], low[3]));
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256((void *)out, _mm256_permutevar8x32_epi32(bytes, in_order));
#else
    for (int i = 0; i < BLOCK; i++)
        out[i] = (uint8_t)words[i];
#endif
}

/* How a block's values become elements. */
typedef struct {
    dev_element_t element;
    dev_levels_t levels;
    bool divides, shifts; /* by the scale, rather than multiply by its inverse; by a zero point */
} encoding_t;

/* One byte a code. */
DEV_SPECIALIZED void encode_block(encoding_t how, const float *restrict values, float factor,
                                  float zero_point, uint8_t *restrict out)
{
    alignas(64) uint32_t words[BLOCK];
    KEEP_LOOP
    for (int i = 0; i < BLOCK; i++) {
        const float quotient = how.divides ? values[i] / factor : values[i] * factor;
        words[i] = code_of(how.element, how.levels, how.shifts ? quotient + zero_point : quotient);
    }
    narrow_block(words, out);
}

typedef struct {
    alignas(64) uint8_t at[DEV_STRIP];
} codes_t;

/* Where to encode `count` elements in whole groups of that size: in their place if they fit. */
static inline uint8_t *room_for_codes(dev_element_t element, int64_t count, int64_t size,
                                      uint8_t *place, codes_t *buffer)
{
    return dev_element_is_nibble(element) || count & (size - 1) ? buffer->at : place;
}

/* Moves them from that room to their place. */
static inline void store_codes(dev_element_t element, const uint8_t *codes, int64_t count,
                               uint8_t *place)
{
    if (!dev_element_is_nibble(element)) {
        if (codes != place)
            memcpy(place, codes, count);
        return;
    }
    /* NOLINTBEGIN(clang-analyzer-core.*): it does not see that the blocks cover `count` codes */
    for (int64_t i = 0; i < count / 2; i++)
        place[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
    if (count % 2)
        place[count / 2] = codes[count - 1];
    /* NOLINTEND(clang-analyzer-core.*) */
}

#endif
