/* The bundles that this build carries. Link kernels_gpu_embedded. */
#ifndef DEV_KERNELS_GPU_HOST_EMBEDDED_H
#define DEV_KERNELS_GPU_HOST_EMBEDDED_H

typedef struct {
    const char *backend, *arch;
    const char *start, *end; /* for dev_gpu_bundle_parse() */
} dev_gpu_embedded_t;

/* Ends with an entry of NULLs, which is the only one if the build found no GPU compiler. */
extern const dev_gpu_embedded_t dev_gpu_embedded[];

#endif
