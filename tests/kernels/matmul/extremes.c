/* Values and scales at the ends of their ranges, Inf and NaN. */
#include "tests/kernels/matmul/check.h"
#include "tests/kernels/non_finite.h"

static void randomize_bytes(void *bytes, size_t count, dev_random_t *random)
{
    dev_operand_randomize(&(dev_operand_t){LAYOUT(DEV_UINT8, (int64_t)count), .data = bytes},
                          random);
}

static void any_bits_at_all(void **state)
{
    (void)state;
    dev_random_t random = {7};
    for (size_t i = 0; i < ROUNDS * pair_count * DEV_COUNT(heights); i++) {
        pair_t pair = draw_types(pairs[i / DEV_COUNT(heights) % pair_count], &random);
        matmul_case_t spec = matmul_case(pair.a, pair.b, heights[i % DEV_COUNT(heights)], 21,
                                         between(&random, 16, 100), &random);
        dev_op_t op = matmul_case_build(&spec);
        for (int side = DEV_IN_A; side <= DEV_IN_B; side++) {
            const dev_operand_t *in = &op.in[side];
            const dev_layout_t *layout = &in->layout; /* whose places, if any, stay as they are */
            randomize_bytes(in->scales, dev_layout_scales_offset(layout, dev_layout_rows(layout)),
                            &random);
            if (dev_random_below(&random, 2))
                randomize_bytes(in->data, dev_layout_data_bytes(&in->layout), &random);
        }
        check(op);
    }
}

static void clear(const dev_operand_t *operand)
{
    memset(operand->data, 0, dev_layout_data_bytes(&operand->layout));
    if (dev_dtype_is_mx(operand->layout.dtype))
        memset(operand->scales, 127, dev_layout_scale_bytes(&operand->layout));
}

static void set_code(const dev_operand_t *mx, int64_t row, int64_t column, uint32_t code, int scale)
{
    dev_dtype_t dtype = mx->layout.dtype;
    int64_t columns = dev_layout_columns(&mx->layout);
    uint8_t *data = (uint8_t *)mx->data + row * dev_row_bytes(dtype, columns);
    if (dtype == DEV_MXFP4)
        data[column / 2] |= (uint8_t)((code & 15) << column % 2 * 4);
    else
        data[column] = (uint8_t)code;
    ((uint8_t *)mx->scales)[row * dev_row_scale_bytes(dtype, columns) + column / DEV_MX_BLOCK] =
        (uint8_t)scale;
}

/* An element of any float or MX type becomes `value`, which each holds, times 2^exponent. */
static void set_scaled(const dev_operand_t *operand, int64_t row, int64_t column, float value,
                       int exponent)
{
    dev_dtype_t dtype = operand->layout.dtype;
    if (dev_dtype_is_mx(dtype))
        set_code(operand, row, column, dev_minifloat_saturate(dev_mx_format(dtype), value),
                 exponent + 127);
    else
        dev_operand_set(operand, row, column, ldexp(value, exponent));
}

static dev_op_t cleared_op(pair_t pair, int64_t m, int64_t n, int64_t k)
{
    dev_op_t op = matmul_case_build(
        &(matmul_case_t){pair.a, pair.b, DEV_F32, 0, m, n, k, .transpose_b = true});
    clear(&op.in[DEV_IN_A]);
    clear(&op.in[DEV_IN_B]);
    return op;
}

static bool has_wide_range(pair_t pair)
{
    return dev_dtype_is_mx(pair.b) &&
           (dev_dtype_is_mx(pair.a) || pair.a == DEV_F32 || pair.a == DEV_BF16);
}

static void every_code_under_extreme_scales_is_exact(void **state)
{
    (void)state;
    static const int scales[][2] = {{127, 127}, {254, 0},   {0, 254}, {250, 9},  {127, 0},
                                    {127, 254}, {127, 255}, {64, 64}, {254, 254}};
    for (size_t i = 0; i < pair_count * DEV_COUNT(scales); i++) {
        pair_t pair = pairs[i / DEV_COUNT(scales)];
        const int *scale = scales[i % DEV_COUNT(scales)];
        for (size_t h = 0; h < DEV_COUNT(heights) && has_wide_range(pair); h += 2) {
            dev_op_t op = cleared_op(pair, heights[h], pair.b == DEV_MXFP4 ? 48 : 256, 33);
            for (int64_t at = 0; at < op.args.matmul.m * 33; at++)
                set_scaled(&op.in[DEV_IN_A], at / 33, at % 33, at / 33 % 2 ? -1 : 1,
                           scale[0] - 127);
            for (int64_t code = 0; code < op.args.matmul.n; code++)
                set_code(&op.in[DEV_IN_B], code, code % 33, (uint32_t)code, scale[1]);
            check_exactly(op);
        }
    }
}

static void products_past_f32_may_cancel(void **state)
{
    (void)state;
    for (size_t i = 0; i < pair_count * DEV_COUNT(heights); i++) {
        pair_t pair = pairs[i / DEV_COUNT(heights)];
        if (!has_wide_range(pair))
            continue;
        dev_op_t op = cleared_op(pair, heights[i % DEV_COUNT(heights)], 19, 700);
        int64_t row = op.args.matmul.m - 1;
        static const int64_t places[] = {5, 300, 699};
        static const float values[] = {4, -4, 3};
        for (int term = 0; term < 3; term++) {
            set_scaled(&op.in[DEV_IN_A], row, places[term], 1, term < 2 ? 120 : 0);
            set_scaled(&op.in[DEV_IN_B], 17, places[term], values[term], term < 2 ? 127 : 0);
        }
        run_reference(&op);
        assert_true(dev_operand_get(&op.out, row, 17) == 3);
        check_exactly(op);
    }
}

static void inf_and_nan_take_no_double_precision(void **state)
{
    (void)state;
    dev_random_t random = {8};
    for (size_t i = 0; i < (ROUNDS + 1) / 2 * pair_count * 3 * SPREADS; i++) {
        const pair_t pair = draw_types(pairs[i % pair_count], &random);
        const int input = DEV_IN_A + (int)(i / pair_count % 3);
        const int64_t m = heights[dev_random_below(&random, DEV_COUNT(heights))];
        matmul_case_t spec = matmul_case(pair.a, pair.b, m, 19, between(&random, 48, 100), &random);
        spec.bias = spec.out;
        const int64_t counts[] = {m / 3, 0, m - m / 3};
        if (dev_random_below(&random, 3) == 0) {
            spec.batch = DEV_COUNT(counts);
            spec.counts = counts;
            spec.transpose_a = false;
        }
        dev_op_t op = matmul_case_build(&spec);
        spread_non_finite(&op.in[input], (spread_t)(i / pair_count / 3 % SPREADS),
                          dev_random_below(&random, 2) ? INFINITY : NAN);
        assert_int_equal(check(op), 0);
    }
}

/* Row 1 has finite terms that overflow to -Inf before its Inf comes, which in f32 gives NaN. Row 2
 * has them too, but also a NaN. The other rows have only the Inf. */
static void only_the_row_that_can_overflow_is_summed_again(void **state)
{
    (void)state;
    enum { N = 5, K = 200 };
    for (int i = 0; i < 8; i++) {
        const bool transpose_a = i & 1;
        const int64_t m = i & 2 ? 23 : 3;
        dev_op_t op = matmul_case_build(
            &(matmul_case_t){i & 4 ? DEV_BF16 : DEV_F32, DEV_MXFP8, DEV_F32, 0, m, N, K,
                             .transpose_a = transpose_a, .transpose_b = true});
        for (int64_t at = 0; at < (int64_t)N * K; at++)
            set_scaled(&op.in[DEV_IN_B], at / K, at % K, 4, 0);
        for (int64_t at = 0; at < m * K; at++) {
            const int64_t row = at / K, k = at % K;
            const double large = (row == 1 || row == 2) && k == 33 ? -0x1p127 : 1;
            const double last = row == 2 ? NAN : INFINITY;
            dev_operand_set(&op.in[DEV_IN_A], transpose_a ? k : row, transpose_a ? row : k,
                            k == K - 1 ? last : large);
        }
        FOR_EACH_ISA (isa) {
            run(cpus[isa][0], &op);
            assert_int_equal(dev_cpu_exact_products(cpus[isa][0]), N * K);
        }
        check_exactly(op);
    }
}

/* A is every fourth row of a matrix, and its second row has terms that overflow f32 but cancel. */
static void products_past_f32_may_cancel_in_a_view(void **state)
{
    (void)state;
    const int64_t m = 3, n = 5, k = 200, step = 4;
    dev_op_t op = matmul_case_build(
        &(matmul_case_t){DEV_F32, DEV_MXFP8, DEV_F32, 0, m * step, n, k, .transpose_b = true});
    dev_operand_t *a = &op.in[DEV_IN_A];
    for (int64_t at = 0; at < n * k; at++)
        set_scaled(&op.in[DEV_IN_B], at / k, at % k, 4, 0);
    memset(a->data, 0, dev_layout_bytes(&a->layout));
    dev_operand_set(a, step, 0, 0x1p127);
    dev_operand_set(a, step, 1, -0x1p127);
    dev_operand_set(a, step, k - 1, 3);
    a->layout.shape[0] = op.out.layout.shape[0] = m;
    dev_error_t err;
    assert_succeeds(dev_operand_set_strides(a, (int64_t[]){step * k, 1}, &err), err);
    assert_succeeds(dev_op_check(&op, &err), err);
    run_reference(&op);
    assert_true(dev_operand_get(&op.out, 1, 0) == 12);
    check_exactly(op);
}

/* Every other column has such a scale, but only column 0 has terms of one sign, and so an Inf. */
static void an_infinite_scale_is_summed_only_until_a_nan(void **state)
{
    (void)state;
    enum { N = 160, K = 1000 };
    static const dev_dtype_t types[] = {DEV_F32, DEV_INT8};
    for (size_t i = 0; i < DEV_COUNT(types) * DEV_COUNT(heights); i++) {
        const int64_t m = heights[i / DEV_COUNT(types)];
        dev_op_t op = matmul_case_build(&(matmul_case_t){types[i % DEV_COUNT(types)], DEV_QINT8,
                                                         DEV_F32, 0, m, N, K, .transpose_b = true});
        for (int64_t at = 0; at < m * K; at++)
            dev_operand_set(&op.in[DEV_IN_A], at / K, at % K, 1);
        memset(op.in[DEV_IN_B].data, 1, K);
        for (int64_t column = 0; column < N; column += 2)
            set_row_scale(&op.in[DEV_IN_B], column, -INFINITY);
        assert_in_range(check(op), m * K, m * N * K / 6);
    }
}

static void int8_scales_that_overflow_on_the_way_need_no_second_sum(void **state)
{
    (void)state;
    for (size_t h = 0; h < DEV_COUNT(heights); h++) {
        dev_op_t op = matmul_case_build(&(matmul_case_t){DEV_QINT8, DEV_QINT8, DEV_BF16, DEV_F32,
                                                         heights[h], 19, 70, .transpose_b = true});
        for (int side = DEV_IN_A; side <= DEV_IN_B; side++)
            for (int64_t row = 0; row < dev_layout_rows(&op.in[side].layout); row++)
                set_row_scale(&op.in[side], row, side == DEV_IN_A ? 0x1.8p126F : 0x1p-120F);
        assert_int_equal(check(op), 0);
    }
}

static void bf16_subnormals_count(void **state)
{
    (void)state;
    static const int exponents[][2] = {{-130, 100}, {100, -130}, {-70, -70}};
    for (size_t i = 0; i < 2 * DEV_COUNT(exponents); i++) {
        dev_op_t op = cleared_op((pair_t){DEV_BF16, DEV_BF16}, 20, 20, 20);
        op.params[0].integer = op.params[1].integer = (int64_t)(i % 2);
        op = checked(op);
        set_scaled(&op.in[DEV_IN_A], 19, 19, 3, exponents[i / 2][0]);
        set_scaled(&op.in[DEV_IN_B], 19, 19, 1, exponents[i / 2][1]);
        check_exactly(op);

        const int64_t at = i % 2 ? 198 : 3; /* on the dot path, in either half of a word */
        op = checked(cleared_op((pair_t){DEV_BF16, DEV_BF16}, 9, 20, 200));
        set_scaled(&op.in[DEV_IN_A], 8, at, 3, exponents[i / 2][0]);
        set_scaled(&op.in[DEV_IN_B], 19, at, -1, exponents[i / 2][1]);
        check_exactly(op);
    }
}

/* The exponents of A's values, or of its scales, and of B's scales. Each pair's product is normal,
 * but that of one factor and the other's element is not. */
static void small_floats_may_underflow_before_a_scale(void **state)
{
    (void)state;
    enum { N = 19, K = 70 };
    static const int exponents[][2] = {{-145, 100}, {100, -145}};
    const dev_dtype_t fp8_g32 = dev_dtype_from_quantization(
        &(dev_quantization_t){DEV_ELEMENT_E4M3, 32, DEV_F32, false, false});
    const pair_t types[] = {{DEV_F32, DEV_FP8}, {DEV_F32, fp8_g32}, {DEV_F32, DEV_HIF8},
                            {DEV_FP8, DEV_FP8}, {fp8_g32, DEV_FP8}, {DEV_HIF8, DEV_HIF8}};
    for (size_t i = 0; i < 2 * DEV_COUNT(types) * DEV_COUNT(heights); i++) {
        const pair_t pair = types[i / 2 % DEV_COUNT(types)];
        const int64_t m = heights[i / 2 / DEV_COUNT(types)];
        dev_op_t op = matmul_case_build(
            &(matmul_case_t){pair.a, pair.b, DEV_F32, 0, m, N, K, .transpose_b = true, .seed = i});
        for (int side = DEV_IN_A; side <= DEV_IN_B; side++) {
            const dev_operand_t *in = &op.in[side];
            const float value = ldexpf(1.375F, exponents[i % 2][side - DEV_IN_A]);
            const size_t scales = dev_layout_scale_bytes(&in->layout) / sizeof value;
            for (size_t at = 0; at < scales; at++)
                ((float *)in->scales)[at] = value;
            for (int64_t at = 0; !scales && at < m * K; at++)
                dev_operand_set(in, at / K, at % K, value);
        }
        check(op);
    }
}

/* Every product rounds to -0, whose sign must not depend on where the tiles end. */
static void a_zero_has_one_sign_on_any_number_of_threads(void **state)
{
    (void)state;
    enum { M = 70, N = 256, K = 160 };
    dev_op_t op = cleared_op((pair_t){DEV_F32, DEV_F32}, M, N, K);
    for (int64_t at = 0; at < (int64_t)N * K; at++) {
        dev_operand_set(&op.in[DEV_IN_A], at / K % M, at % K, -0x1p-100);
        dev_operand_set(&op.in[DEV_IN_B], at / K, at % K, 0x1p-100);
    }
    check(op);
}

static void the_longest_int8_sums_are_exact(void **state)
{
    (void)state;
    static const int values[][2] = {{-128, -128}, {127, -128}};
    for (size_t i = 0; i < (ROUNDS > 1 ? 4 : 2); i++) {
        dev_op_t op =
            matmul_case_build(&(matmul_case_t){DEV_INT8, DEV_INT8, DEV_INT32, 0, i % 2 ? 17 : 1, 1,
                                               DEV_MAX_INT8_K, .transpose_b = true});
        for (int side = DEV_IN_A; side <= DEV_IN_B; side++)
            memset(op.in[side].data, values[i / 2][side], dev_layout_bytes(&op.in[side].layout));
        check_exactly(op);
    }
}

/* Rounding a partial sum to the output's type would lose every later term. */
static void a_long_sum_rounds_once(void **state)
{
    (void)state;
    for (size_t i = 0; i < 4 * DEV_COUNT(heights); i++) {
        dev_dtype_t type = i & 1 ? DEV_BF16 : DEV_F16;
        int64_t m = heights[i / 4], k = 4097;
        dev_op_t op =
            matmul_case_build(&(matmul_case_t){type, type, type, 0, m, 1, k, .transpose_b = i & 2});
        dev_operand_t column = {LAYOUT(type, k), .data = op.in[DEV_IN_B].data};
        for (int64_t at = 0; at < m * k; at++) {
            dev_operand_set(&op.in[DEV_IN_A], at / k, at % k, at % k ? 0x1p-8 : 4096);
            dev_operand_set(&column, 0, at % k, type == DEV_BF16 && at % k ? 2 : at % k ? 0.25 : 1);
        }
        check_exactly(op);
    }
}

int test_extremes(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_bits_at_all),
        cmocka_unit_test(every_code_under_extreme_scales_is_exact),
        cmocka_unit_test(products_past_f32_may_cancel),
        cmocka_unit_test(inf_and_nan_take_no_double_precision),
        cmocka_unit_test(only_the_row_that_can_overflow_is_summed_again),
        cmocka_unit_test(products_past_f32_may_cancel_in_a_view),
        cmocka_unit_test(an_infinite_scale_is_summed_only_until_a_nan),
        cmocka_unit_test(int8_scales_that_overflow_on_the_way_need_no_second_sum),
        cmocka_unit_test(bf16_subnormals_count),
        cmocka_unit_test(small_floats_may_underflow_before_a_scale),
        cmocka_unit_test(a_zero_has_one_sign_on_any_number_of_threads),
        cmocka_unit_test(the_longest_int8_sums_are_exact),
        cmocka_unit_test(a_long_sum_rounds_once),
    };
    return cmocka_run_group_tests_name("extremes", tests, NULL, NULL);
}
