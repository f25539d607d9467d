/* The kernels that work along rows. Each is compiled once for each width of vector. */
#ifndef DEV_KERNELS_CPU_LAYERS_LAYERS_H
#define DEV_KERNELS_CPU_LAYERS_LAYERS_H

#include "kernels/cpu/isa.h"
#include "proto/ops/defs/layers.h"

typedef struct {
    const char *name;
    /* Does `count` rows of `out` from `first`, which are evenly spaced in every operand. */
    void (*run)(const dev_op_t *op, int64_t first, int64_t count);
} dev_layer_kernel_t;

DEV_VECTOR_DECLARE(const dev_layer_kernel_t, dev_norm_kernel);
DEV_VECTOR_DECLARE(const dev_layer_kernel_t, dev_softmax_kernel);
DEV_VECTOR_DECLARE(const dev_layer_kernel_t, dev_rope_kernel);

#define DEV_LAYER_KERNEL(name, run)                                                                \
    const dev_layer_kernel_t DEV_ISA_SYMBOL(dev_##name##_kernel) = {DEV_ISA_NAME(name), (run)}

#endif
