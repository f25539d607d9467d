/* The variants that one device has, from all its bundles, and the choice among them. */
#ifndef DEV_KERNELS_GPU_HOST_CHOICE_H
#define DEV_KERNELS_GPU_HOST_CHOICE_H

#include "kernels/gpu/host/bundle.h"

#define DEV_GPU_MAX_BUNDLES 32

/* It starts as zeros. A variant keeps its index, so the caller can keep state by it. */
typedef struct {
    size_t count;
    const dev_gpu_variant_t *variants[DEV_GPU_MAX_VARIANTS];
    bool off[DEV_GPU_MAX_VARIANTS];
    size_t bundle_count;
    const dev_gpu_bundle_t *bundles[DEV_GPU_MAX_BUNDLES];
} dev_gpu_choice_t;

/* Borrows the bundle for as long as `choice` is used. A variant takes the index of an earlier
 * one of its name. A failure changes nothing. */
dev_status_t dev_gpu_choice_add(dev_gpu_choice_t *choice, const dev_gpu_bundle_t *bundle,
                                dev_error_t *err);

/* The index of that variant, or -1. */
int dev_gpu_choice_find(const dev_gpu_choice_t *choice, const char *name);

/* The index of the first variant that serves a checked op and is not off, or -1. The order is:
 *   1. from the latest bundle to the first, those that its table prefers, or all of its variants if
 *      it has no table;
 *   2. the portable ones, and then the rest. */
int dev_gpu_choice_best(const dev_gpu_choice_t *choice, const dev_op_t *op);

#endif
