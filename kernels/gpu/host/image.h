/* The vendors' loaders take a code object with no length, and follow the offsets that it holds. */
#ifndef DEV_KERNELS_GPU_HOST_IMAGE_H
#define DEV_KERNELS_GPU_HOST_IMAGE_H

#include "proto/base/error.h"

/* Admits a 64-bit ELF file, or a clang offload bundle of them, plain or compressed, whose tables
 * and parts lie within `size`. */
dev_status_t dev_gpu_image_check(const void *image, size_t size, dev_error_t *err);

#endif
