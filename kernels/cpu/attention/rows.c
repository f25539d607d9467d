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

TEMPLATE vec_t bias_at(dev_dtype_t dtype, const char *from)
{
    if (dtype != DEV_BOOL)
        return vec_load_floats(dtype, from, 0);
    return vec_select(vec_load_int8((const uint8_t *)from) == 0, vec_of(-INFINITY), vec_of(0));
}

/* The lanes after the last key repeat the first lane. */
TEMPLATE unsigned load_bias(dev_dtype_t dtype, const char *row, int64_t step, int64_t count,
                            vec_t *out_bias)
{
    const int64_t size = dtype == DEV_BOOL ? 1 : float_bytes(dtype, 1);
    ivec_t seen = {0}, hidden = {0}, biased = {0};
    for (; count > 0; count -= LANES, row += LANES * step) {
        vec_t bias;
        if (step == size && count >= LANES) {
            bias = bias_at(dtype, row);
        } else {
            vec_t bytes =
                step == size ? vec_load_bytes((const uint8_t *)row, count * size) : vec_of(0);
            for (int64_t i = 0; i < DEV_MIN(count, LANES) && step != size; i++)
                memcpy((char *)&bytes + i * size, row + i * step, size);
            bias = bias_at(dtype, (const char *)&bytes);
            bias = vec_select(lanes_before(count), bias, vec_of(bias[0]));
        }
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
    if (job->mask_dtype == DEV_BOOL)
        return load_bias(DEV_BOOL, row, step, count, out_bias);
    return WITH_TYPE(job->mask_dtype, load_bias, row, step, count, out_bias);
}

/* Rounds to nearest even. */
TEMPLATE void store_floats(dev_dtype_t dtype, uint8_t *to, vec_t floats)
{
    const ivec_t is_nan = ((ivec_t)floats & DEV_F32_MAGNITUDE) > (int32_t)DEV_F32_INF;
    const uvec_t bits = (uvec_t)vec_select(is_nan, vec_splat(DEV_F32_NAN), floats);
    if (dtype == DEV_F32)
        vec_store(to, floats);
    else if (dtype == DEV_F16)
        vec_store_f16(to, floats);
    else
        vec_store_uint16(to, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

TEMPLATE void store_row(dev_dtype_t dtype, uint8_t *to, const float *values, int64_t size,
                        float factor)
{
    for (; size >= LANES; size -= LANES, values += LANES, to += float_bytes(dtype, LANES))
        store_floats(dtype, to, vec_load(values) * factor);
    if (size) {
        vec_t last = {0};
        store_floats(dtype, (uint8_t *)&last, vec_load(values) * factor);
        vec_store_bytes(to, float_bytes(dtype, size), last);
    }
}

void DEV_ISA_SYMBOL(dev_attention_merge)(const dev_attention_t *a, dev_partial_t *into,
                                         const dev_partial_t *other)
{
    const float top = DEV_MAX(into->top, other->top);
    const vec_t fade = vec_exp(vec_of(into->top - top));
    const vec_t other_fade = vec_exp(vec_of(other->top - top));
    into->top = top;
    into->total = into->total * fade[0] + other->total * other_fade[0];
    for (int64_t at = 0; at < a->value_size; at += LANES)
        vec_store(into->values + at,
                  vec_load(into->values + at) * fade + vec_load(other->values + at) * other_fade);
}

void dev_attention_finish(const dev_attention_task_t *task, int64_t group, int64_t row,
                          const dev_partial_t *partial)
{
    const dev_attention_job_t *job = task->job;
    const int64_t size = job->a.value_size;
    float total = partial->total, fade = 1;
    if (job->sinks) {
        const int64_t head = group * job->share + row % job->share;
        const float sink = element_of(job->dtype, job->sinks, head);
        const float top = DEV_MAX(sink, partial->top);
        fade = vec_exp(vec_of(partial->top - top))[0];
        total = total * fade + vec_exp(vec_of(sink - top))[0];
    }
    uint8_t *out = (uint8_t *)row_of(task, &job->out, group, row);
    if (total == 0)
        memset(out, 0, float_bytes(job->dtype, size));
    else
        WITH_TYPE(job->dtype, store_row, out, partial->values, size, fade / total);
}
