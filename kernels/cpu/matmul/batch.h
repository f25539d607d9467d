/* A matmul op as products of one shape, whose operands are evenly spaced. */
#ifndef DEV_KERNELS_CPU_MATMUL_BATCH_H
#define DEV_KERNELS_CPU_MATMUL_BATCH_H

#include "kernels/cpu/matmul/gemm.h"

typedef struct {
    dev_gemm_t first; /* with no plan yet, and if the op is grouped, with the rows of every group */
    struct {
        int64_t a, a_scales, b, b_scales, bias, out;
    } entry_bytes;
    _Atomic uint32_t least_a, least_b; /* which the sides point to */
} dev_gemm_batch_t;

/* For an op with no empty dimension. */
void dev_gemm_batch_describe(const dev_op_t *op, dev_gemm_batch_t *out_batch);

/* Makes each product its own transpose, so that B takes the place of A. They are of floats. */
void dev_gemm_batch_transpose(dev_gemm_batch_t *batch);

/* The product of `rows` rows from `row` of an entry. */
void dev_gemm_batch_entry(const dev_gemm_batch_t *batch, int64_t entry, int64_t row, int64_t rows,
                          dev_gemm_t *out_gemm);

/* Leaves a product of floats at most `count` elements of K, from `first`. */
void dev_gemm_narrow(dev_gemm_t *gemm, int64_t first, int64_t count);

#endif
