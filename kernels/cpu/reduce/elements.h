/* Reads and writes evenly spaced elements of a block. For the files compiled for each kernel set.
 */
#ifndef DEV_KERNELS_CPU_REDUCE_ELEMENTS_H
#define DEV_KERNELS_CPU_REDUCE_ELEMENTS_H

#include "kernels/cpu/elementwise/strip.h"
#include "kernels/cpu/elementwise/walk.h"
#include "kernels/cpu/reduce/block.h"

/* Across lines, that many elements of each are reduced in a narrow type before the totals are. */
#define DEV_ACROSS_DEPTH 64

/* Along lines: each line's stretch, at `most` elements at a time, until the op is aborted. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the names */
#define FOR_EACH_CHUNK(line, at, count, block, most)                                               \
    for (int64_t line = 0; line < (block)->lines; line++)                                          \
        for (int64_t at = (block)->first, count;                                                   \
             (count = DEV_MIN(most, (block)->end - at)) > 0 && dev_checkpoint(); at += count)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A strip of any type. */
typedef union {
    alignas(64) uint64_t integers[DEV_STRIP];
    float floats[DEV_STRIP];
} dev_buffer_t;

/* `count` elements from that position of that line, in the block's direction and next to each
 * other: the tensor's own if they already are, else in `buffer`. */
DEV_SPECIALIZED const void *dev_block_read(const dev_block_t *block, int64_t line, int64_t position,
                                           int64_t count, dev_buffer_t *buffer)
{
    const dev_lines_t *in = &block->in;
    const int64_t step = block->across ? in->line_step : in->step;
    const char *from = dev_lines_at(in, line, position);
    if (step == in->size)
        return from;
    dev_copy_tile(in->size, from, (char *)buffer, (dev_side_t){count, step, in->size},
                  (dev_side_t){.count = 1});
    return buffer;
}

/* Writes `count` elements, `step` bytes apart, from the low bytes of values of that size. */
static inline void dev_write_spaced(const dev_lines_t *out, void *to, int64_t step, int64_t count,
                                    const void *values, int64_t value_size)
{
    dev_copy_tile(out->size, values, to, (dev_side_t){count, value_size, step},
                  (dev_side_t){.count = 1});
}

#endif
