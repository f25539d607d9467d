/* Quantize and dequantize. */
#include "proto/ops/op.h"

static dev_status_t infer_dequantize(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    (void)err;
    *out = dev_layout_as(dev_dtype_or(out, DEV_F32), &op->in[DEV_IN_SOURCE].layout);
    return DEV_OK;
}

const dev_op_def_t dev_op_dequantize = {
    DEV_OP_DEQUANTIZE,
    "dequantize",
    "out = each element of in, times its scale",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_FLOAT_TYPES)}, {"in", DEV_INPUT(DEV_QUANTIZED_TYPES)}),
    .infer = infer_dequantize,
};

static dev_status_t infer_quantize(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    dev_quantize_args_t *args = &op->args.quantize;
    args->scale_rounding = (dev_scale_rounding_t)op->params[0].integer;
    args->per_tensor = op->params[1].integer;
    *out = dev_layout_as(dev_dtype_or(out, DEV_MXFP8), &op->in[DEV_IN_SOURCE].layout);
    bool mx = dev_dtype_is_mx(out->dtype);
    if (mx ? args->per_tensor : out->dtype == DEV_QINT8 && args->scale_rounding != DEV_SCALE_FLOOR)
        return dev_fail(err, DEV_ERR_INVALID, "%s does not apply to %s",
                        mx ? "per_tensor" : "scale_rounding", dev_dtype_name(out->dtype));
    return DEV_OK;
}

static void zero_scales(dev_op_t *op)
{
    dev_layout_t scales = {DEV_F32, 1, {dev_layout_rows(&op->out.layout)}};
    *op = (dev_op_t){.code = DEV_OP_FILL, .out = {.layout = scales, .data = op->out.scales}};
}

const dev_op_def_t dev_op_quantize = {
    DEV_OP_QUANTIZE,
    "quantize",
    "out = in, as scales and rounded elements",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_QUANTIZED_TYPES)}, {"in", DEV_INPUT(DEV_FLOAT_TYPES)}),
    DEV_PARAMS({"scale_rounding", DEV_CHOICE("floor", "ceil")}, {"per_tensor", DEV_FLAG}),
    .infer = infer_quantize,
    .narrow_to_scales = zero_scales,
};
