/* The ops that only move bytes. The C library's memcpy() and memset() are their kernels. */
#include <string.h>

#include "kernels/cpu/quantize/kernel_set.h"
#include "kernels/cpu/row.h"
#include "kernels/reference/host.h"

#define TASK_BYTES (INT64_C(256) << 10)
#define SPAN_BYTES (INT64_C(16) << 20) /* at most: with its page faults, that takes some 10 ms */

/* Long spans, since the C library bypasses the cache only for a very long run. A span starts on
 * a multiple of every element's size. */
static dev_grid_t byte_grid(const dev_pool_t *pool, int64_t rows, size_t row_bytes)
{
    int64_t share = (int64_t)(row_bytes / dev_pool_threads(pool));
    return (dev_grid_t){rows, (int64_t)row_bytes,
                        DEV_MIN((share / TASK_BYTES + 1) * TASK_BYTES, SPAN_BYTES), TASK_BYTES};
}

typedef struct {
    const char *from;
    char *to;
    const dev_operand_t *indices; /* NULL: each row keeps its place */
} copy_t;

static void copy_span(void *context, const dev_cells_t *span)
{
    const copy_t *copy = context;
    int64_t row = copy->indices ? dev_index_at(copy->indices, span->row) : span->row;
    memcpy(copy->to + dev_cells_at(span), copy->from + row * span->columns + span->first,
           span->count);
}

static const char *copy(dev_cpu_t *cpu, const dev_op_t *op)
{
    dev_pool_t *pool = cpu->pool;
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE], *out = &op->out;
    if (in->strided || out->strided)
        return dev_move_strided(pool, in, out);
    dev_grid_run(pool, byte_grid(pool, 1, dev_layout_data_bytes(&in->layout)), copy_span,
                 &(copy_t){in->data, out->data, NULL});
    dev_grid_run(pool, byte_grid(pool, 1, dev_layout_scale_bytes(&in->layout)), copy_span,
                 &(copy_t){in->scales, out->scales, NULL});
    return "copy";
}

static const char *gather_rows(dev_cpu_t *cpu, const dev_op_t *op)
{
    dev_pool_t *pool = cpu->pool;
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE], *out = &op->out;
    const dev_operand_t *indices = &op->in[DEV_IN_INDICES];
    dev_dtype_t dtype = out->layout.dtype;
    if (dtype != in->layout.dtype)
        return dev_dequantize_rows(cpu, op);
    int64_t rows = out->layout.shape[0], columns = out->layout.shape[1];
    dev_grid_run(pool, byte_grid(pool, rows, dev_row_bytes(dtype, columns)), copy_span,
                 &(copy_t){in->data, out->data, indices});
    dev_grid_run(pool, byte_grid(pool, rows, dev_row_scale_bytes(dtype, columns)), copy_span,
                 &(copy_t){in->scales, out->scales, indices});
    return "gather_rows";
}

typedef struct {
    char *to;
    uint64_t word; /* the element, repeated */
} fill_t;

static void fill_span(void *context, const dev_cells_t *span)
{
    const fill_t *fill = context;
    char *to = fill->to + span->first;
    uint64_t word = fill->word;
    size_t bytes = span->count;
    if (word == (word & 0xFF) * (UINT64_MAX / 0xFF)) {
        memset(to, (uint8_t)word, bytes);
        return;
    }
    const uint64_t line[] = {word, word, word, word, word, word, word, word};
    for (; bytes >= sizeof line; bytes -= sizeof line, to += sizeof line)
        memcpy(to, line, sizeof line);
    memcpy(to, line, bytes);
}

void dev_move_fill(dev_pool_t *pool, double value, const dev_operand_t *out)
{
    union {
        uint64_t word;
        uint32_t halves[2];
        uint16_t quarters[4];
        float floats[2];
    } pattern = {0};
    dev_operand_t elements = {.layout = {.dtype = out->layout.dtype}, .data = &pattern};
    for (size_t i = 0; i < sizeof pattern / dev_row_bytes(out->layout.dtype, 1); i++)
        dev_operand_set(&elements, (int64_t)i, 0, value);
    if (out->strided)
        dev_move_strided(pool, &(dev_operand_t){out->layout, &pattern, .strided = true}, out);
    else
        dev_grid_run(pool, byte_grid(pool, 1, dev_layout_data_bytes(&out->layout)), fill_span,
                     &(fill_t){out->data, pattern.word});
}

static const char *fill(dev_cpu_t *cpu, const dev_op_t *op)
{
    dev_move_fill(cpu->pool, op->params[0].real, &op->out);
    return "fill";
}

const dev_cpu_row_t dev_cpu_copy = {.run = copy};
const dev_cpu_row_t dev_cpu_fill = {.run = fill};
const dev_cpu_row_t dev_cpu_gather_rows = {.run = gather_rows};
