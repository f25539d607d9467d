/* The types with groups, zero points, float scales or an order of their own. */
#include <math.h>

#include "kernels/reference/quantized.h"
#include "tests/kernels/matmul/check.h"

static const int64_t few_rows[] = {1, 4, 1, 24, 64, 700}, many_rows[] = {17, 20, 1, 20, 1, 1300};

static void check_types(pair_t types, const int64_t bounds[6], dev_random_t *random)
{
    matmul_case_t spec =
        case_within((pair_t){DEV_FAMILY(types.a), DEV_FAMILY(types.b)}, bounds, random);
    spec.a = types.a;
    spec.b = types.b;
    check(matmul_case_build(&spec));
}

/* Each type meets, on either side, a family that is drawn from those that it can. */
static void every_type_as_either_factor(void **state)
{
    (void)state;
    dev_random_t random = {20};
    for (dev_dtype_t type = 0; (type = dev_dtype_next(type));) {
        if (!dev_dtype_is_quantized(type))
            continue;
        check_types((pair_t){DEV_F32, type}, few_rows, &random);
        check_types((pair_t){DEV_BF16, type}, many_rows, &random);
        const bool may_be_a = dev_matmul_defined(type, type);
        for (int side = 0; side <= may_be_a; side++) {
            pair_t pair;
            do {
                pair = draw_types(pairs[dev_random_below(&random, (int64_t)pair_count)], &random);
                *(side ? &pair.a : &pair.b) = type;
            } while (!dev_matmul_defined(pair.a, pair.b) || dev_dtype_is_float(pair.a));
            check_types(pair, dev_random_below(&random, 2) ? few_rows : many_rows, &random);
        }
    }
}

static void scaled_integers_take_the_integer_paths(void **state)
{
    (void)state;
    static const pair_t usual[] = {{DEV_QINT8_G32, DEV_QINT4},
                                   {DEV_QINT8_G32, DEV_QINT8},
                                   {DEV_QINT8_G32, DEV_MXFP4},
                                   {DEV_QINT8, DEV_QINT4},
                                   {DEV_MXFP4, DEV_MXFP4}};
    static const int64_t shapes[2][6] = {{1, 8, 1, 50, 30, 4500}, {9, 20, 1, 70, 30, 4500}};
    dev_random_t random = {21};
    for (int blocked = 0; blocked < 2; blocked++) {
        count_runs("");
        for (size_t i = 0; i < DEV_COUNT(usual) * 2 * ROUNDS; i++)
            check_types(usual[i % DEV_COUNT(usual)], shapes[blocked], &random);
        const size_t runs = count_runs(blocked ? "_integer_blocked_" : "_integer_dot_");
        assert_true(runs > 0 || (!blocked && !DEV_ISA_HAS_INT4_QUADS(isa_end - 1)));
    }
}

static dev_op_t op_of(dev_dtype_t a, const char *b, int64_t m, int64_t n, int64_t k)
{
    return matmul_case_build(&(matmul_case_t){a, dev_dtype_from_name(b), DEV_F32, 0, m, n, k,
                                              .transpose_b = true, .seed = m + k});
}

static void set_groups(const dev_operand_t *operand, float scale, int zero_point)
{
    const dev_quantization_t quantization = dev_dtype_quantization(operand->layout.dtype);
    const int64_t groups = dev_row_groups(&quantization, dev_layout_columns(&operand->layout));
    for (int64_t at = 0; at < dev_layout_rows(&operand->layout) * groups; at++)
        dev_quantized_set_group(operand, at / groups, at % groups,
                                (dev_group_t){scale, zero_point});
}

/* A correction by the sum of A times the zero point would leave its rounding errors. */
static void weights_at_their_zero_point_give_exactly_zero(void **state)
{
    (void)state;
    static const char *const types[] = {"qint4", "qint4_g128_zp_f32", "qint4_row_zp",
                                        "qint8_g64_zp_f16", "qint8_row_zp"};
    for (size_t i = 0; i < 2 * DEV_COUNT(types) * DEV_COUNT(heights); i++) {
        dev_op_t op = op_of(i % 2 ? DEV_BF16 : DEV_F32, types[i / 2 % DEV_COUNT(types)],
                            heights[i / 2 / DEV_COUNT(types)], 19, 301);
        const dev_operand_t *b = &op.in[DEV_IN_B];
        memset(b->data, 0x77, dev_layout_data_bytes(&b->layout));
        set_groups(b, 0.3F, dev_dtype_bits(b->layout.dtype) == 4 ? 7 : 0x77);
        check_exactly(op);
    }
}

static void every_float_of_eight_bits_is_exact(void **state)
{
    (void)state;
    static const struct {
        dev_dtype_t a;
        const char *b;
        uint8_t one;
    } cases[] = {{DEV_FP8, "fp8", 0x38}, {DEV_FP8, "fp8_g32", 0x38}, {DEV_HIF8, "hif8", 0x08}};
    for (size_t i = 0; i < DEV_COUNT(cases) * DEV_COUNT(heights); i++) {
        dev_op_t op = op_of(cases[i % 3].a, cases[i % 3].b, heights[i / 3], 256, 67);
        const dev_operand_t *a = &op.in[DEV_IN_A], *b = &op.in[DEV_IN_B];
        memset(a->data, cases[i % 3].one, dev_layout_data_bytes(&a->layout));
        memset(b->data, 0, dev_layout_data_bytes(&b->layout));
        for (int code = 0; code < 256; code++)
            ((uint8_t *)b->data)[code * 67 + code % 67] = (uint8_t)code;
        set_groups(a, 3, 0);
        set_groups(b, -0.625F, 0);
        check_exactly(op);
    }
}

/* Every weight is past f32's range, and the activations bring the products back into it. */
static void a_group_scale_may_overflow_on_the_way(void **state)
{
    (void)state;
    static const char *const types[] = {"qint4", "qint8_g64_f32", "fp8_g128", "qint4_g32_ordered"};
    for (size_t i = 0; i < DEV_COUNT(types) * DEV_COUNT(heights); i++) {
        dev_op_t op = op_of(DEV_F32, types[i % 4], heights[i / 4], 19, 150);
        for (int64_t at = 0; at < op.args.matmul.m * 150; at++)
            dev_operand_set(&op.in[DEV_IN_A], at / 150, at % 150, 0x1p-40 * (double)(at % 5));
        set_groups(&op.in[DEV_IN_B], 0x1p127F, 3);
        check(op);
    }
    dev_op_t op = op_of(DEV_QINT8_G32, "qint4_g32_ordered", 3, 19, 150);
    set_groups(&op.in[DEV_IN_A], 0x1p127F, 0);
    set_groups(&op.in[DEV_IN_B], 0x1p-40F, 0);
    check(op);
}

/* Column 0 has terms of one sign, and so an Inf. A zero among the others' makes them NaN. */
static void an_infinite_group_scale_meets_each_element(void **state)
{
    (void)state;
    static const char *const types[] = {"qint4", "qint4_g64_zp_f16", "qint8_g32_f32"};
    for (size_t i = 0; i < DEV_COUNT(types) * DEV_COUNT(heights); i++) {
        dev_op_t op = op_of(DEV_F32, types[i % 3], heights[i / 3], 5, 70);
        const dev_operand_t *b = &op.in[DEV_IN_B];
        for (int64_t at = 0; at < op.args.matmul.m * 70; at++)
            dev_operand_set(&op.in[DEV_IN_A], at / 70, at % 70, 1);
        memset(b->data, 0x33, dev_layout_data_bytes(&b->layout));
        for (int64_t row = 1; row < 5; row++)
            ((uint8_t *)b->data)[row * dev_row_bytes(b->layout.dtype, 70) + row] = 0;
        set_groups(b, INFINITY, 0);
        check_exactly(op);
    }
}

/* The result is unspecified, but nothing of an earlier op may show in it. */
static void places_that_are_no_permutation_stay_within_the_op(void **state)
{
    (void)state;
    enum { M = 3, N = 5, K = 90 };
    static const dev_dtype_t types[] = {DEV_F32, DEV_QINT8, DEV_QINT8_G32};
    for (size_t i = 0; i < DEV_COUNT(types); i++) {
        const dev_op_t op = op_of(types[i], "qint4_g32_zp_ordered", M, N, K);
        const dev_op_t earlier = op_of(types[i], "qint4_g32_zp_ordered", M + 1, N, K);
        const dev_operand_t *b = &op.in[DEV_IN_B];
        memset((char *)b->scales + dev_layout_places_offset(&b->layout, 0), 0xFF,
               K / 2 * sizeof(uint32_t));
        FOR_EACH_ISA (isa) {
            float first[M * N];
            run(cpus[isa][0], &op);
            memcpy(first, op.out.data, sizeof first);
            run(cpus[isa][0], &earlier);
            run(cpus[isa][0], &op);
            assert_memory_equal(first, op.out.data, sizeof first);
        }
        matmul_cases_free();
    }
}

int test_quantized(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_as_either_factor),
        cmocka_unit_test(scaled_integers_take_the_integer_paths),
        cmocka_unit_test(weights_at_their_zero_point_give_exactly_zero),
        cmocka_unit_test(every_float_of_eight_bits_is_exact),
        cmocka_unit_test(a_group_scale_may_overflow_on_the_way),
        cmocka_unit_test(an_infinite_group_scale_meets_each_element),
        cmocka_unit_test(places_that_are_no_permutation_stay_within_the_op),
    };
    return cmocka_run_group_tests_name("quantized", tests, NULL, NULL);
}
