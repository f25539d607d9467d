/* DEV_SCALE_SEARCH: a fixed list of candidate scales, of which the first with the least squared
 * error wins. Errors are integers, so their sum is the same in any order.
 *
 * As in scales.h, no result may ever change, and nothing may be contracted. */
#ifndef DEV_KERNELS_SCALE_SEARCH_H
#define DEV_KERNELS_SCALE_SEARCH_H

#include "kernels/scales.h"

#define DEV_SEARCH_CANDIDATES 17

/* A group that is far out in the range of its scale's type keeps the plain rule. */
DEV_FORMAT_FN bool dev_search_applies(dev_quantization_t type, dev_range_t range)
{
    const uint32_t reach = type.scale_dtype == DEV_F16 ? 15 : 100;
    return (dev_range_amax(range) >> 23) - (127 - reach) < 2 * reach;
}

DEV_FORMAT_FN int dev_search_count(dev_quantization_t type)
{
    return type.scale_dtype == DEV_UINT8 ? 2 : DEV_SEARCH_CANDIDATES;
}

/* What candidate 1 to 16 multiplies the plain step by. Four bits gain by clipping, the more so in a
 * long row. Eight gain mostly where the values happen to fall near levels. */
DEV_FORMAT_FN float dev_search_factor(dev_quantization_t type, int number)
{
    if (type.element == DEV_ELEMENT_UINT4)
        return type.group ? (float)(53 + number) / 64 : (float)(16 + number) / 32;
    return type.element == DEV_ELEMENT_INT8 ? (float)(253 + number) / 256
                                            : (float)(16 + number) / 16;
}

/* An MX block tries the OCP rule's scale, and twice that. */
DEV_FORMAT_FN dev_group_t dev_search_mx_candidate(dev_element_t element, uint32_t amax, int number)
{
    const uint32_t code = dev_mx_scale(dev_element_format(element), amax, false);
    const dev_group_t group = {dev_f32_from_bits((code + (uint32_t)number) << 23), 0};
    return group;
}

/* A zero point centres the levels on the range. Without one, uint4 has a level more below its zero
 * than above, so the scale takes the sign that puts the largest magnitude there. */
DEV_FORMAT_FN dev_group_t dev_search_float_candidate(dev_quantization_t type, dev_range_t range,
                                                     float factor)
{
    const dev_levels_t levels = dev_element_levels(type.element, type.zero_points);
    const float above = dev_f32_from_bits(range.above), below = dev_f32_from_bits(range.below);
    const float step =
        type.zero_points ? (above + below) / (levels.most - levels.least)
                         : dev_f32_from_bits(dev_range_amax(range)) / (levels.zero - levels.least);
    const float scale = dev_scale_stored(type, step * factor);
    const float centre = (levels.least + levels.most + (below - above) / scale) / 2;
    const uint32_t flips =
        type.element == DEV_ELEMENT_UINT4 && !type.zero_points ? range.above > range.below : 0;
    const dev_group_t group = {dev_f32_from_bits(dev_f32_bits(scale) | flips << 31),
                               type.zero_points ? dev_levels_round(levels, centre)
                                                : (int32_t)levels.zero};
    return group;
}

/* The candidates from 1 on. */
DEV_FORMAT_FN dev_group_t dev_search_other(dev_quantization_t type, dev_range_t range, int number)
{
    return type.scale_dtype == DEV_UINT8
               ? dev_search_mx_candidate(type.element, dev_range_amax(range), number)
               : dev_search_float_candidate(type, range, dev_search_factor(type, number));
}

/* Candidate 0 is the plain rule's. */
DEV_FORMAT_FN dev_group_t dev_search_candidate(dev_quantization_t type, dev_range_t range,
                                               int number)
{
    return number || type.scale_dtype == DEV_UINT8 ? dev_search_other(type, range, number)
                                                   : dev_group_covering(type, range);
}

/* A candidate, prepared for measuring. */
typedef struct {
    float inverse;     /* of its scale */
    float weight;      /* its scale, in units of 2^-12 of the largest magnitude; 2^-15 for 8 bits */
    float least, most; /* the levels, less its zero point */
} dev_trial_t;

DEV_FORMAT_FN dev_trial_t dev_search_trial(dev_quantization_t type, dev_range_t range,
                                           dev_group_t candidate)
{
    const dev_levels_t levels = dev_element_levels(type.element, type.zero_points);
    const float units = dev_element_is_nibble(type.element) ? 4096 : 32768;
    const dev_trial_t trial = {
        1 / candidate.scale, candidate.scale * (units / dev_f32_from_bits(dev_range_amax(range))),
        levels.least - (float)candidate.zero_point, levels.most - (float)candidate.zero_point};
    return trial;
}

/* A value's squared error in those units, rounded down. 128 of them fit in 32 bits. */
DEV_FORMAT_FN uint32_t dev_search_error(dev_element_t element, dev_trial_t trial, float value)
{
    const dev_levels_t levels = {trial.least, trial.most, 0};
    float exact = value * trial.inverse, rounded;
    if (dev_element_is_integer(element)) {
        rounded = dev_f32_from_bits(dev_levels_sum(levels, exact)) - DEV_INTEGER_ADDER;
    } else {
        const float limited = dev_levels_magnitude(levels, exact);
        const float adder = dev_minifloat_adder(dev_element_format(element), limited);
        exact = dev_f32_from_bits(dev_f32_bits(exact) & DEV_F32_MAGNITUDE);
        rounded = limited + adder - adder;
    }
    const float error = (exact - rounded) * trial.weight;
    const uint32_t square = dev_f32_bits(error * error), most = (127 + 24U) << 23;
    return (uint32_t)(int32_t)dev_f32_from_bits(square < most ? square : most);
}

/* What a candidate's sum over a group of that size is raised by before it is compared. The plain
 * rule loses only by more than rounding down can account for. */
DEV_FORMAT_FN uint64_t dev_search_handicap(int number, uint64_t size)
{
    return number ? size : 0;
}

#endif
