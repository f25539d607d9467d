/* The tuned matmul against the reference, on every kernel set. Built twice: once for the sets that
 * this CPU runs, and once, with fewer and smaller cases, for all of them emulated. */
#include <inttypes.h>
#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/pool.h"
#include "tests/kernels/matmul_cases.h"
#include "tests/kernels/non_finite.h"
#include "tests/kernels/op_builder.h"

#ifdef DEV_EMULATED
enum { FIRST_ISA = DEV_ISA_PORTABLE + 1, ROUNDS = 1 };
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { FIRST_ISA = DEV_ISA_PORTABLE, ROUNDS = 2 };
#else
enum { FIRST_ISA = DEV_ISA_PORTABLE, ROUNDS = 6 };
#define FULL_SPEED
#endif

#define FOR_EACH_ISA(isa) for (dev_isa_t isa = (dev_isa_t)FIRST_ISA; (isa) < isa_end; (isa)++)

static const unsigned thread_counts[] = {1, 3, 16};
static dev_cpu_t *cpus[DEV_ISA_END][DEV_COUNT(thread_counts)];
static dev_isa_t isa_end;

typedef struct {
    dev_dtype_t a, b;
} pair_t;
static pair_t pairs[DEV_DTYPE_END * DEV_DTYPE_END];
static size_t pair_count;

static int set_up(void **state)
{
    (void)state;
    dev_error_t err;
    for (isa_end = (dev_isa_t)FIRST_ISA; isa_end < DEV_ISA_END && dev_isa_usable(isa_end);
         isa_end++)
        for (size_t t = 0; t < DEV_COUNT(thread_counts); t++)
            assert_succeeds(
                dev_cpu_create(dev_isa_name(isa_end), thread_counts[t], &cpus[isa_end][t], &err),
                err);
    FOR_EACH_ISA (isa)
        print_message("kernel set %s\n", dev_isa_name(isa));
    for (dev_dtype_t a = 1; a < DEV_DTYPE_END; a++)
        for (dev_dtype_t b = 1; b < DEV_DTYPE_END; b++)
            if (dev_matmul_defined(a, b))
                pairs[pair_count++] = (pair_t){a, b};
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    FOR_EACH_ISA (isa)
        for (size_t t = 0; t < DEV_COUNT(thread_counts); t++)
            dev_cpu_destroy(&cpus[isa][t]);
    return 0;
}

static const char *run(dev_cpu_t *cpu, const dev_op_t *op)
{
    const char *kernel = NULL;
    dev_error_t err;
    memset(op->out.data, 0x7B, dev_layout_bytes(&op->out.layout));
    assert_succeeds(dev_cpu_run(cpu, op, &kernel, &err), err);
    return kernel;
}

static void report(const dev_op_t *op, const char *kernel, const char *what)
{
    fail_msg("%s, %s%s × %s%s → %s: %s", kernel, dev_layout_text(&op->in[DEV_IN_A].layout).text,
             op->args.matmul.transpose_a ? "ᵀ" : "", dev_layout_text(&op->in[DEV_IN_B].layout).text,
             op->args.matmul.transpose_b ? "ᵀ" : "", dev_layout_text(&op->out.layout).text, what);
}

/* Each set's result is right, and has the same bits on any number of threads. Frees the op.
 * Returns the most products that a set took in double precision. */
static int64_t check(dev_op_t op)
{
    static size_t turn;
    int64_t exact_products = 0;
    size_t bytes = dev_layout_bytes(&op.out.layout);
    void *first = test_malloc(bytes + 1);
    FOR_EACH_ISA (isa) {
        const char *kernel = run(cpus[isa][0], &op);
        dev_verdict_t verdict = verdict_on(&op);
        if (!verdict.passed)
            report(&op, kernel, verdict.text.text);
        exact_products = DEV_MAX(exact_products, dev_cpu_exact_products(cpus[isa][0]));
        memcpy(first, op.out.data, bytes);
        run(cpus[isa][1 + (turn + isa) % 2], &op);
        if (memcmp(first, op.out.data, bytes) != 0)
            report(&op, kernel, "more threads gave other bits");
    }
    turn++;
    test_free(first);
    matmul_cases_free();
    return exact_products;
}

/* For sums that need no rounding: each set gives the reference's very values. Frees the op. */
static void check_exactly(dev_op_t op)
{
    dev_op_t reference = op;
    reference.out = random_operand(op.out.layout, &(dev_random_t){0});
    run_reference(&reference);
    int64_t columns = dev_layout_columns(&op.out.layout);
    FOR_EACH_ISA (isa) {
        const char *kernel = run(cpus[isa][1], &op);
        for (int64_t at = 0; at < dev_layout_elements(&op.out.layout); at++) {
            double found = dev_operand_get(&op.out, at / columns, at % columns);
            double expected = dev_operand_get(&reference.out, at / columns, at % columns);
            if (found != expected && !(isnan(found) && isnan(expected))) {
                print_error("element %" PRId64 " is %a, not %a\n", at, found, expected);
                report(&op, kernel, "not exact");
            }
        }
    }
    dev_operand_free(&reference.out);
    matmul_cases_free();
}

/* ---- Seeded cases ---------------------------------------------------------------------------- */

static int64_t between(dev_random_t *random, int64_t least, int64_t most)
{
    return least + dev_random_below(random, most - least + 1);
}

static matmul_case_t case_within(pair_t pair, const int64_t bounds[6], dev_random_t *random)
{
    int64_t m = between(random, bounds[0], bounds[1]), n = between(random, bounds[2], bounds[3]);
    return matmul_case(pair.a, pair.b, m, n, between(random, bounds[4], bounds[5]), random);
}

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
    for (int round = 0; round < 2 * ROUNDS; round++)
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
            matmul_case_t spec = matmul_case(pairs[p].a, pairs[p].b, zeros & 1 ? 0 : 3,
                                             zeros & 2 ? 0 : 5, zeros & 4 ? 0 : 7, &random);
            spec.batch = zeros & 8 ? 0 : 2;
            spec.batched_b = true;
            check(matmul_case_build(&spec));
            spec.transpose_a = false;
            spec.counts = (int64_t[]){0, spec.m / 2};
            check(matmul_case_build(&spec));
        }
}

/* ---- Extreme values -------------------------------------------------------------------------- */

static const int64_t heights[] = {1, 3, 18}; /* for both kinds of path */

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
        pair_t pair = pairs[i / DEV_COUNT(heights) % pair_count];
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
    for (size_t i = 0; i < ROUNDS * pair_count * 3 * SPREADS; i++) {
        const pair_t pair = pairs[i % pair_count];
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

/* ---- Large operands -------------------------------------------------------------------------- */

#ifdef FULL_SPEED
static void a_outgrows_the_shared_scratch(void **state)
{
    (void)state;
    static const matmul_case_t cases[] = {
        {DEV_MXFP8, DEV_MXFP4, DEV_F32, .m = 200, .n = 70, .k = 50001, .transpose_b = true},
        {DEV_F16, DEV_F16, DEV_F32, .m = 200, .n = 70, .k = 50001, .transpose_a = true},
        {DEV_F16, DEV_F16, DEV_F32, .m = 3, .n = 20, .k = 600001, .transpose_b = true},
        {DEV_F16, DEV_F16, DEV_F32, .m = 16, .n = 3, .k = 20001, .transpose_b = true, .batch = 30,
         .batched_b = true},
        {DEV_INT8, DEV_INT8, DEV_INT32, .m = 1500, .n = 1100, .k = 40},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++) {
        dev_op_t op = matmul_case_build(&cases[i]);
        for (size_t t = 0; t < DEV_COUNT(thread_counts); t += 2) {
            const char *kernel = run(cpus[isa_end - 1][t], &op);
            dev_verdict_t verdict;
            dev_error_t err;
            assert_succeeds(dev_verify_quickly(&op, i, &verdict, &err), err);
            if (!verdict.passed)
                report(&op, kernel, verdict.text.text);
        }
        matmul_cases_free();
    }
}

static void b_reaches_past_4_gib(void **state)
{
    (void)state;
    const int64_t side = 33000;
    float *b = matmul_case_sparse(side * side * sizeof(float));
    b[side * side - 1] = 3;
    for (int i = 0; i < 3; i++) {
        int64_t m = i == 2 ? 17 : 1;
        float *a = matmul_case_sparse(m * side * sizeof(float)),
              *out = matmul_case_sparse(m * side * sizeof(float));
        a[m * side - 1] = 5;
        dev_op_t op = checked((dev_op_t){
            .code = DEV_OP_MATMUL,
            .out = {LAYOUT(DEV_F32, m, side), .data = out},
            .in = {{LAYOUT(DEV_F32, m, side), .data = a}, {LAYOUT(DEV_F32, side, side), .data = b}},
            .params = {{false}, {i > 0}},
        });
        run(cpus[isa_end - 1][1], &op);
        for (int64_t at = 0; at < m * side; at++)
            assert_true(out[at] == (at == m * side - 1 ? 15 : 0));
    }
    matmul_cases_free();
}
#endif

static void a_group_lies_past_4_gib(void **state)
{
    (void)state;
    enum { GROUPS = 40000, N = 256, K = 512 };
    dev_op_t op = cleared_op((pair_t){DEV_F32, DEV_MXFP8}, 1, N, K);
    dev_operand_t *b = &op.in[DEV_IN_B];
    b->layout = LAYOUT(DEV_MXFP8, GROUPS, N, K);
    b->data = matmul_case_sparse(dev_layout_data_bytes(&b->layout));
    b->scales = matmul_case_sparse(dev_layout_scale_bytes(&b->layout));
    int32_t *counts = matmul_case_sparse(GROUPS * sizeof *counts);
    counts[GROUPS - 1] = 1;
    op.code = DEV_OP_GROUPED_MATMUL;
    op.in[DEV_IN_COUNTS] = (dev_operand_t){LAYOUT(DEV_INT32, GROUPS), .data = counts};
    set_scaled(&op.in[DEV_IN_A], 0, K - 1, 3, 0);
    set_scaled(b, (int64_t)GROUPS * N - 1, K - 1, 4, 1);
    op = checked(op);
    run(cpus[isa_end - 1][1], &op);
    assert_true(dev_operand_get(&op.out, 0, N - 1) == 24);
    matmul_cases_free();
}

/* ---- The interface --------------------------------------------------------------------------- */

static void a_kernel_is_named_by_types_path_and_set(void **state)
{
    (void)state;
    static const struct {
        matmul_case_t spec;
        const char *name;
    } cases[] = {
        {{DEV_BF16, DEV_BF16, DEV_BF16, .m = 17, .n = 32, .k = 256}, "bf16_blocked_"},
        {{DEV_F32, DEV_F32, DEV_F32, .m = 4, .n = 128, .k = 256}, "f32_axpy_"},
        {{DEV_F16, DEV_MXFP4, DEV_F16, .m = 1, .n = 32, .k = 256, .transpose_b = true},
         "f16_mxfp4_dot_"},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++) {
        dev_op_t op = matmul_case_build(&cases[i].spec);
        FOR_EACH_ISA (isa) {
            const char *kernel = run(cpus[isa][0], &op);
            assert_memory_equal(kernel, cases[i].name, strlen(cases[i].name));
            assert_string_equal(kernel + strlen(cases[i].name), dev_isa_name(isa));
        }
        matmul_cases_free();
    }
}

static void tiny_products_of_every_width(void **state)
{
    (void)state;
    for (int64_t n = 1; n <= 32; n++) {
        dev_op_t op = matmul_case_build(
            &(matmul_case_t){DEV_F32, DEV_F32, DEV_F32, n % 3 ? DEV_F32 : 0, .m = 1 + n * 7 % 32,
                             .n = n, .k = 1 + n * 5 % 32, .transpose_a = n % 5 < 2, .seed = n});
        FOR_EACH_ISA (isa) {
            const char *kernel = run(cpus[isa][0], &op);
            dev_verdict_t verdict;
            dev_error_t err;
            assert_non_null(strstr(kernel, "f32_tiny_"));
            assert_succeeds(dev_verify(&op, &verdict, &err), err);
            if (!verdict.passed)
                report(&op, kernel, verdict.text.text);
        }
        matmul_cases_free();
    }
}

static void bad_counts_leave_the_output_alone(void **state)
{
    (void)state;
    static const int64_t bad[][2] = {{2, 3}, {5, -1}};
    for (size_t i = 0; i < DEV_COUNT(bad); i++) {
        dev_op_t op = matmul_case_build(
            &(matmul_case_t){DEV_F32, DEV_F32, DEV_F32, 0, 4, 1, 9, .batch = 2, .counts = bad[i]});
        uint8_t before[4 * sizeof(float)];
        memcpy(before, op.out.data, sizeof before);
        const char *kernel;
        dev_error_t err;
        assert_int_equal(dev_cpu_run(cpus[isa_end - 1][1], &op, &kernel, &err), DEV_ERR_RANGE);
        assert_memory_equal(before, op.out.data, sizeof before);
        matmul_cases_free();
    }
}

/* The first result is the thread's control, so writing it aborts the op. */
static void an_abort_stops_between_the_entries_of_a_batch(void **state)
{
    (void)state;
    enum { ABORT = DEV_CONTROL_ABORT };
    dev_op_t op = checked(
        (dev_op_t){DEV_OP_MATMUL, .out = operand_of(LAYOUT(DEV_INT32, 3, 1, 1), VALUES(0, -1, -1)),
                   .in = {operand_of(LAYOUT(DEV_INT8, 3, 1, 1), VALUES(ABORT, ABORT, ABORT)),
                          operand_of(LAYOUT(DEV_INT8, 3, 1, 1), VALUES(1, 1, 1))}});
    const char *kernel;
    dev_error_t err;
    dev_control_t *own = dev_thread_control;
    dev_thread_control = op.out.data;
    dev_cpu_run(cpus[isa_end - 1][0], &op, &kernel, &err);
    dev_thread_control = own;
    assert_memory_equal(op.out.data, ((int32_t[]){ABORT, -1, -1}), 3 * sizeof(int32_t));
    free_op(&op);
}

static void an_unknown_set_is_refused_with_the_usable_ones(void **state)
{
    (void)state;
    dev_cpu_t *cpu = NULL;
    dev_error_t err;
    assert_int_equal(dev_cpu_create("sse\n9", 1, &cpu, &err), DEV_ERR_INVALID);
    assert_contains(err.message, "\"sse?9\" is not a kernel set; choose from portable");
    assert_contains(err.message, dev_isa_name(isa_end - 1));
    if (isa_end < DEV_ISA_END)
        assert_int_equal(dev_cpu_create(dev_isa_name(isa_end), 1, &cpu, &err), DEV_ERR_UNSUPPORTED);
    assert_null(cpu);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pair_of_types_on_ragged_shapes),
        cmocka_unit_test(every_height_and_layout),
        cmocka_unit_test(results_of_many_tiles),
        cmocka_unit_test(batches),
        cmocka_unit_test(groups),
        cmocka_unit_test(empty_dimensions),
        cmocka_unit_test(any_bits_at_all),
        cmocka_unit_test(every_code_under_extreme_scales_is_exact),
        cmocka_unit_test(products_past_f32_may_cancel),
        cmocka_unit_test(products_past_f32_may_cancel_in_a_view),
        cmocka_unit_test(inf_and_nan_take_no_double_precision),
        cmocka_unit_test(only_the_row_that_can_overflow_is_summed_again),
        cmocka_unit_test(an_infinite_scale_is_summed_only_until_a_nan),
        cmocka_unit_test(int8_scales_that_overflow_on_the_way_need_no_second_sum),
        cmocka_unit_test(bf16_subnormals_count),
        cmocka_unit_test(the_longest_int8_sums_are_exact),
        cmocka_unit_test(a_long_sum_rounds_once),
#ifdef FULL_SPEED
        cmocka_unit_test(a_outgrows_the_shared_scratch),
        cmocka_unit_test(b_reaches_past_4_gib),
#endif
        cmocka_unit_test(a_group_lies_past_4_gib),
        cmocka_unit_test(a_kernel_is_named_by_types_path_and_set),
        cmocka_unit_test(tiny_products_of_every_width),
        cmocka_unit_test(bad_counts_leave_the_output_alone),
        cmocka_unit_test(an_abort_stops_between_the_entries_of_a_batch),
        cmocka_unit_test(an_unknown_set_is_refused_with_the_usable_ones),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
