/* rms_norm and layer_norm, which differ only in what they compute. */
#include <float.h>

#include "proto/ops/defs/layers.h"

static dev_status_t infer(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *in = &op->operands[DEV_NORM_IN].layout;
    const dev_layout_t *weight = &op->operands[DEV_NORM_WEIGHT].layout;
    const dev_layout_t *bias = &op->operands[DEV_NORM_BIAS].layout;
    const dev_layout_t *residual = &op->operands[DEV_NORM_RESIDUAL].layout;
    uint32_t last;
    DEV_TRY(dev_require_dimension(in, "in", -1, &last, err));
    const dev_layout_t row = {in->dtype, 1, {in->shape[last]}};
    if (weight->dtype)
        DEV_TRY(dev_require_shape(weight, "weight", &row, err));
    else if (dev_op_value(op, DEV_NORM_WEIGHT_OFFSET) != 0)
        return dev_fail(err, DEV_ERR_INVALID, "weight_offset is %.9g, but there is no weight",
                        dev_op_value(op, DEV_NORM_WEIGHT_OFFSET));
    if (bias->dtype)
        DEV_TRY(dev_require_shape(bias, "bias", &row, err));
    if (residual->dtype)
        DEV_TRY(dev_require_shape(residual, "residual", in, err));
    else if (out[DEV_NORM_SUM].dtype)
        return dev_fail(err, DEV_ERR_INVALID, "sum is for in + residual, but there is no residual");
    out[DEV_NORM_SUM] = *residual;
    *out = dev_layout_as(dev_dtype_or(out, in->dtype), in);
    return DEV_OK;
}

#define LIKE_IN DEV_STRIDES_ROWS, .optional = true, .type_of = DEV_NORM_IN
#define NORM                                                                                       \
    DEV_OPERANDS(                                                                                  \
        {"out", DEV_OUTPUT(DEV_FLOAT_TYPES), DEV_STRIDES_ROWS, .may_alias = 1 << DEV_NORM_IN},     \
        {"in", DEV_INPUT(DEV_FLOAT_TYPES), DEV_STRIDES_ROWS},                                      \
        {"weight", DEV_INPUT(DEV_FLOAT_TYPES), .optional = true},                                  \
        {"bias", DEV_INPUT(DEV_FLOAT_TYPES), .optional = true},                                    \
        {"residual", DEV_INPUT(DEV_FLOAT_TYPES), LIKE_IN},                                         \
        {"sum", DEV_OUTPUT(DEV_FLOAT_TYPES), LIKE_IN, .may_alias = 1 << DEV_NORM_RESIDUAL}),       \
        DEV_PARAMS({"eps", DEV_PARAM_REAL, .usual = 1e-5, .least = FLT_MIN, .most = FLT_MAX},      \
                   {"weight_offset", DEV_PARAM_REAL, .least = -FLT_MAX, .most = FLT_MAX}),         \
        .infer = infer, .least_work = dev_layer_least_work

const dev_op_def_t dev_op_rms_norm = {
    DEV_OP_RMS_NORM,
    "rms_norm",
    "out = each row of in + residual over its root mean square, times weight, plus bias",
    NORM,
};

const dev_op_def_t dev_op_layer_norm = {
    DEV_OP_LAYER_NORM,
    "layer_norm",
    "out = each row of in + residual with mean 0 and variance 1, times weight, plus bias",
    NORM,
};
