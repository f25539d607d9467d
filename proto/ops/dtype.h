/* The types of tensors. docs/formats.md describes them, and how they are numbered. */
#ifndef DEV_PROTO_OPS_DTYPE_H
#define DEV_PROTO_OPS_DTYPE_H

#include "proto/base/error.h"

/* Families are numbered from 1 up to this. Tables and sets go by DEV_FAMILY() of a type. */
#define DEV_DTYPE_END        (DEV_HIF8 + 1)
#define DEV_DTYPE_NAME_BYTES 32 /* the most, with the NUL */
#define DEV_MX_BLOCK         32 /* elements that share an MX scale */
#define DEV_UINT4_ZERO       8  /* the zero point of a type that stores none */

/* Sets of families. */
#define DEV_TYPE(dtype)   (UINT64_C(1) << DEV_FAMILY(dtype))
#define DEV_ALL_TYPES     (DEV_TYPE(DEV_DTYPE_END) - DEV_TYPE(1))
#define DEV_FLOAT_TYPES   (DEV_TYPE(DEV_F32) | DEV_TYPE(DEV_F16) | DEV_TYPE(DEV_BF16))
#define DEV_INDEX_TYPES   (DEV_TYPE(DEV_INT32) | DEV_TYPE(DEV_INT64))
#define DEV_INTEGER_TYPES (DEV_INDEX_TYPES | DEV_TYPE(DEV_INT8) | DEV_TYPE(DEV_UINT8))
#define DEV_MX_TYPES      (DEV_TYPE(DEV_MXFP8) | DEV_TYPE(DEV_MXFP8_E5M2) | DEV_TYPE(DEV_MXFP4))
#define DEV_QINT8_TYPES   (DEV_TYPE(DEV_QINT8) | DEV_TYPE(DEV_QINT8_G32))
/* The quantised types but qint8 and the MX ones. Code for them asks dev_dtype_quantization(). */
#define DEV_FAMILY_TYPES                                                                           \
    (DEV_TYPE(DEV_QINT4) | DEV_TYPE(DEV_QINT8_G32) | DEV_TYPE(DEV_FP8) | DEV_TYPE(DEV_HIF8))
#define DEV_QUANTIZED_TYPES (DEV_TYPE(DEV_QINT8) | DEV_MX_TYPES | DEV_FAMILY_TYPES)
#define DEV_PLAIN_TYPES     (DEV_ALL_TYPES & ~DEV_QUANTIZED_TYPES)
/* Those whose elements are small whole numbers, or for mxfp4 their halves. */
#define DEV_WHOLE_WEIGHT_TYPES                                                                     \
    (DEV_TYPE(DEV_INT8) | DEV_QINT8_TYPES | DEV_TYPE(DEV_QINT4) | DEV_TYPE(DEV_MXFP4))

/* A type other than its family's usual one has these above its family's number. */
enum {
    DEV_DTYPE_GROUP_SHIFT = 8,  /* 3 bits: 1 for a row, 2 for 32 elements, 3 for 64, 4 for 128 */
    DEV_DTYPE_SCALE_SHIFT = 11, /* 2 bits: the float type of the scales */
    DEV_DTYPE_ZERO_POINTS = 1 << 13,
    DEV_DTYPE_ORDERED = 1 << 14,
};

/* Refuses a number that is no type. Everything below takes only those that are. */
dev_status_t dev_dtype_check(int64_t number, dev_error_t *err);

/* The first type for 0, else the next one, through every family; 0 after the last. */
dev_dtype_t dev_dtype_next(dev_dtype_t dtype);

static inline bool dev_dtype_is_float(dev_dtype_t dtype)
{
    return dtype == DEV_F32 || dtype == DEV_F16 || dtype == DEV_BF16;
}

/* int8 with at most a scale for each row, so that a whole row of products sums as integers. */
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
    return DEV_TYPE(dtype) & DEV_QUANTIZED_TYPES;
}

static inline bool dev_dtype_is_ordered(dev_dtype_t dtype)
{
    return dtype & DEV_DTYPE_ORDERED;
}

/* Of an element; 0 for no type. */
static inline int dev_dtype_bits(dev_dtype_t dtype)
{
    static const uint8_t bits[DEV_DTYPE_END] = {
        [DEV_F32] = 32,  [DEV_F16] = 16,       [DEV_BF16] = 16,  [DEV_INT8] = 8,
        [DEV_UINT8] = 8, [DEV_INT32] = 32,     [DEV_INT64] = 64, [DEV_QINT8] = 8,
        [DEV_MXFP8] = 8, [DEV_MXFP8_E5M2] = 8, [DEV_MXFP4] = 4,  [DEV_BOOL] = 8,
        [DEV_QINT4] = 4, [DEV_QINT8_G32] = 8,  [DEV_FP8] = 8,    [DEV_HIF8] = 8,
    };
    return bits[DEV_FAMILY(dtype)];
}

#endif
