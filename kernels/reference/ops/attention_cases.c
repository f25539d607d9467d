/* The examples and the conformance cases of attention. */
#include <math.h>
#include <stdlib.h>

#include "kernels/reference/ops/attention.h"

/* `rows` queries of each of `batch` sequences meet `depth` keys. `columns` is the size of a value,
 * or if it is many times 64, that of all heads. */
static void shape(dev_op_t *op, dev_example_size_t size)
{
    const bool is_wide = size.columns >= 256 && size.columns % 64 == 0;
    const int64_t heads = is_wide ? size.columns / 64 : 2, value_size = is_wide ? 64 : size.columns;
    const int64_t share = heads % 4 == 0 ? 4 : heads % 3 == 0 ? 3 : heads % 2 == 0 ? 2 : 1;
    const int64_t key_size = is_wide ? 64 : size.columns / 2 + 3;
    const int64_t sequences = DEV_MAX(size.batch, 1);
    const bool paged = op->operands[DEV_ATTENTION_PAGES].layout.dtype;
    const int64_t page = !paged ? size.depth : is_wide ? 64 : 7;
    const int64_t table = paged ? dev_divide_up(size.depth, page) : 1;
    const int64_t pages = sequences * table + paged, tokens = sequences * size.rows;
    dev_layout_t shapes[DEV_MAX_OPERANDS] = {
        [DEV_ATTENTION_Q] = {0, 4, {sequences, size.rows, heads, key_size}},
        [DEV_ATTENTION_K] = {0, 4, {pages, page, heads / share, key_size}},
        [DEV_ATTENTION_V] = {0, 4, {pages, page, heads / share, value_size}},
        [DEV_ATTENTION_MASK] = {0, 4, {sequences, heads, size.rows, table * page}},
        [DEV_ATTENTION_SINKS] = {0, 1, {heads}},
        [DEV_ATTENTION_COUNTS] = {0, 1, {sequences}},
        [DEV_ATTENTION_LENGTHS] = {0, 1, {sequences}},
        [DEV_ATTENTION_PAGES] = {0, 2, {sequences, table}},
    };
    if (op->operands[DEV_ATTENTION_COUNTS].layout.dtype) {
        shapes[DEV_ATTENTION_Q] = (dev_layout_t){0, 3, {tokens, heads, key_size}};
        shapes[DEV_ATTENTION_MASK] = (dev_layout_t){0, 3, {heads, tokens, table * page}};
    }
    for (unsigned i = DEV_ATTENTION_Q; i <= DEV_ATTENTION_WRITTEN; i++)
        if (op->operands[i].layout.dtype)
            op->operands[i].layout = dev_layout_as(op->operands[i].layout.dtype, &shapes[i]);
}

/* Lengths that were drawn as a shuffle of the sequences' numbers would leave next to no work. */
static void lengthen(const dev_attention_t *a, int32_t *lengths)
{
    int64_t longest = 0;
    for (int64_t b = 0; b < a->sequences; b++)
        longest = DEV_MAX(longest, lengths[b]);
    for (int64_t b = 0; b < a->sequences && longest == a->sequences - 1; b++)
        lengths[b] = (int32_t)a->room - lengths[b];
}

/* Puts a NaN in each key and value that is outside the range of every sequence. */
static void draw(const dev_op_t *op, dev_random_t *random)
{
    const dev_attention_t a = dev_attention_of(op);
    const dev_operand_t *k = &op->operands[DEV_ATTENTION_K], *v = &op->operands[DEV_ATTENTION_V];
    const int64_t heads = dev_layout_rows(&k->layout);
    dev_error_t ignored;
    if (a.lengths && dev_op_check_values(op, &ignored) == DEV_OK)
        lengthen(&a, op->operands[DEV_ATTENTION_LENGTHS].data);
    if (!a.lengths || !a.value_size || !a.key_size || heads > (int64_t)dev_operand_bytes(k) ||
        dev_op_check_values(op, &ignored) != DEV_OK)
        return;
    bool *used = calloc(heads / a.groups + 1, sizeof *used);
    for (int64_t b = 0; used && b < a.sequences; b++) {
        const dev_sequence_t sequence = dev_attention_sequence(&a, b);
        const dev_key_range_t keys = dev_attention_keys(&a, sequence, 0, sequence.queries);
        for (int64_t key = keys.first; key < keys.end && sequence.queries; key++)
            used[dev_attention_slot(&a, b, key)] = true;
    }
    for (int64_t row = 0; used && row < heads; row++) {
        if (used[row / a.groups])
            continue;
        dev_operand_set(k, row, dev_random_below(random, a.key_size), NAN);
        dev_operand_set(v, row, dev_random_below(random, a.value_size), NAN);
    }
    free(used);
}

/* Of the many variants with optional operands, cases go to three kinds. */
enum {
    MASKED = DEV_VARY_OPTIONAL,                       /* a mask alone */
    ONE_TABLE = DEV_VARY_OPTIONAL | DEV_VARY_INDICES, /* counts, lengths or pages alone */
    SERVED = DEV_VARY_OPTIONAL | DEV_VARY_PARAMS,     /* causal, with all but a mask */
};

static unsigned unusual(const dev_op_t *variant)
{
    const unsigned types = variant->out.layout.dtype != DEV_BF16 ? DEV_VARY_TYPES : 0;
    const bool causal = variant->params[DEV_ATTENTION_CAUSAL].integer;
    const bool masked = variant->operands[DEV_ATTENTION_MASK].layout.dtype;
    unsigned others = 0;
    for (unsigned i = DEV_ATTENTION_SINKS; i <= DEV_ATTENTION_WRITTEN; i++)
        others += variant->operands[i].layout.dtype != 0;
    if (!others && !(masked && causal))
        return types | (causal ? DEV_VARY_PARAMS : 0);
    if (!masked && causal && others == DEV_ATTENTION_WRITTEN - DEV_ATTENTION_MASK)
        return types | SERVED;
    if (!masked && !causal && others == 1 && dev_op_bounded(variant))
        return types | ONE_TABLE;
    return DEV_VARY_OUT;
}

static void narrow_window(dev_op_t *op)
{
    op->params[DEV_ATTENTION_WINDOW].integer = 21;
}

static void wide_window(dev_op_t *op)
{
    op->params[DEV_ATTENTION_WINDOW].integer = 530;
}

/* One row of it for each sequence, as for padding. */
static void mask_keys(dev_op_t *op)
{
    int64_t *shape = op->operands[DEV_ATTENTION_MASK].layout.shape;
    shape[1] = shape[2] = 1;
}

/* Each operand is stored as in PyTorch, head by head. */
static void heads_first(dev_op_t *op)
{
    dev_error_t impossible;
    for (unsigned i = 0; i <= DEV_ATTENTION_V; i++) {
        const int64_t *shape = op->operands[i].layout.shape, head = shape[1] * shape[3];
        dev_operand_set_strides(&op->operands[i], (int64_t[]){head * shape[2], shape[3], head, 1},
                                &impossible);
    }
}

/* As in DeepSeek's decoding: all heads share keys of 576 and values of 512. */
static void latent_heads(dev_op_t *op)
{
    for (unsigned i = 0; i <= DEV_ATTENTION_V; i++) {
        int64_t *shape = op->operands[i].layout.shape;
        shape[2] = i <= DEV_ATTENTION_Q ? 20 : 1;
        shape[3] = i == DEV_ATTENTION_Q || i == DEV_ATTENTION_K ? 576 : 512;
    }
}

#define CAUSAL   DEV_VARY_PARAMS
#define ANY_TYPE .varies = DEV_VARY_TYPES
#define CAPPED   .reals = {[DEV_ATTENTION_SCALE] = 0.75, [DEV_ATTENTION_SOFT_CAP] = 5}

static const dev_form_t forms[] = {
    {"token", 1, 576, 150, ANY_TYPE, .needs = CAUSAL},
    {"tokens", 5, 37, 200, 2, ANY_TYPE, .needs = CAUSAL},
    {"long_token", 1, 256, 700, ANY_TYPE},
    {"prompt", 140, 24, 140, ANY_TYPE, .needs = CAUSAL},
    {"long_chunk", 11, 16, 600, .needs = CAUSAL},
    {"more_queries_than_keys", 30, 16, 9, .needs = CAUSAL},
    {"window", 90, 16, 190, .needs = CAUSAL, .reshape = narrow_window},
    {"soft_cap", 13, 19, 40, ANY_TYPE, CAPPED},
    {"negative_scale", 3, 19, 40, .reals = {[DEV_ATTENTION_SCALE] = -0.5}},
    {"heads_first", 9, 256, 20, 2, .varies = CAUSAL, .reshape = heads_first},
    {"latent", 1, 8, 30, .reshape = latent_heads},
    {"large_scores", 13, 19, 140, ANY_TYPE, .values = DEV_VALUES_WIDE},
    {"subnormal", 13, 19, 40, ANY_TYPE, .values = DEV_VALUES_SUBNORMAL},
    {"limits", 13, 6, 9, ANY_TYPE, .values = DEV_VALUES_LIMITS},
    {"hidden_non_finite", 12, 19, 8, .needs = CAUSAL, .values = DEV_VALUES_NON_FINITE},
    {"token", 2, 19, 150, 2, .needs = MASKED},
    {"padding", 13, 19, 150, 2, .needs = MASKED, .reshape = mask_keys},
    {"strided", 13, 19, 35, 2, true, .needs = MASKED},
    {"non_finite", 12, 19, 8, .needs = MASKED, .values = DEV_VALUES_NON_FINITE},
    {"token_non_finite", 8, 19, 8, .needs = MASKED, .values = DEV_VALUES_NON_FINITE},
    {"batch", 9, 19, 90, 5, ANY_TYPE, .needs = SERVED},
    {"many", 1, 8, 20, 70, .needs = SERVED},
    {"window", 7, 19, 90, 5, .needs = SERVED, CAPPED, .reshape = narrow_window},
    {"long_window", 3, 16, 800, 4, .needs = SERVED, .reshape = wide_window},
    {"strided", 9, 19, 40, 4, true, .needs = SERVED},
    {"all_zero", 9, 19, 40, 4, .needs = SERVED, .indices = DEV_INDICES_ZEROS},
    {"uneven", 9, 19, 40, 4, .needs = ONE_TABLE},
    {"negative", 9, 19, 40, 4, .needs = ONE_TABLE, .indices = DEV_INDICES_NEGATIVE},
    {"past_end", 9, 19, 40, 4, .needs = ONE_TABLE, .indices = DEV_INDICES_PAST_END},
    {"huge", 9, 19, 40, 4, .needs = ONE_TABLE, .indices = DEV_INDICES_HUGE},
};

const dev_reference_t dev_reference_attention = {.expect = dev_attention_expect,
                                                 .shape = shape,
                                                 .draw = draw,
                                                 DEV_FORMS(forms),
                                                 .unusual = unusual};
