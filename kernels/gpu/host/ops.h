/* How a GPU runs each op: as launches of a variant's kernels. Nothing here reads a tensor. */
#ifndef DEV_KERNELS_GPU_HOST_OPS_H
#define DEV_KERNELS_GPU_HOST_OPS_H

#include "kernels/gpu/device/args.h"
#include "kernels/gpu/host/variant.h"

/* The grid's z and the block's y and z are 1. */
typedef struct {
    unsigned symbol;  /* its place among the variant's symbols */
    const void *args; /* the kernel's one argument */
    size_t args_size;
    uint32_t shared_bytes; /* dynamic shared memory */
    uint32_t grid_x, grid_y;
} dev_gpu_launch_t;

/* Where one op's launches go, in order. */
typedef struct dev_gpu_stream dev_gpu_stream_t;
struct dev_gpu_stream {
    const dev_gpu_variant_t *variant;
    dev_gpu_status_t *status; /* this op's own until the host has read it. Only plain stores */
    dev_status_t (*launch)(dev_gpu_stream_t *stream, const dev_gpu_launch_t *launch,
                           dev_error_t *err);
    /* Aligned device memory of any content. An op asks once, before its first launch. */
    dev_status_t (*scratch)(dev_gpu_stream_t *stream, size_t size, void **out_address,
                            dev_error_t *err);
};

/* Whether GPUs have a row for a checked op, and that row takes its strides. */
bool dev_gpu_op_fits(const dev_op_t *op);

/* `op` fits, has device addresses and an output that is not empty, and the variant serves it. */
dev_status_t dev_gpu_op_run(dev_gpu_stream_t *stream, const dev_op_t *op, dev_error_t *err);

/* What dev_op_check_values() would say, from the record that a finished op has written if it has
 * counts or indices. After a failure the output holds anything, but no access was out of range. */
dev_status_t dev_gpu_status_check(const dev_op_t *op, const dev_gpu_status_t *status,
                                  dev_error_t *err);

#endif
