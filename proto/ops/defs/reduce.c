#include <inttypes.h>

#include "proto/ops/defs/indexing.h"

static dev_status_t infer(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *in = &op->in[DEV_IN_SOURCE].layout;
    const dev_reduction_t function = (dev_reduction_t)op->params[DEV_REDUCE_FUNCTION].integer;
    const char *name = dev_op_reduce.params[DEV_REDUCE_FUNCTION].choices[function];
    const bool picks = dev_reduction_picks(function), floats = dev_dtype_is_float(in->dtype);
    uint32_t along;
    DEV_TRY(dev_require_dimension(in, "in", op->params[DEV_REDUCE_DIMENSION].integer, &along, err));
    if (function == DEV_REDUCE_MEAN && !floats)
        return dev_fail(err, DEV_ERR_TYPE, "in is %s, but a mean is of floats: cast it first",
                        dev_layout_text(in).text);
    if (picks && in->shape[along] == 0)
        return dev_fail(err, DEV_ERR_SHAPE,
                        "in is %s, whose dimension %" PRIu32 " is empty and so has no %s",
                        dev_layout_text(in).text, along, name);

    const bool counts = picks ? dev_reduction_is_position(function) : !floats;
    *out = dev_layout_as(dev_dtype_or(out, counts ? DEV_INT64 : in->dtype), in);
    if (function != DEV_REDUCE_CUMSUM)
        out->shape[along] = 1;
    if (picks && out->dtype == DEV_INT32 && counts && in->shape[along] - 1 > INT32_MAX)
        return dev_fail(err, DEV_ERR_TYPE, "in is %s, whose positions need an int64 out",
                        dev_layout_text(in).text);
    return dev_require_dtype(out, "out",
                             counts  ? DEV_INDEX_TYPES
                             : picks ? DEV_TYPE(in->dtype)
                                     : DEV_FLOAT_TYPES,
                             err);
}

const dev_op_def_t dev_op_reduce = {
    DEV_OP_REDUCE,
    "reduce",
    "out = a function of all the elements of in along a dimension",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_PLAIN_TYPES)},
                 {"in", DEV_INPUT(DEV_PLAIN_TYPES), DEV_STRIDES_ANY}),
    DEV_PARAMS({"function", DEV_CHOICE("sum", "mean", "max", "min", "argmax", "argmin", "cumsum")},
               {"dimension", .kind = DEV_PARAM_INTEGER}),
    .infer = infer,
};
