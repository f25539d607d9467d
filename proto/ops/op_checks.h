/* What the ops' checks share, and the matmuls' checks, which have a file of their own. */
#ifndef DEV_PROTO_OPS_OP_CHECKS_H
#define DEV_PROTO_OPS_OP_CHECKS_H

#include "proto/ops/op.h"

dev_status_t dev_check_matmul(dev_op_t *op, dev_error_t *err);
dev_status_t dev_check_grouped_matmul(dev_op_t *op, dev_error_t *err);

/* `name` is the operand's or the parameter's. */
dev_status_t dev_require_float(const dev_layout_t *layout, const char *name, dev_error_t *err);
dev_status_t dev_require_index(const dev_layout_t *layout, const char *name, dev_error_t *err);
dev_status_t dev_require_rank(const dev_layout_t *layout, const char *name, uint32_t rank,
                              dev_error_t *err);
dev_status_t dev_require_choice(dev_param_t param, const char *name, int64_t last,
                                dev_error_t *err);

/* `layout` must have the shape of `wanted`, whose type is ignored. */
dev_status_t dev_require_shape(const dev_layout_t *layout, const char *name, dev_layout_t wanted,
                               dev_error_t *err);

#endif
