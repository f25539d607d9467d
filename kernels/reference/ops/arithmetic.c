/* Unary and binary. */
#include <float.h>
#include <math.h>

#include "kernels/reference/ops/pointwise.h"

/* The steps of error that a function may have in fp32. */
enum { EXACT = 0, ROUNDED = 1, DIVIDED = 2, APPROXIMATED = 4 };

static dev_expected_t within(double steps, double value)
{
    return (dev_expected_t){
        .value = value, .drift = steps > 0 ? steps * DEV_STEP_ERROR * fabs(value) + FLT_MIN : 0};
}

/* For a function that crosses zero far from an argument of zero. */
static dev_expected_t within_one_more(double scale, dev_expected_t expected)
{
    expected.drift += DEV_STEP_ERROR * fmin(scale, 1);
    return expected;
}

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
                                             .shape = dev_shape_alike,
                                             .draw = dev_draw_edge_integers,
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
                                              .shape = dev_shape_alike,
                                              .draw = dev_draw_edge_integers,
                                              DEV_FORMS(dev_broadcast_forms),
                                              .unusual = unusual_binary};
