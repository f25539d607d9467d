/* The ops in which an element of the result comes from the same element of each input: cast, unary,
 * binary, select and arange. */
#include "proto/ops/defs/pointwise.h"

#include <float.h>

#define ANY_OUTPUT(types) DEV_OUTPUT(types), DEV_STRIDES_ANY
#define ANY_INPUT(types)  DEV_INPUT(types), DEV_STRIDES_ANY

#define NUMBERS (DEV_FLOAT_TYPES | DEV_INTEGER_TYPES)
#define BITS    (DEV_INTEGER_TYPES | DEV_TYPE(DEV_BOOL))

/* An input that is broadcast is read once. */
static double cost(const dev_op_t *op, double *bytes)
{
    for (unsigned i = dev_op_def(op->code)->operand_count; i-- > 1;)
        if (op->operands[i].strided)
            bytes[i] = DEV_MIN(bytes[i], (double)dev_operand_data_bytes(&op->operands[i]));
    return 0;
}

/* Widens `shape` to take in `other`, by NumPy's rule. False if they clash. */
static bool join_shape(dev_layout_t *shape, const dev_layout_t *other)
{
    const dev_layout_t shorter = shape->rank < other->rank ? *shape : *other;
    if (shape->rank < other->rank)
        *shape = *other;
    for (uint32_t i = 0, at = shape->rank - shorter.rank; i < shorter.rank; i++, at++) {
        if (shape->shape[at] == 1)
            shape->shape[at] = shorter.shape[i];
        else if (shorter.shape[i] != 1 && shorter.shape[i] != shape->shape[at])
            return false;
    }
    return true;
}

/* Broadcasts the first `count` inputs against each other, and gives `out` their shape. */
static dev_status_t broadcast(dev_op_t *op, int count, dev_dtype_t dtype, dev_layout_t *out,
                              dev_error_t *err)
{
    const dev_operand_info_t *inputs = dev_op_def(op->code)->operands + 1;
    bool alike = true;
    *out = op->in[0].layout;
    for (int i = 1; i < count; i++) {
        if (dev_layout_same_shape(out, &op->in[i].layout) && alike)
            continue;
        alike = false;
        if (join_shape(out, &op->in[i].layout))
            continue;
        dev_error_set(err, DEV_ERR_SHAPE, "%s", "");
        for (int j = 0; j < count; j++)
            dev_error_append(err, "%s is %s, ", inputs[j].name,
                             dev_layout_text(&op->in[j].layout).text);
        dev_error_append(err, "and they do not broadcast: from the last dimension, the lengths "
                              "must be equal or 1");
        return DEV_ERR_SHAPE;
    }
    out->dtype = dtype;
    if (!alike)
        DEV_TRY(dev_layout_check(out, err));
    for (int i = 0; i < count && !alike; i++)
        dev_operand_broadcast(&op->in[i], out);
    return DEV_OK;
}

/* Checks the first input against the types that the op's function is defined for. */
static dev_status_t require_defined(const dev_op_t *op, uint64_t dtypes, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    if (dev_require_dtype(&op->in[0].layout, def->operands[1].name, dtypes, err) == DEV_OK)
        return DEV_OK;
    dev_error_append(err, " for %s: cast it first", def->params[0].choices[op->params[0].integer]);
    return DEV_ERR_TYPE;
}

/* A result keeps its type, but the caller may choose any float for a float. */
static dev_dtype_t result_type(dev_dtype_t dtype, const dev_layout_t *out)
{
    return dev_dtype_is_float(dtype) && dev_dtype_is_float(out->dtype) ? out->dtype : dtype;
}

static dev_status_t infer_cast(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    return broadcast(op, 1, dev_dtype_or(out, DEV_F32), out, err);
}

const dev_op_def_t dev_op_cast = {
    DEV_OP_CAST,
    "cast",
    "out = in, in another type",
    DEV_OPERANDS({"out", ANY_OUTPUT(DEV_PLAIN_TYPES)}, {"in", ANY_INPUT(DEV_PLAIN_TYPES)}),
    .infer = infer_cast,
    .cost = cost,
};

static dev_status_t infer_unary(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    dev_unary_t function = (dev_unary_t)op->params[0].integer;
    uint64_t dtypes = function < DEV_UNARY_NOT    ? NUMBERS
                      : function == DEV_UNARY_NOT ? BITS
                                                  : DEV_FLOAT_TYPES;
    DEV_TRY(require_defined(op, dtypes, err));
    return broadcast(op, 1, result_type(op->in[0].layout.dtype, out), out, err);
}

/* A huge angle is reduced by a scalar routine. */
static double unary_least_work(const dev_op_t *op)
{
    const dev_unary_t function = (dev_unary_t)op->params[0].integer;
    const bool is_slow = function == DEV_UNARY_SIN || function == DEV_UNARY_COS;
    return is_slow ? 256 * (double)dev_layout_elements(&op->out.layout) : 0;
}

const dev_op_def_t dev_op_unary = {
    DEV_OP_UNARY,
    "unary",
    "out = function(in), for each element",
    DEV_OPERANDS({"out", ANY_OUTPUT(DEV_PLAIN_TYPES), .may_alias = 1 << 1},
                 {"in", ANY_INPUT(DEV_PLAIN_TYPES)}),
    DEV_PARAMS({"function", DEV_CHOICE("neg", "abs", "sign", "not", "floor", "ceil", "round",
                                       "trunc", "reciprocal", "sqrt", "rsqrt", "exp", "log", "sin",
                                       "cos", "tanh", "sigmoid", "erf")}),
    .infer = infer_unary,
    .cost = cost,
    .least_work = unary_least_work,
};

static uint64_t binary_types(dev_binary_t function)
{
    switch (function) {
    case DEV_BINARY_SUB:
    case DEV_BINARY_DIV:
    case DEV_BINARY_FLOOR_DIV:
    case DEV_BINARY_REMAINDER:
    case DEV_BINARY_POW:
        return NUMBERS;
    case DEV_BINARY_AND:
    case DEV_BINARY_OR:
    case DEV_BINARY_XOR:
        return BITS;
    default:
        return DEV_PLAIN_TYPES;
    }
}

/* As in PyTorch, a scalar leaves a tensor its type, and two other floats meet in f32. */
static dev_dtype_t common_type(const dev_layout_t *a, const dev_layout_t *b)
{
    if (a->dtype == b->dtype || (a->rank && !b->rank))
        return a->dtype;
    return b->rank && !a->rank ? b->dtype : DEV_F32;
}

static dev_status_t infer_binary(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *a = &op->in[DEV_IN_A].layout, *b = &op->in[DEV_IN_B].layout;
    dev_binary_t function = (dev_binary_t)op->params[0].integer;
    if (a->dtype != b->dtype && !(dev_dtype_is_float(a->dtype) && dev_dtype_is_float(b->dtype)))
        return dev_fail(err, DEV_ERR_TYPE,
                        "a is %s and b is %s, but only floats may differ in type: cast one first",
                        dev_layout_text(a).text, dev_layout_text(b).text);
    DEV_TRY(require_defined(op, binary_types(function), err));
    dev_dtype_t dtype =
        dev_binary_compares(function) ? DEV_BOOL : result_type(common_type(a, b), out);
    return broadcast(op, 2, dtype, out, err);
}

/* An integer power loops over the bits of the exponent, and a float remainder over those of the
 * quotient. */
static double binary_least_work(const dev_op_t *op)
{
    const dev_binary_t function = (dev_binary_t)op->params[0].integer;
    const bool floats = dev_dtype_is_float(op->out.layout.dtype);
    if (function == DEV_BINARY_POW && !floats)
        return 512 * (double)dev_layout_data_bytes(&op->out.layout);
    const bool is_slow = floats && (function == DEV_BINARY_POW || function == DEV_BINARY_REMAINDER);
    return is_slow ? 256 * (double)dev_layout_elements(&op->out.layout) : 0;
}

const dev_op_def_t dev_op_binary = {
    DEV_OP_BINARY,
    "binary",
    "out = function(a, b), for each element; a and b are broadcast",
    DEV_OPERANDS({"out", ANY_OUTPUT(DEV_PLAIN_TYPES), .may_alias = 1 << 1 | 1 << 2},
                 {"a", ANY_INPUT(DEV_PLAIN_TYPES)}, {"b", ANY_INPUT(DEV_PLAIN_TYPES)}),
    DEV_PARAMS(
        {"function", DEV_CHOICE("add", "sub", "mul", "div", "floor_div", "remainder", "pow", "min",
                                "max", "and", "or", "xor", "eq", "ne", "lt", "le", "gt", "ge")}),
    .infer = infer_binary,
    .cost = cost,
    .least_work = binary_least_work,
};

static dev_status_t infer_select(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    return broadcast(op, 3, op->in[DEV_SELECT_A].layout.dtype, out, err);
}

const dev_op_def_t dev_op_select = {
    DEV_OP_SELECT,
    "select",
    "out = a where condition is true, and else b; all three are broadcast",
    DEV_OPERANDS({"out", ANY_OUTPUT(DEV_PLAIN_TYPES), .may_alias = 1 << 2 | 1 << 3,
                  .type_of = 1 + DEV_SELECT_A},
                 {"condition", ANY_INPUT(DEV_TYPE(DEV_BOOL))}, {"a", ANY_INPUT(DEV_PLAIN_TYPES)},
                 {"b", ANY_INPUT(DEV_PLAIN_TYPES), .type_of = 1 + DEV_SELECT_A}),
    .infer = infer_select,
    .cost = cost,
};

static dev_status_t infer_arange(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    out->dtype = dev_dtype_or(out, DEV_INT64);
    for (int i = 0; i <= DEV_ARANGE_STEP && !dev_dtype_is_float(out->dtype); i++) {
        double value = op->params[i].real;
        if (value < -0x1p63 || value >= 0x1p63 || value != (double)(int64_t)value)
            return dev_fail(err, DEV_ERR_RANGE,
                            "%s is %.17g, but for %s must be a whole number that int64 holds",
                            dev_op_arange.params[i].name, value, dev_dtype_name(out->dtype));
    }
    return DEV_OK;
}

#define FINITE .kind = DEV_PARAM_REAL, .least = -FLT_MAX, .most = FLT_MAX

const dev_op_def_t dev_op_arange = {
    DEV_OP_ARANGE,
    "arange",
    "out[..., i] = start + i times step",
    DEV_OPERANDS({"out", ANY_OUTPUT(NUMBERS)}),
    DEV_PARAMS({"start", FINITE}, {"step", FINITE}),
    .infer = infer_arange,
};
