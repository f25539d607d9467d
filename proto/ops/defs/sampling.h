/* The operands and the parameters of top_k, route and sample, by their numbers. */
#ifndef DEV_PROTO_OPS_DEFS_SAMPLING_H
#define DEV_PROTO_OPS_DEFS_SAMPLING_H

#include "proto/ops/op.h"

enum { DEV_TOP_K_IN = 1, DEV_TOP_K_INDICES };
enum { DEV_TOP_K_K, DEV_TOP_K_SMALLEST };

enum {
    DEV_ROUTE_LOGITS = 1,
    DEV_ROUTE_BIAS,
    DEV_ROUTE_EXPERTS,
    DEV_ROUTE_COUNTS,
    DEV_ROUTE_ROWS,
    DEV_ROUTE_PLACES,
};
enum {
    DEV_ROUTE_K,
    DEV_ROUTE_SCORING,
    DEV_ROUTE_NORMALIZE,
    DEV_ROUTE_SCALE,
    DEV_ROUTE_GROUPS,
    DEV_ROUTE_GROUPS_KEPT,
    DEV_ROUTE_GROUP_TOP,
};

enum { DEV_SAMPLE_LOGITS = 1, DEV_SAMPLE_SEEDS, DEV_SAMPLE_SEEN };
enum { DEV_SAMPLE_TEMPERATURE, DEV_SAMPLE_TOP_K, DEV_SAMPLE_TOP_P, DEV_SAMPLE_PENALTY };

/* Added to the sum that normalises a token's weights, so that scores of 0 give weights of 0. */
#define DEV_ROUTE_EPSILON 1e-20F

/* The experts of a route in groups. Without groups, they are all in one. */
typedef struct {
    int64_t count, size, kept, top;
} dev_expert_groups_t;

static inline dev_expert_groups_t dev_expert_groups(const dev_op_t *op)
{
    const int64_t count = DEV_MAX(op->params[DEV_ROUTE_GROUPS].integer, 1);
    return (dev_expert_groups_t){count, op->operands[DEV_ROUTE_LOGITS].layout.shape[1] / count,
                                 DEV_MAX(op->params[DEV_ROUTE_GROUPS_KEPT].integer, 1),
                                 DEV_MAX(op->params[DEV_ROUTE_GROUP_TOP].integer, 1)};
}

#endif
