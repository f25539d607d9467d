/* rms_norm and layer_norm. Each pass reads a row again, which is cheaper than keeping it as f32. */
#include <math.h>

#include "kernels/cpu/layers/block.h"
#include "kernels/cpu/layers/layers.h"

/* Times this, no chunk of finite floats overflows in its sum of squares. */
#define SMALL_UNIT 0x1p-72F

typedef struct {
    row_t out, in, weight, bias, residual, sum;
    int64_t columns;
    float eps, offset;
} norm_t;

typedef struct {
    double values, squares;
} sums_t;

/* in + residual, in their type. */
TEMPLATE block_t load_input(dev_dtype_t fixed, const norm_t *norm, int64_t at, int64_t count)
{
    block_t x = block_load(fixed, norm->in, at, count);
    if (!norm->residual.data)
        return x;
    const block_t residual = block_load(fixed, norm->residual, at, count);
    x = (block_t){x.even + residual.even, x.odd + residual.odd};
    return block_round(fixed ? fixed : norm->in.dtype, x);
}

/* Writes `sum`, which then is the whole input. */
TEMPLATE void store_sum(dev_dtype_t fixed, norm_t *norm)
{
    FOR_EACH_CHUNK (first, end, norm->columns)
        FOR_EACH_BLOCK(at, count, first, end, {
            const block_t a = block_load(fixed, norm->in, at, count);
            const block_t b = block_load(fixed, norm->residual, at, count);
            block_store(fixed, norm->sum, at, count, (block_t){a.even + b.even, a.odd + b.odd});
        });
    norm->in = norm->sum;
    norm->residual.data = NULL;
}

/* The sums of x · unit - center, and of its squares. */
TEMPLATE sums_t sum_row(dev_dtype_t fixed, const norm_t *norm, float unit, float center)
{
    sums_t sums = {0, 0};
    FOR_EACH_CHUNK (first, end, norm->columns) {
        block_t values = {{0}, {0}}, squares = values;
        FOR_EACH_BLOCK(at, count, first, end, {
            block_t x = load_input(fixed, norm, at, count);
            x = (block_t){x.even * unit - center, x.odd * unit - center};
            x = center == 0 ? x : block_first(fixed, x, count, 0);
            values = (block_t){values.even + x.even, values.odd + x.odd};
            squares = (block_t){squares.even + x.even * x.even, squares.odd + x.odd * x.odd};
        });
        sums.values += vec_sum(values.even + values.odd);
        sums.squares += vec_sum(squares.even + squares.odd);
    }
    return sums;
}

TEMPLATE block_t weigh(dev_dtype_t fixed, const norm_t *norm, int64_t at, int64_t count, block_t x)
{
    if (norm->weight.data) {
        const block_t weight = block_load(fixed, norm->weight, at, count);
        x = (block_t){x.even * (weight.even + norm->offset), x.odd * (weight.odd + norm->offset)};
    }
    if (norm->bias.data) {
        const block_t bias = block_load(fixed, norm->bias, at, count);
        x = (block_t){x.even + bias.even, x.odd + bias.odd};
    }
    return x;
}

/* Works on x · unit, a power of two. With a unit of 1 it writes nothing and returns false if a sum
 * is not finite.
 *
 * The mean is center + rest: what the first sum gives, and the mean of the deviations from that. So
 * the result is as accurate for a large mean as for none. */
TEMPLATE bool normalize(dev_dtype_t fixed, bool centered, const norm_t *norm, float unit)
{
    const double columns = (double)norm->columns;
    const float center = centered ? (float)(sum_row(fixed, norm, unit, 0).values / columns) : 0;
    const sums_t sums = sum_row(fixed, norm, unit, center);
    if (unit == 1 && !isfinite(sums.squares))
        return false;
    const double mean = centered ? sums.values / columns : 0;
    const double variance = sums.squares * (1 / columns) - mean * mean;
    const float rest = (float)mean;
    const float scale =
        (float)(1 / sqrt((variance < 0 ? 0 : variance) + (double)norm->eps * unit * unit));
    FOR_EACH_CHUNK (first, end, norm->columns)
        FOR_EACH_BLOCK(at, count, first, end, {
            block_t x = load_input(fixed, norm, at, count);
            x = (block_t){(x.even * unit - center - rest) * scale,
                          (x.odd * unit - center - rest) * scale};
            block_store(fixed, norm->out, at, count, weigh(fixed, norm, at, count, x));
        });
    return true;
}

__attribute__((cold, noinline)) static void normalize_huge(bool centered, norm_t norm)
{
    normalize(ANY_FLOAT, centered, &norm, SMALL_UNIT);
}

TEMPLATE void normalize_rows(dev_dtype_t fixed, bool centered, const norm_t *first, int64_t rows)
{
    for (int64_t row = 0; row < rows; row++) {
        norm_t norm = *first;
        norm.out = row_after(first->out, row);
        norm.in = row_after(first->in, row);
        norm.residual = row_after(first->residual, row);
        norm.sum = row_after(first->sum, row);
        if (norm.sum.data)
            store_sum(fixed, &norm);
        if (!normalize(fixed, centered, &norm, 1))
            normalize_huge(centered, norm);
    }
}

TEMPLATE void run_as(dev_dtype_t fixed, const dev_op_t *op, int64_t first, int64_t rows)
{
    const norm_t norm = {
        row_of(&op->out, first),
        row_of(&op->operands[DEV_NORM_IN], first),
        row_of(&op->operands[DEV_NORM_WEIGHT], 0),
        row_of(&op->operands[DEV_NORM_BIAS], 0),
        row_of(&op->operands[DEV_NORM_RESIDUAL], first),
        row_of(&op->operands[DEV_NORM_SUM], first),
        dev_layout_columns(&op->out.layout),
        (float)dev_op_value(op, DEV_NORM_EPS),
        (float)op->params[DEV_NORM_WEIGHT_OFFSET].real,
    };
    if (op->code == DEV_OP_LAYER_NORM)
        normalize_rows(fixed, true, &norm, rows);
    else
        normalize_rows(fixed, false, &norm, rows);
}

static void run(const dev_op_t *op, int64_t first, int64_t rows)
{
    const dev_dtype_t dtype = common_type(op, DEV_NORM_RESIDUAL);
    if (dtype == DEV_BF16)
        run_as(DEV_BF16, op, first, rows);
    else if (dtype == DEV_F32)
        run_as(DEV_F32, op, first, rows);
    else
        run_as(ANY_FLOAT, op, first, rows);
}

DEV_LAYER_KERNEL(norm, run);
