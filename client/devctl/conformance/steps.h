/* One run of one case, in a session of its own, and the steps that cases are made of. */
#ifndef DEVCTL_CONFORMANCE_STEPS_H
#define DEVCTL_CONFORMANCE_STEPS_H

#include <setjmp.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/conformance/case.h"
#include "client/devctl/job/job.h"
#include "kernels/reference/host.h"

#define CTL_MAX_TEST_TENSORS 48

/* A tensor on the device, and what it should hold. */
typedef struct {
    dev_tensor_t tensor;
    dev_operand_t host;
} ctl_mirror_t;

struct ctl_test {
    const ctl_test_case_t *entry;
    const dev_connect_options_t *options;
    dev_session_t *session;
    dev_random_t random;
    ctl_result_t *result;

    dev_error_t err;
    dev_text_t stage; /* goes before the message of a failure */
    jmp_buf on_failure;
    dev_tensor_t tensors[CTL_MAX_TEST_TENSORS]; /* that the steps have made */
    size_t tensor_count;
};

/* Runs the case, and then checks that the device still works. A NULL case is that check alone.
 * `options->timeout_ms` is the time for both. It frees no host memory, so the process should then
 * end. */
ctl_result_t ctl_test_run(const ctl_test_case_t *entry, const dev_connect_options_t *options,
                          uint64_t seed);

/* ---- Steps. One that fails ends the case, and does not return. ---- */

_Noreturn void ctl_test_fail(ctl_test_t *test, const char *format, ...) DEV_PRINTF(2, 3);

/* Each takes a status that must be DEV_OK: a library call's; or one whose error is in test->err. */
void ctl_must(ctl_test_t *test, dev_status_t status);
void ctl_step(ctl_test_t *test, dev_status_t status);

/* Zeros on the host alone; zeros on both sides; the same random values on both sides. */
dev_operand_t ctl_test_host(ctl_test_t *test, dev_layout_t layout);
ctl_mirror_t ctl_test_zeros(ctl_test_t *test, dev_layout_t layout);
ctl_mirror_t ctl_test_random(ctl_test_t *test, dev_layout_t layout);

/* A view of some rows, with a copy of those rows of the host's side. */
ctl_mirror_t ctl_test_rows(ctl_test_t *test, const ctl_mirror_t *base, int64_t first,
                           int64_t count);

/* Copies `count` rows, with their scales, between host operands whose rows are alike. */
void ctl_copy_rows(const dev_operand_t *to, int64_t to_row, const dev_operand_t *from,
                   int64_t from_row, int64_t count);

void ctl_test_write(ctl_test_t *test, dev_tensor_t tensor, const dev_operand_t *host);
void ctl_test_read(ctl_test_t *test, dev_tensor_t tensor, const dev_operand_t *host);

/* The whole tensor reads as the host's side. `what` names it in the message. */
void ctl_test_expect(ctl_test_t *test, const ctl_mirror_t *mirror, const char *what);
void ctl_expect_bytes(ctl_test_t *test, const void *found, const void *expected, size_t size,
                      const char *what);

/* A library call, just made, returned `wanted`. A lost device, a timeout and "unsupported" end the
 * case as themselves. */
void ctl_expect_status(ctl_test_t *test, dev_status_t found, dev_status_t wanted, const char *what);

/* Verifies an op whose operands are on the host, as dev_verify_change() does. */
void ctl_test_compare(ctl_test_t *test, const dev_op_t *before, const dev_op_t *after);

/* Reads the result of a checked op on host memory from `out`, and verifies it. */
void ctl_test_verify(ctl_test_t *test, const dev_op_t *op, dev_tensor_t out);

/* The same for y = x × weightsᵀ. It overwrites the host's side of `y`. */
void ctl_test_verify_linear(ctl_test_t *test, const dev_operand_t *x, const dev_operand_t *weights,
                            const ctl_mirror_t *y);

/* The script of a case that has none. It is in cases_ops.c. */
void ctl_test_op(ctl_test_t *test);

#endif
