/* Every matmul variant on the emulator, against the verifier. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/gpu/emulator/machine.h"
#include "tests/gpu/rig.h"
#include "tests/kernels/non_finite.h"
#include "tests/kernels/op_builder.h"

typedef struct {
    const char *arch;
    const dev_gpu_variant_t *variant;
} target_t;

/* The plain variants at both wave sizes, and each matrix one on the first of these that has it. */
static const char *const archs[] = {"gfx1100", "gfx90a", "gfx942", "gfx908", "gfx936"};
static dev_gpu_bundle_t *bundles[DEV_COUNT(archs)];
static target_t targets[64];
static size_t target_count;
static uint64_t seed;

static int list_targets(void **state)
{
    (void)state;
    dev_gpu_choice_t seen = {0};
    for (size_t a = 0; a < DEV_COUNT(archs); a++) {
        bundles[a] = rig_bundle(archs[a]);
        const dev_gpu_variants_t *variants = &bundles[a]->variants;
        for (const dev_gpu_variant_t *v = variants->list; v < variants->list + variants->count; v++)
            if (v->serves.ops & DEV_OP_BIT(DEV_OP_MATMUL) &&
                dev_gpu_choice_find(&seen, v->name.text) < 0)
                targets[target_count++] = (target_t){archs[a], v};
        dev_error_t err;
        if (a > 0)
            assert_succeeds(dev_gpu_choice_add(&seen, bundles[a], &err), err);
    }
    return 0;
}

static int free_bundles(void **state)
{
    (void)state;
    for (size_t a = 0; a < DEV_COUNT(archs); a++)
        dev_gpu_bundle_destroy(&bundles[a]);
    return 0;
}

static void expect_right(const dev_op_t *op, target_t target)
{
    dev_verdict_t verdict = rig_verify(op, target.arch, target.variant, seed % 4 == 3);
    if (!verdict.passed)
        fail_msg("%s on %s, %s by %s into %s, seed %d: %s", target.variant->name.text, target.arch,
                 dev_layout_text(&op->in[DEV_IN_A].layout).text,
                 dev_layout_text(&op->in[DEV_IN_B].layout).text,
                 dev_layout_text(&op->out.layout).text, (int)seed, verdict.text.text);
}

/* Runs every variant that serves the op, and frees it. */
static void expect_all_right(dev_op_t op)
{
    int served = 0;
    for (size_t t = 0; t < target_count; t++)
        if (dev_gpu_filter_matches(&targets[t].variant->serves, &op)) {
            expect_right(&op, targets[t]);
            served++;
        }
    assert_true(served > 0);
    free_op(&op);
}

/* Each defined pair of types in turn, with the output's and the bias's types in rotation. */
static bool next_types(rig_matmul_t *shape)
{
    static const dev_dtype_t floats[] = {DEV_F32, DEV_F16, DEV_BF16, 0};
    do {
        shape->b = (shape->b + 1) % DEV_DTYPE_END;
        shape->a += shape->b == 0;
        if (shape->a == DEV_DTYPE_END)
            return false;
    } while (!rig_has_pair(shape->a, shape->b));
    seed++;
    shape->transpose_b = true;
    shape->out = !dev_dtype_is_float(shape->a) ? floats[seed % 3] : seed % 2 ? shape->a : DEV_F32;
    shape->bias = floats[seed / 2 % 4];
    return true;
}

static void every_pair_of_types(void **state)
{
    (void)state;
    /* Whole, aligned vectors; an odd K, which aligns nothing; and rows aligned to a word only. */
    static const int64_t sizes[][3] = {{8, 16, 256}, {7, 21, 131}, {3, 9, 104}};
    for (size_t i = 0; i < DEV_COUNT(sizes); i++)
        for (rig_matmul_t shape = {.m = sizes[i][0], .n = sizes[i][1], .k = sizes[i][2]};
             next_types(&shape);)
            expect_all_right(rig_matmul(shape, seed));
}

static void every_layout_of_the_types_without_scales(void **state)
{
    (void)state;
    for (rig_matmul_t shape = {0}; next_types(&shape);)
        for (int layout = 0; layout < 4; layout++) {
            shape.transpose_a = layout & 1;
            shape.transpose_b = layout & 2;
            if ((shape.transpose_a && dev_dtype_is_quantized(shape.a)) ||
                (!shape.transpose_b && dev_dtype_is_quantized(shape.b)))
                continue;
            bool ragged = ++seed % 3;
            shape.m = ragged ? 37 : 32;
            shape.n = ragged ? 41 : 64;
            shape.k = ragged ? 45 : 72;
            expect_all_right(rig_matmul(shape, seed));
        }
}

/* A type that the variant is for, and that it can take K-first if `dense`. */
static rig_matmul_t types_for(const dev_gpu_variant_t *variant, bool dense)
{
    const dev_gpu_filter_t *serves = &variant->serves;
    rig_matmul_t shape = {.out = DEV_F32, .bias = DEV_BF16};
    shape.a = shape.b = serves->a >> DEV_BF16 & 1  ? DEV_BF16
                        : serves->a >> DEV_F16 & 1 ? DEV_F16
                                                   : DEV_INT8;
    shape.transpose_b = serves->transpose_b.least || (serves->transpose_b.most && !dense);
    shape.transpose_a = serves->transpose_a.most && dense;
    if (shape.transpose_b && !dense && shape.a != DEV_F16)
        shape.b = shape.a == DEV_INT8 ? DEV_QINT8 : DEV_MXFP4;
    return shape;
}

static void expect_shape_right(rig_matmul_t shape, target_t target)
{
    dev_op_t op = rig_matmul(shape, ++seed);
    expect_right(&op, target);
    free_op(&op);
}

static void edges_of_tiles_steps_and_batches(void **state)
{
    (void)state;
    for (size_t t = 0; t < target_count; t++) {
        int64_t rows = targets[t].variant->tile_rows, columns = targets[t].variant->tile_columns;
        const int64_t sizes[][4] = {
            {1, 1, 1, 0},
            {rows + 1, columns + 1, 33, 0},
            {rows, columns, 64, 0},
            {5, 3, 0, 0},
            {2, 5, 1100, 0},
            {4, 16, 1088, 0},
            {3, columns + 3, 7, 11}, /* more entries than one band of tiles */
        };
        for (size_t i = 0; i < 2 * DEV_COUNT(sizes); i++) {
            rig_matmul_t shape = types_for(targets[t].variant, i % 2);
            shape.m = sizes[i / 2][0];
            shape.n = sizes[i / 2][1];
            shape.k = sizes[i / 2][2];
            shape.entries = sizes[i / 2][3];
            expect_shape_right(shape, targets[t]);
        }
    }
}

static void an_operand_that_the_whole_batch_shares(void **state)
{
    (void)state;
    for (int shared = DEV_IN_A; shared <= DEV_IN_B; shared++) {
        dev_op_t op = rig_matmul((rig_matmul_t){DEV_QINT8, DEV_QINT8, DEV_F32, DEV_F32, 5, 9, 20, 3,
                                                .transpose_b = true},
                                 1);
        dev_layout_t *layout = &op.in[shared].layout;
        *layout = LAYOUT(layout->dtype, layout->shape[1], layout->shape[2]);
        expect_all_right(checked(op));
    }
}

static void int8_sums_are_exact_up_to_the_longest_k(void **state)
{
    (void)state;
    for (int transpose_b = 0; transpose_b < 2; transpose_b++) {
        rig_matmul_t shape = {DEV_INT8, DEV_INT8, DEV_INT32, DEV_INT32,
                              9,        19,       77,        .transpose_b = transpose_b};
        expect_all_right(rig_matmul(shape, ++seed));
        shape.m = shape.n = 1;
        shape.k = DEV_MAX_INT8_K;
        dev_op_t op = rig_matmul(shape, ++seed);
        memset(op.in[DEV_IN_A].data, 0x81, DEV_MAX_INT8_K);
        memset(op.in[DEV_IN_B].data, 0x81, DEV_MAX_INT8_K);
        expect_right(&op,
                     (target_t){archs[0], rig_variant(bundles[0], transpose_b ? "stream_nk_4x16"
                                                                              : "stream_kn_4x64")});
        free_op(&op);
    }
}

/* ---- Unusual values -------------------------------------------------------------------------- */

/* Multiplies every row by about 2^exponent. */
static void rescale(const dev_operand_t *operand, int exponent)
{
    const dev_layout_t *layout = &operand->layout;
    if (dev_dtype_is_mx(layout->dtype))
        memset(operand->scales, 127 + exponent, dev_layout_scale_bytes(layout));
    for (int64_t row = 0; row < dev_layout_rows(layout); row++) {
        if (layout->dtype == DEV_QINT8)
            set_row_scale(operand, row, ldexpf(row % 2 ? 1.3F : -1.7F, exponent));
        for (int64_t k = 0; dev_dtype_is_float(layout->dtype) && k < dev_layout_columns(layout);
             k++)
            dev_operand_set(operand, row, k, ldexp(dev_operand_get(operand, row, k) / 8, exponent));
    }
}

static void scales_that_cancel_at_the_ends_of_the_range(void **state)
{
    (void)state;
    for (int exponent = -127; exponent <= 127; exponent += 254)
        for (rig_matmul_t shape = {.m = 3, .n = 10, .k = 40}; next_types(&shape);) {
            if (shape.a == DEV_F16 || shape.a == DEV_INT8 || shape.b == DEV_INT8)
                continue;
            shape.out = DEV_F32;
            dev_op_t op = rig_matmul(shape, seed);
            rescale(&op.in[DEV_IN_A], exponent);
            rescale(&op.in[DEV_IN_B], -exponent);
            expect_all_right(op);
        }
}

/* A is the identity, so each element of the output is one decoded weight. */
static void every_code_under_the_scales_about_each_limit(void **state)
{
    (void)state;
    static const uint8_t scales[] = {0, 16, 17, 127, 239, 240, 254, 255};
    for (dev_dtype_t b = DEV_MXFP8; b <= DEV_MXFP4; b++)
        for (size_t s = 0; s < DEV_COUNT(scales); s++) {
            int64_t k = b == DEV_MXFP4 ? 2 : 1;
            dev_op_t op = rig_matmul(
                (rig_matmul_t){DEV_BF16, b, DEV_F32, 0, k, 256, k, .transpose_b = true}, ++seed);
            for (int64_t at = 0; at < k * k; at++)
                dev_operand_set(&op.in[DEV_IN_A], at / k, at % k,
                                at / k == at % k ? ldexp(1, 127 - scales[s] + (scales[s] == 255))
                                                 : 0);
            for (int code = 0; code < 256; code++)
                ((uint8_t *)op.in[DEV_IN_B].data)[code] = (uint8_t)code;
            memset(op.in[DEV_IN_B].scales, scales[s], 256);
            expect_all_right(op);
        }
}

static void scramble(void *bytes, size_t size, dev_random_t *random)
{
    static const uint8_t telling[] = {0x00, 0x00, 0x80, 0x7F, 0xFF, 0x7C};
    for (size_t at = 0; at < size; at++) {
        uint64_t draw = dev_random_next(random);
        ((uint8_t *)bytes)[at] = draw % 2 ? (uint8_t)(draw >> 8) : telling[(draw >> 8) % 6];
    }
}

/* Inf, NaN, subnormals, and junk in the spare nibble of an odd row, which at K = 31 is a whole
 * quad. */
static void any_bytes_at_all(void **state)
{
    (void)state;
    for (int round = 0; round < 3; round++)
        for (rig_matmul_t shape = {.m = 4, .n = 9, .k = round == 2 ? 31 : 3}; next_types(&shape);) {
            if (round == 2 && shape.b != DEV_MXFP4)
                continue;
            dev_op_t op = rig_matmul(shape, seed);
            dev_random_t random = {seed};
            for (const dev_operand_t *in = op.in; in <= &op.in[DEV_IN_B]; in++) {
                scramble(in->data, dev_layout_data_bytes(&in->layout), &random);
                if (round == 0) /* this sends most tiles down the exact path */
                    scramble(in->scales, dev_layout_scale_bytes(&in->layout), &random);
            }
            expect_all_right(op);
        }
}

static void subnormals_count_where_the_matrix_cores_flush_them(void **state)
{
    (void)state;
    for (dev_dtype_t dtype = DEV_F16; dtype <= DEV_BF16; dtype++) {
        dev_op_t op = rig_matmul((rig_matmul_t){dtype, dtype, DEV_F32, .m = 3, .n = 5, .k = 16}, 1);
        rescale(&op.in[DEV_IN_A], dtype == DEV_F16 ? -15 : -127);
        rescale(&op.in[DEV_IN_B], dtype == DEV_F16 ? 10 : 120);
        expect_all_right(op);
    }
}

/* 2^30 + 1 - 2^30 is 0 in f32 and 1 in double, which shows the path that a tile took. */
static void a_block_of_zeros_is_not_extreme(void **state)
{
    (void)state;
    for (int zeros = 0; zeros < 2; zeros++) {
        dev_op_t op = rig_matmul(
            (rig_matmul_t){DEV_F32, DEV_MXFP4, DEV_F32, 0, 1, 1, 64, .transpose_b = true}, 1);
        memset(op.in[DEV_IN_A].data, 0, 64 * sizeof(float));
        memcpy(op.in[DEV_IN_A].data, (float[]){0x1p30F, 1, -0x1p30F}, 3 * sizeof(float));
        memset(op.in[DEV_IN_B].data, zeros ? 0x80 : 0x81, 32); /* -0 and 0, or -0 and 0.5 */
        memset(op.in[DEV_IN_B].data, 0x22, 16);                /* ones */
        memcpy(op.in[DEV_IN_B].scales, (uint8_t[]){127, 0}, 2);
        expect_right(&op, (target_t){archs[0], rig_variant(bundles[0], "fma_64x64")});
        assert_true(dev_operand_get(&op.out, 0, 0) == (zeros ? 0 : 1));
        free_op(&op);
    }
}

static void inf_and_nan_take_no_double_precision(void **state)
{
    (void)state;
    const int64_t before = emulator_state.double_products;
    for (int input = DEV_IN_A; input <= DEV_IN_BIAS; input++)
        for (rig_matmul_t shape = {.m = 3, .n = 9, .k = 67}; next_types(&shape);) {
            shape.bias = DEV_F32;
            dev_op_t op = rig_matmul(shape, seed);
            /* The spreads and the values take turns, since a run of every variant is slow. */
            spread_non_finite(&op.in[input], (spread_t)(seed % SPREADS), seed % 4 ? INFINITY : NAN);
            expect_all_right(op);
        }
    assert_int_equal(emulator_state.double_products, before);
}

/* Column 0 has terms of one sign, and so an Inf. The others are NaN within a few terms. */
static void an_infinite_scale_is_summed_only_until_a_nan(void **state)
{
    (void)state;
    enum { N = 9, K = 500 };
    dev_op_t op =
        rig_matmul((rig_matmul_t){DEV_F32, DEV_QINT8, DEV_F32, 0, 1, N, K, .transpose_b = true}, 1);
    for (int64_t k = 0; k < K; k++)
        dev_operand_set(&op.in[DEV_IN_A], 0, k, 1);
    memset(op.in[DEV_IN_B].data, 1, K);
    for (int64_t column = 0; column < N; column++)
        set_row_scale(&op.in[DEV_IN_B], column, -INFINITY);
    const int64_t before = emulator_state.double_products;
    expect_right(&op, (target_t){archs[0], rig_variant(bundles[0], "fma_64x64")});
    assert_true(dev_operand_get(&op.out, 0, 0) == -INFINITY);
    assert_in_range(emulator_state.double_products - before, K, K + 16 * N);
    free_op(&op);
}

static void a_scale_of_no_terms_counts_for_nothing(void **state)
{
    (void)state;
    for (rig_matmul_t shape = {.m = 2, .n = 3}; next_types(&shape);) {
        if (shape.b != DEV_QINT8)
            continue;
        dev_op_t op = rig_matmul(shape, seed);
        set_row_scale(&op.in[DEV_IN_B], 1, NAN);
        expect_all_right(op);
    }
}

/* ---- Groups ---------------------------------------------------------------------------------- */

static void groups_of_every_pair_of_types(void **state)
{
    (void)state;
    rig_matmul_t shape = {
        .m = 8, .n = 9, .k = 35, .entries = 4, .counts = (const int64_t[]){0, 5, 0, 1}};
    while (next_types(&shape))
        expect_all_right(rig_matmul(shape, seed));
}

static void groups_across_tiles_and_by_the_hundred(void **state)
{
    (void)state;
    static int64_t sparse[1000] = {[0] = 1, [3] = 2, [4] = 1, [255] = 1, [256] = 6, [999] = 2};
    for (size_t t = 0; t < target_count; t++) {
        int64_t rows = targets[t].variant->tile_rows;
        const struct {
            int64_t m, groups;
            const int64_t *counts;
        } cases[] = {
            {2 * rows + 2, 3, (const int64_t[]){rows + 1, rows, 1}},
            {rows + 3, 2, (const int64_t[]){0, 0}},
            {4, 3, (const int64_t[]){1, 1, 1}}, /* needs every row of tiles that the host allows */
            {13, 1000, sparse},
            {6, 256, sparse},
        };
        for (size_t i = 0; i < DEV_COUNT(cases); i++) {
            rig_matmul_t shape = types_for(targets[t].variant, false);
            shape.m = cases[i].m;
            shape.n = i ? 3 : targets[t].variant->tile_columns + 1;
            shape.k = 10;
            shape.entries = cases[i].groups;
            shape.counts = cases[i].counts;
            expect_shape_right(shape, targets[t]);
        }
    }
}

static void bad_counts_give_the_hosts_message_and_touch_nothing_else(void **state)
{
    (void)state;
    static int64_t zeros[600];
    const struct {
        int64_t at, count;
    } faults[][2] = {
        {{0, -1}, {599, 3}},         {{1, 7}, {599, 4}},
        {{300, 11}, {301, -11}},     {{4, INT64_MAX}, {5, INT64_MAX}},
        {{2, 10}, {598, INT64_MIN}}, {{7, INT64_C(1) << 32}, {9, -5}},
    };
    for (size_t t = 0; t < target_count; t++)
        for (size_t f = 0; f < DEV_COUNT(faults); f++) {
            rig_matmul_t shape = types_for(targets[t].variant, false);
            shape.m = 10;
            shape.n = shape.k = 2;
            shape.entries = DEV_COUNT(zeros);
            shape.counts = zeros;
            dev_op_t op = rig_matmul(shape, 0);
            for (size_t i = 0; i < 2; i++)
                ((int64_t *)op.in[DEV_IN_COUNTS].data)[faults[f][i].at] = faults[f][i].count;
            dev_error_t found, expected;
            assert_int_equal(rig_run(&op, targets[t].arch, targets[t].variant, f % 2, &found),
                             DEV_ERR_RANGE);
            assert_int_equal(dev_op_check_values(&op, &expected), DEV_ERR_RANGE);
            assert_string_equal(found.message, expected.message);
            free_op(&op);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pair_of_types),
        cmocka_unit_test(every_layout_of_the_types_without_scales),
        cmocka_unit_test(edges_of_tiles_steps_and_batches),
        cmocka_unit_test(an_operand_that_the_whole_batch_shares),
        cmocka_unit_test(int8_sums_are_exact_up_to_the_longest_k),
        cmocka_unit_test(scales_that_cancel_at_the_ends_of_the_range),
        cmocka_unit_test(every_code_under_the_scales_about_each_limit),
        cmocka_unit_test(any_bytes_at_all),
        cmocka_unit_test(subnormals_count_where_the_matrix_cores_flush_them),
        cmocka_unit_test(a_block_of_zeros_is_not_extreme),
        cmocka_unit_test(inf_and_nan_take_no_double_precision),
        cmocka_unit_test(an_infinite_scale_is_summed_only_until_a_nan),
        cmocka_unit_test(a_scale_of_no_terms_counts_for_nothing),
        cmocka_unit_test(groups_of_every_pair_of_types),
        cmocka_unit_test(groups_across_tiles_and_by_the_hundred),
        cmocka_unit_test(bad_counts_give_the_hosts_message_and_touch_nothing_else),
    };
    return cmocka_run_group_tests(tests, list_targets, free_bundles);
}
