#include "kernels/gpu/host/ops.h"

#include <inttypes.h>

#include "kernels/formats.h"
#include "proto/ops/defs/pointwise.h"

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
        .row_bytes = (int64_t)dev_row_bytes(dtype, dev_operand_row_stride(operand)),
        .row_scale_bytes = (int64_t)dev_row_scale_bytes(dtype, columns),
        .dtype = dtype,
    };
}

#define ARGS(value) .args = &(value), .args_size = sizeof(value)

/* Kernels number their blocks through both dimensions, and those past the last do nothing. */
static dev_status_t run_blocks(dev_gpu_stream_t *stream, dev_gpu_launch_t launch, int64_t blocks,
                               dev_error_t *err)
{
    const dev_gpu_variant_t *variant = stream->variant;
    if (launch.symbol >= variant->symbol_count)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s needs %u kernels in its more_symbols",
                        variant->name.text, launch.symbol);
    if (blocks > MAX_GRID_X * MAX_GRID_Y)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "%s needs %" PRId64 " blocks, but a grid holds %" PRId64 ": split the op",
                        variant->name.text, blocks, MAX_GRID_X * MAX_GRID_Y);
    launch.grid_y = (uint32_t)dev_divide_up(blocks, MAX_GRID_X);
    launch.grid_x = (uint32_t)dev_divide_up(blocks, launch.grid_y);
    return stream->launch(stream, &launch, err);
}

/* ---- Matmul ---------------------------------------------------------------------------------- */

/* The spare nibble of an odd row of MXFP4 may hold anything. */
static dev_gpu_tensor_t factor_of(const dev_operand_t *operand, bool k_first, bool batched)
{
    dev_gpu_tensor_t factor = tensor_of(operand);
    int64_t columns = dev_layout_columns(&operand->layout);
    size_t bytes = dev_row_bytes(operand->layout.dtype, columns);
    factor.whole_quads = ((uintptr_t)factor.data | (size_t)factor.row_bytes | bytes) % 16 == 0 &&
                         (factor.dtype != DEV_MXFP4 || columns % 2 == 0);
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

static dev_status_t matmul(dev_gpu_stream_t *stream, const dev_op_t *op, dev_error_t *err)
{
    const dev_gpu_variant_t *variant = stream->variant;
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
    if (shape->grouped) {
        args.counts = tensor_of(&op->in[DEV_IN_COUNTS]);
        args.status = stream->status;
        /* The rows after the last group are one more part. */
        args.row_tiles = most_row_tiles(shape->m, shape->batch + 1, variant->tile_rows);
    }
    return run_blocks(stream, (dev_gpu_launch_t){ARGS(args)}, args.row_tiles * args.column_tiles,
                      err);
}

/* ---- What the other ops share ---------------------------------------------------------------- */

static dev_gpu_grid_t grid_of(const dev_operand_t *out)
{
    return (dev_gpu_grid_t){dev_layout_rows(&out->layout), dev_layout_columns(&out->layout), 0};
}

/* For an op that treats all elements alike. One long row keeps loads aligned and tiles full. */
static dev_gpu_grid_t one_row(const dev_operand_t *out)
{
    return (dev_gpu_grid_t){1, dev_layout_elements(&out->layout), 0};
}

/* Completes a grid with the variant's tiles, and returns how many blocks cover it. */
static int64_t tile(const dev_gpu_stream_t *stream, dev_gpu_grid_t *grid)
{
    const dev_gpu_variant_t *variant = stream->variant;
    grid->column_tiles =
        variant->tile_columns ? dev_divide_up(grid->columns, variant->tile_columns) : 1;
    return dev_divide_up(grid->rows * grid->column_tiles, variant->tiles_per_block);
}

static dev_gpu_indices_t indices_of(const dev_gpu_stream_t *stream, const dev_op_t *op, int input)
{
    const dev_operand_t *values = &op->in[input];
    return (dev_gpu_indices_t){tensor_of(values), dev_layout_elements(&values->layout),
                               dev_op_bound(op, &dev_op_def(op->code)->operands[1 + input]),
                               1 + input, stream->status};
}

/* ---- Moves ----------------------------------------------------------------------------------- */

static dev_status_t move(dev_gpu_stream_t *stream, dev_gpu_move_args_t *args, dev_error_t *err)
{
    if (args->grid.columns == 0)
        return DEV_OK;
    return run_blocks(stream, (dev_gpu_launch_t){ARGS(*args)}, tile(stream, &args->grid), err);
}

/* A row takes in the innermost dimensions for as long as neither side has a gap. */
static dev_gpu_move_args_t move_args(const dev_operand_t *in, const dev_operand_t *out)
{
    const dev_layout_t *layout = &out->layout;
    dev_gpu_move_args_t args = {
        {1, (int64_t)dev_layout_data_bytes(layout), 0}, .in = in->data, .out = out->data};
    if (!in->strided && !out->strided)
        return args;
    int64_t element = args.grid.columns = (int64_t)dev_row_bytes(layout->dtype, 1);
    for (uint32_t i = layout->rank; i-- > 0;) {
        int64_t size = layout->shape[i], from = element * dev_operand_stride(in, i),
                to = element * dev_operand_stride(out, i);
        if (size == 1 || (args.rank == 0 && from == args.grid.columns && to == from)) {
            args.grid.columns *= size;
        } else {
            args.grid.rows *= size;
            args.dimensions[args.rank++] = (dev_gpu_dimension_t){size, from, to};
        }
    }
    return args;
}

static dev_status_t copy(dev_gpu_stream_t *stream, const dev_op_t *op, dev_error_t *err)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE], *out = &op->out;
    dev_gpu_move_args_t args = move_args(in, out);
    DEV_TRY(move(stream, &args, err));
    args.grid = (dev_gpu_grid_t){1, (int64_t)dev_layout_scale_bytes(&out->layout), 0};
    args.in = in->scales;
    args.out = out->scales;
    return move(stream, &args, err);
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

static dev_status_t fill(dev_gpu_stream_t *stream, const dev_op_t *op, dev_error_t *err)
{
    dev_gpu_move_args_t args = move_args(&op->out, &op->out);
    args.pattern = fill_pattern(op->out.layout.dtype, op->params[0].real);
    return move(stream, &args, err);
}

static bool keeps_type(const dev_op_t *op)
{
    return op->in[DEV_IN_SOURCE].layout.dtype == op->out.layout.dtype;
}

static dev_status_t gather_rows(dev_gpu_stream_t *stream, const dev_op_t *op, dev_error_t *err)
{
    dev_gpu_tensor_t in = tensor_of(&op->in[DEV_IN_SOURCE]), out = tensor_of(&op->out);
    dev_gpu_indices_t indices = indices_of(stream, op, DEV_IN_INDICES);
    dev_gpu_gather_args_t parts[] = {
        {{indices.count, out.row_bytes, 0}, in.data, out.data, indices},
        {{indices.count, out.row_scale_bytes, 0}, in.scales, out.scales, indices},
    };
    for (size_t i = 0; i < DEV_COUNT(parts); i++)
        if (parts[i].grid.columns)
            DEV_TRY(run_blocks(stream, (dev_gpu_launch_t){ARGS(parts[i])},
                               1 + tile(stream, &parts[i].grid), err));
    return DEV_OK;
}

/* ---- Arithmetic on rows ---------------------------------------------------------------------- */

static dev_status_t sum_rows(dev_gpu_stream_t *stream, const dev_op_t *op, dev_error_t *err)
{
    dev_gpu_sum_args_t args = {grid_of(&op->out),
                               tensor_of(&op->in[DEV_IN_SOURCE]),
                               tensor_of(&op->in[DEV_IN_WEIGHTS]),
                               tensor_of(&op->out),
                               indices_of(stream, op, DEV_IN_INDICES),
                               dev_layout_columns(&op->in[DEV_IN_INDICES].layout)};
    return run_blocks(stream, (dev_gpu_launch_t){ARGS(args)}, 1 + tile(stream, &args.grid), err);
}

static dev_status_t convert(dev_gpu_stream_t *stream, const dev_op_t *op, dev_error_t *err)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE], *out = &op->out;
    dev_gpu_convert_args_t args = {dev_dtype_is_quantized(in->layout.dtype) ? grid_of(out)
                                                                            : one_row(out),
                                   tensor_of(in), tensor_of(out)};
    return run_blocks(stream, (dev_gpu_launch_t){ARGS(args)}, tile(stream, &args.grid), err);
}

static bool finds_its_scales(const dev_op_t *op)
{
    return !op->in[DEV_IN_SCALE].layout.dtype;
}

static dev_status_t quantize(dev_gpu_stream_t *stream, const dev_op_t *op, dev_error_t *err)
{
    dev_gpu_quantize_args_t args = {grid_of(&op->out), tensor_of(&op->in[DEV_IN_SOURCE]),
                                    tensor_of(&op->out), op->args.quantize.scale_rounding, NULL};
    if (op->args.quantize.per_tensor) {
        void *maxima;
        DEV_TRY(stream->scratch(stream, DEV_GPU_MAXIMA * sizeof *args.maxima, &maxima, err));
        args.maxima = maxima;
        DEV_TRY(
            run_blocks(stream, (dev_gpu_launch_t){.symbol = 1, ARGS(args)}, DEV_GPU_MAXIMA, err));
    }
    return run_blocks(stream, (dev_gpu_launch_t){ARGS(args)}, tile(stream, &args.grid), err);
}

static dev_status_t activate(dev_gpu_stream_t *stream, const dev_op_t *op, dev_error_t *err)
{
    const dev_activate_args_t *given = &op->args.activate;
    dev_gpu_activate_args_t args = {given->gate == DEV_GATE_SPLIT ? grid_of(&op->out)
                                                                  : one_row(&op->out),
                                    tensor_of(&op->in[DEV_IN_SOURCE]),
                                    tensor_of(&op->out),
                                    given->function,
                                    given->gate,
                                    given->alpha,
                                    given->limit};
    return run_blocks(stream, (dev_gpu_launch_t){ARGS(args)}, tile(stream, &args.grid), err);
}

/* ---- The rows -------------------------------------------------------------------------------- */

static const struct {
    bool (*fits)(const dev_op_t *op); /* NULL: all that the description allows */
    dev_status_t (*run)(dev_gpu_stream_t *stream, const dev_op_t *op, dev_error_t *err);
} rows[DEV_MAX_OPS] = {
    [DEV_OP_INDEX(DEV_OP_COPY)] = {NULL, copy},
    [DEV_OP_INDEX(DEV_OP_FILL)] = {NULL, fill},
    [DEV_OP_INDEX(DEV_OP_CAST)] = {dev_cast_is_dense_floats, convert},
    [DEV_OP_INDEX(DEV_OP_MATMUL)] = {dev_op_has_even_rows, matmul},
    [DEV_OP_INDEX(DEV_OP_GROUPED_MATMUL)] = {dev_op_has_even_rows, matmul},
    [DEV_OP_INDEX(DEV_OP_QUANTIZE)] = {finds_its_scales, quantize},
    [DEV_OP_INDEX(DEV_OP_DEQUANTIZE)] = {NULL, convert},
    [DEV_OP_INDEX(DEV_OP_ACTIVATE)] = {NULL, activate},
    [DEV_OP_INDEX(DEV_OP_GATHER_ROWS)] = {keeps_type, gather_rows},
    [DEV_OP_INDEX(DEV_OP_SUM_ROWS)] = {NULL, sum_rows},
};

bool dev_gpu_op_fits(const dev_op_t *op)
{
    int index = DEV_OP_INDEX((int)op->code);
    return rows[index].run && (!rows[index].fits || rows[index].fits(op));
}

dev_status_t dev_gpu_op_run(dev_gpu_stream_t *stream, const dev_op_t *op, dev_error_t *err)
{
    return rows[DEV_OP_INDEX(op->code)].run(stream, op, err);
}

dev_status_t dev_gpu_status_check(const dev_op_t *op, const dev_gpu_status_t *status,
                                  dev_error_t *err)
{
    if (!dev_op_bounded(op) || status->at < 0)
        return DEV_OK;
    if ((uint64_t)status->operand < DEV_MAX_OPERANDS && dev_op_bounded(op) >> status->operand & 1) {
        const dev_operand_info_t *info = &dev_op_def(op->code)->operands[status->operand];
        int64_t bound = dev_op_bound(op, info);
        if (info->role == DEV_ROLE_INDICES)
            DEV_TRY(dev_index_check(status->at, status->value, bound, err));
        else if (status->taken >= 0)
            DEV_TRY(dev_count_check(status->at, status->value, status->taken, bound, err));
    }
    return dev_fail(err, DEV_ERR_RANGE,
                    "the kernel refused entry %" PRId64 ", which is %" PRId64
                    " and in range: the kernel is at fault",
                    status->at, status->value);
}
