#include "kernels/reference/judge.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "kernels/reference/host.h"

/* The relative error of one fp32 step. Twice that of rounding to nearest, as matrix units may
 * truncate. Each step may also flush a subnormal, which loses less than FLT_MIN. */
#define STEP_ERROR 0x1p-23

#define SCALE_STEPS      3 /* to turn an int32 into a float and apply two qint8 scales */
#define ACTIVATION_STEPS 8

/* What a correct device may hold in fp32, before it rounds to the output's type. */
typedef struct {
    double value;
    double drift;    /* how far from `value` */
    bool may_rise;   /* to +Inf, on the way */
    bool may_fall;   /* to -Inf */
    bool may_be_nan; /* though `value` is not */
} expected_t;

static const struct {
    int mantissa_bits;
    double least_normal;
    double overflow; /* the least magnitude that rounds to Inf */
} floats[] = {
    [DEV_F32] = {23, 0x1p-126, 0x1.ffffffp127},
    [DEV_F16] = {10, 0x1p-14, 0x1.ffep15},
    [DEV_BF16] = {7, 0x1p-126, 0x1.ffp127},
};

static double half_ulp(dev_dtype_t dtype, double magnitude)
{
    int exponent = ilogb(fmax(magnitude, floats[dtype].least_normal));
    return ldexp(0.5, exponent - floats[dtype].mantissa_bits);
}

static bool admits_non_finite(dev_dtype_t dtype, const expected_t *expected, double found)
{
    if (isnan(found))
        return isnan(expected->value) || expected->may_be_nan;
    if (found > 0)
        return expected->may_rise || expected->value + expected->drift >= floats[dtype].overflow;
    return expected->may_fall || expected->value - expected->drift <= -floats[dtype].overflow;
}

static void judge_element(dev_judge_t *judge, int64_t row, int64_t column, expected_t expected)
{
    const dev_operand_t *out = &judge->op->out;
    dev_dtype_t dtype = out->layout.dtype;
    double found = dev_operand_get(out, row, column), allowance = 0, ratio = INFINITY;
    if (!isfinite(expected.value))
        expected = (expected_t){.value = expected.value, .may_be_nan = expected.may_be_nan};
    else if (dtype != DEV_INT32)
        allowance = expected.drift + half_ulp(dtype, fabs(expected.value) + expected.drift);

    if (found == expected.value || (!isfinite(found) && admits_non_finite(dtype, &expected, found)))
        ratio = 0;
    else if (isfinite(found) && allowance > 0)
        ratio = fabs(found - expected.value) / allowance;

    if (judge->at < 0 || ratio > judge->ratio) {
        int64_t at = row * dev_layout_columns(&out->layout) + column;
        *judge = (dev_judge_t){judge->op, at, ratio, found, expected.value, allowance};
    }
}

/* Adding zero is exact, so in any order a product meets at most one step for each term, besides
 * `more_steps`. A partial sum lies between the sum of the negative terms and that of the rest. */
static expected_t expect_sum(dev_sum_t sum, int more_steps)
{
    double steps = sum.terms > 0 ? sum.terms + more_steps : 0;
    double growth = expm1(steps * log1p(STEP_ERROR));
    double drift = growth * (sum.gains + sum.losses) + 2 * steps * FLT_MIN;
    bool may_rise = sum.gains * (1 + growth) > FLT_MAX;
    bool may_fall = sum.losses * (1 + growth) > FLT_MAX;
    return (expected_t){sum.value, drift, may_rise, may_fall, may_rise && may_fall};
}

/* int8 products add up exactly, so only the scales and the bias round. The reference, which scales
 * each product, is the less exact of the two when the sum cancels. */
static expected_t expect_scaled_int8(dev_sum_t sum, double bias)
{
    dev_sum_t rounded = {0};
    dev_sum_add(&rounded, sum.value - bias);
    dev_sum_add(&rounded, bias);
    rounded.value = sum.value;
    expected_t expected = expect_sum(rounded, SCALE_STEPS);
    expected.drift += sum.terms * DBL_EPSILON * (sum.gains + sum.losses);
    return expected;
}

static expected_t expect_product(const dev_op_t *op, dev_sum_t sum, double bias)
{
    dev_dtype_t a = op->in[DEV_IN_A].layout.dtype, b = op->in[DEV_IN_B].layout.dtype;
    if (op->out.layout.dtype == DEV_INT32)
        return (expected_t){.value = (int32_t)(uint32_t)(int64_t)sum.value};
    if (a == DEV_INT8 || a == DEV_QINT8)
        return expect_scaled_int8(sum, bias);
    return expect_sum(sum, b == DEV_QINT8);
}

void dev_judge_tile(dev_judge_t *judge, const dev_product_t *product, dev_tile_t tile)
{
    dev_sum_t sums[DEV_TILE_SIDE][DEV_TILE_SIDE];
    dev_product_sums(product, tile, sums);
    double bias[DEV_TILE_SIDE] = {0};
    if (product->bias)
        dev_operand_get_run(product->bias, product->bias_row, tile.column, tile.columns, bias);
    for (int64_t i = 0; i < tile.rows; i++)
        for (int64_t j = 0; j < tile.columns; j++)
            judge_element(judge, product->out_row + tile.row + i, tile.column + j,
                          expect_product(judge->op, sums[i][j], bias[j]));
}

void dev_judge_row_sum(dev_judge_t *judge, int64_t row, int64_t column)
{
    judge_element(judge, row, column, expect_sum(dev_reference_row_sum(judge->op, row, column), 0));
}

/* Each smooth function is x times a factor from 0 to 1. Written as (1 + erf) / 2 or (1 + tanh) / 2,
 * that factor has an absolute error of a step or two, which is large beside the negative tail. Far
 * down the tail the factor becomes zero, so the error there stays near the value's own size. */
void dev_judge_activation(dev_judge_t *judge, int64_t row, int64_t column)
{
    dev_activated_t exact = dev_reference_activation(judge->op, row, column);
    const dev_activate_args_t *args = &judge->op->args.activate;
    double size = fabs(exact.activated), drift = 0;
    if (args->function != DEV_RELU)
        drift = ACTIVATION_STEPS * STEP_ERROR * size +
                fmin(2 * STEP_ERROR * fabs(exact.gate), 16 * size) + FLT_MIN;

    expected_t expected = {.value = exact.activated * exact.multiplier, .drift = drift};
    if (args->gate != DEV_GATE_NONE) {
        expected.drift = (drift + STEP_ERROR * size) * fabs(exact.multiplier) + FLT_MIN;
        expected.may_be_nan =
            isinf(exact.multiplier) && isfinite(size) && size <= drift; /* 0·Inf */
    }
    judge_element(judge, row, column, expected);
}

dev_text_t dev_element_text(const dev_layout_t *layout, int64_t at)
{
    int64_t index[DEV_MAX_RANK];
    for (uint32_t i = layout->rank; i-- > 0; at /= DEV_MAX(layout->shape[i], 1))
        index[i] = at % DEV_MAX(layout->shape[i], 1);
    /* A tensor's limit of 2^48 elements keeps this under 50 characters. */
    dev_text_t out;
    int used = sprintf(out.text, "element [");
    for (uint32_t i = 0; i < layout->rank; i++)
        used += sprintf(out.text + used, "%s%" PRId64, i ? ", " : "", index[i]);
    sprintf(out.text + used, "]");
    return out;
}

dev_verdict_t dev_judge_verdict(const dev_judge_t *judge)
{
    dev_verdict_t verdict = {judge->ratio <= 1, judge->ratio, judge->at, {"there are no elements"}};
    const dev_layout_t *layout = &judge->op->out.layout;
    if (judge->at >= 0)
        snprintf(verdict.text.text, sizeof verdict.text.text, "%.64s is %.10g, %s %.10g ± %.3g",
                 dev_element_text(layout, judge->at).text, judge->found,
                 verdict.passed ? "within" : "not", judge->expected, judge->allowance);
    return verdict;
}
