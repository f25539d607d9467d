/* The host's side of generation: the sequences' tokens, the cache's pages, and what each step
 * reads. No plan depends on a token that is yet to be drawn, so steps can be queued ahead. */
#ifndef SCHEDULER_H
#define SCHEDULER_H

#include "decoder.h"

enum { PAGE_TOKENS = 64 };

/* All that a step's ops depend on. The rest is in tensors, so one graph serves many steps. */
typedef struct {
    int64_t batch, rows, width; /* the last of the page table */
    bool draws;                 /* false for a prompt's earlier chunks, which only fill the cache */
} bucket_t;

/* A step's inputs are one array of int32 words, and these are their offsets in it. It starts with
 * an int64 seed for each sequence. model.h says what the others are. */
typedef struct {
    int64_t counts, lengths, last_rows, positions, slots, pages, end;
} offsets_t;

offsets_t bucket_offsets(bucket_t bucket);

typedef struct scheduler scheduler_t;

/* Checks the options' sizes. The caller ends *out_scheduler with scheduler_destroy(), which sets it
 * to NULL and accepts NULL. */
dev_status_t scheduler_create(const decoder_config_t *config, const decoder_options_t *options,
                              scheduler_t **out_scheduler);
void scheduler_destroy(scheduler_t **scheduler);

/* That the cache must have. */
int64_t scheduler_pages(const scheduler_t *self);

/* No step is larger in any respect. */
bucket_t scheduler_largest(const scheduler_t *self);

/* As decoder_append() and decoder_truncate(). */
dev_status_t scheduler_append(scheduler_t *self, int sequence, const int32_t *tokens,
                              int64_t count);
dev_status_t scheduler_truncate(scheduler_t *self, int sequence, int64_t length);

/* ---- An answer ---- */

/* The first checks the answer, and takes all the pages that it needs. The second gives back those
 * that it did not fill. */
dev_status_t scheduler_begin(scheduler_t *self, const decoder_answer_t *answer);
void scheduler_end(scheduler_t *self);

/* Plans the next step; and forgets every step whose tokens have not been accepted. */
bucket_t scheduler_plan(scheduler_t *self);
void scheduler_rewind(scheduler_t *self);

/* These fill zeroed arrays, for the step that was planned last: its inputs; and until a step has
 * drawn, its rows' tokens. */
void scheduler_fill_inputs(const scheduler_t *self, bucket_t bucket, int32_t *words);
void scheduler_fill_ids(const scheduler_t *self, int32_t *ids);

/* Marks each sequence's tokens in a zeroed [batch, vocabulary]. */
void scheduler_fill_seen(const scheduler_t *self, bool *seen);

/* Adds the token that a step drew to each of the batch, or fails and adds none. */
dev_status_t scheduler_accept(scheduler_t *self, const int32_t *tokens);

#endif
