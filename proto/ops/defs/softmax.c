#include "proto/ops/defs/layers.h"

static dev_status_t infer(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *in = &op->operands[DEV_SOFTMAX_IN].layout;
    uint32_t last;
    *out = dev_layout_as(dev_dtype_or(out, in->dtype), in);
    return dev_require_dimension(in, "in", -1, &last, err);
}

const dev_op_def_t dev_op_softmax = {
    DEV_OP_SOFTMAX,
    "softmax",
    "out = exp(in) over its sum along each row, or the logarithm of that",
    DEV_OPERANDS(
        {"out", DEV_OUTPUT(DEV_FLOAT_TYPES), DEV_STRIDES_ROWS, .may_alias = 1 << DEV_SOFTMAX_IN},
        {"in", DEV_INPUT(DEV_FLOAT_TYPES), DEV_STRIDES_ROWS}),
    DEV_PARAMS({"log", DEV_FLAG}),
    .infer = infer,
    .least_work = dev_layer_least_work,
};
