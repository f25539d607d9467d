/* What both kernels need: where a task's rows and keys are, and which of those meet. */
#ifndef DEV_KERNELS_CPU_ATTENTION_ROWS_H
#define DEV_KERNELS_CPU_ATTENTION_ROWS_H

#include "kernels/cpu/attention/task.h"
#include "kernels/cpu/attention/vectors.h"
#include "kernels/cpu/isa.h"

DEV_ATTENTION_DECLARE(DEV_ISA_SUFFIX);
#define dev_attention_finish DEV_ISA_SYMBOL(dev_attention_finish)

/* A row of q, of out or of the mask. */
static inline char *row_of(const dev_attention_task_t *task, const dev_heads_t *heads,
                           int64_t group, int64_t row)
{
    const int64_t share = task->job->share;
    return heads->data + task->sequence.number * heads->sequence +
           (task->first_token + row / share) * heads->token +
           (group * share + row % share) * heads->head;
}

/* The keys that the rows from `first` to `last` see between them, mask aside. */
static inline dev_key_range_t keys_of(const dev_attention_task_t *task, int64_t first, int64_t last)
{
    const dev_attention_job_t *job = task->job;
    return dev_attention_keys(&job->a, task->sequence, first / job->share, last / job->share + 1);
}

/* Hands on a row's result for the task's keys. */
static inline void end_row(const dev_attention_task_t *task, int64_t group, int64_t row,
                           const dev_partial_t *partial)
{
    const dev_attention_t *a = &task->job->a;
    const int64_t index = group * task->sequence.queries * task->job->share + row;
    if (task->partials)
        memcpy(dev_partial_at(a, task->partials, index), partial,
               dev_padded_size(a->value_size) * sizeof(float));
    else
        dev_attention_finish(task, group, row, partial);
}

/* Some keys of one group. After the last, its rows repeat up to a multiple of LANES. */
typedef struct {
    int64_t first, count;
    const char *k[DEV_BLOCK_KEYS], *v[DEV_BLOCK_KEYS];
} block_t;

/* The keys from `first` to before `end`, if there are any. */
#define dev_attention_find_block DEV_ISA_SYMBOL(dev_attention_find_block)
void dev_attention_find_block(const dev_attention_task_t *task, int64_t group, int64_t first,
                              int64_t end, block_t *out_block);

TEMPLATE void prefetch_row(const char *row, int64_t bytes)
{
    for (int64_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch(row + at);
}

enum { SOME_SEEN = 1, SOME_HIDDEN = 2, SOME_BIASED = 4 };

/* What a row of the mask adds to the scores of `count` keys from `first`: -Inf where it hides one.
 * It fills whole vectors, and returns which of the above hold. */
#define dev_attention_load_bias DEV_ISA_SYMBOL(dev_attention_load_bias)
unsigned dev_attention_load_bias(const dev_attention_job_t *job, const char *row, int64_t first,
                                 int64_t count, vec_t *out_bias);

#endif
