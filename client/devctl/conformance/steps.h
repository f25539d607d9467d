/* One run of one case, in a session of its own, and the steps that cases are made of. */
#ifndef DEVCTL_CONFORMANCE_STEPS_H
#define DEVCTL_CONFORMANCE_STEPS_H

#include "client/devctl/cli/command.h"
#include "client/devctl/conformance/case.h"
#include "client/devctl/conformance/result.h"
#include "client/devctl/job/remote.h"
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

    /* What the steps have made, which lasts until the case ends. */
    ctl_mirror_t owned[CTL_MAX_TEST_TENSORS];
    size_t owned_count;
};

/* Runs the case, and then checks that the device still works. A NULL case is that check alone.
 * `options->timeout_ms` is the time for both. */
ctl_result_t ctl_test_run(const ctl_test_case_t *entry, const dev_connect_options_t *options,
                          uint64_t seed);

/* ---- Steps. Each fails with CTL_ERR_WRONG if the device misbehaves. ---------------------------
 */

/* Zeros on the host alone; zeros on both sides; the same random values on both sides. */
dev_status_t ctl_test_host(ctl_test_t *test, dev_layout_t layout, dev_operand_t *out_host,
                           dev_error_t *err);
dev_status_t ctl_test_zeros(ctl_test_t *test, dev_layout_t layout, ctl_mirror_t *out_mirror,
                            dev_error_t *err);
dev_status_t ctl_test_random(ctl_test_t *test, dev_layout_t layout, ctl_mirror_t *out_mirror,
                             dev_error_t *err);

/* A view of some rows, with a copy of those rows of the host's side. */
dev_status_t ctl_test_rows(ctl_test_t *test, const ctl_mirror_t *base, int64_t first, int64_t count,
                           ctl_mirror_t *out_view, dev_error_t *err);

/* Copies `count` rows, with their scales, between host operands whose rows are alike. */
void ctl_copy_rows(const dev_operand_t *to, int64_t to_row, const dev_operand_t *from,
                   int64_t from_row, int64_t count);

/* The whole tensor reads as the host's side. `what` names it in the message. */
dev_status_t ctl_test_expect(ctl_test_t *test, const ctl_mirror_t *mirror, const char *what,
                             dev_error_t *err);

dev_status_t ctl_expect_bytes(const void *found, const void *expected, size_t size,
                              const char *what, dev_error_t *err);

/* A library call, just made, returned `wanted`. A lost device, a timeout and "unsupported" pass
 * through as themselves. */
dev_status_t ctl_expect_status(dev_status_t found, dev_status_t wanted, const char *what,
                               dev_error_t *err);

/* Verifies an op whose operands are on the host, as dev_verify_change() does. */
dev_status_t ctl_test_compare(ctl_test_t *test, const dev_op_t *before, const dev_op_t *after,
                              dev_error_t *err);

/* Reads the result of a checked op on host memory from `out`, and verifies it by the reference. */
dev_status_t ctl_test_verify(ctl_test_t *test, const dev_op_t *op, dev_tensor_t out,
                             dev_error_t *err);

/* The same for y = x × weightsᵀ. It overwrites the host's side of `y`. */
dev_status_t ctl_test_verify_linear(ctl_test_t *test, const dev_operand_t *x,
                                    const dev_operand_t *weights, const ctl_mirror_t *y,
                                    dev_error_t *err);

/* The script of a case that has none. It is in cases_ops.c. */
dev_status_t ctl_test_op(ctl_test_t *test, dev_error_t *err);

#endif
