/* Which of its device's kernels a session's matmuls run, and the commands that change that. */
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

/* Sets a matmul's `kernel_wanted` and `insist`, from the session's choice or the tuned winners. */
void kernels_choose(device_t *device, kernel_choice_t *choice, backend_job_t *job);

/* The work of dev_session_use_kernel(), dev_session_keep_kernel() and dev_session_add_kernels().
 * No job in flight uses `bundle`. */
dev_status_t kernels_use(const device_t *device, kernel_choice_t *choice, int64_t number,
                         dev_error_t *err);
dev_status_t kernels_keep(device_t *device, const kernel_choice_t *choice, dev_error_t *err);
dev_status_t kernels_add(device_t *device, const tensor_t *bundle, dev_error_t *err);

#endif
