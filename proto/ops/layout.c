#include "proto/ops/layout.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char *const names[DEV_DTYPE_END] = {
    [DEV_F32] = "f32",     [DEV_F16] = "f16",
    [DEV_BF16] = "bf16",   [DEV_INT8] = "int8",
    [DEV_UINT8] = "uint8", [DEV_INT32] = "int32",
    [DEV_INT64] = "int64", [DEV_QINT8] = "qint8",
    [DEV_MXFP8] = "mxfp8", [DEV_MXFP8_E5M2] = "mxfp8_e5m2",
    [DEV_MXFP4] = "mxfp4", [DEV_BOOL] = "bool",
};

const uint8_t dev_dtype_bits[DEV_DTYPE_END] = {
    [DEV_F32] = 32,  [DEV_F16] = 16,       [DEV_BF16] = 16,  [DEV_INT8] = 8,
    [DEV_UINT8] = 8, [DEV_INT32] = 32,     [DEV_INT64] = 64, [DEV_QINT8] = 8,
    [DEV_MXFP8] = 8, [DEV_MXFP8_E5M2] = 8, [DEV_MXFP4] = 4,  [DEV_BOOL] = 8,
};

const char *dev_dtype_name(dev_dtype_t dtype)
{
    return (size_t)dtype < DEV_DTYPE_END ? names[dtype] : NULL;
}

dev_dtype_t dev_dtype_from_name(const char *name)
{
    for (int dtype = 1; name && dtype < DEV_DTYPE_END; dtype++)
        if (strcmp(name, names[dtype]) == 0)
            return (dev_dtype_t)dtype;
    return (dev_dtype_t)0;
}

size_t dev_row_bytes(dev_dtype_t dtype, int64_t columns)
{
    return ((size_t)columns * dev_dtype_bits[dtype] + 7) / 8;
}

size_t dev_row_scale_bytes(dev_dtype_t dtype, int64_t columns)
{
    if (dev_dtype_is_mx(dtype))
        return ((size_t)columns + DEV_MX_BLOCK - 1) / DEV_MX_BLOCK;
    return dtype == DEV_QINT8 ? sizeof(float) : 0;
}

dev_status_t dev_layout_check(const dev_layout_t *layout, dev_error_t *err)
{
    if (!dev_dtype_name(layout->dtype))
        return dev_fail(err, DEV_ERR_TYPE, "%u is not a type: they are numbered 1 to %d",
                        (unsigned)layout->dtype, DEV_DTYPE_END - 1);
    if (layout->rank > DEV_MAX_RANK)
        return dev_fail(err, DEV_ERR_SHAPE, "rank %" PRIu32 " is above the limit of %d",
                        layout->rank, DEV_MAX_RANK);
    if (layout->rank == 0 && dev_dtype_is_quantized(layout->dtype))
        return dev_fail(err, DEV_ERR_SHAPE, "a tensor of %s needs a dimension for its scales",
                        dev_dtype_name(layout->dtype));
    int64_t product = 1;
    for (uint32_t i = 0; i < layout->rank; i++) {
        if (layout->shape[i] < 0)
            return dev_fail(err, DEV_ERR_SHAPE, "%s has a negative dimension",
                            dev_layout_text(layout).text);
        if (__builtin_mul_overflow(product, DEV_MAX(layout->shape[i], 1), &product) ||
            product > DEV_MAX_ELEMENTS)
            return dev_fail(err, DEV_ERR_LIMIT,
                            "the size of %s overflows: a tensor holds at most 2^48 elements",
                            dev_layout_text(layout).text);
    }
    return DEV_OK;
}

int64_t dev_layout_columns(const dev_layout_t *layout)
{
    return layout->rank ? layout->shape[layout->rank - 1] : 1;
}

int64_t dev_layout_rows(const dev_layout_t *layout)
{
    int64_t rows = 1;
    for (uint32_t i = 0; i + 1 < layout->rank; i++)
        rows *= layout->shape[i];
    return rows;
}

int64_t dev_layout_elements(const dev_layout_t *layout)
{
    return dev_layout_rows(layout) * dev_layout_columns(layout);
}

size_t dev_layout_data_bytes(const dev_layout_t *layout)
{
    return (size_t)dev_layout_rows(layout) *
           dev_row_bytes(layout->dtype, dev_layout_columns(layout));
}

size_t dev_layout_scale_bytes(const dev_layout_t *layout)
{
    return (size_t)dev_layout_rows(layout) *
           dev_row_scale_bytes(layout->dtype, dev_layout_columns(layout));
}

size_t dev_layout_bytes(const dev_layout_t *layout)
{
    dev_error_t ignored;
    if (!layout || dev_layout_check(layout, &ignored) != DEV_OK)
        return 0;
    return dev_layout_data_bytes(layout) + dev_layout_scale_bytes(layout);
}

dev_text_t dev_layout_text(const dev_layout_t *layout)
{
    /* The longest name and eight dimensions of 20 characters fit. */
    dev_text_t out;
    int used = sprintf(out.text, "%s[", dev_dtype_name(layout->dtype));
    for (uint32_t i = 0; i < layout->rank; i++)
        used += sprintf(out.text + used, "%s%" PRId64, i ? ", " : "", layout->shape[i]);
    sprintf(out.text + used, "]");
    return out;
}
