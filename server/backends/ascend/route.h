/* A route is one way to run an op. Each op has a list of them, fastest first, and takes the first
 * that fits, is installed, and has given a known answer on this device. */
#ifndef DEV_SERVER_ASCEND_ROUTE_H
#define DEV_SERVER_ASCEND_ROUTE_H

#include "server/backends/ascend/npu.h"

typedef struct route route_t;

struct route {
    /* Queues the op, whose counts and indices have been checked. NULL ends a list. */
    void (*run)(npu_t *npu, const dev_op_t *op);
    /* NULL: it fits every op of its list. */
    bool (*fits)(const route_t *route, const dev_op_t *op);
    acl_operator_t main; /* the operator that names the kernel */
    dev_dtype_t widened; /* matmul only: the type that narrower elements are given first, or 0 */
    const char *remark;  /* the rest of the kernel's name; may be NULL */
    bool approximate;    /* its f32 results may be a few bits off, so it is checked as bf16 */
};

/* The ops that this back end has, each with its list of routes. */
#define ASCEND_OPS(X)                                                                              \
    X(DEV_OP_COPY, copy_routes)                                                                    \
    X(DEV_OP_FILL, fill_routes)                                                                    \
    X(DEV_OP_CAST, cast_routes)                                                                    \
    X(DEV_OP_MATMUL, matmul_routes)                                                                \
    X(DEV_OP_GROUPED_MATMUL, matmul_routes)                                                        \
    X(DEV_OP_QUANTIZE, quantize_routes)                                                            \
    X(DEV_OP_DEQUANTIZE, dequantize_routes)                                                        \
    X(DEV_OP_ACTIVATE, activate_routes)                                                            \
    X(DEV_OP_GATHER_ROWS, gather_routes)                                                           \
    X(DEV_OP_SUM_ROWS, sum_routes)

#define ROUTES_DECLARE(code, list) extern const route_t list[];
#define ROUTES_ENTRY(code, list)   [DEV_OP_INDEX(code)] = (list),
ASCEND_OPS(ROUTES_DECLARE)

/* The value of each MX element, scaled and rounded once into a float type. Unless they are absent,
 * `factors` are powers of two, f32 [1, blocks], that multiply each row's scales first. */
void decode_mx(npu_t *npu, const dev_operand_t *from, array_t factors, array_t to);

/* Lists the routes in npu->kernels. Those of one name are one kernel. */
void dispatch_open(npu_t *npu);
void dispatch_close(npu_t *npu);

/* Refuses an op if no route for it is installed. */
dev_status_t dispatch_fits(const backend_device_t *base, const dev_op_t *op, dev_error_t *err);

/* Queues a job's op and names its kernel. `host` is the same op with its counts and indices checked
 * and on the host. `start` is recorded after any known-answer check. Some work may have been queued
 * even if it fails. */
dev_status_t dispatch_job(npu_t *npu, backend_job_t *job, const dev_op_t *host, gpu_event_t start,
                          dev_error_t *err);

#endif
