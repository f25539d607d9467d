#include "proto/ops/op.h"

#include <float.h>

#include "proto/ops/op_checks.h"

/* ---- Each op's check, which finds its required inputs present ---- */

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

static dev_status_t check_copy(dev_op_t *op, dev_error_t *err)
{
    DEV_TRY(require_source_type(op, err));
    return require_source_shape(op, err);
}

static dev_status_t check_fill(dev_op_t *op, dev_error_t *err)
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

static dev_status_t check_cast(dev_op_t *op, dev_error_t *err)
{
    DEV_TRY(dev_require_float(&op->in[DEV_IN_SOURCE].layout, "in", err));
    DEV_TRY(dev_require_float(&op->out.layout, "out", err));
    return require_source_shape(op, err);
}

static dev_status_t check_quantize(dev_op_t *op, dev_error_t *err)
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

static dev_status_t check_dequantize(dev_op_t *op, dev_error_t *err)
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

static dev_status_t check_activate(dev_op_t *op, dev_error_t *err)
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

static dev_status_t check_gather_rows(dev_op_t *op, dev_error_t *err)
{
    DEV_TRY(require_source_type(op, err));
    return check_indexed_rows(op, 1, err);
}

static dev_status_t check_sum_rows(dev_op_t *op, dev_error_t *err)
{
    const dev_layout_t *weights = &op->in[DEV_IN_WEIGHTS].layout;
    DEV_TRY(dev_require_float(&op->in[DEV_IN_SOURCE].layout, "in", err));
    DEV_TRY(dev_require_float(weights, "weights", err));
    DEV_TRY(dev_require_float(&op->out.layout, "out", err));
    DEV_TRY(check_indexed_rows(op, 2, err));
    return dev_require_shape(weights, "weights", op->in[DEV_IN_INDICES].layout, err);
}

/* ---- The table ---- */

#define BIAS (1U << DEV_IN_BIAS)

static const dev_op_info_t table[DEV_OP_END] = {
    [DEV_OP_COPY] = {"copy", {"in"}, "", 0, false, check_copy},
    [DEV_OP_FILL] = {"fill", {NULL}, "r", 0, false, check_fill},
    [DEV_OP_CAST] = {"cast", {"in"}, "", 0, false, check_cast},
    [DEV_OP_MATMUL] = {"matmul", {"a", "b", "bias"}, "ii", BIAS, false, dev_check_matmul},
    [DEV_OP_GROUPED_MATMUL] = {"grouped_matmul",
                               {"a", "b", "bias", "counts"},
                               "ii",
                               BIAS,
                               false,
                               dev_check_grouped_matmul},
    [DEV_OP_QUANTIZE] = {"quantize", {"in"}, "ii", 0, false, check_quantize},
    [DEV_OP_DEQUANTIZE] = {"dequantize", {"in"}, "", 0, false, check_dequantize},
    [DEV_OP_ACTIVATE] = {"activate", {"in"}, "iirr", 0, true, check_activate},
    [DEV_OP_GATHER_ROWS] = {"gather_rows", {"in", "indices"}, "", 0, false, check_gather_rows},
    [DEV_OP_SUM_ROWS] = {"sum_rows", {"in", "indices", "weights"}, "", 0, false, check_sum_rows},
};

const dev_op_info_t *dev_op_info(uint64_t code)
{
    return code >= DEV_OP_FIRST && code < DEV_OP_END ? &table[code] : NULL;
}

dev_status_t dev_op_check(dev_op_t *op, dev_error_t *err)
{
    const dev_op_info_t *info = dev_op_info(op->code);
    if (!info)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "%u is not an op", (unsigned)op->code);
    if (!op->out.layout.dtype)
        return dev_fail(err, DEV_ERR_HANDLE, "out is missing");
    for (unsigned i = 0; i < DEV_MAX_INPUTS && info->inputs[i]; i++)
        if (!op->in[i].layout.dtype && !(info->optional_inputs >> i & 1))
            return dev_fail(err, DEV_ERR_HANDLE, "%s is missing", info->inputs[i]);
    return info->check(op, err);
}

static double operand_bytes(const dev_operand_t *operand)
{
    return operand->layout.dtype ? (double)dev_layout_data_bytes(&operand->layout) : 0;
}

double dev_op_work(const dev_op_t *op)
{
    double bytes = operand_bytes(&op->out);
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        bytes += operand_bytes(&op->in[i]);
    double terms = 0; /* for each element of the output */
    if (op->code == DEV_OP_MATMUL || op->code == DEV_OP_GROUPED_MATMUL)
        terms = (double)op->args.matmul.k;
    else if (op->code == DEV_OP_SUM_ROWS)
        terms = 16 * (double)dev_layout_columns(&op->in[DEV_IN_INDICES].layout);
    return 16 * bytes + terms * (double)dev_layout_elements(&op->out.layout);
}
