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
    "out = each element of in, less its zero point, times its scale",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_FLOAT_TYPES)}, {"in", DEV_INPUT(DEV_QUANTIZED_TYPES)}),
    .infer = infer_dequantize,
};

/* A given scale or zero point, if it is present. */
static dev_status_t check_given(const dev_layout_t *given, const char *name, dev_error_t *err)
{
    if (!given->dtype || dev_layout_elements(given) == 1)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SHAPE, "%s is %s, but must have one element", name,
                    dev_layout_text(given).text);
}

/* The name of an option that the type has no use for, or NULL. */
static const char *needless_option(const dev_op_t *op, dev_dtype_t dtype)
{
    const dev_quantization_t type = dev_dtype_quantization(dtype);
    if (op->args.quantize.scale_rounding == DEV_SCALE_CEIL && !dev_dtype_is_mx(dtype))
        return "scale_rounding";
    if (op->args.quantize.per_tensor && type.group)
        return "per_tensor";
    if (op->in[DEV_IN_SCALE].layout.dtype && type.group)
        return "scale";
    return op->in[DEV_IN_ZERO_POINT].layout.dtype && !type.zero_points ? "zero_point" : NULL;
}

static dev_status_t infer_quantize(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *scale = &op->in[DEV_IN_SCALE].layout;
    const dev_layout_t *zero_point = &op->in[DEV_IN_ZERO_POINT].layout;
    dev_quantize_args_t *args = &op->args.quantize;
    args->scale_rounding = (dev_scale_rounding_t)op->params[0].integer;
    args->per_tensor = op->params[1].integer;
    const dev_quantization_t with_zero_points = {DEV_ELEMENT_INT8, 0, DEV_F32, true, false};
    const dev_dtype_t usual = zero_point->dtype ? dev_dtype_from_quantization(&with_zero_points)
                              : scale->dtype    ? DEV_QINT8
                                                : DEV_MXFP8;
    *out = dev_layout_as(dev_dtype_or(out, usual), &op->in[DEV_IN_SOURCE].layout);
    if (!dev_dtype_is_quantized(out->dtype))
        return DEV_OK; /* the check of its type refuses it */
    if (out->dtype == DEV_HIF8 || dev_dtype_is_ordered(out->dtype))
        return dev_fail(
            err, DEV_ERR_TYPE, "out is %s, but nothing quantises to %s: it can only be read",
            dev_layout_text(out).text, out->dtype == DEV_HIF8 ? "hif8" : "an ordered type");

    const char *needless = needless_option(op, out->dtype);
    if (needless)
        return dev_fail(err, DEV_ERR_INVALID, "%s does not apply to %s", needless,
                        dev_dtype_name(out->dtype));
    if (zero_point->dtype && !scale->dtype)
        return dev_fail(err, DEV_ERR_INVALID, "zero_point is given, but scale is not");
    if ((args->scale_rounding == DEV_SCALE_SEARCH) + args->per_tensor + (scale->dtype != 0) > 1)
        return dev_fail(err, DEV_ERR_INVALID,
                        "search, per_tensor and a given scale exclude each other: choose one");
    DEV_TRY(check_given(scale, "scale", err));
    return check_given(zero_point, "zero_point", err);
}

/* The search rounds each element under every candidate. */
static double least_work(const dev_op_t *op)
{
    const bool searches = op->args.quantize.scale_rounding == DEV_SCALE_SEARCH;
    return searches ? 256 * (double)dev_layout_elements(&op->out.layout) : 0;
}

static void zero_scales(dev_op_t *op)
{
    const size_t words = dev_layout_scale_bytes(&op->out.layout) / sizeof(float);
    dev_layout_t scales = {DEV_F32, 1, {(int64_t)words}};
    *op = (dev_op_t){.code = DEV_OP_FILL, .out = {.layout = scales, .data = op->out.scales}};
}

const dev_op_def_t dev_op_quantize = {
    DEV_OP_QUANTIZE,
    "quantize",
    "out = in, as scales and rounded elements",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_QUANTIZED_TYPES & ~DEV_TYPE(DEV_HIF8))},
                 {"in", DEV_INPUT(DEV_FLOAT_TYPES)},
                 {"scale", DEV_INPUT(DEV_FLOAT_TYPES), .optional = true},
                 {"zero_point", DEV_INPUT(DEV_FLOAT_TYPES), .optional = true}),
    DEV_PARAMS({"scale_rounding", DEV_CHOICE("floor", "ceil", "search")}, {"per_tensor", DEV_FLAG}),
    .infer = infer_quantize,
    .least_work = least_work,
    .narrow_to_scales = zero_scales,
};
