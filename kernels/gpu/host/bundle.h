/* A bundle holds the kernels of one architecture: code objects, their variants and a tuning table.
 * It is a file, NAME.kernels, and the build embeds those same bytes. docs/gpu-kernels.md has the
 * format. */
#ifndef DEV_KERNELS_GPU_HOST_BUNDLE_H
#define DEV_KERNELS_GPU_HOST_BUNDLE_H

#include "kernels/gpu/host/variant.h"

#define DEV_GPU_BUNDLE_VERSION   2
#define DEV_GPU_BUNDLE_SUFFIX    ".kernels"
#define DEV_GPU_BUNDLE_MAX_BYTES ((size_t)64 << 20)
#define DEV_GPU_MAX_CODES        DEV_GPU_MAX_VARIANTS

/* The installed command that builds bundles:  devd-build-kernels --arch gfx936 --out DIR */
#define DEV_GPU_BUNDLE_COMMAND "devd-build-kernels"

typedef struct {
    dev_gpu_name_t backend; /* "hip" or "cuda" */
    dev_gpu_name_t arch;    /* "gfx90a", "sm_80" */
    size_t version;
    dev_gpu_variants_t
        variants; /* those whose code is here: at least one, or none in another version */
    dev_gpu_tuning_t tuning;
    size_t code_count;
    dev_gpu_code_t codes[DEV_GPU_MAX_CODES];
} dev_gpu_bundle_t;

/* `bytes` may be anything, and are copied. A code object is checked to lie within its own size,
 * since the runtimes take no length; what its instructions do cannot be checked. The caller ends
 * *out_bundle with dev_gpu_bundle_destroy(), which nulls it and accepts NULL. */
dev_status_t dev_gpu_bundle_parse(const void *bytes, size_t size, dev_gpu_bundle_t **out_bundle,
                                  dev_error_t *err);
void dev_gpu_bundle_destroy(dev_gpu_bundle_t **bundle);

/* Of a bundle of another version, only the first line is read. This refuses one, with the command
 * that builds it again. */
dev_status_t dev_gpu_bundle_check_version(const dev_gpu_bundle_t *bundle, dev_error_t *err);

/* Whether a device runs the bundle's code: the same architecture, or for CUDA a later minor one. */
bool dev_gpu_bundle_fits(const dev_gpu_bundle_t *bundle, const char *backend, const char *arch);

/* The vendors' loaders take a code object with no length, and follow the offsets that it holds.
 * This admits a 64-bit ELF file, or a clang offload bundle of them, plain or compressed, whose
 * tables and parts lie within `size`. */
dev_status_t dev_gpu_image_check(const void *image, size_t size, dev_error_t *err);

#endif
