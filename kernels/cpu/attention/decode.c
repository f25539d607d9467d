/* Attention for a few rows, which is bound by memory. It reads keys and values where they lie, once
 * for all the rows of their group, and a vector's lanes run along a head. */
#include "kernels/cpu/attention/rows.h"
#include "kernels/cpu/pool.h"

#define KEYS         64 /* of a block */
#define KEY_VECTORS  (KEYS / LANES)
#define TILE_ROWS    (HAS_32_REGISTERS ? 4 : 3)
#define TILE_KEYS    4
#define TILE_VECTORS 4

typedef struct {
    const dev_word_t *q;
    dev_partial_t *partial;
    vec_t scores[KEY_VECTORS]; /* and then their weights */
    vec_t bias[KEY_VECTORS];
    vec_t fade; /* of its earlier weights, as the top has risen */
} row_t;

/* ---- Scores ---- */

/* One vector of words from word `at`, in which there are `size` elements. */
TEMPLATE void add_products(dev_dtype_t dtype, int count, const row_t *rows, const char *const *keys,
                           int64_t at, int64_t size, vec_t sums[TILE_ROWS][TILE_KEYS])
{
    const int64_t offset = float_bytes(dtype, at) << dev_word_shift(word_kind(dtype));
    UNROLL
    for (int j = 0; j < TILE_KEYS; j++) {
        const vec_t key = vec_load_words(dtype, keys[j] + offset, 0, size);
        UNROLL
        for (int i = 0; i < count; i++)
            sums[i][j] = vec_madd(word_kind(dtype), key, vec_load(rows[i].q + at), sums[i][j]);
    }
}

/* It prefetches one row of `ahead`, which may be NULL, for each key. */
TEMPLATE void score(dev_dtype_t dtype, int count, const dev_attention_job_t *job, row_t *rows,
                    const block_t *block, const char *const *ahead)
{
    const dev_attention_t *a = &job->a;
    const int64_t size = a->key_size, step = LANES << dev_word_shift(word_kind(dtype));
    const int64_t whole = size / step * LANES, ahead_bytes = float_bytes(dtype, a->value_size);
    for (int64_t first = 0; first < block->count; first += LANES) {
        vec_t folded[TILE_ROWS][LANES / TILE_KEYS];
        for (int64_t tile = 0; tile < LANES / TILE_KEYS; tile++) {
            const int64_t key = first + tile * TILE_KEYS;
            vec_t sums[TILE_ROWS][TILE_KEYS] = {0};
            for (int j = 0; ahead && j < TILE_KEYS; j++)
                prefetch_row(ahead[key + j], ahead_bytes);
            for (int64_t at = 0; at < whole; at += LANES)
                add_products(dtype, count, rows, block->k + key, at, step, sums);
            if (size % step)
                add_products(dtype, count, rows, block->k + key, whole, size % step, sums);
            UNROLL
            for (int i = 0; i < count; i++)
                folded[i][tile] = vec_fold_all(sums[i], TILE_KEYS);
        }
        UNROLL
        for (int i = 0; i < count; i++)
            rows[i].scores[first / LANES] = vec_fold_all(folded[i], LANES / TILE_KEYS) * job->scale;
    }
}

/* Gives a row its bias for the block, from the mask and from the keys that are in its range. */
static unsigned find_bias(const dev_attention_task_t *task, int64_t group, int64_t number,
                          const block_t *block, row_t *row)
{
    const dev_attention_job_t *job = task->job;
    const dev_key_range_t keys = keys_of(task, number, number);
    int64_t first = keys.first - block->first, end = keys.end - block->first;
    unsigned found = SOME_SEEN;
    if (job->mask_dtype)
        found = dev_attention_load_bias(job, row_of(task, &job->mask, group, number), block->first,
                                        block->count, row->bias);
    else
        memset(row->bias, 0, sizeof row->bias);
    if (first <= 0 && end >= block->count)
        return found;
    for (int64_t v = 0; v * LANES < block->count; v++, first -= LANES, end -= LANES)
        row->bias[v] =
            vec_select(lanes_before(end) & ~lanes_before(first), row->bias[v], vec_of(-INFINITY));
    return found | SOME_HIDDEN | SOME_BIASED;
}

/* Turns a row's scores into weights. */
static void soften(const dev_attention_t *a, row_t *row, int64_t keys, bool biased)
{
    const int64_t vectors = dev_divide_up(keys, LANES);
    vec_t *scores = row->scores, old = vec_of(row->partial->top), top = old, total = {0};
    for (int64_t v = 0; v < vectors && a->soft_cap > 0; v++)
        scores[v] = vec_soft_cap(scores[v], a->soft_cap);
    for (int64_t v = 0; v < vectors && biased; v++)
        scores[v] = vec_add_bias(scores[v], row->bias[v]);
    if (keys % LANES)
        scores[vectors - 1] =
            vec_select(lanes_before(keys % LANES), scores[vectors - 1], vec_of(-INFINITY));
    for (int64_t v = 0; v < vectors; v++)
        top = vec_max(top, scores[v]);
    top = vec_max_of_lanes(top);
    for (int64_t v = 0; v < vectors; v++)
        total += scores[v] = vec_exp(scores[v] - top);
    row->fade = vec_exp(old - top);
    row->partial->top = top[0];
    row->partial->total = row->partial->total * row->fade[0] + vec_sum(total);
}

/* ---- Values ---- */

/* Some vectors of the rows' sums, from element `at`. The values end at `end`. */
TEMPLATE void weigh_tile(dev_dtype_t dtype, int count, int vectors, const row_t *rows,
                         const char *const *values, int64_t keys, int64_t at, int64_t end,
                         const block_t *ahead, int64_t ahead_bytes)
{
    vec_t sums[TILE_ROWS][TILE_VECTORS] = {0};
    const int64_t ahead_keys = ahead ? ahead->count : 0;
    for (int64_t j = 0; j < keys; j++) {
        if (j < ahead_keys)
            prefetch_row(ahead->k[j], ahead_bytes);
        UNROLL
        for (int v = 0; v < vectors; v++) {
            const vec_t value = vectors > 1 ? vec_load_floats(dtype, values[j], at + v * LANES)
                                            : vec_load_until(dtype, values[j], at, end);
            UNROLL
            for (int i = 0; i < count; i++)
                sums[i][v] = vec_fma(vec_of(((const float *)rows[i].scores)[j]), value, sums[i][v]);
        }
    }
    UNROLL
    for (int i = 0; i < count; i++) {
        UNROLL
        for (int v = 0; v < vectors; v++) {
            float *sum = rows[i].partial->values + at + v * LANES;
            vec_store(sum, vec_fma(vec_load(sum), rows[i].fade, sums[i][v]));
        }
    }
}

/* It prefetches the keys of `ahead`, which may be NULL. */
TEMPLATE void weigh(dev_dtype_t dtype, int count, const dev_attention_t *a, const row_t *rows,
                    const char *const *values, int64_t keys, const block_t *ahead)
{
    const int64_t size = a->value_size, bytes = float_bytes(dtype, a->key_size);
    int64_t at = 0;
    for (; at + TILE_VECTORS * LANES <= size; at += TILE_VECTORS * LANES, ahead = NULL)
        weigh_tile(dtype, count, TILE_VECTORS, rows, values, keys, at, size, ahead, bytes);
    for (; at + 2 * LANES <= size; at += 2 * LANES, ahead = NULL)
        weigh_tile(dtype, count, 2, rows, values, keys, at, size, ahead, bytes);
    for (; at < size; at += LANES, ahead = NULL)
        weigh_tile(dtype, count, 1, rows, values, keys, at, size, ahead, bytes);
}

/* A weight of 0 does not hide a NaN, so zeros stand in for the values that the row may not see. */
TEMPLATE void weigh_seen(dev_dtype_t dtype, const dev_attention_t *a, const row_t *row,
                         const block_t *block, const block_t *ahead)
{
    static const float zeros[DEV_MAX_HEAD_SIZE];
    const char *values[KEYS];
    for (int64_t j = 0; j < block->count; j++)
        values[j] = ((const float *)row->bias)[j] == -INFINITY ? (const char *)zeros : block->v[j];
    weigh(dtype, 1, a, row, values, block->count, ahead);
}

/* ---- Blocks ---- */

/* `ahead` is the block that comes next, if this call is to prefetch. */
TEMPLATE void attend_tile(dev_dtype_t dtype, int count, const dev_attention_job_t *job, row_t *rows,
                          const block_t *block, const block_t *ahead, unsigned found)
{
    score(dtype, count, job, rows, block, ahead ? block->v : NULL);
    for (int i = 0; i < count; i++)
        soften(&job->a, &rows[i], block->count, found & SOME_BIASED);
    if (!(found & SOME_HIDDEN))
        weigh(dtype, count, &job->a, rows, block->v, block->count, ahead);
}

TEMPLATE void attend_block(dev_dtype_t dtype, const dev_attention_task_t *task, int64_t group,
                           row_t *rows, const block_t *block, const block_t *ahead)
{
    const dev_attention_t *a = &task->job->a;
    const bool is_plain = !task->job->mask_dtype && (!a->causal || task->sequence.queries == 1);
    unsigned found = is_plain ? SOME_SEEN : 0;
    for (int64_t i = 0; i < task->rows && !is_plain; i++)
        found |= find_bias(task, group, i, block, &rows[i]);
    if (!(found & SOME_SEEN))
        return;
    for (int64_t i = 0, count; i < task->rows; i += count) {
        const int64_t left = task->rows - i;
        const block_t *next = i ? NULL : ahead;
        count = left <= TILE_ROWS ? left : DEV_MIN(TILE_ROWS, (left + 1) / 2);
        if (count == 1)
            attend_tile(dtype, 1, task->job, rows + i, block, next, found);
        else if (count == 2)
            attend_tile(dtype, 2, task->job, rows + i, block, next, found);
        else if (count == 3)
            attend_tile(dtype, 3, task->job, rows + i, block, next, found);
        else
            attend_tile(dtype, TILE_ROWS, task->job, rows + i, block, next, found);
    }
    for (int64_t i = 0; i < task->rows && found & SOME_HIDDEN; i++)
        weigh_seen(dtype, a, &rows[i], block, i ? NULL : ahead);
}

/* Scratch has each row's query as words, and then its partial result. */
static dev_word_t *query_at(const dev_attention_task_t *task, int64_t group, int64_t row)
{
    const dev_attention_t *a = &task->job->a;
    const int64_t words = dev_padded_size(a->key_size) + dev_padded_size(a->value_size);
    return (dev_word_t *)task->scratch + ((group - task->first_group) * task->rows + row) * words;
}

static dev_partial_t *partial_at(const dev_attention_task_t *task, int64_t group, int64_t row)
{
    return (dev_partial_t *)(query_at(task, group, row) + dev_padded_size(task->job->a.key_size));
}

TEMPLATE void start_row(dev_dtype_t dtype, const dev_attention_task_t *task, int64_t group,
                        int64_t row)
{
    const dev_attention_t *a = &task->job->a;
    const char *q = row_of(task, &task->job->q, group, row);
    dev_word_t *words = query_at(task, group, row);
    dev_partial_t *partial = partial_at(task, group, row);
    for (int64_t at = 0; at < words_in(dtype, a->key_size); at += LANES)
        vec_store(words + at, vec_load_words(dtype, q, at, a->key_size));
    memset(partial, 0, dev_padded_size(a->value_size) * sizeof(float));
    partial->top = -FLT_MAX;
}

/* The groups take turns at each block of keys, since in a page they are neighbours. */
TEMPLATE void decode(dev_dtype_t dtype, const dev_attention_task_t *task)
{
    const int64_t first_group = task->first_group, groups_end = first_group + task->groups;
    const int64_t end = task->keys.end;
    row_t rows[DEV_DECODE_ROWS];
    block_t blocks[2], *block = &blocks[0], *ahead = &blocks[1];
    dev_attention_find_block(task, first_group, task->keys.first,
                             DEV_MIN(task->keys.first + KEYS, end), block);
    for (int64_t j = 0; j < block->count; j++)
        prefetch_row(block->k[j], float_bytes(dtype, task->job->a.key_size));
    for (int64_t group = first_group; group < groups_end; group++)
        for (int64_t i = 0; i < task->rows; i++)
            start_row(dtype, task, group, i);

    for (int64_t group = first_group; block->count && dev_checkpoint();) {
        const int64_t next = group + 1 < groups_end ? group + 1 : first_group;
        const int64_t first = block->first + (next == first_group ? KEYS : 0);
        dev_attention_find_block(task, next, first, DEV_MIN(first + KEYS, end), ahead);
        for (int64_t i = 0; i < task->rows; i++) {
            rows[i].q = query_at(task, group, i);
            rows[i].partial = partial_at(task, group, i);
        }
        attend_block(dtype, task, group, rows, block, ahead);
        block_t *done = block;
        block = ahead;
        ahead = done;
        group = next;
    }
    for (int64_t group = first_group; group < groups_end; group++)
        for (int64_t i = 0; i < task->rows; i++)
            end_row(task, group, i, partial_at(task, group, i));
}

void DEV_ISA_SYMBOL(dev_attention_decode)(const dev_attention_task_t *task)
{
    WITH_TYPE(task->job->dtype, decode, task);
}
