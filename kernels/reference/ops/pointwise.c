/* Cast, select and arange, and the examples of all pointwise ops. */
#include "kernels/reference/ops/pointwise.h"

#include <math.h>

static int64_t largest_of(dev_dtype_t dtype)
{
    return dtype == DEV_UINT8 ? UINT8_MAX : INT64_MAX >> (64 - dev_dtype_bits(dtype));
}

static int64_t least_of(dev_dtype_t dtype)
{
    return dtype == DEV_UINT8 ? 0 : -largest_of(dtype) - 1;
}

/* ---- Examples -------------------------------------------------------------------------------- */

#define EDGY_ELEMENTS 4096 /* at the start of an operand */

/* The first elements of an operand's memory, as a vector. */
static dev_operand_t start_of(const dev_operand_t *operand)
{
    dev_operand_t start = {dev_operand_storage(operand), .data = operand->data};
    int64_t count = dev_layout_elements(&start.layout);
    start.layout = (dev_layout_t){start.layout.dtype, 1, {DEV_MIN(count, EDGY_ELEMENTS)}};
    return start;
}

void dev_draw_edge_integers(const dev_op_t *op, dev_random_t *random)
{
    for (unsigned i = 1; i < dev_op_def(op->code)->operand_count; i++) {
        const dev_operand_t in = start_of(&op->operands[i]);
        const dev_dtype_t dtype = in.layout.dtype;
        for (int64_t at = 0; at < in.layout.shape[0] && !dev_dtype_is_float(dtype); at++) {
            int64_t pick = dev_random_below(random, 24);
            if (dtype == DEV_BOOL)
                ((uint8_t *)in.data)[at] = (uint8_t)(((uint8_t *)in.data)[at] << pick % 8);
            else if (pick < 9)
                dev_operand_set_integer(&in, 0, at, pick - 4);
            else if (pick < 12) /* the largest, the one below, and the least */
                dev_operand_set_integer(&in, 0, at,
                                        pick == 9 ? least_of(dtype) : largest_of(dtype) - pick % 2);
        }
    }
}

void dev_shape_alike(dev_op_t *op, dev_example_size_t size)
{
    for (unsigned i = 0; i < dev_op_def(op->code)->operand_count; i++)
        dev_shape_matrices(&op->operands[i], size.batch, size.rows, size.columns);
}

static dev_layout_t *last_input(dev_op_t *op)
{
    return &op->operands[dev_op_def(op->code)->operand_count - 1].layout;
}

static void with_scalar(dev_op_t *op)
{
    last_input(op)->rank = 0;
}

static void with_row(dev_op_t *op)
{
    dev_layout_t *layout = last_input(op);
    *layout = (dev_layout_t){layout->dtype, 1, {dev_layout_columns(layout)}};
}

static void with_column(dev_op_t *op)
{
    op->in[0].layout.shape[op->in[0].layout.rank - 1] = 1;
}

static void with_row_and_column(dev_op_t *op)
{
    with_row(op);
    with_column(op);
}

const dev_form_t dev_broadcast_forms[] = {
    {"limits", 56, 131, .varies = OTHER_FUNCTION, .values = DEV_VALUES_LIMITS},
    {"with_scalar", 37, 131, .reshape = with_scalar},
    {"with_short_row", 131, 19, .reshape = with_row},
    {"with_long_row", 3, 1031, 0, 2, .reshape = with_row},
    {"with_column", 37, 131, .reshape = with_column},
    {"with_row_and_column", 5, 1031, 0, 2, .reshape = with_row_and_column},
    {"with_empty_row", 5, 0, .reshape = with_row_and_column},
};

/* ---- Cast ------------------------------------------------------------------------------------ */

static int64_t saturate(double value, dev_dtype_t dtype)
{
    return isnan(value)                         ? 0
           : value >= (double)largest_of(dtype) ? largest_of(dtype)
           : value <= (double)least_of(dtype)   ? least_of(dtype)
                                                : (int64_t)value;
}

static void cast(const dev_op_t *op)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE], *out = &op->out;
    const dev_dtype_t to = out->layout.dtype;
    FOR_EACH_ELEMENT (row, column, op) {
        if (dev_dtype_is_float(in->layout.dtype)) {
            double value = dev_operand_get(in, row, column);
            if (DEV_TYPE(to) & DEV_INTEGER_TYPES)
                dev_operand_set_integer(out, row, column, saturate(value, to));
            else
                dev_operand_set(out, row, column, value);
        } else if (dev_dtype_is_float(to)) {
            dev_operand_set(out, row, column, (float)dev_operand_get_integer(in, row, column));
        } else {
            dev_operand_set_integer(out, row, column, dev_operand_get_integer(in, row, column));
        }
    }
}

/* Floats that are to be integers get the ends of that range, and their neighbours. */
static void draw_cast(const dev_op_t *op, dev_random_t *random)
{
    const dev_operand_t in = start_of(&op->in[DEV_IN_SOURCE]);
    const dev_dtype_t to = op->out.layout.dtype;
    dev_draw_edge_integers(op, random);
    if (!dev_dtype_is_float(in.layout.dtype) || !(DEV_TYPE(to) & DEV_INTEGER_TYPES))
        return;
    for (int64_t at = 0; at < in.layout.shape[0]; at += 5) {
        double end = (double)(at % 2 ? least_of(to) : largest_of(to));
        double nudge = fmax(0.5, ldexp(fabs(end), -24));
        dev_operand_set(&in, 0, at, end + nudge * (double)(dev_random_below(random, 7) - 3));
    }
}

static const dev_form_t cast_forms[] = {
    {"limits", 5, 67, .varies = OTHER_TYPES | OTHER_FUNCTION, .values = DEV_VALUES_LIMITS},
    {"every_code", 256, 256, .varies = OTHER_TYPES, .values = DEV_VALUES_EVERY_CODE},
    {"strided", 37, 41, 0, 2, true, .needs = OTHER_TYPES},
};

/* A 16-bit float meets an integer by way of f32. */
static unsigned unusual_cast(const dev_op_t *variant)
{
    const dev_dtype_t from = variant->in[0].layout.dtype, to = variant->out.layout.dtype;
    if (dev_dtype_is_float(from) && dev_dtype_is_float(to))
        return from == DEV_F32 && to == DEV_BF16 ? 0 : OTHER_TYPES;
    uint64_t pair = DEV_TYPE(from) | DEV_TYPE(to);
    return pair & (DEV_TYPE(DEV_F32) | DEV_TYPE(DEV_INT64) | DEV_TYPE(DEV_BOOL)) ? OTHER_FUNCTION
                                                                                 : NO_CASES;
}

const dev_reference_t dev_reference_cast = {.write = cast,
                                            .shape = dev_shape_alike,
                                            .draw = draw_cast,
                                            DEV_FORMS(cast_forms),
                                            .unusual = unusual_cast};

/* ---- Select and arange ----------------------------------------------------------------------- */

static void select_elements(const dev_op_t *op)
{
    const dev_operand_t *out = &op->out;
    FOR_EACH_ELEMENT (row, column, op) {
        bool condition = dev_operand_get_integer(&op->in[DEV_SELECT_CONDITION], row, column);
        const dev_operand_t *from = &op->in[condition ? DEV_SELECT_A : DEV_SELECT_B];
        if (dev_dtype_is_float(out->layout.dtype))
            dev_operand_set(out, row, column, dev_operand_get(from, row, column));
        else
            dev_operand_set_integer(out, row, column, dev_operand_get_integer(from, row, column));
    }
}

const dev_reference_t dev_reference_select = {.write = select_elements,
                                              .shape = dev_shape_alike,
                                              .draw = dev_draw_edge_integers,
                                              DEV_FORMS(dev_broadcast_forms)};

static dev_status_t arange(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    (void)err;
    const double start = op->params[DEV_ARANGE_START].real, step = op->params[DEV_ARANGE_STEP].real;
    FOR_EACH_ELEMENT (row, column, op) {
        dev_sum_t sum = {0};
        dev_sum_add(&sum, start);
        dev_sum_add(&sum, step * (double)column);
        if (dev_dtype_is_float(op->out.layout.dtype))
            dev_expect(judge, 0, row, column, dev_expect_sum(sum, 1));
        else
            dev_expect_integer(
                judge, 0, row, column,
                (int64_t)((uint64_t)(int64_t)start + (uint64_t)(int64_t)step * column));
    }
    return DEV_OK;
}

static void shape_arange(dev_op_t *op, dev_example_size_t size)
{
    dev_shape_alike(op, size);
    if (!op->params[DEV_ARANGE_START].integer && !op->params[DEV_ARANGE_STEP].integer) {
        op->params[DEV_ARANGE_START].real = -7;
        op->params[DEV_ARANGE_STEP].real = 3;
    }
}

/* For each type that takes those numbers. */
#define RANGE(start, step) 2, 1031, .varies = DEV_VARY_TYPES, .reals = {start, step}

static const dev_form_t arange_forms[] = {
    {"fractions", RANGE(0.1, -1.0 / 3)},
    {"constant", RANGE(5, 0)},
    {"beyond_doubles", RANGE(0x1p62, -1)},
    {"overflow", RANGE(0, 0x1p120)},
};

const dev_reference_t dev_reference_arange = {
    .expect = arange, .shape = shape_arange, DEV_FORMS(arange_forms)};
