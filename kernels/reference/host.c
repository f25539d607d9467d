#include "kernels/reference/host.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/reference/quantized.h"

dev_status_t dev_operand_alloc(const dev_layout_t *layout, dev_operand_t *out_operand,
                               dev_error_t *err)
{
    DEV_TRY(dev_layout_check(layout, err));
    size_t bytes = dev_layout_bytes(layout);
    uint8_t *data = calloc(DEV_MAX(bytes, 1), 1);
    if (!data)
        return dev_fail(err, DEV_ERR_NO_MEMORY, "cannot allocate %zu bytes on the host for %s",
                        bytes, dev_layout_text(layout).text);
    *out_operand = (dev_operand_t){.layout = *layout, .data = data};
    if (dev_dtype_is_quantized(layout->dtype))
        out_operand->scales = data + dev_layout_data_bytes(layout);
    return DEV_OK;
}

void dev_operand_free(dev_operand_t *operand)
{
    free(operand->data);
    *operand = (dev_operand_t){0};
}

/* ---- Elements -------------------------------------------------------------------------------- */

size_t dev_operand_bytes(const dev_operand_t *operand)
{
    return operand->strided ? dev_strides_extent(&operand->layout, operand->strides)
                            : dev_layout_bytes(&operand->layout);
}

dev_layout_t dev_operand_storage(const dev_operand_t *operand)
{
    dev_dtype_t dtype = operand->layout.dtype;
    if (!operand->strided)
        return operand->layout;
    return (dev_layout_t){
        dtype, 1, {(int64_t)(dev_operand_bytes(operand) / dev_row_bytes(dtype, 1))}};
}

void *dev_operand_at(const dev_operand_t *operand, int64_t row, int64_t column)
{
    int64_t at = row * dev_layout_columns(&operand->layout) + column;
    if (operand->strided)
        at = dev_strides_offset(&operand->layout, operand->strides, at);
    return (uint8_t *)operand->data + dev_row_bytes(operand->layout.dtype, at);
}

static void *row_data(const dev_operand_t *operand, int64_t row)
{
    const dev_layout_t *layout = &operand->layout;
    if (operand->strided)
        return dev_operand_at(operand, row, 0);
    return (uint8_t *)operand->data +
           row * dev_row_bytes(layout->dtype, dev_layout_columns(layout));
}

static uint8_t *row_scales(const dev_operand_t *operand, int64_t row)
{
    return (uint8_t *)operand->scales + dev_layout_scales_offset(&operand->layout, row);
}

dev_operand_t dev_operand_rows(const dev_operand_t *operand, int64_t first, int64_t count)
{
    return (dev_operand_t){
        {operand->layout.dtype, 2, {count, dev_layout_columns(&operand->layout)}},
        .data = row_data(operand, first),
        .scales = operand->scales ? row_scales(operand, first) : NULL};
}

void dev_operand_copy_row(const dev_operand_t *in, int64_t from, const dev_operand_t *out,
                          int64_t to)
{
    dev_dtype_t dtype = in->layout.dtype;
    int64_t columns = dev_layout_columns(&in->layout);
    if (in->strided || out->strided)
        for (int64_t i = 0; i < columns; i++)
            memcpy(dev_operand_at(out, to, i), dev_operand_at(in, from, i),
                   dev_row_bytes(dtype, 1));
    else if (columns)
        memcpy(row_data(out, to), row_data(in, from), dev_row_bytes(dtype, columns));
    if (dev_row_scale_bytes(dtype, columns))
        memcpy(row_scales(out, to), row_scales(in, from), dev_row_scale_bytes(dtype, columns));
}

void dev_operand_copy(const dev_operand_t *in, const dev_operand_t *out)
{
    if (dev_dtype_is_ordered(in->layout.dtype) && dev_layout_bytes(&in->layout))
        memcpy(out->scales, in->scales, dev_layout_scale_bytes(&in->layout));
    int64_t rows = dev_layout_bytes(&in->layout) ? dev_layout_rows(&in->layout) : 0;
    for (int64_t row = 0; row < rows; row++)
        dev_operand_copy_row(in, row, out, row);
}

static void get_contiguous(const dev_operand_t *operand, int64_t row, int64_t first, int64_t count,
                           double *restrict out_values)
{
    const void *data = row_data(operand, row);
    switch (operand->layout.dtype) {
    case DEV_F32:
        for (int64_t i = 0; i < count; i++)
            out_values[i] = ((const float *)data)[first + i];
        break;
    case DEV_F16:
        for (int64_t i = 0; i < count; i++)
            out_values[i] = dev_f16_to_f32(((const uint16_t *)data)[first + i]);
        break;
    case DEV_BF16:
        for (int64_t i = 0; i < count; i++)
            out_values[i] = dev_bf16_to_f32(((const uint16_t *)data)[first + i]);
        break;
    case DEV_INT8:
        for (int64_t i = 0; i < count; i++)
            out_values[i] = ((const int8_t *)data)[first + i];
        break;
    case DEV_UINT8:
        for (int64_t i = 0; i < count; i++)
            out_values[i] = ((const uint8_t *)data)[first + i];
        break;
    case DEV_BOOL:
        for (int64_t i = 0; i < count; i++)
            out_values[i] = ((const uint8_t *)data)[first + i] != 0;
        break;
    case DEV_INT32:
        for (int64_t i = 0; i < count; i++)
            out_values[i] = ((const int32_t *)data)[first + i];
        break;
    case DEV_INT64:
        for (int64_t i = 0; i < count; i++)
            out_values[i] = (double)((const int64_t *)data)[first + i];
        break;
    default:
        dev_quantized_get_run(operand, row, first, count, out_values);
    }
}

void dev_operand_get_run(const dev_operand_t *operand, int64_t row, int64_t first, int64_t count,
                         double *restrict out_values)
{
    if (!operand->strided || operand->strides[operand->layout.rank - 1] == 1) {
        get_contiguous(operand, row, first, count, out_values);
        return;
    }
    dev_operand_t element = {.layout.dtype = operand->layout.dtype};
    for (int64_t i = 0; i < count; i++) {
        element.data = dev_operand_at(operand, row, first + i);
        get_contiguous(&element, 0, 0, 1, &out_values[i]);
    }
}

double dev_operand_get(const dev_operand_t *operand, int64_t row, int64_t column)
{
    double value = 0;
    dev_operand_get_run(operand, row, column, 1, &value);
    return value;
}

int64_t dev_operand_get_integer(const dev_operand_t *operand, int64_t row, int64_t column)
{
    return operand->layout.dtype == DEV_INT64
               ? *(const int64_t *)dev_operand_at(operand, row, column)
               : (int64_t)dev_operand_get(operand, row, column);
}

void dev_operand_set_integer(const dev_operand_t *operand, int64_t row, int64_t column,
                             int64_t value)
{
    dev_dtype_t dtype = operand->layout.dtype;
    value = dtype == DEV_BOOL ? value != 0 : value;
    memcpy(dev_operand_at(operand, row, column), &value, dev_row_bytes(dtype, 1));
}

void dev_operand_set(const dev_operand_t *operand, int64_t row, int64_t column, double value)
{
    void *data = row_data(operand, row);
    column *= operand->strided ? operand->strides[operand->layout.rank - 1] : 1;
    switch (operand->layout.dtype) {
    case DEV_F32:
        ((float *)data)[column] = (float)value;
        break;
    case DEV_F16:
        ((uint16_t *)data)[column] = dev_f16_from_f32(dev_f32_round_to_odd(value));
        break;
    case DEV_BF16:
        ((uint16_t *)data)[column] = dev_bf16_from_f32(dev_f32_round_to_odd(value));
        break;
    case DEV_INT32:
        ((uint32_t *)data)[column] = (uint32_t)(int64_t)value;
        break;
    case DEV_INT64:
        ((int64_t *)data)[column] = (int64_t)value;
        break;
    case DEV_BOOL:
        ((uint8_t *)data)[column] = value != 0;
        break;
    default:
        ((uint8_t *)data)[column] = (uint8_t)(int64_t)value;
    }
}

/* ---- Seeded data ----------------------------------------------------------------------------- */

/* SplitMix64. */
uint64_t dev_random_next(dev_random_t *random)
{
    uint64_t bits = random->state += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

int64_t dev_random_below(dev_random_t *random, int64_t bound)
{
    return (int64_t)(dev_random_next(random) % (uint64_t)bound);
}

/* A 1 in each lane of a word. */
#define LANES_8  0x0101010101010101
#define LANES_16 0x0001000100010001
#define LANES_32 0x0000000100000001

/* Each lane gets its bits under `mask` at random, plus `base`. */
typedef struct {
    uint64_t lanes;
    uint32_t mask, base;
} pattern_t;

static void fill_pattern(uint8_t *data, size_t bytes, pattern_t pattern, dev_random_t *random)
{
    uint64_t mask = pattern.lanes * pattern.mask, base = pattern.lanes * pattern.base;
    dev_random_t local = *random; /* which the stores cannot alias */
    for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
        uint64_t word = (dev_random_next(&local) & mask) + base;
        if (bytes - at >= sizeof word)
            memcpy(data + at, &word, sizeof word);
        else
            memcpy(data + at, &word, bytes - at);
    }
    *random = local;
}

void dev_operand_randomize(const dev_operand_t *operand, dev_random_t *random)
{
    /* Floats spread evenly over eight octaves, from 2^-6 to 4, and scales over four. That long a
     * tail makes single products large beside a sum's error bound, so that a lost one shows. */
    static const struct {
        pattern_t elements, scales;
    } patterns[DEV_DTYPE_END] = {
        [DEV_F32] = {.elements = {LANES_32, 0x83FFFFFF, 121U << 23}},
        [DEV_F16] = {.elements = {LANES_16, 0x9FFF, 9 << 10}},
        [DEV_BF16] = {.elements = {LANES_16, 0x83FF, 121 << 7}},
        [DEV_BOOL] = {.elements = {LANES_8, 1, 0}},
        [DEV_INT8] = {.elements = {LANES_8, 0xFF, 0}},
        [DEV_UINT8] = {.elements = {LANES_8, 0xFF, 0}},
        [DEV_INT32] = {.elements = {LANES_8, 0xFF, 0}},
        [DEV_INT64] = {.elements = {LANES_8, 0xFF, 0}},
        [DEV_QINT8] = {{LANES_8, 0xFF, 0}, {LANES_32, 0x01FFFFFF, 118U << 23}},
        [DEV_MXFP8] = {{LANES_8, 0xBF, 7 << 3}, {LANES_8, 3, 119}},
        [DEV_MXFP8_E5M2] = {{LANES_8, 0x9F, 23 << 2}, {LANES_8, 3, 111}},
        [DEV_MXFP4] = {{LANES_8, 0xFF, 0}, {LANES_8, 3, 124}},
        [DEV_QINT4] = {.elements = {LANES_8, 0xFF, 0}},
        [DEV_QINT8_G32] = {.elements = {LANES_8, 0xFF, 0}},
        [DEV_FP8] = {.elements = {LANES_8, 0xBF, 7 << 3}},
        [DEV_HIF8] = {.elements = {LANES_8, 0xBF, 0x10}},
    };
    const dev_layout_t *layout = &operand->layout;
    const dev_dtype_t family = DEV_FAMILY(layout->dtype);
    fill_pattern(operand->data, dev_layout_data_bytes(layout), patterns[family].elements, random);
    if (patterns[family].scales.lanes)
        fill_pattern(operand->scales, dev_layout_scale_bytes(layout), patterns[family].scales,
                     random);
    else if (dev_dtype_is_quantized(family))
        dev_quantized_draw_groups(operand, random);
}
