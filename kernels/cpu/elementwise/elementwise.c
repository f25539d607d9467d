#include "kernels/cpu/elementwise/elementwise.h"

#include "kernels/cpu/elementwise/kernel_set.h"
#include "kernels/cpu/elementwise/move.h"
#include "kernels/formats.h"
#include "kernels/reference/reference.h"

/* Tens of microseconds of work, which is about what waking a thread takes. */
#define TASK_ELEMENTS 65536

static const dev_elementwise_set_t *set_for(dev_isa_t isa)
{
#if DEV_ISA_HIGHEST >= DEV_LEVEL_AVX512
    if (isa >= DEV_ISA_AVX2)
        return isa == DEV_ISA_AVX2 ? &dev_elementwise_avx2 : &dev_elementwise_avx512;
#endif
    (void)isa;
    return &dev_elementwise_portable;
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

static const char *launch(dev_pool_t *pool, dev_grid_t grid, dev_span_kernel_t kernel,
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
    dev_move_fill(pool, scale, &(dev_operand_t){{DEV_F32, 1, {rows.rows}}, op->out.scales, NULL});
    return launch(pool, strips_of(op, true), set->quantize_int8_tensor, job);
}

static const char *sum_rows(dev_pool_t *pool, const dev_elementwise_set_t *set,
                            dev_elementwise_job_t *job)
{
    dev_grid_t grid = strips_of(job->op, false);
    int64_t terms = dev_layout_columns(&job->op->in[DEV_IN_INDICES].layout);
    grid.task_cells = grid.task_cells / DEV_MAX(terms, 1) + 1;
    return launch(pool, grid, set->sum_rows, job);
}

/* Returns the kernel's name, or NULL if the op has none. */
static const char *run(dev_pool_t *pool, const dev_elementwise_set_t *set, const dev_op_t *op)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    dev_elementwise_job_t job = {.op = op};
    switch (op->code) {
    case DEV_OP_FILL:
        dev_move_fill(pool, op->args.fill_value, &op->out);
        return "fill";
    case DEV_OP_GATHER_ROWS:
        dev_move_gather(pool, in, &op->in[DEV_IN_INDICES], &op->out);
        return "gather_rows";
    case DEV_OP_COPY:
    case DEV_OP_CAST:
        if (in->layout.dtype != op->out.layout.dtype)
            return launch(pool, strips_of(op, true), set->cast, &job);
        dev_move_copy(pool, in, &op->out);
        return "copy";
    case DEV_OP_QUANTIZE:
        if (op->out.layout.dtype == DEV_QINT8)
            return quantize_int8(pool, set, &job);
        return launch(pool, strips_of_mx(op), set->quantize_mx, &job);
    case DEV_OP_DEQUANTIZE:
        if (in->layout.dtype == DEV_QINT8)
            return launch(pool, strips_of(op, false), set->dequantize_int8, &job);
        return launch(pool, strips_of_mx(op), set->dequantize_mx, &job);
    case DEV_OP_ACTIVATE:
        return launch(pool, strips_of(op, op->args.activate.gate != DEV_GATE_SPLIT), set->activate,
                      &job);
    case DEV_OP_SUM_ROWS:
        return sum_rows(pool, set, &job);
    default:
        return NULL;
    }
}

dev_status_t dev_elementwise_run(dev_pool_t *pool, dev_isa_t isa, const dev_op_t *op,
                                 const char **out_kernel, dev_error_t *err)
{
    const char *kernel = run(pool, set_for(isa), op);
    *out_kernel = kernel ? kernel : "reference";
    return kernel ? DEV_OK : dev_reference_run(op, err);
}
