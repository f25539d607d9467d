/* Into the types with a float scale for each group. Each step has a loop of its own, so that no
 * group waits for its own range, and the scales vectorise too. */
#include "kernels/cpu/quantize/encode.h"
#include "kernels/cpu/quantize/measure.h"

DEV_SPECIALIZED void cover(dev_quantization_t type, const groups_t *groups,
                           choices_t *restrict chosen)
{
    FOR_EACH_GROUP (i, groups) {
        const dev_group_t group = dev_group_covering(type, range_at(type, groups, i));
        chosen->scales[i] = group.scale;
        chosen->zero_points[i] = group.zero_point;
    }
}

DEV_SPECIALIZED void encode(dev_quantization_t type, const float *values, const groups_t *groups,
                            const choices_t *chosen, uint8_t *restrict codes)
{
    const encoding_t how = {type.element, dev_element_levels(type.element, type.zero_points), false,
                            !is_symmetric(&type)};
    const int shift = __builtin_ctz(type.group / BLOCK);
    float inverses[STRIP_BLOCKS];
    int32_t unusable = 0;
    FOR_EACH_GROUP (i, groups) {
        inverses[i] = 1 / chosen->scales[i];
        unusable += !dev_scale_is_usable(chosen->scales[i]);
    }
    for (int64_t block = 0; block < groups->blocks; block++)
        encode_block(how, values + block * BLOCK, inverses[block >> shift],
                     (float)chosen->zero_points[block >> shift], codes + block * BLOCK);
    if (unusable == (-groups->count & (LANES - 1))) /* only those past the last */
        return;
    for (int64_t i = 0; i < groups->count; i++)
        if (!dev_scale_is_usable(chosen->scales[i]))
            memset(codes + i * type.group, chosen->zero_points[i], type.group);
}

static void store_groups(const dev_quantize_job_t *job, const dev_cells_t *span,
                         const parts_t *parts, const choices_t *chosen)
{
    uint32_t narrowed[STRIP_BLOCKS]; /* their own place may be unaligned */
    dev_narrow(job->type.scale_dtype, chosen->scales, parts->groups, narrowed);
    memcpy(parts->scales, narrowed, dev_row_bytes(job->type.scale_dtype, parts->groups));
    if (!parts->zero_points)
        return;
    for (int64_t i = 0; i < parts->groups; i++)
        parts->zero_points[i] = (uint8_t)chosen->zero_points[i];
    if (span->first + span->count == span->columns)
        memset(parts->zero_points + parts->groups, 0,
               -parts->groups & (scale_size(job->type.scale_dtype) - 1));
}

DEV_SPECIALIZED void quantize(const dev_quantize_job_t *job, const dev_cells_t *span,
                              dev_element_t element, bool zero_points)
{
    if (!job->type.group || job->type.scale_dtype == DEV_UINT8)
        __builtin_unreachable(); /* which spares the loops those cases */
    const dev_quantization_t type = {element, job->type.group, job->type.scale_dtype, zero_points,
                                     false};
    const parts_t parts = parts_of(job, &job->op->out, span);
    dev_strip_t strip;
    groups_t groups;
    choices_t chosen;
    codes_t buffer;
    const float *values = load_padded(job->op, span, type.group, &strip);
    uint8_t *codes = room_for_codes(element, span->count, type.group, parts.codes, &buffer);
    find_ranges(type, values, parts.groups, &groups);
    cover(type, &groups, &chosen);
    if (job->op->args.quantize.scale_rounding == DEV_SCALE_SEARCH)
        search_groups(type, values, &groups, &chosen);
    store_groups(job, span, &parts, &chosen);
    encode(type, values, &groups, &chosen, codes);
    store_codes(element, codes, span->count, parts.codes);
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
