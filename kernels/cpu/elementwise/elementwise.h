/* Every op but the two matmuls, on the CPU. */
#ifndef DEV_KERNELS_CPU_ELEMENTWISE_ELEMENTWISE_H
#define DEV_KERNELS_CPU_ELEMENTWISE_ELEMENTWISE_H

#include "kernels/cpu/isa.h"
#include "kernels/cpu/pool.h"
#include "proto/ops/op.h"

/* Runs an op that has passed dev_op_check() and dev_op_check_values(), with a usable `isa`. It
 * allocates nothing, a small op wakes no thread, and the result is the same on any number of them.
 * *out_kernel is a static string. The reference runs an op that has no kernel here. */
dev_status_t dev_elementwise_run(dev_pool_t *pool, dev_isa_t isa, const dev_op_t *op,
                                 const char **out_kernel, dev_error_t *err);

#endif
