/* A tensor as a kernel sees it, and the arithmetic of its strides. */
#ifndef DEV_PROTO_OPS_OPERAND_H
#define DEV_PROTO_OPS_OPERAND_H

#include <string.h>

#include "proto/ops/layout.h"

/* The addresses are the device's, and `data` is aligned to an element. An optional operand that is
 * absent has dtype 0. */
typedef struct {
    dev_layout_t layout;
    void *data;
    void *scales;                  /* the quantised types only */
    bool strided;                  /* false if it is dense, as every quantised or empty one is */
    int64_t strides[DEV_MAX_RANK]; /* in elements; set only if it is strided */
} dev_operand_t;

/* Makes it absent. */
static inline void dev_operand_clear(dev_operand_t *operand)
{
    operand->layout.dtype = 0;
    operand->layout.rank = 0;
    operand->data = operand->scales = NULL;
    operand->strided = false;
}

/* Touches no more of either than it must. */
static inline void dev_operand_assign(dev_operand_t *to, const dev_operand_t *from)
{
    memcpy(to, from, offsetof(dev_operand_t, strides));
    if (from->strided)
        memcpy(to->strides, from->strides, sizeof to->strides);
}

/* Whether strides, none negative, describe anything but the dense layout. */
bool dev_layout_is_strided(const dev_layout_t *layout, const int64_t *strides);

/* The bytes from the first element to the end of the last, for strides that were checked. */
size_t dev_strides_extent(const dev_layout_t *layout, const int64_t *strides);

/* The same for any operand, leaving out its scales. */
static inline size_t dev_operand_data_bytes(const dev_operand_t *operand)
{
    return operand->strided ? dev_strides_extent(&operand->layout, operand->strides)
                            : dev_layout_data_bytes(&operand->layout);
}

/* How many elements from the first one is the one of that row-major index. */
int64_t dev_strides_offset(const dev_layout_t *layout, const int64_t *strides, int64_t index);

/* Gives an operand with a valid layout those strides, or with NULL dense ones, after checking. */
dev_status_t dev_operand_set_strides(dev_operand_t *operand, const int64_t *strides,
                                     dev_error_t *err);

/* The stride of a dimension, whether the operand is strided or dense. */
int64_t dev_operand_stride(const dev_operand_t *operand, uint32_t dimension);

/* The one stride that steps through the dimensions before `end` in order; -1 if there is none. */
int64_t dev_operand_outer_stride(const dev_operand_t *operand, uint32_t end);

/* The elements from each row to the next, through all leading dimensions; -1 if that varies. */
static inline int64_t dev_operand_row_stride(const dev_operand_t *operand)
{
    return operand->strided ? dev_operand_outer_stride(operand, operand->layout.rank - 1)
                            : dev_layout_columns(&operand->layout);
}

/* Gives an operand the shape of `to` by NumPy's rule, with strides of 0. False, with no change, if
 * it does not broadcast to that. */
bool dev_operand_broadcast(dev_operand_t *operand, const dev_layout_t *to);

/* "f32[2, 3]", or "f32[2, 3] with strides [1, 2]" */
dev_text_t dev_operand_text(const dev_operand_t *operand);

#endif
