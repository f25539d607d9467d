/* Adds a scatter's 16-bit floats in f32, and rounds once. It takes three passes over the indices,
 * so that only the places which they name are touched. */
#include "kernels/cpu/elementwise/strip.h"
#include "kernels/cpu/indexing/tiles.h"

#define CHECKED_MOVES 256 /* between checkpoints */

DEV_SPECIALIZED float widen(dev_dtype_t dtype, const uint16_t *half)
{
    return dtype == DEV_F16 ? dev_f16_to_f32(*half) : dev_bf16_to_f32(*half);
}

DEV_SPECIALIZED void add_element(int pass, dev_dtype_t dtype, uint16_t *place,
                                 const uint16_t *value, float *sum)
{
    if (pass == 0)
        *sum = widen(dtype, place);
    else if (pass == 1)
        *sum += widen(dtype, value);
    else
        *place = dtype == DEV_F16 ? dev_f16_from_f32(*sum) : dev_bf16_from_f32(*sum);
}

/* Two passes count a row's terms, so that the third reads it once and writes it once. */
DEV_SPECIALIZED void add_row(int pass, dev_dtype_t dtype, uint16_t *restrict row,
                             const uint16_t *values, float *kept_sums, int64_t width,
                             dev_terms_t *terms)
{
    if (pass < 2) {
        *terms = (dev_terms_t){.count = pass == 0 ? 0 : terms->count + 1};
        return;
    }
    if (terms->count == 1 && dtype == DEV_BF16) { /* the compiler vectorises only bf16 well */
        for (int64_t i = 0; i < width; i++)
            row[i] = dev_bf16_from_f32(dev_bf16_to_f32(row[i]) + dev_bf16_to_f32(values[i]));
        return;
    }
    dev_strip_t widened, only_sums;
    float *restrict sums = terms->count == 1 ? only_sums.at : kept_sums;
    if (terms->added++ == 0)
        dev_widen(dtype, row, width, sums);
    dev_widen(dtype, values, width, widened.at);
    for (int64_t i = 0; i < width; i++)
        sums[i] += widened.at[i];
    if (terms->added == terms->count)
        dev_narrow(dtype, sums, width, row);
}

/* Over `width` lines from `line`, for the window of places from `first`. False once aborted. */
DEV_SPECIALIZED bool run_pass(int pass, dev_dtype_t dtype, const dev_moves_t *moves,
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
            add_element(pass, dtype, place, value, sum);
        else
            add_row(pass, dtype, place, value, sum, width, &tile->terms[index - first]);
    }
    return true;
}

DEV_SPECIALIZED void add_lines(dev_dtype_t dtype, const dev_moves_t *moves,
                               const dev_add_tile_t *tile, int64_t width)
{
    for (int64_t line = 0; line < tile->x.count; line += width)
        for (int64_t first = tile->part * tile->window; first < tile->places;
             first += tile->parts * tile->window)
            if (!run_pass(0, dtype, moves, tile, line, width, first) ||
                !run_pass(1, dtype, moves, tile, line, width, first) ||
                !run_pass(2, dtype, moves, tile, line, width, first))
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
