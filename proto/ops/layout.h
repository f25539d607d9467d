/* Element types, and the arithmetic of a tensor's shape. */
#ifndef DEV_PROTO_OPS_LAYOUT_H
#define DEV_PROTO_OPS_LAYOUT_H

#include "proto/base/error.h"

#define DEV_DTYPE_END (DEV_BOOL + 1) /* types are numbered from 1 up to this */
#define DEV_MX_BLOCK  32             /* elements that share an MX scale */

/* The most that a layout's non-zero dimensions may multiply to. It keeps every size and offset far
 * from overflow, and below 2^53 on the wire. */
#define DEV_MAX_ELEMENTS (INT64_C(1) << 48)

/* Sets of types. */
#define DEV_TYPE(dtype)   (UINT64_C(1) << (dtype))
#define DEV_ALL_TYPES     (DEV_TYPE(DEV_DTYPE_END) - DEV_TYPE(1))
#define DEV_FLOAT_TYPES   (DEV_TYPE(DEV_F32) | DEV_TYPE(DEV_F16) | DEV_TYPE(DEV_BF16))
#define DEV_INDEX_TYPES   (DEV_TYPE(DEV_INT32) | DEV_TYPE(DEV_INT64))
#define DEV_INTEGER_TYPES (DEV_INDEX_TYPES | DEV_TYPE(DEV_INT8) | DEV_TYPE(DEV_UINT8))
#define DEV_QUANTIZED_TYPES                                                                        \
    (DEV_TYPE(DEV_QINT8) | DEV_TYPE(DEV_MXFP8) | DEV_TYPE(DEV_MXFP8_E5M2) | DEV_TYPE(DEV_MXFP4))
#define DEV_PLAIN_TYPES (DEV_ALL_TYPES & ~DEV_QUANTIZED_TYPES)

/* For sizes that are not negative, and far from overflow. */
static inline int64_t dev_divide_up(int64_t value, int64_t by)
{
    return (value + by - 1) / by;
}

static inline int64_t dev_round_up(int64_t value, int64_t multiple)
{
    return dev_divide_up(value, multiple) * multiple;
}

static inline bool dev_dtype_is_float(dev_dtype_t dtype)
{
    return dtype == DEV_F32 || dtype == DEV_F16 || dtype == DEV_BF16;
}

static inline bool dev_dtype_is_int8(dev_dtype_t dtype)
{
    return dtype == DEV_INT8 || dtype == DEV_QINT8;
}

static inline bool dev_dtype_is_mx(dev_dtype_t dtype)
{
    return dtype == DEV_MXFP8 || dtype == DEV_MXFP8_E5M2 || dtype == DEV_MXFP4;
}

static inline bool dev_dtype_is_quantized(dev_dtype_t dtype)
{
    return dtype == DEV_QINT8 || dev_dtype_is_mx(dtype);
}

/* The bytes of a row of `columns` elements, and of that row's scales. */
size_t dev_row_bytes(dev_dtype_t dtype, int64_t columns);
size_t dev_row_scale_bytes(dev_dtype_t dtype, int64_t columns);

/* Everything below this call takes only layouts that passed it. */
dev_status_t dev_layout_check(const dev_layout_t *layout, dev_error_t *err);

/* The last dimension, the product of the others, and the product of all. */
int64_t dev_layout_columns(const dev_layout_t *layout);
int64_t dev_layout_rows(const dev_layout_t *layout);
int64_t dev_layout_elements(const dev_layout_t *layout);

/* The two parts of dev_layout_bytes(). */
size_t dev_layout_data_bytes(const dev_layout_t *layout);
size_t dev_layout_scale_bytes(const dev_layout_t *layout);

/* The bits of an element, by its type. */
extern const uint8_t dev_dtype_bits[DEV_DTYPE_END];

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
