/* The kernels that a GPU has, the choice among them, and their launch. */
#ifndef DEV_SERVER_GPU_DISPATCH_H
#define DEV_SERVER_GPU_DISPATCH_H

#include "kernels/gpu/host/plan.h"
#include "kernels/gpu/host/variants.h"
#include "server/backends/backend.h"
#include "server/backends/gpu/memory.h"

/* The vendor's BLAS counts as a kernel for each float type, and those come first. */
#define GPU_BLAS_KERNELS 3
#define GPU_MAX_KERNELS  (GPU_BLAS_KERNELS + DEV_GPU_MAX_VARIANTS)
_Static_assert(GPU_MAX_KERNELS <= BACKEND_MAX_KERNELS, "the status page lists every kernel");

typedef struct {
    const dev_gpu_variant_t *variant; /* for BLAS it has no code */
    gpu_function_t function, maxima_function;
    bool on, sent;
} gpu_kernel_t;

/* Both arrays have the BLAS kernels, then the catalog's. */
typedef struct {
    dev_gpu_variants_t catalog;
    gpu_kernel_t kernels[GPU_MAX_KERNELS];
    backend_kernel_t listed[GPU_MAX_KERNELS];
} gpu_kernel_set_t;

typedef struct {
    const gpu_runtime_t *runtime;
    gpu_memory_t *memory;
    void *scratch;
    void *blas; /* its handle, or NULL */
    bool blas_has_refused;
    gpu_kernel_set_t set;
} gpu_dispatcher_t;

/* One op on its way through the compute stream. */
typedef struct {
    dev_gpu_status_t *status; /* from the caller, in pinned memory */
    bool writes_status;
} gpu_status_slot_t;

/* What the vendor's BLAS is asked to do in one type. It has no name. */
dev_gpu_variant_t gpu_blas_variant(dev_dtype_t dtype);

/* Queues the job on the best kernel that is on, and names that in it. */
dev_status_t gpu_dispatch(gpu_dispatcher_t *dispatcher, backend_job_t *job,
                          gpu_status_slot_t *ticket, dev_error_t *err);

/* Queues an op on a kernel that serves it, which need be neither on nor in the set. */
dev_status_t gpu_launch(gpu_dispatcher_t *dispatcher, const gpu_kernel_t *kernel,
                        const dev_op_t *op, gpu_status_slot_t *ticket, dev_error_t *err);

/* What the op found in its counts or indices, once it has finished. */
dev_status_t gpu_status_slot_check(const gpu_status_slot_t *ticket, const dev_op_t *op,
                                   dev_error_t *err);

/* Refuses an op that none of the kernels that are on can run. */
dev_status_t gpu_find_kernel(const gpu_kernel_set_t *set, const dev_op_t *op, dev_error_t *err);

#endif
