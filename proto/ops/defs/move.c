/* The ops that compute nothing: copy, fill and gather_rows. */
#include "proto/ops/op.h"

/* A row of no columns has whole words of scales, and a matrix of no rows has its places. */
static void see_scales(dev_operand_t *operand)
{
    const dev_layout_t *layout = &operand->layout;
    const bool ordered = dev_dtype_is_ordered(layout->dtype);
    const size_t bytes =
        ordered ? dev_layout_scale_bytes(layout) : dev_row_scale_bytes(layout->dtype, 0);
    dev_layout_t words = {
        DEV_F32, 2, {ordered ? 1 : dev_layout_rows(layout), (int64_t)(bytes / sizeof(float))}};
    *operand = (dev_operand_t){.layout = words, .data = operand->scales};
}

static void move_scales(dev_op_t *op)
{
    see_scales(&op->out);
    see_scales(&op->in[DEV_IN_SOURCE]);
}

static dev_status_t infer_copy(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    out->dtype = dev_dtype_or(out, in->layout.dtype);
    if (out->dtype != in->layout.dtype)
        return dev_fail(err, DEV_ERR_TYPE, "in is %s and out is %s, but they must have one type",
                        dev_layout_text(&in->layout).text, dev_layout_text(out).text);
    bool broadcasts = op->params[0].integer && !dev_dtype_is_quantized(out->dtype);
    bool fits =
        broadcasts ? dev_operand_broadcast(in, out) : dev_layout_same_shape(&in->layout, out);
    if (!fits && out->rank)
        return dev_fail(err, DEV_ERR_SHAPE, "in is %s and out is %s, but %s",
                        dev_layout_text(&in->layout).text, dev_layout_text(out).text,
                        broadcasts
                            ? "each dimension of in, from the last, must be that of out, or 1"
                            : "they must have one shape");
    *out = in->layout;
    return DEV_OK;
}

const dev_op_def_t dev_op_copy = {
    DEV_OP_COPY,
    "copy",
    "out = in, which may be broadcast",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_ALL_TYPES), DEV_STRIDES_ANY},
                 {"in", DEV_INPUT(DEV_ALL_TYPES), DEV_STRIDES_ANY}),
    DEV_PARAMS({"broadcast", DEV_FLAG}),
    .infer = infer_copy,
    .narrow_to_scales = move_scales,
};

static dev_status_t infer_fill(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    static const struct {
        double least, past;
    } ranges[DEV_DTYPE_END] = {
        [DEV_BOOL] = {0, 2},
        [DEV_INT8] = {-0x1p7, 0x1p7},
        [DEV_UINT8] = {0, 0x1p8},
        [DEV_INT32] = {-0x1p31, 0x1p31},
        [DEV_INT64] = {-0x1p63, 0x1p63},
    };
    dev_dtype_t dtype = out->dtype = dev_dtype_or(out, DEV_F32);
    double value = op->params[0].real;
    if (dev_dtype_is_float(dtype))
        return DEV_OK;
    if (dev_dtype_is_quantized(dtype))
        return dev_fail(err, DEV_ERR_TYPE,
                        "out is %s, which has no one value: fill a float tensor and quantize it",
                        dev_layout_text(out).text);
    if (value >= ranges[dtype].least && value < ranges[dtype].past &&
        value == (double)(int64_t)value)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_RANGE, "%s cannot hold %.17g", dev_dtype_name(dtype), value);
}

const dev_op_def_t dev_op_fill = {
    DEV_OP_FILL,
    "fill",
    "every element of out = value",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_PLAIN_TYPES), DEV_STRIDES_ANY}),
    DEV_PARAMS({"value", .kind = DEV_PARAM_REAL}),
    .infer = infer_fill,
};

static dev_status_t infer_gather_rows(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *in = &op->in[DEV_IN_SOURCE].layout;
    const dev_layout_t *indices = &op->in[DEV_IN_INDICES].layout;
    DEV_TRY(dev_require_rank(in, "in", 2, err));
    DEV_TRY(dev_require_rank(indices, "indices", 1, err));
    bool decodes = dev_dtype_is_quantized(in->dtype) && dev_dtype_is_float(out->dtype);
    if (!decodes && dev_dtype_is_ordered(in->dtype))
        return dev_fail(err, DEV_ERR_TYPE,
                        "in is %s, which is ordered: gather it into a float type",
                        dev_layout_text(in).text);
    *out = (dev_layout_t){decodes ? out->dtype : in->dtype, 2, {indices->shape[0], in->shape[1]}};
    return DEV_OK;
}

const dev_op_def_t dev_op_gather_rows = {
    DEV_OP_GATHER_ROWS,
    "gather_rows",
    "out[i] = in[indices[i]], which may be dequantised",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_ALL_TYPES)}, {"in", DEV_INPUT(DEV_ALL_TYPES)},
                 {"indices", DEV_BOUNDED(DEV_ROLE_INDICES, 1, 0)}),
    .infer = infer_gather_rows,
    .narrow_to_scales = move_scales,
};
