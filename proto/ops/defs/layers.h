/* The operands and parameters of the norms, softmax and rope, by number. */
#ifndef DEV_PROTO_OPS_DEFS_LAYERS_H
#define DEV_PROTO_OPS_DEFS_LAYERS_H

#include "proto/ops/op.h"

enum { DEV_NORM_IN = 1, DEV_NORM_WEIGHT, DEV_NORM_BIAS, DEV_NORM_RESIDUAL, DEV_NORM_SUM };
enum { DEV_NORM_EPS, DEV_NORM_WEIGHT_OFFSET };

enum { DEV_SOFTMAX_IN = 1 };
enum { DEV_SOFTMAX_LOG };

enum { DEV_ROPE_IN = 1, DEV_ROPE_COS, DEV_ROPE_SIN, DEV_ROPE_POSITIONS };
enum { DEV_ROPE_PAIRING };

/* However short it is, a row takes about as long as 64 bytes do. */
static inline double dev_layer_least_work(const dev_op_t *op)
{
    return 1024 * (double)dev_layout_rows(&op->out.layout);
}

/* The row of a checked rope's tables for a token, which counts through [..., T] of `in`. */
int64_t dev_rope_table_row(const dev_op_t *op, int64_t token);

#endif
