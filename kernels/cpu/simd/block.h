/* Reads and writes a row of any float type a block at a time, as two vectors of f32.
 *
 * A block holds its even elements in one vector and its odd ones in the other, which takes bf16 to
 * f32 and back without a shuffle.
 *
 * The kernels are templates over `fixed`: DEV_BF16 or DEV_F32 if the rows have that one type, or
 * else ANY_FLOAT. With DEV_F32 a block keeps the order of memory instead. */
#ifndef DEV_KERNELS_CPU_SIMD_BLOCK_H
#define DEV_KERNELS_CPU_SIMD_BLOCK_H

/* On Arm these kernels have only the portable set, which would convert f16 a lane at a time. */
#ifdef __aarch64__
#define DEV_SIMD_NEON
#endif
#include "kernels/cpu/simd/floats.h"

#define BLOCK     (2 * LANES)
#define ANY_FLOAT ((dev_dtype_t)0)

/* The elements between two checkpoints, and in one fp32 sum. */
#define CHUNK INT64_C(4096)

typedef struct {
    vec_t even, odd;
} block_t;

/* A row of an operand, and the bytes to the next. */
typedef struct {
    dev_dtype_t dtype; /* 0 if it is absent */
    uintptr_t address; /* not a pointer, as the row that it steps to need not exist */
    int64_t step;
} row_t;

/* ---- Rows ---- */

/* The row that starts that many elements from the operand's first. */
TEMPLATE row_t row_from(const dev_operand_t *operand, int64_t at)
{
    const dev_dtype_t dtype = operand->layout.dtype;
    return (row_t){.dtype = dtype, .address = (uintptr_t)operand->data + float_bytes(dtype, at)};
}

TEMPLATE row_t row_of(const dev_operand_t *operand, int64_t row)
{
    const dev_layout_t *layout = &operand->layout;
    if (!layout->dtype)
        return row_from(operand, 0);
    int64_t step = layout->shape[layout->rank - 1], at = row * step;
    if (operand->strided) {
        uint32_t dimension = layout->rank - 2;
        while (dimension > 0 && layout->shape[dimension] == 1)
            dimension--;
        step = operand->strides[dimension];
        at = dev_strides_offset(layout, operand->strides, at);
    }
    return (row_t){layout->dtype, row_from(operand, at).address, float_bytes(layout->dtype, step)};
}

/* The row that lies `count` after it. */
TEMPLATE row_t row_after(row_t row, int64_t count)
{
    return (row_t){row.dtype, row.address + count * row.step, row.step};
}

/* How many rows to take through one pass before the next pass begins. They stay in L1, and the wait
 * for one row's sum is filled with the work of the others. */
#define MOST_TOGETHER 16

static inline int64_t rows_together(int64_t rows, int64_t columns)
{
    if (rows == 1 || columns >= CHUNK)
        return 1;
    return DEV_MIN(CHUNK / dev_round_up(columns, BLOCK), MOST_TOGETHER);
}

/* The one type of an op's first operands, or else ANY_FLOAT. */
static inline dev_dtype_t common_type(const dev_op_t *op, unsigned operands)
{
    for (unsigned i = 1; i < operands; i++)
        if (op->operands[i].layout.dtype && op->operands[i].layout.dtype != op->out.layout.dtype)
            return ANY_FLOAT;
    return op->out.layout.dtype;
}

/* ---- Lanes ---- */

/* From two vectors that have the elements in their own order. */
TEMPLATE block_t block_from(vec_t low, vec_t high)
{
    return (block_t){SHUFFLE(low, high, EVEN), SHUFFLE(low, high, ODD)};
}

/* Puts `filler` in the place of all but the first `count` elements. */
TEMPLATE block_t block_first(dev_dtype_t fixed, block_t block, int64_t count, float filler)
{
    if (__builtin_expect(count >= BLOCK, 1))
        return block;
    const ivec_t lane = {EACH_LANE(SAME)};
    const ivec_t even = fixed == DEV_F32 ? lane : 2 * lane;
    const ivec_t odd = even + (int32_t)(fixed == DEV_F32 ? LANES : 1);
    return (block_t){vec_select(even < (int32_t)count, block.even, vec_of(filler)),
                     vec_select(odd < (int32_t)count, block.odd, vec_of(filler))};
}

/* ---- Between f32 and the 16-bit types ---- */

TEMPLATE block_t widen_pairs(dev_dtype_t dtype, uvec_t pairs)
{
    block_t block = {(vec_t)(pairs << 16), (vec_t)(pairs & 0xFFFF0000)};
    if (dtype == DEV_F16)
        vec_split_f16(pairs, &block.even, &block.odd);
    return block;
}

/* To nearest even. A NaN's high half must be a NaN too, as it is after any arithmetic. */
TEMPLATE uvec_t bf16_pairs(block_t block)
{
    const uvec_t even = (uvec_t)block.even, odd = (uvec_t)block.odd;
    const uhvec_t kept = (uhvec_t)(even >> 16 | (odd & 0xFFFF0000));
    const uhvec_t dropped = (uhvec_t)((even & 0xFFFF) | odd << 16);
    const hvec_t rounds_up = ((dropped | (kept & 1)) > 0x8000) & ((kept | 0x8000) != 0xFFFF);
    return (uvec_t)(kept - (uhvec_t)rounds_up);
}

/* Makes any NaN one that bf16_pairs() keeps. */
TEMPLATE vec_t vec_quiet(vec_t x)
{
    return (vec_t)((ivec_t)x | (x != x)); /* NOLINT(misc-redundant-expression) */
}

TEMPLATE vec_t vec_round_to_f16(vec_t x)
{
    uint8_t halves[VECTOR_BYTES / 2];
    vec_store_f16(halves, x);
    return vec_load_f16(halves);
}

/* What storing it as that type and loading it again would give. */
TEMPLATE block_t block_round(dev_dtype_t dtype, block_t block)
{
    if (dtype == DEV_F16)
        return (block_t){vec_round_to_f16(block.even), vec_round_to_f16(block.odd)};
    return dtype == DEV_BF16 ? widen_pairs(dtype, bf16_pairs(block)) : block;
}

/* ---- Loads and stores ---- */

/* The block from column `at`, of which only `left` elements need exist. The rest are zeros. */
TEMPLATE block_t block_load(dev_dtype_t fixed, row_t row, int64_t at, int64_t left)
{
    const dev_dtype_t dtype = fixed ? fixed : row.dtype;
    const uint8_t *from = (const uint8_t *)row.address + float_bytes(dtype, at);
    const bool whole = __builtin_expect(left >= BLOCK, 1);
    const vec_t low = whole ? vec_load(from) : vec_load_bytes(from, float_bytes(dtype, left));
    if (dtype != DEV_F32)
        return widen_pairs(dtype, (uvec_t)low);
    const vec_t high = whole          ? vec_load(from + VECTOR_BYTES)
                       : left > LANES ? vec_load_bytes(from + VECTOR_BYTES, 4 * (left - LANES))
                                      : (vec_t){0};
    return fixed ? (block_t){low, high} : block_from(low, high);
}

TEMPLATE void block_store(dev_dtype_t fixed, row_t row, int64_t at, int64_t left, block_t block)
{
    const dev_dtype_t dtype = fixed ? fixed : row.dtype;
    uint8_t *to = (uint8_t *)row.address + float_bytes(dtype, at);
    if (dtype == DEV_BF16) {
        block = fixed ? block : (block_t){vec_quiet(block.even), vec_quiet(block.odd)};
        vec_store_bytes(to, 2 * left, (vec_t)bf16_pairs(block));
        return;
    }
    const vec_t low = fixed ? block.even : SHUFFLE(block.even, block.odd, ZIP_LOW);
    const vec_t high = fixed ? block.odd : SHUFFLE(block.even, block.odd, ZIP_HIGH);
    if (dtype == DEV_F32) {
        vec_store_bytes(to, 4 * left, low);
        if (left > LANES)
            vec_store_bytes(to + VECTOR_BYTES, 4 * (left - LANES), high);
        return;
    }
    uint8_t some[VECTOR_BYTES], *halves = left >= BLOCK ? to : some;
    vec_store_f16(halves, low);
    vec_store_f16(halves + VECTOR_BYTES / 2, high);
    if (left < BLOCK)
        vec_store_bytes(to, 2 * left, vec_load(some));
}

/* The same load, for a weight or a table that need not be bf16 when the rest are. */
TEMPLATE block_t block_load_beside(dev_dtype_t fixed, row_t row, int64_t at, int64_t left)
{
    return block_load(fixed == DEV_F32 ? DEV_F32 : ANY_FLOAT, row, at, left);
}

TEMPLATE void block_prefetch(dev_dtype_t fixed, row_t row, int64_t at)
{
    const dev_dtype_t dtype = fixed ? fixed : row.dtype;
    for (int64_t byte = 0; byte < float_bytes(dtype, BLOCK); byte += CACHE_LINE)
        prefetch_to_l2((const void *)row.address, float_bytes(dtype, at) + byte);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): they declare the names */

/* Each chunk of a row, from `first` up to `end`, until the op is aborted. */
#define FOR_EACH_CHUNK(first, end, columns)                                                        \
    for (int64_t first = 0, end = DEV_MIN(CHUNK, columns);                                         \
         first < (columns) && (first == 0 || dev_checkpoint());                                    \
         first = end, end = DEV_MIN(end + CHUNK, columns))

/* Runs the statement for each block at `at`, which has `count` elements. That is a constant for the
 * whole blocks, so their loop has no test of it. */
#define FOR_EACH_BLOCK(at, count, first, end, ...)                                                 \
    do {                                                                                           \
        int64_t at = (first);                                                                      \
        for (const int64_t count = BLOCK; at + BLOCK <= (end); at += BLOCK)                        \
            __VA_ARGS__                                                                            \
        const int64_t count = (end)-at;                                                            \
        if (count > 0 && count < BLOCK)                                                            \
            __VA_ARGS__                                                                            \
    } while (0)

/* NOLINTEND(bugprone-macro-parentheses) */

#endif
