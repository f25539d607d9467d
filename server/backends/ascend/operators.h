/* The aclnn operators, as calls on arrays. Each queues its work on the compute stream.
 *
 * The vector operators take any strides and any address, and broadcast as NumPy does. One that
 * returns an array makes it in scratch; `out` may be an input. A number is given the type of the
 * array that it meets, which is f32 or an integer type. */
#ifndef DEV_SERVER_ASCEND_OPERATORS_H
#define DEV_SERVER_ASCEND_OPERATORS_H

#include "server/backends/ascend/npu.h"

void nn_zero(npu_t *npu, array_t dense);
void nn_fill_bits(npu_t *npu, int64_t bits, array_t integers);
array_t nn_constant(npu_t *npu, float value); /* f32 [1] */

/* A copy, or a cast if the types differ. */
void nn_store(npu_t *npu, array_t in, array_t out);

/* `in` itself if it is already dense and of that type. */
array_t nn_cast(npu_t *npu, array_t in, acl_type_t type);

/* `in` itself if it is aligned, else a copy with the same strides. It must have no gaps. */
array_t nn_aligned(npu_t *npu, array_t in);

/* out[i] = rows[indices[i]], where `indices` has rank 1 and is in range. */
void nn_select(npu_t *npu, array_t rows, array_t indices, array_t out);

void nn_add_into(npu_t *npu, array_t a, double b_factor, array_t b, array_t out);
void nn_multiply_into(npu_t *npu, array_t a, array_t b, array_t out);

/* The result has the shape of `a`. */
array_t nn_add(npu_t *npu, array_t a, double b_factor, array_t b);
array_t nn_multiply(npu_t *npu, array_t a, array_t b);
array_t nn_divide(npu_t *npu, array_t a, array_t b);
array_t nn_or(npu_t *npu, array_t a, array_t b);

array_t nn_plus(npu_t *npu, array_t in, double term);
array_t nn_times(npu_t *npu, array_t in, double factor);
array_t nn_clamp(npu_t *npu, array_t in, double least, double most); /* `least` may be -INFINITY */
array_t nn_and(npu_t *npu, array_t in, int32_t mask);
array_t nn_shift_right(npu_t *npu, array_t in, int bits); /* of int32, by 7 or more */

/* Between arrays of one float type. Of the clamped function, this is only the sigmoid. */
void nn_activate(npu_t *npu, dev_activation_t function, array_t in, array_t out);

/* Along an axis, which stays with the size 1. */
array_t nn_largest(npu_t *npu, array_t in, int axis);
array_t nn_sum(npu_t *npu, array_t in, int axis);

/* The rest take aligned arrays that are dense, or dense with their matrix axes exchanged. */

/* MX elements [rows, K] and their scales in pairs, [rows, K / 64, 2], by the floor rule. */
void nn_quantize_mx(npu_t *npu, array_t in, array_t elements, array_t scales);
void nn_dequantize_mx(npu_t *npu, array_t elements, array_t scales, array_t out);

/* out[..., M, N] = a[..., M, K] × b[..., N, K] + bias. An operator is given what is not absent. */
typedef struct {
    array_t a, a_scales, b, b_scales, bias, out;
} product_t;

void nn_matmul(npu_t *npu, const product_t *product);
void nn_quant_matmul(npu_t *npu, const product_t *product);
void nn_weight_quant_matmul(npu_t *npu, const product_t *product);
void nn_grouped_matmul(npu_t *npu, const product_t *product, array_t counts);

#endif
