/* The ops that do float arithmetic: the activations, and the weighted sum of rows. */
#include "kernels/activations.h"
#include "kernels/cpu/elementwise/strip.h"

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
    case DEV_SILU:
        for (int64_t i = 0; i < count; i++)
            out[i] = dev_silu(x[i]);
        break;
    default:
        for (int64_t i = 0; i < count; i++)
            out[i] = dev_clamped_gate(x[i], alpha, limit);
    }
}

static void multiply(const dev_activate_args_t *args, const float *restrict values, int64_t count,
                     float *restrict out)
{
    bool clamped = args->function == DEV_SWIGLU_CLAMPED;
    float limit = args->limit;
    for (int64_t i = 0; i < count; i++) {
        float value = dev_clamped_value(values[i], limit);
        out[i] *= clamped ? value : values[i];
    }
}

static void load_pairs(const dev_operand_t *in, int64_t at, int64_t count, float *restrict gates,
                       float *restrict values)
{
    alignas(64) float buffer[2 * DEV_STRIP];
    const float *pairs = dev_strip_load(in, 2 * at, 2 * count, buffer);
    for (int64_t i = 0; i < count; i++) {
        gates[i] = pairs[2 * i];
        values[i] = pairs[2 * i + 1];
    }
}

void DEV_ISA_SYMBOL(dev_cells_activate)(void *context, const dev_cells_t *span)
{
    const dev_op_t *op = ((const dev_elementwise_job_t *)context)->op;
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    const dev_activate_args_t *args = &op->args.activate;
    int64_t at = dev_cells_at(span), count = span->count;
    dev_strip_t gates, values, result;
    if (args->gate == DEV_GATE_NONE) {
        apply(args, dev_strip_load(in, at, count, gates.at), count, result.at);
    } else if (args->gate == DEV_GATE_SPLIT) {
        int64_t gates_at = at + span->row * span->columns, values_at = gates_at + span->columns;
        apply(args, dev_strip_load(in, gates_at, count, gates.at), count, result.at);
        multiply(args, dev_strip_load(in, values_at, count, values.at), count, result.at);
    } else {
        load_pairs(in, at, count, gates.at, values.at);
        apply(args, gates.at, count, result.at);
        multiply(args, values.at, count, result.at);
    }
    dev_strip_store(&op->out, at, count, result.at);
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
