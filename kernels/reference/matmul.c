/* Matmul and grouped matmul. */
#include <float.h>

#include "kernels/reference/product.h"

#define SCALE_STEPS 3 /* to turn an int32 into a float and apply two qint8 scales */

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

static dev_expected_t expect_product(const dev_op_t *op, dev_sum_t sum, double bias)
{
    dev_dtype_t a = op->in[DEV_IN_A].layout.dtype, b = op->in[DEV_IN_B].layout.dtype;
    if (op->out.layout.dtype == DEV_INT32)
        return (dev_expected_t){.value = (int32_t)(uint32_t)(int64_t)sum.value};
    if (a == DEV_INT8 || a == DEV_QINT8)
        return expect_scaled_int8(sum, bias);
    return dev_expect_sum(sum, b == DEV_QINT8);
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
            dev_expect(judge, 0, product->out_row + tile.row + i, tile.column + j,
                       expect_product(judge->op, sums[i][j], bias[j]));
}

static dev_status_t expect(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    (void)err;
    for (dev_product_t product = {0}; dev_product_next(op, &product);)
        for (int64_t row = 0; row < product.a.lines; row += DEV_TILE_SIDE)
            for (int64_t column = 0; column < product.b.lines; column += DEV_TILE_SIDE)
                dev_judge_tile(judge, &product,
                               dev_product_tile(&product, row, column, DEV_TILE_SIDE));
    return DEV_OK;
}

/* With a batch, each entry has its own `b` and bias. */
static void shape_factors(dev_op_t *op, dev_example_size_t size, int64_t a_batch)
{
    int64_t m = size.rows, n = size.columns, k = size.depth;
    bool transpose_a = op->params[0].integer, transpose_b = op->params[1].integer;
    dev_layout_t *bias = &op->in[DEV_IN_BIAS].layout;
    dev_shape_matrices(&op->in[DEV_IN_A], a_batch, transpose_a ? k : m, transpose_a ? m : k);
    dev_shape_matrices(&op->in[DEV_IN_B], size.batch, transpose_b ? n : k, transpose_b ? k : n);
    *bias = size.batch ? (dev_layout_t){bias->dtype, 2, {size.batch, n}}
                       : (dev_layout_t){bias->dtype, 1, {n}};
}

static void shape_plain(dev_op_t *op, dev_example_size_t size)
{
    shape_factors(op, size, size.batch);
}

static void shape_grouped(dev_op_t *op, dev_example_size_t size)
{
    dev_layout_t *counts = &op->in[DEV_IN_COUNTS].layout;
    size.batch = size.batch ? size.batch : 3;
    *counts = (dev_layout_t){counts->dtype, 1, {size.batch}};
    shape_factors(op, size, 0);
}

const dev_reference_t dev_reference_matmul = {.expect = expect, .shape = shape_plain};
const dev_reference_t dev_reference_grouped_matmul = {.expect = expect, .shape = shape_grouped};
