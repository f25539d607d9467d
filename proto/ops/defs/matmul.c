/* Matmul and grouped matmul. */
#include <inttypes.h>

#include "proto/ops/op.h"

enum { TRANSPOSE_A, TRANSPOSE_B };

bool dev_matmul_defined(dev_dtype_t a, dev_dtype_t b)
{
    if (dev_dtype_is_float(a))
        return a == b || b == DEV_INT8 || dev_dtype_is_quantized(b);
    if (dev_dtype_is_mx(a))
        return a == DEV_MXFP4 ? b == DEV_MXFP4 : dev_dtype_is_mx(b);
    if (DEV_TYPE(a) & DEV_QINT8_TYPES)
        return !dev_dtype_is_ordered(a) && DEV_TYPE(b) & DEV_WHOLE_WEIGHT_TYPES;
    if (DEV_FAMILY(a) == DEV_FP8 || a == DEV_HIF8)
        return DEV_FAMILY(a) == DEV_FAMILY(b);
    return a == DEV_INT8 && dev_dtype_is_int8(b);
}

static dev_status_t infer_type(const dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    dev_dtype_t a = op->in[DEV_IN_A].layout.dtype, b = op->in[DEV_IN_B].layout.dtype;
    const dev_layout_t *bias = &op->in[DEV_IN_BIAS].layout;
    if (!dev_matmul_defined(a, b))
        return dev_fail(
            err, DEV_ERR_TYPE,
            "%s × %s is not defined; there are f32, f16 or bf16 × the same type, int8 or "
            "any quantised type; mxfp8 or mxfp8_e5m2 × any MX type; mxfp4 × mxfp4; "
            "int8 × int8 or qint8; any qint8 that is not ordered × int8, mxfp4 or any "
            "qint8 or qint4; any fp8 × any fp8; and hif8 × hif8",
            dev_dtype_name(a), dev_dtype_name(b));
    bool integers = a == DEV_INT8 && b == DEV_INT8;
    out->dtype = dev_dtype_or(out, dev_dtype_is_float(a) ? a : integers ? DEV_INT32 : DEV_F32);
    if (integers && out->dtype == DEV_INT32) {
        if (bias->dtype && bias->dtype != DEV_INT32)
            return dev_fail(err, DEV_ERR_TYPE, "bias is %s, but must be int32, as out is",
                            dev_layout_text(bias).text);
        return DEV_OK;
    }
    uint64_t results = dev_dtype_is_float(a) ? DEV_TYPE(a) | DEV_TYPE(DEV_F32) : DEV_FLOAT_TYPES;
    DEV_TRY(dev_require_dtype(out, "out", results, err));
    return bias->dtype ? dev_require_dtype(bias, "bias", DEV_FLOAT_TYPES, err) : DEV_OK;
}

/* Sees a transposed view as the matrices that are stored, with the opposite flag. */
static void fold_transpose(dev_operand_t *factor, dev_param_t *flag)
{
    int64_t *shape = factor->layout.shape + factor->layout.rank - 2;
    int64_t *strides = factor->strides + factor->layout.rank - 2;
    if (!factor->strided || strides[1] == 1 || shape[1] == 1)
        return;
    int64_t rows = shape[0];
    shape[0] = shape[1];
    shape[1] = rows;
    strides[0] = strides[1];
    strides[1] = 1;
    flag->integer = !flag->integer;
    factor->strided = dev_layout_is_strided(&factor->layout, factor->strides);
}

/* Checks the types and the last two dimensions, and fills all of the arguments but the batch. */
static dev_status_t infer_matrices(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *a = &op->in[DEV_IN_A].layout, *b = &op->in[DEV_IN_B].layout;
    DEV_TRY(infer_type(op, out, err));
    if (a->rank < 2 || b->rank < 2)
        return dev_fail(err, DEV_ERR_SHAPE, "a is %s and b is %s, but each needs rank 2 or more",
                        dev_layout_text(a).text, dev_layout_text(b).text);

    fold_transpose(&op->in[DEV_IN_A], &op->params[TRANSPOSE_A]);
    fold_transpose(&op->in[DEV_IN_B], &op->params[TRANSPOSE_B]);
    bool transpose_a = op->params[TRANSPOSE_A].integer;
    bool transpose_b = op->params[TRANSPOSE_B].integer;
    if (dev_dtype_is_quantized(a->dtype) && transpose_a)
        return dev_fail(err, DEV_ERR_INVALID,
                        "a is %s, whose scales run along K: store it [M, K], without transpose_a",
                        dev_layout_text(a).text);
    if (dev_dtype_is_quantized(b->dtype) && !transpose_b)
        return dev_fail(err, DEV_ERR_INVALID,
                        "b is %s, whose scales run along K: store it [N, K] and set transpose_b",
                        dev_layout_text(b).text);

    const int64_t *a_dims = a->shape + a->rank - 2, *b_dims = b->shape + b->rank - 2;
    int64_t k = a_dims[!transpose_a];
    if (k != b_dims[transpose_b])
        return dev_fail(
            err, DEV_ERR_SHAPE,
            "K differs: a is %s%s, with K = %" PRId64 ", and b is %s%s, with K = %" PRId64,
            dev_layout_text(a).text, transpose_a ? " transposed" : "", k, dev_layout_text(b).text,
            transpose_b ? " transposed" : "", b_dims[transpose_b]);
    if (dev_dtype_is_int8(a->dtype) && dev_dtype_is_int8(b->dtype) && k > DEV_MAX_INT8_K)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "K is %" PRId64
                        ", but an int32 holds the sum of at most %d int8 products: split K",
                        k, DEV_MAX_INT8_K);
    op->args.matmul = (dev_matmul_args_t){
        .m = a_dims[transpose_a],
        .n = b_dims[!transpose_b],
        .k = k,
        .transpose_a = transpose_a,
        .transpose_b = transpose_b,
        .batched_a = a->rank > 2,
        .batched_b = b->rank > 2,
        .batched_bias = op->in[DEV_IN_BIAS].layout.dtype && op->in[DEV_IN_BIAS].layout.rank > 1,
    };
    return DEV_OK;
}

/* The dimensions before the last two. */
static dev_layout_t batch_of(dev_layout_t layout)
{
    layout.rank -= 2;
    return layout;
}

static dev_status_t check_bias(const dev_op_t *op, const dev_layout_t *batched, dev_error_t *err)
{
    const dev_layout_t *bias = &op->in[DEV_IN_BIAS].layout;
    if (!bias->dtype)
        return DEV_OK;
    dev_layout_t wanted = batch_of(*batched);
    if (!op->args.matmul.batched_bias)
        wanted.rank = 0;
    wanted.shape[wanted.rank++] = op->args.matmul.n;
    return dev_require_shape(bias, "bias", &wanted, err);
}

static bool has_even_rows(const dev_operand_t *operand)
{
    return !operand->strided || dev_operand_outer_stride(operand, operand->layout.rank - 1) >= 0;
}

static dev_status_t infer_matmul(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *a = &op->in[DEV_IN_A].layout, *b = &op->in[DEV_IN_B].layout;
    dev_matmul_args_t *args = &op->args.matmul;
    DEV_TRY(infer_matrices(op, out, err));
    if (args->batched_a && args->batched_b) {
        dev_layout_t a_batch = batch_of(*a), b_batch = batch_of(*b);
        if (!dev_layout_same_shape(&a_batch, &b_batch))
            return dev_fail(err, DEV_ERR_SHAPE, "the batches differ: a is %s and b is %s",
                            dev_layout_text(a).text, dev_layout_text(b).text);
    }
    *out = dev_layout_as(out->dtype, args->batched_a ? a : b);
    out->shape[out->rank - 2] = args->m;
    out->shape[out->rank - 1] = args->n;
    args->batch = 1;
    for (uint32_t i = 0; i + 2 < out->rank; i++)
        args->batch *= out->shape[i];
    if (!args->batched_b && !args->batched_bias && !args->transpose_a &&
        has_even_rows(&op->in[DEV_IN_A]) && has_even_rows(&op->out)) {
        args->m *= args->batch;
        args->batch = 1;
        args->batched_a = false;
    }
    return check_bias(op, out, err);
}

static dev_status_t infer_grouped(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *b = &op->in[DEV_IN_B].layout;
    dev_matmul_args_t *args = &op->args.matmul;
    DEV_TRY(dev_require_rank(&op->in[DEV_IN_A].layout, "a", 2, err));
    DEV_TRY(dev_require_rank(b, "b", 3, err));
    DEV_TRY(infer_matrices(op, out, err));
    if (args->transpose_a)
        return dev_fail(err, DEV_ERR_INVALID, "groups are rows of a, so it cannot be transposed");
    args->grouped = true;
    args->batch = b->shape[0];
    if (args->batch > DEV_MAX_GROUPS)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "%" PRId64 " groups are more than the limit of %d: split the op",
                        args->batch, DEV_MAX_GROUPS);
    dev_layout_t groups = batch_of(*b);
    DEV_TRY(dev_require_shape(&op->in[DEV_IN_COUNTS].layout, "counts", &groups, err));
    *out = (dev_layout_t){out->dtype, 2, {args->m, args->n}};
    return check_bias(op, b, err);
}

static double cost(const dev_op_t *op, double *bytes)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    if (args->grouped && args->m < args->batch) { /* a group with no rows is not read */
        bytes[1 + DEV_IN_B] *= (double)args->m / (double)args->batch;
        bytes[1 + DEV_IN_BIAS] *= args->batched_bias ? (double)args->m / (double)args->batch : 1;
    }
    return (double)(args->grouped ? 1 : args->batch) * (double)args->m * (double)args->n *
           (double)args->k;
}

static unsigned sliced_operands(const dev_op_t *op, bool by_rows)
{
    enum { OUT = 1, A = 2 << DEV_IN_A, B = 2 << DEV_IN_B, BIAS = 2 << DEV_IN_BIAS };
    if (by_rows)
        return op->args.matmul.transpose_a ? 0 : OUT | A;
    return OUT | (op->in[DEV_IN_A].layout.rank > 2 ? A : 0) | (op->args.matmul.batched_b ? B : 0) |
           (op->args.matmul.batched_bias ? BIAS : 0);
}

#define FACTORS (DEV_FLOAT_TYPES | DEV_QUANTIZED_TYPES | DEV_TYPE(DEV_INT8))
#define RESULTS (DEV_FLOAT_TYPES | DEV_TYPE(DEV_INT32))

const dev_op_def_t dev_op_matmul = {
    DEV_OP_MATMUL,
    "matmul",
    "out = a × b + bias, for each entry of a batch",
    DEV_OPERANDS({"out", DEV_OUTPUT(RESULTS), DEV_STRIDES_ROWS},
                 {"a", DEV_INPUT(FACTORS), DEV_STRIDES_MATRIX},
                 {"b", DEV_INPUT(FACTORS), DEV_STRIDES_MATRIX},
                 {"bias", DEV_INPUT(RESULTS), .optional = true}),
    DEV_PARAMS({"transpose_a", DEV_FLAG}, {"transpose_b", DEV_FLAG}),
    .is_matmul = true,
    .infer = infer_matmul,
    .sliced_operands = sliced_operands,
    .cost = cost,
};

const dev_op_def_t dev_op_grouped_matmul = {
    DEV_OP_GROUPED_MATMUL,
    "grouped_matmul",
    "the next counts[g] rows of out = those of a × b[g] + bias",
    DEV_OPERANDS({"out", DEV_OUTPUT(RESULTS), DEV_STRIDES_ROWS},
                 {"a", DEV_INPUT(FACTORS), DEV_STRIDES_ROWS},
                 {"b", DEV_INPUT(FACTORS), DEV_STRIDES_MATRIX},
                 {"bias", DEV_INPUT(RESULTS), .optional = true},
                 {"counts", DEV_BOUNDED(DEV_ROLE_COUNTS, 1, 0)}),
    DEV_PARAMS({"transpose_a", DEV_FLAG}, {"transpose_b", DEV_FLAG}),
    .is_matmul = true,
    .infer = infer_grouped,
    .cost = cost,
};
