/* Which tile of a matmul's output a block computes. The including kernel defines TILE_ROWS and
 * TILE_COLUMNS. For a grouped matmul, each block works it out from the counts. */
#ifndef DEV_KERNELS_GPU_DEVICE_TILE_H
#define DEV_KERNELS_GPU_DEVICE_TILE_H

#include "kernels/gpu/device/run.h"

#define BAND      8 /* rows of tiles that run together, and so share their part of B in the cache */
#define SCAN_SIDE 16 /* the square root of DEV_THREADS */

typedef struct {
    int64_t entry; /* of the batch, or the group; args->batch for the rows after the last group */
    int64_t a_line, out_row, column; /* the first of each */
    uint32_t rows, columns;          /* that exist; no rows: the block has nothing to do */
} tile_t;

/* Of some groups. `rows` stops at m + 1, which stands for any count that is out of range. */
typedef struct {
    int64_t rows, tiles;
} span_t;

typedef struct {
    span_t threads[DEV_THREADS], sets[SCAN_SIDE];
    int64_t entry, first_row;
    uint32_t rows;
} search_t;

DEV_FN int64_t tiles_in(int64_t rows)
{
    return (int64_t)(((uint64_t)rows + TILE_ROWS - 1) / TILE_ROWS);
}

DEV_FN int64_t uniform64(int64_t value)
{
    return (int64_t)dev_uniform((uint32_t)(value >> 32)) << 32 | dev_uniform((uint32_t)value);
}

DEV_FN span_t join_spans(span_t sum, const span_t *spans, uint32_t count)
{
    DEV_ROLLED
    for (uint32_t i = 0; i < count; i++) {
        sum.rows += spans[i].rows;
        sum.tiles += spans[i].tiles;
    }
    return sum;
}

/* The sum of the earlier threads' spans. */
DEV_FN span_t spans_before(span_t own, search_t *search)
{
    size_t thread = dev_thread();
    span_t none = {0, 0};
    search->threads[thread] = own;
    dev_barrier();
    if (thread < SCAN_SIDE)
        search->sets[thread] = join_spans(none, &search->threads[thread * SCAN_SIDE], SCAN_SIDE);
    dev_barrier();
    span_t sets = join_spans(none, search->sets, dev_thread() / SCAN_SIDE);
    return join_spans(sets, &search->threads[thread / SCAN_SIDE * SCAN_SIDE],
                      dev_thread() % SCAN_SIDE);
}

/* Walks on through this thread's groups, all those before them being in range. One thread at most
 * meets `row_tile`, and exactly one meets the first bad count or the end. */
DEV_FN void walk_groups(const dev_gpu_matmul_args_t *args, uint32_t first, uint32_t end,
                        span_t before, int64_t row_tile, search_t *search)
{
    DEV_ROLLED
    for (uint32_t group = first; group < end; group++) {
        int64_t left = args->m - before.rows;
        int64_t count = group < args->batch ? dev_index_load(&args->counts, group) : left;
        bool bad = count < 0 || count > left;
        if (dev_block() == 0 && (bad || group == args->batch)) {
            dev_gpu_status_t status = {bad ? (int64_t)group : -1, count, before.rows,
                                       DEV_GPU_COUNTS_OPERAND};
            *args->status = status;
        }
        if (bad)
            return;
        int64_t skipped = (row_tile - before.tiles) * TILE_ROWS;
        if (skipped >= 0 && skipped < count) {
            search->entry = group;
            search->first_row = before.rows + skipped;
            search->rows = dev_within(count - skipped, TILE_ROWS);
        }
        before.rows += count;
        before.tiles += tiles_in(count);
    }
}

/* Each thread takes a few groups, and the last one that has any takes the rows after them too. */
DEV_FN void find_group(const dev_gpu_matmul_args_t *args, int64_t row_tile, search_t *search,
                       tile_t *tile)
{
    uint32_t groups = (uint32_t)args->batch, each = groups / DEV_THREADS + 1;
    uint32_t first = dev_thread() * each, end = first + dev_within(args->batch + 1 - first, each);
    span_t own = {0, 0};
    DEV_ROLLED
    for (uint32_t group = first; group < end && group < groups && own.rows <= args->m; group++) {
        int64_t count = dev_index_load(&args->counts, group);
        bool bad = count < 0 || count > args->m - own.rows;
        own.rows = bad ? args->m + 1 : own.rows + count;
        own.tiles += bad ? 0 : tiles_in(count);
    }
    if (dev_thread() == 0)
        search->entry = search->first_row = search->rows = 0;
    span_t before = spans_before(own, search);
    if (before.rows <= args->m)
        walk_groups(args, first, end, before, row_tile, search);
    dev_barrier();
    tile->entry = dev_uniform((uint32_t)search->entry);
    tile->a_line = tile->out_row = uniform64(search->first_row);
    tile->rows = dev_uniform(search->rows);
    dev_barrier();
}

/* The whole block calls it, and may reuse `search` afterwards. */
DEV_FN tile_t find_tile(const dev_gpu_matmul_args_t *args, search_t *search)
{
    tile_t tile = {0, 0, 0, 0, 0, 0};
    int64_t first = dev_divide(dev_block(), BAND * args->column_tiles) * BAND;
    uint32_t height = dev_within(args->row_tiles - first, BAND);
    int64_t in_band = dev_block() - first * args->column_tiles;
    if (in_band >= height * args->column_tiles)
        return tile;
    int64_t column_tile = uniform64(dev_divide(in_band, height));
    int64_t row_tile = uniform64(first + in_band - column_tile * height);
    tile.column = column_tile * TILE_COLUMNS;
    tile.columns = dev_within(args->n - tile.column, TILE_COLUMNS);
    if (args->counts.dtype) {
        find_group(args, row_tile, search, &tile);
        return tile;
    }
    tile.entry = uniform64(dev_divide(row_tile, tiles_in(args->m)));
    tile.a_line = (row_tile - tile.entry * tiles_in(args->m)) * TILE_ROWS;
    tile.out_row = tile.entry * args->m + tile.a_line;
    tile.rows = dev_within(args->m - tile.a_line, TILE_ROWS);
    return tile;
}

/* The rows after the last group have no weights, and sum nothing. */
DEV_FN int64_t tile_depth(const dev_gpu_matmul_args_t *args, const tile_t *tile)
{
    return tile->entry < args->batch ? args->k : 0;
}

#endif
