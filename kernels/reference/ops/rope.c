#include "kernels/reference/reference.h"
#include "proto/ops/defs/layers.h"

static dev_expected_t dot(double a, double b, double c, double d)
{
    dev_sum_t sum = {0};
    dev_sum_add(&sum, a * b);
    dev_sum_add(&sum, c * d);
    return dev_expect_sum(sum, 0);
}

/* It reads both elements of a pair before it gives either, as `out` may be `in`. */
static void expect_head(const dev_op_t *op, int64_t head, dev_judge_t *judge)
{
    const dev_operand_t *in = &op->operands[DEV_ROPE_IN];
    const int64_t pairs = dev_layout_columns(&op->operands[DEV_ROPE_COS].layout);
    const int64_t row = dev_rope_table_row(op, head / in->layout.shape[in->layout.rank - 2]);
    const bool interleaved = op->params[DEV_ROPE_PAIRING].integer == DEV_PAIR_INTERLEAVED;
    for (int64_t i = 0; i < pairs; i++) {
        const int64_t first = interleaved ? 2 * i : i, second = first + (interleaved ? 1 : pairs);
        const double x = dev_operand_get(in, head, first), y = dev_operand_get(in, head, second);
        const double cosine = dev_operand_get(&op->operands[DEV_ROPE_COS], row, i);
        const double sine = dev_operand_get(&op->operands[DEV_ROPE_SIN], row, i);
        dev_expect(judge, 0, head, first, dot(x, cosine, -y, sine));
        dev_expect(judge, 0, head, second, dot(y, cosine, x, sine));
    }
    for (int64_t i = 2 * pairs; i < dev_layout_columns(&in->layout); i++)
        dev_expect(judge, 0, head, i, (dev_expected_t){.value = dev_operand_get(in, head, i)});
}

static dev_status_t expect(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    (void)err;
    for (int64_t head = 0; head < dev_layout_rows(&op->out.layout); head++)
        expect_head(op, head, judge);
    return DEV_OK;
}

/* ---- Examples ---- */

#define HEADS 3

/* A row is a token, and the columns are a head's; `depth` is the most pairs that turn. The entries
 * of a batch share their positions or their tables. */
static void shape(dev_op_t *op, dev_example_size_t size)
{
    dev_layout_t *in = &op->operands[DEV_ROPE_IN].layout;
    dev_layout_t *positions = &op->operands[DEV_ROPE_POSITIONS].layout;
    const int64_t pairs = DEV_MIN(size.columns / 2, size.depth);
    *in = size.batch ? (dev_layout_t){in->dtype, 4, {size.batch, size.rows, HEADS, size.columns}}
                     : (dev_layout_t){in->dtype, 3, {size.rows, HEADS, size.columns}};
    if (positions->dtype)
        *positions = (dev_layout_t){positions->dtype, 1, {size.rows}};
    for (unsigned i = DEV_ROPE_COS; i <= DEV_ROPE_SIN; i++)
        dev_shape_matrices(&op->operands[i], 0, size.rows + (positions->dtype ? 5 : 0), pairs);
}

static void position_each_token(dev_op_t *op)
{
    dev_layout_t *positions = &op->operands[DEV_ROPE_POSITIONS].layout;
    *positions = dev_layout_as(positions->dtype, &op->out.layout);
    positions->rank -= 2;
}

/* As with q[B, H, T, D] seen as [B, T, H, D]: each head's tokens follow each other. */
static void store_by_head(dev_op_t *op)
{
    dev_operand_t *in = &op->operands[DEV_ROPE_IN];
    const int64_t tokens = in->layout.shape[0], size = in->layout.shape[2];
    dev_error_t impossible;
    dev_operand_set_strides(in, (const int64_t[]){size, tokens * size, 1}, &impossible);
}

/* Models turn bf16 by tables of f32. */
static unsigned unusual(const dev_op_t *variant)
{
    const dev_dtype_t in = variant->operands[DEV_ROPE_IN].layout.dtype;
    const dev_dtype_t cos = variant->operands[DEV_ROPE_COS].layout.dtype;
    return (in == DEV_BF16 && cos == DEV_F32 ? 0 : DEV_VARY_TYPES) |
           (variant->params[DEV_ROPE_PAIRING].integer ? DEV_VARY_PARAMS : 0);
}

#define POSITIONS       .needs = DEV_VARY_OPTIONAL
#define INT64_POSITIONS .needs = (DEV_VARY_OPTIONAL | DEV_VARY_INDICES)

static const dev_form_t forms[] = {
    {"whole", 5, 128, 64, .varies = DEV_VARY_TYPES | DEV_VARY_PARAMS},
    {"ragged", 5, 150, 75, .varies = DEV_VARY_TYPES, .needs = DEV_VARY_PARAMS},
    {"long", 1, 8330, 4163, .varies = DEV_VARY_PARAMS},
    {"limits", 10, 38, 19, .varies = DEV_VARY_PARAMS, .values = DEV_VALUES_LIMITS},
    {"by_head", 5, 80, 16, .varies = DEV_VARY_PARAMS, .reshape = store_by_head},
    {"tasks", 401, 64, 32, POSITIONS, .varies = DEV_VARY_PARAMS},
    {"shared", 5, 64, 32, 3, POSITIONS, .varies = DEV_VARY_INDICES},
    {"each_token", 5, 64, 32, 3, POSITIONS, .reshape = position_each_token},
    {"strided", 5, 80, 20, 2, true, POSITIONS, .setup = DEV_SETUP_IN_PLACE},
    {"negative", 21, 16, 8, POSITIONS, .indices = DEV_INDICES_NEGATIVE},
    {"past_end", 21, 16, 8, POSITIONS, .indices = DEV_INDICES_PAST_END},
    {"huge", 21, 16, 8, POSITIONS, .varies = DEV_VARY_INDICES, .indices = DEV_INDICES_HUGE},
    {"wrapping", 21, 16, 8, INT64_POSITIONS, .indices = DEV_INDICES_WRAPPING},
};

const dev_reference_t dev_reference_rope = {
    .expect = expect, .shape = shape, DEV_FORMS(forms), .unusual = unusual};
