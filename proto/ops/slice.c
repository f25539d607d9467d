/* Cuts an op into smaller ones, for a device that cannot stop in the middle of one. */
#include "proto/ops/op.h"

#define ROWS_UNIT 256 /* whole tiles of any matmul kernel */

/* The first dimension of more than one entry, or else the last. */
static uint32_t outermost(const dev_layout_t *layout)
{
    uint32_t dimension = 0;
    while (dimension + 1 < layout->rank && layout->shape[dimension] == 1)
        dimension++;
    return dimension;
}

static void narrow(dev_operand_t *operand, int64_t first, int64_t count)
{
    dev_layout_t *layout = &operand->layout;
    int64_t *extent = &layout->shape[outermost(layout)];
    if (operand->data)
        operand->data = (char *)operand->data + dev_layout_data_bytes(layout) / *extent * first;
    if (operand->scales)
        operand->scales =
            (char *)operand->scales + dev_layout_scale_bytes(layout) / *extent * first;
    *extent = count;
}

double dev_op_slice(dev_op_t *op, double pieces, int64_t *at)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    const dev_layout_t *out = &op->out.layout;
    uint32_t dimension = outermost(out);
    bool by_rows = dimension + 2 == out->rank;
    if (!def->sliced_operands || dimension + 2 > out->rank || !dev_op_is_dense(op))
        return 1;
    unsigned sliced = def->sliced_operands(op, by_rows);
    int64_t extent = out->shape[dimension], first = *at, unit = by_rows ? ROWS_UNIT : 1;
    int64_t most = DEV_MAX((int64_t)((double)extent / pieces) / unit, 1) * unit;
    for (unsigned rest = sliced; by_rows && rest; rest &= rest - 1)
        if (dev_dtype_is_ordered(op->operands[__builtin_ctz(rest)].layout.dtype))
            return 1;
    if (!sliced || most + unit > extent)
        return 1;
    int64_t count = first + most + unit > extent ? extent - first : most;
    for (; sliced; sliced &= sliced - 1)
        narrow(&op->operands[__builtin_ctz(sliced)], first, count);
    dev_error_t impossible;
    dev_op_check(op, &impossible); /* for its `args` */
    *at = (first + count) % extent;
    return (double)count / (double)extent;
}
