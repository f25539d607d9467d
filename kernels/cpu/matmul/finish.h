/* From finished sums to the result: the scales of whole lines, the bias, and the one rounding. */
#ifndef DEV_KERNELS_CPU_MATMUL_FINISH_H
#define DEV_KERNELS_CPU_MATMUL_FINISH_H

#include "kernels/cpu/simd/simd.h"

#define dev_gemm_finish DEV_ISA_SYMBOL(dev_gemm_finish)

/* `sums` has the tile's rows, `step` words apart, each readable in whole vectors.
 *
 * Scales can overflow f32 where the true sum does not. An overflow always leaves an Inf or a NaN,
 * so where an operand is quantised, such an element is computed again in double precision, unless
 * its finite terms are too small to overflow. Then an Inf or a NaN in the input caused it, and f32
 * has the right answer already. */
void dev_gemm_finish(const dev_gemm_t *gemm, dev_gemm_tile_t tile, const dev_word_t *sums,
                     int64_t step);

#define dev_gemm_finish_pieces DEV_ISA_SYMBOL(dev_gemm_finish_pieces)

/* As dev_gemm_kernels_t says. */
void dev_gemm_finish_pieces(const dev_gemm_t *gemm, int64_t row, dev_word_t *sums, int64_t pieces);

/* ---- How large an operand's finite values are, which tells whether its sums can overflow ----- */

#define dev_gemm_magnitude      DEV_ISA_SYMBOL(dev_gemm_magnitude)
#define dev_gemm_row_magnitudes DEV_ISA_SYMBOL(dev_gemm_row_magnitudes)

typedef struct {
    /* At least 1, and no less than any finite element, with or without its scale. An infinite float
     * scale makes it infinite. */
    double bound;
    bool found_nan; /* false proves nothing */
} dev_gemm_magnitude_t;

/* Of `lines` lines from `line`. Of a quantised operand it reads only the scales. */
dev_gemm_magnitude_t dev_gemm_magnitude(const dev_gemm_side_t *side, int64_t k, int64_t line,
                                        int64_t lines);

/* The same for each of the lines by itself. */
void dev_gemm_row_magnitudes(const dev_gemm_side_t *side, int64_t k, int64_t line, int64_t lines,
                             dev_gemm_magnitude_t *out_magnitudes);

/* ---- Sums in double precision, for those that overflow f32 ----------------------------------- */

#define dev_gemm_exact_sums DEV_ISA_SYMBOL(dev_gemm_exact_sums)

/* Adds the terms, with every scale but without the bias, of a part of at most MICRO_ROWS × LANES to
 * `sums`. It leaves a row as soon as all its sums are NaN, so those that are not wanted should
 * start as NaN. Returns the number of products that it took. */
int64_t dev_gemm_exact_sums(const dev_gemm_t *gemm, dev_gemm_tile_t part,
                            double sums[MICRO_ROWS][LANES]);

#endif
