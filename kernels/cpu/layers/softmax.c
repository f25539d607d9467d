/* Three passes over a row: its greatest element, the sum of the powers, and the results. */
#include <math.h>

#include "kernels/cpu/layers/layers.h"
#include "kernels/cpu/simd/block.h"

/* The powers of this many elements are kept for the last pass, which works out the rest again. */
#define KEPT (2 * CHUNK)

/* Anything, if the row has a NaN. */
TEMPLATE float greatest(dev_dtype_t fixed, row_t in, int64_t columns)
{
    block_t most = {vec_of(-INFINITY), vec_of(-INFINITY)};
    FOR_EACH_CHUNK (first, end, columns)
        FOR_EACH_BLOCK(at, count, first, end, {
            const block_t x =
                block_first(fixed, block_load(fixed, in, at, count), count, -INFINITY);
            most = (block_t){vec_max(x.even, most.even), vec_max(x.odd, most.odd)};
        });
    return vec_max_of_lanes(vec_max(most.even, most.odd))[0];
}

TEMPLATE block_t powers_of(dev_dtype_t fixed, row_t in, int64_t at, int64_t count, float most)
{
    const block_t x = block_first(fixed, block_load(fixed, in, at, count), count, -INFINITY);
    return (block_t){vec_exp(x.even - most), vec_exp(x.odd - most)};
}

/* A NaN or +Inf in the row, or a row of -Inf, makes the total NaN, and so every result.
 *
 * This pass is long enough to hide the fetching of the row's results, and of the row that will be
 * read `together` rows later. */
TEMPLATE float sum_powers(dev_dtype_t fixed, row_t in, row_t out, int64_t together, int64_t columns,
                          float most, block_t *kept)
{
    double total = 0;
    FOR_EACH_CHUNK (first, end, columns) {
        vec_t sum = {0};
        FOR_EACH_BLOCK(at, count, first, end, {
            const block_t powers = powers_of(fixed, in, at, count, most);
            block_prefetch(fixed, row_after(in, together), at);
            block_prefetch(fixed, out, at);
            sum += powers.even + powers.odd;
            if (first < KEPT)
                kept[(size_t)at / BLOCK] = powers;
        });
        total += vec_sum(sum);
    }
    return (float)total;
}

TEMPLATE void store_shares(dev_dtype_t fixed, row_t in, row_t out, int64_t columns, float most,
                           float total, const block_t *kept)
{
    const float scale = 1 / total;
    FOR_EACH_CHUNK (first, end, columns)
        FOR_EACH_BLOCK(at, count, first, end, {
            const block_t y =
                first < KEPT ? kept[(size_t)at / BLOCK] : powers_of(fixed, in, at, count, most);
            block_store(fixed, out, at, count, (block_t){y.even * scale, y.odd * scale});
        });
}

TEMPLATE void store_logs(dev_dtype_t fixed, row_t in, row_t out, int64_t columns, float most,
                         float total)
{
    const float shift = logf(total);
    FOR_EACH_CHUNK (first, end, columns)
        FOR_EACH_BLOCK(at, count, first, end, {
            const block_t x = block_load(fixed, in, at, count);
            block_store(fixed, out, at, count,
                        (block_t){x.even - most - shift, x.odd - most - shift});
        });
}

TEMPLATE void run_as(dev_dtype_t fixed, const dev_op_t *op, int64_t first, int64_t rows)
{
    const row_t in = row_of(&op->operands[DEV_SOFTMAX_IN], first), out = row_of(&op->out, first);
    const int64_t columns = dev_layout_columns(&op->out.layout);
    const int64_t together = rows_together(rows, columns), blocks = dev_divide_up(columns, BLOCK);
    block_t kept[KEPT / BLOCK];
    float most[MOST_TOGETHER], totals[MOST_TOGETHER];
    for (int64_t done = 0; done < rows; done += together) {
        const int64_t count = DEV_MIN(together, rows - done);
        for (int64_t i = 0; i < count; i++)
            most[i] = greatest(fixed, row_after(in, done + i), columns);
        for (int64_t i = 0; i < count; i++)
            totals[i] = sum_powers(fixed, row_after(in, done + i), row_after(out, done + i),
                                   together, columns, most[i], kept + i * blocks);
        for (int64_t i = 0; i < count; i++) {
            const row_t from = row_after(in, done + i), to = row_after(out, done + i);
            if (op->params[DEV_SOFTMAX_LOG].integer)
                store_logs(fixed, from, to, columns, most[i], totals[i]);
            else
                store_shares(fixed, from, to, columns, most[i], totals[i], kept + i * blocks);
        }
    }
}

static void run(const dev_op_t *op, int64_t first, int64_t rows)
{
    const dev_dtype_t dtype = common_type(op, DEV_SOFTMAX_IN + 1);
    if (dtype == DEV_BF16)
        run_as(DEV_BF16, op, first, rows);
    else if (dtype == DEV_F32)
        run_as(DEV_F32, op, first, rows);
    else
        run_as(ANY_FLOAT, op, first, rows);
}

DEV_LAYER_KERNEL(softmax, run);
