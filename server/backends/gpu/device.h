/* One open GPU and its kernels, as the files of this folder see it. */
#ifndef DEV_SERVER_GPU_DEVICE_H
#define DEV_SERVER_GPU_DEVICE_H

#include "kernels/gpu/host/choice.h"
#include "kernels/gpu/host/ops.h"
#include "server/backends/gpu/gpu_backend.h"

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
    job_ring_t ring;
    gpu_runtime_t runtime;
    char name[32];             /* "hip:0" */
    dev_gpu_status_t *records; /* pinned: one for each slot, then one for the checks */
    void *scratch; /* as large as any op has asked for; the ops of one stream share it */
    size_t scratch_size;
    void *blas; /* its handle, or NULL */
    bool blas_has_refused;
    gpu_kernel_set_t set;

    /* The loader's own. */
    const char *kernel_dir; /* during gpu_load_kernels() */
    char other_archs[192];  /* of the bundles that do not fit */
    dev_gpu_variant_t blas_variants[GPU_BLAS_KERNELS];
    struct gpu_loaded *bundles, *sent;
    gpu_kernel_set_t unsent; /* the set as it is without `sent` */
} gpu_device_t;

/* Loads the bundles that fit the device, and the vendor's BLAS. It fails if there is no such
 * bundle, or if no kernel passes. The caller unloads them, also after a failure. */
dev_status_t gpu_load_kernels(gpu_device_t *device, const char *kernel_dir, dev_error_t *err);
void gpu_unload_kernels(gpu_device_t *device);

/* The ring's `launch`. It takes the kernel that the job wants, else the best, and names that in it.
 * The slot's record is for dev_gpu_status_check() once the job has finished. */
dev_status_t gpu_dispatch(backend_device_t *base, backend_job_t *job, size_t slot,
                          gpu_event_t start, dev_error_t *err);

/* The known-answer check of all that a kernel claims. The kernel need be neither on nor in the set.
 * It waits for the compute stream. */
dev_status_t gpu_check_kernel(gpu_device_t *device, const gpu_kernel_t *kernel, dev_error_t *err);

#endif
