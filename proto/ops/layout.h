/* The arithmetic of a tensor's shape. */
#ifndef DEV_PROTO_OPS_LAYOUT_H
#define DEV_PROTO_OPS_LAYOUT_H

#include <string.h>

#include "proto/ops/dtype.h"

/* The most that a layout's non-zero dimensions may multiply to. It keeps every size and offset far
 * from overflow, and below 2^53 on the wire. */
#define DEV_MAX_ELEMENTS (INT64_C(1) << 48)

/* For sizes that are not negative, and far from overflow. */
static inline int64_t dev_divide_up(int64_t value, int64_t by)
{
    return (value + by - 1) / by;
}

static inline int64_t dev_round_up(int64_t value, int64_t multiple)
{
    return dev_divide_up(value, multiple) * multiple;
}

/* The bytes of a row of `columns` elements. */
size_t dev_row_bytes(dev_dtype_t dtype, int64_t columns);

/* The groups in a row of a quantised type. The last may be short, or if it is the only one empty.
 */
static inline int64_t dev_row_groups(const dev_quantization_t *quantization, int64_t columns)
{
    return quantization->group ? dev_divide_up(columns, quantization->group) : 1;
}

/* The bytes of a row's scales. Its zero points count among them: they follow from the byte that
 * dev_row_zeros_offset() gives, a byte each, and are padded to the size of a scale. */
size_t dev_row_scale_bytes(dev_dtype_t dtype, int64_t columns);
size_t dev_row_zeros_offset(dev_dtype_t dtype, int64_t columns);

/* Everything below this call takes only layouts that passed it. */
dev_status_t dev_layout_check(const dev_layout_t *layout, dev_error_t *err);

/* The last dimension, the product of the others, and the product of all. */
int64_t dev_layout_columns(const dev_layout_t *layout);
int64_t dev_layout_rows(const dev_layout_t *layout);
int64_t dev_layout_elements(const dev_layout_t *layout);

/* The two parts of dev_layout_bytes(). */
size_t dev_layout_data_bytes(const dev_layout_t *layout);
size_t dev_layout_scale_bytes(const dev_layout_t *layout);

/* Where the scales of a row start, among all the scales. With an ordered type, those of each
 * matrix are followed by its places: a uint32 for each column, which says where in a row that
 * column is stored. The second call finds those of a row's matrix. */
size_t dev_layout_scales_offset(const dev_layout_t *layout, int64_t row);
size_t dev_layout_places_offset(const dev_layout_t *layout, int64_t row);

/* Where a column is stored. Places are data, so one that is out of range counts as the last. */
static inline int64_t dev_column_place(const void *places, int64_t column, int64_t columns)
{
    uint32_t place;
    memcpy(&place, (const char *)places + column * sizeof place, sizeof place);
    return DEV_MIN((int64_t)place, columns - 1);
}

static inline bool dev_layout_same_shape(const dev_layout_t *a, const dev_layout_t *b)
{
    if (a->rank != b->rank)
        return false;
    for (size_t i = a->rank; i-- > 0;)
        if (a->shape[i] != b->shape[i])
            return false;
    return true;
}

/* That shape with another type. */
static inline dev_layout_t dev_layout_as(dev_dtype_t dtype, const dev_layout_t *shape)
{
    dev_layout_t layout = *shape;
    layout.dtype = dtype;
    return layout;
}

/* Its type, or `usual` if it has none yet. */
static inline dev_dtype_t dev_dtype_or(const dev_layout_t *layout, dev_dtype_t usual)
{
    return layout->dtype ? layout->dtype : usual;
}

/* "bf16[2, 3]" */
dev_text_t dev_layout_text(const dev_layout_t *layout);

#endif
