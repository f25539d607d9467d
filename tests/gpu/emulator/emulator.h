/* Runs the GPU kernels' own source on the CPU: blocks in turn, and a fiber for each thread.
 * Link gpu_emulator, a static library that may go into a shared one.
 *
 * The target gpu_emulated_bundles makes bundles for it in ${DEVD_EMULATED_BUNDLES}, with no GPU
 * compiler: gfx906, gfx908, gfx90a, gfx942, gfx936, gfx1100 (wave size 32) and sm_80. Their code
 * objects are placeholders, since kernels are found here by name. */
#ifndef DEV_TESTS_GPU_EMULATOR_H
#define DEV_TESTS_GPU_EMULATOR_H

#include "proto/base/error.h"

typedef struct emulator_kernel emulator_kernel_t;

/* NULL if no kernel has that symbol. */
const emulator_kernel_t *emulator_find(const char *symbol);

/* The size of its one argument. */
size_t emulator_args_size(const emulator_kernel_t *kernel);

typedef struct {
    /* "gfx90a", "sm_80". It decides the wave size (64 for gfx9, else 32), which matrix instructions
     * exist, and whether they flush subnormals, which $EMULATOR_FLUSH_SUBNORMALS makes all do. */
    const char *arch;
    uint32_t grid_x, grid_y;
    uint32_t threads;
    const void *args;      /* its addresses are the host's */
    uint32_t shared_bytes; /* dynamic shared memory */
} emulator_launch_t;

/* Runs one launch to its end. Calls from several threads are serialised. Fails for a launch beyond
 * the hardware's limits, an instruction that the architecture lacks, a misaligned vector access, or
 * a barrier or wave operation that some threads miss. A stray access is the caller's to trap. */
dev_status_t emulator_run(const emulator_kernel_t *kernel, const emulator_launch_t *launch,
                          dev_error_t *err);

/* Only its last `count` blocks: the far end of a tensor that is too large to emulate whole. */
dev_status_t emulator_run_last(const emulator_kernel_t *kernel, const emulator_launch_t *launch,
                               int64_t count, dev_error_t *err);

#endif
