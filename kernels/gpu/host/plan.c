#include "kernels/gpu/host/plan.h"

#include <inttypes.h>

#include "kernels/formats.h"

/* HIP counts a dimension's threads in 32 bits, and both vendors stop y at 65535. */
#define MAX_GRID_X (INT64_C(1) << 21)
#define MAX_GRID_Y 65535

static dev_gpu_tensor_t tensor_of(const dev_operand_t *operand)
{
    dev_dtype_t dtype = operand->layout.dtype;
    if (!dtype)
        return (dev_gpu_tensor_t){0};
    int64_t columns = dev_layout_columns(&operand->layout);
    return (dev_gpu_tensor_t){
        .data = operand->data,
        .scales = operand->scales,
        .row_bytes = (int64_t)dev_row_bytes(dtype, columns),
        .row_scale_bytes = (int64_t)dev_row_scale_bytes(dtype, columns),
        .dtype = dtype,
    };
}

/* Kernels number their blocks through both dimensions, and those past the last do nothing. */
static dev_status_t add_launch(dev_gpu_plan_t *plan, dev_gpu_launch_t launch, int64_t blocks,
                               dev_error_t *err)
{
    if (blocks > MAX_GRID_X * MAX_GRID_Y)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "%s needs %" PRId64 " blocks, but a grid holds %" PRId64 ": split the op",
                        launch.symbol, blocks, MAX_GRID_X * MAX_GRID_Y);
    launch.grid_y = (uint32_t)dev_divide_up(blocks, MAX_GRID_X);
    launch.grid_x = (uint32_t)dev_divide_up(blocks, launch.grid_y);
    plan->launches[plan->count++] = launch;
    return DEV_OK;
}

/* ---- Matmul ---------------------------------------------------------------------------------- */

static dev_gpu_tensor_t factor_of(const dev_operand_t *operand, bool k_first, bool batched)
{
    dev_gpu_tensor_t factor = tensor_of(operand);
    factor.k_first = k_first;
    factor.entry_rows = batched ? operand->layout.shape[operand->layout.rank - 2] : 0;
    return factor;
}

/* The most rows of tiles that `rows` rows can take in `parts` parts: each part that has any rows
 * may spend a tile on just one. */
static int64_t most_row_tiles(int64_t rows, int64_t parts, int64_t tile_rows)
{
    int64_t single = DEV_MIN(rows, parts);
    return single + (rows - single) / tile_rows;
}

static dev_status_t plan_matmul(const dev_op_t *op, const dev_gpu_variant_t *variant,
                                dev_gpu_workspace_t workspace, dev_gpu_plan_t *plan,
                                dev_error_t *err)
{
    const dev_matmul_args_t *shape = &op->args.matmul;
    dev_gpu_matmul_args_t args = {
        .a = factor_of(&op->in[DEV_IN_A], shape->transpose_a, shape->batched_a),
        .b = factor_of(&op->in[DEV_IN_B], !shape->transpose_b, shape->batched_b),
        .bias = tensor_of(&op->in[DEV_IN_BIAS]),
        .out = tensor_of(&op->out),
        .batch = shape->batch,
        .m = shape->m,
        .n = shape->n,
        .k = shape->k,
        .row_tiles = shape->batch * dev_divide_up(shape->m, variant->tile_rows),
        .column_tiles = dev_divide_up(shape->n, variant->tile_columns),
    };
    args.bias.entry_rows = shape->batched_bias;
    if (op->code == DEV_OP_GROUPED_MATMUL) {
        args.counts = tensor_of(&op->in[DEV_IN_COUNTS]);
        args.status = workspace.status;
        /* The rows after the last group are one more part. */
        args.row_tiles = most_row_tiles(shape->m, shape->batch + 1, variant->tile_rows);
        plan->writes_status = true;
    }
    dev_gpu_launch_t launch = {variant->symbol.text, .threads = variant->threads,
                               .args_size = sizeof args, .args.matmul = args};
    return add_launch(plan, launch, args.row_tiles * args.column_tiles, err);
}

/* ---- The other ops --------------------------------------------------------------------------- */

static dev_gpu_launch_t rows_launch(const char *symbol, const dev_gpu_variant_t *variant,
                                    const dev_gpu_rows_args_t *args)
{
    return (dev_gpu_launch_t){symbol, .threads = variant->threads, .args_size = sizeof *args,
                              .args.rows = *args};
}

static dev_status_t add_rows(dev_gpu_plan_t *plan, const dev_gpu_variant_t *variant,
                             dev_gpu_rows_args_t args, dev_error_t *err)
{
    args.column_tiles =
        variant->tile_columns ? dev_divide_up(args.columns, variant->tile_columns) : 1;
    int64_t blocks = dev_divide_up(args.rows * args.column_tiles, variant->tiles_per_block);
    return add_launch(plan, rows_launch(variant->symbol.text, variant, &args),
                      blocks + (args.indices.dtype != 0), err);
}

/* The elements or the scales of an op that only moves bytes. */
static dev_status_t add_bytes(dev_gpu_plan_t *plan, const dev_gpu_variant_t *variant,
                              dev_gpu_rows_args_t args, bool scales, dev_error_t *err)
{
    args.columns = scales ? args.out.row_scale_bytes : args.out.row_bytes;
    if (args.columns == 0)
        return DEV_OK;
    if (!args.indices.dtype) {
        args.columns *= args.rows;
        args.rows = 1;
    }
    dev_gpu_tensor_t *tensors[] = {&args.in, &args.out};
    for (size_t i = 0; i < DEV_COUNT(tensors); i++)
        *tensors[i] = (dev_gpu_tensor_t){.data = scales ? tensors[i]->scales : tensors[i]->data,
                                         .row_bytes = args.columns,
                                         .dtype = DEV_UINT8};
    return add_rows(plan, variant, args, err);
}

static uint64_t fill_pattern(dev_dtype_t dtype, double value)
{
    uint64_t bits = dtype == DEV_F32    ? dev_f32_bits((float)value)
                    : dtype == DEV_F16  ? dev_f16_from_f32(dev_f32_round_to_odd(value))
                    : dtype == DEV_BF16 ? dev_bf16_from_f32(dev_f32_round_to_odd(value))
                                        : (uint64_t)(int64_t)value;
    for (size_t width = 8 * dev_row_bytes(dtype, 1); width < 64; width *= 2)
        bits = (bits & ((UINT64_C(1) << width) - 1)) | bits << width;
    return bits;
}

/* Rows that do not matter would only spoil the alignment, and leave tiles part empty. */
static void join_rows(dev_gpu_rows_args_t *args)
{
    args->columns *= args->rows;
    args->in.row_bytes *= args->rows;
    args->out.row_bytes *= args->rows;
    args->rows = 1;
}

static dev_status_t plan_rows(const dev_op_t *op, const dev_gpu_variant_t *variant,
                              dev_gpu_workspace_t workspace, dev_gpu_plan_t *plan, dev_error_t *err)
{
    dev_gpu_rows_args_t args = {
        .in = tensor_of(&op->in[DEV_IN_SOURCE]),
        .indices = tensor_of(&op->in[DEV_IN_INDICES]),
        .weights = tensor_of(&op->in[DEV_IN_WEIGHTS]),
        .out = tensor_of(&op->out),
        .rows = dev_layout_rows(&op->out.layout),
        .columns = dev_layout_columns(&op->out.layout),
    };
    if (args.indices.dtype) {
        args.in_rows = op->in[DEV_IN_SOURCE].layout.shape[0];
        args.terms = dev_layout_elements(&op->in[DEV_IN_INDICES].layout) / args.rows;
        args.status = workspace.status;
        plan->writes_status = true;
    }

    switch (op->code) {
    case DEV_OP_FILL:
        args.pattern = fill_pattern(op->out.layout.dtype, op->params[0].real);
        return add_bytes(plan, variant, args, false, err);
    case DEV_OP_COPY:
    case DEV_OP_GATHER_ROWS:
        DEV_TRY(add_bytes(plan, variant, args, false, err));
        return add_bytes(plan, variant, args, true, err);
    case DEV_OP_CAST:
        join_rows(&args);
        break;
    case DEV_OP_ACTIVATE:
        args.function = op->args.activate.function;
        args.gate = op->args.activate.gate;
        args.alpha = op->args.activate.alpha;
        args.limit = op->args.activate.limit;
        if (args.gate != DEV_GATE_SPLIT)
            join_rows(&args);
        break;
    case DEV_OP_QUANTIZE:
        args.round_up = op->args.quantize.scale_rounding == DEV_SCALE_CEIL;
        if (op->args.quantize.per_tensor) {
            args.maxima = workspace.scratch;
            DEV_TRY(add_launch(plan, rows_launch(variant->maxima_symbol.text, variant, &args),
                               DEV_GPU_MAXIMA, err));
        }
        break;
    default:
        break;
    }
    return add_rows(plan, variant, args, err);
}

dev_status_t dev_gpu_plan(const dev_op_t *op, const dev_gpu_variant_t *variant,
                          dev_gpu_workspace_t workspace, dev_gpu_plan_t *out_plan, dev_error_t *err)
{
    out_plan->count = 0;
    out_plan->writes_status = false;
    return dev_op_def(op->code)->is_matmul ? plan_matmul(op, variant, workspace, out_plan, err)
                                           : plan_rows(op, variant, workspace, out_plan, err);
}

dev_status_t dev_gpu_status_check(const dev_op_t *op, const dev_gpu_status_t *status,
                                  dev_error_t *err)
{
    if (status->at < 0)
        return DEV_OK;
    if (op->code != DEV_OP_GROUPED_MATMUL)
        DEV_TRY(
            dev_index_check(status->at, status->value, op->in[DEV_IN_SOURCE].layout.shape[0], err));
    else if (status->taken >= 0)
        DEV_TRY(dev_count_check(status->at, status->value, status->taken, op->args.matmul.m, err));
    return dev_fail(err, DEV_ERR_RANGE,
                    "the kernel refused entry %" PRId64 ", which is %" PRId64
                    " and in range: the kernel is at fault",
                    status->at, status->value);
}
