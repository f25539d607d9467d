/* The reference and the host operands, against answers worked out apart from them.
 * tests/e2e/test_formats.py does the same for the number formats and the activations. */
#include "tests/kernels/op_builder.h"

/* Also frees the op. */
static void assert_gives(dev_op_t op, const double *expected)
{
    op.out = random_operand(op.out.layout, &(dev_random_t){1});
    op = checked(op);
    run_reference(&op);
    int64_t columns = dev_layout_columns(&op.out.layout);
    for (int64_t at = 0; at < dev_layout_elements(&op.out.layout); at++) {
        double found = dev_operand_get(&op.out, at / columns, at % columns);
        /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it cannot count */
        if (found != expected[at])
            fail_msg("element %d is %.17g, not %.17g", (int)at, found, expected[at]);
    }
    free_op(&op);
}

static void matmul_follows_each_transpose(void **state)
{
    (void)state;
    const double a[2][6] = {{1, 2, 3, 4, 5, 6}, {1, 4, 2, 5, 3, 6}};
    const double b[2][6] = {{7, 8, 9, 10, 11, -12}, {7, 9, 11, 8, 10, -12}};
    for (int ta = 0; ta < 2; ta++)
        for (int tb = 0; tb < 2; tb++)
            assert_gives((dev_op_t){.code = DEV_OP_MATMUL,
                                    .out.layout = LAYOUT(DEV_F32, 2, 2),
                                    .in = {operand_of(LAYOUT(DEV_F16, 2 + ta, 3 - ta), a[ta]),
                                           operand_of(LAYOUT(DEV_F16, 3 - tb, 2 + tb), b[tb]),
                                           operand_of(LAYOUT(DEV_BF16, 2), VALUES(0.5, 100))},
                                    .params = {{ta}, {tb}}},
                         VALUES(58.5, 92, 139.5, 110));
}

static void a_batch_shares_an_operand_of_rank_two(void **state)
{
    (void)state;
    assert_gives((dev_op_t){.code = DEV_OP_MATMUL,
                            .out.layout = LAYOUT(DEV_F32, 2, 1, 1),
                            .in = {operand_of(LAYOUT(DEV_F32, 1, 2), VALUES(1, 10)),
                                   operand_of(LAYOUT(DEV_F32, 2, 2, 1), VALUES(1, 2, 3, 4)),
                                   operand_of(LAYOUT(DEV_F32, 2, 1), VALUES(100, 200))}},
                 VALUES(121, 243));
    assert_gives((dev_op_t){.code = DEV_OP_MATMUL,
                            .out.layout = LAYOUT(DEV_F32, 2, 1, 1),
                            .in = {operand_of(LAYOUT(DEV_F32, 2, 2, 1), VALUES(1, 2, 3, 4)),
                                   operand_of(LAYOUT(DEV_F32, 2, 1), VALUES(1, 10))},
                            .params = {{true}}},
                 VALUES(21, 43));
}

static void groups_take_their_rows_and_the_rest_become_zeros(void **state)
{
    (void)state;
    assert_gives((dev_op_t){.code = DEV_OP_GROUPED_MATMUL,
                            .out.layout = LAYOUT(DEV_F32, 4, 1),
                            .in = {operand_of(LAYOUT(DEV_F32, 4, 1), VALUES(1, 2, 3, NAN)),
                                   operand_of(LAYOUT(DEV_F32, 3, 1, 1), VALUES(10, NAN, 100)),
                                   operand_of(LAYOUT(DEV_F32, 3, 1), VALUES(1, NAN, 3)),
                                   operand_of(LAYOUT(DEV_INT64, 3), VALUES(2, 0, 1))}},
                 VALUES(11, 21, 303, 0));
}

static void an_empty_sum_is_its_bias(void **state)
{
    (void)state;
    assert_gives((dev_op_t){.code = DEV_OP_MATMUL,
                            .out.layout = LAYOUT(DEV_BF16, 1, 2),
                            .in = {operand_of(LAYOUT(DEV_BF16, 1, 0), VALUES(0)),
                                   operand_of(LAYOUT(DEV_BF16, 0, 2), VALUES(0)),
                                   operand_of(LAYOUT(DEV_F32, 2), VALUES(3, -4))}},
                 VALUES(3, -4));
}

/* In f32 the sum would be the tie 1 + 2^-8, which then rounds down. */
static void a_sum_is_rounded_once(void **state)
{
    (void)state;
    assert_gives((dev_op_t){.code = DEV_OP_MATMUL,
                            .out.layout = LAYOUT(DEV_BF16, 1, 1),
                            .in = {operand_of(LAYOUT(DEV_BF16, 1, 3), VALUES(1, 0x1p-8, 0x1p-40)),
                                   operand_of(LAYOUT(DEV_BF16, 3, 1), VALUES(1, 1, 1))}},
                 VALUES(1 + 0x1p-7));
}

static void an_int32_bias_wraps(void **state)
{
    (void)state;
    assert_gives((dev_op_t){.code = DEV_OP_MATMUL,
                            .out.layout = LAYOUT(DEV_INT32, 1, 2),
                            .in = {operand_of(LAYOUT(DEV_INT8, 1, 1), VALUES(-128)),
                                   operand_of(LAYOUT(DEV_INT8, 1, 2), VALUES(-128, -1)),
                                   operand_of(LAYOUT(DEV_INT32, 2), VALUES(1, INT32_MAX))}},
                 VALUES(16385, INT32_MIN + 127));
}

static void rows_are_gathered_and_summed(void **state)
{
    (void)state;
    const double in[] = {1, 2, 3, 4, 5, 6};
    assert_gives((dev_op_t){.code = DEV_OP_GATHER_ROWS,
                            .out.layout = LAYOUT(DEV_INT8, 3, 2),
                            .in = {operand_of(LAYOUT(DEV_INT8, 3, 2), in),
                                   operand_of(LAYOUT(DEV_INT32, 3), VALUES(2, 0, 2))}},
                 VALUES(5, 6, 1, 2, 5, 6));
    assert_gives((dev_op_t){.code = DEV_OP_SUM_ROWS,
                            .out.layout = LAYOUT(DEV_F32, 2, 2),
                            .in = {operand_of(LAYOUT(DEV_F16, 3, 2), in),
                                   operand_of(LAYOUT(DEV_INT64, 2, 2), VALUES(2, 0, 1, 1)),
                                   operand_of(LAYOUT(DEV_BF16, 2, 2), VALUES(10, 0.5, 1, -3))}},
                 VALUES(50.5, 61, -6, -8));
}

static dev_operand_t stored(const char *type, dev_layout_t shape, const char *bytes, size_t size)
{
    dev_operand_t operand =
        random_operand(dev_layout_as(dev_dtype_from_name(type), &shape), &(dev_random_t){0});
    assert_int_equal(dev_layout_bytes(&operand.layout), size);
    memcpy(operand.data, bytes, size);
    return operand;
}

#define STORED(type, shape, bytes) stored(type, shape, bytes, sizeof(bytes) - 1)

/* Scales, little-endian. */
#define F32_HALF   "\x00\x00\x00\x3F"
#define F32_THREE  "\x00\x00\x40\x40"
#define F16_TWO    "\x00\x40"
#define BF16_THREE "\x40\x40"

static void assert_holds(dev_operand_t in, const double *expected)
{
    assert_gives((dev_op_t){.code = DEV_OP_DEQUANTIZE,
                            .out.layout = dev_layout_as(DEV_F32, &in.layout),
                            .in = {in}},
                 expected);
}

static void stored_bytes_have_their_documented_values(void **state)
{
    (void)state;
    assert_holds(STORED("qint4", LAYOUT(0, 1, 3), "\xF0\x07" BF16_THREE "\xF5\x00"),
                 VALUES(-15, 30, 6));
    assert_holds(STORED("qint4_row", LAYOUT(0, 2, 2), "\xF0\x98" F32_HALF F32_THREE),
                 VALUES(-4, 3.5, 0, 3));
    assert_holds(STORED("qint8_row_zp", LAYOUT(0, 2), "\x80\x7F" F32_HALF "\xFE\0\0\0"),
                 VALUES(-63, 64.5));
    assert_holds(STORED("fp8", LAYOUT(0, 3), "\x38\xFE\x01" F32_HALF), VALUES(0.5, -224, 0x1p-10));
    assert_holds(STORED("hif8", LAYOUT(0, 4), "\x08\x99\x6E\x01" F32_THREE),
                 VALUES(3, -1.6875, 98304, 0x3p-22));
}

static void a_short_last_group_has_its_own_scale_and_zero_point(void **state)
{
    (void)state;
    double expected[33] = {[32] = -2};
    for (int i = 0; i < 32; i++)
        expected[i] = 4.25;
    assert_holds(STORED("qint8_g32_zp_f16", LAYOUT(0, 33),
                        "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAB\x00\x34" F16_TWO "0C"),
                 expected);
}

#define PLACES(a, b, c) a "\0\0\0" b "\0\0\0" c "\0\0\0"

/* The second matrix's last place is out of range. */
static void each_ordered_matrix_has_its_own_places(void **state)
{
    (void)state;
    assert_holds(STORED("qint8_g32_f16_ordered", LAYOUT(0, 2, 1, 3),
                        "\1\2\3\4\5\6" F16_TWO PLACES("\2", "\0", "\1")
                            F16_TWO PLACES("\1", "\0", "\77")),
                 VALUES(6, 2, 4, 10, 8, 12));
}

static void both_factors_lose_their_zero_points(void **state)
{
    (void)state;
    assert_gives(
        (dev_op_t){.code = DEV_OP_MATMUL,
                   .out.layout = LAYOUT(DEV_F32, 1, 1),
                   .in = {STORED("qint8_row_zp", LAYOUT(0, 1, 2), "\5\xFF" F32_HALF "\1\0\0\0"),
                          STORED("qint4", LAYOUT(0, 1, 2), "\x29" BF16_THREE "\4\0")},
                   .params = {{false}, {true}}},
        VALUES(2 * 15 + -1 * -6));
}

/* A weight of 3 may be off by one step of 2^-8, or two if its scale is rounded too. */
static void only_16_bit_activations_excuse_a_rounded_weight(void **state)
{
    (void)state;
    static const struct {
        dev_dtype_t a;
        const char *b, *bytes;
        double excused, wrong;
    } cases[] = {
        {DEV_F32, "qint8_g32", "\1" BF16_THREE, 0, 0x1p-18},
        {DEV_F16, "qint8_g32", "\1" BF16_THREE, 0x1.cp-11, 0x1.2p-10},
        {DEV_BF16, "qint8_g32", "\1" BF16_THREE, 0x1.cp-9, 0x1.2p-8},
        {DEV_BF16, "qint8_g32_f32", "\1" F32_THREE, 0x1.cp-8, 0x1.2p-7},
        {DEV_BF16, "qint8", "\1" F32_THREE, 0, 0x1p-18},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++) {
        const dev_layout_t b = LAYOUT(dev_dtype_from_name(cases[i].b), 1, 1);
        dev_op_t op = checked(
            (dev_op_t){.code = DEV_OP_MATMUL,
                       .out = operand_of(LAYOUT(DEV_F32, 1, 1), VALUES(3 + 3 * cases[i].excused)),
                       .in = {operand_of(LAYOUT(cases[i].a, 1, 1), VALUES(1)),
                              stored(cases[i].b, b, cases[i].bytes, dev_layout_bytes(&b))},
                       .params = {{false}, {true}}});
        assert_true(verdict_on(&op).passed);
        dev_operand_set(&op.out, 0, 0, 3 + 3 * cases[i].wrong);
        assert_false(verdict_on(&op).passed);
        free_op(&op);
    }
}

static void note_types(void *seen, const dev_case_t *found)
{
    for (unsigned i = 0; i < DEV_MAX_OPERANDS; i++)
        ((bool *)seen)[found->op.operands[i].layout.dtype] = true;
}

static void the_cases_have_every_quantised_type(void **state)
{
    (void)state;
    static const dev_opcode_t codes[] = {DEV_OP_MATMUL,      DEV_OP_GROUPED_MATMUL,
                                         DEV_OP_GATHER_ROWS, DEV_OP_DEQUANTIZE,
                                         DEV_OP_QUANTIZE,    DEV_OP_COPY};
    for (size_t i = 0; i < DEV_COUNT(codes); i++) {
        bool seen[DEV_DTYPE_RANGE] = {0};
        dev_cases_visit(dev_op_def(codes[i]), note_types, seen);
        for (dev_dtype_t dtype = 0; (dtype = dev_dtype_next(dtype));) {
            const bool only_decoded = dtype == DEV_HIF8 || dev_dtype_is_ordered(dtype);
            if (dev_dtype_is_quantized(dtype) && !seen[dtype] &&
                !(codes[i] == DEV_OP_QUANTIZE && only_decoded))
                fail_msg("%s has no case of %s", dev_op_def(codes[i])->name, dev_dtype_name(dtype));
        }
    }
}

static void a_bad_index_is_refused(void **state)
{
    (void)state;
    dev_op_t op = checked((dev_op_t){.code = DEV_OP_GATHER_ROWS,
                                     .out = operand_of(LAYOUT(DEV_F32, 2, 1), VALUES(8, 9)),
                                     .in = {operand_of(LAYOUT(DEV_F32, 1, 1), VALUES(1)),
                                            operand_of(LAYOUT(DEV_INT32, 2), VALUES(0, 1))}});
    dev_error_t err;
    assert_int_equal(dev_reference_run(&op, &err), DEV_ERR_RANGE);
    assert_true(dev_operand_get(&op.out, 0, 0) == 8);
    assert_int_equal(dev_verify(&op, &(dev_verdict_t){0}, &err), DEV_ERR_RANGE);
    free_op(&op);
}

static void a_run_decodes_as_its_elements_do(void **state)
{
    (void)state;
    enum { COLUMNS = 131 };
    for (dev_dtype_t dtype = 0; (dtype = dev_dtype_next(dtype));) {
        dev_operand_t operand = random_operand(LAYOUT(dtype, 3, COLUMNS), &(dev_random_t){dtype});
        for (int first = 0; first < 40; first++) {
            double run[COLUMNS];
            dev_operand_get_run(&operand, 2, first, COLUMNS - first, run);
            for (int column = first; column < COLUMNS; column++)
                assert_true(run[column - first] == dev_operand_get(&operand, 2, column));
        }
        dev_operand_free(&operand);
    }
}

static void seeded_values_are_signed_and_of_unit_size(void **state)
{
    (void)state;
    assert_int_equal(dev_random_next(&(dev_random_t){0}), 0xE220A8397B1DCDAF);
    enum { SIDE = 101 };
    for (dev_dtype_t dtype = 0; (dtype = dev_dtype_next(dtype));) {
        if (!dev_dtype_is_float(dtype) && !dev_dtype_is_quantized(dtype))
            continue;
        dev_operand_t operand = random_operand(LAYOUT(dtype, SIDE, SIDE), &(dev_random_t){7});
        double mean = 0, mean_square = 0;
        for (int at = 0; at < SIDE * SIDE; at++) {
            double value = dev_operand_get(&operand, at / SIDE, at % SIDE);
            mean += value / (SIDE * SIDE);
            mean_square += value * value / (SIDE * SIDE);
        }
        if (!(fabs(mean) < 0.3 && mean_square > 0.25 && mean_square < 4))
            fail_msg("%s has a mean of %g, and a mean square of %g", dev_dtype_name(dtype), mean,
                     mean_square);
        dev_operand_free(&operand);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmul_follows_each_transpose),
        cmocka_unit_test(a_batch_shares_an_operand_of_rank_two),
        cmocka_unit_test(groups_take_their_rows_and_the_rest_become_zeros),
        cmocka_unit_test(an_empty_sum_is_its_bias),
        cmocka_unit_test(a_sum_is_rounded_once),
        cmocka_unit_test(an_int32_bias_wraps),
        cmocka_unit_test(rows_are_gathered_and_summed),
        cmocka_unit_test(stored_bytes_have_their_documented_values),
        cmocka_unit_test(a_short_last_group_has_its_own_scale_and_zero_point),
        cmocka_unit_test(each_ordered_matrix_has_its_own_places),
        cmocka_unit_test(both_factors_lose_their_zero_points),
        cmocka_unit_test(only_16_bit_activations_excuse_a_rounded_weight),
        cmocka_unit_test(the_cases_have_every_quantised_type),
        cmocka_unit_test(a_bad_index_is_refused),
        cmocka_unit_test(a_run_decodes_as_its_elements_do),
        cmocka_unit_test(seeded_values_are_signed_and_of_unit_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
