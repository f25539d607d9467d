/* The ops that do float arithmetic: the activations, and the weighted sum of rows. Their functions
 * are written out, without branches, since the C library's do not vectorise. */
#include "kernels/cpu/elementwise/strip.h"

/* e^x for x ≤ 0, to about an ulp; 0 where it would be subnormal, and for NaN. */
static inline float exp_of_negative(float x)
{
    const float least = -87.3F, adder = 0x1.8p23F;
    const float ln2_high = 0.693359375F, ln2_low = -2.12194440e-4F; /* n · ln2_high is exact */
    bool in_range = x > least;
    x = in_range ? x : 0; /* arithmetic that ends in a subnormal is slow */
    float rounded = x * (float)M_LOG2E + adder, n = rounded - adder;
    float r = x - n * ln2_high - n * ln2_low;
    /* A least-squares fit of (e^r - 1 - r) / r² for |r| ≤ ln 2 / 2. */
    float p =
        0.5F + r * (0.166665778F + r * (0.0416669436F + r * (0.0083631305F + r * 0.00138938322F)));
    float power = dev_f32_from_bits((dev_f32_bits(rounded) + 127) << 23);
    return in_range ? (1 + (r + r * r * p)) * power : 0;
}

static inline float sigmoid(float x)
{
    float e = exp_of_negative(-fabsf(x));
    return (x < 0 ? e : 1) / (1 + e);
}

/* The normal distribution function. Its tail is e^(-x²/2) · t · p(t), where p is a least-squares
 * fit with a relative error of 2.4e-7 for |x| ≤ 13.3; beyond that the tail underflows. */
static inline float normal_cdf(float x)
{
    float t = 1 / (1 + 0.3125F * fabsf(x));
    float p = -0.00697996281F + t * (0.143135369F + t * (-0.137463599F + t * 0.0357357822F));
    p = 0.124659404F + t * (0.124954209F + t * (0.109324247F + t * (0.106634669F + t * p)));
    float tail = exp_of_negative(-0.5F * x * x) * t * p;
    return x < 0 ? tail : 1 - tail;
}

static void apply(const dev_activate_args_t *args, const float *restrict x, int64_t count,
                  float *restrict out)
{
    /* (1 + tanh(u)) / 2 is sigmoid(2u), and 2u is x · (linear + cubic · x²). */
    const float linear = 1.59576912F, cubic = 0.0713548163F;
    float alpha = args->alpha, limit = args->limit;
    switch (args->function) {
    case DEV_RELU:
        for (int64_t i = 0; i < count; i++)
            out[i] = x[i] < 0 ? 0 : x[i];
        break;
    case DEV_GELU:
        for (int64_t i = 0; i < count; i++)
            out[i] = x[i] * normal_cdf(x[i]);
        break;
    case DEV_GELU_TANH:
        for (int64_t i = 0; i < count; i++)
            out[i] = x[i] * sigmoid(x[i] * (linear + cubic * x[i] * x[i]));
        break;
    case DEV_SILU:
        for (int64_t i = 0; i < count; i++)
            out[i] = x[i] * sigmoid(x[i]);
        break;
    default:
        for (int64_t i = 0; i < count; i++) {
            float gate = x[i] > limit ? limit : x[i];
            out[i] = gate * sigmoid(alpha * gate);
        }
    }
}

static void multiply(const dev_activate_args_t *args, const float *restrict values, int64_t count,
                     float *restrict out)
{
    bool clamped = args->function == DEV_SWIGLU_CLAMPED;
    float limit = args->limit;
    for (int64_t i = 0; i < count; i++) {
        float value = values[i] > limit ? limit : values[i];
        value = value < -limit ? -limit : value;
        out[i] *= clamped ? value + 1 : values[i];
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

void DEV_ISA_SYMBOL(dev_span_activate)(void *context, const dev_span_t *span)
{
    const dev_op_t *op = ((const dev_elementwise_job_t *)context)->op;
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    const dev_activate_args_t *args = &op->args.activate;
    int64_t at = dev_span_at(span), count = span->count;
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

void DEV_ISA_SYMBOL(dev_span_sum_rows)(void *context, const dev_span_t *span)
{
    const dev_op_t *op = ((const dev_elementwise_job_t *)context)->op;
    const dev_operand_t *indices = &op->in[DEV_IN_INDICES];
    int64_t terms = indices->layout.shape[1], count = span->count;
    dev_strip_t strip, sum;
    memset(sum.at, 0, count * sizeof(float));
    for (int64_t term = span->row * terms; term < (span->row + 1) * terms; term++) {
        float weight = *dev_strip_load(&op->in[DEV_IN_WEIGHTS], term, 1, strip.at);
        int64_t at = dev_index_at(indices, term) * span->columns + span->first;
        const float *values = dev_strip_load(&op->in[DEV_IN_SOURCE], at, count, strip.at);
        for (int64_t i = 0; i < count; i++)
            sum.at[i] += weight * values[i];
    }
    dev_strip_store(&op->out, dev_span_at(span), count, sum.at);
}
