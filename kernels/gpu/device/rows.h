/* What the ops other than matmul share: a thread's place in the output, and the check of indices.
 */
#ifndef DEV_KERNELS_GPU_DEVICE_ROWS_H
#define DEV_KERNELS_GPU_DEVICE_ROWS_H

#include "kernels/gpu/device/octet.h"

typedef struct {
    int64_t row, column;
    uint32_t count; /* of its elements that exist: 0 past the end of the row, or of the rows */
} dev_place_t;

/* A tile is shared by `threads` neighbouring threads, which take `length` elements each. */
DEV_FN dev_place_t dev_place(const dev_gpu_grid_t *grid, int64_t block, uint32_t threads,
                             uint32_t length)
{
    int64_t tile = block * (DEV_THREADS / threads) + dev_thread() / threads;
    dev_place_t place;
    place.row = grid->rows == 1 ? tile >= grid->column_tiles : dev_divide(tile, grid->column_tiles);
    place.column =
        ((tile - place.row * grid->column_tiles) * threads + dev_thread() % threads) * length;
    place.count = place.row < grid->rows ? dev_within(grid->columns - place.column, length) : 0;
    return place;
}

/* ---- Indices, which may be anything ---------------------------------------------------------- */

typedef struct {
    int64_t first_bad[DEV_THREADS];
} dev_checker_t;

DEV_FN bool dev_in_bounds(const dev_gpu_indices_t *indices, int64_t index)
{
    return index >= 0 && index < indices->bound;
}

/* One block finds the first bad index, beside the others' work. So the record needs no atomics and
 * no clearing, and the error is the same on every run. */
DEV_FN void dev_check_indices(const dev_gpu_indices_t *indices, dev_checker_t *shared)
{
    int64_t count = indices->count, at = dev_thread();
    while (at < count && dev_in_bounds(indices, dev_index_load(&indices->values, at)))
        at += DEV_THREADS;
    for (uint32_t half = DEV_THREADS / 2; half > 0; half /= 2) {
        shared->first_bad[dev_thread()] = at;
        dev_barrier();
        if (dev_thread() < half && shared->first_bad[dev_thread() + half] < at)
            at = shared->first_bad[dev_thread() + half];
        dev_barrier();
    }
    if (dev_thread() == 0) {
        dev_gpu_status_t status = {-1, 0, 0, indices->operand};
        if (at < count) {
            status.at = at;
            status.value = dev_index_load(&indices->values, at);
        }
        *indices->status = status;
    }
}

#endif
