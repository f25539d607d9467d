/* Kernels' names, refusals and aborts. */
#include "kernels/cpu/pool.h"
#include "tests/kernels/matmul/check.h"

static void a_kernel_is_named_by_types_path_and_set(void **state)
{
    (void)state;
    static const struct {
        matmul_case_t spec;
        const char *name;
    } cases[] = {
        {{DEV_BF16, DEV_BF16, DEV_BF16, .m = 17, .n = 130, .k = 300}, "bf16_blocked_"},
        {{DEV_F32, DEV_F32, DEV_F32, .m = 2, .n = 200, .k = 256}, "f32_axpy_"},
        {{DEV_F32, DEV_F32, DEV_F32, .m = 20, .n = 32, .k = 8}, "f32_direct_"},
        {{DEV_F32, DEV_F32, DEV_F32, .m = 200, .n = 1, .k = 256}, "f32_dot_"},
        {{DEV_F32, DEV_QINT4, DEV_F32, .m = 1, .n = 32, .k = 256, .transpose_b = true},
         "f32_qint4_dot_"},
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

int test_interface(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kernel_is_named_by_types_path_and_set),
        cmocka_unit_test(bad_counts_leave_the_output_alone),
        cmocka_unit_test(an_abort_stops_between_the_entries_of_a_batch),
        cmocka_unit_test(an_unknown_set_is_refused_with_the_usable_ones),
    };
    return cmocka_run_group_tests_name("interface", tests, NULL, NULL);
}
