/* The verdict on every element. verify_quickly.c has the other entry point. */
#include "kernels/reference/verify.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/reference/host.h"
#include "kernels/reference/judge.h"

/* ---- Ops with one right answer --------------------------------------------------------------- */

static bool is_nan(dev_dtype_t dtype, uint64_t bits)
{
    return (dtype == DEV_F32 && isnan(dev_f32_from_bits((uint32_t)bits))) ||
           (dtype == DEV_F16 && isnan(dev_f16_to_f32((uint16_t)bits))) ||
           (dtype == DEV_BF16 && isnan(dev_bf16_to_f32((uint16_t)bits)));
}

typedef struct {
    int64_t at; /* -1 if there is none */
    uint64_t found, expected;
} difference_t;

/* The first of two arrays' entries whose bits differ, unless both are NaN. */
static difference_t first_difference(dev_dtype_t dtype, const char *found, const char *expected,
                                     size_t bytes)
{
    size_t size = dev_row_bytes(dtype, 1);
    if (bytes == 0 || memcmp(found, expected, bytes) == 0)
        return (difference_t){.at = -1};
    for (size_t at = 0; at < bytes; at += size) {
        difference_t entry = {.at = (int64_t)(at / size)};
        memcpy(&entry.found, found + at, size);
        memcpy(&entry.expected, expected + at, size);
        if (entry.found != entry.expected &&
            !(is_nan(dtype, entry.found) && is_nan(dtype, entry.expected)))
            return entry;
    }
    return (difference_t){.at = -1};
}

/* The row-major index of the first element that a differing entry of the data or scales affects. */
static int64_t element_of(const dev_layout_t *layout, bool in_scales, difference_t difference)
{
    int64_t columns = dev_layout_columns(layout), at = difference.at;
    if (in_scales && layout->dtype == DEV_QINT8)
        return at * columns;
    if (in_scales) {
        int64_t blocks = (int64_t)dev_row_scale_bytes(layout->dtype, columns);
        return at / blocks * columns + at % blocks * DEV_MX_BLOCK;
    }
    if (layout->dtype != DEV_MXFP4)
        return at;
    int64_t bytes = (int64_t)dev_row_bytes(DEV_MXFP4, columns);
    int64_t column = at % bytes * 2 + ((difference.found ^ difference.expected) % 16 == 0);
    return at / bytes * columns + DEV_MIN(column, columns - 1);
}

static dev_verdict_t compare(const dev_operand_t *found, const dev_operand_t *expected)
{
    const dev_layout_t *layout = &found->layout;
    difference_t difference =
        first_difference(layout->dtype == DEV_QINT8 ? DEV_F32 : DEV_UINT8, found->scales,
                         expected->scales, dev_layout_scale_bytes(layout));
    bool in_scales = difference.at >= 0;
    if (!in_scales)
        difference = first_difference(layout->dtype, found->data, expected->data,
                                      dev_layout_data_bytes(layout));
    if (difference.at < 0)
        return (dev_verdict_t){true, 0, -1, {"every element is exact"}};

    int64_t at = element_of(layout, in_scales, difference), columns = dev_layout_columns(layout);
    dev_verdict_t verdict = {false, INFINITY, at, {"a row without elements has the wrong scale"}};
    if (columns > 0)
        snprintf(verdict.text.text, sizeof verdict.text.text,
                 "%.64s is %.10g, not %.10g (%s 0x%" PRIx64 ", not 0x%" PRIx64 ")",
                 dev_element_text(layout, at).text,
                 dev_operand_get(found, at / columns, at % columns),
                 dev_operand_get(expected, at / columns, at % columns),
                 in_scales ? "scale" : "bits", difference.found, difference.expected);
    return verdict;
}

static dev_status_t verify_exactly(const dev_op_t *op, dev_verdict_t *out_verdict, dev_error_t *err)
{
    dev_op_t reference = *op;
    DEV_TRY(dev_operand_alloc(&op->out.layout, &reference.out, err));
    dev_status_t status = dev_reference_run(&reference, err);
    if (status == DEV_OK)
        *out_verdict = compare(&op->out, &reference.out);
    dev_operand_free(&reference.out);
    return status;
}

/* ---- Ops with an allowance ------------------------------------------------------------------- */

static void judge_products(dev_judge_t *judge)
{
    for (dev_product_t product = {0}; dev_product_next(judge->op, &product);)
        for (int64_t row = 0; row < product.a.lines; row += DEV_TILE_SIDE)
            for (int64_t column = 0; column < product.b.lines; column += DEV_TILE_SIDE)
                dev_judge_tile(judge, &product,
                               dev_product_tile(&product, row, column, DEV_TILE_SIDE));
}

static void judge_elements(dev_judge_t *judge, void (*judge_one)(dev_judge_t *, int64_t, int64_t))
{
    const dev_layout_t *out = &judge->op->out.layout;
    int64_t columns = dev_layout_columns(out), rows = columns ? dev_layout_rows(out) : 0;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            judge_one(judge, row, column);
}

dev_status_t dev_verify(const dev_op_t *op, dev_verdict_t *out_verdict, dev_error_t *err)
{
    DEV_TRY(dev_op_check_values(op, err));
    dev_judge_t judge = dev_judge_begin(op);
    if (op->code == DEV_OP_MATMUL || op->code == DEV_OP_GROUPED_MATMUL)
        judge_products(&judge);
    else if (op->code == DEV_OP_SUM_ROWS)
        judge_elements(&judge, dev_judge_row_sum);
    else if (op->code == DEV_OP_ACTIVATE)
        judge_elements(&judge, dev_judge_activation);
    else
        return verify_exactly(op, out_verdict, err);
    *out_verdict = dev_judge_verdict(&judge);
    return DEV_OK;
}
