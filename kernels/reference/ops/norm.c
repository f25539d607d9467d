/* rms_norm and layer_norm. */
#include <float.h>
#include <math.h>

#include "kernels/reference/reference.h"
#include "proto/ops/defs/layers.h"

static double get_or(const dev_operand_t *operand, int64_t column, double absent)
{
    return operand->layout.dtype ? dev_operand_get(operand, 0, column) : absent;
}

/* What is normalised. A double has so many more bits than any of the types that the sum of two
 * values is rounded as if once; so has fp32 beside the 16-bit types. */
static double input(const dev_op_t *op, int64_t row, int64_t column)
{
    const dev_operand_t *in = &op->operands[DEV_NORM_IN];
    const dev_operand_t *residual = &op->operands[DEV_NORM_RESIDUAL];
    double x = dev_operand_get(in, row, column);
    if (!residual->layout.dtype)
        return x;
    union {
        float wide;
        uint16_t narrow;
    } element;
    const dev_operand_t rounded = {.layout.dtype = in->layout.dtype, .data = &element};
    dev_operand_set(&rounded, 0, 0, x + dev_operand_get(residual, row, column));
    return dev_operand_get(&rounded, 0, 0);
}

typedef struct {
    double mean, mean_drift;
    double scale, most_scale; /* 1 / sqrt(variance + eps), and the most that fp32 may make of it */
    bool overflows;           /* a sum may, in fp32 */
} moments_t;

/* An error in the mean moves the standard deviation by no more than itself. Below the sums, there
 * are steps for the square, the mean, eps and an approximate reciprocal root. */
static moments_t moments_of(const dev_op_t *op, int64_t row)
{
    const int64_t columns = dev_layout_columns(&op->out.layout);
    const double count = (double)columns, eps = (float)dev_op_value(op, DEV_NORM_EPS);
    dev_sum_t values = {0}, squares = {0};
    for (int64_t i = 0; op->code == DEV_OP_LAYER_NORM && i < columns; i++)
        dev_sum_add(&values, input(op, row, i));
    const dev_expected_t total = dev_expect_sum(values, 2);
    const double mean = total.value / count, mean_drift = total.drift / count;
    for (int64_t i = 0; i < columns; i++)
        dev_sum_add(&squares, pow(input(op, row, i) - mean, 2));

    const double variance = squares.value / count;
    const double growth = exp((count + 10) * log1p(DEV_STEP_ERROR));
    const double least = pow(fmax(sqrt(variance) - mean_drift, 0), 2) - 2 * FLT_MIN;
    const double most = pow(sqrt(variance) + mean_drift, 2) * count + eps;
    return (moments_t){
        mean, mean_drift, 1 / sqrt(variance + eps), sqrt(growth / (fmax(least, 0) + eps)),
        total.may_rise || total.may_fall || (isfinite(most) && most * growth > FLT_MAX)};
}

static dev_expected_t normalized(const dev_op_t *op, const moments_t *row, double x, int64_t column)
{
    const double offset = (float)dev_op_value(op, DEV_NORM_WEIGHT_OFFSET);
    const double weight = get_or(&op->operands[DEV_NORM_WEIGHT], column, 1) + offset;
    const double bias = get_or(&op->operands[DEV_NORM_BIAS], column, 0);
    const double unit = (x - row->mean) * row->scale, value = unit * weight + bias;
    const double most = (fabs(x - row->mean) + row->mean_drift + FLT_MIN) * row->most_scale;
    const double slack = most - fabs(unit) + 4 * DEV_STEP_ERROR * most + FLT_MIN;
    const double size = (fabs(unit) + slack) * fabs(weight);
    const double drift = slack * fabs(weight) + DEV_STEP_ERROR * fabs(value) + FLT_MIN;
    return (dev_expected_t){
        .value = value,
        .drift = drift + (row->overflows ? size : 0), /* which admits a scale of 0 */
        .may_rise = size > FLT_MAX,
        .may_fall = size > FLT_MAX,
        .may_be_nan = row->overflows || (isinf(weight) && slack >= fabs(unit)),
    };
}

static dev_status_t expect(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    (void)err;
    for (int64_t row = 0; row < dev_layout_rows(&op->out.layout); row++) {
        const moments_t moments = moments_of(op, row);
        for (int64_t i = 0; i < dev_layout_columns(&op->out.layout); i++) {
            const double x = input(op, row, i);
            dev_expect(judge, 0, row, i, normalized(op, &moments, x, i));
            if (op->operands[DEV_NORM_SUM].layout.dtype)
                dev_expect(judge, DEV_NORM_SUM, row, i, (dev_expected_t){.value = x});
        }
    }
    return DEV_OK;
}

/* ---- Examples ---- */

static void shape(dev_op_t *op, dev_example_size_t size)
{
    dev_shape_like_result(op, size);
    for (unsigned i = DEV_NORM_WEIGHT; i <= DEV_NORM_RESIDUAL; i++) {
        dev_layout_t *layout = &op->operands[i].layout;
        if (layout->dtype)
            *layout = i == DEV_NORM_RESIDUAL
                          ? dev_layout_as(layout->dtype, &op->operands[DEV_NORM_IN].layout)
                          : (dev_layout_t){layout->dtype, 1, {size.columns}};
    }
}

/* Row 2 gets a mean that is large beside its spread, which E[x²] - E[x]² would lose. */
static void draw(const dev_op_t *op, dev_random_t *random)
{
    (void)random;
    const dev_operand_t *in = &op->operands[DEV_NORM_IN];
    const double mean = in->layout.dtype == DEV_F32 ? 4000 : 100;
    for (int64_t i = 0; dev_layout_rows(&in->layout) > 2 && i < dev_layout_columns(&in->layout);
         i++)
        dev_operand_set(in, 2, i, dev_operand_get(in, 2, i) + mean);
}

/* Of the hundreds of variants, these have cases: one type, with the operands that models use; and
 * three types, with every input. */
static unsigned unusual(const dev_op_t *variant)
{
    enum { WEIGHT = 1, BIAS = 2, RESIDUAL = 4, SUM = 8, ALL = 15 };
    const dev_dtype_t in = variant->operands[DEV_NORM_IN].layout.dtype;
    const dev_dtype_t weight = variant->operands[DEV_NORM_WEIGHT].layout.dtype;
    uint64_t dtypes = DEV_TYPE(in) | DEV_TYPE(variant->out.layout.dtype);
    unsigned present = 0;
    for (unsigned i = DEV_NORM_WEIGHT; i <= DEV_NORM_SUM; i++)
        if (variant->operands[i].layout.dtype) {
            present |= 1U << (i - DEV_NORM_WEIGHT);
            dtypes |= DEV_TYPE(variant->operands[i].layout.dtype);
        }
    if (dtypes == DEV_TYPE(in) &&
        (!present || present == WEIGHT || present == (BIAS | RESIDUAL) || present == ALL))
        return in == DEV_BF16 ? 0 : DEV_VARY_TYPES;
    return dtypes == DEV_FLOAT_TYPES && (present | SUM) == ALL && weight == DEV_F32 &&
                   variant->operands[DEV_NORM_BIAS].layout.dtype == variant->out.layout.dtype
               ? DEV_VARY_TYPES
               : DEV_VARY_OUT;
}

static const dev_form_t forms[] = {
    {"eps", 5, 64, .varies = DEV_VARY_TYPES, .reals = {0.25}},
    {"long", 3, 9001, .varies = DEV_VARY_TYPES, .values = DEV_VALUES_ONE_SIGN},
    {"limits", 30, 37, .varies = DEV_VARY_TYPES, .values = DEV_VALUES_LIMITS},
    {"subnormal", 2, 37, .varies = DEV_VARY_TYPES, .values = DEV_VALUES_SUBNORMAL},
    {"tasks", 131, 576, .needs = DEV_VARY_OPTIONAL},
    {"offset", 5, 67, .varies = DEV_VARY_TYPES, .needs = DEV_VARY_OPTIONAL, .reals = {1e-6, 1}},
    {"strided", 5, 131, 0, 3, true, .needs = DEV_VARY_OPTIONAL},
    {"in_place", 5, 131, .needs = DEV_VARY_OPTIONAL, .setup = DEV_SETUP_IN_PLACE},
    {"non_finite", 9, 67, .needs = DEV_VARY_OPTIONAL, .values = DEV_VALUES_NON_FINITE},
};

const dev_reference_t dev_reference_rms_norm = {
    .expect = expect, .shape = shape, DEV_FORMS(forms), .unusual = unusual};
const dev_reference_t dev_reference_layer_norm = {
    .expect = expect, .shape = shape, .draw = draw, DEV_FORMS(forms), .unusual = unusual};
