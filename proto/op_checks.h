/* The checks that the op table names. Each finds its required inputs present. */
#ifndef DEV_PROTO_OP_CHECKS_H
#define DEV_PROTO_OP_CHECKS_H

#include "proto/op.h"

dev_status_t dev_check_copy(dev_op_t *op, dev_error_t *err);
dev_status_t dev_check_fill(dev_op_t *op, dev_error_t *err);
dev_status_t dev_check_cast(dev_op_t *op, dev_error_t *err);
dev_status_t dev_check_matmul(dev_op_t *op, dev_error_t *err);
dev_status_t dev_check_grouped_matmul(dev_op_t *op, dev_error_t *err);
dev_status_t dev_check_quantize(dev_op_t *op, dev_error_t *err);
dev_status_t dev_check_dequantize(dev_op_t *op, dev_error_t *err);
dev_status_t dev_check_activate(dev_op_t *op, dev_error_t *err);
dev_status_t dev_check_gather_rows(dev_op_t *op, dev_error_t *err);
dev_status_t dev_check_sum_rows(dev_op_t *op, dev_error_t *err);

/* Pieces that several of them use. `name` is the operand's or the parameter's. */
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
