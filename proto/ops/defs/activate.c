#include <float.h>

#include "proto/ops/op.h"

enum { FUNCTION, GATE, ALPHA, LIMIT };

static dev_status_t infer(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *in = &op->in[DEV_IN_SOURCE].layout;
    dev_activate_args_t *args = &op->args.activate;
    *args = (dev_activate_args_t){.function = (dev_activation_t)op->params[FUNCTION].integer,
                                  .gate = (dev_gate_t)op->params[GATE].integer};
    *out = dev_layout_as(dev_dtype_or(out, in->dtype), in);
    if (args->function == DEV_SWIGLU_CLAMPED) {
        args->alpha = (float)dev_op_value(op, ALPHA);
        args->limit = (float)dev_op_value(op, LIMIT);
        if (args->gate == DEV_GATE_NONE)
            return dev_fail(err, DEV_ERR_INVALID,
                            "the clamped SwiGLU needs a gate, split or interleaved");
    } else if (op->params[ALPHA].real > 0 || op->params[LIMIT].real > 0) {
        return dev_fail(err, DEV_ERR_INVALID, "alpha and limit apply only to the clamped SwiGLU");
    }
    if (args->gate == DEV_GATE_NONE)
        return DEV_OK;
    if (dev_layout_columns(in) % 2)
        return dev_fail(err, DEV_ERR_SHAPE,
                        "in is %s, but gates and values need an even last dimension",
                        dev_layout_text(in).text);
    out->shape[out->rank - 1] /= 2;
    return DEV_OK;
}

const dev_op_def_t dev_op_activate = {
    DEV_OP_ACTIVATE,
    "activate",
    "out = function(in), or function(gates) times the values beside them",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_FLOAT_TYPES), .may_alias = 1 << 1},
                 {"in", DEV_INPUT(DEV_FLOAT_TYPES)}),
    DEV_PARAMS({"function", DEV_CHOICE("relu", "gelu", "gelu_tanh", "silu", "swiglu_clamped")},
               {"gate", DEV_CHOICE("none", "split", "interleaved")},
               {"alpha", DEV_PARAM_REAL, .usual = 1.702, .most = FLT_MAX},
               {"limit", DEV_PARAM_REAL, .usual = 7, .most = FLT_MAX}),
    .infer = infer,
};
