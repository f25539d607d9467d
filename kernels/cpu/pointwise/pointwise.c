/* The rows of the pointwise ops. None allocates, a small one wakes no thread, and the result is the
 * same on any number of them. */
#include "kernels/cpu/pointwise/pointwise.h"

#include "kernels/cpu/row.h"

#define LONG_ROW    256 /* is worth a call of its own; shorter ones are gathered into one run */
#define LONGEST_RUN INT64_C(8192)
#define SQUARE_SIDE 32 /* of a tile that transposes */

/* The most elements of a run. It must fit the strips in which a kernel keeps 16-bit floats as f32,
 * and the buffers of operands that are not contiguous. */
static int64_t run_length(const dev_pointwise_job_t *job)
{
    const dev_op_t *op = job->op;
    const uint64_t halves = DEV_TYPE(DEV_F16) | DEV_TYPE(DEV_BF16);
    uint64_t dtypes = 0;
    int64_t widest = 1;
    bool contiguous = job->walk.axes[0].count >= LONG_ROW && !job->walk.transposes;
    for (int i = 0; i < job->operand_count; i++) {
        const int64_t size = dev_dtype_bits(op->operands[i].layout.dtype) / 8;
        dtypes |= DEV_TYPE(op->operands[i].layout.dtype);
        widest = DEV_MAX(widest, size);
        contiguous &= job->walk.axes[0].steps[i] == size;
    }
    if (dtypes & halves && !(op->code == DEV_OP_CAST && dtypes & DEV_TYPE(DEV_F32)))
        return DEV_STRIP;
    return contiguous ? LONGEST_RUN : DEV_RUN_BYTES / widest;
}

/* A task is at least a microsecond or two of work. Long ones suit the prefetchers, as long as each
 * thread gets a few. */
static int64_t task_length(const dev_cpu_t *cpu, const dev_op_t *op, int64_t elements)
{
    const int64_t function = op->params[0].integer;
    const bool slow = op->code == DEV_OP_UNARY
                          ? function >= DEV_UNARY_RSQRT
                          : op->code == DEV_OP_BINARY && function >= DEV_BINARY_FLOOR_DIV &&
                                function <= DEV_BINARY_POW;
    const int64_t least = (slow ? 1 : 4) * LONGEST_RUN,
                  share = elements / 4 / dev_pool_threads(cpu->pool);
    return DEV_MAX(least, DEV_MIN(share, 8 * least));
}

static const char *launch(dev_cpu_t *cpu, const dev_op_t *op, const dev_operand_t *operands,
                          int count)
{
    const dev_pointwise_set_t *set = DEV_VECTOR_CHOOSE(cpu->isa, dev_pointwise);
    const int64_t elements = dev_layout_elements(&op->out.layout);
    if (!elements)
        return set->name;
    dev_pointwise_job_t job;
    job.op = op;
    job.operand_count = count;
    dev_walk_plan(&job.walk, operands, count);

    const int64_t most = op->code == DEV_OP_ARANGE ? DEV_STRIP : run_length(&job);
    int64_t columns = DEV_MIN(job.walk.axes[0].count, most);
    if (job.walk.transposes)
        columns = DEV_MIN(columns, most / DEV_MIN(job.walk.axes[1].count, SQUARE_SIDE));
    int64_t rows = columns >= LONG_ROW && !job.walk.transposes ? 1 : most / columns;
    int64_t tasks = dev_walk_cut(&job.walk, columns, rows, task_length(cpu, op, elements));
    dev_pool_run(cpu->pool, tasks, set->run, &job);
    return set->name;
}

static const char *run(dev_cpu_t *cpu, const dev_op_t *op)
{
    return launch(cpu, op, op->operands, (int)dev_op_def(op->code)->operand_count);
}

static const char *cast(dev_cpu_t *cpu, const dev_op_t *op)
{
    dev_dtype_t dtype = op->out.layout.dtype;
    bool copies = op->in[DEV_IN_SOURCE].layout.dtype == dtype && dtype != DEV_BOOL;
    return copies ? dev_cpu_copy.run(cpu, op) : run(cpu, op);
}

static const char *arange(dev_cpu_t *cpu, const dev_op_t *op)
{
    dev_operand_t operands[] = {op->out,
                                {dev_layout_as(DEV_UINT8, &op->out.layout), .strided = true}};
    operands[1].strides[DEV_MAX(op->out.layout.rank, 1) - 1] = 1;
    return launch(cpu, op, operands, DEV_COUNT(operands));
}

const dev_cpu_row_t dev_cpu_cast = {.run = cast};
const dev_cpu_row_t dev_cpu_unary = {.run = run};
const dev_cpu_row_t dev_cpu_binary = {.run = run};
const dev_cpu_row_t dev_cpu_select = {.run = run};
const dev_cpu_row_t dev_cpu_arange = {.run = arange};
