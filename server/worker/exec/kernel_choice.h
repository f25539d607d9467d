/* Which of its device's kernels a session's matmuls run. */
#ifndef DEV_SERVER_WORKER_EXEC_KERNEL_CHOICE_H
#define DEV_SERVER_WORKER_EXEC_KERNEL_CHOICE_H

#include "server/worker/memory/storage.h"

/* A session's. It starts as zeros. */
typedef struct {
    size_t number;         /* the kernel that it insists on, or 0 */
    tuning_shape_t latest; /* its latest matmul */
} kernel_choice_t;

/* Copies the device's list of kernels to the status page. */
void kernels_publish(const device_t *device);

/* The kernel for one op, and what that was decided from. */
typedef struct {
    size_t kernel;    /* as a job has it */
    size_t insisted;  /* the session's `number` */
    uint64_t version; /* the tuning's */
} kernel_plan_t;

/* Asks the tuned winners, and then the back end. */
kernel_plan_t kernels_plan(device_t *device, const kernel_choice_t *choice, backend_job_t *job);

/* Sets a job's kernel. A `plan` that is not NULL gives it, and is made again if it is stale. */
void kernels_choose(device_t *device, kernel_choice_t *choice, kernel_plan_t *plan,
                    backend_job_t *job);

#endif
