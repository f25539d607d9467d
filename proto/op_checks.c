/* The checks of every op but the two matmuls. */
#include "proto/op_checks.h"

#include <float.h>
#include <inttypes.h>

dev_status_t dev_require_float(const dev_layout_t *layout, const char *name, dev_error_t *err)
{
    if (dev_dtype_is_float(layout->dtype))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_TYPE, "%s is %s, but must be f32, f16 or bf16", name,
                    dev_layout_text(layout).text);
}

dev_status_t dev_require_index(const dev_layout_t *layout, const char *name, dev_error_t *err)
{
    if (layout->dtype == DEV_INT32 || layout->dtype == DEV_INT64)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_TYPE, "%s is %s, but must be int32 or int64", name,
                    dev_layout_text(layout).text);
}

dev_status_t dev_require_rank(const dev_layout_t *layout, const char *name, uint32_t rank,
                              dev_error_t *err)
{
    if (layout->rank == rank)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SHAPE, "%s is %s, but must have rank %" PRIu32, name,
                    dev_layout_text(layout).text, rank);
}

dev_status_t dev_require_choice(dev_param_t param, const char *name, int64_t last, dev_error_t *err)
{
    if (param.integer >= 0 && param.integer <= last)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INVALID, "%s is %" PRId64 ", but must be from 0 to %" PRId64, name,
                    param.integer, last);
}

dev_status_t dev_require_shape(const dev_layout_t *layout, const char *name, dev_layout_t wanted,
                               dev_error_t *err)
{
    if (dev_layout_same_shape(layout, &wanted))
        return DEV_OK;
    wanted.dtype = layout->dtype;
    return dev_fail(err, DEV_ERR_SHAPE, "%s is %s, but must be %s", name,
                    dev_layout_text(layout).text, dev_layout_text(&wanted).text);
}

static dev_status_t require_quantized(const dev_layout_t *layout, const char *name,
                                      dev_error_t *err)
{
    if (dev_dtype_is_quantized(layout->dtype))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_TYPE, "%s is %s, but must be qint8, mxfp8, mxfp8_e5m2 or mxfp4",
                    name, dev_layout_text(layout).text);
}

static dev_status_t require_source_type(const dev_op_t *op, dev_error_t *err)
{
    const dev_layout_t *in = &op->in[DEV_IN_SOURCE].layout;
    if (in->dtype == op->out.layout.dtype)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_TYPE, "in is %s and out is %s, but they must have one type",
                    dev_layout_text(in).text, dev_layout_text(&op->out.layout).text);
}

static dev_status_t require_source_shape(const dev_op_t *op, dev_error_t *err)
{
    const dev_layout_t *in = &op->in[DEV_IN_SOURCE].layout;
    if (dev_layout_same_shape(in, &op->out.layout))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SHAPE, "in is %s and out is %s, but they must have one shape",
                    dev_layout_text(in).text, dev_layout_text(&op->out.layout).text);
}

dev_status_t dev_check_copy(dev_op_t *op, dev_error_t *err)
{
    DEV_TRY(require_source_type(op, err));
    return require_source_shape(op, err);
}

dev_status_t dev_check_fill(dev_op_t *op, dev_error_t *err)
{
    static const struct {
        double least, past;
    } ranges[DEV_DTYPE_END] = {
        [DEV_INT8] = {-0x1p7, 0x1p7},
        [DEV_UINT8] = {0, 0x1p8},
        [DEV_INT32] = {-0x1p31, 0x1p31},
        [DEV_INT64] = {-0x1p63, 0x1p63},
    };
    dev_dtype_t dtype = op->out.layout.dtype;
    double value = op->args.fill_value = op->params[0].real;
    if (dev_dtype_is_float(dtype))
        return DEV_OK;
    if (dev_dtype_is_quantized(dtype))
        return dev_fail(err, DEV_ERR_TYPE,
                        "out is %s, which has no one value: fill a float tensor and quantize it",
                        dev_layout_text(&op->out.layout).text);
    if (value >= ranges[dtype].least && value < ranges[dtype].past &&
        value == (double)(int64_t)value)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_RANGE, "%s cannot hold %.17g", dev_dtype_name(dtype), value);
}

dev_status_t dev_check_cast(dev_op_t *op, dev_error_t *err)
{
    DEV_TRY(dev_require_float(&op->in[DEV_IN_SOURCE].layout, "in", err));
    DEV_TRY(dev_require_float(&op->out.layout, "out", err));
    return require_source_shape(op, err);
}

dev_status_t dev_check_quantize(dev_op_t *op, dev_error_t *err)
{
    DEV_TRY(dev_require_float(&op->in[DEV_IN_SOURCE].layout, "in", err));
    DEV_TRY(require_quantized(&op->out.layout, "out", err));
    DEV_TRY(dev_require_choice(op->params[0], "scale_rounding", DEV_SCALE_CEIL, err));
    DEV_TRY(dev_require_choice(op->params[1], "per_tensor", 1, err));
    dev_quantize_args_t *args = &op->args.quantize;
    args->scale_rounding = (dev_scale_rounding_t)op->params[0].integer;
    args->per_tensor = op->params[1].integer;
    bool mx = dev_dtype_is_mx(op->out.layout.dtype);
    if (mx ? args->per_tensor : args->scale_rounding != DEV_SCALE_FLOOR)
        return dev_fail(err, DEV_ERR_INVALID, "%s does not apply to %s",
                        mx ? "per_tensor" : "scale_rounding", dev_dtype_name(op->out.layout.dtype));
    return require_source_shape(op, err);
}

dev_status_t dev_check_dequantize(dev_op_t *op, dev_error_t *err)
{
    DEV_TRY(require_quantized(&op->in[DEV_IN_SOURCE].layout, "in", err));
    DEV_TRY(dev_require_float(&op->out.layout, "out", err));
    return require_source_shape(op, err);
}

/* A constant of the clamped activation, or `usual` in place of 0. */
static dev_status_t clamp_constant(dev_param_t param, const char *name, float usual,
                                   float *out_value, dev_error_t *err)
{
    if (!(param.real >= 0 && param.real <= FLT_MAX))
        return dev_fail(err, DEV_ERR_INVALID, "%s is %g, but must be positive and finite", name,
                        param.real);
    *out_value = param.real > 0 ? (float)param.real : usual;
    return DEV_OK;
}

dev_status_t dev_check_activate(dev_op_t *op, dev_error_t *err)
{
    dev_layout_t in = op->in[DEV_IN_SOURCE].layout;
    dev_activate_args_t *args = &op->args.activate;
    DEV_TRY(dev_require_float(&in, "in", err));
    DEV_TRY(dev_require_float(&op->out.layout, "out", err));
    DEV_TRY(dev_require_choice(op->params[0], "function", DEV_SWIGLU_CLAMPED, err));
    DEV_TRY(dev_require_choice(op->params[1], "gate", DEV_GATE_INTERLEAVED, err));
    DEV_TRY(clamp_constant(op->params[2], "alpha", 1.702F, &args->alpha, err));
    DEV_TRY(clamp_constant(op->params[3], "limit", 7, &args->limit, err));
    args->function = (dev_activation_t)op->params[0].integer;
    args->gate = (dev_gate_t)op->params[1].integer;
    if (args->function != DEV_SWIGLU_CLAMPED && (op->params[2].real > 0 || op->params[3].real > 0))
        return dev_fail(err, DEV_ERR_INVALID, "alpha and limit apply only to the clamped SwiGLU");
    if (args->gate == DEV_GATE_NONE) {
        if (args->function == DEV_SWIGLU_CLAMPED)
            return dev_fail(err, DEV_ERR_INVALID,
                            "the clamped SwiGLU needs a gate, split or interleaved");
        return require_source_shape(op, err);
    }
    if (dev_layout_columns(&in) % 2)
        return dev_fail(err, DEV_ERR_SHAPE,
                        "in is %s, but gates and values need an even last dimension",
                        dev_layout_text(&in).text);
    in.shape[in.rank - 1] /= 2;
    return dev_require_shape(&op->out.layout, "out", in, err);
}

/* What gather_rows and sum_rows share: an output row for each first index of `indices`. */
static dev_status_t check_indexed_rows(const dev_op_t *op, uint32_t index_rank, dev_error_t *err)
{
    const dev_layout_t *in = &op->in[DEV_IN_SOURCE].layout;
    const dev_layout_t *indices = &op->in[DEV_IN_INDICES].layout;
    DEV_TRY(dev_require_rank(in, "in", 2, err));
    DEV_TRY(dev_require_index(indices, "indices", err));
    DEV_TRY(dev_require_rank(indices, "indices", index_rank, err));
    dev_layout_t wanted = {.rank = 2, .shape = {indices->shape[0], in->shape[1]}};
    return dev_require_shape(&op->out.layout, "out", wanted, err);
}

dev_status_t dev_check_gather_rows(dev_op_t *op, dev_error_t *err)
{
    DEV_TRY(require_source_type(op, err));
    return check_indexed_rows(op, 1, err);
}

dev_status_t dev_check_sum_rows(dev_op_t *op, dev_error_t *err)
{
    const dev_layout_t *weights = &op->in[DEV_IN_WEIGHTS].layout;
    DEV_TRY(dev_require_float(&op->in[DEV_IN_SOURCE].layout, "in", err));
    DEV_TRY(dev_require_float(weights, "weights", err));
    DEV_TRY(dev_require_float(&op->out.layout, "out", err));
    DEV_TRY(check_indexed_rows(op, 2, err));
    return dev_require_shape(weights, "weights", op->in[DEV_IN_INDICES].layout, err);
}
