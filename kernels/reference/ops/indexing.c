/* Gather and scatter. */
#include "proto/ops/defs/indexing.h"

#include <stdlib.h>

#include "kernels/reference/line.h"
#include "kernels/reference/reference.h"

static void gather(const dev_op_t *op)
{
    const dev_moves_t moves = dev_gather_moves(op);
    const size_t size = dev_row_bytes(op->out.layout.dtype, 1);
    int64_t rows = dev_layout_rows(&op->out.layout), columns = dev_layout_columns(&op->out.layout);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++) {
            int64_t index = dev_operand_get_integer(&moves.indices, row, column);
            const char *first = dev_operand_at(&moves.table, row, column);
            memcpy(dev_operand_at(&op->out, row, column), first + index * moves.step * size, size);
        }
}

/* What an element of a scatter's `out` has come to. */
typedef struct {
    dev_sum_t sum;    /* of floats */
    uint64_t wrapped; /* of any other type */
} total_t;

static void add_to(total_t *total, const dev_operand_t *operand, dev_place_t place)
{
    if (dev_dtype_is_float(operand->layout.dtype))
        dev_sum_add(&total->sum, dev_operand_get(operand, place.row, place.column));
    else
        total->wrapped += (uint64_t)dev_operand_get_integer(operand, place.row, place.column);
}

/* A lone term is moved, not added, and so stays exact even if it is subnormal. */
static dev_expected_t expect_total(dev_sum_t sum)
{
    return sum.terms <= 1 ? (dev_expected_t){.value = sum.value} : dev_expect_sum(sum, 0);
}

static void scatter_line(const dev_op_t *op, const dev_moves_t *moves, dev_judge_t *judge,
                         int64_t line, total_t *totals)
{
    const dev_layout_t *out = &op->out.layout, *listed = &moves->listed.layout;
    const uint32_t along = dev_op_dimension(op, DEV_INDEXING_DIMENSION);
    const total_t nothing = {.sum.value = -0.0}; /* to which -0 adds up to -0 */
    for (int64_t at = 0; at < out->shape[along]; at++) {
        totals[at] = nothing;
        add_to(&totals[at], &op->in[DEV_IN_SOURCE], dev_line_place(out, along, line, at));
    }
    for (int64_t at = 0; at < listed->shape[along]; at++) {
        dev_place_t place = dev_line_place(listed, along, line, at);
        total_t *total = &totals[dev_operand_get_integer(&moves->indices, place.row, place.column)];
        if (!op->params[DEV_SCATTER_ACCUMULATE].integer)
            *total = nothing;
        add_to(total, &moves->listed, place);
    }
    for (int64_t at = 0; at < out->shape[along]; at++) {
        dev_place_t place = dev_line_place(out, along, line, at);
        if (dev_dtype_is_float(out->dtype))
            dev_expect(judge, 0, place.row, place.column, expect_total(totals[at].sum));
        else
            dev_expect_integer(judge, 0, place.row, place.column, (int64_t)totals[at].wrapped);
    }
}

static dev_status_t scatter(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    const dev_moves_t moves = dev_scatter_moves(op);
    const int64_t length = op->out.layout.shape[dev_op_dimension(op, DEV_INDEXING_DIMENSION)];
    total_t *totals = calloc(length, sizeof *totals);
    if (!totals)
        return dev_out_of_memory(err);
    for (int64_t line = dev_layout_elements(&op->out.layout) / length; line-- > 0;)
        scatter_line(op, &moves, judge, line, totals);
    free(totals);
    return DEV_OK;
}

/* ---- Examples ---- */

/* Each row has indices of its own. With a batch, an index stands for a whole row. */
static void shape_moves(dev_op_t *op, dev_example_size_t size, int64_t places, int64_t indices)
{
    if (size.batch) {
        dev_shape_matrices(&op->in[DEV_IN_SOURCE], size.batch, places, size.columns);
        dev_shape_matrices(&op->in[DEV_IN_INDICES], size.batch, indices, 1);
    } else {
        dev_shape_matrices(&op->in[DEV_IN_SOURCE], 0, size.rows, places);
        dev_shape_matrices(&op->in[DEV_IN_INDICES], 0, size.rows, indices);
    }
    op->params[DEV_INDEXING_DIMENSION].integer = size.batch ? -2 : -1;
}

static void shape_gather(dev_op_t *op, dev_example_size_t size)
{
    shape_moves(op, size, DEV_MAX(size.depth, 1), size.batch ? size.rows : size.columns);
}

static void shape_scatter(dev_op_t *op, dev_example_size_t size)
{
    const int64_t places = size.batch ? size.rows : size.columns, count = places ? size.depth : 0;
    shape_moves(op, size, places, count);
    dev_shape_matrices(&op->in[DEV_IN_VALUES], size.batch, size.batch ? count : size.rows,
                       size.batch ? size.columns : count);
}

static void index_each_column(dev_op_t *op)
{
    op->in[DEV_IN_INDICES].layout.shape[2] = op->out.layout.shape[2];
}

static void share_indices(dev_op_t *op)
{
    op->in[DEV_IN_INDICES].layout.shape[0] = 1;
}

static void share_table(dev_op_t *op)
{
    op->in[DEV_IN_SOURCE].layout.shape[0] = 1;
}

static void share_value(dev_op_t *op)
{
    op->in[DEV_IN_VALUES].layout.rank = 0;
}

static const dev_form_t gather_forms[] = {
    {"whole_rows", 19, 35, 7, 2, .varies = DEV_VARY_TYPES},
    {"each_column", 19, 35, 7, 2, .varies = DEV_VARY_INDICES, .reshape = index_each_column},
    {"shared_indices", 19, 35, 67, .reshape = share_indices},
    {"shared_table", 19, 35, 67, .reshape = share_table},
    {"long_row", 1, 70001, .depth = 1000},
};

static const dev_form_t scatter_forms[] = {
    {NULL, 7, 35, 67, .needs = DEV_VARY_TYPES | DEV_VARY_PARAMS},
    {"whole_rows", 7, 67, 19, 2, .varies = DEV_VARY_TYPES | DEV_VARY_PARAMS},
    {"long_rows", 3, 30001, 5, 1, .varies = DEV_VARY_PARAMS},
    {"many_rows", 7, 500, 300, 1, .varies = DEV_VARY_PARAMS},
    {"many_places", 2, 140001, 3000, .needs = DEV_VARY_PARAMS},
    {"one_sign", 2, 3, 3000, .needs = DEV_VARY_PARAMS, .values = DEV_VALUES_ONE_SIGN},
    {"each_column", 7, 35, 19, 2, .varies = DEV_VARY_PARAMS, .reshape = index_each_column},
    {"shared_indices", 19, 35, 67, .varies = DEV_VARY_PARAMS, .reshape = share_indices},
    {"shared_square", 19, 35, 35, .needs = DEV_VARY_PARAMS, .reshape = share_indices},
    {"one_value", 19, 35, 67, .varies = DEV_VARY_PARAMS, .reshape = share_value},
    {"non_finite", 19, 35, 67, .needs = DEV_VARY_PARAMS, .values = DEV_VALUES_NON_FINITE},
};

const dev_reference_t dev_reference_gather = {
    .write = gather, .shape = shape_gather, DEV_FORMS(gather_forms)};
const dev_reference_t dev_reference_scatter = {
    .expect = scatter, .shape = shape_scatter, DEV_FORMS(scatter_forms)};
