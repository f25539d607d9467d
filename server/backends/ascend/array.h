/* A strided view of device memory, passed by value. These calls only do arithmetic. */
#ifndef DEV_SERVER_ASCEND_ARRAY_H
#define DEV_SERVER_ASCEND_ARRAY_H

#include "proto/ops/op.h"
#include "server/backends/ascend/acl.h"

#define ARRAY_MAX_RANK 4

typedef struct {
    int rank;
    int64_t dims[ARRAY_MAX_RANK];
} shape_t;

#define SHAPE(...)                                                                                 \
    ((shape_t){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

/* Rank 0 means an operand that is absent. Strides count elements, of 4 bits too. */
typedef struct {
    uintptr_t address;
    acl_type_t type;
    shape_t shape;
    int64_t strides[ARRAY_MAX_RANK];
} array_t;

#define NO_ARRAY ((array_t){.type = ACL_NO_TYPE})

/* The type of a tensor's elements, scales aside. */
static inline acl_type_t acl_type_of(dev_dtype_t dtype)
{
    static const acl_type_t types[DEV_DTYPE_END] = {
        [0] = ACL_NO_TYPE,      [DEV_F32] = ACL_F32,         [DEV_F16] = ACL_F16,
        [DEV_BF16] = ACL_BF16,  [DEV_INT8] = ACL_I8,         [DEV_UINT8] = ACL_U8,
        [DEV_INT32] = ACL_I32,  [DEV_INT64] = ACL_I64,       [DEV_QINT8] = ACL_I8,
        [DEV_MXFP8] = ACL_E4M3, [DEV_MXFP8_E5M2] = ACL_E5M2, [DEV_MXFP4] = ACL_E2M1,
        [DEV_BOOL] = ACL_U8,
    };
    return types[dtype];
}

static inline int64_t acl_type_bits(acl_type_t type)
{
    switch (type) {
    case ACL_E2M1:
        return 4;
    case ACL_F16:
    case ACL_BF16:
    case ACL_I16:
        return 16;
    case ACL_F32:
    case ACL_I32:
        return 32;
    case ACL_I64:
        return 64;
    default:
        return 8;
    }
}

static inline array_t array_dense(uintptr_t address, acl_type_t type, shape_t shape)
{
    array_t array = {address, type, shape, {0}};
    int64_t stride = 1;
    for (int i = shape.rank; i-- > 0; stride *= shape.dims[i])
        array.strides[i] = stride;
    return array;
}

/* An operand's elements as [rows, columns]; the bytes of those; and the bytes of its scales. */
static inline array_t array_of(const dev_operand_t *operand)
{
    const dev_layout_t *layout = &operand->layout;
    return array_dense((uintptr_t)operand->data, acl_type_of(layout->dtype),
                       SHAPE(dev_layout_rows(layout), dev_layout_columns(layout)));
}

static inline array_t array_of_bytes(const dev_operand_t *operand)
{
    const dev_layout_t *layout = &operand->layout;
    int64_t bytes = (int64_t)dev_row_bytes(layout->dtype, dev_layout_columns(layout));
    return array_dense((uintptr_t)operand->data, ACL_U8, SHAPE(dev_layout_rows(layout), bytes));
}

static inline array_t array_of_scale_bytes(const dev_operand_t *operand)
{
    const dev_layout_t *layout = &operand->layout;
    int64_t bytes = (int64_t)dev_row_scale_bytes(layout->dtype, dev_layout_columns(layout));
    return array_dense((uintptr_t)operand->scales, ACL_U8, SHAPE(dev_layout_rows(layout), bytes));
}

static inline int64_t array_elements(array_t array)
{
    int64_t count = array.shape.rank > 0;
    for (int i = 0; i < array.shape.rank; i++)
        count *= array.shape.dims[i];
    return count;
}

/* The elements, and the bytes, from the first of a view to its last. */
static inline int64_t array_extent(array_t array)
{
    if (array_elements(array) == 0)
        return 0;
    int64_t last = 0;
    for (int i = 0; i < array.shape.rank; i++)
        last += (array.shape.dims[i] - 1) * array.strides[i];
    return last + 1;
}

static inline size_t array_bytes(array_t array)
{
    return (size_t)(array_extent(array) * acl_type_bits(array.type) + 7) / 8;
}

/* A dense array in another shape, and as another type, with its last axis scaled to suit. */
static inline array_t array_reshape(array_t array, shape_t shape)
{
    return array_dense(array.address, array.type, shape);
}

static inline array_t array_retype(array_t array, acl_type_t type)
{
    int64_t *last = &array.shape.dims[array.shape.rank - 1];
    *last = *last * acl_type_bits(array.type) / acl_type_bits(type);
    return array_dense(array.address, type, array.shape);
}

static inline bool array_is_dense(array_t array)
{
    array_t dense = array_reshape(array, array.shape);
    for (int i = 0; i < array.shape.rank; i++)
        if (array.shape.dims[i] > 1 && array.strides[i] != dense.strides[i])
            return false;
    return true;
}

static inline bool array_is_aligned(array_t array)
{
    return array.address % ACL_ALIGNMENT == 0;
}

static inline void *array_pointer(array_t array)
{
    return (void *)array.address;
}

/* These three leave an absent array absent. Picking an entry of an axis drops that axis. */
static inline array_t array_slice(array_t array, int axis, int64_t first, int64_t count)
{
    if (array.shape.rank == 0)
        return array;
    array.address += (uintptr_t)(first * array.strides[axis] * acl_type_bits(array.type) / 8);
    array.shape.dims[axis] = count;
    return array;
}

static inline array_t array_pick(array_t array, int axis, int64_t at)
{
    if (array.shape.rank == 0)
        return array;
    array = array_slice(array, axis, at, 1);
    array.shape.rank--;
    for (int i = axis; i < array.shape.rank; i++) {
        array.shape.dims[i] = array.shape.dims[i + 1];
        array.strides[i] = array.strides[i + 1];
    }
    return array;
}

/* Exchanges an axis with the next one. */
static inline array_t array_transpose(array_t array, int axis)
{
    array_t swapped = array;
    for (int i = 0; i < 2; i++) {
        swapped.shape.dims[axis + i] = array.shape.dims[axis + 1 - i];
        swapped.strides[axis + i] = array.strides[axis + 1 - i];
    }
    return swapped;
}

#endif
