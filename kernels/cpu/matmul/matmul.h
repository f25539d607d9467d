/* Plain and grouped matmul on a pool of threads. docs/kernels.md explains the design. */
#ifndef DEV_KERNELS_CPU_MATMUL_MATMUL_H
#define DEV_KERNELS_CPU_MATMUL_MATMUL_H

#include "kernels/cpu/isa.h"
#include "kernels/cpu/pool.h"
#include "proto/ops/op.h"

/* The scratch memory: 32 MiB and 4 MiB a thread, which become resident only as they are used. */
typedef struct dev_multiplier dev_multiplier_t;

/* `isa` is usable, and `pool` outlives the result, which the caller ends with
 * dev_multiplier_destroy(). */
dev_status_t dev_multiplier_create(dev_pool_t *pool, dev_isa_t isa,
                                   dev_multiplier_t **out_multiplier, dev_error_t *err);
void dev_multiplier_destroy(dev_multiplier_t **multiplier);

/* Runs a checked op with K > 0, whose counts are checked too. It allocates nothing. Returns a
 * static name such as "bf16_mxfp4_dot_avx512": the types, the path of the largest product, and the
 * kernel set. */
const char *dev_multiplier_run(dev_multiplier_t *multiplier, const dev_op_t *op);

/* As dev_cpu_exact_products(). */
int64_t dev_multiplier_exact_products(const dev_multiplier_t *multiplier);

#endif
