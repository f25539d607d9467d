/* One op on seeded data, with each operand both on the host and on the device, so that the device's
 * result can be verified here. */
#ifndef DEVCTL_JOB_JOB_H
#define DEVCTL_JOB_JOB_H

#include "client/devctl/job/remote.h"
#include "kernels/reference/host.h"
#include "kernels/reference/verify.h"

typedef struct {
    dev_session_t *session;
    dev_op_t op; /* on the host */
    ctl_tensors_t tensors;
    uint64_t seed;
} ctl_job_t;

/* `op` has its code, layouts and parameters. An op that fails its checks is bad usage, found before
 * connecting; one that does not fit is refused before any large allocation. The inputs are signed
 * random values, uneven counts and valid indices. The caller ends the job with ctl_job_close(),
 * also after a failure. */
dev_status_t ctl_job_open(ctl_job_t *job, ctl_target_t *target, const dev_op_t *op, uint64_t seed,
                          dev_error_t *err);
void ctl_job_close(ctl_job_t *job);

/* Overwrites the device's output with ones (NaN in a float), so that no earlier result can pass. */
dev_status_t ctl_job_poison(ctl_job_t *job, dev_error_t *err);

/* Reads the device's output and verifies it. A matmul whose K is too long for the error bound to be
 * sharp runs once more, on sparse data, and must pass both times. */
dev_status_t ctl_job_verify(ctl_job_t *job, dev_verdict_t *out_verdict, dev_error_t *err);

/* The bytes of all the operands. */
uint64_t ctl_op_bytes(const dev_op_t *op);

/* Splits `total` into `count` sizes, a few large and many small, as a router's are. */
void ctl_draw_group_sizes(int64_t *sizes, int64_t count, int64_t total, dev_random_t *random);

#endif
