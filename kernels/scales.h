/* How quantising chooses a group's float scale and zero point, and rounds to an integer.
 *
 * These rules fix the bytes of kept modules, so no result may ever change. Every operation is in
 * f32 and rounds on its own: compile without contraction. Like formats.h, the file is C and C++. */
#ifndef DEV_KERNELS_SCALES_H
#define DEV_KERNELS_SCALES_H

#include "kernels/formats.h"
#include "proto/devclient_types.h"

typedef struct {
    float scale;
    int zero_point;
} dev_group_t;

/* The largest magnitudes among a group's positive and its negative values, as f32 bits. */
typedef struct {
    uint32_t above, below;
} dev_range_t;

DEV_FORMAT_FN uint32_t dev_range_amax(dev_range_t range)
{
    return range.above > range.below ? range.above : range.below;
}

/* The elements that quantising writes, and the one that stands for 0 without a zero point. */
typedef struct {
    float least, most, zero;
} dev_levels_t;

DEV_FORMAT_FN dev_minifloat_t dev_element_format(dev_element_t element)
{
    return element == DEV_ELEMENT_E2M1   ? dev_format_e2m1()
           : element == DEV_ELEMENT_E4M3 ? dev_format_e4m3()
                                         : dev_format_e5m2();
}

DEV_FORMAT_FN bool dev_element_is_integer(dev_element_t element)
{
    return element == DEV_ELEMENT_INT8 || element == DEV_ELEMENT_UINT4;
}

DEV_FORMAT_FN bool dev_element_is_nibble(dev_element_t element)
{
    return element == DEV_ELEMENT_UINT4 || element == DEV_ELEMENT_E2M1;
}

/* int8 is symmetric unless it has a zero point or a given scale: `whole_range` says so. */
DEV_FORMAT_FN dev_levels_t dev_element_levels(dev_element_t element, bool whole_range)
{
    const dev_minifloat_t format = dev_element_format(element);
    const float largest = dev_minifloat_to_f32(format, format.largest);
    const dev_levels_t nibbles = {0, 15, 8}, bytes = {whole_range ? -128.0F : -127.0F, 127, 0};
    const dev_levels_t floats = {-largest, largest, 0};
    return element == DEV_ELEMENT_UINT4 ? nibbles : element == DEV_ELEMENT_INT8 ? bytes : floats;
}

/* In a sum with this, the last place is 1 and the low byte is the integer. */
#define DEV_INTEGER_ADDER 12582912.0F

/* Limits are applied to the bits, which compilers vectorise better than selections of floats. The
 * limits are not negative. */
DEV_FORMAT_FN uint32_t dev_bits_clamp(float value, float least, float most)
{
    int32_t bits = (int32_t)dev_f32_bits(value);
    const int32_t low = (int32_t)dev_f32_bits(least), high = (int32_t)dev_f32_bits(most);
    bits = bits < high ? bits : high;
    return (uint32_t)(bits > low ? bits : low);
}

/* The bits of the adder plus the nearest integer level, ties to even. */
DEV_FORMAT_FN uint32_t dev_levels_sum(dev_levels_t levels, float value)
{
    return dev_bits_clamp(value + DEV_INTEGER_ADDER, levels.least + DEV_INTEGER_ADDER,
                          levels.most + DEV_INTEGER_ADDER);
}

/* That level itself. */
DEV_FORMAT_FN int32_t dev_levels_round(dev_levels_t levels, float value)
{
    return (int32_t)(dev_levels_sum(levels, value) - dev_f32_bits(DEV_INTEGER_ADDER));
}

/* A value's magnitude, limited to the levels of a float element. */
DEV_FORMAT_FN float dev_levels_magnitude(dev_levels_t levels, float value)
{
    const int32_t bits = (int32_t)(dev_f32_bits(value) & DEV_F32_MAGNITUDE);
    const int32_t most = (int32_t)dev_f32_bits(levels.most);
    return dev_f32_from_bits((uint32_t)(bits < most ? bits : most));
}

/* A positive scale as its type stores it. A row's stays as it is. A group's is rounded up, so that
 * nothing clips, and kept where both it and its reciprocal are normal in f32. */
DEV_FORMAT_FN float dev_scale_stored(dev_quantization_t type, float scale)
{
    const bool f16 = type.scale_dtype == DEV_F16;
    const float least = !type.group ? 0 : dev_f32_from_bits((f16 ? 127 - 24U : 1U) << 23);
    const float most = f16 ? 65504 : dev_f32_from_bits(DEV_F32_INF);
    const uint32_t bits = dev_bits_clamp(scale, least, most);
    const int32_t subnormal = (f16 ? 127 - 14 : 0) - (int32_t)(bits >> 23);
    const int32_t dropped = (f16                            ? 13
                             : type.scale_dtype == DEV_BF16 ? 16
                                                            : 0) +
                            (subnormal > 0 ? subnormal : 0);
    return dev_f32_from_bits((((bits - 1) >> dropped) + 1) << dropped);
}

/* The plain rule: the levels just cover the range. The scale is 0 for zeros, and NaN for a range
 * that is not finite. */
DEV_FORMAT_FN dev_group_t dev_group_covering(dev_quantization_t type, dev_range_t range)
{
    const dev_levels_t levels = dev_element_levels(type.element, type.zero_points);
    const float above = dev_f32_from_bits(range.above), below = dev_f32_from_bits(range.below);
    const float up = above / (levels.most - (type.zero_points ? levels.least : levels.zero));
    const float down = below / ((type.zero_points ? levels.most : levels.zero) - levels.least);
    const uint32_t larger = dev_bits_clamp(up, down, dev_f32_from_bits(DEV_F32_INF));
    const float step = type.zero_points ? up + down : dev_f32_from_bits(larger);
    const float scale = dev_scale_stored(type, step);
    const int32_t zero_point = dev_levels_round(levels, levels.least + below / scale);

    /* Masks, since the branches would keep a loop over groups from vectorising. */
    const uint32_t finite = -(uint32_t)(dev_range_amax(range) < DEV_F32_INF);
    const uint32_t usable = finite & -(uint32_t)(dev_f32_bits(step) != 0);
    const dev_group_t group = {
        dev_f32_from_bits((dev_f32_bits(scale) & usable) | (DEV_F32_NAN & ~finite)),
        type.zero_points ? zero_point & (int32_t)usable : (int32_t)levels.zero};
    return group;
}

/* A row's, from the scale and the zero point that the caller gave. */
DEV_FORMAT_FN dev_group_t dev_group_given(dev_quantization_t type, dev_range_t range, float scale,
                                          float zero_point)
{
    const dev_levels_t levels = dev_element_levels(type.element, true);
    const bool finite = dev_range_amax(range) < DEV_F32_INF &&
                        (dev_f32_bits(scale) & DEV_F32_MAGNITUDE) < DEV_F32_INF &&
                        (dev_f32_bits(zero_point) & DEV_F32_MAGNITUDE) < DEV_F32_INF;
    const dev_group_t group = {finite ? scale : dev_f32_from_bits(DEV_F32_NAN),
                               !type.zero_points ? (int32_t)levels.zero
                               : finite          ? dev_levels_round(levels, zero_point)
                                                 : 0};
    return group;
}

/* Under a scale of 0 or NaN, each element is the zero point. */
DEV_FORMAT_FN bool dev_scale_is_usable(float scale)
{
    return (dev_f32_bits(scale) & DEV_F32_MAGNITUDE) - 1 < DEV_F32_INF;
}

#endif
