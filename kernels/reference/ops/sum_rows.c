#include "kernels/reference/reference.h"

static dev_expected_t element(const dev_op_t *op, int64_t row, int64_t column)
{
    const dev_operand_t *indices = &op->in[DEV_IN_INDICES];
    int64_t count = dev_layout_columns(&indices->layout);
    dev_sum_t sum = {0};
    for (int64_t j = 0; j < count; j++) {
        int64_t from = dev_index_at(indices, row * count + j);
        dev_sum_add(&sum, dev_operand_get(&op->in[DEV_IN_WEIGHTS], row, j) *
                              dev_operand_get(&op->in[DEV_IN_SOURCE], from, column));
    }
    return dev_expect_sum(sum, 0);
}

static void shape(dev_op_t *op, dev_example_size_t size)
{
    int64_t sources = size.rows * DEV_MAX(size.batch, 1);
    dev_shape_matrices(&op->in[DEV_IN_SOURCE], 0, DEV_MAX(sources, 1), size.columns);
    dev_shape_matrices(&op->in[DEV_IN_INDICES], 0, size.rows, size.depth);
    dev_shape_matrices(&op->in[DEV_IN_WEIGHTS], 0, size.rows, size.depth);
}

const dev_reference_t dev_reference_sum_rows = {.element = element, .shape = shape};
