#include "scheduler.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "scope.h"

enum {
    CHUNK_ROWS = 512,           /* the most in a step, unless the batch is larger */
    ROW_MULTIPLE = 16,          /* that a prompt's rows are padded to */
    MAX_CACHE_TOKENS = 1 << 30, /* so that a slot's number fits an int32 */
};

typedef struct {
    int32_t *tokens, *pages;
    int64_t length, page_count;
    int64_t cached;  /* the first tokens, whose keys and values are known to be in the cache */
    int64_t planned; /* likewise, once the planned steps have run */
    int32_t rows;    /* its part of the step that was planned last */
} sequence_t;

struct scheduler {
    int64_t vocabulary, context, max_rows;
    uint64_t seed;

    int64_t page_count, free_count;
    int32_t *free_pages; /* page 0 is never one of them: padding rows write there */

    int sequence_count, batch_count;
    sequence_t sequences[DECODER_MAX_SEQUENCES], *batch[DECODER_MAX_SEQUENCES];
};

static int64_t pages_for(int64_t tokens)
{
    return (tokens + PAGE_TOKENS - 1) / PAGE_TOKENS;
}

/* A power of two, not the whole context: a device judges an op's cost by its shapes. */
static int64_t width_for(int64_t tokens)
{
    int64_t width = 1;
    while (width < pages_for(tokens))
        width *= 2;
    return width;
}

static int64_t padded(int64_t rows)
{
    return (rows + ROW_MULTIPLE - 1) / ROW_MULTIPLE * ROW_MULTIPLE;
}

static int number_of(const scheduler_t *self, const sequence_t *s)
{
    return (int)(s - self->sequences);
}

dev_status_t scheduler_create(const decoder_config_t *config, const decoder_options_t *o,
                              scheduler_t **out_scheduler)
{
    if (o->context < 1 || o->context > config->max_positions)
        return decoder_fail(DEV_ERR_RANGE,
                            "a context of %" PRId64 " tokens is not from 1 to the model's %" PRId64
                            " positions",
                            o->context, config->max_positions);
    if (o->sequences < 1 || o->sequences > DECODER_MAX_SEQUENCES)
        return decoder_fail(DEV_ERR_RANGE, "%d sequences are not from 1 to %d", o->sequences,
                            DECODER_MAX_SEQUENCES);
    int64_t tokens =
        o->cache_tokens ? o->cache_tokens : o->sequences * pages_for(o->context) * PAGE_TOKENS;
    if (tokens < 1 || tokens > MAX_CACHE_TOKENS)
        return decoder_fail(DEV_ERR_RANGE, "a cache of %" PRId64 " tokens is not from 1 to %d",
                            tokens, MAX_CACHE_TOKENS);

    scope_t host = {0};
    scheduler_t *self = scope_calloc(&host, 1, sizeof *self);
    if (!self)
        return host.status;
    self->vocabulary = config->vocabulary;
    self->context = o->context;
    self->max_rows = padded(MAX(MIN(CHUNK_ROWS, o->sequences * o->context), o->sequences));
    self->seed = o->seed;
    self->page_count = 1 + pages_for(tokens);
    self->free_pages = scope_calloc(&host, self->page_count, sizeof *self->free_pages);
    for (int64_t page = self->page_count - 1; self->free_pages && page > 0; page--)
        self->free_pages[self->free_count++] = (int32_t)page;
    self->sequence_count = o->sequences;
    for (int i = 0; i < o->sequences; i++) {
        self->sequences[i].tokens = scope_calloc(&host, o->context + 1, sizeof(int32_t));
        self->sequences[i].pages = scope_calloc(&host, pages_for(o->context), sizeof(int32_t));
    }
    if (host.status)
        scheduler_destroy(&self);
    else
        *out_scheduler = self;
    return host.status;
}

void scheduler_destroy(scheduler_t **scheduler)
{
    scheduler_t *self = *scheduler;
    if (!self)
        return;
    for (int i = 0; i < self->sequence_count; i++) {
        free(self->sequences[i].tokens);
        free(self->sequences[i].pages);
    }
    free(self->free_pages);
    free(self);
    *scheduler = NULL;
}

int64_t scheduler_pages(const scheduler_t *self)
{
    return self->page_count;
}

bucket_t scheduler_largest(const scheduler_t *self)
{
    return (bucket_t){self->sequence_count, self->max_rows, width_for(self->context), true};
}

/* ---- Sequences and their pages ---- */

/* Takes pages from the pool, or gives them back, until it has those for that many tokens. */
static void fit_pages(scheduler_t *self, sequence_t *s, int64_t tokens)
{
    while (s->page_count < pages_for(tokens))
        s->pages[s->page_count++] = self->free_pages[--self->free_count];
    while (s->page_count > pages_for(tokens))
        self->free_pages[self->free_count++] = s->pages[--s->page_count];
}

/* NULL, with the message for a DEV_ERR_RANGE, if there is none. */
static sequence_t *find_sequence(scheduler_t *self, int number)
{
    if (number >= 0 && number < self->sequence_count)
        return &self->sequences[number];
    decoder_fail(DEV_ERR_RANGE, "there is no sequence %d: the decoder has %d", number,
                 self->sequence_count);
    return NULL;
}

/* Likewise if it has no room for that many more positions. */
static sequence_t *find_with_room(scheduler_t *self, int number, int64_t more)
{
    sequence_t *s = find_sequence(self, number);
    if (!s || (more >= 0 && more <= self->context - s->length))
        return s;
    decoder_fail(DEV_ERR_RANGE,
                 "sequence %d has %" PRId64 " tokens, and cannot take %" PRId64
                 " more in a context of %" PRId64,
                 number, s->length, more, self->context);
    return NULL;
}

dev_status_t scheduler_append(scheduler_t *self, int sequence, const int32_t *tokens, int64_t count)
{
    sequence_t *s = find_with_room(self, sequence, count);
    if (!s)
        return DEV_ERR_RANGE;
    for (int64_t i = 0; i < count; i++) {
        if (tokens[i] < 0 || tokens[i] >= self->vocabulary)
            return decoder_fail(DEV_ERR_RANGE,
                                "token %" PRId64 " of sequence %d is %d, but must be from 0 to "
                                "%" PRId64,
                                s->length + i, sequence, tokens[i], self->vocabulary - 1);
        s->tokens[s->length + i] = tokens[i];
    }
    s->length += count;
    return DEV_OK;
}

dev_status_t scheduler_truncate(scheduler_t *self, int sequence, int64_t length)
{
    sequence_t *s = find_sequence(self, sequence);
    if (!s)
        return DEV_ERR_RANGE;
    s->length = MIN(s->length, MAX(length, 0));
    s->cached = MIN(s->cached, MAX(s->length - 1, 0)); /* the last is read again, for its logits */
    fit_pages(self, s, s->cached);
    return DEV_OK;
}

/* The last token of an answer is drawn but not read, so it takes no position. */
dev_status_t scheduler_begin(scheduler_t *self, const decoder_answer_t *answer)
{
    bool taken[DECODER_MAX_SEQUENCES] = {false};
    int64_t pages = 0;
    if (answer->count < 1 || answer->tokens < 1)
        return decoder_fail(DEV_ERR_INVALID, "an answer needs a sequence, and a token to add");
    for (int i = 0; i < answer->count; i++) {
        int number = answer->sequences[i];
        sequence_t *s = find_with_room(self, number, answer->tokens - 1);
        if (!s)
            return DEV_ERR_RANGE;
        if (!s->length || taken[number])
            return decoder_fail(DEV_ERR_INVALID, "sequence %d %s", number,
                                s->length ? "is in the batch twice" : "is empty: append a prompt");
        taken[number] = true;
        self->batch[i] = s;
        pages += pages_for(s->length + answer->tokens - 1) - s->page_count;
    }
    if (pages > self->free_count)
        return decoder_fail(DEV_ERR_NO_MEMORY,
                            "the cache is full: the answer needs %" PRId64 " more pages of %d "
                            "tokens, and %" PRId64
                            " are free; ask for less, or truncate a sequence",
                            pages, PAGE_TOKENS, self->free_count);
    self->batch_count = answer->count;
    for (int i = 0; i < self->batch_count; i++)
        fit_pages(self, self->batch[i], self->batch[i]->length + answer->tokens - 1);
    scheduler_rewind(self);
    return DEV_OK;
}

dev_status_t scheduler_accept(scheduler_t *self, const int32_t *tokens)
{
    for (int i = 0; i < self->batch_count; i++)
        if (tokens[i] < 0 || tokens[i] >= self->vocabulary)
            return decoder_fail(DEV_ERR_RANGE,
                                "sequence %d has no token after position %" PRId64 ": its logits "
                                "are NaN; check the weights, or try activations of a wider type",
                                number_of(self, self->batch[i]), self->batch[i]->length - 1);
    for (int i = 0; i < self->batch_count; i++) {
        sequence_t *s = self->batch[i];
        s->cached = s->length;
        s->tokens[s->length++] = tokens[i];
    }
    return DEV_OK;
}

void scheduler_end(scheduler_t *self)
{
    for (int i = 0; i < self->batch_count; i++)
        fit_pages(self, self->batch[i], self->batch[i]->cached);
    self->batch_count = 0;
}

/* ---- Steps ---- */

/* Prompts go in chunks, of which the last has every sequence's last token, so that the whole batch
 * draws in one step. From then on a step has one row for each: the token that the step before
 * drew. */
bucket_t scheduler_plan(scheduler_t *self)
{
    int64_t waiting = 0, longest = 0, rows = 0;
    for (int i = 0; i < self->batch_count; i++) {
        sequence_t *s = self->batch[i];
        s->rows = (int32_t)MAX(s->length - s->planned, 1);
        waiting += s->rows;
        longest = MAX(longest, s->planned + s->rows);
    }
    bool draws = waiting <= self->max_rows;
    for (int i = 0; i < self->batch_count; i++) {
        sequence_t *s = self->batch[i];
        if (!draws)
            s->rows = (int32_t)MIN(s->rows - 1, self->max_rows - rows);
        s->planned += s->rows;
        rows += s->rows;
    }
    return (bucket_t){self->batch_count, rows == self->batch_count ? rows : padded(rows),
                      width_for(longest), draws};
}

void scheduler_rewind(scheduler_t *self)
{
    for (int i = 0; i < self->batch_count; i++)
        self->batch[i]->planned = self->batch[i]->cached;
}

offsets_t bucket_offsets(bucket_t b)
{
    offsets_t at = {.counts = 2 * b.batch};
    at.lengths = at.counts + b.batch;
    at.last_rows = at.lengths + b.batch;
    at.positions = at.last_rows + b.batch;
    at.slots = at.positions + b.rows;
    at.pages = at.slots + b.rows;
    at.end = at.pages + b.batch * b.width;
    return at;
}

/* A draw's seed follows from its sequence and position, not from its batch or its answer. */
void scheduler_fill_inputs(const scheduler_t *self, bucket_t b, int32_t *words)
{
    offsets_t at = bucket_offsets(b);
    int32_t row = 0;
    for (int i = 0; i < self->batch_count; i++) {
        const sequence_t *s = self->batch[i];
        for (int32_t p = (int32_t)s->planned - s->rows; p < s->planned; p++, row++) {
            words[at.positions + row] = p;
            words[at.slots + row] = s->pages[p / PAGE_TOKENS] * PAGE_TOKENS + p % PAGE_TOKENS;
        }
        uint64_t seed = self->seed * UINT64_C(0x9E3779B97F4A7C15) +
                        ((uint64_t)number_of(self, s) << 32) + (uint64_t)s->planned;
        memcpy(&words[2 * (size_t)i], &seed, sizeof seed);
        words[at.counts + i] = s->rows;
        words[at.lengths + i] = (int32_t)s->planned;
        words[at.last_rows + i] = row - 1;
        memcpy(&words[at.pages + i * b.width], s->pages,
               (size_t)pages_for(s->planned) * sizeof *words);
    }
    for (; row < b.rows; row++)
        words[at.slots + row] = row % PAGE_TOKENS;
}

void scheduler_fill_ids(const scheduler_t *self, int32_t *ids)
{
    for (int i = 0; i < self->batch_count; i++) {
        const sequence_t *s = self->batch[i];
        memcpy(ids, &s->tokens[s->planned - s->rows], (size_t)s->rows * sizeof *ids);
        ids += s->rows;
    }
}

void scheduler_fill_seen(const scheduler_t *self, bool *seen)
{
    for (int i = 0; i < self->batch_count; i++)
        for (int64_t at = 0; at < self->batch[i]->length; at++)
            seen[i * self->vocabulary + self->batch[i]->tokens[at]] = true;
}
