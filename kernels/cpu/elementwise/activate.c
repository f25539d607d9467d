/* The ops that do float arithmetic: the activations, and the weighted sum of rows. */
#include "kernels/activations.h"
#include "kernels/cpu/elementwise/strip.h"
#include "kernels/cpu/simd/block.h"

static void apply(const dev_activate_args_t *args, const float *restrict x, int64_t count,
                  float *restrict out)
{
    float alpha = args->alpha, limit = args->limit;
    switch (args->function) {
    case DEV_RELU:
        for (int64_t i = 0; i < count; i++)
            out[i] = dev_relu(x[i]);
        break;
    case DEV_GELU:
        for (int64_t i = 0; i < count; i++)
            out[i] = dev_gelu(x[i]);
        break;
    case DEV_GELU_TANH:
        for (int64_t i = 0; i < count; i++)
            out[i] = dev_gelu_tanh(x[i]);
        break;
    case DEV_SILU: /* as one loop, its chain of steps is too long to overlap with the next */
        for (int64_t i = 0; i < count; i++)
            out[i] = dev_sigmoid_begin(x[i]);
        for (int64_t i = 0; i < count; i++)
            out[i] = x[i] * dev_sigmoid_end(x[i], out[i]);
        break;
    default:
        for (int64_t i = 0; i < count; i++)
            out[i] = dev_clamped_gate(x[i], alpha, limit);
    }
}

/* A block of gates, or of the values beside them, for the results from `at`. */
TEMPLATE block_t load_side(dev_dtype_t fixed, row_t in, bool interleaved, bool values, int64_t at,
                           int64_t count)
{
    if (!interleaved)
        return block_load(fixed, in, at, count);
    const block_t low = block_load(fixed, in, 2 * at, 2 * count);
    const block_t high =
        count > LANES ? block_load(fixed, in, 2 * at + BLOCK, 2 * count - BLOCK) : low;
    return values ? block_from(low.odd, high.odd) : block_from(low.even, high.even);
}

TEMPLATE vec_t clamped(vec_t values, float limit)
{
    SET_LANES(values, dev_clamped_value(values[i], limit));
    return values;
}

TEMPLATE void activate(dev_dtype_t fixed, const dev_op_t *op, const dev_cells_t *span)
{
    const dev_activate_args_t args = op->args.activate;
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    const bool split = args.gate == DEV_GATE_SPLIT, interleaved = args.gate == DEV_GATE_INTERLEAVED;
    const int64_t start = dev_cells_at(span), end = span->count;
    const int64_t from = start + (interleaved ? start : split ? span->row * span->columns : 0);
    const row_t gates = row_from(in, from), values = row_from(in, from + split * span->columns);
    const row_t out = row_from(&op->out, start);
    dev_strip_t x, y;
    const float *arguments = (const float *)gates.address; /* whole blocks of f32 need no copy */
    if (fixed != DEV_F32 || end % BLOCK) {
        FOR_EACH_BLOCK(at, count, 0, end, {
            const block_t block = load_side(fixed, gates, interleaved, false, at, count);
            vec_store(x.at + at, block.even);
            vec_store(x.at + at + LANES, block.odd);
            arguments = x.at;
        });
    }
    apply(&args, arguments, dev_round_up(end, BLOCK), y.at);
    FOR_EACH_BLOCK(at, count, 0, end, {
        block_t result = {vec_load(y.at + at), vec_load(y.at + at + LANES)};
        if (args.gate != DEV_GATE_NONE) {
            block_t by = load_side(fixed, values, interleaved, true, at, count);
            if (args.function == DEV_SWIGLU_CLAMPED)
                by = (block_t){clamped(by.even, args.limit), clamped(by.odd, args.limit)};
            result = (block_t){result.even * by.even, result.odd * by.odd};
        }
        block_store(fixed, out, at, count, result);
    });
}

void DEV_ISA_SYMBOL(dev_cells_activate)(void *context, const dev_cells_t *span)
{
    const dev_op_t *op = ((const dev_elementwise_job_t *)context)->op;
    const dev_dtype_t dtype = common_type(op, 2);
    if (dtype == DEV_BF16)
        activate(DEV_BF16, op, span);
    else if (dtype == DEV_F32 && op->args.activate.gate != DEV_GATE_INTERLEAVED)
        activate(DEV_F32, op, span);
    else
        activate(ANY_FLOAT, op, span);
}

void DEV_ISA_SYMBOL(dev_cells_sum_rows)(void *context, const dev_cells_t *span)
{
    const dev_op_t *op = ((const dev_elementwise_job_t *)context)->op;
    const dev_operand_t *indices = &op->in[DEV_IN_INDICES];
    int64_t terms = indices->layout.shape[1], count = span->count;
    dev_strip_t strip, sum;
    memset(sum.at, 0, count * sizeof(float));
    for (int64_t term = span->row * terms; term < (span->row + 1) * terms && dev_checkpoint();
         term++) {
        float weight = *dev_strip_load(&op->in[DEV_IN_WEIGHTS], term, 1, strip.at);
        int64_t at = dev_index_at(indices, term) * span->columns + span->first;
        const float *values = dev_strip_load(&op->in[DEV_IN_SOURCE], at, count, strip.at);
        for (int64_t i = 0; i < count; i++)
            sum.at[i] += weight * values[i];
    }
    dev_strip_store(&op->out, dev_cells_at(span), count, sum.at);
}
