/* The matrix product behind every matmul operator, and the checks that they share.
 *
 *   A (M,K), B (K,N), OUT (M,N), BIAS (N) or (1,N)
 *   A_SCALE and B_SCALE: e8m0 (M,P,2) and (P,N,2), or factors of the sum, (M) and (N) or (1)
 *   WEIGHT_SCALE and WEIGHT_OFFSET: widen B to A's type; one row for each `block` of K, or one
 */
#ifndef DEV_TESTS_ACL_PRODUCT_H
#define DEV_TESTS_ACL_PRODUCT_H

#include "call.h"

#define SIM_MX_BLOCK 32

static inline int64_t sim_ceil_div(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

/* Multiplies, once for each index of the batch axes that OUT has before (M,N). */
void sim_multiply(const sim_call_t *call);

/* Checks K and OUT's shape, and broadcasts the batch axes of A, B and their block scales. */
void sim_require_product(sim_call_t *call);

/* The matrix is dense or exactly transposed in its last two axes, and so is its scale, if it has
 * one of rank 2 or more. The scale's matching axes are its last two but for `scale_tail`. */
void sim_require_layout(sim_call_t *call, const sim_view_t *matrix, const sim_view_t *scale,
                        int scale_tail);

/* The axis that is contiguous in memory has fewer than 65536 elements. */
void sim_require_short_rows(sim_call_t *call, const sim_view_t *matrix);

/* All of aclnnMatmul's checks, which the custom package shares. */
void sim_gather_matmul(sim_call_t *call, acl_tensor_t *a, acl_tensor_t *b, acl_tensor_t *out,
                       int8_t math);

#endif
