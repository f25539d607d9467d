#include "proto/op.h"

#include <inttypes.h>

#include "proto/op_checks.h"

#define BIAS (1U << DEV_IN_BIAS)

static const dev_op_info_t table[DEV_OP_END] = {
    [DEV_OP_COPY] = {"copy", {"in"}, "", 0, false, dev_check_copy},
    [DEV_OP_FILL] = {"fill", {NULL}, "r", 0, false, dev_check_fill},
    [DEV_OP_CAST] = {"cast", {"in"}, "", 0, false, dev_check_cast},
    [DEV_OP_MATMUL] = {"matmul", {"a", "b", "bias"}, "ii", BIAS, false, dev_check_matmul},
    [DEV_OP_GROUPED_MATMUL] = {"grouped_matmul",
                               {"a", "b", "bias", "counts"},
                               "ii",
                               BIAS,
                               false,
                               dev_check_grouped_matmul},
    [DEV_OP_QUANTIZE] = {"quantize", {"in"}, "ii", 0, false, dev_check_quantize},
    [DEV_OP_DEQUANTIZE] = {"dequantize", {"in"}, "", 0, false, dev_check_dequantize},
    [DEV_OP_ACTIVATE] = {"activate", {"in"}, "iirr", 0, true, dev_check_activate},
    [DEV_OP_GATHER_ROWS] = {"gather_rows", {"in", "indices"}, "", 0, false, dev_check_gather_rows},
    [DEV_OP_SUM_ROWS] =
        {"sum_rows", {"in", "indices", "weights"}, "", 0, false, dev_check_sum_rows},
};

const dev_op_info_t *dev_op_info(uint64_t code)
{
    return code >= DEV_OP_FIRST && code < DEV_OP_END ? &table[code] : NULL;
}

dev_status_t dev_op_check(dev_op_t *op, dev_error_t *err)
{
    const dev_op_info_t *info = dev_op_info(op->code);
    if (!info)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "%u is not an op", (unsigned)op->code);
    if (!op->out.layout.dtype)
        return dev_fail(err, DEV_ERR_HANDLE, "out is missing");
    for (unsigned i = 0; i < DEV_MAX_INPUTS && info->inputs[i]; i++)
        if (!op->in[i].layout.dtype && !(info->optional_inputs >> i & 1))
            return dev_fail(err, DEV_ERR_HANDLE, "%s is missing", info->inputs[i]);
    return info->check(op, err);
}

static double operand_bytes(const dev_operand_t *operand)
{
    return operand->layout.dtype ? (double)dev_layout_data_bytes(&operand->layout) : 0;
}

double dev_op_work(const dev_op_t *op)
{
    double bytes = operand_bytes(&op->out);
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        bytes += operand_bytes(&op->in[i]);
    double terms = 0; /* for each element of the output */
    if (op->code == DEV_OP_MATMUL || op->code == DEV_OP_GROUPED_MATMUL)
        terms = (double)op->args.matmul.k;
    else if (op->code == DEV_OP_SUM_ROWS)
        terms = 16 * (double)dev_layout_columns(&op->in[DEV_IN_INDICES].layout);
    return 16 * bytes + terms * (double)dev_layout_elements(&op->out.layout);
}

int64_t dev_index_at(const dev_operand_t *values, int64_t at)
{
    return values->layout.dtype == DEV_INT32 ? ((const int32_t *)values->data)[at]
                                             : ((const int64_t *)values->data)[at];
}

dev_status_t dev_count_check(int64_t group, int64_t count, int64_t taken, int64_t rows,
                             dev_error_t *err)
{
    if (count < 0)
        return dev_fail(err, DEV_ERR_RANGE, "group %" PRId64 " has the negative count %" PRId64,
                        group, count);
    if (count > rows - taken)
        return dev_fail(err, DEV_ERR_RANGE,
                        "the counts sum past the %" PRId64 " rows: group %" PRId64
                        " asks for %" PRId64 " after %" PRId64
                        " are taken; give sizes, not running totals",
                        rows, group, count, taken);
    return DEV_OK;
}

dev_status_t dev_counts_check(const dev_operand_t *values, int64_t rows, dev_error_t *err)
{
    int64_t groups = dev_layout_elements(&values->layout);
    int64_t taken = 0;
    for (int64_t g = 0; g < groups; g++) {
        int64_t count = dev_index_at(values, g);
        DEV_TRY(dev_count_check(g, count, taken, rows, err));
        taken += count;
    }
    return DEV_OK;
}

dev_status_t dev_index_check(int64_t at, int64_t row, int64_t rows, dev_error_t *err)
{
    if (row >= 0 && row < rows)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_RANGE,
                    "index %" PRId64 " is %" PRId64 ", but the input has %" PRId64 " rows", at, row,
                    rows);
}

dev_status_t dev_indices_check(const dev_operand_t *values, int64_t rows, dev_error_t *err)
{
    int64_t count = dev_layout_elements(&values->layout);
    for (int64_t i = 0; i < count; i++)
        DEV_TRY(dev_index_check(i, dev_index_at(values, i), rows, err));
    return DEV_OK;
}

dev_status_t dev_op_check_values(const dev_op_t *op, dev_error_t *err)
{
    if (op->code == DEV_OP_GROUPED_MATMUL)
        return dev_counts_check(&op->in[DEV_IN_COUNTS], op->args.matmul.m, err);
    if (op->code == DEV_OP_GATHER_ROWS || op->code == DEV_OP_SUM_ROWS)
        return dev_indices_check(&op->in[DEV_IN_INDICES], op->in[DEV_IN_SOURCE].layout.shape[0],
                                 err);
    return DEV_OK;
}
