/* Shares out the rows of a norm, a softmax or a rope. One thread does all of a row, so the result
 * is the same on any number of them. */
#include "kernels/cpu/layers/layers.h"

#include "kernels/cpu/elementwise/grid.h"
#include "kernels/cpu/row.h"

/* A few microseconds of work. A row costs as much as ROW_ELEMENTS more would. */
#define TASK_ELEMENTS     32768
#define EXP_TASK_ELEMENTS 16384
#define ROW_ELEMENTS      64

typedef struct {
    const dev_layer_kernel_t *kernel;
    const dev_op_t *op;
} job_t;

static void run_span(void *context, const dev_cells_t *rows)
{
    const job_t *job = context;
    job->kernel->run(job->op, dev_cells_at(rows), rows->count);
}

/* A cell of the grid is a row of `out`. With `as_one_run`, all are evenly spaced; otherwise only
 * those of one matrix are. */
static const char *launch(dev_cpu_t *cpu, const dev_op_t *op, const dev_layer_kernel_t *kernel,
                          bool as_one_run, int64_t task_elements)
{
    const dev_layout_t *out = &op->out.layout;
    const int64_t rows = dev_layout_rows(out), columns = dev_layout_columns(out);
    if (!rows || !columns)
        return kernel->name;
    const int64_t run = as_one_run ? rows : out->shape[out->rank - 2];
    if (run == rows && rows * (columns + ROW_ELEMENTS) <= task_elements) {
        kernel->run(op, 0, rows);
    } else {
        const int64_t task_rows = dev_divide_up(task_elements, columns + ROW_ELEMENTS);
        const int64_t spans = dev_divide_up(run, task_rows); /* of one size, and each a task */
        const dev_grid_t grid = {rows / run, run, dev_divide_up(run, spans),
                                 spans > 1 ? 1 : task_rows};
        dev_grid_run(cpu->pool, grid, run_span, &(job_t){kernel, op});
    }
    return kernel->name;
}

static const char *norm(dev_cpu_t *cpu, const dev_op_t *op)
{
    return launch(cpu, op, DEV_VECTOR_CHOOSE(cpu->isa, dev_norm_kernel), dev_op_has_even_rows(op),
                  TASK_ELEMENTS);
}

static const char *softmax(dev_cpu_t *cpu, const dev_op_t *op)
{
    return launch(cpu, op, DEV_VECTOR_CHOOSE(cpu->isa, dev_softmax_kernel),
                  dev_op_has_even_rows(op), EXP_TASK_ELEMENTS);
}

/* A run is one token's heads. */
static const char *rope(dev_cpu_t *cpu, const dev_op_t *op)
{
    return launch(cpu, op, DEV_VECTOR_CHOOSE(cpu->isa, dev_rope_kernel), false, TASK_ELEMENTS);
}

const dev_cpu_row_t dev_cpu_rms_norm = {.run = norm};
const dev_cpu_row_t dev_cpu_layer_norm = {.run = norm};
const dev_cpu_row_t dev_cpu_softmax = {.run = softmax};
const dev_cpu_row_t dev_cpu_rope = {.run = rope};
