/* What the references of the pointwise ops share. */
#ifndef DEV_KERNELS_REFERENCE_OPS_POINTWISE_H
#define DEV_KERNELS_REFERENCE_OPS_POINTWISE_H

#include "kernels/reference/reference.h"
#include "proto/ops/defs/pointwise.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the names */
#define FOR_EACH_ELEMENT(row, column, op)                                                          \
    for (int64_t row = 0, rows = dev_layout_rows(&(op)->out.layout); row < rows; row++)            \
        for (int64_t column = 0; column < dev_layout_columns(&(op)->out.layout); column++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A variant is in one of four classes. The usual one gets every form, those that are unusual in
 * their types or their function get a few, and the rest get none. */
enum {
    OTHER_TYPES = DEV_VARY_TYPES,
    OTHER_FUNCTION = DEV_VARY_OUT,
    NO_CASES = DEV_VARY_OUT | DEV_VARY_PARAMS,
};

/* Random integers are all huge and distinct, so half become small or extreme. True bools become any
 * byte. */
void dev_draw_edge_integers(const dev_op_t *op, dev_random_t *random);

/* Gives every operand the shape of the result. */
void dev_shape_alike(dev_op_t *op, dev_example_size_t size);

/* For the ops with several inputs. */
extern const dev_form_t dev_broadcast_forms[7];

#endif
