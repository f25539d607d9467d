/* dev_verify_quickly() on matmuls too large for it to judge in full, with one fault at a time. */
#include <inttypes.h>

#include "tests/kernels/op_builder.h"

typedef struct {
    dev_dtype_t a, b, out;
    int64_t m, n, k;
    bool transpose_a, transpose_b;
    int64_t batch; /* 0: none */
    bool grouped;  /* the batch is of groups */
    int trials;    /* of each fault */
} shape_t;

static dev_layout_t matrices(dev_dtype_t dtype, int64_t batch, int64_t rows, int64_t columns,
                             bool transposed)
{
    int64_t first = transposed ? columns : rows, second = transposed ? rows : columns;
    return batch ? LAYOUT(dtype, batch, first, second) : LAYOUT(dtype, first, second);
}

static dev_op_t draw_op(const shape_t *shape, dev_random_t *random)
{
    int64_t batch = shape->batch, a_batch = shape->grouped ? 0 : batch;
    dev_op_t op = {.code = shape->grouped ? DEV_OP_GROUPED_MATMUL : DEV_OP_MATMUL,
                   .params = {{shape->transpose_a}, {shape->transpose_b}}};
    op.out = random_operand(matrices(shape->out, a_batch, shape->m, shape->n, false), random);
    op.in[DEV_IN_A] =
        random_operand(matrices(shape->a, a_batch, shape->m, shape->k, shape->transpose_a), random);
    op.in[DEV_IN_B] =
        random_operand(matrices(shape->b, batch, shape->k, shape->n, shape->transpose_b), random);
    if (batch)
        op.in[DEV_IN_BIAS] = random_operand(LAYOUT(shape->out, batch, shape->n), random);
    if (shape->grouped) /* with rows left over */
        op.in[DEV_IN_COUNTS] = operand_of(LAYOUT(DEV_INT32, 5), VALUES(61, 0, 1, 90, 7));
    return checked(op);
}

/* The reference's result. Where that would take long, the rows of `a` are made to repeat. */
static void solve(const dev_op_t *op)
{
    enum { PERIOD = 7, TALL = 1024 };
    dev_op_t top = *op;
    int64_t rows = op->args.matmul.m;
    if (rows >= TALL) {
        top.in[DEV_IN_A].layout.shape[0] = top.out.layout.shape[0] = PERIOD;
        top = checked(top);
    }
    run_reference(&top);
    const dev_operand_t *repeating[] = {&op->in[DEV_IN_A], &op->out};
    for (size_t i = 0; rows >= TALL && i < DEV_COUNT(repeating); i++) {
        size_t bytes = dev_layout_bytes(&repeating[i]->layout) / rows;
        char *data = repeating[i]->data;
        for (int64_t row = PERIOD; row < rows; row++)
            memcpy(data + row * bytes, data + row % PERIOD * bytes, bytes);
    }
}

static dev_verdict_t quick_verdict(const dev_op_t *op, dev_random_t *random)
{
    dev_verdict_t verdict;
    dev_error_t err;
    assert_succeeds(dev_verify_quickly(op, dev_random_next(random), &verdict, &err), err);
    return verdict;
}

/* Changes one element, which the verdict must name, and puts it back. */
static void assert_finds(const dev_op_t *op, int64_t at, double error, dev_random_t *random)
{
    int64_t row = at / op->args.matmul.n, column = at % op->args.matmul.n;
    double right = dev_operand_get(&op->out, row, column);
    dev_operand_set(&op->out, row, column, right + error);
    dev_verdict_t verdict = quick_verdict(op, random);
    if (verdict.passed || verdict.worst_at != at)
        fail_msg("missed an error of %g at %" PRId64 ": %s", error, at, verdict.text.text);
    dev_operand_set(&op->out, row, column, right);
}

static double typical_size(const dev_operand_t *out)
{
    int64_t columns = dev_layout_columns(&out->layout);
    double squares = 0;
    for (int64_t column = 0; column < columns; column++)
        squares += pow(dev_operand_get(out, 0, column), 2);
    return sqrt(squares / (double)columns);
}

/* Every element of the tile is a right answer, but for its neighbour. */
static void assert_finds_a_misplaced_tile(const dev_op_t *op, dev_random_t *random)
{
    int64_t rows = DEV_MIN(4, op->args.matmul.m);
    int64_t first = dev_random_below(random, op->args.matmul.n - 8);
    for (int swaps = 1; swaps <= 2; swaps++) {
        for (int64_t at = 0; at < rows * 4; at++) {
            int64_t row = at / 4, left = first + at % 4, right = left + 4;
            double kept = dev_operand_get(&op->out, row, left);
            dev_operand_set(&op->out, row, left, dev_operand_get(&op->out, row, right));
            dev_operand_set(&op->out, row, right, kept);
        }
        assert_int_equal(quick_verdict(op, random).passed, swaps == 2);
    }
}

/* Solves with the last two steps of K zeroed in `a`, and judges with them back. */
static void assert_finds_a_dropped_k_step(const dev_op_t *op, dev_random_t *random)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    dev_op_t faulty = *op;
    const dev_operand_t *a = &op->in[DEV_IN_A];
    faulty.in[DEV_IN_A] = random_operand(a->layout, random);
    memcpy(faulty.in[DEV_IN_A].data, a->data, dev_layout_bytes(&a->layout));
    for (int64_t k = args->k - 2; k < args->k; k++)
        for (int64_t row = 0; row < args->m; row++) {
            int64_t i = args->transpose_a ? k : row, j = args->transpose_a ? row : k;
            dev_operand_set(&faulty.in[DEV_IN_A], i, j, 0);
            if (args->m == 1) /* a lone row's two values could be too small to matter */
                dev_operand_set(a, i, j, 2);
        }
    solve(&faulty);
    assert_false(quick_verdict(op, random).passed);
    dev_operand_free(&faulty.in[DEV_IN_A]);
}

static void finds_each_fault(void **state)
{
    const shape_t *shape = *state;
    dev_random_t random = {11};
    dev_op_t op = draw_op(shape, &random);
    solve(&op);
    int64_t elements = dev_layout_elements(&op.out.layout);
    bool exact = shape->out == DEV_INT32;
    double error = exact ? 1 : typical_size(&op.out) / (shape->out == DEV_BF16 ? 4 : 16);
    for (int trial = 0; trial < shape->trials; trial++) {
        assert_finds(&op, trial == 0 ? elements - 1 : dev_random_below(&random, elements), error,
                     &random);
        if (!exact)
            assert_finds(&op, trial == 1 ? elements - 1 : dev_random_below(&random, elements),
                         trial == 2 ? INFINITY : NAN, &random);
    }
    assert_finds_a_misplaced_tile(&op, &random); /* and passes the right result */
    assert_finds_a_dropped_k_step(&op, &random);
    free_op(&op);
}

/* In each pair, a result that was computed with one bit of b's scales, or of its places, changed.
 */
static void finds_a_weight_that_was_misread(void **state)
{
    (void)state;
    enum { N = 131, K = 1024 };
    static const struct {
        const char *a, *b;
        int byte;
    } faults[] = {
        {"bf16", "qint4", 1},                            /* a scale's exponent */
        {"bf16", "qint4_g128_zp_f16", K / 128 * 2},      /* a zero point */
        {"bf16", "qint4_g128_ordered", N * K / 128 * 2}, /* a place */
        {"qint8_g32", "qint8_g64_zp", K / 64 * 2},
        {"qint8_row_zp", "qint8", 2},
        {"fp8_g128", "fp8_g128", 2},
        {"hif8", "hif8", 2},
    };
    dev_random_t random = {13};
    for (size_t i = 0; i < DEV_COUNT(faults); i++) {
        dev_op_t op =
            draw_op(&(shape_t){dev_dtype_from_name(faults[i].a), dev_dtype_from_name(faults[i].b),
                               DEV_BF16, 129, N, K, .transpose_b = true},
                    &random);
        uint8_t *byte = (uint8_t *)op.in[DEV_IN_B].scales + faults[i].byte;
        *byte ^= 4;
        solve(&op);
        assert_true(quick_verdict(&op, &random).passed);
        *byte ^= 4;
        if (quick_verdict(&op, &random).passed)
            fail_msg("missed the fault in %s × %s", faults[i].a, faults[i].b);
        free_op(&op);
    }
}

/* NaN and Inf in the inputs spoil the screen for many tiles, and must neither fail nor hide a
 * fault. */
static void non_finite_inputs_are_judged_fairly(void **state)
{
    (void)state;
    dev_random_t random = {12};
    dev_op_t op =
        draw_op(&(shape_t){DEV_F16, DEV_F16, DEV_F16, .m = 300, .n = 300, .k = 200}, &random);
    dev_operand_set(&op.in[DEV_IN_A], 3, 5, NAN);
    dev_operand_set(&op.in[DEV_IN_B], 7, 9, INFINITY);
    solve(&op);
    assert_true(quick_verdict(&op, &random).passed);
    assert_finds(&op, 4 * 300 + 100, 1, &random);
    assert_finds(&op, 200 * 300 + 100, 1, &random);
    free_op(&op);
}

static void tells_the_memory_that_it_needs(void **state)
{
    (void)state;
    const int64_t k = INT64_C(1) << 30;
    const dev_operand_t row = {.layout = LAYOUT(DEV_MXFP4, 1, k)};
    dev_op_t dot = checked((dev_op_t){.code = DEV_OP_MATMUL,
                                      .out.layout = LAYOUT(DEV_F32, 1, 1),
                                      .in = {row, row},
                                      .params = {{false}, {true}}});
    assert_int_equal(dev_verify_quickly_bytes(&dot), 2 * (1 + k) * sizeof(double));
    dev_op_t decode = checked(
        (dev_op_t){.code = DEV_OP_DEQUANTIZE, .out.layout = LAYOUT(DEV_F32, 1, k), .in = {row}});
    assert_int_equal(dev_verify_quickly_bytes(&decode), k * sizeof(float));
}

#define SHAPE(name, ...)                                                                           \
    {                                                                                              \
        "finds_each_fault_in_" name, finds_each_fault, NULL, NULL, &(shape_t)                      \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        SHAPE("bf16", DEV_BF16, DEV_BF16, DEV_BF16, 131, 133, 1027, false, true, .trials = 30),
        SHAPE("large_bf16", DEV_BF16, DEV_BF16, DEV_BF16, 2100, 2050, 4096, false, true,
              .trials = 2),
        SHAPE("decoding", DEV_BF16, DEV_MXFP4, DEV_BF16, 1, 2051, 8192, false, true, .trials = 3),
        SHAPE("batched_f32", DEV_F32, DEV_F32, DEV_F32, 37, 1030, 151, true, false, 3,
              .trials = 10),
        SHAPE("groups", DEV_BF16, DEV_MXFP8, DEV_BF16, 170, 201, 500, false, true, 5, true, 10),
        SHAPE("int8", DEV_INT8, DEV_INT8, DEV_INT32, 130, 131, 500, false, false, 2, .trials = 10),
        SHAPE("qint4", DEV_BF16, DEV_QINT4, DEV_BF16, 131, 133, 1027, false, true, .trials = 3),
        SHAPE("ordered_groups", DEV_F16, dev_dtype_from_name("qint4_g128_zp_f16_ordered"), DEV_F16,
              170, 201, 500, false, true, 5, true, 3),
        cmocka_unit_test(finds_a_weight_that_was_misread),
        cmocka_unit_test(non_finite_inputs_are_judged_fairly),
        cmocka_unit_test(tells_the_memory_that_it_needs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
