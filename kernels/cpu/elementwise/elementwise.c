/* The rows of the elementwise ops that compute. None allocates, a small one wakes no thread, and
 * the result is the same on any number of them. */
#include "kernels/cpu/elementwise/kernel_set.h"
#include "kernels/cpu/row.h"
#include "kernels/formats.h"

/* Tens of microseconds of work, which is about what waking a thread takes. */
#define TASK_ELEMENTS 65536

#define JOB(of) (&(dev_elementwise_job_t){.op = (of)})

static const dev_elementwise_set_t *set_for(dev_isa_t isa)
{
    return DEV_VECTOR_CHOOSE(isa, dev_elementwise);
}

/* The output in strips. With `as_one_row` they run across the ends of rows, so short rows are fast.
 */
static dev_grid_t strips_of(const dev_op_t *op, bool as_one_row)
{
    int64_t rows = dev_layout_rows(&op->out.layout), columns = dev_layout_columns(&op->out.layout);
    return (dev_grid_t){as_one_row ? 1 : rows, as_one_row ? rows * columns : columns, DEV_STRIP,
                        TASK_ELEMENTS};
}

static dev_grid_t strips_of_mx(const dev_op_t *op)
{
    return strips_of(op, dev_layout_columns(&op->out.layout) % DEV_MX_BLOCK == 0);
}

static const char *launch(dev_pool_t *pool, dev_grid_t grid, dev_cells_kernel_t kernel,
                          dev_elementwise_job_t *job)
{
    dev_grid_run(pool, grid, kernel.run, job);
    return kernel.name;
}

static const char *quantize_int8(dev_pool_t *pool, const dev_elementwise_set_t *set,
                                 dev_elementwise_job_t *job)
{
    const dev_op_t *op = job->op;
    dev_grid_t rows = strips_of(op, false);
    if (!op->args.quantize.per_tensor && rows.rows > 1 && rows.columns > 0) {
        rows.width = rows.columns;
        return launch(pool, rows, set->quantize_int8_row, job);
    }
    /* One scale serves the whole tensor, so threads can share even a single row. */
    launch(pool, strips_of(op, true), set->find_amax, job);
    float scale = dev_qint8_scale(job->amax);
    dev_move_fill(pool, scale, &(dev_operand_t){{DEV_F32, 1, {rows.rows}}, .data = op->out.scales});
    return launch(pool, strips_of(op, true), set->quantize_int8_tensor, job);
}

static const char *quantize(dev_cpu_t *cpu, const dev_op_t *op)
{
    if (op->out.layout.dtype == DEV_QINT8)
        return quantize_int8(cpu->pool, set_for(cpu->isa), JOB(op));
    return launch(cpu->pool, strips_of_mx(op), set_for(cpu->isa)->quantize_mx, JOB(op));
}

static const char *dequantize(dev_cpu_t *cpu, const dev_op_t *op)
{
    if (op->in[DEV_IN_SOURCE].layout.dtype == DEV_QINT8)
        return launch(cpu->pool, strips_of(op, false), set_for(cpu->isa)->dequantize_int8, JOB(op));
    return launch(cpu->pool, strips_of_mx(op), set_for(cpu->isa)->dequantize_mx, JOB(op));
}

const char *dev_dequantize_rows(dev_cpu_t *cpu, const dev_op_t *op)
{
    const dev_elementwise_set_t *set = set_for(cpu->isa);
    bool mx = dev_dtype_is_mx(op->in[DEV_IN_SOURCE].layout.dtype);
    return launch(cpu->pool, strips_of(op, false), mx ? set->dequantize_mx : set->dequantize_int8,
                  &(dev_elementwise_job_t){.op = op, .indices = &op->in[DEV_IN_INDICES]});
}

static const char *activate(dev_cpu_t *cpu, const dev_op_t *op)
{
    dev_grid_t grid = strips_of(op, op->args.activate.gate != DEV_GATE_SPLIT);
    grid.task_cells /= 4; /* an exponential costs several times what a conversion does */
    return launch(cpu->pool, grid, set_for(cpu->isa)->activate, JOB(op));
}

static const char *sum_rows(dev_cpu_t *cpu, const dev_op_t *op)
{
    dev_grid_t grid = strips_of(op, false);
    int64_t terms = dev_layout_columns(&op->in[DEV_IN_INDICES].layout);
    grid.task_cells = grid.task_cells / DEV_MAX(terms, 1) + 1;
    return launch(cpu->pool, grid, set_for(cpu->isa)->sum_rows, JOB(op));
}

const dev_cpu_row_t dev_cpu_quantize = {.run = quantize};
const dev_cpu_row_t dev_cpu_dequantize = {.run = dequantize};
const dev_cpu_row_t dev_cpu_activate = {.run = activate};
const dev_cpu_row_t dev_cpu_sum_rows = {.run = sum_rows};
