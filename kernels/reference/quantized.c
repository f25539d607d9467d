#include "kernels/reference/quantized.h"

/* What each code decodes to, since verifying a large weight is mostly decoding. */
static double element_values[DEV_ELEMENT_HIF8 + 1][256];

__attribute__((constructor)) static void tabulate_codes(void)
{
    for (int code = 0; code < 256; code++) {
        element_values[DEV_ELEMENT_INT8][code] = (int8_t)code;
        element_values[DEV_ELEMENT_UINT4][code] = code % 16;
        element_values[DEV_ELEMENT_E4M3][code] = dev_e4m3_to_f32((uint8_t)code);
        element_values[DEV_ELEMENT_E5M2][code] = dev_e5m2_to_f32((uint8_t)code);
        element_values[DEV_ELEMENT_E2M1][code] = dev_e2m1_to_f32((uint8_t)code);
        element_values[DEV_ELEMENT_HIF8][code] = dev_hif8_to_f32((uint8_t)code);
    }
}

typedef struct {
    dev_quantization_t type;
    int64_t columns;
    const uint8_t *codes;
    uint8_t *scales, *zero_points;
} row_t;

static row_t row_of(const dev_operand_t *operand, int64_t row)
{
    const dev_layout_t *layout = &operand->layout;
    const int64_t columns = dev_layout_columns(layout);
    uint8_t *scales = (uint8_t *)operand->scales + dev_layout_scales_offset(layout, row);
    return (row_t){dev_dtype_quantization(layout->dtype), columns,
                   (uint8_t *)operand->data + row * dev_row_bytes(layout->dtype, columns), scales,
                   scales + dev_row_zeros_offset(layout->dtype, columns)};
}

static dev_group_t group_of(const row_t *row, int64_t group)
{
    const dev_dtype_t dtype = row->type.scale_dtype;
    const bool nibbles = row->type.element == DEV_ELEMENT_UINT4;
    dev_group_t value = {0, nibbles ? DEV_UINT4_ZERO : 0};
    uint16_t half;
    if (dtype == DEV_UINT8) {
        value.scale = dev_e8m0_to_f32(row->scales[group]);
    } else if (dtype == DEV_F32) {
        memcpy(&value.scale, row->scales + group * sizeof value.scale, sizeof value.scale);
    } else {
        memcpy(&half, row->scales + group * sizeof half, sizeof half);
        value.scale = dtype == DEV_F16 ? dev_f16_to_f32(half) : dev_bf16_to_f32(half);
    }
    if (row->type.zero_points)
        value.zero_point = (int)element_values[row->type.element][row->zero_points[group]];
    return value;
}

static void set_group(const row_t *row, int64_t group, dev_group_t value)
{
    const dev_dtype_t dtype = row->type.scale_dtype;
    const uint16_t half =
        dtype == DEV_F16 ? dev_f16_from_f32(value.scale) : dev_bf16_from_f32(value.scale);
    if (dtype == DEV_F32)
        memcpy(row->scales + group * sizeof value.scale, &value.scale, sizeof value.scale);
    else
        memcpy(row->scales + group * sizeof half, &half, sizeof half);
    if (row->type.zero_points)
        row->zero_points[group] = (uint8_t)value.zero_point;
}

void dev_quantized_set_group(const dev_operand_t *operand, int64_t row, int64_t group,
                             dev_group_t value)
{
    const row_t parts = row_of(operand, row);
    set_group(&parts, group, value);
}

static void get_stored(const row_t *row, bool nibbles, int64_t at, int64_t end,
                       double *restrict out)
{
    const double *values = element_values[row->type.element];
    const int64_t size = row->type.group ? row->type.group : row->columns;
    while (at < end) {
        const dev_group_t group = group_of(row, at / size);
        const int64_t stop = DEV_MIN(end, (at / size + 1) * size);
        const double scale = group.scale, zero_point = group.zero_point;
        for (; nibbles && at < stop; at++)
            *out++ = (values[row->codes[at >> 1] >> (at & 1) * 4 & 15] - zero_point) * scale;
        for (; at < stop; at++)
            *out++ = (values[row->codes[at]] - zero_point) * scale;
    }
}

void dev_quantized_get_run(const dev_operand_t *operand, int64_t row, int64_t first, int64_t count,
                           double *out_values)
{
    const row_t parts = row_of(operand, row);
    const bool nibbles = dev_dtype_bits(operand->layout.dtype) == 4;
    if (!parts.type.ordered) {
        get_stored(&parts, nibbles, first, first + count, out_values);
        return;
    }
    const char *places = (char *)operand->scales + dev_layout_places_offset(&operand->layout, row);
    for (int64_t i = 0; i < count; i++) {
        const int64_t place = dev_column_place(places, first + i, parts.columns);
        get_stored(&parts, nibbles, place, place + 1, &out_values[i]);
    }
}

int64_t dev_quantized_first_affected(const dev_layout_t *layout, size_t byte)
{
    const dev_quantization_t type = dev_dtype_quantization(layout->dtype);
    const int64_t columns = dev_layout_columns(layout);
    if (type.ordered) /* any in its matrix, for all that is known here */
        return (int64_t)(byte /
                         (dev_layout_places_offset(layout, 0) + columns * sizeof(uint32_t))) *
               layout->shape[layout->rank - 2] * columns;
    const size_t row_bytes = dev_row_scale_bytes(layout->dtype, columns), at = byte % row_bytes;
    const size_t zeros = dev_row_zeros_offset(layout->dtype, columns);
    const int64_t group =
        (int64_t)(at < zeros ? at / dev_row_bytes(type.scale_dtype, 1) : at - zeros);
    return (int64_t)(byte / row_bytes) * columns +
           DEV_MIN(group, dev_row_groups(&type, columns) - 1) * type.group;
}

static void draw_places(uint8_t *places, int64_t columns, dev_random_t *random)
{
    for (uint32_t column = 0; column < columns; column++) {
        uint8_t *other = places + dev_random_below(random, column + 1) * sizeof column;
        memmove(places + column * sizeof column, other, sizeof column);
        memcpy(other, &column, sizeof column);
    }
}

void dev_quantized_draw_groups(const dev_operand_t *operand, dev_random_t *random)
{
    /* The least scale's f32 exponent. They spread over four octaves. */
    static const uint32_t exponents[] = {[DEV_ELEMENT_INT8] = 118,
                                         [DEV_ELEMENT_UINT4] = 122,
                                         [DEV_ELEMENT_E4M3] = 118,
                                         [DEV_ELEMENT_HIF8] = 119};
    const dev_layout_t *layout = &operand->layout;
    if (!dev_layout_scale_bytes(layout))
        return;
    memset(operand->scales, 0, dev_layout_scale_bytes(layout));
    for (int64_t row = 0, rows = dev_layout_rows(layout); row < rows; row++) {
        const row_t parts = row_of(operand, row);
        const dev_element_t element = parts.type.element;
        for (int64_t group = dev_row_groups(&parts.type, parts.columns); group-- > 0;) {
            const uint64_t bits = dev_random_next(random);
            set_group(
                &parts, group,
                (dev_group_t){
                    dev_f32_from_bits((exponents[element] << 23) + ((uint32_t)bits & 0x01FFFFFF)),
                    (int)element_values[element == DEV_ELEMENT_UINT4 ? element : DEV_ELEMENT_INT8]
                                       [bits >> 56]});
        }
        if (parts.type.ordered && row % layout->shape[layout->rank - 2] == 0)
            draw_places((uint8_t *)operand->scales + dev_layout_places_offset(layout, row),
                        parts.columns, random);
    }
}
