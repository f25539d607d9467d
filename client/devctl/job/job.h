/* One op on seeded data, with each operand both on the host and on the device, so that the device's
 * result can be verified here. */
#ifndef DEVCTL_JOB_JOB_H
#define DEVCTL_JOB_JOB_H

#include "client/devctl/job/remote.h"
#include "kernels/reference/example.h"
#include "kernels/reference/verify.h"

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

#endif
