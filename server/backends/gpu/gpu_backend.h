/* All of a GPU back end but its vendor's calls. A back end is its own `probe`, an `open` that calls
 * gpu_open(), and GPU_CALLS. */
#ifndef DEV_SERVER_GPU_BACKEND_H
#define DEV_SERVER_GPU_BACKEND_H

#include "server/backends/common/memory.h"
#include "server/backends/gpu/bundles.h"

dev_status_t gpu_open(const gpu_vendor_t *vendor, int ordinal, const backend_options_t *options,
                      backend_device_t **out_device, dev_error_t *err);

void gpu_close(backend_device_t *base);
dev_status_t gpu_fits(const backend_device_t *base, const dev_op_t *op, dev_error_t *err);
size_t gpu_choose(const backend_device_t *base, const backend_job_t *job);
dev_status_t gpu_add_kernels(backend_device_t *base, const void *bytes, size_t size,
                             dev_error_t *err);

#define GPU_CALLS                                                                                  \
    .close = gpu_close, .alloc = gpu_memory_alloc, .free = gpu_memory_free,                        \
    .upload = gpu_memory_upload, .download = gpu_memory_download, .fits = gpu_fits,                \
    .choose = gpu_choose, JOB_RING_CALLS, .prefetch = gpu_memory_prefetch,                         \
    .add_kernels = gpu_add_kernels, .list_kernels = gpu_list_kernels

#endif
