#include <float.h>
#include <math.h>

#include "kernels/reference/reference.h"
#include "proto/ops/defs/layers.h"

/* The steps of error in e^x, for x ≤ 0. The subtraction that gave x, and a change of base, each
 * move x by a step of its own size. */
static double exp_steps(double x)
{
    return 4 - 2 * x;
}

static void expect_row(const dev_op_t *op, int64_t row, dev_judge_t *judge)
{
    const dev_operand_t *in = &op->operands[DEV_SOFTMAX_IN];
    const int64_t columns = dev_layout_columns(&in->layout);
    double most = -INFINITY, total = 0, weighted_steps = 0, terms = 0;
    for (int64_t i = 0; i < columns; i++)
        most = fmax(most, dev_operand_get(in, row, i));
    for (int64_t i = 0; i < columns; i++) {
        const double x = dev_operand_get(in, row, i) - most, power = exp(x);
        total += power;
        weighted_steps += power > 0 ? power * exp_steps(x) : 0;
        terms += power > 0;
    }
    const double total_steps = weighted_steps / total + terms;

    for (int64_t i = 0; i < columns; i++) {
        const double x = dev_operand_get(in, row, i) - most;
        dev_expected_t expected = {.value = x - log(total)};
        if (op->params[DEV_SOFTMAX_LOG].integer) {
            expected.drift = DEV_STEP_ERROR * (total_steps - 2 * x + 4 * log(total));
        } else if ((expected.value = exp(x) / total) > 0) {
            const double steps = exp_steps(x) + total_steps + 2;
            expected.drift = expected.value * expm1(steps * DEV_STEP_ERROR) + 2 * FLT_MIN;
        }
        dev_expect(judge, 0, row, i, expected);
    }
}

static dev_status_t expect(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    (void)err;
    for (int64_t row = 0; row < dev_layout_rows(&op->out.layout); row++)
        expect_row(op, row, judge);
    return DEV_OK;
}

/* Row 6 is masked wholly, row 7 up to its last element, and row 8 here and there. */
static void draw(const dev_op_t *op, dev_random_t *random)
{
    const dev_operand_t *in = &op->operands[DEV_SOFTMAX_IN];
    const int64_t columns = dev_layout_columns(&in->layout);
    for (int64_t row = 6; row < DEV_MIN(dev_layout_rows(&in->layout), 9); row++)
        for (int64_t i = 0; i < columns; i++)
            if (row == 6 || (row == 7 ? i + 1 < columns : dev_random_below(random, 2)))
                dev_operand_set(in, row, i, -INFINITY);
}

/* f32 shows the smallest errors, and bf16 is what models use. */
static unsigned unusual(const dev_op_t *variant)
{
    const dev_dtype_t in = variant->operands[DEV_SOFTMAX_IN].layout.dtype;
    return (in == variant->out.layout.dtype && in != DEV_F16 ? 0 : DEV_VARY_TYPES) |
           (variant->params[DEV_SOFTMAX_LOG].integer ? DEV_VARY_PARAMS : 0);
}

static const dev_form_t forms[] = {
    {"pairs", 33, 2, .varies = DEV_VARY_PARAMS},
    {"long", 2, 20011, .varies = DEV_VARY_PARAMS},
    {"wide", 9, 67, .varies = DEV_VARY_PARAMS | DEV_VARY_TYPES, .values = DEV_VALUES_WIDE},
    {"limits", 30, 37, .varies = DEV_VARY_PARAMS, .values = DEV_VALUES_LIMITS},
    {"non_finite", 9, 67, .needs = DEV_VARY_PARAMS, .values = DEV_VALUES_NON_FINITE},
};

const dev_reference_t dev_reference_softmax = {.expect = expect,
                                               .shape = dev_shape_like_result,
                                               .draw = draw,
                                               DEV_FORMS(forms),
                                               .unusual = unusual};
