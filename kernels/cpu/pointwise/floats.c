/* Arithmetic on floats, in f32. */
#include "kernels/cpu/pointwise/kernels.h"
#include "kernels/cpu/simd/block.h"
#include "kernels/functions.h"

/* A case of a switch, in a function that has `out` and `count`. */
#define EACH(expression)                                                                           \
    DEV_FOR_EACH_LANE (i, count)                                                                   \
        out[i] = (expression);                                                                     \
    break

/* ---- Unary ----------------------------------------------------------------------------------- */

DEV_SPECIALIZED void sines(uint32_t turns, const float *x, int64_t count, float *out)
{
    int32_t huge = 0;
    for (int64_t i = 0; i < count; i++)
        huge |= fabsf(x[i]) > DEV_SIN_LIMIT;
    if (huge)
        for (int64_t i = 0; i < count; i++)
            out[i] = turns ? cosf(x[i]) : sinf(x[i]);
    else
        DEV_FOR_EACH_LANE (i, count)
            out[i] = dev_sin_turned(x[i], turns);
}

static void unary(dev_unary_t function, const float *x, int64_t count, float *out)
{
    switch (function) {
    case DEV_UNARY_NEG:
        EACH(-x[i]);
    case DEV_UNARY_ABS:
        EACH(fabsf(x[i]));
    case DEV_UNARY_SIGN:
        EACH(x[i] > 0 ? 1.0F : x[i] < 0 ? -1.0F : 0.0F);
    case DEV_UNARY_FLOOR:
        EACH(floorf(x[i]));
    case DEV_UNARY_CEIL:
        EACH(ceilf(x[i]));
    case DEV_UNARY_ROUND:
        EACH(nearbyintf(x[i]));
    case DEV_UNARY_TRUNC:
        EACH(truncf(x[i]));
    case DEV_UNARY_RECIPROCAL:
        EACH(1 / x[i]);
    case DEV_UNARY_SQRT:
        EACH(sqrtf(x[i]));
    case DEV_UNARY_RSQRT:
        EACH(1 / sqrtf(x[i]));
    case DEV_UNARY_EXP:
        EACH(dev_exp(x[i]));
    case DEV_UNARY_LOG:
        EACH(dev_log(x[i]));
    case DEV_UNARY_SIN:
        sines(0, x, count, out);
        break;
    case DEV_UNARY_COS:
        sines(1, x, count, out);
        break;
    case DEV_UNARY_TANH:
        EACH(dev_tanh(x[i]));
    case DEV_UNARY_SIGMOID:
        EACH(1 / (1 + dev_exp(-x[i])));
    default:
        EACH(dev_erf(x[i]));
    }
}

/* ---- Binary ---------------------------------------------------------------------------------- */

/* Rounding a quotient of two f32 to a double never carries it to an integer below 2^29, and above
 * that f32 does not tell. An infinite b leaves a quotient of zero, whose sign says which way. */
static inline float floor_quotient(float a, float b)
{
    float whole = (float)floor((double)a / b);
    whole = ((whole == 0) & (a != 0) & ((a < 0) != (b < 0))) ? -1 : whole;
    return ((fabsf(a) == INFINITY) & (b != 0)) ? NAN : whole;
}

/* Long division in double precision, where each step is exact and gives 28 bits of the quotient. */
DEV_SPECIALIZED float floor_remainder(int steps, float a, float b)
{
    double left = fabsf(a), divisor = fabsf(b) * ldexp(1, 28 * steps);
#pragma GCC unroll 10
    for (int step = 0; step < steps; step++) {
        divisor *= 0x1p-28;
        left -= floor(left / divisor) * divisor;
    }
    const float rest = fabsf(a) < fabsf(b) ? a : copysignf((float)left, a);
    return ((rest != 0) & ((rest < 0) != (b < 0))) ? rest + b : rest;
}

/* No quotient of two f32 reaches 2^280. */
static void remainders(const float *a, const float *b, int64_t count, float *out)
{
    int32_t huge = 0;
    for (int64_t i = 0; i < count; i++)
        huge |= fabsf(a[i]) >= fabsf(b[i]) * 0x1p28F;
    if (huge)
        DEV_FOR_EACH_LANE (i, count)
            out[i] = floor_remainder(10, a[i], b[i]);
    else
        DEV_FOR_EACH_LANE (i, count)
            out[i] = floor_remainder(1, a[i], b[i]);
}

/* The square root as a power: that of -0 is 0, and that of -Inf is Inf. */
static inline float root(float x)
{
    return sqrtf(x == -INFINITY ? INFINITY : x + 0);
}

/* False if it has no quick way for that exponent. */
static bool simple_powers(const float *x, float exponent, int64_t count, float *out)
{
    int halves = fabsf(exponent) <= 4 ? (int)(2 * exponent) : 0;
    switch ((float)halves == 2 * exponent ? halves : 0) {
    case -4:
        EACH(1 / x[i] * (1 / x[i]));
    case -2:
        EACH(1 / x[i]);
    case -1:
        EACH(1 / root(x[i]));
    case 1:
        EACH(root(x[i]));
    case 2:
        EACH(x[i]);
    case 4:
        EACH(x[i] * x[i]);
    case 6:
        EACH(x[i] * x[i] * x[i]);
    case 8:
        EACH(x[i] * x[i] * (x[i] * x[i]));
    default:
        return false;
    }
    return true;
}

static void binary(dev_binary_t function, const float *a, const float *b, int64_t count, float *out)
{
    switch (function) {
    case DEV_BINARY_ADD:
        EACH(a[i] + b[i]);
    case DEV_BINARY_SUB:
        EACH(a[i] - b[i]);
    case DEV_BINARY_MUL:
        EACH(a[i] * b[i]);
    case DEV_BINARY_DIV:
        EACH(a[i] / b[i]);
    case DEV_BINARY_FLOOR_DIV:
        EACH(floor_quotient(a[i], b[i]));
    case DEV_BINARY_REMAINDER:
        remainders(a, b, count, out);
        break;
    case DEV_BINARY_POW:
        EACH(dev_pow(a[i], b[i]));
    case DEV_BINARY_MIN:
        EACH(((a[i] <= b[i]) | (a[i] != a[i])) ? a[i] : b[i]);
    default:
        EACH(((a[i] >= b[i]) | (a[i] != a[i])) ? a[i] : b[i]);
    }
}

static void compare(dev_binary_t function, const float *a, const float *b, int64_t count,
                    uint8_t *out)
{
    switch (function) {
    case DEV_BINARY_EQ:
        EACH(a[i] == b[i]);
    case DEV_BINARY_NE:
        EACH(a[i] != b[i]);
    case DEV_BINARY_LT:
        EACH(a[i] < b[i]);
    case DEV_BINARY_LE:
        EACH(a[i] <= b[i]);
    case DEV_BINARY_GT:
        EACH(a[i] > b[i]);
    default:
        EACH(a[i] >= b[i]);
    }
}

/* ---- Arithmetic that is too short to be worth a pass through f32 strips ---------------------- */

TEMPLATE vec_t operate(dev_binary_t function, vec_t a, vec_t b)
{
    return function == DEV_BINARY_ADD   ? a + b
           : function == DEV_BINARY_SUB ? a - b
           : function == DEV_BINARY_MUL ? a * b
                                        : a / b;
}

/* `out` and `a` are bf16, and so is `b` unless it is one number. */
TEMPLATE void operate_on_bf16(dev_binary_t function, const dev_run_t *run, const void *b,
                              const float *number)
{
    const row_t left = {.address = (uintptr_t)run->in[DEV_IN_A]}, right = {.address = (uintptr_t)b};
    const row_t out = {.address = (uintptr_t)run->out};
    const vec_t same = vec_quiet(vec_of(number ? *number : 0));
    const int64_t end = run->count;
    FOR_EACH_BLOCK(at, count, 0, end, {
        block_t x = block_load(DEV_BF16, left, at, count);
        block_t y = number ? (block_t){same, same} : block_load(DEV_BF16, right, at, count);
        block_store(DEV_BF16, out, at, count,
                    (block_t){operate(function, x.even, y.even), operate(function, x.odd, y.odd)});
    });
}

TEMPLATE void operate_by(dev_binary_t function, const dev_run_t *run, const void *b,
                         const float *number)
{
    if (function == DEV_BINARY_ADD)
        operate_on_bf16(DEV_BINARY_ADD, run, b, number);
    else if (function == DEV_BINARY_SUB)
        operate_on_bf16(DEV_BINARY_SUB, run, b, number);
    else if (function == DEV_BINARY_MUL)
        operate_on_bf16(DEV_BINARY_MUL, run, b, number);
    else
        operate_on_bf16(DEV_BINARY_DIV, run, b, number);
}

/* False if the run is not one for it. `number` is the value of a uniform b, or NULL. */
static bool binary_of_bf16(dev_binary_t function, const dev_run_t *run, const float *number)
{
    const dev_op_t *op = run->op;
    const bool squares = function == DEV_BINARY_POW && number && *number == 2;
    if (op->out.layout.dtype != DEV_BF16 || op->in[DEV_IN_A].layout.dtype != DEV_BF16 ||
        (function > DEV_BINARY_DIV && !squares))
        return false;
    if (squares)
        operate_on_bf16(DEV_BINARY_MUL, run, run->in[DEV_IN_A], NULL);
    else if (number)
        operate_by(function, run, NULL, number);
    else if (op->in[DEV_IN_B].layout.dtype == DEV_BF16)
        operate_by(function, run, run->in[DEV_IN_B], NULL);
    else
        return false;
    return true;
}

/* The same for the functions that change only the sign of a 16-bit float. */
static bool unary_of_halves(dev_unary_t function, const dev_run_t *run)
{
    const dev_dtype_t dtype = run->op->out.layout.dtype;
    if (function > DEV_UNARY_ABS || dtype == DEV_F32 || dtype != run->op->in[0].layout.dtype)
        return false;
    const uint16_t *in = run->in[0], cleared = function == DEV_UNARY_ABS ? 0x8000 : 0;
    uint16_t *out = run->out;
    DEV_FOR_EACH_LANE (i, run->count)
        out[i] = (in[i] | cleared) ^ 0x8000;
    return true;
}

/* ---- The kernels ----------------------------------------------------------------------------- */

void DEV_ISA_SYMBOL(dev_run_float_unary)(const dev_run_t *run)
{
    const dev_unary_t function = (dev_unary_t)run->op->params[0].integer;
    if (unary_of_halves(function, run))
        return;
    dev_strip_t strip;
    float *out = dev_run_results(run, &strip);
    unary(function, dev_run_floats(run, 0, &strip), run->count, out);
    dev_run_finish(run, out);
}

void DEV_ISA_SYMBOL(dev_run_float_binary)(const dev_run_t *run)
{
    const dev_binary_t function = (dev_binary_t)run->op->params[0].integer;
    float widened;
    const float *number = run->is_uniform[DEV_IN_B] ? dev_widen(run->op->in[DEV_IN_B].layout.dtype,
                                                                run->in[DEV_IN_B], 1, &widened)
                                                    : NULL;
    if (binary_of_bf16(function, run, number))
        return;
    dev_strip_t left, right;
    const float *a = dev_run_floats(run, DEV_IN_A, &left);
    if (dev_binary_compares(function)) {
        compare(function, a, dev_run_floats(run, DEV_IN_B, &right), run->count, run->out);
        return;
    }
    float *out = dev_run_results(run, &left);
    if (function != DEV_BINARY_POW || !number || !simple_powers(a, *number, run->count, out))
        binary(function, a, dev_run_floats(run, DEV_IN_B, &right), run->count, out);
    dev_run_finish(run, out);
}

void DEV_ISA_SYMBOL(dev_run_float_arange)(const dev_run_t *run)
{
    const double start = run->op->params[DEV_ARANGE_START].real;
    const double step = run->op->params[DEV_ARANGE_STEP].real;
    const uint64_t *columns = run->in[0];
    dev_strip_t strip;
    float *out = dev_run_results(run, &strip);
    /* Only AVX-512 and NEON convert vectors of int64. */
    DEV_FOR_EACH_LANE (i, run->count)
        out[i] =
            (float)(start + step * (dev_f64_from_bits(dev_f64_bits(0x1p52) | columns[i]) - 0x1p52));
    dev_run_finish(run, out);
}
