/* The plain scalar definition of every op. Each back end is judged against it. */
#ifndef DEV_KERNELS_REFERENCE_REFERENCE_H
#define DEV_KERNELS_REFERENCE_REFERENCE_H

#include "proto/ops/op.h"

/* Runs a checked op on host memory. It works in double precision and rounds once, so its result is
 * the one that a device's fp32 sum approximates. Fails only on bad counts or indices. */
dev_status_t dev_reference_run(const dev_op_t *op, dev_error_t *err);

/* ---- Results before their rounding, for kernels/reference/verify.h
 * ------------------------------------- */

/* A sum of products, with what bounds the error of computing it in fp32. */
typedef struct {
    double value;
    double gains, losses; /* the magnitudes of its positive and of its negative products */
    double terms;         /* how many products are not zero */
} dev_sum_t;

static inline void dev_sum_add(dev_sum_t *sum, double product)
{
    sum->value += product;
    sum->gains += DEV_MAX(product, 0);
    sum->losses -= DEV_MIN(product, 0);
    sum->terms += product != 0;
}

/* An element of the result of sum_rows. */
dev_sum_t dev_reference_row_sum(const dev_op_t *op, int64_t row, int64_t column);

/* An element of the result of activate is `activated` × `multiplier`. */
typedef struct {
    double gate;       /* the function's argument, after any clamp */
    double activated;  /* its value */
    double multiplier; /* 1 if there is no gating */
} dev_activated_t;

dev_activated_t dev_reference_activation(const dev_op_t *op, int64_t row, int64_t column);

#endif
