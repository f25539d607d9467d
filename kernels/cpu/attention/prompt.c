/* Attention for many rows, which is bound by arithmetic. Each row has a lane of a panel, and both
 * products are transposed: scoresᵀ = k × qᵀ and outᵀ = vᵀ × weightsᵀ. So a softmax never crosses
 * lanes, and keys and values are packed without being transposed, as their words are broadcast. */
#include "kernels/cpu/attention/rows.h"
#include "kernels/cpu/pool.h"

#define KEYS      DEV_BLOCK_KEYS
#define TILE_ROWS (HAS_32_REGISTERS ? 8 : 4) /* keys, or elements of a value */
#define VECTORS   3                          /* of a whole panel */
#define PANEL     (VECTORS * LANES)

/* One word for each row of a panel. */
typedef vec_t line_t[VECTORS];

typedef struct {
    line_t top, total;                   /* as in dev_partial_t */
    ivec_t first[VECTORS], end[VECTORS]; /* each row's keys */
    int64_t first_row, rows;             /* the lanes after those repeat the last */
    bool is_last;                        /* of the task, so it prefetches the next block */
    dev_key_range_t any, all;            /* the keys that any row sees, and that all do */
    line_t *q, *sums;
} panel_t;

typedef struct {
    const dev_attention_task_t *task;
    const dev_attention_job_t *job;
    int64_t group;
    int64_t key_step, value_step; /* words from row to row */
    dev_word_t *keys, *values;    /* those of `block`, if it is packed */
    bool is_packed, is_finite;
    block_t *block, *ahead;
    line_t scores[KEYS]; /* and then their weights, as words */
    vec_t bias[PANEL][KEYS / LANES];
} state_t;

/* ---- Packing ---- */

TEMPLATE void start_panel(dev_dtype_t dtype, const state_t *state, panel_t *panel)
{
    const dev_attention_task_t *task = state->task;
    const int64_t size = state->job->a.key_size, last = panel->first_row + panel->rows - 1;
    panel->any = keys_of(task, panel->first_row, last);
    panel->all = keys_of(task, last, panel->first_row);
    for (int64_t v = 0; v * LANES < panel->rows; v++) {
        const char *q[LANES];
        for (int64_t i = 0; i < LANES; i++) {
            const int64_t row = DEV_MIN(panel->first_row + v * LANES + i, last);
            const dev_key_range_t keys = keys_of(task, row, row);
            q[i] = row_of(task, &state->job->q, state->group, row);
            panel->first[v][i] = (int32_t)keys.first;
            panel->end[v][i] = (int32_t)keys.end;
        }
        for (int64_t at = 0; at < words_in(dtype, size); at += LANES) {
            square_t square;
            for (int64_t i = 0; i < LANES; i++)
                vec_store(square.words + i * LANES, vec_load_words(dtype, q[i], at, size));
            transpose(&square, &panel->q[at][v], VECTORS);
        }
        panel->top[v] = vec_of(-FLT_MAX);
        panel->total[v] = vec_of(0);
    }
    memset(panel->sums, 0, dev_round_up(state->job->a.value_size, LANES) * sizeof(line_t));
}

/* A word of values has one element of a key, or of two. A weight of 0 does not hide a NaN, so what
 * is not finite becomes 0 here, and add_non_finite() gives it to the rows that see it. */
TEMPLATE void pack_block(dev_dtype_t dtype, state_t *state)
{
    const int64_t key_size = state->job->a.key_size, value_size = state->job->a.value_size;
    const int shift = dev_word_shift(word_kind(dtype));
    const block_t *block = state->block;
    const int64_t count = dev_round_up(block->count, TILE_ROWS);
    ivec_t all_finite = ~(ivec_t){0};
    for (int64_t j = 0; j < count; j++) {
        const char *key = block->k[DEV_MIN(j, block->count - 1)];
        dev_word_t *to = state->keys + j * state->key_step;
        for (int64_t at = 0; at < words_in(dtype, key_size); at += LANES)
            vec_store(to + at, vec_load_words(dtype, key, at, key_size));
    }
    for (int64_t j = 0; j < block->count; j += 1 << shift) {
        dev_word_t *to = state->values + (j >> shift) * state->value_step;
        for (int64_t at = 0; at < value_size; at += LANES) {
            uvec_t words = {0};
            UNROLL
            for (int i = 0; i < 1 << shift; i++) {
                const vec_t value = vec_load_until(dtype, block->v[j + i], at, value_size);
                words = words >> 16 | ((uvec_t)value & (uvec_t)is_finite(value));
                all_finite &= is_finite(value);
            }
            vec_store(to + at, (vec_t)words);
        }
    }
    state->is_packed = true;
    state->is_finite = !vec_any(~all_finite);
}

/* ---- The two products ---- */

/* sums[i] = the sum over d of a[i · row_step + d · step] · b[d] */
TEMPLATE void multiply(dev_word_kind_t kind, int vectors, const dev_word_t *a, int64_t row_step,
                       int64_t step, line_t *b, int64_t depth, line_t sums[TILE_ROWS])
{
    UNROLL
    for (int i = 0; i < TILE_ROWS; i++) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[i][v] = vec_of(0);
    }
    for (int64_t d = 0; d < depth; d++, a += step) {
        UNROLL
        for (int i = 0; i < TILE_ROWS; i++) {
            const vec_t word = vec_splat(a[i * row_step]);
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[i][v] = vec_madd(kind, word, b[d][v], sums[i][v]);
        }
    }
}

/* In these, `keys` counts from the start of the block. */
TEMPLATE void score(dev_word_kind_t kind, int vectors, state_t *state, const panel_t *panel,
                    dev_key_range_t keys)
{
    const dev_attention_t *a = &state->job->a;
    const dev_dtype_t dtype = state->job->dtype;
    const int64_t depth = words_in(dtype, a->key_size);
    const int64_t ahead = panel->is_last ? state->ahead->count : 0;
    const vec_t scale = vec_of(state->job->scale);
    for (int64_t j = keys.first; j < keys.end; j += TILE_ROWS) {
        line_t sums[TILE_ROWS];
        for (int64_t i = j; i < DEV_MIN(j + TILE_ROWS, ahead); i++) {
            prefetch_row(state->ahead->k[i], float_bytes(dtype, a->key_size));
            prefetch_row(state->ahead->v[i], float_bytes(dtype, a->value_size));
        }
        multiply(kind, vectors, state->keys + j * state->key_step, state->key_step, 1, panel->q,
                 depth, sums);
        UNROLL
        for (int i = 0; i < TILE_ROWS; i++) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                state->scores[j + i][v] = sums[i][v] * scale;
        }
    }
}

TEMPLATE void weigh(dev_word_kind_t kind, int vectors, state_t *state, const panel_t *panel,
                    dev_key_range_t keys, const line_t fade)
{
    const int shift = dev_word_shift(kind);
    const int64_t first = keys.first >> shift, depth = (keys.end - keys.first) >> shift;
    for (int64_t at = 0; at < state->job->a.value_size; at += TILE_ROWS) {
        line_t sums[TILE_ROWS], *to = panel->sums + at;
        multiply(kind, vectors, state->values + first * state->value_step + at, 1,
                 state->value_step, state->scores + first, depth, sums);
        UNROLL
        for (int i = 0; i < TILE_ROWS; i++) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                to[i][v] = vec_fma(to[i][v], fade[v], sums[i][v]);
        }
    }
}

/* ---- Between them ---- */

static bool mask_has_one_row(const dev_attention_job_t *job)
{
    return !job->mask.token && (!job->mask.head || job->share == 1);
}

static unsigned load_biases(state_t *state, const panel_t *panel, dev_key_range_t keys)
{
    const dev_attention_job_t *job = state->job;
    const int64_t rows = mask_has_one_row(job) ? 1 : dev_round_up(panel->rows, LANES);
    unsigned found = 0;
    for (int64_t i = 0; i < rows; i++) {
        const int64_t row = panel->first_row + DEV_MIN(i, panel->rows - 1);
        found |= dev_attention_load_bias(job, row_of(state->task, &job->mask, state->group, row),
                                         state->block->first + keys.first, keys.end - keys.first,
                                         state->bias[i]);
    }
    return found;
}

static void add_biases(int vectors, state_t *state, dev_key_range_t keys)
{
    line_t *scores = state->scores + keys.first;
    const int64_t count = keys.end - keys.first;
    if (mask_has_one_row(state->job)) {
        for (int64_t j = 0; j < count; j++)
            for (int v = 0; v < vectors; v++)
                scores[j][v] = vec_add_bias(scores[j][v], vec_of(((const float *)state->bias)[j]));
        return;
    }
    for (int64_t first = 0; first < count; first += LANES)
        for (int v = 0; v < vectors; v++) {
            square_t square;
            vec_t bias[LANES];
            for (int64_t i = 0; i < LANES; i++)
                vec_store(square.words + i * LANES, state->bias[v * LANES + i][first / LANES]);
            transpose(&square, bias, 1);
            for (int64_t j = first; j < DEV_MIN(first + LANES, count); j++)
                scores[j][v] = vec_add_bias(scores[j][v], bias[j - first]);
        }
}

TEMPLATE ivec_t has_in_range(const panel_t *panel, int64_t v, int64_t key)
{
    return (panel->first[v] <= (int32_t)key) & (panel->end[v] > (int32_t)key);
}

/* Hides from each row those of the keys that are outside its range. */
static void hide(int vectors, state_t *state, const panel_t *panel, int64_t first, int64_t end)
{
    for (int64_t j = first; j < end; j++)
        for (int v = 0; v < vectors; v++)
            state->scores[j][v] = vec_select(has_in_range(panel, v, state->block->first + j),
                                             state->scores[j][v], vec_of(-INFINITY));
}

/* Turns scores into weights, and gives the factor by which the earlier ones fade. */
TEMPLATE void soften(dev_word_kind_t kind, int vectors, line_t *scores, panel_t *panel,
                     dev_key_range_t keys, line_t out_fade)
{
    const int shift = dev_word_shift(kind);
    line_t top, total = {0};
    memcpy(top, panel->top, sizeof top);
    for (int64_t j = keys.first; j < keys.end; j++) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            top[v] = vec_max(top[v], scores[j][v]);
    }
    for (int64_t j = keys.first; j < keys.end; j += 1 << shift) {
        UNROLL
        for (int v = 0; v < vectors; v++) {
            vec_t words = vec_exp(scores[j][v] - top[v]);
            total[v] += words;
            if (kind == DEV_WORD_BF16_PAIR) {
                const vec_t second = vec_exp(scores[j + 1][v] - top[v]);
                total[v] += second;
                words = (vec_t)(((uvec_t)words + 0x8000) >> 16 |
                                (((uvec_t)second + 0x8000) & 0xFFFF0000));
            }
            scores[j >> shift][v] = words;
        }
    }
    UNROLL
    for (int v = 0; v < vectors; v++) {
        out_fade[v] = vec_exp(panel->top[v] - top[v]);
        panel->top[v] = top[v];
        panel->total[v] = panel->total[v] * out_fade[v] + total[v];
    }
}

__attribute__((cold)) static void add_non_finite(const state_t *state, const panel_t *panel,
                                                 dev_key_range_t keys)
{
    const dev_attention_job_t *job = state->job;
    for (int64_t j = keys.first; j < keys.end; j++)
        for (int64_t v = 0; v * LANES < panel->rows; v++) {
            ivec_t sees = has_in_range(panel, v, state->block->first + j);
            for (int64_t i = 0; i < LANES && job->mask_dtype; i++) {
                const vec_t *bias = state->bias[mask_has_one_row(job) ? 0 : v * LANES + i];
                sees[i] &= -(((const float *)bias)[j - keys.first] != -INFINITY);
            }
            for (int64_t at = 0; at < job->a.value_size && vec_any(sees); at++) {
                const vec_t value = vec_of(element_of(job->dtype, state->block->v[j], at));
                panel->sums[at][v] += vec_select(sees & ~is_finite(value), value, vec_of(0));
            }
        }
}

/* ---- Panels ---- */

TEMPLATE void attend_keys(dev_word_kind_t kind, int vectors, state_t *state, panel_t *panel,
                          dev_key_range_t keys, bool biased)
{
    const float cap = state->job->a.soft_cap;
    const int64_t start = state->block->first;
    line_t fade;
    score(kind, vectors, state, panel, keys);
    for (int64_t j = keys.first; j < keys.end && cap > 0; j++)
        for (int v = 0; v < vectors; v++)
            state->scores[j][v] = vec_soft_cap(state->scores[j][v], cap);
    if (biased)
        add_biases(vectors, state, keys);
    hide(vectors, state, panel, keys.first, DEV_MIN(keys.end, panel->all.first - start));
    hide(vectors, state, panel, DEV_MAX(keys.first, panel->all.end - start), keys.end);
    if (kind == DEV_WORD_BF16_PAIR && keys.end % 2) {
        for (int v = 0; v < vectors; v++)
            state->scores[keys.end][v] = vec_of(-INFINITY);
        keys.end++;
    }
    soften(kind, vectors, state->scores, panel, keys, fade);
    weigh(kind, vectors, state, panel, keys, fade);
}

TEMPLATE void attend_panel(dev_word_kind_t kind, state_t *state, panel_t *panel,
                           dev_key_range_t keys, bool biased)
{
    if (panel->rows > 2 * LANES)
        attend_keys(kind, 3, state, panel, keys, biased);
    else if (panel->rows > LANES)
        attend_keys(kind, 2, state, panel, keys, biased);
    else
        attend_keys(kind, 1, state, panel, keys, biased);
}

static void attend_block(state_t *state, panel_t *panel)
{
    const dev_dtype_t dtype = state->job->dtype;
    const block_t *block = state->block;
    const dev_key_range_t keys = {DEV_MAX(panel->any.first - block->first, 0) / TILE_ROWS *
                                      TILE_ROWS,
                                  DEV_MIN(panel->any.end - block->first, block->count)};
    if (keys.first >= keys.end)
        return;
    const unsigned found = state->job->mask_dtype ? load_biases(state, panel, keys) : SOME_SEEN;
    if (!(found & SOME_SEEN))
        return;
    if (!state->is_packed)
        WITH_TYPE(dtype, pack_block, state);
    if (word_kind(dtype) == DEV_WORD_F32)
        attend_panel(DEV_WORD_F32, state, panel, keys, found & SOME_BIASED);
    else
        attend_panel(DEV_WORD_BF16_PAIR, state, panel, keys, found & SOME_BIASED);
    if (!state->is_finite)
        add_non_finite(state, panel, keys);
}

static void finish_panel(const state_t *state, const panel_t *panel)
{
    const dev_attention_task_t *task = state->task;
    const dev_attention_t *a = &state->job->a;
    for (int64_t v = 0; v * LANES < panel->rows; v++) {
        dev_partial_t *partials = (dev_partial_t *)state->values; /* which are done with */
        for (int64_t at = 0; at < a->value_size; at += LANES) {
            square_t square;
            for (int64_t i = 0; i < LANES; i++)
                vec_store(square.words + i * LANES, panel->sums[at + i][v]);
            transpose(&square, (vec_t *)(partials->values + at), state->value_step / LANES);
        }
        for (int64_t i = 0; i < DEV_MIN(LANES, panel->rows - v * LANES); i++) {
            const int64_t row = panel->first_row + v * LANES + i;
            dev_partial_t *partial = dev_partial_at(a, partials, i);
            partial->top = panel->top[v][i];
            partial->total = panel->total[v][i];
            end_row(task, state->group, row, partial);
        }
    }
}

/* Scratch has the packed block, and then each panel with its queries and sums. */
static panel_t *panel_at(const state_t *state, int64_t row)
{
    return (panel_t *)(state->keys + (KEYS + row) * (state->key_step + state->value_step));
}

static void attend_group(state_t *state)
{
    const dev_attention_task_t *task = state->task;
    const dev_attention_t *a = &state->job->a;
    for (int64_t row = 0; row < task->rows; row += PANEL) {
        panel_t *panel = panel_at(state, row);
        panel->first_row = task->first_row + row;
        panel->rows = DEV_MIN(PANEL, task->rows - row);
        panel->is_last = row + PANEL >= task->rows;
        panel->q = (line_t *)(panel + 1);
        panel->sums = panel->q + dev_round_up(a->key_size, LANES);
        start_panel(state->job->dtype, state, panel);
    }
    /* Blocks start at the same keys, whichever rows a task has. */
    const dev_key_range_t seen = keys_of(task, task->first_row, task->first_row + task->rows - 1);
    const int64_t end = DEV_MIN(seen.end, task->keys.end);
    int64_t first = task->keys.first + DEV_MAX(seen.first - task->keys.first, 0) / KEYS * KEYS;
    dev_attention_find_block(task, state->group, first, DEV_MIN(first + KEYS, end), state->ahead);
    while (state->ahead->count && dev_checkpoint()) {
        block_t *done = state->block;
        state->block = state->ahead;
        state->ahead = done;
        state->is_packed = false;
        first += KEYS;
        dev_attention_find_block(task, state->group, first, DEV_MIN(first + KEYS, end), done);
        for (int64_t row = 0; row < task->rows; row += PANEL)
            attend_block(state, panel_at(state, row));
    }
    for (int64_t row = 0; row < task->rows; row += PANEL)
        finish_panel(state, panel_at(state, row));
}

void DEV_ISA_SYMBOL(dev_attention_prompt)(const dev_attention_task_t *task)
{
    block_t blocks[2];
    state_t state; /* too large to clear */
    state.task = task;
    state.job = task->job;
    state.key_step = dev_padded_size(task->job->a.key_size);
    state.value_step = dev_padded_size(task->job->a.value_size);
    state.keys = task->scratch;
    state.values = state.keys + KEYS * state.key_step;
    state.block = &blocks[0];
    state.ahead = &blocks[1];
    for (int64_t i = 0; i < task->groups && dev_checkpoint(); i++) {
        state.group = task->first_group + i;
        attend_group(&state);
    }
}
