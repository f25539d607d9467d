#include "kernels/cpu/indexing/tiles.h"

#include "kernels/cpu/elementwise/copy.h"
#include "kernels/cpu/elementwise/strip.h"

/* `dtype` is DEV_UINT8, DEV_BF16, DEV_INT32 or DEV_INT64 where only its size matters. */
DEV_SPECIALIZED int64_t size_of(dev_dtype_t dtype)
{
    return dtype == DEV_INT64                       ? 8
           : dtype == DEV_INT32 || dtype == DEV_F32 ? 4
           : dtype == DEV_BF16 || dtype == DEV_F16  ? 2
                                                    : 1;
}

DEV_SPECIALIZED void add(dev_dtype_t dtype, void *restrict sum, const void *restrict term)
{
    if (dtype == DEV_F32)
        *(float *)sum += *(const float *)term;
    else if (dtype == DEV_INT64)
        *(uint64_t *)sum += *(const uint64_t *)term;
    else if (dtype == DEV_INT32)
        *(uint32_t *)sum += *(const uint32_t *)term;
    else if (dtype == DEV_UINT8)
        *(uint8_t *)sum = (uint8_t)(*(uint8_t *)sum + *(const uint8_t *)term);
    else
        *(uint8_t *)sum = (*(uint8_t *)sum | *(const uint8_t *)term) != 0;
}

/* Elements that are next to each other on both sides. */
DEV_SPECIALIZED void move_run(dev_move_t move, dev_dtype_t dtype, char *table, char *listed,
                              int64_t count)
{
    const int64_t size = size_of(dtype);
    if (move == DEV_MOVE_TAKE)
        dev_copy_run(listed, table, count * size);
    else if (move == DEV_MOVE_PUT)
        dev_copy_run(table, listed, count * size);
    else
        for (int64_t i = 0; i < count; i++)
            add(dtype, table + i * size, listed + i * size);
}

DEV_SPECIALIZED void move_one(dev_move_t move, dev_dtype_t dtype, char *table, char *listed)
{
    if (move == DEV_MOVE_TAKE)
        memcpy(listed, table, size_of(dtype));
    else if (move == DEV_MOVE_PUT)
        memcpy(table, listed, size_of(dtype));
    else
        add(dtype, table, listed);
}

/* `step` is the table's for an index, in bytes. */
DEV_SPECIALIZED void move_row(dev_move_t move, dev_dtype_t dtype, bool wide, dev_axis_t x,
                              int64_t step, char *table, char *listed, const char *indices)
{
#pragma GCC unroll 4
    for (int64_t i = 0; i < x.count; i++) {
        int64_t index = dev_move_index(wide, indices + i * x.steps[DEV_MOVE_INDICES]);
        move_one(move, dtype, table + index * step + i * x.steps[DEV_MOVE_TABLE],
                 listed + i * x.steps[DEV_MOVE_LISTED]);
    }
}

DEV_SPECIALIZED void move_rows(dev_move_t move, dev_dtype_t dtype, bool wide,
                               const dev_moves_t *moves, const dev_move_tile_t *tile)
{
    const dev_move_tile_t own = *tile; /* which the stores cannot alias */
    const dev_axis_t x = own.x, y = own.y;
    const int64_t size = size_of(dtype), step = moves->step * size;
    const bool runs = dev_moves_runs(&x);
    /* The usual case, along the last dimension, gets a loop with constant steps. */
    const dev_axis_t last = {
        x.count,
        .steps = {[DEV_MOVE_LISTED] = x.steps[DEV_MOVE_LISTED], [DEV_MOVE_INDICES] = wide ? 8 : 4}};
    const bool along_last = step == size && x.steps[DEV_MOVE_TABLE] == 0 &&
                            x.steps[DEV_MOVE_INDICES] == last.steps[DEV_MOVE_INDICES];
    for (int64_t row = 0; row < y.count; row++) {
        char *table = own.data[DEV_MOVE_TABLE] + row * y.steps[DEV_MOVE_TABLE];
        char *listed = own.data[DEV_MOVE_LISTED] + row * y.steps[DEV_MOVE_LISTED];
        const char *indices = own.data[DEV_MOVE_INDICES] + row * y.steps[DEV_MOVE_INDICES];
        if (own.parts > 1 && dev_move_index(wide, indices) % own.parts != own.part)
            continue;
        if (runs)
            move_run(move, dtype, table + dev_move_index(wide, indices) * step, listed, x.count);
        else if (along_last)
            move_row(move, dtype, wide, last, size, table, listed, indices);
        else
            move_row(move, dtype, wide, x, step, table, listed, indices);
    }
}

DEV_SPECIALIZED void move_all(dev_move_t move, dev_dtype_t dtype, const dev_moves_t *moves,
                              const dev_move_tile_t *tile)
{
    if (moves->indices.layout.dtype == DEV_INT64)
        move_rows(move, dtype, true, moves, tile);
    else
        move_rows(move, dtype, false, moves, tile);
}

DEV_SPECIALIZED void move_by_size(dev_move_t move, const dev_moves_t *moves,
                                  const dev_move_tile_t *tile)
{
    const int64_t size = size_of(moves->table.layout.dtype);
    if (size == 1)
        move_all(move, DEV_UINT8, moves, tile);
    else if (size == 2)
        move_all(move, DEV_BF16, moves, tile);
    else if (size == 4)
        move_all(move, DEV_INT32, moves, tile);
    else
        move_all(move, DEV_INT64, moves, tile);
}

void DEV_ISA_SYMBOL(dev_move_tile)(dev_move_t move, const dev_moves_t *moves,
                                   const dev_move_tile_t *tile)
{
    const dev_dtype_t dtype = moves->table.layout.dtype;
    if (move == DEV_MOVE_TAKE)
        move_by_size(DEV_MOVE_TAKE, moves, tile);
    else if (move == DEV_MOVE_PUT)
        move_by_size(DEV_MOVE_PUT, moves, tile);
    else if (dtype == DEV_F32)
        move_all(DEV_MOVE_ADD, DEV_F32, moves, tile);
    else if (dtype == DEV_INT64)
        move_all(DEV_MOVE_ADD, DEV_INT64, moves, tile);
    else if (dtype == DEV_INT32)
        move_all(DEV_MOVE_ADD, DEV_INT32, moves, tile);
    else if (dtype == DEV_BOOL)
        move_all(DEV_MOVE_ADD, DEV_BOOL, moves, tile);
    else
        move_all(DEV_MOVE_ADD, DEV_UINT8, moves, tile);
}
