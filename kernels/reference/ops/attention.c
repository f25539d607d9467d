/* Attention, a query at a time. docs/attention.md explains the bound. */
#include "proto/ops/defs/attention.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/reference/reference.h"

#define EXP_STEPS  8 /* of error in an exponential */
#define TANH_STEPS 8 /* likewise, as a part of the cap */

typedef struct {
    double value, error;
    bool hidden;
    bool overflows; /* it may do so in fp32, on the way */
} score_t;

/* Sums over the keys, for one element of the result. */
typedef struct {
    double value;
    double size;      /* of weight · |v| */
    double error;     /* of the weight's error · |v| */
    double magnitude; /* of |v| */
    double largest;   /* |v| */
} column_t;

typedef struct {
    const dev_op_t *op;
    dev_attention_t a;
    dev_sequence_t sequence;
    int64_t token, head; /* `token` counts through the rows of all sequences */

    double *q, *row;
    score_t *scores; /* for each key of the range, and then the sink */
    column_t *columns;
} query_t;

static double growth(int64_t steps)
{
    return expm1((double)steps * log1p(DEV_STEP_ERROR));
}

static int64_t slot_of(const dev_attention_t *a, int64_t sequence, int64_t key)
{
    return dev_attention_page(a, sequence, key / a->page_size) * a->page_size + key % a->page_size;
}

static void load_row(const query_t *query, unsigned operand, int64_t key)
{
    const dev_attention_t *a = &query->a;
    const dev_operand_t *cache = &query->op->operands[operand];
    const int64_t slot = slot_of(a, query->sequence.number, key);
    dev_operand_get_run(cache, slot * a->groups + query->head / (a->heads / a->groups), 0,
                        cache->layout.shape[3], query->row);
}

static double bias_of(const query_t *query, int64_t key)
{
    const dev_attention_t *a = &query->a;
    const dev_operand_t *mask = &query->op->operands[DEV_ATTENTION_MASK];
    if (!mask->layout.dtype)
        return 0;
    int64_t matrix = query->token / a->tokens * a->heads + query->head;
    double value = dev_operand_get(mask, matrix * a->tokens + query->token % a->tokens, key);
    return mask->layout.dtype != DEV_BOOL ? value : value != 0 ? 0 : -INFINITY;
}

static score_t score_of(const query_t *query, int64_t key)
{
    const dev_attention_t *a = &query->a;
    const double bias = bias_of(query, key), scale = fabs((double)a->scale), cap = a->soft_cap;
    if (bias == -INFINITY)
        return (score_t){-INFINITY, .hidden = true};
    load_row(query, DEV_ATTENTION_K, key);
    double sum = 0, size = 0, flushed = 0;
    for (int64_t i = 0; i < a->key_size; i++) {
        double q = fabs(query->q[i]), k = fabs(query->row[i]);
        sum += query->q[i] * query->row[i];
        size += q * k;
        flushed += q < FLT_MIN || k < FLT_MIN ? q * k : 0;
    }
    score_t score = {sum * a->scale, .overflows = isinf(flushed)};
    if (isfinite(size)) {
        score.error = scale * (growth(a->key_size + 3) * size + flushed) +
                      (scale + 1) * 2 * (double)a->key_size * FLT_MIN;
        score.overflows = size * fmax(scale, 1) + score.error + fmax(bias, 0) > FLT_MAX;
    }
    if (cap > 0) {
        score.value = cap * tanh(score.value / cap);
        score.error += cap * growth(TANH_STEPS);
    }
    score.value += bias;
    return score;
}

/* How far a probability may move as it is rounded to the type: by a part, or by a least amount. */
static const struct {
    double part, least;
} roundings[] = {
    [DEV_F32] = {0, FLT_MIN}, [DEV_F16] = {0x1p-11, 0x1p-25}, [DEV_BF16] = {0x1p-8, FLT_MIN}};

/* The sums over the keys of the weights e^(score - top), and of the least that each may be. */
typedef struct {
    double total, least, error;
    int64_t terms;
    bool overflows;
} weights_t;

static void add_value(const query_t *query, double weight, double error)
{
    for (int64_t i = 0; i < query->a.value_size; i++) {
        column_t *column = &query->columns[i];
        double value = query->row[i], size = fabs(value);
        column->value += size < INFINITY ? weight * value : value;
        column->size += weight * size;
        column->error += error * size;
        column->magnitude += size;
        column->largest = DEV_MAX(column->largest, size);
    }
}

static weights_t weigh(const query_t *query, dev_key_range_t keys)
{
    const dev_operand_t *sinks = &query->op->operands[DEV_ATTENTION_SINKS];
    const int64_t count = keys.end - keys.first;
    double top = -DBL_MAX;
    for (int64_t j = 0; j <= count; j++) {
        if (j < count)
            query->scores[j] = score_of(query, keys.first + j);
        else
            query->scores[j] = (score_t){
                .value = sinks->layout.dtype ? dev_operand_get(sinks, 0, query->head) : -INFINITY};
        top = fmax(top, query->scores[j].value);
    }
    weights_t sums = {0};
    memset(query->columns, 0, (size_t)query->a.value_size * sizeof *query->columns);
    for (int64_t j = 0; j <= count; j++) {
        const score_t *score = &query->scores[j];
        if (score->hidden)
            continue;
        /* Adding the bias, taking away the top, and changing the exponential's base all round. */
        double below = score->value - top, weight = exp(below), shift = 0;
        if (isfinite(below))
            shift = score->error + DEV_STEP_ERROR * (2 * fabs(score->value) + 3 * fabs(below));
        double error = exp(below + shift) - weight;
        sums.total += weight;
        sums.least += exp(below - shift);
        sums.error += error;
        sums.terms++;
        sums.overflows |= score->overflows;
        if (j < count) {
            load_row(query, DEV_ATTENTION_V, keys.first + j);
            add_value(query, weight, error);
        }
    }
    return sums;
}

static dev_expected_t expected_of(const column_t *column, const weights_t *sums, dev_dtype_t dtype,
                                  double steps_error)
{
    const double value = sums->total == 0 ? 0 : column->value / sums->total, size = fabs(value);
    const double of_scores = (column->error + sums->error * size) / sums->least;
    const double of_sums = (roundings[dtype].part + steps_error) *
                           (column->size + column->error + (sums->total + sums->error) * size) /
                           sums->least;
    const double of_underflow =
        roundings[dtype].least * (column->magnitude + (double)sums->terms * size) +
        2 * (double)sums->terms * FLT_MIN;
    /* However wrong the weights are, the result is a mean of the values. */
    const double most = size + column->largest * (1 + roundings[dtype].part + steps_error);
    const double drift = sums->overflows ? most : fmin(of_scores + of_sums, most);
    const bool overflows = sums->overflows || !(column->magnitude * (1 + steps_error) < FLT_MAX);
    if (sums->total == 0)
        return (dev_expected_t){.may_be_nan = sums->overflows};
    return (dev_expected_t){value, drift + of_underflow, overflows, overflows, overflows};
}

static void expect_query(const query_t *query, dev_key_range_t keys, dev_judge_t *judge)
{
    const int64_t row = query->token * query->a.heads + query->head;
    dev_operand_get_run(&query->op->operands[DEV_ATTENTION_Q], row, 0, query->a.key_size, query->q);
    const weights_t sums = weigh(query, keys);
    /* A term meets an addition for each key, and a rescaling for each block of 16 or more. */
    const double steps_error = growth(sums.terms + (sums.terms / 16 + 3) * (EXP_STEPS + 1));
    for (int64_t i = 0; i < query->a.value_size; i++)
        dev_expect(
            judge, 0, row, i,
            expected_of(&query->columns[i], &sums, query->op->out.layout.dtype, steps_error));
}

static void expect_all(query_t *query, dev_judge_t *judge)
{
    const dev_attention_t *a = &query->a;
    for (int64_t b = 0; b < a->sequences; b++) {
        query->sequence = dev_attention_sequence(a, b);
        for (int64_t t = 0; t < query->sequence.queries; t++, query->token++)
            for (query->head = 0; query->head < a->heads; query->head++)
                expect_query(query, dev_attention_keys(a, query->sequence, t, t + 1), judge);
    }
    for (int64_t row = query->token * a->heads; row < dev_layout_rows(&query->op->out.layout);
         row++)
        for (int64_t i = 0; i < a->value_size; i++)
            dev_expect(judge, 0, row, i, (dev_expected_t){0});
}

static dev_status_t expect(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    const dev_attention_t a = dev_attention_of(op);
    query_t query = {op,
                     a,
                     .q = calloc(a.key_size + 1, sizeof(double)),
                     .row = calloc(a.key_size + a.value_size, sizeof(double)),
                     .scores = calloc(a.window + 1, sizeof(score_t)),
                     .columns = calloc(a.value_size, sizeof(column_t))};
    const bool allocated = query.q && query.row && query.scores && query.columns;
    if (allocated)
        expect_all(&query, judge);
    free(query.q);
    free(query.row);
    free(query.scores);
    free(query.columns);
    return allocated ? DEV_OK : dev_out_of_memory(err);
}

/* ---- Examples ---- */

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

/* Puts a NaN in each key and value that is outside the range of every sequence. */
static void draw(const dev_op_t *op, dev_random_t *random)
{
    const dev_attention_t a = dev_attention_of(op);
    const dev_operand_t *k = &op->operands[DEV_ATTENTION_K], *v = &op->operands[DEV_ATTENTION_V];
    const int64_t heads = dev_layout_rows(&k->layout);
    dev_error_t ignored;
    if (!a.lengths || !a.value_size || !a.key_size || heads > (int64_t)dev_operand_bytes(k) ||
        dev_op_check_values(op, &ignored) != DEV_OK)
        return;
    bool *used = calloc(heads / a.groups + 1, sizeof *used);
    for (int64_t b = 0; used && b < a.sequences; b++) {
        const dev_sequence_t sequence = dev_attention_sequence(&a, b);
        const dev_key_range_t keys = dev_attention_keys(&a, sequence, 0, sequence.queries);
        for (int64_t key = keys.first; key < keys.end; key++)
            used[slot_of(&a, b, key)] = true;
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
    {"token", 1, 9 * 64, 150, ANY_TYPE, .needs = CAUSAL},
    {"tokens", 5, 37, 200, 2, ANY_TYPE, .needs = CAUSAL},
    {"long_token", 1, 4 * 64, 700, ANY_TYPE},
    {"prompt", 140, 24, 140, ANY_TYPE, .needs = CAUSAL},
    {"long_chunk", 11, 16, 600, .needs = CAUSAL},
    {"more_queries_than_keys", 30, 16, 9, .needs = CAUSAL},
    {"window", 90, 16, 190, .needs = CAUSAL, .reshape = narrow_window},
    {"soft_cap", 13, 19, 40, ANY_TYPE, CAPPED},
    {"negative_scale", 3, 19, 40, .reals = {[DEV_ATTENTION_SCALE] = -0.5}},
    {"heads_first", 9, 4 * 64, 20, 2, .varies = CAUSAL, .reshape = heads_first},
    {"latent", 1, 8, 30, .reshape = latent_heads},
    {"large_scores", 13, 19, 140, ANY_TYPE, .values = DEV_VALUES_WIDE},
    {"subnormal", 13, 19, 40, ANY_TYPE, .values = DEV_VALUES_SUBNORMAL},
    {"limits", 13, 6, 9, ANY_TYPE, .values = DEV_VALUES_LIMITS},
    {"hidden_non_finite", 12, 19, 8, .needs = CAUSAL, .values = DEV_VALUES_NON_FINITE},
    {"token", 2, 19, 150, 2, .needs = MASKED},
    {"padding", 13, 19, 150, 2, .needs = MASKED, .reshape = mask_keys},
    {"strided", 13, 19, 35, 2, true, .needs = MASKED},
    {"non_finite", 12, 19, 8, .needs = MASKED, .values = DEV_VALUES_NON_FINITE},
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

const dev_reference_t dev_reference_attention = {
    .expect = expect, .shape = shape, .draw = draw, DEV_FORMS(forms), .unusual = unusual};
