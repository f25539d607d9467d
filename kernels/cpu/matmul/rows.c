/* The rows of matmul and grouped matmul. */
#include "kernels/cpu/row.h"
#include "kernels/reference/host.h"

static dev_status_t fits(const dev_op_t *op, dev_error_t *err)
{
    for (const dev_operand_t *each = &op->operands[0]; each <= &op->operands[1 + DEV_IN_B]; each++)
        if (each->strided && dev_operand_outer_stride(each, each->layout.rank - 2) < 0)
            return dev_fail(
                err, DEV_ERR_UNSUPPORTED,
                "the matrices of %s are not evenly spaced: copy it into a dense tensor, "
                "or multiply a part of the batch at a time",
                dev_operand_text(each).text);
    return DEV_OK;
}

/* With nothing to multiply, each row is its entry's bias, or zeros. */
static void write_bias(const dev_op_t *op)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    const dev_operand_t *bias = &op->in[DEV_IN_BIAS];
    int64_t row = 0, rows = args->n ? dev_layout_rows(&op->out.layout) : 0;
    for (int64_t entry = 0; row < rows && dev_checkpoint(); entry++) {
        bool listed = entry < args->batch;
        int64_t count = !listed         ? rows - row
                        : args->grouped ? dev_index_at(&op->in[DEV_IN_COUNTS], entry)
                                        : args->m;
        for (int64_t i = 0; count && i < args->n && dev_checkpoint(); i++) {
            bool biased = listed && bias->layout.dtype;
            double value = biased ? dev_operand_get(bias, args->batched_bias ? entry : 0, i) : 0;
            dev_operand_set(&op->out, row, i, 0.0 + value);
        }
        for (int64_t i = 1; i < count && dev_checkpoint(); i++)
            dev_operand_copy_row(&op->out, row, &op->out, row + i);
        row += count;
    }
}

static const char *run(dev_cpu_t *cpu, const dev_op_t *op)
{
    if (op->args.matmul.k > 0)
        return dev_multiplier_run(cpu->multiplier, op);
    write_bias(op);
    return "bias";
}

const dev_cpu_row_t dev_cpu_matmul = {fits, run}, dev_cpu_grouped_matmul = {fits, run};
