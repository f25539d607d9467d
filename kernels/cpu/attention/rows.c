#include "kernels/cpu/attention/rows.h"

void dev_attention_find_block(const dev_attention_task_t *task, int64_t group, int64_t first,
                              int64_t end, block_t *restrict out_block)
{
    const dev_attention_job_t *job = task->job;
    const int64_t count = DEV_MAX(end - first, 0), page_size = job->a.page_size;
    const dev_heads_t k = job->k, v = job->v;
    out_block->first = first;
    out_block->count = count;
    if (!count)
        return;
    int64_t j = 0;
    for (int64_t place = first / page_size, slot = first % page_size; j < count; slot = 0) {
        const int64_t page = dev_attention_page(&job->a, task->sequence.number, place++);
        const char *keys = k.data + page * k.sequence + group * k.head;
        const char *values = v.data + page * v.sequence + group * v.head;
        for (int64_t stop = DEV_MIN(count, j + page_size - slot); j < stop; j++, slot++) {
            out_block->k[j] = keys + slot * k.token;
            out_block->v[j] = values + slot * v.token;
        }
    }
    for (; j % LANES; j++) {
        out_block->k[j] = out_block->k[count - 1];
        out_block->v[j] = out_block->v[count - 1];
    }
}

TEMPLATE unsigned load_bias(dev_dtype_t dtype, const char *row, int64_t step, int64_t count,
                            vec_t *out_bias)
{
    const int64_t size = dtype == DEV_BOOL ? 1 : size_of(dtype);
    ivec_t seen = {0}, hidden = {0}, biased = {0};
    for (int64_t at = 0; at < count; at += LANES) {
        const char *from = row + at * step;
        char gathered[VECTOR_BYTES];
        if (step != size || at + LANES > count) {
            for (int64_t i = 0; i < LANES; i++)
                memcpy(gathered + i * size, from + DEV_MIN(i, count - 1 - at) * step, size);
            from = gathered;
        }
        const vec_t bias =
            dtype == DEV_BOOL
                ? (vec_t)((vec_load_int8((const uint8_t *)from) == 0) & (ivec_t)vec_of(-INFINITY))
                : vec_load_floats(dtype, from, 0);
        seen |= (ivec_t)bias ^ (ivec_t)vec_of(-INFINITY);
        hidden |= bias == -INFINITY;
        biased |= (ivec_t)bias;
        *out_bias++ = bias;
    }
    return (vec_any(seen != 0) ? SOME_SEEN : 0) | (vec_any(hidden) ? SOME_HIDDEN : 0) |
           (vec_any(biased != 0) ? SOME_BIASED : 0);
}

unsigned dev_attention_load_bias(const dev_attention_job_t *job, const char *row, int64_t first,
                                 int64_t count, vec_t *out_bias)
{
    const int64_t step = job->mask_step;
    row += first * step;
    switch (job->mask_dtype) {
    case DEV_BOOL:
        return load_bias(DEV_BOOL, row, step, count, out_bias);
    case DEV_F32:
        return load_bias(DEV_F32, row, step, count, out_bias);
    case DEV_F16:
        return load_bias(DEV_F16, row, step, count, out_bias);
    default:
        return load_bias(DEV_BF16, row, step, count, out_bias);
    }
}

/* Rounds to nearest even, into the elements of a row from `at` that are before `end`. */
TEMPLATE void store_until(dev_dtype_t dtype, char *row, int64_t at, int64_t end, vec_t floats)
{
    uint8_t part[VECTOR_BYTES], *place = (uint8_t *)row + at * size_of(dtype);
    uint8_t *to = at + LANES <= end ? place : part;
    const ivec_t is_nan = ((ivec_t)floats & DEV_F32_MAGNITUDE) > (int32_t)DEV_F32_INF;
    const uvec_t bits = (uvec_t)vec_select(is_nan, vec_splat(DEV_F32_NAN), floats);
    if (dtype == DEV_F32)
        vec_store(to, floats);
    else if (dtype == DEV_F16)
        vec_store_f16(to, floats);
    else
        vec_store_uint16(to, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
    if (to == part)
        memcpy(place, part, (end - at) * size_of(dtype));
}

void dev_attention_finish(const dev_attention_task_t *task, int64_t group, int64_t row,
                          dev_partial_t *partials, int64_t count, int64_t step)
{
    const dev_attention_job_t *job = task->job;
    const dev_attention_t *a = &job->a;
    float weights[DEV_MOST_PIECES], total = partials->total;
    weights[0] = 1;
    if (count > 1 || job->sinks) {
        const int64_t head = group * job->share + row % job->share;
        const float sink =
            job->sinks ? vec_load_until(job->dtype, job->sinks, head, head + 1)[0] : -INFINITY;
        float top = sink;
        for (int64_t i = 0; i < count; i++)
            top = DEV_MAX(top, dev_partial_at(a, partials, i * step)->top);
        total = vec_exp(vec_of(sink - top))[0];
        for (int64_t i = 0; i < count; i++) {
            const dev_partial_t *partial = dev_partial_at(a, partials, i * step);
            weights[i] = vec_exp(vec_of(partial->top - top))[0];
            total += weights[i] * partial->total;
        }
    }
    char *out = row_of(task, &job->out, group, row);
    const dev_dtype_t dtype = job->dtype;
    const int64_t size = a->value_size, floats = step * dev_padded_size(size);
    for (int64_t at = 0; at < size; at += LANES) {
        vec_t sum = {0};
        for (int64_t i = 0; i < count && total != 0; i++)
            sum += weights[i] * vec_load(partials->values + i * floats + at);
        store_until(dtype, out, at, size, total != 0 ? sum * (1 / total) : sum);
    }
}
