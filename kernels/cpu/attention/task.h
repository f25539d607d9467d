/* The share of an attention that a kernel is given.
 *
 * The heads of q that share one of k are a group. A sequence's queries of one group are its rows,
 * token by token and within a token head by head, and all meet the same keys and values. A kernel
 * goes through those a block at a time, and keeps a running softmax for each row. */
#ifndef DEV_KERNELS_CPU_ATTENTION_TASK_H
#define DEV_KERNELS_CPU_ATTENTION_TASK_H

#include <stdalign.h>

#include "proto/ops/defs/attention.h"

#define DEV_DECODE_ROWS 16  /* the most rows of a group that `decode` takes */
#define DEV_PANEL_ROWS  48  /* whole panels of `prompt` on every kernel set */
#define DEV_BLOCK_KEYS  128 /* whole blocks of either kernel */

/* An operand with its strides in bytes. For k and v, a sequence is a page and a token a slot. */
typedef struct {
    char *data;
    int64_t sequence, token, head;
} dev_heads_t;

typedef struct {
    dev_attention_t a;
    dev_dtype_t dtype, mask_dtype;
    float scale;
    int64_t share; /* the heads of a group */
    dev_heads_t q, k, v, out, mask;
    int64_t mask_step; /* from key to key */
    const char *sinks;
} dev_attention_job_t;

/* A row's softmax over some of its keys. */
typedef struct {
    float top;                  /* the highest score, and at least -FLT_MAX */
    float total;                /* of the weights, e^(score - top) */
    alignas(64) float values[]; /* the sum of weight · value */
} dev_partial_t;

/* The floats that a head takes in scratch: whole cache lines, and one more so that rows do not
 * fall into the same few sets of the cache. */
static inline int64_t dev_padded_size(int64_t size)
{
    return dev_round_up(size, 16) + 16;
}

static inline dev_partial_t *dev_partial_at(const dev_attention_t *a, void *partials, int64_t index)
{
    return (dev_partial_t *)((float *)partials + index * dev_padded_size(a->value_size));
}

typedef struct {
    const dev_attention_job_t *job;
    dev_sequence_t sequence;
    int64_t first_token; /* of the sequence, if they are packed */
    int64_t first_group, groups, first_row, rows;
    dev_key_range_t keys;

    /* If `keys` is only a piece of the sequence's, the results go here and not to `out`: one for
     * each row of each group of the sequence. */
    dev_partial_t *partials;
    void *scratch; /* dev_attention_scratch_bytes() */
} dev_attention_task_t;

/* For a task of `prompt` with that many rows, or of `decode` with that many in all its groups. */
static inline int64_t dev_attention_scratch_bytes(const dev_attention_t *a, int64_t rows)
{
    const int64_t floats = dev_padded_size(a->key_size) + dev_padded_size(a->value_size);
    return (int64_t)sizeof(float) * floats * (rows + DEV_BLOCK_KEYS);
}

typedef void dev_attention_fn(const dev_attention_task_t *task);

/* Adds a row's result for some other keys. */
typedef void dev_attention_merge_fn(const dev_attention_t *a, dev_partial_t *into,
                                    const dev_partial_t *other);

/* Writes a row of `out`, from its result for all its keys. */
typedef void dev_attention_finish_fn(const dev_attention_task_t *task, int64_t group, int64_t row,
                                     const dev_partial_t *partial);

#define DEV_ATTENTION_DECLARE(set)                                                                 \
    dev_attention_fn DEV_PASTE(dev_attention_decode, set), DEV_PASTE(dev_attention_prompt, set);   \
    dev_attention_merge_fn DEV_PASTE(dev_attention_merge, set);                                    \
    dev_attention_finish_fn DEV_PASTE(dev_attention_finish, set)

#endif
