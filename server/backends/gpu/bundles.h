/* Finds the kernel bundles of one back end: the embedded ones, then a folder's in order of name. */
#ifndef DEV_SERVER_GPU_BUNDLES_H
#define DEV_SERVER_GPU_BUNDLES_H

#include "kernels/gpu/host/bundle.h"
#include "server/backends/backend.h"

#define GPU_EMBEDDED "embedded"

/* May take *bundle over, and then sets it to NULL. `origin` is GPU_EMBEDDED or the file's name. A
 * failure ends the search. */
typedef dev_status_t gpu_bundle_visit_t(void *context, dev_gpu_bundle_t **bundle,
                                        const char *origin, dev_error_t *err);

/* A file that is no bundle is logged and passed over. */
dev_status_t gpu_bundles_visit(const char *kind, const char *folder, gpu_bundle_visit_t *visit,
                               void *context, dev_error_t *err);

/* dev_gpu_bundle_check_version(), for a file of that folder. */
dev_status_t gpu_bundle_require_current(const dev_gpu_bundle_t *bundle, const char *folder,
                                        dev_error_t *err);

backend_kernel_t gpu_variant_describe(const dev_gpu_variant_t *variant, const char *arch,
                                      const char *origin);

/* backend_t's list_kernels. A bundle of another version is listed as one kernel that is off. */
void gpu_list_kernels(const char *kind, const char *kernel_dir, backend_visit_t *visit,
                      void *context);

#endif
