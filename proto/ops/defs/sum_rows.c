#include "proto/ops/op.h"

static dev_status_t infer(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *in = &op->in[DEV_IN_SOURCE].layout;
    const dev_layout_t *indices = &op->in[DEV_IN_INDICES].layout;
    DEV_TRY(dev_require_rank(in, "in", 2, err));
    DEV_TRY(dev_require_rank(indices, "indices", 2, err));
    *out = (dev_layout_t){dev_dtype_or(out, in->dtype), 2, {indices->shape[0], in->shape[1]}};
    return dev_require_shape(&op->in[DEV_IN_WEIGHTS].layout, "weights", indices, err);
}

/* A row is read each time that it is named. */
static double cost(const dev_op_t *op, double *bytes)
{
    const dev_layout_t *in = &op->in[DEV_IN_SOURCE].layout;
    double rows = (double)dev_layout_elements(&op->in[DEV_IN_INDICES].layout);
    bytes[1 + DEV_IN_SOURCE] = rows * (double)dev_row_bytes(in->dtype, in->shape[1]);
    return rows * (double)in->shape[1];
}

const dev_op_def_t dev_op_sum_rows = {
    DEV_OP_SUM_ROWS,
    "sum_rows",
    "out[t] = the sum over j of weights[t, j] times in[indices[t, j]]",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_FLOAT_TYPES)}, {"in", DEV_INPUT(DEV_FLOAT_TYPES)},
                 {"indices", DEV_BOUNDED(DEV_ROLE_INDICES, 1, 0)},
                 {"weights", DEV_INPUT(DEV_FLOAT_TYPES)}),
    .infer = infer,
    .cost = cost,
};
