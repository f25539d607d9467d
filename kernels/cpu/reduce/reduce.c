/* The row of reduce. It cuts the lines into blocks, and if those are too few to share out, cuts
 * each into stretches whose totals are merged in order. The cuts depend on the operands alone, so
 * the result is the same on any number of threads. */
#include "kernels/cpu/indexing/nest.h"
#include "kernels/cpu/reduce/block.h"
#include "kernels/cpu/row.h"

#define TASK_ELEMENTS  65536
#define VECTOR         16 /* fewer elements than this are not worth a vector loop */
#define ENOUGH_BLOCKS  16
#define MOST_STRETCHES 128 /* of all blocks together, each with totals in the scratch */

enum { IN, OUT }; /* as the nest numbers them */

typedef struct {
    const dev_reducer_t *reducer;
    dev_block_t whole; /* the first block */
    dev_nest_t nest;   /* over the lines; a block is a part of its first loop */
    int64_t blocks, blocks_a_loop, blocks_a_task;
    int64_t stretches; /* of a block */
    dev_totals_t *totals;
} job_t;

static dev_block_t block_of(const job_t *job, int64_t number)
{
    const int64_t first = number % job->blocks_a_loop * job->whole.lines;
    int64_t offsets[DEV_NEST_OPERANDS] = {0};
    dev_nest_seek(&job->nest, 1, number / job->blocks_a_loop, offsets);
    dev_block_t block = job->whole;
    block.in.start = offsets[IN] + first * block.in.line_step;
    block.out.start = offsets[OUT] + first * block.out.line_step;
    block.lines = DEV_MIN(block.lines, job->nest.loops[0].count - first);
    return block;
}

static void reduce_blocks(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const job_t *job = context;
    const int64_t first = task * job->blocks_a_task;
    dev_totals_t totals;
    for (int64_t i = first; i < DEV_MIN(first + job->blocks_a_task, job->blocks); i++) {
        const dev_block_t block = block_of(job, i);
        job->reducer->clear(&block, &totals);
        if (block.function != DEV_REDUCE_CUMSUM)
            job->reducer->fold(&block, &totals);
        job->reducer->write(&block, &totals);
    }
}

/* ---- Few blocks, in stretches ---- */

static dev_block_t stretch_of(const job_t *job, int64_t number)
{
    dev_block_t block = block_of(job, number / job->stretches);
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

/* For a block's lines: a loop that fills a vector and steps least through `in`, or else a long one.
 */
static bool is_better(const dev_loop_t *loop, const dev_loop_t *other)
{
    if (loop->count >= VECTOR && other->count >= VECTOR)
        return loop->steps[IN] < other->steps[IN];
    return loop->count > other->count;
}

static dev_lines_t lines_of(const dev_operand_t *operand, uint32_t along, int64_t line_step)
{
    const dev_dtype_t dtype = operand->layout.dtype;
    return (dev_lines_t){dtype, operand->data, dev_dtype_bits[dtype] / 8,
                         .step = dev_operand_stride(operand, along), line_step};
}

static void plan_blocks(job_t *job, const dev_op_t *op)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE], *out = &op->out;
    const uint32_t along = dev_op_dimension(op, DEV_REDUCE_DIMENSION);
    dev_layout_t lines = out->layout;
    lines.shape[along] = 1;
    dev_nest_init(&job->nest, &lines, (const dev_operand_t *[]){in, out, NULL});
    dev_loop_t *first = job->nest.loops;
    for (dev_loop_t *loop = first + 1; loop < first + job->nest.depth; loop++)
        if (is_better(loop, first)) {
            const dev_loop_t better = *loop;
            *loop = *first;
            *first = better;
        }

    dev_block_t *block = &job->whole;
    block->in = lines_of(in, along, first->steps[IN]);
    block->out = lines_of(out, along, first->steps[OUT]);
    block->end = block->length = in->layout.shape[along];
    block->across =
        first->count >= VECTOR &&
        (block->length < VECTOR || (block->in.step > 1 && block->in.line_step < block->in.step));
    const int64_t length = DEV_MAX(block->length, 1);
    const int64_t most = block->across ? DEV_BLOCK_LINES : dev_divide_up(TASK_ELEMENTS, length);
    block->lines = DEV_MIN(DEV_MIN(most, DEV_BLOCK_LINES), first->count);

    job->blocks_a_loop = dev_divide_up(first->count, block->lines);
    job->blocks = job->blocks_a_loop * dev_nest_turns(&job->nest, 1);
    job->blocks_a_task = dev_divide_up(TASK_ELEMENTS, block->lines * length);
    if (job->blocks < ENOUGH_BLOCKS)
        job->stretches =
            DEV_MIN(MOST_STRETCHES / job->blocks, block->lines * length / TASK_ELEMENTS);
}

static const char *reduce(dev_cpu_t *cpu, const dev_op_t *op)
{
    const dev_reduction_t function = (dev_reduction_t)op->params[DEV_REDUCE_FUNCTION].integer;
    job_t job = {dev_reduction_picks(function) ? DEV_VECTOR_CHOOSE(cpu->isa, dev_reduce_extremes)
                                               : DEV_VECTOR_CHOOSE(cpu->isa, dev_reduce_sums),
                 .whole.function = function};
    if (dev_layout_elements(&op->out.layout) > 0)
        plan_blocks(&job, op);
    if (job.stretches > 1) {
        const int64_t stretches = job.blocks * job.stretches;
        job.totals = dev_cpu_scratch(cpu, stretches * sizeof *job.totals);
        if (!job.totals)
            return NULL;
        dev_pool_run(cpu->pool, stretches, fold_stretch, &job);
        dev_pool_run(cpu->pool, function == DEV_REDUCE_CUMSUM ? stretches : job.blocks,
                     write_stretches, &job);
    } else if (job.blocks) {
        dev_pool_run(cpu->pool, dev_divide_up(job.blocks, job.blocks_a_task), reduce_blocks, &job);
    }
    return job.reducer->names[job.whole.across];
}

const dev_cpu_row_t dev_cpu_reduce = {.run = reduce};
