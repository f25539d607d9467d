/* Turns an op and a variant into launches. It touches no device, and reads no tensor. */
#ifndef DEV_KERNELS_GPU_HOST_PLAN_H
#define DEV_KERNELS_GPU_HOST_PLAN_H

#include "kernels/gpu/device/args.h"
#include "kernels/gpu/host/bundle_manifest.h"

#define DEV_GPU_MAX_LAUNCHES  2
#define DEV_GPU_SCRATCH_BYTES (DEV_GPU_MAXIMA * sizeof(uint32_t))

/* Addresses that the device can use, aligned to 8 bytes. Neither needs clearing. */
typedef struct {
    void *scratch;            /* DEV_GPU_SCRATCH_BYTES. All the ops of one stream may share it */
    dev_gpu_status_t *status; /* this op's own until the host has read it. Only plain stores */
} dev_gpu_workspace_t;

/* The grid's z and the block's y and z are 1, and there is no dynamic shared memory. The kernel's
 * parameters are `void *params[] = {&launch->args}`. */
typedef struct {
    const char *symbol; /* in the variant's code object */
    uint32_t grid_x, grid_y;
    uint32_t threads;
    size_t args_size;
    union {
        dev_gpu_matmul_args_t matmul;
        dev_gpu_rows_args_t rows;
    } args;
} dev_gpu_launch_t;

typedef struct {
    size_t count;
    dev_gpu_launch_t launches[DEV_GPU_MAX_LAUNCHES]; /* in order, on one stream */
    bool writes_status; /* once they finish, give the record to dev_gpu_status_check() */
} dev_gpu_plan_t;

/* `op` is checked, has device addresses and an output that is not empty, and `variant` serves it.
 * Fails only if the op needs more blocks than a grid holds. */
dev_status_t dev_gpu_plan(const dev_op_t *op, const dev_gpu_variant_t *variant,
                          dev_gpu_workspace_t workspace, dev_gpu_plan_t *out_plan,
                          dev_error_t *err);

/* What dev_op_check_values() would say, from a host copy of the record. After a failure the output
 * holds anything, but no access was out of range. */
dev_status_t dev_gpu_status_check(const dev_op_t *op, const dev_gpu_status_t *status,
                                  dev_error_t *err);

#endif
