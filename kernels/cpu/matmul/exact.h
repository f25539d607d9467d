/* Sums in double precision, for those that overflow f32. */
#ifndef DEV_KERNELS_CPU_MATMUL_EXACT_H
#define DEV_KERNELS_CPU_MATMUL_EXACT_H

#include "kernels/cpu/matmul/simd.h"

#define dev_gemm_exact_sums DEV_ISA_SYMBOL(dev_gemm_exact_sums)

/* Adds the terms, with every scale but without the bias, of a part of at most MICRO_ROWS × LANES to
 * `sums`. It leaves a row as soon as all its sums are NaN, so those that are not wanted should
 * start as NaN. Returns the number of products that it took. */
int64_t dev_gemm_exact_sums(const dev_gemm_t *gemm, dev_gemm_tile_t part,
                            double sums[MICRO_ROWS][LANES]);

#endif
