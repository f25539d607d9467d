/* Operands that outgrow the scratch, or 32 bits. */
#include "tests/kernels/matmul/check.h"

#ifdef FULL_SPEED
static void a_outgrows_the_shared_scratch(void **state)
{
    (void)state;
    const dev_dtype_t ordered = dev_dtype_from_name("qint4_g128_zp_f16_ordered");
    const matmul_case_t cases[] = {
        {DEV_MXFP8, DEV_MXFP4, DEV_F32, .m = 200, .n = 70, .k = 50001, .transpose_b = true},
        {DEV_F16, DEV_F16, DEV_F32, .m = 200, .n = 70, .k = 50001, .transpose_a = true},
        {DEV_F16, DEV_F16, DEV_F32, .m = 3, .n = 20, .k = 600001, .transpose_b = true},
        {DEV_F16, DEV_F16, DEV_F32, .m = 16, .n = 3, .k = 20001, .transpose_b = true, .batch = 30,
         .batched_b = true},
        {DEV_F16, DEV_F16, DEV_F32, DEV_F16, .m = 130, .n = 120, .k = 80001, .transpose_a = true},
        {DEV_F32, DEV_QINT4, DEV_F32, .m = 1, .n = 5, .k = 100001, .transpose_b = true},
        {DEV_F32, ordered, DEV_F32, .m = 70, .n = 5, .k = 40001, .transpose_b = true, .batch = 3,
         .batched_b = true},
        {DEV_QINT8_G32, ordered, DEV_F32, .m = 130, .n = 5, .k = 40001, .transpose_b = true},
        {DEV_INT8, DEV_INT8, DEV_INT32, .m = 1500, .n = 1100, .k = 40},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++) {
        dev_op_t op = matmul_case_build(&cases[i]);
        for (size_t t = 0; t < THREAD_COUNTS; t += 2) {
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
    dev_op_t op = matmul_case_build(
        &(matmul_case_t){DEV_F32, DEV_MXFP8, DEV_F32, 0, 1, N, K, .transpose_b = true});
    dev_operand_t *b = &op.in[DEV_IN_B];
    b->layout = LAYOUT(DEV_MXFP8, GROUPS, N, K);
    b->data = matmul_case_sparse(dev_layout_data_bytes(&b->layout));
    b->scales = matmul_case_sparse(dev_layout_scale_bytes(&b->layout));
    int32_t *counts = matmul_case_sparse(GROUPS * sizeof *counts);
    counts[GROUPS - 1] = 1;
    op.code = DEV_OP_GROUPED_MATMUL;
    op.in[DEV_IN_COUNTS] = (dev_operand_t){LAYOUT(DEV_INT32, GROUPS), .data = counts};
    dev_operand_set(&op.in[DEV_IN_A], 0, K - 1, 3);
    ((uint8_t *)b->data)[dev_layout_data_bytes(&b->layout) - 1] = 0x48;   /* 4 */
    ((uint8_t *)b->scales)[dev_layout_scale_bytes(&b->layout) - 1] = 128; /* 2 */
    op = checked(op);
    run(cpus[isa_end - 1][1], &op);
    assert_true(dev_operand_get(&op.out, 0, N - 1) == 24);
    matmul_cases_free();
}

int test_sizes(void)
{
    const struct CMUnitTest tests[] = {
#ifdef FULL_SPEED
        cmocka_unit_test(a_outgrows_the_shared_scratch),
        cmocka_unit_test(b_reaches_past_4_gib),
#endif
        cmocka_unit_test(a_group_lies_past_4_gib),
    };
    return cmocka_run_group_tests_name("sizes", tests, NULL, NULL);
}
