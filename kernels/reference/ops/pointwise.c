/* Cast, unary, binary, select and arange. */
#include "proto/ops/defs/pointwise.h"

#include <float.h>
#include <math.h>

#include "kernels/reference/reference.h"

/* The steps of error that a function may have in fp32. */
enum { EXACT = 0, ROUNDED = 1, DIVIDED = 2, APPROXIMATED = 4 };

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the names */
#define FOR_EACH_ELEMENT(row, column, op)                                                          \
    for (int64_t row = 0, rows = dev_layout_rows(&(op)->out.layout); row < rows; row++)            \
        for (int64_t column = 0; column < dev_layout_columns(&(op)->out.layout); column++)
/* NOLINTEND(bugprone-macro-parentheses) */

static dev_expected_t within(double steps, double value)
{
    return (dev_expected_t){.value = value,
                            .drift = steps ? steps * DEV_STEP_ERROR * fabs(value) + FLT_MIN : 0};
}

/* For a function that crosses zero far from an argument of zero. */
static dev_expected_t within_one_more(double scale, dev_expected_t expected)
{
    expected.drift += DEV_STEP_ERROR * fmin(scale, 1);
    return expected;
}

static int64_t largest_of(dev_dtype_t dtype)
{
    return dtype == DEV_UINT8 ? UINT8_MAX : INT64_MAX >> (64 - dev_dtype_bits[dtype]);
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

/* Random integers are all huge and distinct, so half become small or extreme. True bools become any
 * byte. */
static void draw_integers(const dev_op_t *op, dev_random_t *random)
{
    for (unsigned i = 1; i < dev_op_def(op->code)->operand_count; i++) {
        const dev_operand_t in = start_of(&op->operands[i]);
        const dev_dtype_t dtype = in.layout.dtype;
        for (int64_t at = 0; at < in.layout.shape[0] && !dev_dtype_is_float(dtype); at++) {
            int64_t pick = dev_random_below(random, 24);
            if (dtype == DEV_BOOL)
                ((uint8_t *)in.data)[at] *= 1 << pick % 8;
            else if (pick < 9)
                dev_operand_set_integer(&in, 0, at, pick - 4);
            else if (pick < 12) /* the largest, the one below, and the least */
                dev_operand_set_integer(&in, 0, at,
                                        pick == 9 ? least_of(dtype) : largest_of(dtype) - pick % 2);
        }
    }
}

static void shape_alike(dev_op_t *op, dev_example_size_t size)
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

/* A variant is in one of four classes. The usual one gets every form, those that are unusual in
 * their types or their function get a few, and the rest get none. */
enum {
    OTHER_TYPES = DEV_VARY_TYPES,
    OTHER_FUNCTION = DEV_VARY_OUT,
    NO_CASES = DEV_VARY_OUT | DEV_VARY_PARAMS,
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
    draw_integers(op, random);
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
                                            .shape = shape_alike,
                                            .draw = draw_cast,
                                            DEV_FORMS(cast_forms),
                                            .unusual = unusual_cast};

/* ---- Unary ----------------------------------------------------------------------------------- */

static dev_expected_t unary_of_float(dev_unary_t function, double x)
{
    switch (function) {
    case DEV_UNARY_NEG:
        return within(EXACT, -x);
    case DEV_UNARY_ABS:
        return within(EXACT, fabs(x));
    case DEV_UNARY_SIGN:
        return within(EXACT, (x > 0) - (x < 0));
    case DEV_UNARY_FLOOR:
        return within(EXACT, floor(x));
    case DEV_UNARY_CEIL:
        return within(EXACT, ceil(x));
    case DEV_UNARY_ROUND:
        return within(EXACT, nearbyint(x));
    case DEV_UNARY_TRUNC:
        return within(EXACT, trunc(x));
    case DEV_UNARY_RECIPROCAL:
        return within(DIVIDED, 1 / x);
    case DEV_UNARY_SQRT:
        return within(DIVIDED, sqrt(x));
    case DEV_UNARY_RSQRT:
        return within(DIVIDED, 1 / sqrt(x));
    case DEV_UNARY_EXP:
        return within(APPROXIMATED, exp(x));
    case DEV_UNARY_LOG:
        return within(APPROXIMATED, log(x));
    case DEV_UNARY_SIN:
        return within_one_more(fabs(x), within(APPROXIMATED, sin(x)));
    case DEV_UNARY_COS:
        return within_one_more(fabs(x), within(APPROXIMATED, cos(x)));
    case DEV_UNARY_TANH:
        return within(APPROXIMATED, tanh(x));
    case DEV_UNARY_SIGMOID:
        return within(APPROXIMATED, 1 / (1 + exp(-x)));
    default:
        return within(APPROXIMATED, erf(x));
    }
}

static int64_t negated(int64_t x)
{
    return (int64_t)(0 - (uint64_t)x);
}

static int64_t unary_of_integer(dev_unary_t function, dev_dtype_t dtype, int64_t x)
{
    switch (function) {
    case DEV_UNARY_NEG:
        return negated(x);
    case DEV_UNARY_ABS:
        return x < 0 ? negated(x) : x;
    case DEV_UNARY_SIGN:
        return (x > 0) - (x < 0);
    default:
        return dtype == DEV_BOOL ? !x : ~x;
    }
}

static dev_status_t unary(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    (void)err;
    const dev_unary_t function = (dev_unary_t)op->params[0].integer;
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    FOR_EACH_ELEMENT (row, column, op) {
        if (dev_dtype_is_float(in->layout.dtype))
            dev_expect(judge, 0, row, column,
                       unary_of_float(function, dev_operand_get(in, row, column)));
        else
            dev_expect_integer(judge, 0, row, column,
                               unary_of_integer(function, in->layout.dtype,
                                                dev_operand_get_integer(in, row, column)));
    }
    return DEV_OK;
}

static const dev_form_t unary_forms[] = {
    {NULL, 9, 67, .needs = OTHER_FUNCTION, .setup = DEV_SETUP_IN_PLACE},
    {"every_code", 256, 256, .needs = OTHER_FUNCTION, .values = DEV_VALUES_EVERY_CODE},
    {"limits", 5, 67, .needs = OTHER_FUNCTION, .values = DEV_VALUES_LIMITS},
};

/* f32 shows the smallest errors of a function. */
static unsigned unusual_unary(const dev_op_t *variant)
{
    const dev_dtype_t from = variant->in[0].layout.dtype, to = variant->out.layout.dtype;
    const dev_unary_t function = (dev_unary_t)variant->params[0].integer;
    if (function == DEV_UNARY_EXP && (from != DEV_F32 || to != DEV_F32))
        return from == DEV_BF16 && to == DEV_BF16 ? 0 : OTHER_TYPES;
    if (!dev_dtype_is_float(from))
        return OTHER_TYPES;
    return from == DEV_F32 && to == DEV_F32 ? OTHER_FUNCTION : NO_CASES;
}

const dev_reference_t dev_reference_unary = {.expect = unary,
                                             .shape = shape_alike,
                                             .draw = draw_integers,
                                             DEV_FORMS(unary_forms),
                                             .unusual = unusual_unary};

/* ---- Binary ---------------------------------------------------------------------------------- */

static double floor_remainder(double a, double b)
{
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* Like Python's, it is the floor of the exact quotient, not of a rounded one. */
static double floor_quotient(double a, double b)
{
    double rest = fmod(a, b), whole = round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
    return b == 0 ? a / b : whole == 0 ? copysign(0, a / b) : whole;
}

/* As e^(b·ln a) in fp32, the exponent's rounding errors become relative errors of the power. */
static dev_expected_t float_power(double a, double b)
{
    double value = pow(a, b), exponent = fabs(log(fabs(value)));
    return within(APPROXIMATED + (isfinite(exponent) ? exponent : 0), value);
}

static dev_expected_t binary_of_floats(dev_binary_t function, double a, double b)
{
    switch (function) {
    case DEV_BINARY_ADD:
        return within(ROUNDED, a + b);
    case DEV_BINARY_SUB:
        return within(ROUNDED, a - b);
    case DEV_BINARY_MUL:
        return within(ROUNDED, a * b);
    case DEV_BINARY_DIV:
        return within(DIVIDED, a / b);
    case DEV_BINARY_FLOOR_DIV:
        return within(DIVIDED, floor_quotient(a, b));
    case DEV_BINARY_REMAINDER:
        return within(ROUNDED, floor_remainder(a, b));
    case DEV_BINARY_POW:
        return float_power(a, b);
    case DEV_BINARY_MIN:
        return within(EXACT, isnan(a) || isnan(b) ? NAN : fmin(a, b));
    default:
        return within(EXACT, isnan(a) || isnan(b) ? NAN : fmax(a, b));
    }
}

static int64_t integer_power(int64_t base, int64_t exponent)
{
    if (exponent < 0)
        return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
    uint64_t power = 1;
    for (int bit = 62; bit >= 0; bit--)
        power *= power * (exponent >> bit & 1 ? (uint64_t)base : 1);
    return (int64_t)power;
}

static int64_t binary_of_integers(dev_binary_t function, int64_t a, int64_t b)
{
    const int64_t quotient = b == 0 ? 0 : b == -1 ? negated(a) : a / b;
    const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
    switch (function) {
    case DEV_BINARY_ADD:
        return (int64_t)((uint64_t)a + (uint64_t)b);
    case DEV_BINARY_SUB:
        return (int64_t)((uint64_t)a - (uint64_t)b);
    case DEV_BINARY_MUL:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case DEV_BINARY_DIV:
        return quotient;
    case DEV_BINARY_FLOOR_DIV:
        return quotient - rounded_up;
    case DEV_BINARY_REMAINDER:
        return rounded_up ? rest + b : rest;
    case DEV_BINARY_POW:
        return integer_power(a, b);
    case DEV_BINARY_MIN:
        return DEV_MIN(a, b);
    case DEV_BINARY_MAX:
        return DEV_MAX(a, b);
    case DEV_BINARY_AND:
        return a & b;
    case DEV_BINARY_OR:
        return a | b;
    default:
        return a ^ b;
    }
}

/* NaN is neither less than, equal to nor greater than anything. */
static bool holds(dev_binary_t comparison, bool less, bool equal, bool greater)
{
    const bool truths[] = {equal, !equal, less, less || equal, greater, greater || equal};
    return truths[comparison - DEV_BINARY_EQ];
}

static dev_status_t binary(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    (void)err;
    const dev_binary_t function = (dev_binary_t)op->params[0].integer;
    const dev_operand_t *left = &op->in[DEV_IN_A], *right = &op->in[DEV_IN_B];
    FOR_EACH_ELEMENT (row, column, op) {
        if (dev_dtype_is_float(left->layout.dtype)) {
            double a = dev_operand_get(left, row, column), b = dev_operand_get(right, row, column);
            if (dev_binary_compares(function))
                dev_expect_integer(judge, 0, row, column, holds(function, (a < b), a == b, a > b));
            else
                dev_expect(judge, 0, row, column, binary_of_floats(function, a, b));
        } else {
            int64_t a = dev_operand_get_integer(left, row, column);
            int64_t b = dev_operand_get_integer(right, row, column);
            dev_expect_integer(judge, 0, row, column,
                               dev_binary_compares(function)
                                   ? holds(function, (a < b), a == b, a > b)
                                   : binary_of_integers(function, a, b));
        }
    }
    return DEV_OK;
}

/* Select takes all but the first. */
static const dev_form_t binary_forms[] = {
    {"limits", 56, 131, .varies = OTHER_FUNCTION, .values = DEV_VALUES_LIMITS},
    {"with_scalar", 37, 131, .reshape = with_scalar},
    {"with_short_row", 131, 19, .reshape = with_row},
    {"with_long_row", 3, 1031, 0, 2, .reshape = with_row},
    {"with_column", 37, 131, .reshape = with_column},
    {"with_row_and_column", 5, 1031, 0, 2, .reshape = with_row_and_column},
    {"with_empty_row", 5, 0, .reshape = with_row_and_column},
};

static unsigned unusual_binary(const dev_op_t *variant)
{
    const dev_dtype_t a = variant->in[DEV_IN_A].layout.dtype, out = variant->out.layout.dtype;
    const dev_dtype_t b = variant->in[DEV_IN_B].layout.dtype;
    const dev_binary_t function = (dev_binary_t)variant->params[0].integer;
    const bool alike = a == b && (a == out || out == DEV_BOOL);
    if (function == DEV_BINARY_ADD)
        return alike && a == DEV_BF16 ? 0 : alike || b == DEV_F32 ? OTHER_TYPES : NO_CASES;
    if (alike && (a == DEV_F32 || a == DEV_INT64 || a == DEV_BOOL))
        return OTHER_FUNCTION;
    return alike && (function == DEV_BINARY_MUL || function == DEV_BINARY_FLOOR_DIV)
               ? OTHER_FUNCTION
               : NO_CASES;
}

const dev_reference_t dev_reference_binary = {.expect = binary,
                                              .shape = shape_alike,
                                              .draw = draw_integers,
                                              DEV_FORMS(binary_forms),
                                              .unusual = unusual_binary};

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
                                              .shape = shape_alike,
                                              .draw = draw_integers,
                                              .forms = binary_forms + 1,
                                              .form_count = DEV_COUNT(binary_forms) - 1};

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
    shape_alike(op, size);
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
