/* The plain scalar definition of every op. Each back end is judged against it. */
#ifndef DEV_KERNELS_REFERENCE_H
#define DEV_KERNELS_REFERENCE_H

#include "proto/op.h"

/* Runs a checked op on host memory. It works in double precision and rounds once, so its result is
 * the one that a device's fp32 sum approximates. Fails only on bad counts or indices. */
dev_status_t dev_reference_run(const dev_op_t *op, dev_error_t *err);

#endif
