/* rms_norm and layer_norm. Each pass reads a row again, which is cheaper than keeping it as f32. */
#include <float.h>
#include <math.h>

#include "kernels/cpu/layers/layers.h"
#include "kernels/cpu/simd/block.h"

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

/* Of x · unit, where that is a power of two. The mean is center + rest: what a first sum gives, and
 * the mean of the deviations from that. So a large mean costs no accuracy. */
typedef struct {
    float unit, center, rest;
    float scale; /* 1 / sqrt(variance + eps); 0 or NaN if a sum is not finite */
} moments_t;

TEMPLATE block_t load_sum(dev_dtype_t fixed, const norm_t *norm, int64_t at, int64_t count)
{
    const block_t a = block_load(fixed, norm->in, at, count);
    const block_t b = block_load(fixed, norm->residual, at, count);
    return (block_t){a.even + b.even, a.odd + b.odd};
}

/* What is normalised. With a fixed type, a sum has always been stored. */
TEMPLATE block_t load_input(dev_dtype_t fixed, const norm_t *norm, int64_t at, int64_t count)
{
    if (!fixed && norm->residual.dtype && !norm->sum.dtype)
        return block_round(norm->in.dtype, load_sum(fixed, norm, at, count));
    return block_load(fixed, norm->sum.dtype ? norm->sum : norm->in, at, count);
}

TEMPLATE void store_sum(dev_dtype_t fixed, const norm_t *norm)
{
    FOR_EACH_CHUNK (first, end, norm->columns)
        FOR_EACH_BLOCK(at, count, first, end, {
            block_store(fixed, norm->sum, at, count, load_sum(fixed, norm, at, count));
        });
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
    if (norm->weight.dtype) {
        const block_t weight = block_load_beside(fixed, norm->weight, at, count);
        x = (block_t){x.even * (weight.even + norm->offset), x.odd * (weight.odd + norm->offset)};
    }
    if (norm->bias.dtype) {
        const block_t bias = block_load_beside(fixed, norm->bias, at, count);
        x = (block_t){x.even + bias.even, x.odd + bias.odd};
    }
    return x;
}

TEMPLATE moments_t measure(dev_dtype_t fixed, bool centered, const norm_t *norm, float unit)
{
    const double share = 1 / (double)norm->columns;
    const float center = centered ? (float)(sum_row(fixed, norm, unit, 0).values * share) : 0;
    const sums_t sums = sum_row(fixed, norm, unit, center);
    const double rest = centered ? sums.values / (double)norm->columns : 0;
    const double variance = sums.squares * share - rest * rest;
    const double scale = 1 / sqrt((variance < 0 ? 0 : variance) + (double)norm->eps * unit * unit);
    return (moments_t){unit, center, (float)rest, scale > FLT_MAX ? FLT_MAX : (float)scale};
}

TEMPLATE void normalize(dev_dtype_t fixed, const norm_t *norm, moments_t m)
{
    FOR_EACH_CHUNK (first, end, norm->columns)
        FOR_EACH_BLOCK(at, count, first, end, {
            block_t x = load_input(fixed, norm, at, count);
            x = (block_t){(x.even * m.unit - m.center - m.rest) * m.scale,
                          (x.odd * m.unit - m.center - m.rest) * m.scale};
            block_store(fixed, norm->out, at, count, weigh(fixed, norm, at, count, x));
        });
}

__attribute__((cold, noinline)) static void normalize_huge(bool centered, norm_t norm)
{
    normalize(ANY_FLOAT, &norm, measure(ANY_FLOAT, centered, &norm, SMALL_UNIT));
}

TEMPLATE norm_t norm_after(norm_t norm, int64_t rows)
{
    norm.out = row_after(norm.out, rows);
    norm.in = row_after(norm.in, rows);
    norm.residual = row_after(norm.residual, rows);
    norm.sum = row_after(norm.sum, rows);
    return norm;
}

TEMPLATE void normalize_rows(dev_dtype_t fixed, bool centered, const norm_t *all, int64_t rows)
{
    const int64_t together = rows_together(rows, all->columns);
    for (int64_t first = 0; first < rows; first += together) {
        const int64_t count = DEV_MIN(together, rows - first);
        moments_t moments[MOST_TOGETHER];
        for (int64_t i = 0; i < count; i++) {
            const norm_t norm = norm_after(*all, first + i);
            if (norm.sum.dtype)
                store_sum(fixed, &norm);
            moments[i] = measure(fixed, centered, &norm, 1);
        }
        for (int64_t i = 0; i < count; i++) {
            const norm_t norm = norm_after(*all, first + i);
            const moments_t m = moments[i];
            if (m.scale > 0) /* the constants spare the arithmetic */
                normalize(fixed, &norm,
                          (moments_t){1, centered ? m.center : 0, centered ? m.rest : 0, m.scale});
            else
                normalize_huge(centered, norm);
        }
    }
}

TEMPLATE void run_as(dev_dtype_t fixed, const dev_op_t *op, int64_t first, int64_t rows)
{
    norm_t norm = {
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
    if (fixed && norm.residual.dtype && !norm.sum.dtype)
        norm.sum = norm.out; /* which has its type, and can hold it meanwhile */
    if (op->code == DEV_OP_LAYER_NORM)
        normalize_rows(fixed, true, &norm, rows);
    else
        normalize_rows(fixed, false, &norm, rows);
}

static void run(const dev_op_t *op, int64_t first, int64_t rows)
{
    if (common_type(op, DEV_NORM_WEIGHT) == DEV_BF16)
        run_as(DEV_BF16, op, first, rows);
    else if (common_type(op, DEV_NORM_RESIDUAL) == DEV_F32)
        run_as(DEV_F32, op, first, rows);
    else
        run_as(ANY_FLOAT, op, first, rows);
}

DEV_LAYER_KERNEL(norm, run);
