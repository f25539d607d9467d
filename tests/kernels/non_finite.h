/* Puts Inf and NaN into operands, for the tests and the benchmark of matmul. */
#ifndef DEV_TESTS_KERNELS_NON_FINITE_H
#define DEV_TESTS_KERNELS_NON_FINITE_H

#include <math.h>
#include <string.h>

#include "kernels/reference/quantized.h"

typedef enum { ONE_IN_EACH_ROW, ONE_IN_EACH_COLUMN, EVERYWHERE, SPREADS } spread_t;

static inline void set_row_scale(const dev_operand_t *qint8, int64_t row, float scale)
{
    memcpy((char *)qint8->scales + row * sizeof scale, &scale, sizeof scale);
}

/* An element that cannot hold the value gets a scale of NaN. Integers stay as they are. */
static inline void set_non_finite(const dev_operand_t *operand, int64_t row, int64_t column,
                                  double value)
{
    const dev_dtype_t dtype = operand->layout.dtype;
    const int64_t columns = dev_layout_columns(&operand->layout);
    if (dev_dtype_is_float(dtype)) {
        dev_operand_set(operand, row, column, value);
    } else if (dtype == DEV_MXFP8_E5M2 || (dtype == DEV_MXFP8 && isnan(value))) {
        const uint8_t infinity = value < 0 ? 0xFC : 0x7C;
        ((uint8_t *)operand->data)[row * columns + column] = isnan(value) ? 0x7F : infinity;
    } else if (dev_dtype_is_mx(dtype)) {
        const size_t block = row * dev_row_scale_bytes(dtype, columns) + column / DEV_MX_BLOCK;
        ((uint8_t *)operand->scales)[block] = DEV_E8M0_NAN;
    } else if (dtype == DEV_HIF8) {
        const uint8_t infinity = value < 0 ? 0xEF : 0x6F;
        ((uint8_t *)operand->data)[row * columns + column] = isnan(value) ? 0x80 : infinity;
    } else if (DEV_FAMILY(dtype) == DEV_FP8 && isnan(value)) {
        ((uint8_t *)operand->data)[row * columns + column] = 0x7F;
    } else if (dev_dtype_is_quantized(dtype)) {
        const int64_t group = dev_dtype_quantization(dtype).group;
        dev_quantized_set_group(operand, row, group ? column / group : 0, (dev_group_t){NAN, 0});
    }
}

/* Rows and columns are the stored ones. The sign changes from one row to the next. */
static inline void spread_non_finite(const dev_operand_t *operand, spread_t spread, double value)
{
    const int64_t rows = dev_layout_rows(&operand->layout);
    const int64_t columns = dev_layout_columns(&operand->layout);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            if (spread == EVERYWHERE ||
                (spread == ONE_IN_EACH_ROW ? column == columns - 1 - row * 7 % columns
                                           : row == column * 7 % rows))
                set_non_finite(operand, row, column, row % 2 ? -value : value);
}

#endif
