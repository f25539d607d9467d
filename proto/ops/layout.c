#include "proto/ops/layout.h"

#include <inttypes.h>
#include <stdio.h>

size_t dev_row_bytes(dev_dtype_t dtype, int64_t columns)
{
    return ((size_t)columns * dev_dtype_bits(dtype) + 7) / 8;
}

size_t dev_row_zeros_offset(dev_dtype_t dtype, int64_t columns)
{
    const dev_quantization_t quantization = dev_dtype_quantization(dtype);
    return dev_row_bytes(quantization.scale_dtype, dev_row_groups(&quantization, columns));
}

size_t dev_row_scale_bytes(dev_dtype_t dtype, int64_t columns)
{
    if (!dev_dtype_is_quantized(dtype))
        return 0;
    const dev_quantization_t quantization = dev_dtype_quantization(dtype);
    const size_t groups = (size_t)dev_row_groups(&quantization, columns);
    const size_t size = dev_row_bytes(quantization.scale_dtype, 1);
    return groups * size + (quantization.zero_points ? (groups + size - 1) & -size : 0);
}

dev_status_t dev_layout_check(const dev_layout_t *layout, dev_error_t *err)
{
    DEV_TRY(dev_dtype_check(layout->dtype, err));
    if (layout->rank > DEV_MAX_RANK)
        return dev_fail(err, DEV_ERR_SHAPE, "rank %" PRIu32 " is above the limit of %d",
                        layout->rank, DEV_MAX_RANK);
    if (layout->rank == 0 && dev_dtype_is_quantized(layout->dtype))
        return dev_fail(err, DEV_ERR_SHAPE, "a tensor of %s needs a dimension for its scales",
                        dev_dtype_name(layout->dtype));
    if (dev_dtype_is_ordered(layout->dtype) && layout->rank != 2 && layout->rank != 3)
        return dev_fail(err, DEV_ERR_SHAPE,
                        "%s is ordered, and so must be a matrix or a stack of them",
                        dev_layout_text(layout).text);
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

/* The bytes before a row's scales, if those include the places of that many matrices. */
static size_t scale_bytes_of(const dev_layout_t *layout, int64_t rows, int64_t matrices)
{
    const int64_t columns = dev_layout_columns(layout);
    return (size_t)rows * dev_row_scale_bytes(layout->dtype, columns) +
           (size_t)(matrices * columns) * sizeof(uint32_t);
}

size_t dev_layout_scale_bytes(const dev_layout_t *layout)
{
    if (!dev_dtype_is_quantized(layout->dtype))
        return 0;
    const int64_t matrices = layout->rank == 3 ? layout->shape[0] : 1;
    return scale_bytes_of(layout, dev_layout_rows(layout),
                          dev_dtype_is_ordered(layout->dtype) ? matrices : 0);
}

size_t dev_layout_scales_offset(const dev_layout_t *layout, int64_t row)
{
    const bool stacked = dev_dtype_is_ordered(layout->dtype) && layout->rank == 3 && row;
    return scale_bytes_of(layout, row, stacked ? row / layout->shape[1] : 0);
}

size_t dev_layout_places_offset(const dev_layout_t *layout, int64_t row)
{
    const int64_t height = layout->shape[layout->rank - 2], matrix = row ? row / height : 0;
    return scale_bytes_of(layout, (matrix + 1) * height, matrix);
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
    char text[DEV_DTYPE_NAME_BYTES + DEV_MAX_RANK * sizeof "-9223372036854775808, "];
    int used = sprintf(text, "%s[", dev_dtype_name(layout->dtype));
    for (uint32_t i = 0; i < layout->rank; i++)
        used += sprintf(text + used, "%s%" PRId64, i ? ", " : "", layout->shape[i]);
    return dev_text_format("%s]", text);
}
