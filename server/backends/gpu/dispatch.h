/* The kernels that a GPU has, the choice among them, and their launch. */
#ifndef DEV_SERVER_GPU_DISPATCH_H
#define DEV_SERVER_GPU_DISPATCH_H

#include "kernels/gpu/host/choice.h"
#include "kernels/gpu/host/ops.h"
#include "server/backends/backend.h"
#include "server/backends/common/memory.h"

/* The vendor's BLAS counts as a kernel for each float type, and those come first. */
#define GPU_BLAS_KERNELS 3
#define GPU_MAX_KERNELS  (GPU_BLAS_KERNELS + DEV_GPU_MAX_VARIANTS)
_Static_assert(GPU_MAX_KERNELS <= BACKEND_MAX_KERNELS, "the status page lists every kernel");

typedef struct {
    const dev_gpu_variant_t *variant; /* for BLAS it has no code */
    gpu_function_t functions[DEV_GPU_MAX_SYMBOLS];
    bool on, sent;
} gpu_kernel_t;

/* Both arrays have the BLAS kernels, then the variants of `choice`. */
typedef struct {
    dev_gpu_choice_t choice;
    gpu_kernel_t kernels[GPU_MAX_KERNELS];
    backend_kernel_t listed[GPU_MAX_KERNELS];
} gpu_kernel_set_t;

typedef struct {
    const gpu_runtime_t *runtime;
    gpu_memory_t *memory;
    void *scratch; /* as large as any op has asked for; the ops of one stream share it */
    size_t scratch_size;
    void *blas; /* its handle, or NULL */
    bool blas_has_refused;
    gpu_kernel_set_t set;
} gpu_dispatcher_t;

/* What the vendor's BLAS is asked to do in one type. It has no name. */
dev_gpu_variant_t gpu_blas_variant(dev_dtype_t dtype);

/* Refuses an op that none of the kernels that are on can run. */
dev_status_t gpu_find_kernel(const gpu_kernel_set_t *set, const dev_op_t *op, dev_error_t *err);

/* As a back end's `choose`. */
size_t gpu_choose_kernel(const gpu_kernel_set_t *set, const backend_job_t *job);

/* Queues the job on the kernel that it wants, else the best, and names that in it. `record` is in
 * pinned memory, and is for dev_gpu_status_check() once the job has finished. */
dev_status_t gpu_dispatch(gpu_dispatcher_t *dispatcher, backend_job_t *job,
                          dev_gpu_status_t *record, dev_error_t *err);

/* The known-answer check of all that a kernel claims. The kernel need be neither on nor in the set.
 * It waits for the compute stream. */
dev_status_t gpu_check_kernel(gpu_dispatcher_t *dispatcher, const gpu_kernel_t *kernel,
                              dev_gpu_status_t *record, dev_error_t *err);

#endif
