/* The memory of a GPU or an NPU, and the copies to and from it.
 *
 * Bytes pass through pinned buffers, on a stream for each direction, so that a copy overlaps both
 * the kernels and the network. An upload returns once its bytes are staged. A download can be
 * started ahead of the call that takes it. The contracts are those of backend_t's calls. */
#ifndef DEV_SERVER_BACKENDS_COMMON_MEMORY_H
#define DEV_SERVER_BACKENDS_COMMON_MEMORY_H

#include "server/backends/common/job_ring.h"

/* After job_ring_open(). Closing accepts an open that failed or never came. */
dev_status_t gpu_memory_open(job_ring_t *ring, dev_error_t *err);
void gpu_memory_close(job_ring_t *ring);

dev_status_t gpu_memory_alloc(backend_device_t *device, size_t size, void **out_address,
                              dev_error_t *err);
/* It does not read `size`. */
void gpu_memory_free(backend_device_t *device, void *address, size_t size);

/* Gives the cached memory back to the runtime. */
void gpu_memory_trim(backend_device_t *device);

/* Splits what is free now into the sessions' budget and a reserve, which the cache keeps out of. */
dev_status_t gpu_memory_set_budget(backend_device_t *device, uint64_t *out_budget,
                                   dev_error_t *err);

/* Both take any size. */
dev_status_t gpu_memory_upload(backend_device_t *device, void *address, const void *host,
                               size_t size, dev_error_t *err);
dev_status_t gpu_memory_download(backend_device_t *device, void *host, const void *address,
                                 size_t size, dev_error_t *err);
dev_status_t gpu_memory_prefetch(backend_device_t *device, const void *address, size_t size,
                                 dev_error_t *err);

/* Comes before every op on the compute stream, which it puts after all uploads and zeroing. */
dev_status_t gpu_memory_prepare(backend_device_t *device, const dev_op_t *op, dev_error_t *err);

#endif
