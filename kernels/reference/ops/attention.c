/* Attention, a query at a time. docs/attention.md explains the bound. */
#include "kernels/reference/ops/attention.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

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
    double scale;
    double dot_error; /* relative, of a scaled product of q and k */

    double *q, *row;
    score_t *scores; /* for each key of the range, and then the sink */
    column_t *columns;
} query_t;

static double growth(int64_t steps)
{
    return expm1((double)steps * log1p(DEV_STEP_ERROR));
}

static void load_row(const query_t *query, unsigned operand, int64_t key)
{
    const dev_attention_t *a = &query->a;
    const dev_operand_t *cache = &query->op->operands[operand];
    const int64_t slot = dev_attention_slot(a, query->sequence.number, key);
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
    const double bias = bias_of(query, key), scale = fabs(query->scale), cap = a->soft_cap;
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
    score_t score = {sum * query->scale, .overflows = isinf(flushed)};
    if (isfinite(size)) {
        score.error = scale * (query->dot_error * size + flushed) +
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

dev_status_t dev_attention_expect(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    const dev_attention_t a = dev_attention_of(op);
    query_t query = {op,
                     a,
                     .scale = dev_attention_scale(op),
                     .dot_error = growth(a.key_size + 3),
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
