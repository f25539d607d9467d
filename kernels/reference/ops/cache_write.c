#include <math.h>

#include "kernels/reference/reference.h"
#include "proto/ops/defs/attention.h"

static bool is_same(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

/* A token with the same slot as `token`, whose element is `found`; if there is none, `token`. */
static int64_t find_writer(const dev_operand_t *in, const dev_operand_t *slots, int64_t token,
                           int64_t head, int64_t column, double found)
{
    const int64_t tokens = in->layout.shape[0], heads = in->layout.shape[1];
    for (int64_t step = 0; step < tokens; step++) {
        int64_t other = (token + step) % tokens;
        if (dev_index_at(slots, other) == dev_index_at(slots, token) &&
            is_same(found, dev_operand_get(in, other * heads + head, column)))
            return other;
    }
    return token;
}

/* Where tokens share a slot, each element may come from any of them. */
static void expect_head(const dev_op_t *op, dev_judge_t *judge, unsigned from, unsigned to,
                        int64_t token, int64_t head)
{
    const dev_operand_t *in = &op->operands[from], *slots = &op->operands[DEV_CACHE_SLOTS];
    const int64_t heads = in->layout.shape[1], row = dev_index_at(slots, token) * heads + head;
    for (int64_t i = 0; i < in->layout.shape[2]; i++) {
        if (!judge->computes && judge->ratio <= 1) /* else the verdict is in */
            token = find_writer(in, slots, token, head, i, dev_judge_found(judge, to, row, i));
        dev_expect(judge, to, row, i,
                   (dev_expected_t){.value = dev_operand_get(in, token * heads + head, i)});
    }
}

static dev_status_t expect(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    const dev_layout_t *k = &op->operands[DEV_CACHE_K].layout;
    const bool is_empty = !k->shape[2] && !op->operands[DEV_CACHE_V].layout.shape[2];
    (void)err;
    for (int64_t token = 0; token < k->shape[0] && !is_empty; token++)
        for (int64_t head = 0; head < k->shape[1]; head++) {
            expect_head(op, judge, DEV_CACHE_K, DEV_CACHE_K_CACHE, token, head);
            expect_head(op, judge, DEV_CACHE_V, DEV_CACHE_V_CACHE, token, head);
        }
    dev_expect_integer(judge, 0, 0, 0, k->shape[0]);
    return DEV_OK;
}

/* `rows` tokens of `batch` heads of `columns`, into pages of `depth` with some to spare. */
static void shape(dev_op_t *op, dev_example_size_t size)
{
    const dev_dtype_t dtype = op->operands[DEV_CACHE_K].layout.dtype;
    const int64_t heads = DEV_MAX(size.batch, 1), page = DEV_MAX(size.depth, 1);
    const int64_t pages = size.rows / page + 2, value_size = size.columns - size.columns % 2;
    dev_layout_t *slots = &op->operands[DEV_CACHE_SLOTS].layout;
    *slots = (dev_layout_t){slots->dtype, 1, {size.rows}};
    op->operands[DEV_CACHE_K].layout = (dev_layout_t){dtype, 3, {size.rows, heads, size.columns}};
    op->operands[DEV_CACHE_V].layout = (dev_layout_t){dtype, 3, {size.rows, heads, value_size}};
    op->operands[DEV_CACHE_K_CACHE].layout =
        (dev_layout_t){dtype, 4, {pages, page, heads, size.columns}};
    op->operands[DEV_CACHE_V_CACHE].layout =
        (dev_layout_t){dtype, 4, {pages, page, heads, value_size}};
}

static const dev_form_t forms[] = {
    {"token", 1, 64, 16, 3, .varies = DEV_VARY_TYPES},
    {"prompt", 300, 128, 16, 4, .indices = DEV_INDICES_SPREAD},
    {"shared_slots", 300, 128, 1, 4, .indices = DEV_INDICES_UNEVEN},
};

const dev_reference_t dev_reference_cache_write = {
    .expect = expect, .shape = shape, DEV_FORMS(forms)};
