/* Arithmetic on integers and bools, select, and the casts. Each is written for int64, and the
 * compiler narrows its lanes once the type is a constant. */
#include "kernels/cpu/pointwise/kernels.h"

/* A 16-bit float is its bits. */
DEV_SPECIALIZED int64_t get(dev_dtype_t dtype, const void *data, int64_t i)
{
    switch (dtype) {
    case DEV_BOOL:
        return ((const uint8_t *)data)[i] != 0;
    case DEV_INT8:
        return ((const int8_t *)data)[i];
    case DEV_UINT8:
        return ((const uint8_t *)data)[i];
    case DEV_BF16:
        return ((const uint16_t *)data)[i];
    case DEV_INT32:
        return ((const int32_t *)data)[i];
    default:
        return ((const int64_t *)data)[i];
    }
}

/* Wraps the value. */
DEV_SPECIALIZED void set(dev_dtype_t dtype, void *data, int64_t i, uint64_t value)
{
    if (dtype == DEV_BOOL)
        ((uint8_t *)data)[i] = (uint8_t)value != 0;
    else if (dtype == DEV_INT8 || dtype == DEV_UINT8)
        ((uint8_t *)data)[i] = (uint8_t)value;
    else if (dtype == DEV_BF16)
        ((uint16_t *)data)[i] = (uint16_t)value;
    else if (dtype == DEV_INT32)
        ((uint32_t *)data)[i] = (uint32_t)value;
    else
        ((uint64_t *)data)[i] = value;
}

/* Calls function(dtype, ...), with an integer type or bool as a constant. */
#define SPECIALIZE(function, dtype, ...)                                                           \
    ((dtype) == DEV_BOOL    ? function(DEV_BOOL, __VA_ARGS__)                                      \
     : (dtype) == DEV_INT8  ? function(DEV_INT8, __VA_ARGS__)                                      \
     : (dtype) == DEV_UINT8 ? function(DEV_UINT8, __VA_ARGS__)                                     \
     : (dtype) == DEV_INT32 ? function(DEV_INT32, __VA_ARGS__)                                     \
                            : function(DEV_INT64, __VA_ARGS__))

/* A case of a switch, in a function that has `dtype`, `left`, `right`, `out` and `count`. The
 * expression has their elements as `a` and `b`. */
#define EACH(result_type, expression)                                                              \
    DEV_FOR_EACH_LANE (i, count) {                                                                 \
        const int64_t a = get(dtype, left, i), b = get(dtype, right, i);                           \
        (void)b;                                                                                   \
        set(result_type, out, i, expression);                                                      \
    }                                                                                              \
    break

DEV_SPECIALIZED void unary(dev_dtype_t dtype, dev_unary_t function, const void *left, int64_t count,
                           void *out)
{
    const void *right = left;
    switch (function) {
    case DEV_UNARY_NEG:
        EACH(dtype, -(uint64_t)a);
    case DEV_UNARY_ABS:
        EACH(dtype, a < 0 ? -(uint64_t)a : (uint64_t)a);
    case DEV_UNARY_SIGN:
        EACH(dtype, (a > 0) - (a < 0));
    default:
        EACH(dtype, dtype == DEV_BOOL ? !a : ~a);
    }
}

void DEV_ISA_SYMBOL(dev_run_integer_unary)(const dev_run_t *run)
{
    SPECIALIZE(unary, run->op->out.layout.dtype, (dev_unary_t)run->op->params[0].integer,
               run->in[0], run->count, run->out);
}

/* ---- Binary ---------------------------------------------------------------------------------- */

/* Rounds down or towards zero. No division is by 0 or -1, which could trap. */
DEV_SPECIALIZED uint64_t quotient(dev_dtype_t dtype, bool down, int64_t a, int64_t b)
{
    if (dtype == DEV_INT64) {
        if (b == 0 || b == -1)
            return (uint64_t)a * b;
        return a / b - (down & ((a ^ b) < 0) & (a % b != 0));
    }
    /* Doubles divide narrower integers exactly enough, and in vectors. */
    const int32_t x = (int32_t)a, y = (int32_t)b, traps = (y == 0) | (y == -1);
    const double exact = (double)x / (y + 2 * traps);
    const uint32_t whole = (int32_t)(down ? floor(exact) : exact);
    return traps ? (uint32_t)x * y : whole;
}

static uint64_t power(int64_t base, int64_t exponent)
{
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t product = 1, factor = base;
    for (uint64_t bits = exponent < 0 ? exponent & 1 : exponent; bits; bits /= 2, factor *= factor)
        product *= bits % 2 ? factor : 1;
    return product;
}

DEV_SPECIALIZED void binary(dev_dtype_t dtype, dev_binary_t function, const void *left,
                            const void *right, int64_t count, void *out)
{
    switch (function) {
    case DEV_BINARY_ADD:
        EACH(dtype, (uint64_t)a + b);
    case DEV_BINARY_SUB:
        EACH(dtype, (uint64_t)a - b);
    case DEV_BINARY_MUL:
        EACH(dtype, (uint64_t)a * b);
    case DEV_BINARY_DIV:
        EACH(dtype, quotient(dtype, false, a, b));
    case DEV_BINARY_FLOOR_DIV:
        EACH(dtype, quotient(dtype, true, a, b));
    case DEV_BINARY_REMAINDER:
        EACH(dtype, (a - quotient(dtype, true, a, b) * b) & -(uint64_t)(b != 0));
    case DEV_BINARY_POW:
        EACH(dtype, power(a, b));
    case DEV_BINARY_MIN:
        EACH(dtype, DEV_MIN(a, b));
    case DEV_BINARY_MAX:
        EACH(dtype, DEV_MAX(a, b));
    case DEV_BINARY_AND:
        EACH(dtype, a & b);
    case DEV_BINARY_OR:
        EACH(dtype, a | b);
    case DEV_BINARY_XOR:
        EACH(dtype, a ^ b);
    case DEV_BINARY_EQ:
        EACH(DEV_UINT8, a == b);
    case DEV_BINARY_NE:
        EACH(DEV_UINT8, a != b);
    case DEV_BINARY_LT:
        EACH(DEV_UINT8, a < b);
    case DEV_BINARY_LE:
        EACH(DEV_UINT8, a <= b);
    case DEV_BINARY_GT:
        EACH(DEV_UINT8, a > b);
    default:
        EACH(DEV_UINT8, a >= b);
    }
}

void DEV_ISA_SYMBOL(dev_run_integer_binary)(const dev_run_t *run)
{
    SPECIALIZE(binary, run->op->in[DEV_IN_A].layout.dtype, (dev_binary_t)run->op->params[0].integer,
               run->in[DEV_IN_A], run->in[DEV_IN_B], run->count, run->out);
}

/* ---- Select and arange ----------------------------------------------------------------------- */

DEV_SPECIALIZED void choose(dev_dtype_t dtype, const dev_run_t run)
{
    const uint8_t *conditions = run.in[DEV_SELECT_CONDITION];
    DEV_FOR_EACH_LANE (i, run.count) {
        int64_t a = get(dtype, run.in[DEV_SELECT_A], i), b = get(dtype, run.in[DEV_SELECT_B], i);
        set(dtype, run.out, i, b ^ ((a ^ b) & -(int64_t)(conditions[i] != 0)));
    }
}

/* Floats move as integers of their size. */
void DEV_ISA_SYMBOL(dev_run_select)(const dev_run_t *run)
{
    const dev_dtype_t dtype = run->op->out.layout.dtype;
    if (dtype == DEV_F16 || dtype == DEV_BF16)
        choose(DEV_BF16, *run);
    else
        SPECIALIZE(choose, dtype == DEV_F32 ? DEV_INT32 : dtype, *run);
}

DEV_SPECIALIZED void count_up(dev_dtype_t dtype, const dev_run_t run)
{
    const uint64_t start = (int64_t)run.op->params[DEV_ARANGE_START].real;
    const uint64_t step = (int64_t)run.op->params[DEV_ARANGE_STEP].real;
    DEV_FOR_EACH_LANE (i, run.count)
        set(dtype, run.out, i, start + step * get(DEV_INT64, run.in[0], i));
}

void DEV_ISA_SYMBOL(dev_run_integer_arange)(const dev_run_t *run)
{
    SPECIALIZE(count_up, run->op->out.layout.dtype, *run);
}

/* ---- Cast ------------------------------------------------------------------------------------ */

DEV_SPECIALIZED int64_t saturate(dev_dtype_t dtype, float x)
{
    if (dtype == DEV_BOOL)
        return x != 0;
    const float past = dtype == DEV_INT64   ? 0x1p63F
                       : dtype == DEV_INT32 ? 0x1p31F
                       : dtype == DEV_INT8  ? 0x1p7F
                                            : 0x1p8F;
    const float least = dtype == DEV_UINT8 ? 0 : -past;
    float within = x < least ? least : x;
    within = x < past ? within : 0;
    if (dtype == DEV_INT64)
        return x >= past ? INT64_MAX : (int64_t)within;
    return x >= past ? (int32_t)((int64_t)past - 1) : (int32_t)within;
}

DEV_SPECIALIZED void from_floats(dev_dtype_t dtype, const float *in, int64_t count, void *out)
{
    DEV_FOR_EACH_LANE (i, count)
        set(dtype, out, i, saturate(dtype, in[i]));
}

DEV_SPECIALIZED void to_floats(dev_dtype_t dtype, const void *in, int64_t count, float *out)
{
    DEV_FOR_EACH_LANE (i, count)
        out[i] = dtype == DEV_INT64 ? (float)get(dtype, in, i) : (float)(int32_t)get(dtype, in, i);
}

DEV_SPECIALIZED void convert(dev_dtype_t to, dev_dtype_t from, const dev_run_t run)
{
    DEV_FOR_EACH_LANE (i, run.count) {
        int64_t value = get(from, run.in[0], i);
        set(to, run.out, i, to == DEV_BOOL ? value != 0 : value);
    }
}

DEV_SPECIALIZED void convert_from(dev_dtype_t from, const dev_run_t *run)
{
    SPECIALIZE(convert, run->op->out.layout.dtype, from, *run);
}

/* A float goes by way of f32. Two floats differ in type. */
void DEV_ISA_SYMBOL(dev_run_cast)(const dev_run_t *run)
{
    const dev_dtype_t from = run->op->in[DEV_IN_SOURCE].layout.dtype;
    const dev_dtype_t to = run->op->out.layout.dtype;
    dev_strip_t strip;
    float *results = dev_run_results(run, &strip);
    if (dev_dtype_is_float(from) && dev_dtype_is_float(to)) {
        dev_run_finish(run, dev_widen(from, run->in[0], run->count, results));
    } else if (dev_dtype_is_float(from)) {
        SPECIALIZE(from_floats, to, dev_run_floats(run, 0, &strip), run->count, run->out);
    } else if (dev_dtype_is_float(to)) {
        SPECIALIZE(to_floats, from, run->in[0], run->count, results);
        dev_run_finish(run, results);
    } else {
        SPECIALIZE(convert_from, from, run);
    }
}
