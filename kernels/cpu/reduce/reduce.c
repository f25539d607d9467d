/* The row of reduce. It cuts the lines into blocks, and if those are too few to share out, cuts
 * each into stretches whose totals are merged in order. The cuts depend on the operands alone, so
 * the result is the same on any number of threads. */
#include <stdalign.h>

#include "kernels/cpu/elementwise/walk.h"
#include "kernels/cpu/reduce/block.h"
#include "kernels/cpu/row.h"

#define TASK_ELEMENTS  65536
#define VECTOR         16 /* fewer elements than this are not worth a vector loop */
#define TURNED_BYTES   16384
#define ENOUGH_BLOCKS  16
#define MOST_STRETCHES 128 /* of all blocks together, each with totals in the scratch */

enum { OUT, IN }; /* as the op and the walk number them */

typedef struct {
    const dev_reducer_t *reducer;
    dev_block_t whole; /* what all blocks share */
    dev_walk_t walk;   /* over the lines; a block is a tile of one row */
    bool turns;        /* the lines are short rows, which are transposed into columns */
    int64_t stretches; /* of a block */
    dev_totals_t *totals;
} job_t;

static dev_block_t block_of(const job_t *job, const dev_walk_tile_t *tile)
{
    dev_block_t block = job->whole;
    block.in.start = tile->offsets[IN];
    block.out.start = tile->offsets[OUT];
    block.lines = dev_walk_side(&job->walk, tile, 0);
    return block;
}

static void turn(dev_block_t *block, char *buffer)
{
    const dev_lines_t *in = &block->in;
    const dev_lines_t turned = {in->dtype, buffer, in->size, 0, block->lines * in->size, in->size};
    dev_copy_tile(in->size, dev_lines_at(in, 0, 0), buffer,
                  (dev_side_t){block->lines, in->line_step, turned.line_step},
                  (dev_side_t){block->length, in->step, turned.step});
    block->in = turned;
}

static void reduce_blocks(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const job_t *job = context;
    alignas(64) char turned[TURNED_BYTES];
    dev_totals_t totals;
    DEV_FOR_EACH_TILE (tile, &job->walk, task) {
        dev_block_t block = block_of(job, &tile);
        if (job->turns)
            turn(&block, turned);
        job->reducer->clear(&block, &totals);
        if (block.function != DEV_REDUCE_CUMSUM)
            job->reducer->fold(&block, &totals);
        job->reducer->write(&block, &totals);
    }
}

/* ---- Few blocks, in stretches ---- */

static dev_block_t stretch_of(const job_t *job, int64_t number)
{
    dev_walk_tile_t tile;
    dev_walk_first(&job->walk, number / job->stretches, &tile);
    dev_block_t block = block_of(job, &tile);
    block.first = block.length * (number % job->stretches) / job->stretches;
    block.end = block.length * (number % job->stretches + 1) / job->stretches;
    return block;
}

static void fold_stretch(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const job_t *job = context;
    const dev_block_t block = stretch_of(job, task);
    job->reducer->clear(&block, &job->totals[task]);
    job->reducer->fold(&block, &job->totals[task]);
}

/* Writes a block; or for a running sum a stretch, which starts from the totals of those before. */
static void write_stretches(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const job_t *job = context;
    const bool runs = job->whole.function == DEV_REDUCE_CUMSUM;
    const int64_t first = (runs ? task / job->stretches : task) * job->stretches;
    const dev_block_t block = stretch_of(job, runs ? task : first);
    dev_totals_t totals;
    job->reducer->clear(&block, &totals);
    for (int64_t i = first; i < (runs ? task : first + job->stretches); i++)
        job->reducer->merge(&block, &totals, &job->totals[i]);
    job->reducer->write(&block, &totals);
}

/* ---- The plan ---- */

/* For a block's lines: an axis that fills a vector and steps least through `in`, or a long one. */
static bool is_better(const dev_axis_t *axis, const dev_axis_t *other)
{
    if (axis->count >= VECTOR && other->count >= VECTOR)
        return axis->steps[IN] < other->steps[IN];
    return axis->count > other->count;
}

/* Walks the first element of each line, with the best axis first. */
static void plan_walk(dev_walk_t *walk, const dev_op_t *op, uint32_t along)
{
    dev_walk_plan_lines(walk, op->operands, IN + 1, along);
    for (dev_axis_t *axis = walk->axes + 1; axis < walk->axes + walk->axis_count; axis++)
        if (is_better(axis, walk->axes)) {
            const dev_axis_t better = *axis;
            *axis = walk->axes[0];
            walk->axes[0] = better;
        }
}

static dev_lines_t lines_of(const dev_operand_t *operand, uint32_t along, int64_t line_step)
{
    const dev_dtype_t dtype = operand->layout.dtype;
    const int64_t size = dev_dtype_bits(dtype) / 8;
    return (dev_lines_t){
        dtype, operand->data, size, 0, dev_operand_stride(operand, along) * size, line_step};
}

/* Returns the number of tasks, if the blocks stay whole. */
static int64_t plan_blocks(job_t *job, const dev_op_t *op)
{
    const uint32_t along = dev_op_dimension(op, DEV_REDUCE_DIMENSION);
    const dev_axis_t *axis = job->walk.axes;
    dev_block_t *block = &job->whole;
    const dev_lines_t *in = &block->in;
    plan_walk(&job->walk, op, along);
    block->in = lines_of(&op->in[DEV_IN_SOURCE], along, axis->steps[IN]);
    block->out = lines_of(&op->out, along, axis->steps[OUT]);
    block->end = block->length = op->in[DEV_IN_SOURCE].layout.shape[along];

    const bool is_short = block->length < VECTOR, is_dense = in->step == in->size;
    block->across = axis->count >= VECTOR && (is_short || (!is_dense && in->line_step < in->step));
    job->turns = block->across && is_dense && block->length > 1;
    const int64_t length = DEV_MAX(block->length, 1),
                  task_lines = dev_divide_up(TASK_ELEMENTS, length);
    const int64_t lines = job->turns      ? TURNED_BYTES / (length * in->size) / VECTOR * VECTOR
                          : block->across ? DEV_BLOCK_LINES
                                          : task_lines;
    const int64_t tasks = dev_walk_cut(&job->walk, DEV_MIN(lines, DEV_BLOCK_LINES), 1, task_lines);
    /* A block that is worth cutting is more than a task, so the walk has one to a task. */
    if (job->walk.tiles < ENOUGH_BLOCKS)
        job->stretches =
            DEV_MIN(MOST_STRETCHES / job->walk.tiles, axis->tile * length / TASK_ELEMENTS);
    return tasks;
}

static const char *reduce(dev_cpu_t *cpu, const dev_op_t *op)
{
    const dev_reduction_t function = (dev_reduction_t)op->params[DEV_REDUCE_FUNCTION].integer;
    job_t job = {dev_reduction_picks(function) ? DEV_VECTOR_CHOOSE(cpu->isa, dev_reduce_extremes)
                                               : DEV_VECTOR_CHOOSE(cpu->isa, dev_reduce_sums),
                 .whole.function = function};
    const int64_t tasks = dev_layout_elements(&op->out.layout) ? plan_blocks(&job, op) : 0;
    if (job.stretches > 1) {
        const int64_t stretches = tasks * job.stretches;
        job.totals = dev_cpu_scratch(cpu, stretches * sizeof *job.totals);
        if (!job.totals)
            return NULL;
        dev_pool_run(cpu->pool, stretches, fold_stretch, &job);
        dev_pool_run(cpu->pool, function == DEV_REDUCE_CUMSUM ? stretches : tasks, write_stretches,
                     &job);
    } else {
        dev_pool_run(cpu->pool, tasks, reduce_blocks, &job);
    }
    return job.reducer->names[job.whole.across];
}

const dev_cpu_row_t dev_cpu_reduce = {.run = reduce};
