/* Fills a dispatcher's set of kernels. Each is turned on only by its check on the device.
 * $DEVD_KERNELS_OFF lists patterns, with commas between, for the names of any to leave off. */
#ifndef DEV_SERVER_GPU_LOADER_H
#define DEV_SERVER_GPU_LOADER_H

#include "server/backends/gpu/dispatch.h"

typedef struct gpu_loader gpu_loader_t;

/* Loads the bundles that fit the device, and the vendor's BLAS. It fails if there is no such
 * bundle, or if no kernel passes. The set is usable until gpu_loader_destroy(). `status` is as for
 * gpu_check_kernel(). */
dev_status_t gpu_loader_create(gpu_dispatcher_t *dispatcher, int ordinal, const char *kernel_dir,
                               dev_gpu_status_t *status, gpu_loader_t **out_loader,
                               dev_error_t *err);
void gpu_loader_destroy(gpu_loader_t **loader);

/* As dev_session_add_kernels(). */
dev_status_t gpu_loader_add(gpu_loader_t *loader, const void *bytes, size_t size, dev_error_t *err);

#endif
