/* Adds a scatter's 16-bit floats in f32, and rounds once. It takes three passes over the indices,
 * so that only the places which they name are touched. */
#include "kernels/cpu/elementwise/strip.h"
#include "kernels/cpu/indexing/tiles.h"

#define CHECKED_MOVES 256 /* between checkpoints */

typedef enum { LOAD, ADD, STORE } pass_t;

DEV_SPECIALIZED float widen(dev_dtype_t dtype, const uint16_t *half)
{
    return dtype == DEV_F16 ? dev_f16_to_f32(*half) : dev_bf16_to_f32(*half);
}

DEV_SPECIALIZED void move_one(pass_t pass, dev_dtype_t dtype, uint16_t *place,
                              const uint16_t *value, float *sum)
{
    if (pass == LOAD)
        *sum = widen(dtype, place);
    else if (pass == ADD)
        *sum += widen(dtype, value);
    else
        *place = dtype == DEV_F16 ? dev_f16_from_f32(*sum) : dev_bf16_from_f32(*sum);
}

DEV_SPECIALIZED void move_row(pass_t pass, dev_dtype_t dtype, uint16_t *places,
                              const uint16_t *values, float *restrict sums, int64_t count)
{
    if (pass == LOAD) {
        dev_widen(dtype, places, count, sums);
    } else if (pass == ADD) {
        dev_strip_t strip;
        const float *terms = dev_widen(dtype, values, count, strip.at);
        for (int64_t i = 0; i < count; i++)
            sums[i] += terms[i];
    } else {
        dev_narrow(dtype, sums, count, places);
    }
}

/* Over `width` lines from `line`, for the window of places from `first`. False once aborted. */
DEV_SPECIALIZED bool run_pass(pass_t pass, dev_dtype_t dtype, const dev_moves_t *moves,
                              const dev_add_tile_t *tile, int64_t line, int64_t width,
                              int64_t first)
{
    const dev_axis_t x = tile->x, along = tile->along;
    const bool wide = moves->indices.layout.dtype == DEV_INT64;
    uint16_t *table = (void *)(tile->data[DEV_MOVE_TABLE] + line * x.steps[DEV_MOVE_TABLE]);
    const char *values = tile->data[DEV_MOVE_LISTED] + line * x.steps[DEV_MOVE_LISTED];
    const char *indices = tile->data[DEV_MOVE_INDICES] + line * x.steps[DEV_MOVE_INDICES];
    for (int64_t i = 0; i < along.count; i++) {
        if (i % CHECKED_MOVES == 0 && !dev_checkpoint())
            return false;
        const int64_t index = dev_move_index(wide, indices + i * along.steps[DEV_MOVE_INDICES]);
        if ((uint64_t)(index - first) >= (uint64_t)tile->window)
            continue;
        uint16_t *place = table + index * moves->step;
        const void *value = values + i * along.steps[DEV_MOVE_LISTED];
        float *sum = tile->sums + (index - first) * width;
        if (width == 1)
            move_one(pass, dtype, place, value, sum);
        else
            move_row(pass, dtype, place, value, sum, width);
    }
    return true;
}

DEV_SPECIALIZED void add_lines(dev_dtype_t dtype, const dev_moves_t *moves,
                               const dev_add_tile_t *tile, int64_t width)
{
    for (int64_t line = 0; line < tile->x.count; line += width)
        for (int64_t first = 0; first < tile->places; first += tile->window)
            if (!run_pass(LOAD, dtype, moves, tile, line, width, first) ||
                !run_pass(ADD, dtype, moves, tile, line, width, first) ||
                !run_pass(STORE, dtype, moves, tile, line, width, first))
                return;
}

void DEV_ISA_SYMBOL(dev_add_halves)(const dev_moves_t *moves, const dev_add_tile_t *tile)
{
    const dev_dtype_t dtype = moves->table.layout.dtype;
    if (tile->together)
        add_lines(dtype, moves, tile, tile->x.count);
    else if (dtype == DEV_F16)
        add_lines(DEV_F16, moves, tile, 1);
    else
        add_lines(DEV_BF16, moves, tile, 1);
}
