/* Seeded cases, of every kind of shape. */
#include "tests/kernels/matmul/check.h"

static void every_pair_of_types_on_ragged_shapes(void **state)
{
    (void)state;
    static const int64_t shapes[][6] = {
        {1, 3, 1, 3, 1, 3},         {1, 20, 1, 40, 1, 70},    {1, 1, 1, 90, 16, 400},
        {2, 4, 1, 90, 64, 400},     {5, 16, 1, 50, 256, 400}, {17, 50, 1, 100, 1, 200},
        {17, 30, 1, 40, 500, 2200},
    };
    dev_random_t random = {1};
    for (int round = 0; round < ROUNDS; round++)
        for (size_t p = 0; p < pair_count; p++)
            for (size_t s = 0; s < DEV_COUNT(shapes); s++) {
                matmul_case_t spec = case_within(pairs[p], shapes[s], &random);
                check(matmul_case_build(&spec));
            }
}

static void every_height_and_layout(void **state)
{
    (void)state;
    dev_random_t random = {2};
    for (int64_t m = 1; m <= 25; m++)
        for (int layout = 0; layout < 4; layout++) {
            static const dev_dtype_t types[] = {DEV_F32, DEV_BF16, DEV_INT8, DEV_F16};
            dev_dtype_t type = types[(m + layout) % 4];
            matmul_case_t spec = matmul_case(type, type, m, 32 + m, 256 + m / 2, &random);
            spec.transpose_a = layout & 1;
            spec.transpose_b = layout & 2;
            check(matmul_case_build(&spec));
        }
}

static void results_of_many_tiles(void **state)
{
    (void)state;
    static const int64_t shapes[][6] = {
        {1, 9, 1030, 1200, 150, 300}, {1, 1, 8200, 9000, 20, 40},   {17, 30, 1030, 1200, 30, 90},
        {300, 400, 20, 70, 60, 130},  {30, 40, 330, 400, 520, 600},
    };
    dev_random_t random = {3};
    for (int round = 0; round < 3 * ROUNDS; round++)
        for (size_t s = 0; s < DEV_COUNT(shapes); s++) {
            pair_t pair = pairs[dev_random_below(&random, (int64_t)pair_count)];
            matmul_case_t spec = case_within(pair, shapes[s], &random);
            check(matmul_case_build(&spec));
        }
}

static void batches(void **state)
{
    (void)state;
    static const int64_t shapes[][6] = {{1, 5, 1, 9, 1, 40}, {1, 24, 30, 70, 60, 140}};
    dev_random_t random = {4};
    for (size_t i = 0; i < ROUNDS * pair_count; i++) {
        bool tiny = dev_random_below(&random, 2);
        matmul_case_t spec = case_within(pairs[i % pair_count], shapes[!tiny], &random);
        int64_t sharing = dev_random_below(&random, 3);
        spec.batch = tiny ? between(&random, 100, 300) : between(&random, 1, 5);
        spec.batched_a = sharing != 0;
        spec.batched_b = sharing != 1;
        spec.batched_bias = dev_random_below(&random, 2);
        check(matmul_case_build(&spec));
    }
}

static void groups(void **state)
{
    (void)state;
    static const int64_t shapes[][6] = {{0, 3, 1, 9, 1, 40}, {0, 3, 30, 100, 60, 270}};
    dev_random_t random = {5};
    for (size_t i = 0; i < ROUNDS * pair_count; i++) {
        bool many = dev_random_below(&random, 4) == 0;
        matmul_case_t spec = case_within(pairs[i % pair_count], shapes[!many], &random);
        int64_t counts[600];
        spec.batch = many ? (int64_t)DEV_COUNT(counts) : between(&random, 1, 6);
        for (int64_t group = 0; group < spec.batch; group++) {
            counts[group] = dev_random_below(&random, !many && group % 3 == 1 ? 40 : 4);
            spec.m += counts[group];
        }
        spec.counts = counts;
        spec.transpose_a = false;
        spec.batched_bias = dev_random_below(&random, 2);
        check(matmul_case_build(&spec));
    }
}

static void empty_dimensions(void **state)
{
    (void)state;
    dev_random_t random = {6};
    for (size_t p = 0; p < pair_count; p++)
        for (int zeros = 1; zeros < 16; zeros++) {
            const pair_t pair = draw_types(pairs[p], &random);
            matmul_case_t spec = matmul_case(pair.a, pair.b, zeros & 1 ? 0 : 3, zeros & 2 ? 0 : 5,
                                             zeros & 4 ? 0 : 7, &random);
            spec.batch = zeros & 8 ? 0 : 2;
            spec.batched_b = true;
            check(matmul_case_build(&spec));
            spec.transpose_a = false;
            spec.counts = (int64_t[]){0, spec.m / 2};
            check(matmul_case_build(&spec));
        }
}

/* Float cases within the bounds. Some are batches, and some write a view with gaps between rows. */
static void check_floats_within(const int64_t bounds[6], int cases, dev_random_t *random)
{
    static const dev_dtype_t types[] = {DEV_F32, DEV_BF16, DEV_F32, DEV_F16};
    for (int i = 0; i < cases; i++) {
        matmul_case_t spec = case_within((pair_t){types[i % 4], types[i % 4]}, bounds, random);
        const int64_t variant = dev_random_below(random, 4);
        if (variant == 0) {
            spec.batch = 3;
            spec.batched_a = dev_random_below(random, 2);
            spec.batched_b = true;
            spec.batched_bias = dev_random_below(random, 2);
        }
        spec.out_gap = variant == 1 ? 3 : 0;
        check(matmul_case_build(&spec));
    }
}

static void a_short_k_or_a_small_result(void **state)
{
    (void)state;
    static const int64_t shapes[][6] = {
        {17, 220, 17, 140, 1, 20}, {13, 40, 1030, 1100, 1, 9}, {1, 64, 17, 70, 30, 600}};
    dev_random_t random = {9};
    count_runs("");
    for (size_t s = 0; s < DEV_COUNT(shapes); s++)
        check_floats_within(shapes[s], 8 * ROUNDS, &random);
    assert_true(count_runs("_direct_") >= (size_t)2 * 16 * ROUNDS * (isa_end - FIRST_ISA));
}

static void few_columns(void **state)
{
    (void)state;
    static const int64_t shapes[][6] = {{2, 1200, 1, 1, 1, 100},
                                        {20, 300, 2, 16, 40, 300},
                                        {20, 300, 2, 4, 1, 12},
                                        {17, 200, 17, 40, 512, 600}};
    dev_random_t random = {10};
    for (size_t s = 0; s < DEV_COUNT(shapes); s++)
        check_floats_within(shapes[s], 8 * ROUNDS, &random);
}

static void a_long_k_in_pieces(void **state)
{
    (void)state;
    static const int64_t shapes[][6] = {{1, 8, 1, 8, 17000, 40000}, {17, 30, 17, 70, 4100, 5000}};
    dev_random_t random = {11};
    for (size_t s = 0; s < DEV_COUNT(shapes); s++)
        check_floats_within(shapes[s], 4 * ROUNDS, &random);
    check(matmul_case_build(&(matmul_case_t){DEV_BF16, DEV_BF16, DEV_BF16, DEV_F32, 24, 9, 16390,
                                             .batch = 4, .batched_bias = true,
                                             .counts = (int64_t[]){2, 0, 19, 1}}));
}

static void tiny_products_of_every_width(void **state)
{
    (void)state;
    for (int64_t n = 1; n <= 32; n++) {
        dev_op_t op = matmul_case_build(
            &(matmul_case_t){DEV_F32, DEV_F32, DEV_F32, n % 3 ? DEV_F32 : 0, .m = 1 + n * 7 % 32,
                             .n = n, .k = 1 + n * 5 % 32, .transpose_a = n % 5 < 2, .seed = n});
        check(op);
    }
}

int test_shapes(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pair_of_types_on_ragged_shapes),
        cmocka_unit_test(every_height_and_layout),
        cmocka_unit_test(results_of_many_tiles),
        cmocka_unit_test(batches),
        cmocka_unit_test(groups),
        cmocka_unit_test(empty_dimensions),
        cmocka_unit_test(a_short_k_or_a_small_result),
        cmocka_unit_test(few_columns),
        cmocka_unit_test(a_long_k_in_pieces),
        cmocka_unit_test(tiny_products_of_every_width),
    };
    return cmocka_run_group_tests_name("shapes", tests, NULL, NULL);
}
