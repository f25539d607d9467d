/* The routes of quantise and dequantise, which must match the reference bit for bit. */
#include "kernels/formats.h"
#include "server/backends/ascend/operators.h"
#include "server/backends/ascend/route.h"

/* ---- MX, by table ---------------------------------------------------------------------------- */

/* The rows of an MX tensor and of its float twin. */
typedef struct {
    array_t values, codes, scales;
    int64_t block_bytes;
} mx_rows_t;

/* Whole blocks can be taken as rows of their own, which keeps a long row's chunks small. */
static mx_rows_t mx_rows(const dev_operand_t *mx, array_t values, bool may_split)
{
    int64_t columns = dev_layout_columns(&mx->layout);
    mx_rows_t rows = {array_reshape(values, SHAPE(dev_layout_rows(&mx->layout), columns)),
                      array_of_bytes(mx), array_of_scale_bytes(mx),
                      (int64_t)dev_row_bytes(mx->layout.dtype, DEV_MX_BLOCK)};
    if (may_split && columns % DEV_MX_BLOCK == 0) {
        int64_t blocks = array_elements(rows.scales);
        rows.values = array_reshape(rows.values, SHAPE(blocks, DEV_MX_BLOCK));
        rows.codes = array_reshape(rows.codes, SHAPE(blocks, rows.block_bytes));
        rows.scales = array_reshape(rows.scales, SHAPE(blocks, 1));
    }
    return rows;
}

/* [rows, columns] as [blocks, width], with zeros to fill the last block of each row. */
static array_t in_blocks(npu_t *npu, array_t rows, int64_t width)
{
    int64_t columns = rows.shape.dims[1], padded = (columns + width - 1) / width * width;
    if (padded != columns) {
        array_t whole = scratch_array(npu, rows.type, SHAPE(rows.shape.dims[0], padded));
        nn_zero(npu, whole);
        nn_store(npu, rows, array_slice(whole, 1, 0, columns));
        rows = whole;
    }
    return array_reshape(rows, SHAPE(array_elements(rows) / width, width));
}

static void store_blocks(npu_t *npu, array_t blocks, array_t rows)
{
    int64_t count = rows.shape.dims[0];
    array_t padded = array_reshape(blocks, SHAPE(count, array_elements(blocks) / count));
    nn_store(npu, array_slice(padded, 1, 0, rows.shape.dims[1]), rows);
}

static array_t as_column(array_t dense)
{
    return array_reshape(dense, SHAPE(array_elements(dense), 1));
}

/* Each row's largest magnitude. As integers, NaN is the largest of all. */
static array_t largest_magnitudes(npu_t *npu, array_t values)
{
    array_t magnitudes = nn_and(npu, array_retype(values, ACL_I32), DEV_F32_MAGNITUDE);
    return array_retype(nn_largest(npu, magnitudes, 1), ACL_F32);
}

static void quantize_mx(npu_t *npu, const dev_op_t *op)
{
    dev_dtype_t dtype = op->out.layout.dtype;
    bool round_up = op->args.quantize.scale_rounding == DEV_SCALE_CEIL;
    mx_rows_t rows = mx_rows(&op->out, array_of(&op->in[DEV_IN_SOURCE]), true);
    const int64_t *dims = rows.values.shape.dims;
    for (chunk_t chunk = {0}; chunk_next(npu, &chunk, dims[0], dims[1] + DEV_MX_BLOCK);) {
        array_t values = nn_cast(npu, chunk_of(rows.values, chunk), ACL_F32);
        values = in_blocks(npu, values, DEV_MX_BLOCK);
        array_t scales = table_look_up(npu, round_up ? TABLE_CEIL_SCALE : TABLE_FLOOR_SCALE, dtype,
                                       largest_magnitudes(npu, values));
        values = nn_multiply(npu, values, table_look_up(npu, TABLE_INVERSE, dtype, scales));
        array_t codes = table_look_up(npu, TABLE_CODE, dtype, values);
        if (dtype == DEV_MXFP4) {
            array_t pairs = array_reshape(codes, SHAPE(array_elements(codes) / 2, 2));
            codes = nn_add(npu, array_pick(pairs, 1, 0), 16, array_pick(pairs, 1, 1));
        }
        store_blocks(npu, codes, chunk_of(rows.codes, chunk));
        store_blocks(npu, scales, chunk_of(rows.scales, chunk));
    }
}

/* An element times its scale is exact in f32, or overflows every float type. */
void decode_mx(npu_t *npu, const dev_operand_t *from, array_t factors, array_t to)
{
    dev_dtype_t dtype = from->layout.dtype;
    mx_rows_t rows = mx_rows(from, to, factors.shape.rank == 0);
    const int64_t *dims = rows.values.shape.dims;
    for (chunk_t chunk = {0}; chunk_next(npu, &chunk, dims[0], dims[1] + DEV_MX_BLOCK);) {
        array_t codes = in_blocks(npu, chunk_of(rows.codes, chunk), rows.block_bytes);
        array_t values = table_look_up(npu, TABLE_VALUE, dtype, codes);
        array_t scales = table_look_up(npu, TABLE_SCALE, dtype, chunk_of(rows.scales, chunk));
        if (factors.shape.rank)
            nn_multiply_into(npu, scales, factors, scales);
        nn_multiply_into(npu, values, as_column(scales), values);
        store_blocks(npu, values, chunk_of(rows.values, chunk));
    }
}

static void dequantize_mx(npu_t *npu, const dev_op_t *op)
{
    decode_mx(npu, &op->in[DEV_IN_SOURCE], NO_ARRAY, array_of(&op->out));
}

/* ---- MX, by the 950's own operators ---------------------------------------------------------- */

/* Where a row's scales come in whole pairs, the operators' layout is ours. */
static bool is_native(const dev_operand_t *mx, const dev_operand_t *values)
{
    return acl.has_mx && dev_dtype_is_mx(mx->layout.dtype) &&
           dev_layout_columns(&mx->layout) % (INT64_C(2) * DEV_MX_BLOCK) == 0 &&
           array_is_aligned(array_of(mx)) && array_is_aligned(array_of_scale_bytes(mx)) &&
           array_is_aligned(array_of(values));
}

static array_t scale_pairs(const dev_operand_t *mx)
{
    array_t scales = array_of_scale_bytes(mx);
    return array_dense(scales.address, ACL_E8M0,
                       SHAPE(scales.shape.dims[0], scales.shape.dims[1] / 2, 2));
}

/* The operator zeroes a block whose scale is the least, and rounds scales up by a rule of its own.
 * Only f16 is too narrow to have such a block. */
static bool quantizes_natively(const route_t *route, const dev_op_t *op)
{
    (void)route;
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    return is_native(&op->out, in) && in->layout.dtype == DEV_F16 &&
           op->args.quantize.scale_rounding == DEV_SCALE_FLOOR;
}

static void quantize_natively(npu_t *npu, const dev_op_t *op)
{
    const dev_operand_t *out = &op->out;
    array_t in = array_of(&op->in[DEV_IN_SOURCE]);
    nn_quantize_mx(npu, in, array_of(out), scale_pairs(out));

    /* Under a NaN scale the operator leaves NaN codes, where ours are 0. */
    mx_rows_t rows = mx_rows(out, in, true);
    array_t kept = table_look_up(npu, TABLE_IS_NUMBER, out->layout.dtype, rows.scales);
    nn_multiply_into(npu, rows.codes, kept, rows.codes);
}

static bool dequantizes_natively(const route_t *route, const dev_op_t *op)
{
    (void)route;
    return is_native(&op->in[DEV_IN_SOURCE], &op->out);
}

static void dequantize_natively(npu_t *npu, const dev_op_t *op)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    nn_dequantize_mx(npu, array_of(in), scale_pairs(in), array_of(&op->out));
}

/* ---- qint8 ----------------------------------------------------------------------------------- */

static void quantize_int8(npu_t *npu, const dev_op_t *op)
{
    array_t in = array_of(&op->in[DEV_IN_SOURCE]), codes = array_of_bytes(&op->out);
    array_t scales = array_retype(array_of_scale_bytes(&op->out), ACL_F32);
    int64_t rows = in.shape.dims[0], columns = in.shape.dims[1];
    if (columns == 0) {
        nn_zero(npu, scales);
        return;
    }
    array_t largest = scratch_array(npu, ACL_F32, SHAPE(rows, 1));
    for (chunk_t chunk = {0}; chunk_next(npu, &chunk, rows, columns);) {
        array_t values = nn_cast(npu, chunk_of(in, chunk), ACL_F32);
        nn_store(npu, largest_magnitudes(npu, values), chunk_of(largest, chunk));
    }
    if (op->args.quantize.per_tensor)
        largest = largest_magnitudes(npu, array_reshape(largest, SHAPE(1, rows)));

    /* s + 0·s turns Inf into NaN. s·(s/s) turns 0 into NaN too, and a NaN quotient has code 0. */
    array_t steps = nn_divide(npu, largest, nn_constant(npu, 127));
    nn_store(npu, nn_add(npu, steps, 1, nn_times(npu, steps, 0)), scales);
    array_t divisors = nn_multiply(npu, scales, nn_divide(npu, scales, scales));
    for (chunk_t chunk = {0}; chunk_next(npu, &chunk, rows, columns);) {
        array_t values = nn_cast(npu, chunk_of(in, chunk), ACL_F32);
        values = nn_divide(npu, values, chunk_of(divisors, chunk));
        nn_store(npu, table_look_up(npu, TABLE_CODE, DEV_QINT8, values), chunk_of(codes, chunk));
    }
}

/* codes × scales has up to 31 bits. Rounded to odd in f32, as dev_f32_round_to_odd() does, it goes
 * on to a 16-bit type as if it had rounded only once. Each half of a scale gives an exact product,
 * and so the exact error of `nearest`. */
static array_t rounded_to_odd(npu_t *npu, array_t codes, array_t scales, array_t nearest)
{
    array_t head = array_retype(nn_and(npu, array_retype(scales, ACL_I32), ~0xFF), ACL_F32);
    array_t tail = nn_add(npu, scales, -1, head);
    array_t error = nn_add(npu, nn_multiply(npu, codes, head), -1, nearest);
    error = nn_add(npu, error, 1, nn_multiply(npu, codes, tail));

    /* -127 where `nearest` went outward, 127 where it went inward, and otherwise 0. */
    array_t magnified = nn_times(npu, nn_divide(npu, error, nearest), 0x1p40);
    array_t side = array_retype(table_look_up(npu, TABLE_CODE, DEV_QINT8, magnified), ACL_I8);
    side = nn_cast(npu, side, ACL_I32);
    array_t inward = nn_add(npu, array_retype(nearest, ACL_I32), 1, nn_shift_right(npu, side, 7));
    return array_retype(nn_or(npu, inward, nn_and(npu, side, 1)), ACL_F32);
}

static void dequantize_int8(npu_t *npu, const dev_op_t *op)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    array_t scales = array_retype(array_of_scale_bytes(in), ACL_F32), out = array_of(&op->out);
    for (chunk_t chunk = {0}; chunk_next(npu, &chunk, out.shape.dims[0], out.shape.dims[1]);) {
        array_t codes = nn_cast(npu, chunk_of(array_of(in), chunk), ACL_F32);
        array_t values = nn_multiply(npu, codes, chunk_of(scales, chunk));
        if (out.type != ACL_F32)
            values = rounded_to_odd(npu, codes, chunk_of(scales, chunk), values);
        nn_store(npu, values, chunk_of(out, chunk));
    }
}

/* ---- Routes ---------------------------------------------------------------------------------- */

static bool is_mx(const route_t *route, const dev_op_t *op)
{
    (void)route;
    return dev_dtype_is_mx(op->out.layout.dtype) ||
           dev_dtype_is_mx(op->in[DEV_IN_SOURCE].layout.dtype);
}

static bool is_int8(const route_t *route, const dev_op_t *op)
{
    return !is_mx(route, op);
}

const route_t quantize_routes[] = {
    {quantize_natively, quantizes_natively, .main = ACLNN_DynamicMxQuant},
    {quantize_mx, is_mx, .main = ACLNN_IndexSelect, .remark = "MX by table"},
    {quantize_int8, is_int8, .main = ACLNN_Div, .remark = "int8 by table"},
    {.run = NULL},
};

const route_t dequantize_routes[] = {
    {dequantize_natively, dequantizes_natively, .main = ACLNN_AntiMxQuant},
    {dequantize_mx, is_mx, .main = ACLNN_IndexSelect, .remark = "MX by table"},
    {dequantize_int8, is_int8, .main = ACLNN_Mul},
    {.run = NULL},
};
