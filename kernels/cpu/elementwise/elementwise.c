/* The rows of the elementwise ops that compute. None allocates, a small one wakes no thread, and
 * the result is the same on any number of them. */
#include "kernels/cpu/elementwise/kernel_set.h"
#include "kernels/cpu/row.h"

#define JOB(of) (&(dev_elementwise_job_t){.op = (of)})

static const dev_elementwise_set_t *set_for(dev_isa_t isa)
{
    return DEV_VECTOR_CHOOSE(isa, dev_elementwise);
}

static const char *activate(dev_cpu_t *cpu, const dev_op_t *op)
{
    dev_grid_t grid = dev_strips_of(op, op->args.activate.gate != DEV_GATE_SPLIT);
    grid.task_cells /= 4; /* an exponential costs several times what a conversion does */
    return dev_cells_launch(cpu->pool, grid, set_for(cpu->isa)->activate, JOB(op));
}

static const char *sum_rows(dev_cpu_t *cpu, const dev_op_t *op)
{
    dev_grid_t grid = dev_strips_of(op, false);
    int64_t terms = dev_layout_columns(&op->in[DEV_IN_INDICES].layout);
    grid.task_cells = grid.task_cells / DEV_MAX(terms, 1) + 1;
    return dev_cells_launch(cpu->pool, grid, set_for(cpu->isa)->sum_rows, JOB(op));
}

const dev_cpu_row_t dev_cpu_activate = {.run = activate};
const dev_cpu_row_t dev_cpu_sum_rows = {.run = sum_rows};
