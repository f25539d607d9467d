/* Sums, means and running sums. Floats are added in fp32 a few dozen at a time, and those sums in
 * double precision, so the error does not grow with the length. */
#include "kernels/cpu/reduce/elements.h"
#include "kernels/cpu/simd/simd.h"

#define AHEAD      2048 /* bytes to prefetch */
#define SCAN_DEPTH 128  /* the elements of a running sum that are added in fp32 */

static bool is_float(const dev_block_t *block)
{
    return dev_dtype_is_float(block->in.dtype);
}

/* ---- Strips ---- */

typedef struct {
    dev_buffer_t packed, widened;
} reader_t;

static inline const float *read_floats(const dev_block_t *block, int64_t line, int64_t position,
                                       int64_t count, reader_t *reader)
{
    const void *from = dev_block_read(block, line, position, count, &reader->packed);
    return dev_widen(block->in.dtype, from, count, reader->widened.floats);
}

static const uint64_t *read_integers(const dev_block_t *block, int64_t line, int64_t position,
                                     int64_t count, reader_t *reader)
{
    const dev_dtype_t dtype = block->in.dtype;
    const void *from = dev_block_read(block, line, position, count, &reader->packed);
    uint64_t *restrict to = reader->widened.integers;
    if (dtype == DEV_INT64)
        return from;
    if (dtype == DEV_INT32)
        for (int64_t i = 0; i < count; i++)
            to[i] = (uint64_t)((const int32_t *)from)[i];
    else if (dtype == DEV_INT8)
        for (int64_t i = 0; i < count; i++)
            to[i] = (uint64_t)((const int8_t *)from)[i];
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = DEV_MIN(((const uint8_t *)from)[i], (uint8_t)(dtype == DEV_BOOL ? 1 : 255));
    return to;
}

static void write_floats(const dev_lines_t *out, void *to, int64_t step, int64_t count,
                         const float *values)
{
    dev_strip_t rounded;
    dev_narrow(out->dtype, values, count, step == out->size ? to : rounded.at);
    if (step != out->size)
        dev_write_spaced(out, to, step, count, rounded.at, out->size);
}

/* Writes each line's total, times `factor` if it is of floats, to that position. */
static void write_totals(const dev_block_t *block, int64_t position, const dev_totals_t *totals,
                         double factor)
{
    const dev_lines_t *out = &block->out;
    void *to = dev_lines_at(out, 0, position);
    if (!is_float(block)) {
        dev_write_spaced(out, to, out->line_step, block->lines, totals->integers, sizeof(uint64_t));
        return;
    }
    dev_strip_t strip;
    for (int64_t i = 0; i < block->lines; i++)
        strip.at[i] = (float)(totals->reals[i] * factor);
    write_floats(out, to, out->line_step, block->lines, strip.at);
}

/* ---- Along a line ---- */

/* A vector's floats, with the two of each word added up if they have 16 bits. */
TEMPLATE vec_t terms_of(dev_dtype_t dtype, vec_t words)
{
    vec_t low = (vec_t)((uvec_t)words << 16), high = (vec_t)((uvec_t)words & 0xFFFF0000);
    if (dtype == DEV_F16)
        vec_split_f16((uvec_t)words, &low, &high);
    return dtype == DEV_F32 ? words : low + high;
}

TEMPLATE float sum_floats(dev_dtype_t dtype, const uint8_t *from, int64_t bytes)
{
    vec_t sums[4] = {{0}};
    int64_t at = 0;
    for (; at + 4 * VECTOR_BYTES <= bytes; at += 4 * VECTOR_BYTES) {
        UNROLL
        for (int i = 0; i < 4; i++) {
            if (i * VECTOR_BYTES % CACHE_LINE == 0)
                __builtin_prefetch((const void *)((uintptr_t)from + at + i * VECTOR_BYTES + AHEAD));
            sums[i] += terms_of(dtype, vec_load(from + at + i * VECTOR_BYTES));
        }
    }
    for (; at < bytes; at += VECTOR_BYTES)
        sums[0] += terms_of(dtype, vec_load_bytes(from + at, bytes - at));
    return vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

TEMPLATE void add_floats(dev_dtype_t dtype, const dev_block_t *block, dev_totals_t *restrict totals)
{
    dev_buffer_t buffer;
    FOR_EACH_CHUNK (line, at, count, block, DEV_STRIP)
        totals->reals[line] += sum_floats(dtype, dev_block_read(block, line, at, count, &buffer),
                                          count * (dtype == DEV_F32 ? 4 : 2));
}

static void add_integers(const dev_block_t *block, dev_totals_t *restrict totals)
{
    reader_t reader;
    FOR_EACH_CHUNK (line, at, count, block, DEV_STRIP) {
        const uint64_t *terms = read_integers(block, line, at, count, &reader);
        uint64_t sum = 0;
        for (int64_t i = 0; i < count; i++)
            sum += terms[i];
        totals->integers[line] += sum;
    }
}

typedef float four_t __attribute__((vector_size(16)));

/* Sums four at a time among themselves, so that only one addition in four waits for the last. */
static double scan_by_fours(const float *terms, int64_t count, double base, float *sums)
{
    four_t before = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        four_t four;
        memcpy(&four, terms + i, sizeof four);
        four += (four_t){0, four[0], four[1], four[2]};
        four += (four_t){0, 0, four[0], four[1]};
        const four_t whole = four + before + (float)base;
        memcpy(sums + i, &whole, sizeof whole);
        before += four[3];
    }
    for (base += before[0]; i < count; i++)
        sums[i] = (float)(base += terms[i]);
    return base;
}

static void scan_floats(const dev_block_t *block, dev_totals_t *restrict totals)
{
    const dev_lines_t *out = &block->out;
    reader_t reader;
    dev_strip_t sums;
    FOR_EACH_CHUNK (line, at, count, block, DEV_STRIP) {
        const float *terms = read_floats(block, line, at, count, &reader);
        for (int64_t i = 0; i < count; i += SCAN_DEPTH)
            totals->reals[line] = scan_by_fours(terms + i, DEV_MIN(SCAN_DEPTH, count - i),
                                                totals->reals[line], sums.at + i);
        write_floats(out, dev_lines_at(out, line, at), out->step, count, sums.at);
    }
}

static void scan_integers(const dev_block_t *block, dev_totals_t *restrict totals)
{
    const dev_lines_t *out = &block->out;
    const bool direct = out->step == out->size && out->dtype == DEV_INT64;
    reader_t reader;
    FOR_EACH_CHUNK (line, at, count, block, DEV_STRIP) {
        const uint64_t *terms = read_integers(block, line, at, count, &reader);
        void *to = dev_lines_at(out, line, at);
        uint64_t *sums = direct ? to : reader.widened.integers;
        uint64_t sum = totals->integers[line];
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; i++)
            sums[i] = sum += terms[i];
        totals->integers[line] = sum;
        if (!direct)
            dev_write_spaced(out, to, out->step, count, sums, sizeof sum);
    }
}

/* ---- Across the lines ---- */

/* The elements of each line from `first` to `end`, which is further. */
static void add_across(const dev_block_t *block, int64_t first, int64_t end,
                       dev_totals_t *restrict totals)
{
    const int64_t lines = block->lines;
    reader_t reader;
    if (!is_float(block)) {
        for (int64_t at = first; at < end; at++) {
            const uint64_t *terms = read_integers(block, 0, at, lines, &reader);
            for (int64_t i = 0; i < lines; i++)
                totals->integers[i] += terms[i];
        }
        return;
    }
    dev_strip_t sums;
    memcpy(sums.at, read_floats(block, 0, first, lines, &reader), lines * sizeof(float));
    for (int64_t at = first + 1; at < end; at++) {
        const float *terms = read_floats(block, 0, at, lines, &reader);
        for (int64_t i = 0; i < lines; i++)
            sums.at[i] += terms[i];
    }
    for (int64_t i = 0; i < lines; i++)
        totals->reals[i] += sums.at[i];
}

/* ---- The reducer ---- */

static void clear(const dev_block_t *block, dev_totals_t *totals)
{
    memset(totals->integers, 0, block->lines * sizeof(uint64_t));
}

static void fold(const dev_block_t *block, dev_totals_t *totals)
{
    if (block->across)
        for (int64_t at = block->first; at < block->end && dev_checkpoint(); at += DEV_ACROSS_DEPTH)
            add_across(block, at, DEV_MIN(at + DEV_ACROSS_DEPTH, block->end), totals);
    else if (block->in.dtype == DEV_F32)
        add_floats(DEV_F32, block, totals);
    else if (block->in.dtype == DEV_BF16)
        add_floats(DEV_BF16, block, totals);
    else if (block->in.dtype == DEV_F16)
        add_floats(DEV_F16, block, totals);
    else
        add_integers(block, totals);
}

static void merge(const dev_block_t *block, dev_totals_t *totals, const dev_totals_t *next)
{
    const int64_t lines = block->lines;
    if (is_float(block))
        for (int64_t i = 0; i < lines; i++)
            totals->reals[i] += next->reals[i];
    else
        for (int64_t i = 0; i < lines; i++)
            totals->integers[i] += next->integers[i];
}

static void write_sums(const dev_block_t *block, dev_totals_t *totals)
{
    if (block->function != DEV_REDUCE_CUMSUM)
        write_totals(block, 0, totals,
                     block->function == DEV_REDUCE_MEAN ? 1 / (double)block->length : 1);
    else if (!block->across)
        (is_float(block) ? scan_floats : scan_integers)(block, totals);
    else
        for (int64_t at = block->first; at < block->end && dev_checkpoint(); at++) {
            add_across(block, at, at + 1, totals);
            write_totals(block, at, totals, 1);
        }
}

const dev_reducer_t DEV_ISA_SYMBOL(dev_reduce_sums) = {
    {"sum_along", "sum_across"}, clear, fold, merge, write_sums};
