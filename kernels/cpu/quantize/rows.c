/* Into the types with a scale for each row. */
#include "kernels/cpu/quantize/encode.h"

/* The part of a span that starts `done` cells into it, up to a strip. */
static dev_cells_t strip_of(const dev_cells_t *span, int64_t done)
{
    return (dev_cells_t){span->row, span->first + done, DEV_MIN(DEV_STRIP, span->count - done),
                         span->columns};
}

static dev_range_t range_of(const dev_quantize_job_t *job, const dev_cells_t *span)
{
    const bool symmetric = is_symmetric(&job->type);
    dev_range_t range = {0, 0};
    dev_strip_t strip;
    for (int64_t done = 0; done < span->count && dev_checkpoint(); done += DEV_STRIP) {
        const dev_cells_t part = strip_of(span, done);
        const float *values = load_padded(job->op, &part, 1, &strip);
        const uint32_t above = symmetric ? extreme_of(MAGNITUDES, values, part.count)
                                         : extreme_of(ABOVE, values, part.count);
        const uint32_t below = symmetric ? 0 : extreme_of(BELOW, values, part.count);
        range = (dev_range_t){DEV_MAX(range.above, above), DEV_MAX(range.below, below)};
    }
    return range;
}

static bool has_given_scale(const dev_quantize_job_t *job)
{
    return job->op->in[DEV_IN_SCALE].layout.dtype;
}

DEV_SPECIALIZED void encode_strip(dev_element_t element, bool whole_range,
                                  const float *restrict values, int64_t count, dev_group_t group,
                                  uint32_t *restrict codes)
{
    const dev_levels_t levels = dev_element_levels(element, whole_range);
    for (int64_t i = 0; i < count; i++)
        codes[i] = code_of(element, levels, values[i] / group.scale, (float)group.zero_point);
}

static void encode(const dev_quantize_job_t *job, const dev_cells_t *span, dev_group_t group)
{
    const dev_element_t element = job->type.element;
    const bool whole_range = job->type.zero_points || has_given_scale(job);
    dev_strip_t strip;
    codes_t codes;
    for (int64_t done = 0; done < span->count && dev_checkpoint(); done += DEV_STRIP) {
        const dev_cells_t part = strip_of(span, done);
        const float *values = load_padded(job->op, &part, 1, &strip);
        if (!dev_scale_is_usable(group.scale))
            for (int64_t i = 0; i < part.count; i++)
                codes.at[i] = (uint32_t)group.zero_point;
        else if (element == DEV_ELEMENT_E4M3)
            encode_strip(DEV_ELEMENT_E4M3, false, values, part.count, group, codes.at);
        else if (element == DEV_ELEMENT_UINT4)
            encode_strip(DEV_ELEMENT_UINT4, false, values, part.count, group, codes.at);
        else
            encode_strip(DEV_ELEMENT_INT8, whole_range, values, part.count, group, codes.at);
        store_codes(element, codes.at, part.count, parts_of(job, &job->op->out, &part).codes);
    }
}

static void store_group(const dev_quantize_job_t *job, int64_t row, dev_group_t group)
{
    char *scale = (char *)job->op->out.scales + row * job->row_scale_bytes;
    const uint32_t padded_zero_point = (uint8_t)group.zero_point;
    memcpy(scale, &group.scale, sizeof group.scale);
    if (job->type.zero_points)
        memcpy(scale + sizeof group.scale, &padded_zero_point, sizeof padded_zero_point);
}

void DEV_ISA_SYMBOL(dev_cells_quantize_row)(void *context, const dev_cells_t *span)
{
    const dev_quantize_job_t *job = context;
    const dev_range_t range = range_of(job, span);
    const dev_group_t group =
        has_given_scale(job)
            ? dev_group_given(job->type, range, job->given_scale, job->given_zero_point)
            : dev_group_covering(job->type, range);
    store_group(job, span->row, group);
    encode(job, span, group);
}

/* ---- One scale for the whole tensor ---------------------------------------------------------- */

static void raise_to(_Atomic uint32_t *extreme, uint32_t value)
{
    uint32_t seen = atomic_load(extreme);
    while (seen < value && !atomic_compare_exchange_weak(extreme, &seen, value))
        continue;
}

void DEV_ISA_SYMBOL(dev_cells_find_range)(void *context, const dev_cells_t *span)
{
    dev_quantize_job_t *job = context;
    const dev_range_t range = range_of(job, span);
    raise_to(&job->above, range.above);
    raise_to(&job->below, range.below);
}

static dev_group_t tensor_group(dev_quantize_job_t *job)
{
    return dev_group_covering(job->type,
                              (dev_range_t){atomic_load(&job->above), atomic_load(&job->below)});
}

void DEV_ISA_SYMBOL(dev_cells_store_tensor_scale)(void *context, const dev_cells_t *span)
{
    const dev_group_t group = tensor_group(context);
    for (int64_t row = span->first; row < span->first + span->count; row++)
        store_group(context, row, group);
}

void DEV_ISA_SYMBOL(dev_cells_quantize_tensor)(void *context, const dev_cells_t *span)
{
    encode(context, span, tensor_group(context));
}
