/* Two ops for the tests alone, with codes above 64: an update, and one with two outputs. */
#include "kernels/cpu/row.h"
#include "kernels/reference/reference.h"

#define MORE_OPS(X) X(STORE, 110, store) X(MOMENTS, 111, moments)
enum { MORE_OPS(DEV_OP_CONSTANT) };

#define F32   DEV_TYPE(DEV_F32)
#define INT32 DEV_TYPE(DEV_INT32)

/* ---- store ---- */

enum { STORE_ROWS = 1, STORE_INDICES, STORE_CACHE };

static dev_status_t infer_store(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *cache = &op->operands[STORE_CACHE].layout;
    const dev_layout_t *indices = &op->operands[STORE_INDICES].layout;
    DEV_TRY(dev_require_rank(cache, "cache", 2, err));
    DEV_TRY(dev_require_rank(indices, "indices", 1, err));
    *out = (dev_layout_t){.dtype = DEV_INT32};
    return dev_require_shape(&op->operands[STORE_ROWS].layout, "rows",
                             &(dev_layout_t){0, 2, {indices->shape[0], cache->shape[1]}}, err);
}

static const dev_op_def_t dev_op_store = {
    (dev_opcode_t)STORE,
    "store",
    "cache[indices[i]] = rows[i], and out = how many",
    DEV_OPERANDS({"out", DEV_OUTPUT(INT32)}, {"rows", DEV_INPUT(F32)},
                 {"indices", DEV_BOUNDED(DEV_ROLE_INDICES, STORE_CACHE, 0)},
                 {"cache", DEV_UPDATE(F32)}),
    DEV_PARAMS({"fail", DEV_PARAM_INTEGER, .most = 1}),
    .infer = infer_store,
};

static void store(const dev_op_t *op)
{
    const dev_operand_t *indices = &op->operands[STORE_INDICES];
    for (int64_t i = 0; i < indices->layout.shape[0]; i++)
        dev_operand_copy_row(&op->operands[STORE_ROWS], i, &op->operands[STORE_CACHE],
                             dev_index_at(indices, i));
    dev_operand_set(&op->out, 0, 0, (double)indices->layout.shape[0]);
}

static void shape_store(dev_op_t *op, dev_example_size_t size)
{
    dev_layout_t *indices = &op->operands[STORE_INDICES].layout;
    dev_shape_matrices(&op->operands[STORE_ROWS], 0, size.rows, size.columns);
    dev_shape_matrices(&op->operands[STORE_CACHE], 0, size.depth + 1, size.columns);
    *indices = (dev_layout_t){indices->dtype, 1, {size.rows}};
}

static const char *run_store(dev_cpu_t *cpu, const dev_op_t *op)
{
    (void)cpu;
    store(op);
    return op->params[0].integer ? NULL : "store";
}

static const dev_reference_t dev_reference_store = {.write = store, .shape = shape_store};
static const dev_cpu_row_t dev_cpu_store = {.run = run_store};

/* ---- moments ---- */

enum { MOMENTS_IN = 1, MOMENTS_AFTER, MOMENTS_SQUARES };

static dev_status_t infer_moments(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *in = &op->operands[MOMENTS_IN].layout;
    DEV_TRY(dev_require_rank(in, "in", 2, err));
    out[0] = out[MOMENTS_SQUARES] = (dev_layout_t){DEV_F32, 2, {in->shape[0], 1}};
    return DEV_OK;
}

static const dev_op_def_t dev_op_moments = {
    (dev_opcode_t)MOMENTS,
    "moments",
    "the sum of each row of in, and of its squares",
    DEV_OPERANDS({"out", DEV_OUTPUT(F32)}, {"in", DEV_INPUT(F32)},
                 {"after", DEV_INPUT(INT32), .optional = true},
                 {"squares", DEV_OUTPUT(F32), .optional = true}),
    .infer = infer_moments,
};

static dev_status_t expect_moments(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    const dev_operand_t *in = &op->operands[MOMENTS_IN];
    (void)err;
    for (int64_t row = 0; row < in->layout.shape[0]; row++) {
        dev_sum_t sum = {0}, squares = {0};
        for (int64_t i = 0; i < in->layout.shape[1]; i++) {
            double value = dev_operand_get(in, row, i);
            dev_sum_add(&sum, value);
            dev_sum_add(&squares, value * value);
        }
        dev_expect(judge, 0, row, 0, dev_expect_sum(sum, 0));
        if (op->operands[MOMENTS_SQUARES].layout.dtype)
            dev_expect(judge, MOMENTS_SQUARES, row, 0, dev_expect_sum(squares, 0));
    }
    return DEV_OK;
}

static void shape_moments(dev_op_t *op, dev_example_size_t size)
{
    dev_shape_matrices(&op->operands[MOMENTS_IN], 0, size.rows, size.depth);
}

static const char *run_moments(dev_cpu_t *cpu, const dev_op_t *op)
{
    const dev_operand_t *in = &op->operands[MOMENTS_IN];
    float *sums = op->out.data, *squares = op->operands[MOMENTS_SQUARES].data;
    (void)cpu;
    for (int64_t row = 0; row < in->layout.shape[0]; row++) {
        float square = sums[row] = 0;
        for (int64_t i = 0; i < in->layout.shape[1]; i++) {
            float value = (float)dev_operand_get(in, row, i);
            sums[row] += value;
            square += value * value;
        }
        if (squares)
            squares[row] = square;
    }
    return "moments";
}

static const dev_reference_t dev_reference_moments = {.expect = expect_moments,
                                                      .shape = shape_moments};
static const dev_cpu_row_t dev_cpu_moments = {.run = run_moments};

#define ALL_OPS(X) DEV_OPS(X) MORE_OPS(X)
const dev_op_def_t *const dev_op_list[DEV_MAX_OPS] = {ALL_OPS(DEV_OP_ENTRY)};
const dev_reference_t *const dev_reference_list[DEV_MAX_OPS] = {ALL_OPS(DEV_REFERENCE_ENTRY)};
const dev_cpu_row_t *const dev_cpu_list[DEV_MAX_OPS] = {ALL_OPS(DEV_CPU_ENTRY)};
