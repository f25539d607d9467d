/* What the descriptions, the references and the kernels of the pointwise ops share. */
#ifndef DEV_PROTO_OPS_DEFS_POINTWISE_H
#define DEV_PROTO_OPS_DEFS_POINTWISE_H

#include "proto/ops/op.h"

enum { DEV_SELECT_CONDITION, DEV_SELECT_A, DEV_SELECT_B }; /* places in dev_op_t.in */
enum { DEV_ARANGE_START, DEV_ARANGE_STEP };                /* and in dev_op_t.params */

static inline bool dev_binary_compares(dev_binary_t function)
{
    return function >= DEV_BINARY_EQ;
}

/* The casts that every back end has. */
static inline bool dev_cast_is_dense_floats(const dev_op_t *op)
{
    return dev_dtype_is_float(op->in[DEV_IN_SOURCE].layout.dtype) &&
           dev_dtype_is_float(op->out.layout.dtype) && dev_op_is_dense(op);
}

#endif
