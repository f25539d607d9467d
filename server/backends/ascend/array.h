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
acl_type_t acl_type_of(dev_dtype_t dtype);
int64_t acl_type_bits(acl_type_t type);

array_t array_dense(uintptr_t address, acl_type_t type, shape_t shape);

/* An operand's elements as [rows, columns]; the bytes of those; and the bytes of its scales. */
array_t array_of(const dev_operand_t *operand);
array_t array_of_bytes(const dev_operand_t *operand);
array_t array_of_scale_bytes(const dev_operand_t *operand);

int64_t array_elements(array_t array);

/* The elements, and the bytes, from the first of a view to its last. */
int64_t array_extent(array_t array);
size_t array_bytes(array_t array);

bool array_is_dense(array_t array);

static inline bool array_is_aligned(array_t array)
{
    return array.address % ACL_ALIGNMENT == 0;
}

static inline void *array_pointer(array_t array)
{
    return (void *)array.address;
}

/* A dense array in another shape, and as another type, with its last axis scaled to suit. */
array_t array_reshape(array_t array, shape_t shape);
array_t array_retype(array_t array, acl_type_t type);

/* These three leave an absent array absent. Picking an entry of an axis drops that axis. */
array_t array_slice(array_t array, int axis, int64_t first, int64_t count);
array_t array_pick(array_t array, int axis, int64_t at);
array_t array_transpose(array_t array, int axis); /* with the next one */

#endif
