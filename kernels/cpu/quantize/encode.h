/* The steps that the quantising kernels share. Each gives the bits of kernels/scales.h. */
#ifndef DEV_KERNELS_CPU_QUANTIZE_ENCODE_H
#define DEV_KERNELS_CPU_QUANTIZE_ENCODE_H

#include "kernels/cpu/quantize/parts.h"

/* One word a code, which is in its low byte. */
typedef struct {
    alignas(64) uint32_t at[DEV_STRIP];
} codes_t;

/* Which values an extreme is taken over. */
typedef enum { MAGNITUDES, ABOVE, BELOW } side_t;

/* A value's magnitude, or a negative number if it is on the other side. Every vector unit can
 * compare signed lanes. */
DEV_SPECIALIZED int32_t magnitude_on(side_t side, float value)
{
    const uint32_t bits = dev_f32_bits(value);
    return (int32_t)(side == ABOVE   ? bits
                     : side == BELOW ? bits ^ ~DEV_F32_MAGNITUDE
                                     : bits & DEV_F32_MAGNITUDE);
}

DEV_SPECIALIZED uint32_t extreme_of(side_t side, const float *values, int64_t count)
{
    int32_t extreme = 0;
    for (int64_t i = 0; i < count; i++) {
        const int32_t magnitude = magnitude_on(side, values[i]);
        extreme = DEV_MAX(extreme, magnitude);
    }
    return (uint32_t)extreme;
}

/* If so, the largest magnitude can stand for both ends of a range. */
static inline bool is_symmetric(const dev_quantization_t *type)
{
    return type->element != DEV_ELEMENT_UINT4 && !type->zero_points;
}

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

/* Of a value over its scale. */
DEV_SPECIALIZED uint32_t code_of(dev_element_t element, dev_levels_t levels, float quotient,
                                 float zero_point)
{
    if (dev_element_is_integer(element))
        return dev_f32_bits(dev_levels_clamp(levels, quotient + zero_point) + DEV_INTEGER_ADDER);
    const dev_minifloat_t format = dev_element_format(element);
    const float magnitude = fabsf(quotient);
    return dev_f32_bits(quotient) >> 31 << format.sign_at |
           dev_round_by_adding(format, DEV_MIN(magnitude, levels.most));
}

static inline void store_codes(dev_element_t element, const uint32_t *restrict codes, int64_t count,
                               uint8_t *restrict out)
{
    /* NOLINTBEGIN(clang-analyzer-core.*): it does not see that the blocks cover `count` codes */
    if (!has_nibbles(element)) {
        for (int64_t i = 0; i < count; i++)
            out[i] = (uint8_t)codes[i];
        return;
    }
    for (int64_t i = 0; i < count / 2; i++)
        out[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
    if (count % 2)
        out[count / 2] = (uint8_t)codes[count - 1];
    /* NOLINTEND(clang-analyzer-core.*) */
}

#endif
