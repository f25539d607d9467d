/* fp32 may order close scores either way. So a token's experts are the device's own wherever some
 * scores within their bounds would choose them, and the other outputs must follow from those. */
#include <float.h>

#include "kernels/reference/ops/ranking.h"

/* A value, and how far fp32 may be from it. */
typedef struct {
    double value, drift;
} bounded_t;

/* One token's row. Each array has an entry for each expert. */
typedef struct {
    const dev_op_t *op;
    int64_t experts, k;
    dev_expert_groups_t groups;
    bool has_nan;
    bounded_t *scores, *biased, *group_scores;
    dev_ranked_t *ranked, *ranked_groups;
    bool *chosen;
} router_t;

static double low(bounded_t x)
{
    return isnan(x.value) ? -INFINITY : x.value - x.drift;
}

static double high(bounded_t x)
{
    return isnan(x.value) ? INFINITY : x.value + x.drift;
}

/* ---- Scores ---- */

/* The steps of error in e^x: three roundings of x, each of which counts |x| times, and its own. */
static double exp_steps(double x)
{
    return 3 * fmin(fabs(x), 128) + 4;
}

static void score_experts(router_t *router, int64_t token)
{
    const dev_operand_t *logits = &router->op->operands[DEV_ROUTE_LOGITS];
    const dev_operand_t *bias = &router->op->operands[DEV_ROUTE_BIAS];
    const bool softmax = router->op->params[DEV_ROUTE_SCORING].integer == DEV_SCORE_SOFTMAX;
    double most = -INFINITY, sum = 0, sum_steps = 0;
    for (int64_t e = 0; e < router->experts; e++)
        most = fmax(most, dev_operand_get(logits, token, e));
    for (int64_t e = 0; softmax && e < router->experts; e++) {
        double x = dev_operand_get(logits, token, e) - most;
        sum += exp(x);
        sum_steps += exp(x) * (exp_steps(x) + (double)router->experts);
    }
    router->has_nan = false;
    for (int64_t e = 0; e < router->experts; e++) {
        double x = dev_operand_get(logits, token, e);
        double score = softmax ? exp(x - most) / sum : 1 / (1 + exp(-x));
        double steps =
            4 + (softmax ? exp_steps(x - most) + sum_steps / sum : exp_steps(fmin(x, 0)));
        double drift = score * steps * DEV_STEP_ERROR + 2 * FLT_MIN;
        double biased = score + (bias->layout.dtype ? dev_operand_get(bias, 0, e) : 0);
        router->scores[e] = (bounded_t){score, drift};
        router->biased[e] =
            (bounded_t){biased, isinf(biased) ? 0 : drift + fabs(biased) * DEV_STEP_ERROR};
        router->has_nan |= isnan(biased);
    }
}

static void list_group(const router_t *router, int64_t group, dev_ranked_t *out)
{
    for (int64_t i = 0, e = group * router->groups.size; i < router->groups.size; i++, e++)
        out[i] = (dev_ranked_t){dev_rank_key(router->biased[e].value), e};
}

/* Any of a group's experts may be among its best in fp32, if its bounds reach theirs. */
static bounded_t score_group(const router_t *router, int64_t group)
{
    const int64_t top = router->groups.top;
    list_group(router, group, router->ranked);
    dev_rank(router->ranked, router->groups.size);
    dev_sum_t sum = {0};
    double drift = 0;
    for (int64_t i = 0; i < router->groups.size; i++) {
        const bounded_t biased = router->biased[router->ranked[i].index];
        if (i < top)
            dev_sum_add(&sum, biased.value);
        if (i < top || high(biased) >= low(router->biased[router->ranked[top - 1].index]))
            drift = fmax(drift, biased.drift);
    }
    const dev_expected_t added = dev_expect_sum(sum, 0);
    if (!isfinite(sum.value))
        return (bounded_t){sum.value, 0};
    return (bounded_t){
        sum.value, added.may_rise || added.may_fall ? INFINITY : added.drift + (double)top * drift};
}

/* ---- The choice ---- */

static void choose(const router_t *router, int64_t *out_choice)
{
    const dev_expert_groups_t groups = router->groups;
    for (int64_t g = 0; g < groups.count; g++)
        router->ranked_groups[g] = (dev_ranked_t){dev_rank_key(router->group_scores[g].value), g};
    dev_rank(router->ranked_groups, groups.count);
    for (int64_t g = 0; g < groups.kept; g++)
        list_group(router, router->ranked_groups[g].index, router->ranked + g * groups.size);
    dev_rank(router->ranked, groups.kept * groups.size);
    for (int64_t j = 0; j < router->k; j++)
        out_choice[j] = router->ranked[j].index;
}

/* Whether the groups kept can be those that score at least `cut`, given that they hold every
 * chosen expert, and no other that is surely above `last`. */
static bool groups_can_split(const router_t *router, double cut, double last)
{
    const dev_expert_groups_t groups = router->groups;
    int64_t fewest = 0, most = 0;
    for (int64_t g = 0; g < groups.count; g++) {
        bool must = low(router->group_scores[g]) > cut, may = high(router->group_scores[g]) >= cut;
        for (int64_t e = g * groups.size; e < (g + 1) * groups.size; e++) {
            must |= router->chosen[e];
            may &= router->chosen[e] || low(router->biased[e]) <= last;
        }
        if (must && !may)
            return false;
        fewest += must;
        most += may;
    }
    return fewest <= groups.kept && groups.kept <= most;
}

/* Reads the device's choice, and says whether it is a right one. With a NaN, any k experts are. */
static bool accept_found(const router_t *router, const dev_judge_t *judge, int64_t token,
                         int64_t *out_choice)
{
    double last = INFINITY; /* the most that the latest expert can have scored */
    memset(router->chosen, 0, router->experts);
    for (int64_t j = 0; j < router->k; j++) {
        const double found = dev_judge_found(judge, DEV_ROUTE_EXPERTS, token, j);
        if (!(found >= 0 && found < (double)router->experts))
            return false;
        const int64_t e = out_choice[j] = (int64_t)found;
        if (router->chosen[e] || (!router->has_nan && low(router->biased[e]) > last))
            return false;
        router->chosen[e] = true;
        last = fmin(last, high(router->biased[e]));
    }
    for (int64_t g = 0; g < router->groups.count; g++)
        if (router->has_nan || groups_can_split(router, high(router->group_scores[g]), last))
            return true;
    return false;
}

/* ---- The outputs ---- */

static void expect_token(const router_t *router, dev_judge_t *judge, int64_t token,
                         const int64_t *choice)
{
    const double scale = (float)dev_op_value(router->op, DEV_ROUTE_SCALE);
    bounded_t sum = {1, 0};
    if (router->op->params[DEV_ROUTE_NORMALIZE].integer) {
        sum.value = DEV_ROUTE_EPSILON;
        for (int64_t j = 0; j < router->k; j++) {
            sum.value += router->scores[choice[j]].value;
            sum.drift += router->scores[choice[j]].drift;
        }
        sum.drift += sum.value * (double)(router->k + 3) * DEV_STEP_ERROR;
    }
    for (int64_t j = 0; j < router->k; j++) {
        const bounded_t score = router->scores[choice[j]];
        const double weight = router->has_nan ? NAN : scale * score.value / sum.value;
        const double most = scale * high(score) / low(sum) * (1 + DEV_STEP_ERROR) + FLT_MIN;
        dev_expect(judge, 0, token, j, (dev_expected_t){.value = weight, .drift = most - weight});
        dev_expect_integer(judge, DEV_ROUTE_EXPERTS, token, j, choice[j]);
    }
}

static void expect_sorted(const router_t *router, dev_judge_t *judge, const int64_t *choices,
                          int64_t count)
{
    const dev_operand_t *operands = router->op->operands;
    for (int64_t e = 0, place = 0; e < router->experts; e++) {
        const int64_t first = place;
        for (int64_t at = 0; at < count; at++) {
            if (choices[at] != e)
                continue;
            if (operands[DEV_ROUTE_ROWS].layout.dtype)
                dev_expect_integer(judge, DEV_ROUTE_ROWS, 0, place, at / router->k);
            if (operands[DEV_ROUTE_PLACES].layout.dtype)
                dev_expect_integer(judge, DEV_ROUTE_PLACES, at / router->k, at % router->k, place);
            place++;
        }
        if (operands[DEV_ROUTE_COUNTS].layout.dtype)
            dev_expect_integer(judge, DEV_ROUTE_COUNTS, 0, e, place - first);
    }
}

static dev_status_t expect(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    const int64_t tokens = op->out.layout.shape[0], k = op->out.layout.shape[1];
    const int64_t experts = op->operands[DEV_ROUTE_LOGITS].layout.shape[1];
    bounded_t *scores = calloc(3 * experts, sizeof *scores);
    dev_ranked_t *ranked = calloc(2 * experts, sizeof *ranked);
    bool *chosen = calloc(experts, sizeof *chosen);
    int64_t *choices = calloc(tokens * k + 1, sizeof *choices);
    const bool allocated = scores && ranked && chosen && choices;
    if (allocated) {
        router_t router = {op,
                           experts,
                           k,
                           dev_expert_groups(op),
                           false,
                           scores,
                           scores + experts,
                           scores + 2 * experts,
                           ranked,
                           ranked + experts,
                           chosen};
        for (int64_t token = 0; token < tokens; token++) {
            int64_t *choice = choices + token * k;
            score_experts(&router, token);
            for (int64_t g = 0; g < router.groups.count; g++)
                router.group_scores[g] = score_group(&router, g);
            if (!accept_found(&router, judge, token, choice))
                choose(&router, choice);
            expect_token(&router, judge, token, choice);
        }
        expect_sorted(&router, judge, choices, tokens * k);
    }
    free(scores);
    free(ranked);
    free(chosen);
    free(choices);
    return allocated ? DEV_OK : dev_out_of_memory(err);
}

/* ---- Examples ---- */

/* Of the columns and the depth, the lesser is k and the greater the experts. A batch that divides
 * those is their groups: about half are kept, and sigmoid scores count the best two of each. */
static void shape(dev_op_t *op, dev_example_size_t size)
{
    const int64_t experts = DEV_MAX(size.columns, size.depth);
    dev_layout_t *bias = &op->operands[DEV_ROUTE_BIAS].layout;
    dev_param_t *params = op->params;
    dev_shape_matrices(&op->operands[DEV_ROUTE_LOGITS], 0, size.rows, experts);
    if (bias->dtype)
        *bias = (dev_layout_t){bias->dtype, 1, {experts}};
    if (params[DEV_ROUTE_K].integer)
        return;
    const int64_t k = params[DEV_ROUTE_K].integer = DEV_MAX(DEV_MIN(size.columns, size.depth), 1);
    if (size.batch < 2 || experts <= size.batch || experts % size.batch)
        return;
    params[DEV_ROUTE_GROUPS].integer = size.batch;
    params[DEV_ROUTE_GROUPS_KEPT].integer =
        DEV_MAX(size.batch / 2, dev_divide_up(k, experts / size.batch));
    params[DEV_ROUTE_GROUP_TOP].integer =
        params[DEV_ROUTE_SCORING].integer == DEV_SCORE_SIGMOID ? 2 : 1;
}

/* The variants tested have one float type, and either no optional operand, or all three sorted
 * outputs; or else they are plain, and lack one of those. */
static unsigned unusual(const dev_op_t *variant)
{
    const dev_dtype_t dtype = variant->operands[DEV_ROUTE_LOGITS].layout.dtype;
    const dev_dtype_t bias = variant->operands[DEV_ROUTE_BIAS].layout.dtype;
    int sorted = 0;
    for (unsigned i = DEV_ROUTE_COUNTS; i <= DEV_ROUTE_PLACES; i++)
        sorted += variant->operands[i].layout.dtype != 0;
    bool left_out = variant->out.layout.dtype != dtype || (bias && (bias != DEV_F32 || sorted < 3));
    return (dtype != DEV_BF16 ? DEV_VARY_TYPES : 0) |
           (variant->params[DEV_ROUTE_SCORING].integer ||
                    variant->params[DEV_ROUTE_NORMALIZE].integer
                ? DEV_VARY_PARAMS
                : 0) |
           (left_out || sorted % 3 ? DEV_VARY_OUT : 0) | (left_out ? DEV_VARY_INDICES : 0);
}

#define SORTED .varies = DEV_VARY_PARAMS, .needs = DEV_VARY_OPTIONAL

static const dev_form_t forms[] = {
    {"grouped", 67, 8, 256, 8, SORTED, .reals = {[DEV_ROUTE_SCALE] = 2.5}},
    {"many_tokens", 601, 8, 128, .needs = DEV_VARY_OPTIONAL},
    {"no_tokens", 0, 2, 8, .needs = DEV_VARY_OPTIONAL},
    {"some_outputs", 9, 2, 8, .needs = DEV_VARY_OPTIONAL | DEV_VARY_OUT},
    {"saturated", 19, 6, 60, 4, SORTED, .values = DEV_VALUES_WIDE},
    {"tied", 5, 4, 32, 4, .needs = DEV_VARY_OPTIONAL, .values = DEV_VALUES_ZEROS},
    {"limits", 30, 4, 12, 3, SORTED, .values = DEV_VALUES_LIMITS},
};

const dev_reference_t dev_reference_route = {
    .expect = expect, .shape = shape, DEV_FORMS(forms), .unusual = unusual};
