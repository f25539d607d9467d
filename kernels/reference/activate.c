#include <float.h>
#include <math.h>

#include "kernels/reference/reference.h"

#define ACTIVATION_STEPS 8

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

/* The GELUs are written without 1 + erf and 1 + tanh, which cancel for negative x. */
static double activate(const dev_activate_args_t *args, double x)
{
    switch (args->function) {
    case DEV_RELU:
        return x < 0 ? 0 : x;
    case DEV_GELU:
        return x * erfc(-x * M_SQRT1_2) / 2;
    case DEV_GELU_TANH:
        return x * sigmoid(2 * sqrt(M_2_PI) * (x + 0.044715 * x * x * x));
    case DEV_SILU:
        return x * sigmoid(x);
    default:
        return x * sigmoid(args->alpha * x);
    }
}

/* Unlike fmin() and fmax(), it keeps a NaN. */
static double clamp(double x, double least, double most)
{
    return x < least ? least : x > most ? most : x;
}

/* Each smooth function is x times a factor from 0 to 1. Written as (1 + erf) / 2 or (1 + tanh) / 2,
 * that factor has an absolute error of a step or two, which is large beside the negative tail. Far
 * down the tail the factor becomes zero, so the error there stays near the value's own size. */
static dev_expected_t expect_gated(const dev_activate_args_t *args, double gate, double multiplier)
{
    double activated = activate(args, gate), size = fabs(activated), drift = 0;
    if (args->function != DEV_RELU)
        drift = ACTIVATION_STEPS * DEV_STEP_ERROR * size +
                fmin(2 * DEV_STEP_ERROR * fabs(gate), 16 * size) + FLT_MIN;

    dev_expected_t expected = {.value = activated * multiplier, .drift = drift};
    if (args->gate != DEV_GATE_NONE) {
        expected.drift = (drift + DEV_STEP_ERROR * size) * fabs(multiplier) + FLT_MIN;
        expected.may_be_nan = isinf(multiplier) && isfinite(size) && size <= drift; /* 0·Inf */
    }
    return expected;
}

static dev_expected_t element(const dev_op_t *op, int64_t row, int64_t column)
{
    const dev_activate_args_t *args = &op->args.activate;
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    double gate =
        dev_operand_get(in, row, args->gate == DEV_GATE_INTERLEAVED ? 2 * column : column);
    double multiplier = 1;
    if (args->gate == DEV_GATE_SPLIT)
        multiplier = dev_operand_get(in, row, dev_layout_columns(&op->out.layout) + column);
    else if (args->gate == DEV_GATE_INTERLEAVED)
        multiplier = dev_operand_get(in, row, 2 * column + 1);
    if (args->function == DEV_SWIGLU_CLAMPED) {
        gate = clamp(gate, -INFINITY, args->limit);
        multiplier = clamp(multiplier, -args->limit, args->limit) + 1;
    }
    return expect_gated(args, gate, multiplier);
}

static void shape(dev_op_t *op, dev_example_size_t size)
{
    size.columns *= op->params[1].integer == DEV_GATE_NONE ? 1 : 2;
    dev_shape_like_result(op, size);
}

const dev_reference_t dev_reference_activate = {.element = element, .shape = shape};
