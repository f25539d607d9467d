#include "kernels/cpu/matmul/batch.h"

#include "kernels/formats.h"

/* The bytes from one row to the next, as the op's arguments count rows. */
static int64_t row_stride(const dev_operand_t *operand)
{
    const dev_layout_t *layout = &operand->layout;
    int64_t stride = dev_layout_columns(layout);
    if (operand->strided)
        stride = layout->shape[layout->rank - 2] > 1
                     ? operand->strides[layout->rank - 2]
                     : dev_operand_outer_stride(operand, layout->rank - 2);
    return (int64_t)dev_row_bytes(layout->dtype, stride);
}

/* And from one entry to the next, given what that is for a dense operand. */
static int64_t entry_stride(const dev_operand_t *operand, int64_t dense)
{
    if (!operand->strided)
        return dense;
    int64_t stride = dev_operand_outer_stride(operand, operand->layout.rank - 2);
    return (int64_t)dev_row_bytes(operand->layout.dtype, stride);
}

static dev_gemm_side_t side_of(const dev_operand_t *operand, bool k_first, int64_t k,
                               _Atomic uint32_t *least)
{
    dev_dtype_t dtype = operand->layout.dtype;
    atomic_store_explicit(least, DEV_F32_INF, memory_order_relaxed);
    dev_gemm_side_t side = {.dtype = dtype,
                            .k_first = k_first,
                            .data = operand->data,
                            .stride = row_stride(operand),
                            .least = least};
    if (dev_dtype_is_quantized(dtype)) {
        side.quantization = dev_dtype_quantization(dtype);
        side.unscaled = !side.quantization.group;
        side.scales = operand->scales;
        side.scales_end = side.scales + dev_layout_scale_bytes(&operand->layout);
        side.scale_stride = (int64_t)dev_row_scale_bytes(dtype, k);
        side.zeros_offset = (int64_t)dev_row_zeros_offset(dtype, k);
    }
    return side;
}

/* A single dense row is also a column. Kernels gain from the longer run of neighbours. */
static void choose_longer_runs(dev_gemm_side_t *side, int64_t lines, int64_t k)
{
    if (!side->scales && side->stride == (int64_t)dev_row_bytes(side->dtype, 1) &&
        (side->k_first ? lines : k) == 1)
        side->k_first = lines > k;
}

void dev_gemm_batch_describe(const dev_op_t *op, dev_gemm_batch_t *out_batch)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    const dev_operand_t *a = &op->in[DEV_IN_A], *b = &op->in[DEV_IN_B],
                        *bias = &op->in[DEV_IN_BIAS];
    const int64_t m = args->m, n = args->n, k = args->k;
    dev_gemm_t *gemm = &out_batch->first;
    *gemm = (dev_gemm_t){
        .a = side_of(a, args->transpose_a, k, &out_batch->least_a),
        .b = side_of(b, !args->transpose_b, k, &out_batch->least_b),
        .m = m,
        .n = n,
        .k = k,
        .kind = DEV_WORD_F32,
        .out_dtype = op->out.layout.dtype,
        .bias_dtype = bias->layout.dtype,
        .out = op->out.data,
        .out_stride = row_stride(&op->out),
        .bias = bias->layout.dtype ? bias->data : NULL,
    };

    const int64_t a_rows = !args->batched_a ? 0 : gemm->a.k_first ? k : m;
    const int64_t b_rows = !args->batched_b ? 0 : gemm->b.k_first ? k : n;
    out_batch->entry_bytes.a = entry_stride(a, a_rows * gemm->a.stride);
    out_batch->entry_bytes.a_scales = a_rows * gemm->a.scale_stride;
    out_batch->entry_bytes.b = entry_stride(b, b_rows * gemm->b.stride);
    out_batch->entry_bytes.b_scales =
        gemm->b.scales ? (int64_t)dev_layout_scales_offset(&b->layout, b_rows) : 0;
    out_batch->entry_bytes.bias =
        args->batched_bias ? (int64_t)dev_row_bytes(gemm->bias_dtype, n) : 0;
    out_batch->entry_bytes.out = args->grouped ? 0 : entry_stride(&op->out, m * gemm->out_stride);
    choose_longer_runs(&gemm->a, m, k);
    choose_longer_runs(&gemm->b, n, k);
}

void dev_gemm_batch_transpose(dev_gemm_batch_t *batch)
{
    const dev_gemm_t was = batch->first;
    const int64_t a_bytes = batch->entry_bytes.a;
    batch->first.a = was.b;
    batch->first.b = was.a;
    batch->first.m = was.n;
    batch->first.n = was.m;
    batch->first.transposed_out = true;
    batch->entry_bytes.a = batch->entry_bytes.b;
    batch->entry_bytes.b = a_bytes;
}

static void advance(dev_gemm_side_t *side, int64_t data_bytes, int64_t scale_bytes)
{
    side->data += data_bytes;
    if (side->scales)
        side->scales += scale_bytes;
}

/* Of a type whose elements are whole bytes. */
static int64_t bytes(dev_dtype_t dtype, int64_t elements)
{
    return dev_dtype_bits(dtype) / 8 * elements;
}

void dev_gemm_batch_entry(const dev_gemm_batch_t *batch, int64_t entry, int64_t row, int64_t rows,
                          dev_gemm_t *out_gemm)
{
    *out_gemm = batch->first;
    dev_gemm_side_t *a = &out_gemm->a;
    advance(a, entry * batch->entry_bytes.a + row * (a->k_first ? bytes(a->dtype, 1) : a->stride),
            entry * batch->entry_bytes.a_scales + row * a->scale_stride);
    advance(&out_gemm->b, entry * batch->entry_bytes.b, entry * batch->entry_bytes.b_scales);
    const int64_t out_column = out_gemm->transposed_out ? row : 0;
    if (out_gemm->bias)
        out_gemm->bias += entry * batch->entry_bytes.bias + bytes(out_gemm->bias_dtype, out_column);
    out_gemm->out += entry * batch->entry_bytes.out + (row - out_column) * out_gemm->out_stride +
                     bytes(out_gemm->out_dtype, out_column);
    out_gemm->m = rows;
}

void dev_gemm_narrow(dev_gemm_t *gemm, int64_t first, int64_t count)
{
    gemm->a.data += first * (gemm->a.k_first ? gemm->a.stride : bytes(gemm->a.dtype, 1));
    gemm->b.data += first * (gemm->b.k_first ? gemm->b.stride : bytes(gemm->b.dtype, 1));
    gemm->k = DEV_MIN(count, gemm->k - first);
}
