/* Copy, fill and gather_rows. */
#include <math.h>

#include "kernels/reference/reference.h"

static void copy(const dev_op_t *op)
{
    dev_operand_copy(&op->in[DEV_IN_SOURCE], &op->out);
}

static void shape_copy(dev_op_t *op, dev_example_size_t size)
{
    bool broadcasts = op->params[0].integer && !dev_dtype_is_quantized(op->out.layout.dtype);
    dev_shape_matrices(&op->out, size.batch, size.rows, size.columns);
    dev_shape_matrices(&op->in[DEV_IN_SOURCE], size.batch, broadcasts ? 1 : size.rows,
                       size.columns);
}

static const dev_form_t copy_forms[] = {
    {"views", 5, 67, .needs = DEV_VARY_TYPES, .setup = DEV_SETUP_VIEWS},
    {"strided", 5, 67, 0, 3, true, .needs = DEV_VARY_TYPES},
    {"every_code", 256, 256, .values = DEV_VALUES_EVERY_CODE},
};

const dev_reference_t dev_reference_copy = {
    .write = copy, .shape = shape_copy, DEV_FORMS(copy_forms)};

static void fill(const dev_op_t *op)
{
    int64_t rows = dev_layout_rows(&op->out.layout), columns = dev_layout_columns(&op->out.layout);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            dev_operand_set(&op->out, row, column, op->params[0].real);
}

static void shape_fill(dev_op_t *op, dev_example_size_t size)
{
    dev_shape_matrices(&op->out, size.batch, size.rows, size.columns);
    if (!op->params[0].integer)
        op->params[0].real = op->out.layout.dtype == DEV_BOOL ? 1 : 3;
}

/* For each type that can hold the value. */
#define VALUE(value) 5, 67, .varies = DEV_VARY_TYPES, .setup = DEV_SETUP_VIEWS, .reals = {value}

static const dev_form_t fill_forms[] = {
    {"third", VALUE(1.0 / 3)},
    {"minus_zero", VALUE(-0.0)},
    {"nan", VALUE(NAN)},
    {"overflow", VALUE(-1e39)},
    {"subnormal", VALUE(0x1.8p-130)},
    {"above_bf16_tie", VALUE(1 + 0x1p-8 + 0x1p-40)}, /* a tie if it passes through f32 */
    {"above_f16_tie", VALUE(1 + 0x1p-11 + 0x1p-40)},
    {"least_int8", VALUE(INT8_MIN)},
    {"large_uint8", VALUE(UINT8_MAX - 1)},
    {"most_int32", VALUE(INT32_MAX)},
    {"large_int64", VALUE(-0x1.23456789ABCDEp62)},
};

const dev_reference_t dev_reference_fill = {
    .write = fill, .shape = shape_fill, DEV_FORMS(fill_forms)};

static void gather_rows(const dev_op_t *op)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE], *out = &op->out;
    for (int64_t row = 0; row < out->layout.shape[0]; row++) {
        int64_t from = dev_index_at(&op->in[DEV_IN_INDICES], row);
        if (in->layout.dtype == out->layout.dtype)
            dev_operand_copy_row(in, from, out, row);
        else
            for (int64_t column = 0; column < out->layout.shape[1]; column++)
                dev_operand_set(out, row, column, dev_operand_get(in, from, column));
    }
}

static void shape_gather_rows(dev_op_t *op, dev_example_size_t size)
{
    dev_operand_t *indices = &op->in[DEV_IN_INDICES];
    dev_shape_matrices(&op->in[DEV_IN_SOURCE], 0, DEV_MAX(size.depth, 1), size.columns);
    indices->layout = (dev_layout_t){indices->layout.dtype, 1, {size.rows}};
}

const dev_reference_t dev_reference_gather_rows = {.write = gather_rows,
                                                   .shape = shape_gather_rows};
