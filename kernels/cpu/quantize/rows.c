/* Into the types with a scale for each row. */
#include "kernels/cpu/quantize/encode.h"
#include "kernels/cpu/quantize/measure.h"

/* The part of a span that starts `done` cells into it, up to a strip. */
static dev_cells_t strip_of(const dev_cells_t *span, int64_t done)
{
    return (dev_cells_t){span->row, span->first + done, DEV_MIN(DEV_STRIP, span->count - done),
                         span->columns};
}

DEV_SPECIALIZED uint32_t extreme_of(side_t side, const float *values, int64_t count)
{
    ivec_t extremes = {0};
    for (int64_t at = 0; at < count; at += BLOCK)
        extremes = max_words(extremes, block_extremes(side, values + at));
    extremes = max_words(extremes, SHUFFLE(extremes, extremes, ACROSS_8));
    extremes = max_words(extremes, SHUFFLE(extremes, extremes, ACROSS_4));
    extremes = max_words(extremes, SHUFFLE(extremes, extremes, ACROSS_2));
    return (uint32_t)DEV_MAX(extremes[0], extremes[1]);
}

static dev_range_t range_of(const dev_quantize_job_t *job, const dev_cells_t *span)
{
    const bool symmetric = is_symmetric(&job->type);
    dev_range_t range = {0, 0};
    dev_strip_t strip;
    for (int64_t done = 0; done < span->count && dev_checkpoint(); done += DEV_STRIP) {
        const dev_cells_t part = strip_of(span, done);
        const float *values = load_padded(job->op, &part, BLOCK, &strip);
        const uint32_t above = symmetric ? extreme_of(MAGNITUDES, values, part.count)
                                         : extreme_of(ABOVE, values, part.count);
        const uint32_t below = symmetric ? 0 : extreme_of(BELOW, values, part.count);
        range = (dev_range_t){DEV_MAX(range.above, above), DEV_MAX(range.below, below)};
    }
    return range;
}

DEV_SPECIALIZED uint64_t error_of(dev_element_t element, dev_trial_t trial, const float *values,
                                  int64_t count)
{
    uint64_t error = 0;
    for (int64_t at = 0; at < count;) {
        uvec_t errors = {0};
        for (const int64_t end = DEV_MIN(at + 128 * LANES, count); at < end; at += BLOCK)
            errors += block_errors(element, trial, values + at);
        for (int lane = 0; lane < LANES; lane++)
            error += errors[lane];
    }
    return error;
}

static dev_group_t search(const dev_quantize_job_t *job, const dev_cells_t *span, dev_range_t range)
{
    const dev_element_t element = job->type.element;
    dev_trial_t trials[DEV_SEARCH_CANDIDATES];
    uint64_t errors[DEV_SEARCH_CANDIDATES];
    for (int i = 0; i < DEV_SEARCH_CANDIDATES; i++) {
        trials[i] = dev_search_trial(job->type, range, dev_search_candidate(job->type, range, i));
        errors[i] = dev_search_handicap(i, (uint64_t)span->count);
    }
    dev_strip_t strip;
    for (int64_t done = 0; done < span->count && dev_checkpoint(); done += DEV_STRIP) {
        const dev_cells_t part = strip_of(span, done);
        const float *values = load_padded(job->op, &part, BLOCK, &strip);
        for (int i = 0; i < DEV_SEARCH_CANDIDATES; i++) /* uint4 differs only in its trials */
            errors[i] += element == DEV_ELEMENT_E4M3
                             ? error_of(DEV_ELEMENT_E4M3, trials[i], values, part.count)
                             : error_of(DEV_ELEMENT_INT8, trials[i], values, part.count);
    }
    int best = 0;
    for (int i = 1; i < DEV_SEARCH_CANDIDATES; i++)
        best = errors[i] < errors[best] ? i : best;
    return dev_search_candidate(job->type, range, best);
}

static bool has_given_scale(const dev_quantize_job_t *job)
{
    return job->op->in[DEV_IN_SCALE].layout.dtype;
}

DEV_SPECIALIZED void encode_strip(encoding_t how, const float *values, int64_t count,
                                  dev_group_t group, uint8_t *codes)
{
    for (int64_t at = 0; at < count; at += BLOCK)
        encode_block(how, values + at, group.scale, (float)group.zero_point, codes + at);
}

static void encode(const dev_quantize_job_t *job, const dev_cells_t *span, dev_group_t group)
{
    const dev_element_t element = job->type.element;
    const dev_levels_t levels =
        dev_element_levels(element, job->type.zero_points || has_given_scale(job));
    dev_strip_t strip;
    codes_t buffer;
    for (int64_t done = 0; done < span->count && dev_checkpoint(); done += DEV_STRIP) {
        const dev_cells_t part = strip_of(span, done);
        const float *values = load_padded(job->op, &part, BLOCK, &strip);
        uint8_t *place = parts_of(job, &job->op->out, &part).codes;
        uint8_t *codes = room_for_codes(element, part.count, BLOCK, place, &buffer);
        if (!dev_scale_is_usable(group.scale))
            memset(codes, group.zero_point, part.count);
        else if (element == DEV_ELEMENT_E4M3)
            encode_strip((encoding_t){DEV_ELEMENT_E4M3, levels, true, false}, values, part.count,
                         group, codes);
        else /* uint4 differs only in its levels */
            encode_strip((encoding_t){DEV_ELEMENT_INT8, levels, true, true}, values, part.count,
                         group, codes);
        store_codes(element, codes, part.count, place);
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
    const bool searches = job->op->args.quantize.scale_rounding == DEV_SCALE_SEARCH &&
                          dev_search_applies(job->type, range);
    const dev_group_t group =
        searches ? search(job, span, range)
        : has_given_scale(job)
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
