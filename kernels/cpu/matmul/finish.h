/* From finished sums to the result: qint8 scales, the bias, and the one rounding. */
#ifndef DEV_KERNELS_CPU_MATMUL_FINISH_H
#define DEV_KERNELS_CPU_MATMUL_FINISH_H

#include "kernels/cpu/matmul/gemm.h"

#define dev_gemm_finish DEV_ISA_SYMBOL(dev_gemm_finish)

/* `sums` has the tile's rows, `step` words apart, each readable in whole vectors.
 *
 * Scales can overflow f32 where the true sum does not. An overflow always leaves an Inf or a NaN,
 * so where an operand is quantised, such an element is computed again in double precision, unless
 * its finite terms are too small to overflow. Then an Inf or a NaN in the input caused it, and f32
 * has the right answer already. */
void dev_gemm_finish(const dev_gemm_t *gemm, dev_gemm_tile_t tile, const dev_word_t *sums,
                     int64_t step);

#endif
