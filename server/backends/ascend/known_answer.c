#include "server/backends/ascend/known_answer.h"

#include <math.h>
#include <string.h>

#include "kernels/reference/host.h"
#include "kernels/reference/verify.h"
#include "server/backends/ascend/memory.h"

/* K has an odd number of MX blocks, and is short enough for a 16-bit sum to fail. */
enum { ENTRIES = 3, M = 18, N = 24, K = 96, COLUMNS = 128, TERMS = 2 };
enum { OUT = DEV_MAX_INPUTS, OPERANDS };

#define LAYOUT(dtype, ...) ((dev_layout_t){dtype, (uint32_t)SHAPE(__VA_ARGS__).rank, {__VA_ARGS__}})

static bool is_matmul(const dev_op_t *op)
{
    return op->code == DEV_OP_MATMUL || op->code == DEV_OP_GROUPED_MATMUL;
}

static dev_operand_t *operand_of(dev_op_t *op, int i)
{
    return i == OUT ? &op->out : &op->in[i];
}

uint64_t route_trial_key(const dev_op_t *op)
{
    uint64_t key = (uint64_t)op->code << 4 | op->out.layout.dtype;
    for (int i = 0; i <= DEV_IN_COUNTS; i++)
        key = key << 4 | op->in[i].layout.dtype;
    const dev_op_def_t *def = dev_op_def(op->code);
    for (unsigned i = 0; i < def->param_count && def->params[i].kind != DEV_PARAM_REAL; i++)
        key = key << 4 | (uint64_t)op->params[i].integer;
    const dev_matmul_args_t *args = &op->args.matmul;
    if (is_matmul(op))
        key |= (uint64_t)(args->batched_a << 2 | args->batched_b << 1 | args->batched_bias) << 60;
    return key;
}

/* ---- The sample ------------------------------------------------------------------------------ */

static void set_matrix(dev_operand_t *operand, bool batched, int64_t rows, int64_t columns)
{
    dev_dtype_t dtype = operand->layout.dtype;
    operand->layout =
        batched ? LAYOUT(dtype, ENTRIES, rows, columns) : LAYOUT(dtype, rows, columns);
}

static void set_vector(dev_operand_t *operand, int64_t size)
{
    operand->layout = LAYOUT(operand->layout.dtype, size);
}

static void shrink_matmul(dev_op_t *op)
{
    dev_matmul_args_t args = op->args.matmul;
    int64_t k = args.k ? K : 0;
    set_matrix(&op->in[DEV_IN_A], args.batched_a, args.transpose_a ? k : M,
               args.transpose_a ? M : k);
    set_matrix(&op->in[DEV_IN_B], args.batched_b, args.transpose_b ? N : k,
               args.transpose_b ? k : N);
    set_matrix(&op->out, op->code == DEV_OP_MATMUL && (args.batched_a || args.batched_b), M, N);
    set_vector(&op->in[DEV_IN_COUNTS], ENTRIES);
    if (args.batched_bias)
        set_matrix(&op->in[DEV_IN_BIAS], false, ENTRIES, N);
    else
        set_vector(&op->in[DEV_IN_BIAS], N);
}

static void shrink_rows(dev_op_t *op)
{
    bool gated = op->code == DEV_OP_ACTIVATE && op->args.activate.gate != DEV_GATE_NONE;
    set_matrix(&op->in[DEV_IN_SOURCE], false, M, gated ? 2 * COLUMNS : COLUMNS);
    set_matrix(&op->out, false, M, COLUMNS);
    set_matrix(&op->in[DEV_IN_WEIGHTS], false, M, TERMS);
    if (op->code == DEV_OP_SUM_ROWS)
        set_matrix(&op->in[DEV_IN_INDICES], false, M, TERMS);
    else
        set_vector(&op->in[DEV_IN_INDICES], M);

    /* An activation has one route, which an f32 result a few bits off is no reason to refuse. */
    if (op->code == DEV_OP_ACTIVATE && op->out.layout.dtype == DEV_F32)
        op->out.layout.dtype = DEV_BF16;
}

/* The cases that libraries treat differently. */
static void plant_edges(const dev_op_t *op, bool has_fallback)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    if (op->code == DEV_OP_QUANTIZE && !op->args.quantize.per_tensor) {
        for (int64_t column = 0; column < COLUMNS; column++) {
            dev_operand_set(in, 0, column, column % 2 ? -0.0 : 0.0);
            if (has_fallback)
                dev_operand_set(in, 1, column, 0x1p-24 * (double)(column - 40));
        }
        dev_operand_set(in, 2, 3, NAN);
        dev_operand_set(in, 3, 40, -INFINITY);
    } else if (op->code == DEV_OP_DEQUANTIZE && dev_dtype_is_mx(in->layout.dtype)) {
        static const uint8_t scales[] = {DEV_E8M0_NAN, 254, 0, 3, 110};
        memcpy(in->scales, scales, has_fallback ? sizeof scales : 2);
    }
}

static void set_values(const dev_op_t *op, bool has_fallback)
{
    static const int counts[ENTRIES] = {5, 0, M - 7};
    dev_random_t random = {op->code};
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        if (op->in[i].layout.dtype)
            dev_operand_randomize(&op->in[i], &random);
    dev_operand_randomize(&op->out, &random); /* so that what is left unwritten shows */
    plant_edges(op, has_fallback);

    for (int group = 0; op->code == DEV_OP_GROUPED_MATMUL && group < ENTRIES; group++)
        dev_operand_set(&op->in[DEV_IN_COUNTS], 0, group, counts[group]);
    const dev_operand_t *indices = &op->in[DEV_IN_INDICES];
    if (op->code == DEV_OP_GATHER_ROWS || op->code == DEV_OP_SUM_ROWS)
        for (int64_t i = 0; i < dev_layout_elements(&indices->layout); i++)
            dev_operand_set(indices, 0, i, (double)dev_random_below(&random, M));
}

static dev_status_t make_sample(dev_op_t *op, bool has_fallback, dev_error_t *err)
{
    if (is_matmul(op))
        shrink_matmul(op);
    else
        shrink_rows(op);
    DEV_TRY(dev_op_check(op, err));
    for (int i = 0; i < OPERANDS; i++) {
        dev_operand_t *operand = operand_of(op, i);
        dev_layout_t layout = operand->layout;
        if (layout.dtype)
            DEV_TRY(dev_operand_alloc(&layout, operand, err));
    }
    set_values(op, has_fallback);
    return DEV_OK;
}

/* ---- The run --------------------------------------------------------------------------------- */

static size_t bytes_of(const dev_operand_t *operand)
{
    return operand->layout.dtype ? dev_layout_bytes(&operand->layout) : 0;
}

/* The sample's rows are whole multiples of the alignment, so its scales can follow them. */
static dev_status_t place(npu_t *npu, dev_operand_t *operand, dev_error_t *err)
{
    const void *host = operand->data;
    operand->data = operand->scales = NULL;
    if (bytes_of(operand) == 0)
        return DEV_OK;
    DEV_TRY(npu_alloc(npu, bytes_of(operand), &operand->data, err));
    if (dev_layout_scale_bytes(&operand->layout))
        operand->scales = (char *)operand->data + dev_layout_data_bytes(&operand->layout);
    return gpu_memory_upload(npu->tensors, operand->data, host, bytes_of(operand), err);
}

static dev_status_t compute(npu_t *npu, const route_t *route, const dev_op_t *op,
                            const dev_op_t *sample, dev_error_t *err)
{
    dev_status_t status = route_queue(npu, route, op, &sample->in[DEV_IN_COUNTS], err);
    if (status == DEV_ERR_DEVICE_LOST)
        return status;
    DEV_TRY(npu_drain(npu, err)); /* what a failed route did queue still uses the operands */
    DEV_TRY(status);
    return gpu_memory_download(npu->tensors, sample->out.data, op->out.data, bytes_of(&op->out),
                               err);
}

static dev_status_t run_on_device(npu_t *npu, const route_t *route, const dev_op_t *sample,
                                  dev_error_t *err)
{
    dev_op_t op = *sample;
    dev_status_t status = DEV_OK;
    int placed = 0;
    while (status == DEV_OK && placed < OPERANDS)
        status = place(npu, operand_of(&op, placed++), err);
    if (status == DEV_OK)
        status = compute(npu, route, &op, sample, err);
    while (placed--)
        if (operand_of(&op, placed)->data)
            npu_free(npu, operand_of(&op, placed)->data, bytes_of(operand_of(&op, placed)));
    return status;
}

dev_status_t route_trial(npu_t *npu, const route_t *route, const dev_op_t *like, bool has_fallback,
                         dev_error_t *err)
{
    dev_op_t sample = *like;
    for (int i = 0; i < OPERANDS; i++)
        operand_of(&sample, i)->data = operand_of(&sample, i)->scales = NULL;
    dev_verdict_t verdict;
    dev_status_t status = make_sample(&sample, has_fallback, err);
    if (status == DEV_OK)
        status = run_on_device(npu, route, &sample, err);
    if (status == DEV_OK)
        status = dev_verify(&sample, &verdict, err);
    if (status == DEV_OK && !verdict.passed)
        status = dev_fail(err, DEV_ERR_SYSTEM, "it failed its known-answer check: %s",
                          verdict.text.text);
    for (int i = 0; i < OPERANDS; i++)
        dev_operand_free(operand_of(&sample, i));
    return status;
}
