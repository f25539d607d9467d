/* The memory of a GPU or an NPU, and the copies to and from it.
 *
 * Bytes pass through pinned buffers, on a stream for each direction, so that a copy overlaps both
 * the kernels and the network. An upload returns once its bytes are staged. A download can be
 * started ahead of the call that takes it. The contracts are those of backend_t's calls. */
#ifndef DEV_SERVER_BACKENDS_COMMON_MEMORY_H
#define DEV_SERVER_BACKENDS_COMMON_MEMORY_H

#include "proto/ops/op.h"
#include "server/backends/common/runtime.h"

typedef struct gpu_memory gpu_memory_t;

/* Borrows the runtime until gpu_memory_destroy(). */
dev_status_t gpu_memory_create(const gpu_runtime_t *runtime, gpu_memory_t **out_memory,
                               dev_error_t *err);
void gpu_memory_destroy(gpu_memory_t **memory);

dev_status_t gpu_memory_alloc(gpu_memory_t *memory, size_t size, void **out_address,
                              dev_error_t *err);
void gpu_memory_free(gpu_memory_t *memory, void *address);

/* Gives the cached memory back to the runtime. */
void gpu_memory_trim(gpu_memory_t *memory);

/* Splits what is free now into the sessions' budget and a reserve, which the cache keeps out of. */
dev_status_t gpu_memory_set_budget(gpu_memory_t *memory, uint64_t *out_budget, dev_error_t *err);

/* Both take any size. */
dev_status_t gpu_memory_upload(gpu_memory_t *memory, void *address, const void *host, size_t size,
                               dev_error_t *err);
dev_status_t gpu_memory_download(gpu_memory_t *memory, void *host, const void *address, size_t size,
                                 dev_error_t *err);
dev_status_t gpu_memory_prefetch(gpu_memory_t *memory, const void *address, size_t size,
                                 dev_error_t *err);

/* Comes before every op on the compute stream, which it puts after all uploads and zeroing. */
dev_status_t gpu_memory_prepare(gpu_memory_t *memory, const dev_op_t *op, dev_error_t *err);

#endif
