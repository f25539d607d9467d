/* The rows of the pointwise ops. None allocates, a small one wakes no thread, and the result is the
 * same on any number of them. */
#include "kernels/cpu/pointwise/pointwise.h"

#include "kernels/cpu/elementwise/kernel_set.h"
#include "kernels/cpu/row.h"

#define TASK_ELEMENTS 32768
#define LONG_ROW      256 /* is worth a call of its own; shorter ones are gathered into one run */
#define SQUARE_SIDE   32  /* of a tile that transposes */

static const char *launch(dev_cpu_t *cpu, const dev_op_t *op, const dev_operand_t *operands,
                          int count)
{
    const dev_pointwise_set_t *set = DEV_VECTOR_CHOOSE(cpu->isa, dev_pointwise);
    if (!dev_layout_elements(&op->out.layout))
        return set->name;
    dev_pointwise_job_t job;
    job.op = op;
    job.operand_count = count;
    dev_walk_plan(&job.walk, operands, count);

    int64_t columns = DEV_MIN(job.walk.axes[0].count, DEV_STRIP);
    if (job.walk.transposes)
        columns = DEV_MIN(columns, DEV_STRIP / DEV_MIN(job.walk.axes[1].count, SQUARE_SIDE));
    int64_t rows = columns >= LONG_ROW && !job.walk.transposes ? 1 : DEV_STRIP / columns;
    dev_pool_run(cpu->pool, dev_walk_cut(&job.walk, columns, rows, TASK_ELEMENTS), set->run, &job);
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
