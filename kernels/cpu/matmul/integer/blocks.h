/* An operand as blocks of 32 small integers, each with a scale and a zero point. A group of any
 * size is whole blocks. They are read a chunk at a time, which has a block for each lane. */
#ifndef DEV_KERNELS_CPU_MATMUL_INTEGER_BLOCKS_H
#define DEV_KERNELS_CPU_MATMUL_INTEGER_BLOCKS_H

#include "kernels/cpu/matmul/decode.h"
#include "kernels/cpu/matmul/integer/quads.h"

#define BLOCK       INT64_C(32)
#define BLOCK_QUADS (BLOCK / 4)     /* words of bytes */
#define CHUNK       (LANES * BLOCK) /* elements, and the most bytes that a chunk's reads reach */
#define E2M1_ZERO   12              /* twice an e2m1 is an integer from -12 to 12 */

/* A template that is given a constant one has no branches. */
typedef struct {
    dev_element_t element;
    dev_dtype_t scale_dtype;
    bool zero_points;
    int group_shift; /* from the number of a block to that of its group */
} format_t;

#define ROW_SHIFT 31

static inline format_t format_of(const dev_gemm_side_t *side)
{
    const dev_quantization_t *q = &side->quantization;
    return (format_t){q->element, q->scale_dtype, q->zero_points,
                      q->group ? __builtin_ctz(q->group / BLOCK) : ROW_SHIFT};
}

TEMPLATE format_t with_element(format_t format, dev_element_t element)
{
    format.element = element;
    return format;
}

TEMPLATE bool is_four_bit(format_t format)
{
    return format.element != DEV_ELEMENT_INT8;
}

TEMPLATE int64_t chunk_bytes(format_t format)
{
    return is_four_bit(format) ? CHUNK / 2 : CHUNK;
}

TEMPLATE uvec_t lane_numbers(void)
{
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (uvec_t)vec_load(numbers);
}

/* ---- Chunks ---------------------------------------------------------------------------------- */

typedef struct {
    const uint8_t *elements, *scales, *zero_points;
} chunk_t;

typedef struct {
    alignas(CACHE_LINE) uint8_t elements[CHUNK];
    uint8_t scales[VECTOR_BYTES], zero_points[VECTOR_BYTES];
} chunk_copy_t;

/* Reading whole chunks runs past the end of a line. Within the operand that is harmless, since the
 * packed A is zero there. The last few lines are read through a copy. */
typedef struct {
    const dev_gemm_side_t *side;
    int64_t first_copied;
} lines_t;

static inline lines_t lines_of(const dev_gemm_side_t *side, int64_t count)
{
    const int64_t copied = DEV_MAX(dev_divide_up(CHUNK, side->stride),
                                   dev_divide_up(VECTOR_BYTES, side->scale_stride));
    return (lines_t){side, count - copied};
}

TEMPLATE chunk_t first_chunk(const lines_t *lines, int64_t line)
{
    const dev_gemm_side_t *side = lines->side;
    const uint8_t *scales = side->scales + line * side->scale_stride;
    return (chunk_t){side->data + line * side->stride, scales, scales + side->zeros_offset};
}

TEMPLATE chunk_t later_chunk(format_t format, chunk_t first, int64_t number)
{
    const int64_t group = number * LANES >> format.group_shift;
    return (chunk_t){first.elements + number * chunk_bytes(format),
                     first.scales + bytes_of(format.scale_dtype, group),
                     format.zero_points ? first.zero_points + group : first.zero_points};
}

/* A copy of what the line has of that chunk, with zeros after it. */
#define copy_chunk DEV_ISA_SYMBOL(dev_integer_copy_chunk)
__attribute__((cold)) void copy_chunk(const lines_t *lines, int64_t line, int64_t number,
                                      chunk_copy_t *out_copy);

TEMPLATE chunk_t readable_chunk(format_t format, const lines_t *lines, int64_t line, chunk_t first,
                                int64_t number, chunk_copy_t *copy)
{
    if (line < lines->first_copied)
        return later_chunk(format, first, number);
    copy_chunk(lines, line, number, copy);
    return (chunk_t){copy->elements, copy->scales, copy->zero_points};
}

/* ---- Decoding -------------------------------------------------------------------------------- */

TEMPLATE vec_t spread_groups(format_t format, vec_t groups)
{
    return format.group_shift ? vec_permute(groups, lane_numbers() >> format.group_shift) : groups;
}

/* Half of each e8m0, since the integers are twice the elements. */
TEMPLATE vec_t load_halved_e8m0(const uint8_t *from)
{
    const uvec_t codes = (uvec_t)vec_load_int8(from) & 0xFF;
    const uvec_t is_least_or_nan = (uvec_t)(((codes + 1) & 0xFE) == 0);
    return (vec_t)(codes << 23 | (is_least_or_nan & 1 << 22)) * 0.5F;
}

/* Of each block. Those past the end of the line may be anything. A whole line's scale is left to
 * dev_gemm_finish(). */
TEMPLATE vec_t load_scales(format_t format, chunk_t chunk)
{
    if (format.group_shift == ROW_SHIFT)
        return (vec_t){0} + 1;
    return spread_groups(format, format.scale_dtype == DEV_UINT8
                                     ? load_halved_e8m0(chunk.scales)
                                     : load_floats(format.scale_dtype, chunk.scales));
}

/* Of each block, for the bytes that split_nibbles() gives, or else for those that are stored. */
TEMPLATE ivec_t load_zero_points(format_t format, chunk_t chunk)
{
    if (!format.zero_points)
        return (ivec_t){0} + (format.element == DEV_ELEMENT_E2M1    ? E2M1_ZERO
                              : format.element == DEV_ELEMENT_UINT4 ? DEV_UINT4_ZERO
                                                                    : 0);
    const ivec_t points = vec_load_int8(chunk.zero_points);
    return (ivec_t)spread_groups(format, (vec_t)(is_four_bit(format) ? points & 15 : points));
}

/* A byte from 0 to 24 for each even element, and one for each odd one. */
TEMPLATE void split_nibbles(format_t format, vec_t stored, bvec_t out[2])
{
    static const uint8_t e2m1[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
    out[0] = (bvec_t)((uvec_t)stored & 0x0F0F0F0F);
    out[1] = (bvec_t)((uvec_t)stored >> 4 & 0x0F0F0F0F);
    if (format.element == DEV_ELEMENT_E2M1) {
        out[0] = vec_look_up(e2m1, out[0]);
        out[1] = vec_look_up(e2m1, out[1]);
    }
}

/* ---- A --------------------------------------------------------------------------------------- */

/* A chunk as signed bytes, with values and scales of zero past K. For a B of nibbles, all its even
 * elements come first, and then the odd ones. Otherwise they are in order. */
typedef struct {
    int8_t bytes[CHUNK];
    vec_t scales;
    ivec_t zero_points;
} activations_t;

#define load_activations DEV_ISA_SYMBOL(dev_integer_load_activations)
void load_activations(const dev_gemm_t *gemm, const lines_t *rows, int64_t row, int64_t number,
                      activations_t *out);

#endif
