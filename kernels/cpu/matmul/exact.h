/* Sums in double precision, for those that overflow f32. */
#ifndef DEV_KERNELS_CPU_MATMUL_EXACT_H
#define DEV_KERNELS_CPU_MATMUL_EXACT_H

#include "kernels/cpu/matmul/simd.h"

#define dev_gemm_exact_sums DEV_ISA_SYMBOL(dev_gemm_exact_sums)

/* The sums, with every scale but without the bias, of a part of at most MICRO_ROWS × LANES. It
 * computes row i if wanted[i] is set, and leaves a row as soon as all its sums are NaN. Returns the
 * number of products that it took. */
int64_t dev_gemm_exact_sums(const dev_gemm_t *gemm, dev_gemm_tile_t part,
                            const bool wanted[MICRO_ROWS], double out_sums[MICRO_ROWS][LANES]);

#endif
