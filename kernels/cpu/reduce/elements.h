/* Reads and writes evenly spaced elements of a block. For the files compiled for each kernel set.
 */
#ifndef DEV_KERNELS_CPU_REDUCE_ELEMENTS_H
#define DEV_KERNELS_CPU_REDUCE_ELEMENTS_H

#include "kernels/cpu/elementwise/strip.h"
#include "kernels/cpu/reduce/block.h"

/* Across lines, that many elements of each are reduced in a narrow type before the totals are. */
#define DEV_ACROSS_DEPTH 64

/* A strip of any type. */
typedef union {
    alignas(64) uint64_t integers[DEV_STRIP];
    float floats[DEV_STRIP];
} dev_buffer_t;

static inline int64_t dev_element_bytes(const dev_operand_t *operand)
{
    return dev_dtype_bits[operand->layout.dtype] / 8;
}

DEV_SPECIALIZED void dev_copy_sized(int64_t size, const char *restrict from, int64_t from_bytes,
                                    char *restrict to, int64_t to_bytes, int64_t count)
{
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_bytes, from + i * from_bytes, size);
}

/* The steps are in bytes. */
static inline void dev_copy_spaced(int64_t size, const void *from, int64_t from_bytes, void *to,
                                   int64_t to_bytes, int64_t count)
{
    if (size == 1)
        dev_copy_sized(1, from, from_bytes, to, to_bytes, count);
    else if (size == 2)
        dev_copy_sized(2, from, from_bytes, to, to_bytes, count);
    else if (size == 4)
        dev_copy_sized(4, from, from_bytes, to, to_bytes, count);
    else
        dev_copy_sized(8, from, from_bytes, to, to_bytes, count);
}

/* `count` elements from that position of that line, in the block's direction and next to each
 * other: the tensor's own if they already are, else in `buffer`. */
DEV_SPECIALIZED const void *dev_block_read(const dev_block_t *block, int64_t line, int64_t position,
                                           int64_t count, dev_buffer_t *buffer)
{
    const dev_lines_t *in = &block->in;
    const int64_t size = dev_element_bytes(in->operand);
    const int64_t step = block->across ? in->line_step : in->step;
    const char *from = (const char *)in->operand->data + dev_lines_at(in, line, position) * size;
    if (step == 1)
        return from;
    dev_copy_spaced(size, from, step * size, buffer, size, count);
    return buffer;
}

/* Writes the low bytes of each of `count` values, which are `value_bytes` apart. */
static inline void dev_write_spaced(const dev_operand_t *out, int64_t at, int64_t step,
                                    int64_t count, const void *values, int64_t value_bytes)
{
    const int64_t size = dev_element_bytes(out);
    char *to = (char *)out->data + at * size;
    if (step == 1 && value_bytes == size)
        memcpy(to, values, count * size);
    else
        dev_copy_spaced(size, values, value_bytes, to, step * size, count);
}

#endif
