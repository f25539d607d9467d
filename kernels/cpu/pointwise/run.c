/* The loop that feeds the kernels. A tile that is contiguous is used where it lies. Any other goes
 * through a buffer, and one that is broadcast stays there for as long as it repeats. */
#include "kernels/cpu/pointwise/kernels.h"
#include "kernels/cpu/simd/simd.h"

typedef uint64_t words_t __attribute__((vector_size(VECTOR_BYTES)));

/* One operand's part in a task. */
typedef struct {
    char *data; /* NULL: its elements are their own offsets, as int64 */
    int64_t size, column_step, row_step;
    int64_t offset, columns, rows; /* of the tile in the buffer */
    alignas(64) char buffer[DEV_RUN_BYTES + VECTOR_BYTES];
} stream_t;

/* Repeats an element along each row. It writes whole vectors, and so past the ends. */
static void spread_rows(stream_t *stream, const char *from)
{
    const int64_t size = stream->size, bytes = stream->columns * size, step = stream->row_step;
    char *to = stream->buffer;
    for (int64_t rows = stream->rows; rows > 0; rows--, from += step, to += bytes) {
        uint64_t word = size == 1   ? *(const uint8_t *)from * UINT64_C(0x0101010101010101)
                        : size == 2 ? *(const uint16_t *)from * UINT64_C(0x0001000100010001)
                        : size == 4 ? *(const uint32_t *)from * UINT64_C(0x0000000100000001)
                                    : *(const uint64_t *)from;
        words_t words = word + (words_t){0};
        for (int64_t at = 0; at < bytes; at += sizeof words)
            memcpy(to + at, &words, sizeof words);
    }
}

/* Repeats a contiguous row. It too writes whole vectors. */
static void repeat_row(stream_t *stream, const char *from)
{
    const int64_t bytes = stream->columns * stream->size;
    char *first = memcpy(stream->buffer, from, bytes), *to = first + bytes;
    for (int64_t rows = stream->rows; rows > 1; rows--, to += bytes)
        for (int64_t at = 0; at < bytes; at += VECTOR_BYTES)
            vec_store(to + at, vec_load(first + at));
}

static void list_offsets(stream_t *stream)
{
    int64_t *to = (int64_t *)stream->buffer;
    const int64_t columns = stream->columns, step = stream->column_step;
    for (int64_t row = 0; row < stream->rows; row++, to += columns)
        for (int64_t i = 0, at = stream->offset + row * stream->row_step; i < columns;
             i++, at += step)
            to[i] = at;
}

static bool is_contiguous(const stream_t *stream, int64_t columns, int64_t rows)
{
    return (columns == 1 || stream->column_step == stream->size) &&
           (rows == 1 || stream->row_step == columns * stream->size);
}

static const void *gather(stream_t *stream, int64_t offset, int64_t columns, int64_t rows)
{
    if (stream->data && is_contiguous(stream, columns, rows))
        return stream->data + offset;
    if (offset == stream->offset && rows <= stream->rows &&
        (columns == stream->columns || (rows == 1 && columns < stream->columns)))
        return stream->buffer;
    stream->offset = offset;
    stream->columns = columns;
    stream->rows = rows;
    if (!stream->data)
        list_offsets(stream);
    else if (stream->column_step == 0)
        spread_rows(stream, stream->data + offset);
    else if (stream->row_step == 0 && stream->column_step == stream->size)
        repeat_row(stream, stream->data + offset);
    else
        dev_copy_tile(stream->size, stream->data + offset, stream->buffer,
                      (dev_side_t){columns, stream->column_step, stream->size},
                      (dev_side_t){rows, stream->row_step, columns * stream->size});
    return stream->buffer;
}

static dev_run_fn *kernel_of(const dev_op_t *op)
{
#define KERNEL(name) DEV_ISA_SYMBOL(dev_run_##name)
    bool floats = dev_dtype_is_float(op->operands[op->code != DEV_OP_ARANGE].layout.dtype);
    switch (op->code) {
    case DEV_OP_CAST:
        return KERNEL(cast);
    case DEV_OP_UNARY:
        return floats ? KERNEL(float_unary) : KERNEL(integer_unary);
    case DEV_OP_BINARY:
        return floats ? KERNEL(float_binary) : KERNEL(integer_binary);
    case DEV_OP_SELECT:
        return KERNEL(select);
    default:
        return floats ? KERNEL(float_arange) : KERNEL(integer_arange);
    }
}

static bool is_uniform(const dev_walk_t *walk, int operand)
{
    for (int i = 0; i < walk->axis_count; i++)
        if (walk->axes[i].steps[operand])
            return false;
    return true;
}

static void run_task(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const dev_pointwise_job_t *job = context;
    const dev_walk_t *walk = &job->walk;
    dev_run_fn *kernel = kernel_of(job->op);
    dev_run_t run = {.op = job->op};
    stream_t streams[DEV_WALK_OPERANDS], *out = streams;
    const int count = DEV_MAX(job->operand_count, 1); /* so that an analyser sees `out` set */
    for (int i = 0; i < count; i++) {
        bool counts = i > 0 && job->op->code == DEV_OP_ARANGE;
        streams[i].data = counts ? NULL : job->op->operands[i].data;
        streams[i].size = counts ? 1 : dev_dtype_bits(job->op->operands[i].layout.dtype) / 8;
        streams[i].column_step = walk->axes[0].steps[i];
        streams[i].row_step = walk->axes[1].steps[i];
        streams[i].offset = streams[i].columns = streams[i].rows = 0;
        if (i > 0)
            run.is_uniform[i - 1] = is_uniform(walk, i);
    }
    DEV_FOR_EACH_TILE (tile, walk, task) {
        int64_t columns = dev_walk_side(walk, &tile, 0), rows = dev_walk_side(walk, &tile, 1);
        char *to = (char *)job->op->out.data + tile.offsets[0];
        for (int i = 1; i < count; i++)
            run.in[i - 1] = gather(&streams[i], tile.offsets[i], columns, rows);
        run.out = is_contiguous(out, columns, rows) ? to : out->buffer;
        run.count = columns * rows;
        kernel(&run);
        if (run.out != to)
            dev_copy_tile(out->size, out->buffer, to,
                          (dev_side_t){columns, out->size, out->column_step},
                          (dev_side_t){rows, columns * out->size, out->row_step});
    }
}

const dev_pointwise_set_t DEV_ISA_SYMBOL(dev_pointwise) = {run_task, DEV_ISA_NAME(pointwise)};
