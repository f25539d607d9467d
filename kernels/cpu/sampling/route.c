/* Chooses each token's experts, and weighs them. sampling.c then sorts the choices. */
#include "kernels/activations.h"
#include "kernels/cpu/sampling/selection.h"

#define LANES 16

/* Each array has an entry for each expert. */
typedef struct {
    int64_t experts;
    dev_expert_groups_t groups;
    float *scores;
    int32_t *keys, *group_keys, *scratch; /* the last has DEV_RANK_WORDS */
} router_t;

/* These two give NaN where the exact function does, which those of activations.h do not. */
static void softmax(const float *logits, int32_t top, int64_t count, float *restrict scores)
{
    const float most = dev_key_value(top);
    float sums[LANES] = {0}, sum = isfinite(most) ? 0 : NAN;
    memset(scores + dev_padded_row(count) - LANES, 0, sizeof sums);
    for (int64_t e = 0; e < count; e++)
        scores[e] = dev_exp_of_negative(logits[e] - most);
    for (int64_t at = 0; at < count; at += LANES)
        for (int i = 0; i < LANES; i++)
            sums[i] += scores[at + i];
    for (int i = 0; i < LANES; i++)
        sum += sums[i];
    const float inverse = 1 / sum;
    for (int64_t e = 0; e < count; e++)
        scores[e] *= inverse;
}

static void sigmoid(const float *logits, int64_t count, float *restrict scores)
{
    for (int64_t e = 0; e < count; e++)
        scores[e] = isnan(logits[e]) ? NAN : dev_sigmoid(logits[e]);
}

/* A sorted list of at least the k largest of some keys, in the router's scratch. */
static dev_keys_t rank(const router_t *router, const int32_t *keys, int64_t count, int64_t k)
{
    dev_keys_t list = dev_keys_in(router->scratch, count);
    memcpy(list.keys, keys, count * sizeof *keys);
    dev_keys_rank(&list, k);
    return list;
}

/* Sums the largest `top` scores, a value at a time: real routers count one or two. A key above the
 * bound wraps round to a distance beyond that of any other. */
static float score_group(const int32_t *keys, int64_t size, int64_t top)
{
    float sum = 0;
    for (uint32_t bound = INT32_MAX; top > 0 && dev_checkpoint();) {
        uint32_t nearest = UINT32_MAX;
        for (int64_t e = 0; e < size; e++)
            nearest = DEV_MIN(nearest, bound - (uint32_t)keys[e]);
        const int32_t largest = (int32_t)(bound - nearest);
        int32_t equal = top == 1;
        for (int64_t e = 0; top > 1 && e < size; e++)
            equal += keys[e] == largest;
        sum += dev_key_value(largest) * (float)DEV_MIN(equal, top);
        top -= equal;
        bound -= nearest + 1;
    }
    return sum;
}

/* Puts the experts of all but the best groups below any score. */
static void drop_groups(const router_t *router)
{
    const dev_expert_groups_t groups = router->groups;
    for (int64_t g = 0; g < groups.count; g++)
        router->group_keys[g] =
            dev_key_of(score_group(router->keys + g * groups.size, groups.size, groups.top));
    const dev_keys_t ranked = rank(router, router->group_keys, groups.count, groups.count);
    for (int64_t i = groups.kept; i < groups.count && dev_checkpoint(); i++) {
        int32_t *keys = router->keys + ranked.indices[i] * groups.size;
        for (int64_t e = 0; e < groups.size; e++)
            keys[e] = INT32_MIN;
    }
}

/* Fills the scores and the keys. False if any is NaN. */
static bool score(const dev_op_t *op, const router_t *router, const float *logits,
                  const float *bias)
{
    const int64_t experts = router->experts;
    int32_t *restrict keys = router->keys;
    for (int64_t e = 0; e < experts; e++)
        keys[e] = dev_key_of(logits[e]);
    const int32_t top = dev_largest_key(keys, experts);
    if (op->params[DEV_ROUTE_SCORING].integer == DEV_SCORE_SOFTMAX)
        softmax(logits, top, experts, router->scores);
    else
        sigmoid(logits, experts, router->scores);
    /* The logits order as the scores do, and still differ where those saturate. */
    if (!bias && router->groups.kept == router->groups.count)
        return top != DEV_KEY_NAN && !isnan(router->scores[0]);
    for (int64_t e = 0; e < experts; e++)
        keys[e] = dev_key_of(router->scores[e] + (bias ? bias[e] : 0));
    return dev_largest_key(keys, experts) != DEV_KEY_NAN;
}

static void run(const dev_op_t *op, int64_t first, int64_t end, int32_t *scratch)
{
    const dev_operand_t *logits = &op->operands[DEV_ROUTE_LOGITS];
    const dev_operand_t *given_bias = &op->operands[DEV_ROUTE_BIAS];
    const int64_t experts = logits->layout.shape[1], k = op->params[DEV_ROUTE_K].integer;
    const int64_t room = dev_padded_row(experts);
    const float scale = (float)dev_op_value(op, DEV_ROUTE_SCALE);
    float *floats = (float *)scratch, *weights = floats + room;
    const router_t router = {experts,
                             dev_expert_groups(op),
                             floats + 2 * room,
                             scratch + 3 * room,
                             scratch + 4 * room,
                             scratch + 5 * room};
    const float *bias =
        given_bias->layout.dtype ? dev_strip_load(given_bias, 0, experts, floats) : NULL;
    for (int64_t token = first; token < end; token++) {
        const int64_t start = dev_row_start(logits, token, experts);
        const bool valid =
            score(op, &router, dev_strip_load(logits, start, experts, weights), bias);
        if (router.groups.kept < router.groups.count)
            drop_groups(&router);
        const int32_t *chosen = rank(&router, router.keys, experts, k).indices;
        if (!dev_checkpoint())
            return;
        float sum = DEV_ROUTE_EPSILON;
        for (int64_t j = 0; j < k; j++)
            sum += weights[j] = valid ? router.scores[chosen[j]] : NAN;
        const float divisor = op->params[DEV_ROUTE_NORMALIZE].integer ? sum : 1;
        for (int64_t j = 0; j < k; j++)
            weights[j] = weights[j] / divisor * scale;
        dev_strip_store(&op->out, token * k, k, weights);
        memcpy((int32_t *)op->operands[DEV_ROUTE_EXPERTS].data + token * k, chosen,
               k * sizeof *chosen);
    }
}

const dev_choice_kernel_t DEV_ISA_SYMBOL(dev_route_kernel) = {DEV_ISA_NAME(route),
                                                              5 + DEV_RANK_WORDS, run};
