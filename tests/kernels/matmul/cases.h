/* Matmuls for the tests of the tuned kernels, on operands that lie against unmapped pages. */
#ifndef DEV_TESTS_KERNELS_MATMUL_CASES_H
#define DEV_TESTS_KERNELS_MATMUL_CASES_H

#include "kernels/reference/host.h"

typedef struct {
    dev_dtype_t a, b, out, bias; /* bias 0: none */
    int64_t m, n, k;
    int64_t batch; /* or the groups */
    bool transpose_a, transpose_b;
    bool batched_a, batched_b, batched_bias;
    const int64_t *counts; /* of a grouped matmul, else NULL */
    int64_t out_gap;       /* elements between the rows of a result that is no batch */
    uint64_t seed;
} matmul_case_t;

/* Random transposes, output type and bias, of those that the pair of types allows. */
matmul_case_t matmul_case(dev_dtype_t a, dev_dtype_t b, int64_t m, int64_t n, int64_t k,
                          dev_random_t *random);

/* A checked op on seeded data, with junk in its padding nibbles. Depending on the seed, an access
 * either just before or just after any of its arrays faults. */
dev_op_t matmul_case_build(const matmul_case_t *spec);

/* Frees every op that was built. */
void matmul_cases_free(void);

/* Zeros, of any size, that take no memory until they are written. Freed with the ops. */
void *matmul_case_sparse(size_t bytes);

#endif
