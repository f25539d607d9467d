/* The rows of quantize and dequantize. Neither allocates, a small one wakes no thread, and the
 * result is the same on any number of them. */
#include "kernels/cpu/quantize/kernel_set.h"
#include "kernels/cpu/row.h"
#include "kernels/reference/host.h"

#define SEARCH_COST 16 /* over that of the plain rule, roughly */

static const dev_quantize_set_t *set_for(const dev_cpu_t *cpu)
{
    return DEV_VECTOR_CHOOSE(cpu->isa, dev_quantize_set);
}

dev_quantize_job_t dev_quantize_job(const dev_op_t *op, int64_t columns)
{
    const bool quantizes = op->code == DEV_OP_QUANTIZE;
    const dev_dtype_t dtype = (quantizes ? &op->out : &op->in[DEV_IN_SOURCE])->layout.dtype;
    const dev_operand_t *scale = &op->in[DEV_IN_SCALE], *zero_point = &op->in[DEV_IN_ZERO_POINT];
    dev_quantize_job_t job = {
        .op = op,
        .indices = op->code == DEV_OP_GATHER_ROWS ? &op->in[DEV_IN_INDICES] : NULL,
        .type = dev_dtype_quantization(dtype),
        .row_bytes = (int64_t)dev_row_bytes(dtype, columns),
        .row_scale_bytes = (int64_t)dev_row_scale_bytes(dtype, columns),
        .row_zeros_offset = (int64_t)dev_row_zeros_offset(dtype, columns),
    };
    if (quantizes && scale->layout.dtype)
        job.given_scale = (float)dev_operand_get(scale, 0, 0);
    if (quantizes && zero_point->layout.dtype)
        job.given_zero_point = (float)dev_operand_get(zero_point, 0, 0);
    return job;
}

/* Strips run across the ends of rows if the groups and the scales do. */
static dev_grid_t strips_of_groups(const dev_op_t *op, const dev_layout_t *quantized)
{
    const dev_quantization_t type = dev_dtype_quantization(quantized->dtype);
    return dev_strips_of(op, type.group && !type.zero_points && !type.ordered &&
                                 dev_layout_columns(quantized) % type.group == 0);
}

static const char *launch(dev_cpu_t *cpu, const dev_op_t *op, dev_grid_t grid,
                          dev_cells_kernel_t kernel)
{
    dev_quantize_job_t job = dev_quantize_job(op, grid.columns);
    if (op->code == DEV_OP_QUANTIZE && op->args.quantize.scale_rounding == DEV_SCALE_SEARCH)
        grid.task_cells /= SEARCH_COST;
    return dev_cells_launch(cpu->pool, grid, kernel, &job);
}

/* One scale serves the whole tensor, so threads can share even a single row. */
static const char *quantize_tensor(dev_cpu_t *cpu, const dev_op_t *op)
{
    const dev_quantize_set_t *set = set_for(cpu);
    const dev_layout_t *layout = &op->out.layout;
    const bool whole_bytes = dev_layout_columns(layout) * dev_dtype_bits(layout->dtype) % 8 == 0;
    const dev_grid_t strips = dev_strips_of(op, whole_bytes);
    const dev_grid_t scales = {1, dev_layout_rows(layout), DEV_STRIP, DEV_TASK_ELEMENTS};
    dev_quantize_job_t job = dev_quantize_job(op, strips.columns);
    dev_cells_launch(cpu->pool, strips, set->find_range, &job);
    dev_cells_launch(cpu->pool, scales, set->store_tensor_scale, &job);
    return dev_cells_launch(cpu->pool, strips, set->quantize_tensor, &job);
}

static const char *quantize(dev_cpu_t *cpu, const dev_op_t *op)
{
    const dev_quantize_set_t *set = set_for(cpu);
    const dev_layout_t *layout = &op->out.layout;
    if (dev_dtype_quantization(layout->dtype).group)
        return launch(cpu, op, strips_of_groups(op, layout),
                      dev_dtype_is_mx(layout->dtype) ? set->quantize_mx : set->quantize_groups);

    dev_grid_t rows = dev_strips_of(op, false);
    const bool is_plain = !op->args.quantize.scale_rounding && !op->in[DEV_IN_SCALE].layout.dtype;
    if (op->args.quantize.per_tensor || rows.columns == 0 ||
        (is_plain && rows.rows == 1 && rows.columns > DEV_TASK_ELEMENTS))
        return quantize_tensor(cpu, op);
    rows.width = rows.columns;
    return launch(cpu, op, rows, set->quantize_row);
}

static const char *decode(dev_cpu_t *cpu, const dev_op_t *op, dev_grid_t grid)
{
    const bool mx = dev_dtype_is_mx(op->in[DEV_IN_SOURCE].layout.dtype);
    return launch(cpu, op, grid,
                  mx ? set_for(cpu)->dequantize_mx : set_for(cpu)->dequantize_scaled);
}

static const char *dequantize(dev_cpu_t *cpu, const dev_op_t *op)
{
    return decode(cpu, op, strips_of_groups(op, &op->in[DEV_IN_SOURCE].layout));
}

const char *dev_dequantize_rows(dev_cpu_t *cpu, const dev_op_t *op)
{
    return decode(cpu, op, dev_strips_of(op, false));
}

const dev_cpu_row_t dev_cpu_quantize = {.run = quantize};
const dev_cpu_row_t dev_cpu_dequantize = {.run = dequantize};
