/* Tensors past 4 GiB, and grids past one dimension. The tensors are address space with only their
 * last rows filled in, and only the last blocks of a launch are run. */
#include <sys/mman.h>

#include "tests/gpu/rig.h"
#include "tests/kernels/op_builder.h"

#define ARCH    "gfx942"
#define ROWS    ((INT64_C(1) << 28) + 3) /* even the bytes of MXFP4 pass 2^32 */
#define COLUMNS 32
#define TAIL    3 /* rows that are checked */

static dev_gpu_bundle_t *bundle;
static dev_random_t draws;

static int open_bundle(void **state)
{
    (void)state;
    bundle = rig_bundle(ARCH);
    return 0;
}

static int close_bundle(void **state)
{
    (void)state;
    dev_gpu_bundle_destroy(&bundle);
    return 0;
}

/* `size` bytes that end in a copy of `tail`. Only the last 16 MiB can be touched, or cost memory.
 */
static void *reserve(size_t size, const void *tail, size_t tail_size)
{
    if (size == 0)
        return NULL;
    char *bytes = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(bytes != MAP_FAILED);
    size_t unit = (size_t)8 << 20, from = (DEV_MAX(size / unit, 1) - 1) * unit;
    assert_int_equal(mprotect(bytes + from, size - from, PROT_READ | PROT_WRITE), 0);
    memcpy(bytes + size - tail_size, tail, tail_size);
    return bytes;
}

/* `small`, as the end of a tensor whose first dimension is `length`. */
static dev_operand_t lengthen(const dev_operand_t *small, int64_t length)
{
    dev_operand_t large = *small;
    large.layout.shape[0] = length;
    large.data = reserve(dev_layout_data_bytes(&large.layout), small->data,
                         dev_layout_data_bytes(&small->layout));
    large.scales = reserve(dev_layout_scale_bytes(&large.layout), small->scales,
                           dev_layout_scale_bytes(&small->layout));
    return large;
}

static void release(const dev_operand_t *large)
{
    munmap(large->data, dev_layout_data_bytes(&large->layout));
    if (large->scales)
        munmap(large->scales, dev_layout_scale_bytes(&large->layout));
}

static void copy_end(void *to, size_t size, const void *from, size_t from_size)
{
    if (size > 0)
        memcpy(to, (const char *)from + from_size - size, size);
}

/* Runs `op` as the last rows of one whose first input and output have ROWS rows. */
static void expect_far_end_right(dev_op_t op, const dev_gpu_variant_t *variant)
{
    op = checked(op);
    dev_op_t large = op;
    large.out = lengthen(&op.out, ROWS);
    if (op.code != DEV_OP_FILL)
        large.in[0] = lengthen(&op.in[0], ROWS);
    large = checked(large);
    dev_error_t err;
    assert_succeeds(rig_launch_last(&large, ARCH, variant, TAIL, &err), err);
    const dev_layout_t *tail = &op.out.layout, *whole = &large.out.layout;
    copy_end(op.out.data, dev_layout_data_bytes(tail), large.out.data,
             dev_layout_data_bytes(whole));
    copy_end(op.out.scales, dev_layout_scale_bytes(tail), large.out.scales,
             dev_layout_scale_bytes(whole));
    dev_verdict_t verdict = verdict_on(&op);
    if (!verdict.passed)
        fail_msg("%s: %s", variant->name.text, verdict.text.text);
    release(&large.out);
    if (op.code != DEV_OP_FILL)
        release(&large.in[0]);
    free_op(&op);
}

static dev_operand_t tail_of(dev_dtype_t dtype, int64_t columns)
{
    return random_operand(LAYOUT(dtype, TAIL, columns), &draws);
}

static void the_ops_on_rows(void **state)
{
    (void)state;
    static const struct {
        const char *variant;
        dev_opcode_t code;
        dev_dtype_t in, out;
    } cases[] = {
        {"copy", DEV_OP_COPY, DEV_MXFP8, DEV_MXFP8},
        {"cast", DEV_OP_CAST, DEV_F16, DEV_BF16},
        {"dequantize", DEV_OP_DEQUANTIZE, DEV_MXFP4, DEV_BF16},
        {"quantize_mx", DEV_OP_QUANTIZE, DEV_BF16, DEV_MXFP4},
        {"quantize_int8", DEV_OP_QUANTIZE, DEV_BF16, DEV_QINT8},
        {"activate", DEV_OP_ACTIVATE, DEV_BF16, DEV_F16},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++)
        expect_far_end_right((dev_op_t){cases[i].code, .out = tail_of(cases[i].out, COLUMNS),
                                        .in = {tail_of(cases[i].in, COLUMNS)}},
                             rig_variant(bundle, cases[i].variant));
    expect_far_end_right(
        (dev_op_t){DEV_OP_FILL, .out = tail_of(DEV_F16, COLUMNS), .params = {{.real = 3}}},
        rig_variant(bundle, "fill"));
}

static void rows_chosen_from_the_far_end(void **state)
{
    (void)state;
    for (int sum = 0; sum < 2; sum++) {
        dev_op_t op = {sum ? DEV_OP_SUM_ROWS : DEV_OP_GATHER_ROWS,
                       .out = tail_of(DEV_BF16, COLUMNS), .in = {tail_of(DEV_BF16, COLUMNS)}};
        op.in[DEV_IN_INDICES] =
            operand_of(sum ? LAYOUT(DEV_INT64, TAIL, 1) : LAYOUT(DEV_INT64, TAIL), VALUES(2, 0, 1));
        if (sum)
            op.in[DEV_IN_WEIGHTS] = tail_of(DEV_F32, 1);
        dev_op_t large = op = checked(op);
        int64_t indices[TAIL] = {ROWS - 1, ROWS - 3, ROWS - 2};
        large.in[DEV_IN_SOURCE] = lengthen(&op.in[DEV_IN_SOURCE], ROWS);
        large.in[DEV_IN_INDICES].data = indices;
        dev_error_t err;
        assert_succeeds(
            rig_launch(&large, ARCH, rig_variant(bundle, dev_op_def(op.code)->name), &err), err);
        assert_true(verdict_on(&op).passed);
        release(&large.in[DEV_IN_SOURCE]);
        free_op(&op);
    }
}

static const struct {
    const char *variant;
    rig_matmul_t shape;
} matmuls[] = {
    {"stream_nk_4x16", {DEV_MXFP8, DEV_MXFP4, DEV_BF16, .transpose_b = true}},
    {"stream_kn_4x64", {DEV_F16, DEV_F16, DEV_F16, .transpose_b = false}},
    {"fma_64x64", {DEV_BF16, DEV_BF16, DEV_BF16, .transpose_b = false}},
    {"mfma_bf16_32x64", {DEV_MXFP4, DEV_MXFP4, DEV_BF16, .transpose_b = true}},
    {"dot4_64x128", {DEV_QINT8, DEV_QINT8, DEV_BF16, .transpose_b = true}},
};

static void a_tall_matmul(void **state)
{
    (void)state;
    for (size_t i = 0; i < DEV_COUNT(matmuls); i++) {
        rig_matmul_t shape = matmuls[i].shape;
        shape.m = TAIL;
        shape.n = 16;
        shape.k = COLUMNS;
        expect_far_end_right(rig_matmul(shape, i), rig_variant(bundle, matmuls[i].variant));
    }
}

static void the_weights_of_the_last_of_the_most_groups(void **state)
{
    (void)state;
    static int32_t counts[DEV_MAX_GROUPS];
    counts[DEV_MAX_GROUPS - 1] = 1; /* as an initialiser, it takes clang-tidy minutes */
    for (size_t i = 0; i < DEV_COUNT(matmuls); i++) {
        rig_matmul_t shape = matmuls[i].shape;
        shape.m = shape.entries = 1;
        shape.n = 65;
        shape.k = 2048;
        shape.counts = (const int64_t[]){1};
        dev_op_t op = rig_matmul(shape, i), large = op;
        large.in[DEV_IN_B] = lengthen(&op.in[DEV_IN_B], DEV_MAX_GROUPS);
        large.in[DEV_IN_COUNTS] =
            (dev_operand_t){LAYOUT(DEV_INT32, DEV_MAX_GROUPS), .data = counts};
        large = checked(large);
        dev_error_t err;
        assert_succeeds(rig_launch(&large, ARCH, rig_variant(bundle, matmuls[i].variant), &err),
                        err);
        assert_true(verdict_on(&op).passed);
        release(&large.in[DEV_IN_B]);
        free_op(&op);
    }
}

static void more_blocks_than_a_grid_holds_are_refused(void **state)
{
    (void)state;
    dev_layout_t layout = LAYOUT(DEV_F16, INT64_C(1) << 40, 1);
    dev_op_t op = {DEV_OP_QUANTIZE, .out = {.layout = layout}, .in = {{.layout = layout}}};
    op.out.layout.dtype = DEV_QINT8;
    op = checked(op);
    dev_error_t err;
    assert_int_equal(rig_launch(&op, ARCH, rig_variant(bundle, "quantize_int8"), &err),
                     DEV_ERR_LIMIT);
    assert_contains(err.message, "needs 1099511627776 blocks");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_ops_on_rows),
        cmocka_unit_test(rows_chosen_from_the_far_end),
        cmocka_unit_test(a_tall_matmul),
        cmocka_unit_test(the_weights_of_the_last_of_the_most_groups),
        cmocka_unit_test(more_blocks_than_a_grid_holds_are_refused),
    };
    return cmocka_run_group_tests(tests, open_bundle, close_bundle);
}
