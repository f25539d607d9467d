#include "kernels/cpu/sampling/selection.h"

#define BLOCK 256 /* tokens that a draw skips at once */

/* ---- Keys ---- */

typedef struct {
    dev_sampler_t sampler;
    const dev_operand_t *logits;
    int64_t start, tokens; /* of the row, in elements */
    const uint8_t *seen;   /* NULL without a penalty */
} row_t;

/* Of at most a strip. Returns the largest. */
static int32_t load_keys(const row_t *row, int64_t at, int64_t count, int32_t *restrict keys)
{
    dev_strip_t strip;
    const float *logits = dev_strip_load(row->logits, row->start + at, count, strip.at);
    const dev_sampler_t sampler = row->sampler;
    const uint8_t *seen = row->seen;
    int32_t top = INT32_MIN;
    for (int64_t i = 0; i < count; i++) {
        keys[i] = seen ? dev_sample_key(sampler, logits[i], seen[at + i]) : dev_key_of(logits[i]);
        top = DEV_MAX(top, keys[i]);
    }
    return top;
}

/* Only the best strip's keys are needed, so all go through one that stays in the cache. */
static int32_t likeliest(const row_t *row, int32_t *keys)
{
    int32_t top = INT32_MIN;
    int64_t best = 0;
    DEV_FOR_EACH_STRIP (at, n, row->tokens) {
        const int32_t largest = load_keys(row, at, n, keys);
        best = largest > top ? at : best;
        top = DEV_MAX(top, largest);
    }
    if (!dev_sample_is_possible(top))
        return -1;
    const int32_t count = (int32_t)DEV_MIN(row->tokens - best, DEV_STRIP);
    int32_t first = count;
    load_keys(row, best, count, keys);
    for (int32_t i = 0; i < count; i++)
        first = DEV_MIN(first, keys[i] == top ? i : INT32_MAX);
    return (int32_t)best + first;
}

/* ---- Draws ---- */

/* The tokens kept: those above a key, and the first few that equal it. */
typedef struct {
    float rate;
    int32_t top, least;
    uint64_t ties, tie_weight;
} kept_t;

/* The weight of the next `count` keys, whose ties it uses up. */
static uint64_t take(kept_t *kept, const int32_t *keys, int64_t count)
{
    uint64_t weights[DEV_STRIP], weight = 0;
    uint32_t equal = 0;
    dev_keys_weigh(keys, count, kept->rate, kept->top, weights);
    for (int64_t i = 0; i < count; i++) {
        weight += weights[i] & -(uint64_t)(keys[i] > kept->least);
        equal += keys[i] == kept->least;
    }
    const uint64_t ties = DEV_MIN(equal, kept->ties);
    kept->ties -= ties;
    return weight + ties * kept->tie_weight;
}

/* The place at which the running sum of the kept weights exceeds `drawn`. */
static int64_t find(const dev_keys_t *list, kept_t kept, uint64_t drawn)
{
    int64_t at = 0;
    for (int64_t step = BLOCK; step; step /= 16)
        for (; at + step < list->count && dev_checkpoint(); at += step) {
            kept_t after = kept;
            const uint64_t weight = take(&after, list->keys + at, step);
            if (weight > drawn)
                break;
            drawn -= weight;
            kept = after;
        }
    return at;
}

static int32_t draw(const row_t *row, int64_t k, uint64_t seed, int32_t *scratch)
{
    dev_keys_t list = dev_keys_in(scratch, row->tokens);
    kept_t kept = {row->sampler.rate, INT32_MIN, DEV_KEY_MINUS_INF, 0, 0};
    DEV_FOR_EACH_STRIP (at, n, list.count) {
        const int32_t largest = load_keys(row, at, n, list.keys + at);
        kept.top = DEV_MAX(kept.top, largest);
    }
    if (!dev_sample_is_possible(kept.top))
        return -1;
    if (k && k < list.count) {
        const dev_quota_t quota = {.wanted = k};
        dev_keys_shortlist(&list, quota);
        dev_keys_keep(&list, dev_keys_cutoff(&list, quota).key);
    }
    uint64_t total = 0;
    DEV_FOR_EACH_STRIP (at, n, list.count)
        total += take(&kept, list.keys + at, n);
    if (row->sampler.has_top_p) {
        const dev_quota_t quota = {dev_sample_nucleus(row->sampler, total), kept.rate, kept.top};
        dev_keys_shortlist(&list, quota);
        const dev_cutoff_t cutoff = dev_keys_cutoff(&list, quota);
        if (!dev_checkpoint())
            return -1;
        kept.least = cutoff.key;
        kept.tie_weight = dev_sample_weight(kept.rate, kept.top, cutoff.key);
        kept.ties = (quota.wanted - cutoff.above - 1) / kept.tie_weight + 1;
        total = cutoff.above + kept.ties * kept.tie_weight;
    }
    return dev_keys_index(&list, find(&list, kept, dev_sample_draw(seed, total)));
}

static void run(const dev_op_t *op, int64_t first, int64_t end, int32_t *scratch)
{
    const dev_operand_t *seen = &op->operands[DEV_SAMPLE_SEEN];
    const uint64_t *seeds = op->operands[DEV_SAMPLE_SEEDS].data;
    const int64_t k = op->params[DEV_SAMPLE_TOP_K].integer;
    row_t row = {
        .sampler = dev_sampler((float)dev_op_value(op, DEV_SAMPLE_TEMPERATURE),
                               (float)dev_op_value(op, DEV_SAMPLE_TOP_P),
                               (float)dev_op_value(op, DEV_SAMPLE_PENALTY)),
        .logits = &op->operands[DEV_SAMPLE_LOGITS],
        .tokens = dev_layout_columns(&op->operands[DEV_SAMPLE_LOGITS].layout),
    };
    for (int64_t r = first; r < end; r++) {
        row.start = dev_row_start(row.logits, r, row.tokens);
        if (row.sampler.penalty != 1)
            row.seen = (const uint8_t *)seen->data + dev_row_start(seen, r, row.tokens);
        dev_store_index(&op->out, r,
                        row.sampler.rate == 0 ? likeliest(&row, scratch)
                                              : draw(&row, k, seeds[r], scratch));
    }
}

const dev_choice_kernel_t DEV_ISA_SYMBOL(dev_sample_kernel) = {DEV_ISA_NAME(sample), DEV_KEYS_WORDS,
                                                               run};
