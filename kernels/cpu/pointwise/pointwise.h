/* The pointwise ops. One loop brings each tile of the operands into contiguous runs, and gives
 * those to a kernel, which sees types but no strides. */
#ifndef DEV_KERNELS_CPU_POINTWISE_POINTWISE_H
#define DEV_KERNELS_CPU_POINTWISE_POINTWISE_H

#include "kernels/cpu/elementwise/kernel_set.h"
#include "kernels/cpu/elementwise/walk.h"
#include "proto/ops/defs/pointwise.h"

#define DEV_RUN_BYTES (DEV_STRIP * INT64_C(8)) /* of an operand's buffer */

typedef struct {
    const dev_op_t *op;
    int operand_count;
    dev_walk_t walk; /* for arange, with a second operand whose offset is the column */
} dev_pointwise_job_t;

typedef struct {
    dev_task_fn *run; /* with a job as its context */
    const char *name;
} dev_pointwise_set_t;

DEV_VECTOR_DECLARE(const dev_pointwise_set_t, dev_pointwise);

#endif
