/* Runs the reference's ops on a device, through the public API. A job is one op on seeded data,
 * with each operand both on the host and on the device, so that its result can be verified here. */
#ifndef DEVCTL_JOB_JOB_H
#define DEVCTL_JOB_JOB_H

#include "client/devctl/cli/target.h"
#include "kernels/reference/example.h"
#include "kernels/reference/host.h"
#include "kernels/reference/verify.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the name */
#define FOR_EACH_OPERAND(i, op)                                                                    \
    for (unsigned i = 0; (i) < DEV_MAX_OPERANDS; (i)++)                                            \
        if ((op)->operands[i].layout.dtype)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The device's side of an op's operands. An absent input is "no tensor". */
typedef union {
    dev_tensor_t operands[DEV_MAX_OPERANDS];
    struct {
        dev_tensor_t out, in[DEV_MAX_INPUTS];
    };
} ctl_tensors_t;

/* Queues a checked op. Its operands are not read. */
dev_status_t ctl_remote_queue(dev_session_t *session, const dev_op_t *op,
                              const ctl_tensors_t *tensors, dev_error_t *err);

/* Move all the bytes of a host operand, to or from a tensor of its dev_operand_storage(). */
dev_status_t ctl_remote_write(dev_session_t *session, dev_tensor_t tensor,
                              const dev_operand_t *operand, dev_error_t *err);
dev_status_t ctl_remote_read(dev_session_t *session, dev_tensor_t tensor,
                             const dev_operand_t *operand, dev_error_t *err);

typedef struct {
    dev_session_t *session;
    dev_op_t op; /* on the host */
    ctl_tensors_t tensors;
    dev_tensor_t bases[DEV_MAX_OPERANDS]; /* the same, but for the strided ones */
    uint64_t seed;
} ctl_job_t;

/* Makes an example of a variant, as example.h describes. One that fails its checks is bad usage,
 * found before connecting; one that does not fit is refused before any large allocation. The caller
 * ends the job with ctl_job_close(), also after a failure. */
dev_status_t ctl_job_open(ctl_job_t *job, ctl_target_t *target, const dev_op_t *variant,
                          dev_example_size_t size, uint64_t seed, dev_error_t *err);
void ctl_job_close(ctl_job_t *job);

/* Overwrites the device's output with ones (NaN in a float), so that no earlier result can pass. */
dev_status_t ctl_job_poison(ctl_job_t *job, dev_error_t *err);

/* Reads the device's outputs and verifies them. An update runs once more for that, from its first
 * state. So does a matmul that needs a thinned example, and it must pass both times. */
dev_status_t ctl_job_verify(ctl_job_t *job, dev_verdict_t *out_verdict, dev_error_t *err);

/* The bytes of all the operands. */
uint64_t ctl_op_bytes(const dev_op_t *op);

/* The most that this host needs to verify a checked op, with its operands. */
uint64_t ctl_verify_bytes(const dev_op_t *op);

#endif
