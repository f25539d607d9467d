/* An ordered B stores its columns in an order of its own. The kernels know nothing of that: they
 * are given a copy of A whose columns are in the same order. */
#ifndef DEV_KERNELS_CPU_MATMUL_PERMUTE_H
#define DEV_KERNELS_CPU_MATMUL_PERMUTE_H

#include "kernels/cpu/matmul/gemm.h"

#define DEV_PERMUTED_SCALE 256 /* above any int8 less its zero point */

/* Describes the copy, but for its addresses. It is stored K-last. The new order would scatter A's
 * groups, so if it has any the copy is f32, and each row ends with a scale that keeps it in range:
 * 1 or DEV_PERMUTED_SCALE. */
dev_gemm_side_t dev_gemm_permuted_side(const dev_gemm_side_t *a, int64_t k);

/* Points that description at the copy of the rows of `a`. */
void dev_gemm_place_permuted(const dev_gemm_side_t *a, const uint8_t *data, dev_gemm_side_t *copy);

#define DEV_PERMUTED_ROWS 4 /* that share the reading of the places */

/* Writes the copy of a product's rows, `stride` bytes apart. It has at most DEV_PERMUTED_ROWS. A
 * place that no column has becomes zero. */
void dev_gemm_permute_rows(const dev_gemm_t *gemm, uint8_t *to, int64_t stride);

#endif
