/* Picks a route for each op, and remembers how each has done on this device. */
#ifndef DEV_SERVER_ASCEND_DISPATCH_H
#define DEV_SERVER_ASCEND_DISPATCH_H

#include "server/backends/ascend/npu.h"

/* Lists the routes in npu->kernels. Those of one name are one kernel. */
void dispatch_open(npu_t *npu);
void dispatch_close(npu_t *npu);

/* Refuses an op if no route for it is installed. */
dev_status_t dispatch_fits(const npu_t *npu, const dev_op_t *op, dev_error_t *err);

/* Queues a job's op and names its kernel. `host` is the same op with its counts and indices checked
 * and on the host. `start` is recorded after any known-answer check. Some work may have been queued
 * even if it fails. */
dev_status_t dispatch_job(npu_t *npu, backend_job_t *job, const dev_op_t *host, gpu_event_t start,
                          dev_error_t *err);

#endif
