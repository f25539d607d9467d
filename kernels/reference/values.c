#include "kernels/reference/values.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/reference/quantized.h"

#define SCALE_NAN 255

/* ---- Floats ---------------------------------------------------------------------------------- */

static double limit_value(int64_t row, dev_random_t *random)
{
    static const double limits[] = {
        0,           0x1p-149,  0x1p-134,    0x1.8p-133, 0x1p-127,    FLT_MIN,   0x1p-25,
        0x1.002p-25, 0x1.8p-24, 0x1.ffcp-15, 0x1p-14,    1 + 0x1p-11, 0x1.006p0, 1 + 0x1p-8,
        0x1.03p0,    6,         7,           448,        464,         57344,     65504,
        65519.996,   65520,     0x1.fep127,  0x1.ffp127, FLT_MAX,     INFINITY,  NAN,
    };
    /* Row r stops at entry r, so that each in turn sets the scale of a quantised row. The first
     * row has them all. */
    int64_t count = DEV_COUNT(limits), bound = (row + count - 1) % count + 1;
    return limits[dev_random_below(random, bound)] * (dev_random_below(random, 2) ? -1 : 1);
}

static double float_value(dev_values_t values, const dev_operand_t *operand, int64_t row,
                          int64_t column, dev_random_t *random)
{
    double drawn = dev_operand_get(operand, row, column);
    switch (values) {
    case DEV_VALUES_ONE_SIGN:
        return fabs(drawn);
    case DEV_VALUES_LIMITS:
        return limit_value(row, random);
    case DEV_VALUES_TIES: /* the 127 makes each scale a power of two */
        return column % DEV_MX_BLOCK ? (double)(dev_random_below(random, 509) - 254) / 2 : 127;
    case DEV_VALUES_WIDE:
        return 32 * drawn;
    case DEV_VALUES_SUBNORMAL:
        return ldexp(drawn, operand->layout.dtype == DEV_F16 ? -16 : -128);
    default:
        return drawn;
    }
}

/* ---- Bytes and scales ------------------------------------------------------------------------ */

static void draw_every_code(const dev_operand_t *operand, dev_random_t *random)
{
    const dev_layout_t *layout = &operand->layout;
    size_t count = (size_t)dev_layout_elements(layout);
    if (layout->dtype == DEV_F32) {
        for (size_t i = 0; i < count; i++)
            ((uint32_t *)operand->data)[i] = (uint32_t)(i << 16 | dev_random_next(random) >> 48);
    } else if (dev_dtype_is_float(layout->dtype)) {
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)operand->data)[i] = (uint16_t)i;
    } else {
        for (size_t i = 0; i < dev_layout_data_bytes(layout); i++)
            ((uint8_t *)operand->data)[i] = (uint8_t)i;
    }
    size_t row_bytes = dev_row_scale_bytes(layout->dtype, dev_layout_columns(layout));
    for (size_t i = 0; !dev_dtype_is_ordered(layout->dtype) && i < dev_layout_scale_bytes(layout);
         i++)
        ((uint8_t *)operand->scales)[i] = (uint8_t)(i / row_bytes);
}

static void drop_signs(const dev_operand_t *operand)
{
    const dev_element_t element = dev_dtype_quantization(operand->layout.dtype).element;
    uint8_t *bytes = operand->data;
    /* Integers go near their end, where a sum soon passes 2^24 and a pair of products 2^15. */
    for (size_t i = 0; i < dev_layout_data_bytes(&operand->layout); i++)
        bytes[i] = (uint8_t)(element == DEV_ELEMENT_E2M1    ? bytes[i] & 0x77
                             : element == DEV_ELEMENT_UINT4 ? bytes[i] | 0xEE
                             : element > DEV_ELEMENT_INT8   ? bytes[i] & 0x7F
                                                            : (bytes[i] & 0x03) | 0x80);
}

static void draw_extreme_scales(const dev_operand_t *operand, dev_values_t values, int place)
{
    static const uint8_t extremes[] = {0, 254, 1, 253, 10, 240, 64, 190, 127};
    size_t blocks =
        dev_row_scale_bytes(operand->layout.dtype, dev_layout_columns(&operand->layout));
    uint8_t *scales = operand->scales;
    for (size_t i = 0; i < dev_layout_scale_bytes(&operand->layout); i++) {
        uint8_t of_block = extremes[i % blocks % DEV_COUNT(extremes)];
        if (values == DEV_VALUES_OPPOSITE_SCALES)
            scales[i] = place == DEV_IN_A ? of_block : (uint8_t)(254 - of_block);
        else if (place == DEV_IN_B)
            scales[i] = extremes[i / blocks % DEV_COUNT(extremes)];
    }
}

/* One value in each of three rows, so that most of a product stays finite. */
static void plant_non_finite(const dev_operand_t *operand, dev_random_t *random)
{
    static const float planted[] = {NAN, INFINITY, -INFINITY};
    static const uint8_t e5m2_codes[] = {0x7E, 0x7C, 0xFC};
    dev_dtype_t dtype = operand->layout.dtype;
    const int64_t group = dev_dtype_quantization(dtype).group;
    int64_t rows = dev_layout_rows(&operand->layout),
            columns = dev_layout_columns(&operand->layout);
    for (int64_t i = 0; i < (int64_t)DEV_COUNT(planted); i++) {
        int64_t row = (2 * i + 1) % rows, column = dev_random_below(random, columns);
        size_t scales_at = row * dev_row_scale_bytes(dtype, columns);
        uint8_t *codes = operand->data, *scales = operand->scales;
        if (dev_dtype_is_float(dtype))
            dev_operand_set(operand, row, column, planted[i]);
        else if (dev_dtype_is_quantized(dtype) && !dev_dtype_is_mx(dtype))
            dev_quantized_set_group(operand, row, group ? column / group : 0,
                                    (dev_group_t){.scale = NAN});
        else if (dtype == DEV_MXFP4 || (dev_dtype_is_mx(dtype) && i == 0))
            scales[scales_at + column / DEV_MX_BLOCK] = SCALE_NAN;
        else if (dev_dtype_is_mx(dtype))
            codes[row * columns + column] = dtype == DEV_MXFP8 ? 0x7F : e5m2_codes[i];
    }
}

void dev_draw_values(const dev_operand_t *operand, dev_values_t values, int place,
                     dev_random_t *random)
{
    const dev_layout_t *layout = &operand->layout;
    int64_t columns = dev_layout_columns(layout);
    dev_operand_randomize(operand, random);
    if (values == DEV_VALUES_RANDOM || !dev_layout_elements(layout))
        return;
    if (values == DEV_VALUES_ZEROS)
        memset(operand->data, 0, dev_layout_bytes(layout));
    else if (values == DEV_VALUES_EVERY_CODE)
        draw_every_code(operand, random);
    else if (values == DEV_VALUES_NON_FINITE)
        plant_non_finite(operand, random);
    else if (dev_dtype_is_float(layout->dtype))
        for (int64_t i = 0; i < dev_layout_elements(layout); i++)
            dev_operand_set(operand, i / columns, i % columns,
                            float_value(values, operand, i / columns, i % columns, random));
    else if (values == DEV_VALUES_ONE_SIGN)
        drop_signs(operand);
    else if ((values == DEV_VALUES_EXTREME_SCALES || values == DEV_VALUES_OPPOSITE_SCALES) &&
             dev_dtype_is_mx(layout->dtype))
        draw_extreme_scales(operand, values, place);
}

/* ---- Counts and indices ---------------------------------------------------------------------- */

static void set_index(const dev_operand_t *operand, int64_t at, int64_t value)
{
    if (operand->layout.dtype == DEV_INT32)
        ((int32_t *)operand->data)[at] = (int32_t)value;
    else
        ((int64_t *)operand->data)[at] = value;
}

/* Indices start with the highest. Counts have a 0 and a 1 early on, and leave a few rows over. */
static void draw_uneven(const dev_operand_t *operand, dev_role_t role, int64_t bound,
                        dev_random_t *random)
{
    int64_t count = dev_layout_elements(&operand->layout), left = bound - bound / 8;
    for (int64_t i = 0; i < count; i++) {
        int64_t value = bound - 1;
        if (role == DEV_ROLE_COUNTS) {
            value = i == 1 || i == 2 ? i - 1 : dev_random_below(random, 2 * left / (count - i) + 2);
            left -= value = i == count - 1 ? left : DEV_MIN(value, left);
        } else if (i > 0 && bound > 0) {
            value = dev_random_below(random, bound);
        }
        set_index(operand, i, value);
    }
}

/* A row that is named twice would come from a cache the second time. */
static void shuffle(const dev_operand_t *indices, int64_t bound, dev_random_t *random)
{
    for (int64_t i = 0; i < dev_layout_elements(&indices->layout); i++) {
        int64_t other = dev_random_below(random, i + 1);
        set_index(indices, i, dev_index_at(indices, other));
        set_index(indices, other, i % DEV_MAX(bound, 1));
    }
}

/* A few large groups, and many small ones. */
static void share_out(const dev_operand_t *counts, int64_t total, dev_random_t *random)
{
    int64_t groups = dev_layout_elements(&counts->layout), all_shares = 0;
    for (int64_t g = 0; g < groups; g++) {
        int64_t root = 1 + dev_random_below(random, 16);
        set_index(counts, g, root * root);
        all_shares += root * root;
    }
    for (int64_t g = 0, shares = 0, given = 0; g < groups; g++) {
        shares += dev_index_at(counts, g);
        set_index(counts, g, total * shares / all_shares - given);
        given += dev_index_at(counts, g);
    }
}

void dev_draw_indices(const dev_operand_t *operand, dev_role_t role, int64_t bound,
                      dev_indices_t indices, dev_random_t *random)
{
    int64_t last = dev_layout_elements(&operand->layout) - 1;
    bool counts = role == DEV_ROLE_COUNTS;
    if (indices == DEV_INDICES_UNEVEN)
        draw_uneven(operand, role, bound, random);
    else
        (counts ? share_out : shuffle)(operand, indices == DEV_INDICES_ZEROS ? 0 : bound, random);
    if (last < 0)
        return;
    if (indices == DEV_INDICES_NEGATIVE)
        set_index(operand, last / 2, -1);
    else if (indices == DEV_INDICES_PAST_END)
        set_index(operand, last, counts ? dev_index_at(operand, last) + 1 : bound);
    else if (indices == DEV_INDICES_HUGE)
        set_index(operand, last, operand->layout.dtype == DEV_INT32 ? INT32_MAX : INT64_MAX);
    else if (indices == DEV_INDICES_WRAPPING)
        set_index(operand, 0, dev_index_at(operand, 0) + (INT64_C(1) << 32));
}
