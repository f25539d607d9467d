/* The ops that only move bytes. The C library's memcpy() and memset() are their kernels. */
#ifndef DEV_KERNELS_CPU_ELEMENTWISE_MOVE_H
#define DEV_KERNELS_CPU_ELEMENTWISE_MOVE_H

#include "kernels/cpu/pool.h"
#include "proto/ops/op.h"

/* Between operands of one layout. The first takes any, and the second any that are neither empty
 * nor quantised. Both return the kernel's name. */
const char *dev_move_copy(dev_pool_t *pool, const dev_operand_t *in, const dev_operand_t *out);
const char *dev_move_strided(dev_pool_t *pool, const dev_operand_t *in, const dev_operand_t *out);

/* `out` is not quantised. */
void dev_move_fill(dev_pool_t *pool, double value, const dev_operand_t *out);

/* The indices are in range. */
void dev_move_gather(dev_pool_t *pool, const dev_operand_t *in, const dev_operand_t *indices,
                     const dev_operand_t *out);

#endif
