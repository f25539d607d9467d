/* A manifest describes kernel variants: what each can do, and how it is launched. The host knows
 * variants only through it, so a bundle can bring new ones. docs/gpu-kernels.md has the JSON. */
#ifndef DEV_KERNELS_GPU_HOST_BUNDLE_MANIFEST_H
#define DEV_KERNELS_GPU_HOST_BUNDLE_MANIFEST_H

#include "kernels/gpu/host/filter.h"

#define DEV_GPU_MAX_VARIANTS 128 /* in a manifest, and in a catalog */
#define DEV_GPU_MAX_THREADS  1024

/* A code object, for hipModuleLoadData() or cuModuleLoadData(). It lives as long as its bundle. */
typedef struct {
    dev_gpu_name_t name;
    void *image; /* aligned, and followed by a zero byte */
    size_t size;
} dev_gpu_code_t;

typedef struct {
    dev_gpu_name_t name;      /* "mfma_bf16_128x128" */
    dev_gpu_name_t code_name; /* of the code object that holds the symbols */
    dev_gpu_name_t symbol;
    dev_gpu_name_t maxima_symbol; /* the first launch of per-tensor quantising; else "" */
    const dev_gpu_code_t *code;   /* set by the bundle reader */

    dev_gpu_filter_t serves;
    bool portable; /* the fallback for what it serves. The others are fast paths */

    uint32_t threads; /* in a block */
    uint32_t tile_rows;
    uint32_t tile_columns; /* 0, for an op other than the matmuls: a whole row */
    uint32_t tiles_per_block;
} dev_gpu_variant_t;

typedef struct {
    size_t count;
    dev_gpu_variant_t variants[DEV_GPU_MAX_VARIANTS];
} dev_gpu_manifest_t;

/* `text` may be anything. */
dev_status_t dev_gpu_manifest_parse(const char *text, size_t size, dev_gpu_manifest_t *out_manifest,
                                    dev_error_t *err);

#endif
