/* One open device, as every file of the back end sees it. */
#ifndef DEV_SERVER_ASCEND_NPU_H
#define DEV_SERVER_ASCEND_NPU_H

#include "server/backends/ascend/array.h"
#include "server/backends/backend.h"
#include "server/backends/common/memory.h"

typedef struct {
    const acl_t *acl;
    gpu_runtime_t runtime;
    gpu_memory_t *tensors; /* allocate with npu_alloc(), which can make room */
    struct npu_memory *memory;
    struct npu_tables *tables;
    struct route_record *records;
    backend_kernel_t kernels[BACKEND_MAX_KERNELS];
    size_t kernel_count;

    const struct route *route; /* the one that is running */
    const dev_op_t *op;        /* the one being queued */
    const dev_op_t *host;      /* the same, with its counts and indices checked and on the host */

    /* The first failure of the op being queued. Once it is set, each call that takes an npu_t and
     * no dev_error_t does nothing, so a chain of operators is written as a formula and checked
     * once, at its end. */
    dev_error_t error;
} npu_t;

static inline bool npu_failed(const npu_t *npu)
{
    return npu->error.status != DEV_OK;
}

/* Waits for the compute stream. */
static inline dev_status_t npu_drain(const npu_t *npu, dev_error_t *err)
{
    return gpu_require(&npu->runtime, npu->runtime.call.stream_wait(npu->runtime.compute),
                       "finish the queued work", err);
}

#endif
