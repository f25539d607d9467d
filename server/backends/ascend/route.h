/* A route is one way to run an op. Each op has a list of them, fastest first, and takes the first
 * that fits, is installed, and has given a known answer on this device. */
#ifndef DEV_SERVER_ASCEND_ROUTE_H
#define DEV_SERVER_ASCEND_ROUTE_H

#include "server/backends/ascend/npu.h"

typedef struct route route_t;

struct route {
    /* Queues the op, whose counts and indices have been checked. NULL ends a list. */
    void (*run)(npu_t *npu, const route_t *route, const dev_op_t *op);
    /* NULL: it fits every op of its list. */
    bool (*fits)(const npu_t *npu, const route_t *route, const dev_op_t *op);
    acl_operator_t main; /* the operator that names the kernel */
    dev_dtype_t widened; /* matmul only: the type that narrower elements are given first, or 0 */
    const char *remark;  /* the rest of the kernel's name; may be NULL */
};

/* Runs a route on an op, after the uploads so far. `counts` is as in npu_t. */
dev_status_t route_queue(npu_t *npu, const route_t *route, const dev_op_t *op,
                         const dev_operand_t *counts, dev_error_t *err);

extern const route_t copy_routes[], fill_routes[], cast_routes[], activate_routes[];
extern const route_t gather_routes[], sum_routes[];
extern const route_t quantize_routes[], dequantize_routes[];
extern const route_t matmul_routes[];

/* The value of each MX element, scaled and rounded once into a float type. Unless they are absent,
 * `factors` are powers of two, f32 [1, blocks], that multiply each row's scales first. */
void decode_mx(npu_t *npu, const dev_operand_t *from, array_t factors, array_t to);

#endif
