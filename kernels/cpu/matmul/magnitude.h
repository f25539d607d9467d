/* How large an operand's finite values are, which tells whether its sums can overflow. */
#ifndef DEV_KERNELS_CPU_MATMUL_MAGNITUDE_H
#define DEV_KERNELS_CPU_MATMUL_MAGNITUDE_H

#include "kernels/cpu/matmul/gemm.h"

#define dev_gemm_magnitude      DEV_ISA_SYMBOL(dev_gemm_magnitude)
#define dev_gemm_row_magnitudes DEV_ISA_SYMBOL(dev_gemm_row_magnitudes)

typedef struct {
    /* At least 1, and no less than any finite element, with or without its scale. An infinite qint8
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

#endif
