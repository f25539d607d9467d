/* Runs a kernel on the device, on a few small ops, and judges it against the reference. */
#ifndef DEV_SERVER_GPU_KNOWN_ANSWER_H
#define DEV_SERVER_GPU_KNOWN_ANSWER_H

#include "server/backends/gpu/dispatch.h"

/* Each op, type and option that the kernel claims comes up at least once, in whole tiles or in
 * ragged ones, and so does a count or an index that it must report. It waits for the compute
 * stream. `status` is a record in pinned memory that nothing else uses. */
dev_status_t gpu_known_answer_check(gpu_dispatcher_t *dispatcher, const gpu_kernel_t *kernel,
                                    dev_gpu_status_t *status, dev_error_t *err);

#endif
