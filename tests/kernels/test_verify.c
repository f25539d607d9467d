/* dev_verify() admits every correct way to compute an op, and refuses the usual wrong ones. */
#include <float.h>

#include "tests/kernels/op_builder.h"

static bool admits(const dev_op_t *op, double first_element)
{
    dev_operand_set(&op->out, 0, 0, first_element);
    return verdict_on(op).passed;
}

/* ---- Ways to multiply ------------------------------------------------------------------------ */

typedef double rounding_fn(double value);

static double to_f32(double value)
{
    return (float)value;
}

static double truncate_to_f32(double value)
{
    float nearest = (float)value;
    return fabsf(nearest) > fabs(value) ? nextafterf(nearest, 0) : nearest;
}

static double flush_to_f32(double value)
{
    return fabs(value) < FLT_MIN ? 0 : (float)value;
}

static double to_bf16(double value)
{
    return dev_bf16_to_f32(dev_bf16_from_f32((float)value));
}

static double truncate_to_bf16(double value)
{
    return dev_f32_from_bits(dev_f32_bits((float)value) & 0xFFFF0000);
}

typedef struct {
    rounding_fn *step, *store;
    bool gains_first; /* the order whose partial sums are largest */
} device_t;

enum { M = 9, N = 35, K = 200 };

static double dot_on(device_t device, const dev_op_t *op, int row, int column)
{
    double sum = dev_operand_get(&op->in[DEV_IN_BIAS], 0, column);
    for (int pass = 0; pass < 2; pass++)
        for (int k = 0; k < K; k++) {
            double term = dev_operand_get(&op->in[DEV_IN_A], row, k) *
                          dev_operand_get(&op->in[DEV_IN_B], column, k);
            if (pass == (device.gains_first && term < 0))
                sum = device.step(sum + device.step(term));
        }
    return device.store(sum);
}

/* `size` multiplies `a` and the bias. */
static bool passes(device_t device, dev_dtype_t a, dev_dtype_t b, dev_dtype_t out, double size)
{
    dev_random_t random = {5};
    dev_op_t op = {.code = DEV_OP_MATMUL, .params = {{false}, {true}}};
    op.out = random_operand(LAYOUT(out, M, N), &random);
    op.in[DEV_IN_A] = random_operand(LAYOUT(a, M, K), &random);
    op.in[DEV_IN_B] = random_operand(LAYOUT(b, N, K), &random);
    op.in[DEV_IN_BIAS] = random_operand(LAYOUT(DEV_F32, N), &random);
    op = checked(op);
    for (int at = 0; size != 1 && at < M * K; at++)
        dev_operand_set(&op.in[DEV_IN_A], at / K, at % K,
                        size * dev_operand_get(&op.in[DEV_IN_A], at / K, at % K));
    for (int at = 0; at < N; at++)
        ((float *)op.in[DEV_IN_BIAS].data)[at] *= (float)size;
    for (int at = 0; at < M * N; at++)
        dev_operand_set(&op.out, at / N, at % N, dot_on(device, &op, at / N, at % N));
    bool passed = verdict_on(&op).passed;
    free_op(&op);
    return passed;
}

static void fp32_sums_pass_in_any_order_and_rounding(void **state)
{
    (void)state;
    static const dev_dtype_t types[][3] = {
        {DEV_F32, DEV_F32, DEV_F32},      {DEV_BF16, DEV_BF16, DEV_BF16},
        {DEV_F16, DEV_MXFP4, DEV_F16},    {DEV_F32, DEV_QINT8, DEV_F32},
        {DEV_MXFP8, DEV_MXFP4, DEV_BF16},
    };
    for (size_t i = 0; i < DEV_COUNT(types); i++)
        for (int way = 0; way < 4; way++)
            assert_true(passes((device_t){way / 2 ? truncate_to_f32 : to_f32, to_f32, way % 2},
                               types[i][0], types[i][1], types[i][2], 1));
}

static void flushed_subnormals_and_fp32_overflow_pass(void **state)
{
    (void)state;
    device_t device = {flush_to_f32, to_f32, false};
    assert_true(passes(device, DEV_F32, DEV_F32, DEV_F32, 0x1p-124));
    assert_true(passes(device, DEV_F32, DEV_F32, DEV_F32, 0x1p125));
}

static void bf16_sums_and_truncated_outputs_fail(void **state)
{
    (void)state;
    assert_false(passes((device_t){to_bf16, to_f32, false}, DEV_BF16, DEV_BF16, DEV_BF16, 1));
    assert_false(
        passes((device_t){to_f32, truncate_to_bf16, false}, DEV_BF16, DEV_BF16, DEV_BF16, 1));
}

static void int8_must_sum_exactly(void **state)
{
    (void)state;
    device_t in_floats = {truncate_to_f32, to_f32, true};
    assert_false(passes(in_floats, DEV_QINT8, DEV_QINT8, DEV_F32, 1));

    dev_op_t op = checked((dev_op_t){.code = DEV_OP_MATMUL,
                                     .out = operand_of(LAYOUT(DEV_INT32, 1, 1), VALUES(0)),
                                     .in = {operand_of(LAYOUT(DEV_INT8, 1, 1), VALUES(100)),
                                            operand_of(LAYOUT(DEV_INT8, 1, 1), VALUES(-3)),
                                            operand_of(LAYOUT(DEV_INT32, 1), VALUES(1e9))}});
    assert_true(admits(&op, 1e9 - 300));
    assert_false(admits(&op, 1e9 - 299));
    free_op(&op);
}

/* ---- Edges ----------------------------------------------------------------------------------- */

/* An op whose one element is x + y. */
static dev_op_t sum_of(dev_dtype_t dtype, double x, double y)
{
    return checked((dev_op_t){.code = DEV_OP_MATMUL,
                              .out = operand_of(LAYOUT(dtype, 1, 1), VALUES(0)),
                              .in = {operand_of(LAYOUT(dtype, 1, 2), VALUES(x, y)),
                                     operand_of(LAYOUT(dtype, 2, 1), VALUES(1, 1))}});
}

static void only_the_right_non_finite_values_pass(void **state)
{
    (void)state;
    const double results[] = {65504, INFINITY, -INFINITY, NAN};
    const struct {
        double x, y;
        bool admitted[4];
    } cases[] = {
        {65504, 15, {true, false, false, false}},
        {65504, 15.9921875, {true, true, false, false}}, /* within fp32's error of the tie */
        {65504, 17, {false, true, false, false}},
        {-65504, -17, {false, false, true, false}},
        {INFINITY, -1, {false, true, false, false}},
        {INFINITY, -INFINITY, {false, false, false, true}},
        {NAN, 65504, {false, false, false, true}},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++) {
        dev_op_t op = sum_of(DEV_F16, cases[i].x, cases[i].y);
        for (size_t j = 0; j < DEV_COUNT(results); j++)
            if (admits(&op, results[j]) != cases[i].admitted[j])
                fail_msg("%g + %g as %g is misjudged", cases[i].x, cases[i].y, results[j]);
        free_op(&op);
    }
}

static void a_verdict_names_the_worst_element(void **state)
{
    (void)state;
    dev_op_t op =
        checked((dev_op_t){.code = DEV_OP_MATMUL,
                           .out = operand_of(LAYOUT(DEV_BF16, 2, 1, 2), VALUES(1, 2.5, 5, 6)),
                           .in = {operand_of(LAYOUT(DEV_BF16, 2, 1, 1), VALUES(1, 3)),
                                  operand_of(LAYOUT(DEV_BF16, 1, 2), VALUES(1, 2))}});
    dev_verdict_t verdict = verdict_on(&op);
    assert_false(verdict.passed);
    assert_int_equal(verdict.worst_at, 2);
    assert_true(verdict.worst > 255 && verdict.worst < 256);
    assert_string_equal(verdict.text.text, "element [1, 0, 0] is 5, not 3 ± 0.00781");
    free_op(&op);
}

static void activations_get_a_few_ulps_and_may_lose_the_tail(void **state)
{
    (void)state;
    const struct {
        dev_activation_t function;
        bool admitted;
        double in, out;
    } cases[] = {
        {DEV_RELU, false, 1, 1 + 0x1p-23},
        {DEV_RELU, false, NAN, 0},
        {DEV_GELU, true, 1, 0.8413447461 + 5e-7},
        {DEV_GELU, false, 1, 0.8413447461 + 2e-6},
        {DEV_GELU, false, 1, 0.8411919906}, /* the tanh form */
        {DEV_GELU, true, -6, 0},
        {DEV_GELU, false, -4, 0},
        {DEV_SILU, false, -1e30, -1e-8},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++) {
        dev_op_t op = checked((dev_op_t){.code = DEV_OP_ACTIVATE,
                                         .out = operand_of(LAYOUT(DEV_F32, 1), VALUES(0)),
                                         .in = {operand_of(LAYOUT(DEV_F32, 1), &cases[i].in)},
                                         .params = {{cases[i].function}}});
        if (admits(&op, cases[i].out) != cases[i].admitted)
            fail_msg("case %zu: %s", i, verdict_on(&op).text.text);
        free_op(&op);
    }
}

static void exact_ops_tell_zeros_apart_but_not_nans(void **state)
{
    (void)state;
    dev_op_t op = checked((dev_op_t){.code = DEV_OP_CAST,
                                     .out = operand_of(LAYOUT(DEV_F16, 2), VALUES(0, -NAN)),
                                     .in = {operand_of(LAYOUT(DEV_F32, 2), VALUES(-0.0, NAN))}});
    assert_true(admits(&op, -0.0));
    assert_false(admits(&op, 0));
    assert_false(admits(&op, NAN));
    free_op(&op);
}

static void any_wrong_bit_of_a_quantised_tensor_fails(void **state)
{
    (void)state;
    for (dev_dtype_t dtype = DEV_QINT8; dtype <= DEV_MXFP4; dtype++) {
        dev_random_t random = {dtype};
        dev_op_t op = {.code = DEV_OP_QUANTIZE,
                       .out = random_operand(LAYOUT(dtype, 3, 35), &random)};
        op.in[0] = random_operand(LAYOUT(DEV_F32, 3, 35), &random);
        op = checked(op);
        run_reference(&op);
        assert_true(verdict_on(&op).passed);
        uint8_t *bytes = op.out.data;
        for (size_t bit = 0; bit < 8 * dev_layout_bytes(&op.out.layout); bit++) {
            bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
            dev_verdict_t verdict = verdict_on(&op);
            assert_false(verdict.passed);
            assert_in_range(verdict.worst_at, 0, 3 * 35 - 1);
            if (dtype == DEV_MXFP4 && bit == 8 * 19 + 4)
                assert_contains(verdict.text.text, "element [1, 3]");
            bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
        }
        free_op(&op);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fp32_sums_pass_in_any_order_and_rounding),
        cmocka_unit_test(flushed_subnormals_and_fp32_overflow_pass),
        cmocka_unit_test(bf16_sums_and_truncated_outputs_fail),
        cmocka_unit_test(int8_must_sum_exactly),
        cmocka_unit_test(only_the_right_non_finite_values_pass),
        cmocka_unit_test(a_verdict_names_the_worst_element),
        cmocka_unit_test(activations_get_a_few_ulps_and_may_lose_the_tail),
        cmocka_unit_test(exact_ops_tell_zeros_apart_but_not_nans),
        cmocka_unit_test(any_wrong_bit_of_a_quantised_tensor_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
