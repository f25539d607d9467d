/* What the ops other than matmul share: a thread's place in the output. */
#ifndef DEV_KERNELS_GPU_DEVICE_ROWS_H
#define DEV_KERNELS_GPU_DEVICE_ROWS_H

#include "kernels/gpu/device/octet.h"

typedef struct {
    int64_t row, column;
    uint32_t count; /* of its elements that exist: 0 past the end of the row, or of the rows */
} dev_place_t;

/* A tile is shared by `threads` neighbouring threads, which take `length` elements each. */
DEV_FN dev_place_t dev_place(const dev_gpu_rows_args_t *args, int64_t block, uint32_t threads,
                             uint32_t length)
{
    int64_t tile = block * (DEV_THREADS / threads) + dev_thread() / threads;
    dev_place_t place;
    place.row = args->rows == 1 ? tile >= args->column_tiles : dev_divide(tile, args->column_tiles);
    place.column =
        ((tile - place.row * args->column_tiles) * threads + dev_thread() % threads) * length;
    place.count = place.row < args->rows ? dev_within(args->columns - place.column, length) : 0;
    return place;
}

#endif
