#include "kernels/reference/ops/ranking.h"
#include "kernels/sampling.h"

/* `ranked` and `weights` have room for a row. */
static int64_t token_of(const dev_op_t *op, int64_t row, dev_ranked_t *ranked, uint64_t *weights)
{
    const dev_operand_t *logits = &op->operands[DEV_SAMPLE_LOGITS];
    const dev_operand_t *seen = &op->operands[DEV_SAMPLE_SEEN];
    const int64_t tokens = dev_layout_columns(&logits->layout);
    const int64_t k = op->params[DEV_SAMPLE_TOP_K].integer;
    const dev_sampler_t sampler = dev_sampler((float)dev_op_value(op, DEV_SAMPLE_TEMPERATURE),
                                              (float)dev_op_value(op, DEV_SAMPLE_TOP_P),
                                              (float)dev_op_value(op, DEV_SAMPLE_PENALTY));
    for (int64_t i = 0; i < tokens; i++) {
        bool is_seen = seen->layout.dtype && dev_operand_get_integer(seen, row, i);
        float logit = (float)dev_operand_get(logits, row, i);
        ranked[i] = (dev_ranked_t){dev_sample_key(sampler, logit, is_seen), i};
    }
    dev_rank(ranked, tokens);
    const int32_t top = (int32_t)ranked[0].key;
    if (!dev_sample_is_possible(top))
        return -1;
    if (sampler.rate == 0)
        return ranked[0].index;

    const int64_t least = ranked[(k && k < tokens ? k : tokens) - 1].key;
    uint64_t total = 0, kept = 0;
    memset(weights, 0, tokens * sizeof *weights);
    for (int64_t j = 0; j < tokens && ranked[j].key >= least; j++)
        total += dev_sample_weight(sampler.rate, top, (int32_t)ranked[j].key);
    const uint64_t nucleus = sampler.has_top_p ? dev_sample_nucleus(sampler, total) : total;
    for (const dev_ranked_t *next = ranked; kept < nucleus; next++)
        kept += weights[next->index] = dev_sample_weight(sampler.rate, top, (int32_t)next->key);

    uint64_t left = dev_sample_draw(dev_index_at(&op->operands[DEV_SAMPLE_SEEDS], row), kept);
    int64_t token = 0;
    while (left >= weights[token])
        left -= weights[token++];
    return token;
}

static dev_status_t expect(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    const dev_layout_t *logits = &op->operands[DEV_SAMPLE_LOGITS].layout;
    const int64_t tokens = dev_layout_columns(logits), across = dev_layout_columns(&op->out.layout);
    dev_ranked_t *ranked = malloc(tokens * (sizeof *ranked + sizeof(uint64_t)));
    if (!ranked)
        return dev_out_of_memory(err);
    for (int64_t row = 0; row < dev_layout_rows(logits); row++)
        dev_expect_integer(judge, 0, row / across, row % across,
                           token_of(op, row, ranked, (uint64_t *)(ranked + tokens)));
    free(ranked);
    return DEV_OK;
}

/* The columns are the vocabulary, and the depth is top_k. */
static void shape(dev_op_t *op, dev_example_size_t size)
{
    dev_operand_t *logits = &op->operands[DEV_SAMPLE_LOGITS];
    dev_layout_t *seeds = &op->operands[DEV_SAMPLE_SEEDS].layout;
    dev_layout_t *seen = &op->operands[DEV_SAMPLE_SEEN].layout;
    dev_param_t *params = op->params;
    dev_shape_matrices(logits, size.batch, size.rows, DEV_MAX(size.columns, 1));
    if (seeds->dtype) {
        *seeds = dev_layout_as(seeds->dtype, &logits->layout);
        seeds->shape[--seeds->rank] = 0;
        if (params[DEV_SAMPLE_TEMPERATURE].real == 0)
            params[DEV_SAMPLE_TEMPERATURE].real = 0.8;
        if (!params[DEV_SAMPLE_TOP_K].integer)
            params[DEV_SAMPLE_TOP_K].integer = size.depth;
    }
    if (seen->dtype) {
        *seen = dev_layout_as(seen->dtype, &logits->layout);
        if (params[DEV_SAMPLE_PENALTY].real == 0)
            params[DEV_SAMPLE_PENALTY].real = 1.3;
    }
}

/* Row 3 is masked but for a few tokens, row 4 wholly, and row 5 has several of +Inf. */
static void draw(const dev_op_t *op, dev_random_t *random)
{
    const dev_operand_t *logits = &op->operands[DEV_SAMPLE_LOGITS];
    for (int64_t row = 3; row < DEV_MIN(dev_layout_rows(&logits->layout), 6); row++)
        for (int64_t i = 0; i < dev_layout_columns(&logits->layout); i++)
            if (row == 4 || (row == 5) == (dev_random_below(random, 8) == 0))
                dev_operand_set(logits, row, i, row == 5 ? INFINITY : -INFINITY);
}

static unsigned unusual(const dev_op_t *variant)
{
    return (variant->operands[DEV_SAMPLE_LOGITS].layout.dtype != DEV_BF16 ? DEV_VARY_TYPES : 0) |
           (variant->out.layout.dtype == DEV_INT64 ? DEV_VARY_OUT : 0);
}

#define DRAWN(temperature, top_p)                                                                  \
    .needs = DEV_VARY_OPTIONAL,                                                                    \
    .reals = {[DEV_SAMPLE_TEMPERATURE] = (temperature), [DEV_SAMPLE_TOP_P] = (top_p)}

static const dev_form_t forms[] = {
    {"long_rows", 7, 9001, .varies = DEV_VARY_OPTIONAL},
    {"int64", 7, 67, .needs = DEV_VARY_OUT},
    {"top_k", 9, 5003, 50, DRAWN(1.5, 0)},
    {"top_k_past_the_row", 9, 33, 34, DRAWN(1, 0)},
    {"top_k_and_top_p", 33, 1031, 40, DRAWN(0.7, 0.9)},
    {"flat_top_p", 9, 9001, .varies = DEV_VARY_TYPES, DRAWN(1, 0.9)},
    {"peaked_top_p", 9, 9001, DRAWN(2, 0.9), .values = DEV_VALUES_WIDE},
    {"tied_top_p", 19, 2500, DRAWN(1, 0.6), .values = DEV_VALUES_ZEROS},
    {"tiny_top_p", 9, 131, DRAWN(1, 1e-30)},
    {"cold", 9, 131, DRAWN(1e-40, 0)},
    {"limits", 30, 9, .varies = DEV_VARY_TYPES, DRAWN(1e-30, 0.9), .values = DEV_VALUES_LIMITS},
    {"strided_draws", 9, 67, 0, 2, true, DRAWN(1, 0.5)},
};

const dev_reference_t dev_reference_sample = {
    .expect = expect, .shape = shape, .draw = draw, DEV_FORMS(forms), .unusual = unusual};
