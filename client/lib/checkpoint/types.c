#include "client/lib/checkpoint/types.h"

#include "proto/ops/layout.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

static const dev_file_type_t types[] = {
    {"BF16", "bf16", 16},
    {"F16", "f16", 16},
    {"F32", "f32", 32},
    {"U8", "uint8", 8},
    {"I8", "int8", 8},
    {"I32", "int32", 32},
    {"I64", "int64", 64},
    /* No op takes the rest. */
    {"BOOL", "bool", 8},
    {"F4", "f4", 4},
    {"F6_E2M3", "f6_e2m3", 6},
    {"F6_E3M2", "f6_e3m2", 6},
    {"F8_E4M3", "f8_e4m3", 8},
    {"F8_E5M2", "f8_e5m2", 8},
    {"F8_E8M0", "f8_e8m0", 8},
    {"F8_E4M3FNUZ", "f8_e4m3fnuz", 8},
    {"F8_E5M2FNUZ", "f8_e5m2fnuz", 8},
    {"I16", "i16", 16},
    {"U16", "u16", 16},
    {"U32", "u32", 32},
    {"U64", "u64", 64},
    {"F64", "f64", 64},
    {"C64", "c64", 64},
};

const dev_file_type_t *dev_file_type(const char *stored)
{
    for (size_t i = 0; i < DEV_COUNT(types); i++)
        if (strcmp(stored, types[i].stored) == 0)
            return &types[i];
    return NULL;
}

const dev_file_type_t *dev_file_type_named(const char *name)
{
    for (size_t i = 0; i < DEV_COUNT(types); i++)
        if (strcmp(name, types[i].name) == 0 || strcasecmp(name, types[i].stored) == 0)
            return &types[i];
    return NULL;
}

dev_status_t dev_file_type_bytes(const dev_file_type_t *type, uint32_t rank, const int64_t *shape,
                                 uint64_t *out_bytes, dev_error_t *err)
{
    int64_t elements = 1;
    bool empty = false;
    for (uint32_t i = 0; i < rank; i++) {
        if (shape[i] < 0)
            return dev_fail(err, DEV_ERR_SHAPE, "a dimension is negative: %" PRId64, shape[i]);
        empty |= shape[i] == 0;
        if (__builtin_mul_overflow(elements, DEV_MAX(shape[i], 1), &elements) ||
            elements > DEV_MAX_ELEMENTS)
            return dev_fail(err, DEV_ERR_LIMIT,
                            "its size overflows: a tensor holds at most 2^48 elements");
    }
    uint64_t bits = empty ? 0 : (uint64_t)elements * type->bits;
    if (bits % 8)
        return dev_fail(err, DEV_ERR_SHAPE,
                        "%" PRId64 " elements of %u bits do not fill a whole number of bytes",
                        elements, type->bits);
    *out_bytes = bits / 8;
    return DEV_OK;
}
