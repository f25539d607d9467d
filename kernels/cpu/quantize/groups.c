/* Into the types with a float scale for each group. Each step has a loop of its own, so that no
 * group waits for its own range, and the scales vectorise too. */
#include "kernels/cpu/quantize/encode.h"

typedef struct {
    float scales[STRIP_BLOCKS];
    int32_t zero_points[STRIP_BLOCKS];
} groups_t;

DEV_SPECIALIZED void find_extremes(side_t side, const float *values, int64_t size, int64_t count,
                                   uint32_t *restrict out)
{
    for (int64_t group = 0; group < count; group++)
        out[group] = extreme_of(side, values + group * size, size);
}

DEV_SPECIALIZED void cover(dev_quantization_t type, const float *values, int64_t count,
                           groups_t *restrict out)
{
    uint32_t above[STRIP_BLOCKS], below[STRIP_BLOCKS];
    const bool symmetric = is_symmetric(&type);
    find_extremes(symmetric ? MAGNITUDES : ABOVE, values, type.group, count, above);
    if (!symmetric)
        find_extremes(BELOW, values, type.group, count, below);
    for (int64_t i = 0; i < count; i++) {
        const dev_group_t group =
            dev_group_covering(type, (dev_range_t){above[i], symmetric ? 0 : below[i]});
        out->scales[i] = group.scale;
        out->zero_points[i] = group.zero_point;
    }
}

DEV_SPECIALIZED void encode(dev_quantization_t type, const float *restrict values, int64_t count,
                            const groups_t *groups, uint32_t *restrict codes)
{
    const dev_levels_t levels = dev_element_levels(type.element, type.zero_points);
    for (int64_t group = 0; group < count; group++) {
        const float inverse = 1 / groups->scales[group];
        const float zero_point = (float)groups->zero_points[group];
        for (int64_t i = 0; i < type.group; i++)
            codes[i] = dev_scale_is_usable(groups->scales[group])
                           ? code_of(type.element, levels, values[i] * inverse, zero_point)
                           : (uint32_t)groups->zero_points[group];
        values += type.group;
        codes += type.group;
    }
}

static void store_groups(const dev_quantize_job_t *job, const dev_cells_t *span,
                         const parts_t *parts, const groups_t *groups)
{
    dev_narrow(job->type.scale_dtype, groups->scales, parts->groups, parts->scales);
    if (!parts->zero_points)
        return;
    for (int64_t i = 0; i < parts->groups; i++)
        parts->zero_points[i] = (uint8_t)groups->zero_points[i];
    if (span->first + span->count == span->columns)
        memset(parts->zero_points + parts->groups, 0,
               -parts->groups & (scale_size(job->type.scale_dtype) - 1));
}

DEV_SPECIALIZED void quantize(const dev_quantize_job_t *job, const dev_cells_t *span,
                              dev_element_t element, bool zero_points)
{
    const dev_quantization_t type = {element, job->type.group, job->type.scale_dtype, zero_points,
                                     false};
    const parts_t parts = parts_of(job, &job->op->out, span);
    dev_strip_t strip;
    groups_t groups;
    codes_t codes;
    const float *values = load_padded(job->op, span, type.group, &strip);
    cover(type, values, parts.groups, &groups);
    store_groups(job, span, &parts, &groups);
    encode(type, values, parts.groups, &groups, codes.at);
    store_codes(element, codes.at, span->count, parts.codes);
}

void DEV_ISA_SYMBOL(dev_cells_quantize_groups)(void *context, const dev_cells_t *span)
{
    const dev_quantize_job_t *job = context;
    const dev_quantization_t *type = &job->type;
    if (type->element == DEV_ELEMENT_E4M3)
        quantize(job, span, DEV_ELEMENT_E4M3, false);
    else if (type->element == DEV_ELEMENT_INT8 && !type->zero_points)
        quantize(job, span, DEV_ELEMENT_INT8, false);
    else if (type->element == DEV_ELEMENT_INT8)
        quantize(job, span, DEV_ELEMENT_INT8, true);
    else if (!type->zero_points)
        quantize(job, span, DEV_ELEMENT_UINT4, false);
    else
        quantize(job, span, DEV_ELEMENT_UINT4, true);
}
