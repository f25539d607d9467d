#include "kernels/reference/product.h"

#include <float.h>
#include <math.h>

#define SIDE  DEV_TILE_SIDE
#define DEPTH 64 /* how much of K is decoded at a time */

#define SCALE_STEPS 3 /* to turn an int32 into a float and apply two scales */

bool dev_product_next(const dev_op_t *op, dev_product_t *product)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    bool grouped = args->grouped;
    int64_t entry = product->next, out_row = product->out_row + product->a.lines;
    if (args->n == 0 || out_row == dev_layout_rows(&op->out.layout))
        return false;

    int64_t a_row = args->batched_a ? entry * (args->transpose_a ? args->k : args->m) : 0;
    int64_t b_row = args->batched_b ? entry * (args->transpose_b ? args->n : args->k) : 0;
    *product = (dev_product_t){
        .a = {&op->in[DEV_IN_A], grouped ? out_row : a_row, args->m, args->transpose_a},
        .b = {&op->in[DEV_IN_B], b_row, args->n, !args->transpose_b},
        .k = args->k,
        .bias = op->in[DEV_IN_BIAS].layout.dtype ? &op->in[DEV_IN_BIAS] : NULL,
        .bias_row = args->batched_bias ? entry : 0,
        .out_row = out_row,
        .next = entry + 1,
    };
    if (grouped && entry < args->batch) {
        product->a.lines = dev_index_at(&op->in[DEV_IN_COUNTS], entry);
    } else if (grouped) {
        product->a.lines = args->m - out_row;
        product->k = 0;
        product->bias = NULL;
    }
    return true;
}

dev_tile_t dev_product_tile(const dev_product_t *product, int64_t row, int64_t column, int64_t side)
{
    return (dev_tile_t){row, column, DEV_MIN(side, product->a.lines - row),
                        DEV_MIN(side, product->b.lines - column)};
}

/* Decodes `depth` elements from `k` of `lines` lines from `line`, as [k][line]. */
static void decode(const dev_factor_t *factor, int64_t line, int64_t lines, int64_t k,
                   int64_t depth, double out[DEPTH][SIDE])
{
    if (factor->k_first) {
        for (int64_t d = 0; d < depth; d++)
            dev_operand_get_run(factor->operand, factor->first_row + k + d, line, lines, out[d]);
        return;
    }
    for (int64_t x = 0; x < lines; x++) {
        double run[DEPTH];
        dev_operand_get_run(factor->operand, factor->first_row + line + x, k, depth, run);
        for (int64_t d = 0; d < depth; d++)
            out[d][x] = run[d];
    }
}

static void add_magnitudes(double values[DEPTH][SIDE], int64_t lines, int64_t depth,
                           double sums[SIDE])
{
    for (int64_t d = 0; d < depth; d++)
        for (int64_t x = 0; x < lines; x++)
            sums[x] += fabs(values[d][x]);
}

/* int8 products add up exactly, so only the scales and the bias round. The reference, which scales
 * each product, is the less exact of the two when the sum cancels. */
static dev_expected_t expect_scaled_int8(dev_sum_t sum, double bias)
{
    dev_sum_t rounded = {0};
    dev_sum_add(&rounded, sum.value - bias);
    dev_sum_add(&rounded, bias);
    rounded.value = sum.value;
    dev_expected_t expected = dev_expect_sum(rounded, SCALE_STEPS);
    expected.drift += sum.terms * DBL_EPSILON * (sum.gains + sum.losses);
    return expected;
}

static bool has_float_scales(dev_dtype_t dtype)
{
    return dev_dtype_is_quantized(dtype) && !dev_dtype_is_mx(dtype);
}

double dev_product_weight_rounding(dev_dtype_t a, dev_dtype_t b)
{
    if (!(DEV_TYPE(b) & DEV_FAMILY_TYPES) || (a != DEV_F16 && a != DEV_BF16))
        return 0;
    const double step = a == DEV_F16 ? 0x1p-11 : 0x1p-8;
    return dev_dtype_quantization(b).scale_dtype == a ? step : step * (2 + step);
}

/* Their elements have fractions, so an element times a scale or the other factor can underflow,
 * and the rest of the term then magnifies the loss. */
static bool may_underflow_midway(dev_dtype_t b)
{
    return DEV_FAMILY(b) == DEV_FP8 || b == DEV_HIF8;
}

/* `factors` is the sum of the magnitudes in the row of A and the column of B. */
static dev_expected_t expect_product(const dev_op_t *op, dev_sum_t sum, double bias, double factors)
{
    dev_dtype_t a = op->in[DEV_IN_A].layout.dtype, b = op->in[DEV_IN_B].layout.dtype;
    if (op->out.layout.dtype == DEV_INT32)
        return (dev_expected_t){.value = (int32_t)(uint32_t)(int64_t)sum.value};
    if (dev_dtype_is_int8(a) && dev_dtype_is_int8(b))
        return expect_scaled_int8(sum, bias);
    dev_expected_t expected = dev_expect_sum(sum, has_float_scales(a)   ? SCALE_STEPS
                                                  : has_float_scales(b) ? 1
                                                                        : 0);
    const double rounding = dev_product_weight_rounding(a, b);
    if (rounding > 0 && isfinite(sum.gains + sum.losses))
        expected.drift += rounding * (sum.gains + sum.losses - fabs(bias));
    if (may_underflow_midway(b) && isfinite(factors))
        expected.drift += FLT_MIN * factors;
    return expected;
}

void dev_judge_tile(dev_judge_t *judge, const dev_product_t *product, dev_tile_t tile)
{
    /* The fields of the sums lie apart, so that the compiler vectorises the inner loop. */
    double value[SIDE][SIDE] = {{0}}, terms[SIDE][SIDE] = {{0}};
    double gains[SIDE][SIDE] = {{0}}, losses[SIDE][SIDE] = {{0}};
    double a[DEPTH][SIDE], b[DEPTH][SIDE], a_magnitudes[SIDE] = {0}, b_magnitudes[SIDE] = {0};
    for (int64_t k = 0; k < product->k; k += DEPTH) {
        int64_t depth = DEV_MIN(DEPTH, product->k - k);
        decode(&product->a, tile.row, tile.rows, k, depth, a);
        decode(&product->b, tile.column, tile.columns, k, depth, b);
        add_magnitudes(a, tile.rows, depth, a_magnitudes);
        add_magnitudes(b, tile.columns, depth, b_magnitudes);
        for (int64_t i = 0; i < tile.rows; i++)
            for (int64_t d = 0; d < depth; d++)
                for (int64_t j = 0; j < tile.columns; j++) {
                    double term = a[d][i] * b[d][j];
                    value[i][j] += term;
                    gains[i][j] += DEV_MAX(term, 0);
                    losses[i][j] -= DEV_MIN(term, 0);
                    terms[i][j] += term != 0 ? 1.0 : 0.0;
                }
    }

    double bias[SIDE] = {0};
    if (product->bias)
        dev_operand_get_run(product->bias, product->bias_row, tile.column, tile.columns, bias);
    for (int64_t i = 0; i < tile.rows; i++)
        for (int64_t j = 0; j < tile.columns; j++) {
            dev_sum_t sum = {value[i][j], gains[i][j], losses[i][j], terms[i][j]};
            dev_sum_add(&sum, bias[j]);
            dev_expect(judge, 0, product->out_row + tile.row + i, tile.column + j,
                       expect_product(judge->op, sum, bias[j], a_magnitudes[i] + b_magnitudes[j]));
        }
}
