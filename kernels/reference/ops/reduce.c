#include <float.h>
#include <math.h>

#include "kernels/reference/line.h"
#include "kernels/reference/reference.h"
#include "proto/ops/defs/indexing.h"

static dev_reduction_t function_of(const dev_op_t *op)
{
    return (dev_reduction_t)op->params[DEV_REDUCE_FUNCTION].integer;
}

static dev_place_t place_in(const dev_op_t *op, const dev_operand_t *operand, int64_t line,
                            int64_t at)
{
    return dev_line_place(&operand->layout, dev_op_dimension(op, DEV_REDUCE_DIMENSION), line, at);
}

typedef struct {
    double real;     /* of a float */
    int64_t integer; /* of any other type */
} number_t;

static number_t number_at(const dev_op_t *op, int64_t line, int64_t at)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    dev_place_t place = place_in(op, in, line, at);
    if (dev_dtype_is_float(in->layout.dtype))
        return (number_t){.real = dev_operand_get(in, place.row, place.column)};
    return (number_t){.integer = dev_operand_get_integer(in, place.row, place.column)};
}

static void expect_at(const dev_op_t *op, dev_judge_t *judge, int64_t line, int64_t at,
                      dev_expected_t real, int64_t integer)
{
    dev_place_t place = place_in(op, &op->out, line, at);
    if (dev_dtype_is_float(op->out.layout.dtype))
        dev_expect(judge, 0, place.row, place.column, real);
    else
        dev_expect_integer(judge, 0, place.row, place.column, integer);
}

static bool is_less(number_t a, number_t b)
{
    return a.real < b.real || a.integer < b.integer;
}

/* The first NaN wins, or else the first of the best. */
static void pick(const dev_op_t *op, dev_judge_t *judge, int64_t line, int64_t length)
{
    const bool least = dev_reduction_picks_least(function_of(op));
    number_t best = number_at(op, line, 0);
    int64_t position = 0;
    for (int64_t at = 1; at < length && !isnan(best.real); at++) {
        number_t next = number_at(op, line, at);
        if (isnan(next.real) || (least ? is_less(next, best) : is_less(best, next))) {
            best = next;
            position = at;
        }
    }
    expect_at(op, judge, line, 0, (dev_expected_t){.value = best.real},
              dev_reduction_is_position(function_of(op)) ? position : best.integer);
}

/* The bound of a sum in any order grows with its length until it admits anything. So a long sum
 * must be made in blocks: √n blocks of √n terms take a term through 2√n additions, and a tree
 * fewer. */
static dev_expected_t in_blocks(dev_sum_t sum, int more_steps)
{
    sum.terms = fmin(sum.terms, 256 + 2 * sqrt(sum.terms));
    return dev_expect_sum(sum, more_steps);
}

/* Its steps are the rounding of the length, its reciprocal, and the product. */
static dev_expected_t mean_of(dev_sum_t sum, int64_t length)
{
    dev_expected_t mean = in_blocks(sum, 3);
    mean.value /= (double)length;
    mean.drift = mean.drift / (double)length + FLT_MIN;
    return mean;
}

static void add_up(const dev_op_t *op, dev_judge_t *judge, int64_t line, int64_t length)
{
    const dev_reduction_t function = function_of(op);
    dev_sum_t sum = {0};
    uint64_t wrapped = 0;
    for (int64_t at = 0; at < length; at++) {
        number_t term = number_at(op, line, at);
        dev_sum_add(&sum, term.real);
        wrapped += (uint64_t)term.integer;
        if (function == DEV_REDUCE_CUMSUM)
            expect_at(op, judge, line, at, in_blocks(sum, 0), (int64_t)wrapped);
    }
    if (function != DEV_REDUCE_CUMSUM)
        expect_at(op, judge, line, 0,
                  function == DEV_REDUCE_MEAN ? mean_of(sum, length) : in_blocks(sum, 0),
                  (int64_t)wrapped);
}

static dev_status_t expect(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    (void)err;
    const uint32_t along = dev_op_dimension(op, DEV_REDUCE_DIMENSION);
    const int64_t lines = dev_layout_elements(&op->out.layout) / op->out.layout.shape[along];
    for (int64_t line = 0; line < lines; line++)
        (dev_reduction_picks(function_of(op)) ? pick : add_up)(
            op, judge, line, op->in[DEV_IN_SOURCE].layout.shape[along]);
    return DEV_OK;
}

/* The size is that of `in`. It is reduced along its rows, or with a batch down its columns. */
static void shape(dev_op_t *op, dev_example_size_t size)
{
    int64_t *length = size.batch ? &size.rows : &size.columns;
    *length = DEV_MAX(*length, dev_reduction_picks(function_of(op)));
    dev_shape_like_result(op, size);
    op->params[DEV_REDUCE_DIMENSION].integer = size.batch ? -2 : -1;
}

/* A function that only mirrors another, or an `out` that is not the usual one, gets few cases. */
static unsigned unusual(const dev_op_t *variant)
{
    const dev_dtype_t in = variant->in[DEV_IN_SOURCE].layout.dtype, out = variant->out.layout.dtype;
    const dev_reduction_t function = function_of(variant);
    const bool counts = dev_reduction_picks(function) ? dev_reduction_is_position(function)
                                                      : !dev_dtype_is_float(in);
    const bool mirrors = dev_reduction_picks_least(function) || function == DEV_REDUCE_MEAN;
    const unsigned ways = (in != DEV_BF16 ? DEV_VARY_TYPES : 0) | (function ? DEV_VARY_PARAMS : 0);
    if (out != (counts ? DEV_INT64 : in))
        return ways | DEV_VARY_OUT;
    return mirrors && in != DEV_BF16 ? ways | DEV_VARY_OUT : ways;
}

#define FUNCTIONS .varies = DEV_VARY_PARAMS

static const dev_form_t forms[] = {
    {NULL, 5, 150, .needs = DEV_VARY_TYPES | DEV_VARY_PARAMS},
    {"out", 3, 70, .needs = DEV_VARY_OUT, FUNCTIONS},
    {"columns", 70, 37, 0, 2, FUNCTIONS},
    {"short_rows", 1031, 3, FUNCTIONS},
    {"long_row", 1, 140001, FUNCTIONS, .values = DEV_VALUES_ONE_SIGN},
    {"long_columns", 8200, 17, 0, 1, .values = DEV_VALUES_ONE_SIGN},
    {"non_finite", 19, 35, .needs = DEV_VARY_PARAMS, .values = DEV_VALUES_NON_FINITE},
};

const dev_reference_t dev_reference_reduce = {
    .expect = expect, .shape = shape, DEV_FORMS(forms), .unusual = unusual};
