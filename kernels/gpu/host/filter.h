/* A set of ops, by opcode, types, layout and shape. A variant has one for what it can do, and a
 * tuning rule has one for where it applies. */
#ifndef DEV_KERNELS_GPU_HOST_FILTER_H
#define DEV_KERNELS_GPU_HOST_FILTER_H

#include "proto/ops/op.h"

#define DEV_GPU_MATMUL_OPS (DEV_OP_BIT(DEV_OP_MATMUL) | DEV_OP_BIT(DEV_OP_GROUPED_MATMUL))

/* From 1 to 63 letters, digits and underscores: safe in a message, a log line or a path. */
typedef struct {
    char text[64];
} dev_gpu_name_t;

typedef struct {
    int64_t least, most;
} dev_gpu_range_t;

typedef struct {
    dev_op_set_t ops;
    uint64_t a, b, out; /* a bit for each type, of the first two inputs and of the output */
    /* The matmuls only. For a grouped one, m is the rows divided by the groups, rounded up. */
    dev_gpu_range_t transpose_a, transpose_b, m, n, k;
} dev_gpu_filter_t;

/* `op` is checked. Its addresses do not matter. */
bool dev_gpu_filter_matches(const dev_gpu_filter_t *filter, const dev_op_t *op);

/* Reads the filter's keys of a JSON object. One that is absent, other than "ops", admits all. */
struct json_t;
dev_status_t dev_gpu_filter_parse(const struct json_t *object, dev_gpu_filter_t *out_filter,
                                  dev_error_t *err);

#endif
