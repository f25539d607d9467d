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

/* Only the clamped SwiGLU takes these constants. */
#define CONSTANTS .reals = {0, 0, 1.25, 1.5}, .needs = DEV_VARY_PARAMS

static const dev_form_t forms[] = {
    {"wide", 9, 67, .varies = DEV_VARY_PARAMS, .values = DEV_VALUES_WIDE},
    {"non_finite", 9, 67, .needs = DEV_VARY_PARAMS, .values = DEV_VALUES_NON_FINITE},
    {"constants", 5, 67, CONSTANTS, .varies = DEV_VARY_TYPES, .setup = DEV_SETUP_VIEWS},
    {"constants_aligned", 16, 256, CONSTANTS, .setup = DEV_SETUP_WHOLE},
    {"no_columns", 3, 0, CONSTANTS},
};

/* f32 shows the smallest errors of a function, and bf16 is what models use. */
static unsigned unusual(const dev_op_t *variant)
{
    dev_dtype_t in = variant->in[0].layout.dtype;
    return (in == variant->out.layout.dtype && in != DEV_F16 ? 0 : DEV_VARY_TYPES) |
           (variant->params[0].integer || variant->params[1].integer ? DEV_VARY_PARAMS : 0);
}

const dev_reference_t dev_reference_activate = {
    .element = element, .shape = shape, DEV_FORMS(forms), .unusual = unusual};
