/* Matmul and grouped matmul. */
#include "kernels/reference/product.h"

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

/* ---- Test cases. They are small, since some devices are emulated, but each of M, N and K passes
 * 128 somewhere with a ragged end, and M falls on both sides of 16. ---- */

/* The usual variants have one pair of types for each kind of kernel, and weights stored [N, K]. */
static unsigned unusual(const dev_op_t *variant)
{
    dev_dtype_t a = variant->in[DEV_IN_A].layout.dtype, b = variant->in[DEV_IN_B].layout.dtype;
    dev_dtype_t bias = variant->in[DEV_IN_BIAS].layout.dtype, out = variant->out.layout.dtype;
    dev_dtype_t usual_out = dev_dtype_is_float(a)     ? a
                            : a == DEV_INT8 && a == b ? DEV_INT32
                                                      : DEV_BF16;
    bool usual_pair = (a == b && a != DEV_MXFP8_E5M2 && !(DEV_TYPE(a) & DEV_FAMILY_TYPES)) ||
                      (a == DEV_F16 && b == DEV_QINT8) ||
                      (b == DEV_MXFP4 && (a == DEV_BF16 || a == DEV_MXFP8));
    if (variant->in[DEV_IN_COUNTS].layout.dtype)
        usual_pair &= a != DEV_F16 && a != DEV_INT8 && a != DEV_MXFP8;
    return (usual_pair ? 0 : DEV_VARY_TYPES) |
           (variant->params[0].integer || !variant->params[1].integer ? DEV_VARY_PARAMS : 0) |
           (out != usual_out || (bias && bias != out) ? DEV_VARY_OUT : 0);
}

static void drop_batch(dev_layout_t *layout)
{
    layout->rank--;
    memmove(layout->shape, layout->shape + 1, layout->rank * sizeof *layout->shape);
}

static void share_a(dev_op_t *op)
{
    drop_batch(&op->in[DEV_IN_A].layout);
    drop_batch(&op->in[DEV_IN_BIAS].layout);
}

static void share_b(dev_op_t *op)
{
    drop_batch(&op->in[DEV_IN_B].layout);
}

static void share_bias(dev_op_t *op)
{
    drop_batch(&op->in[DEV_IN_BIAS].layout);
}

enum { PAIRS = DEV_VARY_TYPES, TRANSPOSES = DEV_VARY_PARAMS, BIAS = DEV_VARY_OPTIONAL };

static const dev_form_t plain_forms[] = {
    {NULL, 33, 67, 131, .varies = PAIRS | DEV_VARY_OUT},
    {NULL, 1, 131, 257, .varies = PAIRS | TRANSPOSES},
    {NULL, 131, 137, 37, .varies = TRANSPOSES, .needs = PAIRS},
    {NULL, 64, 128, 128, .varies = PAIRS, .setup = DEV_SETUP_WHOLE},
    {NULL, 4, 64, 1024, .varies = PAIRS, .setup = DEV_SETUP_WHOLE},
    {NULL, 16, 33, .depth = 96},
    {NULL, 17, 31, .depth = 64},
    {NULL, 7, 263, .depth = 33},
    {NULL, 19, 9, .depth = 1031},
    {"every_kernel", 131, 133, 37, .varies = TRANSPOSES, .setup = DEV_SETUP_EVERY_KERNEL},
    {"small_m", 3, 67, 65, .varies = DEV_VARY_OUT, .needs = BIAS},
    {"batch", 18, 35, 67, 3, .varies = TRANSPOSES},
    {"batch_shares_a", 5, 35, 67, 3, .needs = BIAS, .reshape = share_a},
    {"batch_shares_b", 7, 35, 67, 3, .reshape = share_b},
    {"small_m_views", 2, 35, 67, .needs = BIAS, .setup = DEV_SETUP_VIEWS},
    {"recopied", 5, 32, 64, .setup = DEV_SETUP_RECOPIED},
    {"long_sum", 3, 5, 4099, .values = DEV_VALUES_ONE_SIGN},
    {"small_m_non_finite", 7, 35, 67, .values = DEV_VALUES_NON_FINITE},
    {"extreme_scales", 19, 35, 67, .values = DEV_VALUES_EXTREME_SCALES},
    {"small_m_extreme_scales", 2, 35, 67, .values = DEV_VALUES_EXTREME_SCALES},
    {"opposite_scales", 19, 35, 259, .varies = PAIRS, .values = DEV_VALUES_OPPOSITE_SCALES},
};

#define HOST_COUNTS .setup = DEV_SETUP_HOST_COUNTS, .needs = DEV_VARY_INDICES

static const dev_form_t grouped_forms[] = {
    {"host", 40, 64, 64, 4, HOST_COUNTS | BIAS, .varies = PAIRS, .indices = DEV_INDICES_SPREAD},
    {"host_past_end", 21, 19, 35, 5, HOST_COUNTS, .indices = DEV_INDICES_PAST_END},
    {"every_kernel", 163, 35, 37, 3, .setup = DEV_SETUP_EVERY_KERNEL},
    {"shared_bias", 21, 19, 35, 5, .needs = BIAS, .reshape = share_bias},
    {"outputs", 9, 15, 35, 1, .varies = PAIRS, .needs = DEV_VARY_OUT},
    {"one_group", 137, 19, 35, 1, .indices = DEV_INDICES_SPREAD},
    {"300_groups", 70, 5, 33, .batch = 300},
    {"opposite_scales", 21, 19, 259, 5, .values = DEV_VALUES_OPPOSITE_SCALES},
};

const dev_reference_t dev_reference_matmul = {
    .expect = expect, .shape = shape_plain, DEV_FORMS(plain_forms), .unusual = unusual};
const dev_reference_t dev_reference_grouped_matmul = {
    .expect = expect, .shape = shape_grouped, DEV_FORMS(grouped_forms), .unusual = unusual};
