#include "kernels/reference/judge.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/reference/host.h"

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

static bool admits_non_finite(dev_dtype_t dtype, const dev_expected_t *expected, double found)
{
    if (isnan(found))
        return isnan(expected->value) || expected->may_be_nan;
    if (found > 0)
        return expected->may_rise || expected->value + expected->drift >= floats[dtype].overflow;
    return expected->may_fall || expected->value - expected->drift <= -floats[dtype].overflow;
}

double dev_judge_found(const dev_judge_t *judge, unsigned operand, int64_t row, int64_t column)
{
    return judge->computes ? NAN : dev_operand_get(&judge->op->operands[operand], row, column);
}

void dev_expect(dev_judge_t *judge, unsigned operand, int64_t row, int64_t column,
                dev_expected_t expected)
{
    const dev_operand_t *out = &judge->op->operands[operand];
    dev_dtype_t dtype = out->layout.dtype;
    judge->counts[operand]++;
    if (judge->computes) {
        dev_operand_set(out, row, column, expected.value);
        return;
    }
    if (judge->unjudged && judge->unjudged->operands[operand].data)
        memcpy(dev_operand_at(&judge->unjudged->operands[operand], row, column),
               dev_operand_at(out, row, column), dev_row_bytes(dtype, 1));
    double found = dev_operand_get(out, row, column), allowance = 0, ratio = INFINITY;
    if (!isfinite(expected.value))
        expected = (dev_expected_t){.value = expected.value, .may_be_nan = expected.may_be_nan};
    else if (dev_dtype_is_float(dtype))
        allowance = expected.drift + half_ulp(dtype, fabs(expected.value) + expected.drift);

    if (found == expected.value || (!isfinite(found) && admits_non_finite(dtype, &expected, found)))
        ratio = 0;
    else if (isfinite(found) && allowance > 0)
        ratio = fabs(found - expected.value) / allowance;

    if (judge->at < 0 || ratio > judge->ratio) {
        judge->operand = operand;
        judge->at = row * dev_layout_columns(&out->layout) + column;
        judge->ratio = ratio;
        judge->found = found;
        judge->expected = expected.value;
        judge->allowance = allowance;
    }
}

void dev_expect_integer(dev_judge_t *judge, unsigned operand, int64_t row, int64_t column,
                        int64_t value)
{
    const dev_operand_t *out = &judge->op->operands[operand];
    if (judge->computes) {
        judge->counts[operand]++;
        dev_operand_set_integer(out, row, column, value);
        return;
    }
    int64_t bits = 0;
    const dev_operand_t wrapped = {.layout.dtype = out->layout.dtype, .data = &bits};
    dev_operand_set_integer(&wrapped, 0, 0, value);
    double expected = dev_operand_get(&wrapped, 0, 0);
    if (expected == dev_operand_get(out, row, column) &&
        memcmp(&bits, dev_operand_at(out, row, column), dev_row_bytes(out->layout.dtype, 1)) != 0)
        expected = nextafter(expected, INFINITY); /* the difference is one that a double hides */
    dev_expect(judge, operand, row, column, (dev_expected_t){.value = expected});
}

/* Adding zero is exact, so in any order a product meets at most one step for each term, besides
 * `more_steps`. A partial sum lies between the sum of the negative terms and that of the rest. */
dev_expected_t dev_expect_sum(dev_sum_t sum, int more_steps)
{
    double steps = sum.terms > 0 ? sum.terms + more_steps : 0;
    double growth = expm1(steps * log1p(DEV_STEP_ERROR));
    double drift = growth * (sum.gains + sum.losses) + 2 * steps * FLT_MIN;
    bool may_rise = sum.gains * (1 + growth) > FLT_MAX;
    bool may_fall = sum.losses * (1 + growth) > FLT_MAX;
    return (dev_expected_t){sum.value, drift, may_rise, may_fall, may_rise && may_fall};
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
    const dev_layout_t *layout = &judge->op->operands[judge->operand].layout;
    if (judge->at >= 0)
        snprintf(verdict.text.text, sizeof verdict.text.text, "%.64s is %.10g, %s %.10g ± %.3g",
                 dev_element_text(layout, judge->at).text, judge->found,
                 verdict.passed ? "within" : "not", judge->expected, judge->allowance);
    return verdict;
}
