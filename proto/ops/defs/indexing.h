/* What the descriptions, the references and the kernels of reduce, gather and scatter share. */
#ifndef DEV_PROTO_OPS_DEFS_INDEXING_H
#define DEV_PROTO_OPS_DEFS_INDEXING_H

#include "proto/ops/op.h"

/* A place in dev_op_t.in, and places in dev_op_t.params. */
enum { DEV_IN_VALUES = DEV_IN_INDICES + 1 };
enum { DEV_REDUCE_FUNCTION, DEV_REDUCE_DIMENSION };
enum { DEV_INDEXING_DIMENSION, DEV_SCATTER_ACCUMULATE };

/* The dimension that a parameter of a checked op names. */
static inline uint32_t dev_op_dimension(const dev_op_t *op, unsigned param)
{
    int64_t number = op->params[param].integer;
    return (uint32_t)(number < 0 ? number + op->in[DEV_IN_SOURCE].layout.rank : number);
}

static inline bool dev_reduction_is_position(dev_reduction_t function)
{
    return function == DEV_REDUCE_ARGMAX || function == DEV_REDUCE_ARGMIN;
}

/* Whether it picks one element, where the others add them up. */
static inline bool dev_reduction_picks(dev_reduction_t function)
{
    return function == DEV_REDUCE_MAX || function == DEV_REDUCE_MIN ||
           dev_reduction_is_position(function);
}

static inline bool dev_reduction_picks_least(dev_reduction_t function)
{
    return function == DEV_REDUCE_MIN || function == DEV_REDUCE_ARGMIN;
}

/* A gather or a scatter, as three operands of one shape with an element for each move. A move is
 * between an element of `listed`, and the one that lies index × `step` after that of `table`. */
typedef struct {
    dev_operand_t table;  /* a gather's `in`, or a scatter's `out` */
    dev_operand_t listed; /* a gather's `out`, or a scatter's `values` */
    dev_operand_t indices;
    int64_t step;
} dev_moves_t;

/* For a checked op. */
dev_moves_t dev_gather_moves(const dev_op_t *op);
dev_moves_t dev_scatter_moves(const dev_op_t *op);

#define DEV_HUGE_PAGE 0x1p21

/* The least work of writing that many pieces anywhere in an operand. Each may be the first to touch
 * its page, which is then cleared at about one a byte. */
static inline double dev_scattered_work(double pieces, const dev_operand_t *to)
{
    return DEV_MISS_WORK * pieces +
           DEV_MIN(pieces * DEV_HUGE_PAGE, (double)dev_operand_data_bytes(to));
}

#endif
