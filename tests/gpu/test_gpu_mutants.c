/* The emulator catches the faults that it exists to catch. CMakeLists.txt puts each into a copy of
 * the tiled kernel, and every op here is first shown to be right on the sound one. */
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/rig.h"
#include "tests/kernels/op_builder.h"

#define ARCH "gfx936"

typedef enum { RIGHT, WRONG, BAD_COUNTS, FAULT, STRAY_ACCESS } outcome_t;

static const rig_matmul_t ragged = {DEV_BF16, DEV_BF16, DEV_F32, 0,
                                    21,       37,       200,     .transpose_b = true};

/* In a child, which a stray access kills. */
static outcome_t outcome_of(const char *symbol, const char *arch, rig_matmul_t shape)
{
    dev_gpu_bundle_t *bundle = rig_bundle(ARCH);
    dev_gpu_variant_t variant = *rig_variant(bundle, "mmac_bf16_32x64");
    snprintf(variant.symbols[0].text, sizeof variant.symbols[0].text, "%s", symbol);
    dev_gpu_bundle_destroy(&bundle);
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        signal(SIGSEGV, SIG_DFL);
        dev_op_t op = rig_matmul(shape, 1);
        dev_error_t err;
        dev_status_t status = rig_run(&op, arch, &variant, false, &err);
        if (status != DEV_OK)
            _exit(100 + (status == DEV_ERR_RANGE ? BAD_COUNTS : FAULT));
        _exit(100 + (verdict_on(&op).passed ? RIGHT : WRONG));
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV)
        return STRAY_ACCESS;
    return (outcome_t)(WEXITSTATUS(status) - 100);
}

static void expect_caught(const char *symbol, rig_matmul_t shape, outcome_t sound,
                          outcome_t mutated)
{
    assert_int_equal(outcome_of("dev_mmac_bf16_32x64", ARCH, shape), sound);
    assert_int_equal(outcome_of(symbol, ARCH, shape), mutated);
}

static void a_removed_barrier_gives_a_wrong_result(void **state)
{
    (void)state;
    expect_caught("dev_no_barrier_after_staging", ragged, RIGHT, WRONG);
    expect_caught("dev_no_barrier_before_staging", ragged, RIGHT, WRONG);
}

static void a_removed_bounds_check_is_trapped(void **state)
{
    (void)state;
    expect_caught("dev_no_check_of_stores", ragged, RIGHT, STRAY_ACCESS);
    expect_caught("dev_no_check_of_loads", ragged, RIGHT, STRAY_ACCESS);
    rig_matmul_t grouped = ragged;
    grouped.entries = 2;
    grouped.counts = (const int64_t[]){20, 9};
    expect_caught("dev_no_check_of_counts", grouped, BAD_COUNTS, STRAY_ACCESS);
}

static void a_misaligned_vector_is_a_fault(void **state)
{
    (void)state;
    expect_caught("dev_no_check_of_alignment", ragged, RIGHT, FAULT);
}

static void the_other_makers_layout_gives_a_wrong_result(void **state)
{
    (void)state;
    expect_caught("dev_amd_layout_on_hygon", ragged, RIGHT, WRONG);
}

static void an_instruction_that_the_architecture_lacks_is_a_fault(void **state)
{
    (void)state;
    assert_int_equal(outcome_of("dev_mmac_bf16_32x64", "gfx906", ragged), FAULT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_removed_barrier_gives_a_wrong_result),
        cmocka_unit_test(a_removed_bounds_check_is_trapped),
        cmocka_unit_test(a_misaligned_vector_is_a_fault),
        cmocka_unit_test(the_other_makers_layout_gives_a_wrong_result),
        cmocka_unit_test(an_instruction_that_the_architecture_lacks_is_a_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
