/* The variants that one device has, from all its bundles, and the order in which to try them. */
#ifndef DEV_KERNELS_GPU_HOST_VARIANTS_H
#define DEV_KERNELS_GPU_HOST_VARIANTS_H

#include "kernels/gpu/host/bundle.h"

#define DEV_GPU_MAX_BUNDLES 32

/* All zeros is an empty catalog. A variant keeps its index, so the caller can keep state by it. */
typedef struct {
    size_t count;
    const dev_gpu_variant_t *variants[DEV_GPU_MAX_VARIANTS];
    size_t bundle_count;
    const dev_gpu_bundle_t *bundles[DEV_GPU_MAX_BUNDLES];
} dev_gpu_variants_t;

/* Borrows the bundle for as long as the catalog is used. A variant takes the index of an earlier
 * one of its name. A failure changes nothing. */
dev_status_t dev_gpu_variants_add(dev_gpu_variants_t *catalog, const dev_gpu_bundle_t *bundle,
                                  dev_error_t *err);

/* The index of that variant, or -1. */
int dev_gpu_variants_find(const dev_gpu_variants_t *catalog, const char *name);

typedef struct {
    size_t count;
    uint8_t indices[DEV_GPU_MAX_VARIANTS];
} dev_gpu_candidates_t;

/* Every variant that can run a checked op, best first:
 *   1. those that `tuned` prefers, if it is not NULL;
 *   2. from the latest bundle to the first, those that its table prefers, or all of its variants if
 *      it has no table;
 *   3. the portable ones, and then the rest. */
void dev_gpu_variants_candidates(const dev_gpu_variants_t *catalog, const dev_gpu_tuning_t *tuned,
                                 const dev_op_t *op, dev_gpu_candidates_t *out_candidates);

#endif
