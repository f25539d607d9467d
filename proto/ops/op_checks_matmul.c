/* The checks of matmul and grouped matmul. */
#include <inttypes.h>

#include "proto/ops/op_checks.h"

bool dev_matmul_defined(dev_dtype_t a, dev_dtype_t b)
{
    if (dev_dtype_is_float(a))
        return a == b || dev_dtype_is_mx(b) || dev_dtype_is_int8(b);
    if (dev_dtype_is_mx(a))
        return a == DEV_MXFP4 ? b == DEV_MXFP4 : dev_dtype_is_mx(b);
    return dev_dtype_is_int8(a) && dev_dtype_is_int8(b);
}

static dev_status_t check_types(const dev_op_t *op, dev_error_t *err)
{
    dev_dtype_t a = op->in[DEV_IN_A].layout.dtype, b = op->in[DEV_IN_B].layout.dtype;
    const dev_layout_t *out = &op->out.layout, *bias = &op->in[DEV_IN_BIAS].layout;
    if (!dev_matmul_defined(a, b))
        return dev_fail(err, DEV_ERR_TYPE,
                        "%s × %s is not defined; there are f32, f16 or bf16 × the same type, any "
                        "MX type, qint8 or int8; mxfp8 or mxfp8_e5m2 × any MX type; mxfp4 × mxfp4; "
                        "and int8 or qint8 × int8 or qint8",
                        dev_dtype_name(a), dev_dtype_name(b));
    if (a == DEV_INT8 && b == DEV_INT8 && out->dtype == DEV_INT32) {
        if (bias->dtype && bias->dtype != DEV_INT32)
            return dev_fail(err, DEV_ERR_TYPE, "bias is %s, but must be int32, as out is",
                            dev_layout_text(bias).text);
        return DEV_OK;
    }
    if (dev_dtype_is_float(a) && out->dtype != a && out->dtype != DEV_F32)
        return dev_fail(err, DEV_ERR_TYPE, "out is %s, but must be %s%s", dev_layout_text(out).text,
                        dev_dtype_name(a), a == DEV_F32 ? "" : " or f32");
    DEV_TRY(dev_require_float(out, "out", err));
    return bias->dtype ? dev_require_float(bias, "bias", err) : DEV_OK;
}

/* Checks the types and the last two dimensions, and fills all of the arguments but the batch. */
static dev_status_t check_matrices(dev_op_t *op, dev_error_t *err)
{
    const dev_layout_t *a = &op->in[DEV_IN_A].layout, *b = &op->in[DEV_IN_B].layout;
    DEV_TRY(dev_require_choice(op->params[0], "transpose_a", 1, err));
    DEV_TRY(dev_require_choice(op->params[1], "transpose_b", 1, err));
    DEV_TRY(check_types(op, err));
    if (a->rank < 2 || b->rank < 2)
        return dev_fail(err, DEV_ERR_SHAPE, "a is %s and b is %s, but each needs rank 2 or more",
                        dev_layout_text(a).text, dev_layout_text(b).text);

    bool transpose_a = op->params[0].integer, transpose_b = op->params[1].integer;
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
    if (dev_dtype_is_int8(a->dtype) && k > DEV_MAX_INT8_K)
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

static dev_layout_t with_dimension(dev_layout_t layout, int64_t size)
{
    layout.shape[layout.rank++] = size;
    return layout;
}

static dev_status_t check_bias(const dev_op_t *op, dev_layout_t batch, dev_error_t *err)
{
    const dev_layout_t *bias = &op->in[DEV_IN_BIAS].layout;
    if (!bias->dtype)
        return DEV_OK;
    if (!op->args.matmul.batched_bias)
        batch.rank = 0;
    return dev_require_shape(bias, "bias", with_dimension(batch, op->args.matmul.n), err);
}

dev_status_t dev_check_matmul(dev_op_t *op, dev_error_t *err)
{
    const dev_layout_t *a = &op->in[DEV_IN_A].layout, *b = &op->in[DEV_IN_B].layout;
    dev_matmul_args_t *args = &op->args.matmul;
    DEV_TRY(check_matrices(op, err));
    dev_layout_t a_batch = batch_of(*a), b_batch = batch_of(*b);
    if (args->batched_a && args->batched_b && !dev_layout_same_shape(&a_batch, &b_batch))
        return dev_fail(err, DEV_ERR_SHAPE, "the batches differ: a is %s and b is %s",
                        dev_layout_text(a).text, dev_layout_text(b).text);
    dev_layout_t batch = args->batched_a ? a_batch : b_batch;
    DEV_TRY(dev_require_shape(&op->out.layout, "out",
                              with_dimension(with_dimension(batch, args->m), args->n), err));
    DEV_TRY(check_bias(op, batch, err));

    args->batch = dev_layout_elements(&batch);
    if (!args->batched_b && !args->batched_bias && !args->transpose_a) {
        args->m *= args->batch;
        args->batch = 1;
        args->batched_a = false;
    }
    return DEV_OK;
}

dev_status_t dev_check_grouped_matmul(dev_op_t *op, dev_error_t *err)
{
    const dev_layout_t *b = &op->in[DEV_IN_B].layout, *counts = &op->in[DEV_IN_COUNTS].layout;
    dev_matmul_args_t *args = &op->args.matmul;
    DEV_TRY(dev_require_rank(&op->in[DEV_IN_A].layout, "a", 2, err));
    DEV_TRY(dev_require_rank(b, "b", 3, err));
    DEV_TRY(check_matrices(op, err));
    if (args->transpose_a)
        return dev_fail(err, DEV_ERR_INVALID, "groups are rows of a, so it cannot be transposed");
    args->batch = b->shape[0];
    if (args->batch > DEV_MAX_GROUPS)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "%" PRId64 " groups are more than the limit of %d: split the op",
                        args->batch, DEV_MAX_GROUPS);
    DEV_TRY(dev_require_index(counts, "counts", err));
    DEV_TRY(dev_require_shape(counts, "counts", batch_of(*b), err));
    DEV_TRY(dev_require_shape(&op->out.layout, "out",
                              (dev_layout_t){.rank = 2, .shape = {args->m, args->n}}, err));
    return check_bias(op, batch_of(*b), err);
}
