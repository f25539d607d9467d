#include "kernels/reference/reference.h"

dev_status_t dev_reference_find(const dev_op_t *op, const dev_reference_t **out_reference,
                                dev_error_t *err)
{
    *out_reference = dev_reference_list[DEV_OP_INDEX(op->code)];
    if (*out_reference)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s has no reference, so nothing can verify it",
                    dev_op_def(op->code)->name);
}

/* An empty tensor may still have 2^48 rows. */
static bool writes_nothing(const dev_op_t *op)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    for (unsigned i = 0; i < def->operand_count; i++)
        if (dev_role_writes(def->operands[i].role) && dev_layout_bytes(&op->operands[i].layout))
            return false;
    return true;
}

dev_status_t dev_reference_expect(const dev_reference_t *reference, const dev_op_t *op,
                                  dev_judge_t *judge, dev_error_t *err)
{
    int64_t rows = dev_layout_rows(&op->out.layout), columns = dev_layout_columns(&op->out.layout);
    if (writes_nothing(op))
        return DEV_OK;
    if (reference->expect)
        return reference->expect(op, judge, err);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            dev_expect(judge, 0, row, column, reference->element(op, row, column));
    return DEV_OK;
}

dev_status_t dev_reference_run(const dev_op_t *op, dev_error_t *err)
{
    const dev_reference_t *reference;
    DEV_TRY(dev_reference_find(op, &reference, err));
    DEV_TRY(dev_op_check_values(op, err));
    if (!reference->write)
        return dev_reference_expect(reference, op, &(dev_judge_t){.op = op, .computes = true}, err);
    if (!writes_nothing(op))
        reference->write(op);
    return DEV_OK;
}

void dev_shape_matrices(dev_operand_t *operand, int64_t batch, int64_t rows, int64_t columns)
{
    dev_dtype_t dtype = operand->layout.dtype;
    operand->layout = batch ? (dev_layout_t){dtype, 3, {batch, rows, columns}}
                            : (dev_layout_t){dtype, 2, {rows, columns}};
}

void dev_shape_like_result(dev_op_t *op, dev_example_size_t size)
{
    dev_shape_matrices(&op->in[0], size.batch, size.rows, size.columns);
}
