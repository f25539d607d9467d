/* A whole decoder on the device: its weights, one step as one graph, and steps queued ahead.
 *
 * The first failure in a public call is kept, and CALL() skips all that follows it, so the layers
 * read as their formulas. */
#include "decoder.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PAGE = 64,            /* tokens in a page of the cache */
    CHUNK = 512,          /* the most rows in a step, unless the batch is larger */
    ROW_BUCKET = 16,      /* a prompt's rows are padded to a multiple of this */
    AHEAD = 16,           /* steps in flight: their time must cover the link's round trip */
    PIECE = 2 << 20,      /* bytes of a weight that are sent at a time */
    MAX_SEQUENCES = 4096, /* these two keep every slot's number within an int32 */
    MAX_CACHE_TOKENS = 1 << 30,
    MAX_GRAPHS = 64, /* of one answer: three for its prompt, and one for each width */
};

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define LAYOUT(type, ...)                                                                          \
    ((dev_layout_t){type, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define OPTIONS(op, ...)                                                                           \
    (&(dev_##op##_options_t){.size = sizeof(dev_##op##_options_t), __VA_ARGS__})

typedef struct {
    dev_tensor_t weight, bias;
} linear_t;

typedef struct {
    dev_tensor_t attention_norm, q_norm, k_norm, mlp_norm;
    linear_t qkv, out, router, gate_up, down; /* in a mixture, the last two have all the experts */
    dev_tensor_t keys, values;                /* its cache */
} layer_t;

typedef struct {
    int32_t *tokens, *pages;
    int64_t length, page_count;
    int64_t cached; /* the first tokens, whose keys and values are known to be in the cache */
    int64_t queued; /* likewise, once the steps in flight have run */
    int32_t rows;   /* its part of the step that is being planned */
} sequence_t;

/* All that a step's ops depend on. The rest is in tensors, so one graph serves many steps. */
typedef struct {
    int64_t batch, rows, width; /* the last of the page table */
    bool draws;                 /* false for a prompt's earlier chunks, which only fill the cache */
} bucket_t;

struct decoder {
    dev_session_t *session;
    dev_status_t status;
    decoder_config_t config;
    decoder_options_t options;
    decoder_info_t info;

    dev_tensor_t *held; /* every handle that is made: a stack, freed back to a mark */
    size_t held_count, held_room;

    dev_tensor_t embedding, norm, cos, sin;
    linear_t head;
    layer_t layers[DECODER_MAX_LAYERS];

    int64_t max_rows, page_count, free_count;
    int32_t *free_pages; /* page 0 is never one of them: padding rows write there */
    sequence_t *sequences;

    /* A step reads its tokens from `ids`, and leaves the next step's there. */
    dev_tensor_t ids, inputs, written, seen, yes;
    int32_t *words;     /* the host's side of `ids`, and then of `inputs` */
    int32_t *arrivals;  /* what each step in flight gives */
    int64_t batch;      /* that the logits and `seen` are made for */
    size_t batch_mark;  /* which are held last */
    size_t graph_count; /* of the latest answer */
    struct {
        bucket_t bucket;
        dev_graph_t graph;
    } graphs[MAX_GRAPHS];
};

/* ---- Errors and handles ---------------------------------------------------------------------- */

static _Thread_local char message[1024];

const char *decoder_last_error(void)
{
    return message;
}

dev_status_t decoder_fail(dev_status_t status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return status;
}

static dev_status_t explain(dev_status_t status)
{
    return status ? decoder_fail(status, "%s", dev_last_error()) : DEV_OK;
}

#define CALL(d, call) ((d)->status = (d)->status ? (d)->status : explain(call))
#define FAIL(d, ...)  ((d)->status = (d)->status ? (d)->status : decoder_fail(__VA_ARGS__))

static void *allocate(decoder_t *d, int64_t count, size_t size)
{
    void *memory = d->status ? NULL : calloc((size_t)count + 1, size);
    if (!memory)
        FAIL(d, DEV_ERR_NO_MEMORY, "this host lacks the memory for the model's tables");
    return memory;
}

static dev_tensor_t hold(decoder_t *d, dev_tensor_t tensor)
{
    if (d->held_count == d->held_room) {
        dev_tensor_t *more = allocate(d, 2 * (int64_t)d->held_room + 64, sizeof *more);
        if (!more) {
            dev_tensor_free(d->session, &tensor);
            return tensor;
        }
        for (size_t i = 0; i < d->held_count; i++)
            more[i] = d->held[i];
        free(d->held);
        d->held = more;
        d->held_room = 2 * d->held_room + 64;
    }
    return d->held[d->held_count++] = tensor;
}

/* Frees the handles made since `held_count` was `mark`. Within a graph, those tensors then become
 * temporaries, which share their memory. */
static void release(decoder_t *d, size_t mark)
{
    while (d->held_count > mark)
        dev_tensor_free(d->session, &d->held[--d->held_count]);
}

static dev_tensor_t create(decoder_t *d, dev_layout_t layout)
{
    dev_tensor_t tensor = {0};
    CALL(d, dev_tensor_create(d->session, &layout, &tensor));
    return hold(d, tensor);
}

static size_t element_bytes(dev_dtype_t dtype)
{
    return dev_layout_bytes(&LAYOUT(dtype, 1));
}

/* `first` and `strides` count elements. NULL strides are dense. */
static dev_tensor_t view(decoder_t *d, dev_tensor_t of, int64_t first, dev_layout_t layout,
                         const int64_t *strides)
{
    dev_tensor_t tensor = {0};
    size_t offset = (size_t)first * element_bytes(layout.dtype);
    CALL(d, dev_tensor_view_strided(d->session, of, &layout, strides, offset, &tensor));
    return hold(d, tensor);
}

static dev_tensor_t view_rows(decoder_t *d, dev_tensor_t of, int64_t first, int64_t count)
{
    dev_tensor_t tensor = {0};
    CALL(d, dev_tensor_view_rows(d->session, of, first, count, &tensor));
    return hold(d, tensor);
}

static dev_tensor_t view_shape(decoder_t *d, dev_tensor_t of, dev_layout_t layout)
{
    dev_tensor_t tensor = {0};
    CALL(d, dev_tensor_view_shape(d->session, of, layout.rank, layout.shape, &tensor));
    return hold(d, tensor);
}

static bool is_float(dev_dtype_t dtype)
{
    return dtype == DEV_F32 || dtype == DEV_F16 || dtype == DEV_BF16;
}

static int64_t pages_for(int64_t tokens)
{
    return (tokens + PAGE - 1) / PAGE;
}

/* ---- One step -------------------------------------------------------------------------------- */

/* Where a step's inputs lie in the int32 words of `inputs`, after an int64 seed a sequence. */
typedef struct {
    int64_t counts, lengths, last_rows, positions, slots, pages, end;
} places_t;

static places_t places_of(bucket_t b)
{
    int64_t rows_at = 5 * b.batch, pages_at = rows_at + 2 * b.rows;
    return (places_t){2 * b.batch,
                      3 * b.batch,
                      4 * b.batch,
                      rows_at,
                      rows_at + b.rows,
                      pages_at,
                      pages_at + b.batch * b.width};
}

typedef struct {
    dev_tensor_t seeds, counts, lengths, last_rows, positions, slots, pages;
    int64_t rows;
    dev_tensor_t stream; /* the residual stream */
    dev_tensor_t update; /* the latest block's output, which the next norm adds to the stream */
} step_t;

static dev_tensor_t activations(decoder_t *d, int64_t rows, int64_t columns)
{
    return create(d, LAYOUT(d->info.activation_dtype, rows, columns));
}

/* With `counts`, each expert takes its own rows. */
static dev_tensor_t linear(decoder_t *d, linear_t by, dev_tensor_t in, const dev_tensor_t *counts,
                           dev_tensor_t out)
{
    const dev_matmul_options_t *options = OPTIONS(matmul, .transpose_b = true, .bias = by.bias);
    CALL(d, counts ? dev_grouped_matmul(d->session, in, by.weight, *counts, out, options)
                   : dev_matmul(d->session, in, by.weight, out, options));
    return out;
}

static dev_tensor_t gather(decoder_t *d, dev_tensor_t from, dev_tensor_t indices, int64_t rows)
{
    dev_tensor_t out = activations(d, rows, d->config.hidden);
    CALL(d, dev_gather_rows(d->session, from, indices, out));
    return out;
}

static void norm(decoder_t *d, dev_tensor_t weight, dev_tensor_t in, dev_tensor_t out)
{
    CALL(d,
         dev_rms_norm(d->session, in, out, OPTIONS(norm, .eps = d->config.eps, .weight = weight)));
}

static dev_tensor_t add_and_norm(decoder_t *d, const step_t *s, dev_tensor_t weight)
{
    dev_tensor_t out = activations(d, s->rows, d->config.hidden);
    CALL(d, dev_rms_norm(d->session, s->update, out,
                         OPTIONS(norm, .eps = d->config.eps, .weight = weight,
                                 .residual = s->stream, .sum = s->stream)));
    return out;
}

/* Puts the rows' keys and values in the cache, and returns their queries. */
static dev_tensor_t project(decoder_t *d, const step_t *s, const layer_t *layer, dev_tensor_t in)
{
    const decoder_config_t *c = &d->config;
    dev_dtype_t dtype = d->info.activation_dtype;
    int64_t T = s->rows, H = c->heads, G = c->kv_heads, D = c->head_dim;
    const int64_t strides[] = {(H + 2 * G) * D, D, 1};

    dev_tensor_t qkv = linear(d, layer->qkv, in, NULL, activations(d, T, strides[0]));
    dev_tensor_t q = view(d, qkv, 0, LAYOUT(dtype, T, H, D), strides);
    dev_tensor_t k = view(d, qkv, H * D, LAYOUT(dtype, T, G, D), strides);
    dev_tensor_t v = view(d, qkv, (H + G) * D, LAYOUT(dtype, T, G, D), strides);
    dev_tensor_t qk = view(d, qkv, 0, LAYOUT(dtype, T, H + G, D), strides);
    if (c->qk_norm) {
        norm(d, layer->q_norm, q, q);
        norm(d, layer->k_norm, k, k);
    }
    CALL(d, dev_rope(d->session, qk, d->cos, d->sin, qk, OPTIONS(rope, .positions = s->positions)));
    CALL(d, dev_cache_write(d->session, k, v, s->slots, layer->keys, layer->values, d->written));
    return q;
}

static void attend(decoder_t *d, const step_t *s, const layer_t *layer, dev_tensor_t q,
                   int64_t window)
{
    int64_t H = d->config.heads, D = d->config.head_dim;
    dev_tensor_t mixed = activations(d, s->rows, H * D);
    dev_tensor_t heads = view_shape(d, mixed, LAYOUT(0, s->rows, H, D));
    CALL(d,
         dev_attention(d->session, q, layer->keys, layer->values, heads,
                       OPTIONS(attention, .causal = true, .window = window, .counts = s->counts,
                               .lengths = s->lengths, .pages = s->pages, .written = d->written)));
    linear(d, layer->out, mixed, NULL, s->update);
}

static void mlp(decoder_t *d, const layer_t *layer, dev_tensor_t in, const dev_tensor_t *counts,
                int64_t rows, dev_tensor_t out)
{
    int64_t inner = counts ? d->config.expert_inner : d->config.inner;
    dev_tensor_t pairs = linear(d, layer->gate_up, in, counts, activations(d, rows, 2 * inner));
    dev_tensor_t gated = activations(d, rows, inner);
    CALL(d, dev_activate(d->session, DEV_SILU, pairs, gated,
                         OPTIONS(activate, .gate = DEV_GATE_SPLIT)));
    linear(d, layer->down, gated, counts, out);
}

/* Each token makes a row for each of its experts, and the rows are sorted by expert. */
static void mixture(decoder_t *d, const step_t *s, const layer_t *layer, dev_tensor_t in)
{
    const decoder_config_t *c = &d->config;
    int64_t T = s->rows, rows = T * c->top;
    dev_tensor_t logits = create(d, LAYOUT(DEV_F32, T, c->experts));
    dev_tensor_t shares = create(d, LAYOUT(DEV_F32, T, c->top));
    dev_tensor_t experts = create(d, LAYOUT(DEV_INT32, T, c->top));
    dev_tensor_t counts = create(d, LAYOUT(DEV_INT32, c->experts));
    dev_tensor_t sources = create(d, LAYOUT(DEV_INT32, rows));
    dev_tensor_t places = create(d, LAYOUT(DEV_INT32, T, c->top));
    dev_tensor_t results = activations(d, rows, c->hidden);

    linear(d, layer->router, in, NULL, logits);
    CALL(d, dev_route(d->session, logits, c->top, shares, experts,
                      OPTIONS(route, .normalize = c->normalize_top, .counts = counts,
                              .rows = sources, .places = places)));
    mlp(d, layer, gather(d, in, sources, rows), &counts, rows, results);
    CALL(d, dev_sum_rows(d->session, results, places, shares, s->update));
}

static void draw(decoder_t *d, const step_t *s)
{
    const decoder_options_t *o = &d->options;
    dev_tensor_t tokens = view_rows(d, d->ids, 0, s->rows);
    linear(d, d->head, add_and_norm(d, s, d->norm), NULL, d->info.logits);
    CALL(d, dev_sample(d->session, d->info.logits, tokens,
                       OPTIONS(sample, .temperature = o->temperature, .top_k = o->top_k,
                               .top_p = o->top_p, .penalty = o->penalty, .seeds = s->seeds,
                               .seen = d->seen)));
    if (d->seen.id) {
        dev_tensor_t column = view_shape(d, tokens, LAYOUT(0, s->rows, 1));
        CALL(d, dev_scatter(d->session, d->seen, -1, column, d->yes, d->seen, NULL));
    }
}

static void queue_ops(decoder_t *d, bucket_t b)
{
    const decoder_config_t *c = &d->config;
    size_t step_mark = d->held_count;
    places_t at = places_of(b);
    step_t s = {.rows = b.rows};
    s.seeds = view(d, d->inputs, 0, LAYOUT(DEV_INT64, b.batch), NULL);
    s.counts = view_rows(d, d->inputs, at.counts, b.batch);
    s.lengths = view_rows(d, d->inputs, at.lengths, b.batch);
    s.last_rows = view_rows(d, d->inputs, at.last_rows, b.batch);
    s.positions = view_rows(d, d->inputs, at.positions, b.rows);
    s.slots = view_rows(d, d->inputs, at.slots, b.rows);
    s.pages = view(d, d->inputs, at.pages, LAYOUT(DEV_INT32, b.batch, b.width), NULL);
    s.stream = gather(d, d->embedding, view_rows(d, d->ids, 0, b.rows), b.rows);
    s.update = activations(d, b.rows, c->hidden);
    norm(d, d->layers[0].attention_norm, s.stream, s.update);

    for (int64_t i = 0; i < c->layers; i++) {
        const layer_t *layer = &d->layers[i];
        bool is_last = i == c->layers - 1;
        size_t mark = d->held_count;
        dev_tensor_t in = i ? add_and_norm(d, &s, layer->attention_norm) : s.update;
        dev_tensor_t q = project(d, &s, layer, in);
        if (is_last && !b.draws)
            break;
        attend(d, &s, layer, q, c->windows[i]);
        release(d, mark);

        if (is_last && b.rows > b.batch) { /* only each sequence's last row matters from here */
            s.rows = b.batch;
            s.stream = gather(d, s.stream, s.last_rows, s.rows);
            s.update = gather(d, s.update, s.last_rows, s.rows);
            mark = d->held_count;
        }
        in = add_and_norm(d, &s, layer->mlp_norm);
        if (c->mixtures[i])
            mixture(d, &s, layer, in);
        else
            mlp(d, layer, in, NULL, s.rows, s.update);
        release(d, mark);
    }
    if (b.draws)
        draw(d, &s);
    release(d, step_mark);
}

/* ---- Graphs ---------------------------------------------------------------------------------- */

static dev_graph_t record(decoder_t *d, bucket_t bucket)
{
    dev_graph_t graph = {0};
    if (CALL(d, dev_graph_begin(d->session)) != DEV_OK)
        return graph;
    queue_ops(d, bucket);
    if (d->status)
        dev_graph_end(d->session, NULL, 0, NULL);
    CALL(d, dev_graph_end(d->session, NULL, 0, &graph));
    return graph;
}

static bool same_bucket(bucket_t a, bucket_t b)
{
    return a.batch == b.batch && a.rows == b.rows && a.width == b.width && a.draws == b.draws;
}

/* Its place in `graphs`, where it is added if it is new. */
static size_t find_graph(decoder_t *d, bucket_t bucket)
{
    size_t at = 0;
    while (at < d->graph_count && !same_bucket(d->graphs[at].bucket, bucket))
        at++;
    if (at == d->graph_count) {
        d->graphs[at].bucket = bucket;
        d->graphs[d->graph_count++].graph = (dev_graph_t){0};
    }
    return at;
}

/* Frees all but those with a bit in `wanted`, since each has its own temporaries. */
static void keep_graphs(decoder_t *d, uint64_t wanted)
{
    size_t kept = 0;
    for (size_t i = 0; i < d->graph_count; i++)
        if (wanted >> i & 1)
            d->graphs[kept++] = d->graphs[i];
        else
            dev_graph_free(d->session, &d->graphs[i].graph);
    d->graph_count = kept;
}

/* A step overwrites the whole of the logits, which clears any error that a cancel left on them. */
static void set_batch(decoder_t *d, int64_t batch)
{
    if (batch == d->batch)
        return;
    keep_graphs(d, 0);
    release(d, d->batch_mark);
    d->info.logits = create(d, LAYOUT(DEV_F32, batch, d->config.vocabulary));
    if (d->yes.id)
        d->seen = create(d, LAYOUT(DEV_BOOL, batch, d->config.vocabulary));
    d->batch = d->status ? 0 : batch;
}

/* ---- Generating ------------------------------------------------------------------------------ */

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the name */
#define FOR_EACH_SEQUENCE(s, i, d, answer)                                                         \
    for (int i = 0; (i) < (answer)->count && ((s) = &(d)->sequences[(answer)->sequences[i]]); (i)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Rounded up to a power of two: a device judges an op's cost by its shapes. */
static int64_t width_for(int64_t tokens)
{
    int64_t width = 1;
    while (width < pages_for(tokens))
        width *= 2;
    return width;
}

static int64_t padded(int64_t rows)
{
    return (rows + ROW_BUCKET - 1) / ROW_BUCKET * ROW_BUCKET;
}

/* Gives each sequence its `rows` of the next step, and counts them as queued. Prompts go in chunks,
 * of which the last has every sequence's last token, so that the whole batch draws in one step.
 * From then on a step has one row for each: the token that the step before drew. */
static bucket_t plan_step(decoder_t *d, const decoder_answer_t *answer)
{
    sequence_t *s;
    int64_t waiting = 0, longest = 0, rows = 0;
    FOR_EACH_SEQUENCE (s, i, d, answer) {
        waiting += s->rows = (int32_t)MAX(s->length - s->queued, 1);
        longest = MAX(longest, s->queued + s->rows);
    }
    bool draws = waiting <= d->max_rows;
    FOR_EACH_SEQUENCE (s, i, d, answer) {
        if (!draws)
            s->rows = (int32_t)MIN(s->rows - 1, d->max_rows - rows);
        s->queued += s->rows;
        rows += s->rows;
    }
    return (bucket_t){answer->count, rows == answer->count ? rows : padded(rows),
                      width_for(longest), draws};
}

static void rewind_plan(decoder_t *d, const decoder_answer_t *answer)
{
    sequence_t *s;
    FOR_EACH_SEQUENCE (s, i, d, answer)
        s->queued = s->cached;
}

/* Recording waits for the daemon, so it is all done before the first step is in flight. */
static void record_graphs(decoder_t *d, const decoder_answer_t *answer)
{
    uint64_t wanted = 0;
    rewind_plan(d, answer);
    for (int64_t drawn = 0; drawn < answer->tokens;) {
        bucket_t bucket = plan_step(d, answer);
        wanted |= UINT64_C(1) << find_graph(d, bucket);
        drawn += bucket.draws;
    }
    keep_graphs(d, wanted);
    for (size_t i = 0; i < d->graph_count; i++)
        if (!d->graphs[i].graph.id)
            d->graphs[i].graph = record(d, d->graphs[i].bucket);
}

/* None of this depends on a token that is yet to be drawn, so it can be written ahead. A draw's
 * seed follows from its place, so an answer is the same however it is batched or resumed. */
static void write_inputs(decoder_t *d, const decoder_answer_t *answer, bucket_t b, bool with_ids)
{
    sequence_t *s;
    places_t at = places_of(b);
    int32_t *ids = d->words, *words = ids + d->max_rows, row = 0;
    memset(ids, 0, (size_t)(d->max_rows + at.end) * sizeof *ids);
    FOR_EACH_SEQUENCE (s, i, d, answer) {
        for (int64_t position = s->queued - s->rows; position < s->queued; position++, row++) {
            ids[row] = with_ids ? s->tokens[position] : 0;
            words[at.positions + row] = (int32_t)position;
            words[at.slots + row] = s->pages[position / PAGE] * PAGE + (int32_t)(position % PAGE);
        }
        uint64_t seed = d->options.seed * UINT64_C(0x9E3779B97F4A7C15) +
                        ((uint64_t)answer->sequences[i] << 32) + (uint64_t)s->queued;
        memcpy(&words[2 * (size_t)i], &seed, sizeof seed);
        words[at.counts + i] = s->rows;
        words[at.lengths + i] = (int32_t)s->queued;
        words[at.last_rows + i] = row - 1;
        memcpy(&words[at.pages + i * b.width], s->pages,
               (size_t)pages_for(s->queued) * sizeof *words);
    }
    for (; row < b.rows; row++)
        words[at.slots + row] = row % PAGE;
    if (with_ids)
        CALL(d, dev_tensor_write(d->session, d->ids, 0, ids, (size_t)d->max_rows * sizeof *ids));
    CALL(d, dev_tensor_write(d->session, d->inputs, 0, words, (size_t)at.end * sizeof *words));
}

static void write_seen(decoder_t *d, const decoder_answer_t *answer)
{
    sequence_t *s;
    int64_t columns = d->config.vocabulary, size = answer->count * columns;
    bool *seen = allocate(d, size, sizeof *seen);
    FOR_EACH_SEQUENCE (s, i, d, answer)
        for (int64_t at = 0; seen && at < s->length; at++)
            seen[i * columns + s->tokens[at]] = true;
    CALL(d, dev_tensor_write(d->session, d->seen, 0, seen, (size_t)size));
    free(seen);
}

typedef struct {
    dev_read_t read;
    int32_t *tokens; /* NULL if it draws none */
} flight_t;

/* A chunk that draws nothing is read too, so that its failure cannot go unnoticed. */
static flight_t start_step(decoder_t *d, const decoder_answer_t *answer, bool with_ids,
                           int32_t *into)
{
    bucket_t b = plan_step(d, answer);
    flight_t flight = {.tokens = b.draws ? into : NULL};
    write_inputs(d, answer, b, with_ids);
    if (answer->op_by_op)
        queue_ops(d, b);
    else
        CALL(d, dev_graph_run(d->session, d->graphs[find_graph(d, b)].graph, NULL, 0));
    CALL(d, dev_read_start(d->session, b.draws ? d->ids : d->written, 0, into,
                           (size_t)(b.draws ? b.batch : 1) * sizeof *into, &flight.read));
    d->info.steps++;
    return flight;
}

/* Returns whether to go on. */
static bool finish_step(decoder_t *d, const decoder_answer_t *answer, flight_t *flight)
{
    sequence_t *s;
    if (CALL(d, dev_read_finish(d->session, &flight->read)) != DEV_OK || !flight->tokens)
        return !d->status;
    FOR_EACH_SEQUENCE (s, i, d, answer)
        if (flight->tokens[i] < 0 || flight->tokens[i] >= d->config.vocabulary)
            FAIL(d, DEV_ERR_RANGE,
                 "sequence %d has no token after position %" PRId64 ": its logits are NaN; check "
                 "the weights, or try activations of a wider type",
                 answer->sequences[i], s->length - 1);
    if (d->status)
        return false;
    FOR_EACH_SEQUENCE (s, i, d, answer) {
        s->cached = s->length;
        s->tokens[s->length++] = flight->tokens[i];
    }
    return !answer->on_tokens || answer->on_tokens(answer->context, flight->tokens);
}

static void run_ahead(decoder_t *d, const decoder_answer_t *answer)
{
    flight_t flights[AHEAD] = {0};
    int64_t started = 0, finished = 0, drawn = 0;
    bool going = !d->status;
    rewind_plan(d, answer);
    while (going && (drawn < answer->tokens || finished < started)) {
        if (drawn < answer->tokens && started - finished < AHEAD) {
            int64_t at = started++ % AHEAD;
            flights[at] = start_step(d, answer, !drawn, d->arrivals + at * answer->count);
            drawn += flights[at].tokens != NULL;
            going = !d->status;
        } else {
            d->info.waits += finished + 1 == started;
            going = finish_step(d, answer, &flights[finished++ % AHEAD]);
        }
    }
    for (int i = 0; i < AHEAD; i++)
        dev_read_abandon(d->session, &flights[i].read);
    if (started && (d->status || finished < started))
        dev_session_cancel(d->session);
}

/* Takes pages from the pool, or gives them back, until it has those for that many tokens. */
static void fit_pages(decoder_t *d, sequence_t *s, int64_t tokens)
{
    while (s->page_count < pages_for(tokens))
        s->pages[s->page_count++] = d->free_pages[--d->free_count];
    while (s->page_count > pages_for(tokens))
        d->free_pages[d->free_count++] = s->pages[--s->page_count];
}

static dev_status_t check_sequence(const decoder_t *d, int sequence, int64_t more)
{
    if (sequence < 0 || sequence >= d->options.sequences)
        return decoder_fail(DEV_ERR_RANGE, "there is no sequence %d: the decoder has %d", sequence,
                            d->options.sequences);
    int64_t length = d->sequences[sequence].length;
    if (more < 0 || more > d->options.context - length)
        return decoder_fail(DEV_ERR_RANGE,
                            "sequence %d has %" PRId64 " tokens, and cannot take %" PRId64
                            " more in a context of %" PRId64,
                            sequence, length, more, d->options.context);
    return DEV_OK;
}

/* The last token of an answer is drawn but not read, so it takes no position. */
static dev_status_t check_answer(const decoder_t *d, const decoder_answer_t *answer)
{
    bool taken[MAX_SEQUENCES] = {false};
    int64_t pages = 0;
    if (answer->count < 1 || answer->tokens < 1)
        return decoder_fail(DEV_ERR_INVALID, "an answer needs a sequence, and a token to add");
    for (int i = 0; i < answer->count; i++) {
        int number = answer->sequences[i];
        dev_status_t status = check_sequence(d, number, answer->tokens - 1);
        if (status != DEV_OK)
            return status;
        const sequence_t *s = &d->sequences[number];
        if (!s->length || taken[number])
            return decoder_fail(DEV_ERR_INVALID, "sequence %d %s", number,
                                s->length ? "is in the batch twice" : "is empty: append a prompt");
        taken[number] = true;
        pages += pages_for(s->length + answer->tokens - 1) - s->page_count;
    }
    if (pages > d->free_count)
        return decoder_fail(DEV_ERR_NO_MEMORY,
                            "the cache is full: the answer needs %" PRId64 " more pages of %d "
                            "tokens, and %" PRId64
                            " are free; ask for less, or truncate a sequence",
                            pages, PAGE, d->free_count);
    return DEV_OK;
}

dev_status_t decoder_generate(decoder_t *d, const decoder_answer_t *answer)
{
    sequence_t *s;
    if ((d->status = check_answer(d, answer)) != DEV_OK)
        return d->status;
    FOR_EACH_SEQUENCE (s, i, d, answer)
        fit_pages(d, s, s->length + answer->tokens - 1);
    set_batch(d, answer->count);
    if (!answer->op_by_op)
        record_graphs(d, answer);
    if (d->seen.id)
        write_seen(d, answer);
    run_ahead(d, answer);
    FOR_EACH_SEQUENCE (s, i, d, answer)
        fit_pages(d, s, s->cached);
    return d->status;
}

dev_status_t decoder_append(decoder_t *d, int sequence, const int32_t *tokens, int64_t count)
{
    dev_status_t status = check_sequence(d, sequence, count);
    for (int64_t i = 0; status == DEV_OK && i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= d->config.vocabulary)
            status = decoder_fail(DEV_ERR_RANGE,
                                  "token %" PRId64 " is %d, but the vocabulary has %" PRId64, i,
                                  tokens[i], d->config.vocabulary);
    for (int64_t i = 0; status == DEV_OK && i < count; i++)
        d->sequences[sequence].tokens[d->sequences[sequence].length++] = tokens[i];
    return status;
}

dev_status_t decoder_truncate(decoder_t *d, int sequence, int64_t length)
{
    if (sequence < 0 || sequence >= d->options.sequences)
        return check_sequence(d, sequence, 0);
    sequence_t *s = &d->sequences[sequence];
    s->length = MIN(s->length, MAX(length, 0));
    s->cached = MIN(s->cached, MAX(s->length - 1, 0)); /* the last is read again, for its logits */
    fit_pages(d, s, s->cached);
    return DEV_OK;
}

const decoder_info_t *decoder_info(const decoder_t *d)
{
    return &d->info;
}

/* ---- Weights --------------------------------------------------------------------------------- */

#define EMBEDDING "model.embed_tokens.weight"
#define HEAD      "lm_head.weight"

typedef struct {
    const dev_entry_info_t *info;
    bool used;
} entry_t;

/* The weights are described once, and that description is walked three times. */
typedef struct {
    decoder_t *d;
    enum { CHECK, CREATE, SEND } pass;
    const dev_state_t *state; /* NULL: random weights */
    entry_t *entries;         /* sorted by name */
    size_t entry_count;
    char prefix[32]; /* of the names: the layer's */
    uint64_t random;
    char *buffer;       /* two pieces, on the host */
    dev_tensor_t stage; /* and on the device */
} loader_t;

static int by_name(const void *a, const void *b)
{
    return strcmp(((const entry_t *)a)->info->name, ((const entry_t *)b)->info->name);
}

static entry_t *find_entry(const loader_t *l, const char *name)
{
    entry_t key = {.info = &(dev_entry_info_t){.name = name}};
    return l->entries ? bsearch(&key, l->entries, l->entry_count, sizeof key, by_name) : NULL;
}

static const char *shape_text(uint32_t rank, const int64_t *shape, char text[static 128])
{
    int size = sprintf(text, "[");
    for (uint32_t i = 0; i < MIN(rank, 5); i++)
        size += sprintf(text + size, "%s%" PRId64, i ? ", " : "", shape[i]);
    sprintf(text + size, "]");
    return text;
}

/* Returns its type. */
static dev_dtype_t check_entry(loader_t *l, const char *name, dev_layout_t wanted)
{
    char has[128], needs[128];
    entry_t *entry = find_entry(l, name);
    if (!entry) {
        FAIL(l->d, DEV_ERR_NOT_FOUND, "the checkpoint lacks %s, which its config calls for", name);
        return DEV_F32;
    }
    const dev_entry_info_t *info = entry->info;
    dev_dtype_t dtype = dev_dtype_from_name(info->dtype);
    if (!is_float(dtype))
        FAIL(l->d, DEV_ERR_UNSUPPORTED, "%s is %s: use a checkpoint in f32, f16 or bf16", name,
             info->dtype);
    if (info->rank != wanted.rank ||
        memcmp(info->shape, wanted.shape, wanted.rank * sizeof *wanted.shape) != 0)
        FAIL(l->d, DEV_ERR_SHAPE, "%s is %s, but its config calls for %s", name,
             shape_text(info->rank, info->shape, has),
             shape_text(wanted.rank, wanted.shape, needs));
    entry->used = true;
    return dtype;
}

/* From 0 to below 1. */
static double next_random(loader_t *l)
{
    l->random = l->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (double)(l->random >> 11) * 0x1p-53;
}

/* Fills the rows of `to` from `first` on with a checkpoint's tensor of that shape, a piece at a
 * time. The device converts each. A random piece is some part of the noise that is on the stage. */
static void part(loader_t *l, dev_tensor_t to, int64_t first, dev_layout_t shape,
                 const char *format, ...) __attribute__((format(printf, 5, 6)));
static void part(loader_t *l, dev_tensor_t to, int64_t first, dev_layout_t shape,
                 const char *format, ...)
{
    decoder_t *d = l->d;
    char name[128];
    va_list arguments;
    va_start(arguments, format);
    int size = sprintf(name, "%s", l->prefix);
    vsnprintf(name + size, sizeof name - (size_t)size, format, arguments);
    va_end(arguments);
    dev_dtype_t from = l->state ? check_entry(l, name, shape) : DEV_F32;
    dev_layout_t layout;
    if (l->pass != SEND || CALL(d, dev_tensor_layout(d->session, to, &layout)) != DEV_OK)
        return;

    dev_dtype_t dtype = layout.dtype;
    int64_t rows = shape.shape[0] * (shape.rank == 3 ? shape.shape[1] : 1);
    size_t row_bytes = element_bytes(from) * (size_t)(layout.rank == 2 ? layout.shape[1] : 1);
    layout.dtype = from;
    for (int64_t row = 0; row < rows && !d->status; row += layout.shape[0]) {
        layout.shape[0] = MIN(rows - row, (int64_t)(PIECE / row_bytes));
        size_t mark = d->held_count, bytes = dev_layout_bytes(&layout);
        int64_t offset = l->state ? 0 : (int64_t)(next_random(l) * PIECE / sizeof(float));
        dev_tensor_t out = view_rows(d, to, first + row, layout.shape[0]);
        bool direct = l->state && from == dtype;
        dev_tensor_t in = direct ? out : view(d, l->stage, offset, layout, NULL);
        if (l->state) {
            CALL(d, dev_state_read(l->state, name, (size_t)row * row_bytes, l->buffer, bytes));
            CALL(d, dev_tensor_write(d->session, in, 0, l->buffer, bytes));
        }
        if (!direct)
            CALL(d, is_float(dtype) ? dev_cast(d->session, in, out)
                                    : dev_quantize(d->session, in, out, NULL));
        release(d, mark);
    }
}

/* Returns its bytes, in the first pass. */
static uint64_t weight(loader_t *l, dev_tensor_t *tensor, dev_layout_t layout)
{
    uint64_t bytes = l->pass == CHECK ? dev_layout_bytes(&layout) : 0;
    if (l->pass == CREATE)
        *tensor = create(l->d, layout);
    l->d->info.weight_bytes += bytes;
    l->d->info.token_bytes += bytes;
    return bytes;
}

/* Among random weights, it is all `gain`. */
static void load_norm(loader_t *l, dev_tensor_t *norm, const char *name, int64_t size, double gain)
{
    weight(l, norm, LAYOUT(l->d->info.activation_dtype, size));
    if (l->state)
        part(l, *norm, 0, LAYOUT(0, size), "%s.weight", name);
    else if (l->pass == SEND)
        CALL(l->d, dev_fill(l->d->session, gain, *norm));
}

typedef struct {
    const char *name;
    int64_t outputs;
} projection_t;

/* Projections of one input are merged into one matmul. The list ends with zeros. */
#define PROJECTIONS(...) ((const projection_t[]){__VA_ARGS__, {0}})

static void load_linear(loader_t *l, linear_t *linear, dev_dtype_t dtype, int64_t inputs, bool bias,
                        const projection_t *list)
{
    int64_t outputs = 0, first = 0;
    for (const projection_t *p = list; p->name; p++)
        outputs += p->outputs;
    weight(l, &linear->weight, LAYOUT(dtype, outputs, inputs));
    if (bias)
        weight(l, &linear->bias, LAYOUT(l->d->info.activation_dtype, outputs));
    for (const projection_t *p = list; p->name; first += p++->outputs) {
        part(l, linear->weight, first, LAYOUT(0, p->outputs, inputs), "%s.weight", p->name);
        if (bias)
            part(l, linear->bias, first, LAYOUT(0, p->outputs), "%s.bias", p->name);
    }
}

/* A checkpoint has either one tensor of that name for all the experts, or each one's own. */
static void load_experts(loader_t *l, linear_t *linear, const char *name, int64_t outputs,
                         int64_t inputs, const projection_t *list)
{
    decoder_t *d = l->d;
    int64_t experts = d->config.experts, first = 0;
    dev_layout_t layout = LAYOUT(d->info.weight_dtype, experts, outputs, inputs);
    uint64_t bytes = weight(l, &linear->weight, layout);
    d->info.token_bytes -= bytes / (uint64_t)experts * (uint64_t)(experts - d->config.top);

    char stacked[128];
    snprintf(stacked, sizeof stacked, "%smlp.experts.%s", l->prefix, name);
    size_t mark = d->held_count;
    dev_tensor_t rows = {0};
    if (l->pass == SEND)
        rows = view_shape(d, linear->weight, LAYOUT(0, experts * outputs, inputs));
    if (!l->state || find_entry(l, stacked))
        part(l, rows, 0, layout, "mlp.experts.%s", name);
    else
        for (int64_t e = 0; e < experts && !d->status; e++)
            for (const projection_t *p = list; p->name; first += p++->outputs)
                part(l, rows, first, LAYOUT(0, p->outputs, inputs),
                     "mlp.experts.%" PRId64 ".%s.weight", e, p->name);
    release(d, mark);
}

static void load_layer(loader_t *l, layer_t *layer, bool is_mixture)
{
    const decoder_config_t *c = &l->d->config;
    dev_dtype_t dtype = l->d->info.weight_dtype;
    int64_t q = c->heads * c->head_dim, kv = c->kv_heads * c->head_dim;
    int64_t inner = is_mixture ? c->expert_inner : c->inner;

    /* Random attention averages, so at full strength all tokens grow alike, and choose the same few
     * experts. A mixture would then seem faster than a trained one. */
    load_norm(l, &layer->attention_norm, "input_layernorm", c->hidden, c->experts ? 0.01 : 1);
    load_linear(
        l, &layer->qkv, dtype, c->hidden, c->qkv_bias,
        PROJECTIONS({"self_attn.q_proj", q}, {"self_attn.k_proj", kv}, {"self_attn.v_proj", kv}));
    if (c->qk_norm) {
        load_norm(l, &layer->q_norm, "self_attn.q_norm", c->head_dim, 1);
        load_norm(l, &layer->k_norm, "self_attn.k_norm", c->head_dim, 1);
    }
    load_linear(l, &layer->out, dtype, q, c->out_bias,
                PROJECTIONS({"self_attn.o_proj", c->hidden}));
    load_norm(l, &layer->mlp_norm, "post_attention_layernorm", c->hidden, 1);
    if (is_mixture) {
        load_linear(l, &layer->router, l->d->info.activation_dtype, c->hidden, false,
                    PROJECTIONS({"mlp.gate", c->experts}));
        load_experts(l, &layer->gate_up, "gate_up_proj", 2 * inner, c->hidden,
                     PROJECTIONS({"gate_proj", inner}, {"up_proj", inner}));
        load_experts(l, &layer->down, "down_proj", c->hidden, inner,
                     PROJECTIONS({"down_proj", c->hidden}));
    } else {
        load_linear(l, &layer->gate_up, dtype, c->hidden, c->mlp_bias,
                    PROJECTIONS({"mlp.gate_proj", inner}, {"mlp.up_proj", inner}));
        load_linear(l, &layer->down, dtype, inner, c->mlp_bias,
                    PROJECTIONS({"mlp.down_proj", c->hidden}));
    }
}

static void load_model(loader_t *l, unsigned pass)
{
    decoder_t *d = l->d;
    const decoder_config_t *c = &d->config;
    dev_layout_t table = LAYOUT(is_float(d->info.weight_dtype) ? d->info.weight_dtype : DEV_QINT8,
                                c->vocabulary, c->hidden);
    l->pass = pass;
    *l->prefix = 0;
    uint64_t bytes = weight(l, &d->embedding, table);
    part(l, d->embedding, 0, table, EMBEDDING);
    if (c->tied) {
        d->head.weight = d->embedding;
    } else {
        weight(l, &d->head.weight, table);
        part(l, d->head.weight, 0, table, HEAD);
        d->info.token_bytes -= bytes;
    }
    load_norm(l, &d->norm, "model.norm", c->hidden, 1);
    for (int i = 0; i < c->layers && !d->status; i++) {
        sprintf(l->prefix, "model.layers.%d.", i);
        load_layer(l, &d->layers[i], c->mixtures[i]);
        if (pass != CHECK)
            CALL(d, dev_session_wait(d->session));
    }
}

/* A checkpoint may store a tied head all the same. If that differs, transformers unties it. */
static bool head_differs(loader_t *l, const dev_entry_info_t *head)
{
    const entry_t *table = find_entry(l, EMBEDDING);
    bool differs =
        !table || strcmp(head->dtype, table->info->dtype) != 0 || head->bytes != table->info->bytes;
    for (size_t at = 0; !differs && !*head->tied_to && at < head->bytes; at += PIECE) {
        size_t size = MIN(head->bytes - at, PIECE);
        CALL(l->d, dev_state_read(l->state, HEAD, at, l->buffer, size));
        CALL(l->d, dev_state_read(l->state, EMBEDDING, at, l->buffer + PIECE, size));
        differs = l->d->status || memcmp(l->buffer, l->buffer + PIECE, size) != 0;
    }
    return differs;
}

/* A tensor that is left over means that the config describes another model. */
static void check_weights(loader_t *l)
{
    decoder_t *d = l->d;
    const dev_contents_t *contents = l->state ? dev_state_contents(l->state) : NULL;
    if (contents && (l->entries = allocate(d, (int64_t)contents->entry_count, sizeof(entry_t)))) {
        for (; l->entry_count < contents->entry_count; l->entry_count++)
            l->entries[l->entry_count].info = contents->entries[l->entry_count];
        qsort(l->entries, l->entry_count, sizeof *l->entries, by_name);
    }
    entry_t *head = find_entry(l, HEAD);
    if (d->config.tied && head)
        head->used = d->config.tied = !head_differs(l, head->info);
    load_model(l, CHECK);
    for (size_t i = 0; i < l->entry_count; i++)
        if (!l->entries[i].used && !strstr(l->entries[i].info->name, "rotary_emb.inv_freq"))
            FAIL(d, DEV_ERR_MISMATCH, "the checkpoint has %s, for which its config has no place",
                 l->entries[i].info->name);
}

/* In f32 throughout, as transformers has it. */
static void send_rope_table(loader_t *l, dev_tensor_t table, float (*function)(float))
{
    decoder_t *d = l->d;
    float *values = (float *)l->buffer;
    size_t pairs = (size_t)d->config.head_dim / 2, all = (size_t)d->options.context * pairs;
    for (size_t first = 0, count; first < all && !d->status; first += count) {
        count = MIN(all - first, PIECE / sizeof *values);
        for (size_t i = 0; i < count; i++) {
            size_t position = (first + i) / pairs, pair = (first + i) % pairs;
            values[i] =
                d->config.rope_scale * function((float)position * d->config.rope_frequencies[pair]);
        }
        CALL(d, dev_tensor_write(d->session, table, first * sizeof *values, values,
                                 count * sizeof *values));
    }
}

/* Random weights are uniform, with the deviation of 0.02 that training starts from. */
static void send_weights(loader_t *l)
{
    decoder_t *d = l->d;
    size_t mark = d->held_count, bytes = 2 * (size_t)PIECE;
    l->stage = create(d, LAYOUT(DEV_UINT8, (int64_t)bytes));
    if (!l->state && !d->status) {
        for (size_t i = 0; i < bytes / sizeof(float); i++)
            ((float *)l->buffer)[i] = (float)(0.02 * sqrt(12) * (next_random(l) - 0.5));
        CALL(d, dev_tensor_write(d->session, l->stage, 0, l->buffer, bytes));
    }
    send_rope_table(l, d->cos, cosf);
    send_rope_table(l, d->sin, sinf);
    load_model(l, SEND);
    release(d, mark);
}

/* ---- Opening --------------------------------------------------------------------------------- */

static void settle_options(decoder_t *d)
{
    decoder_options_t *o = &d->options;
    dev_dtype_t weights = o->weight_dtype, floats = o->activation_dtype;
    floats = floats ? floats : is_float(weights) ? weights : d->config.dtype;
    d->info.activation_dtype = floats;
    d->info.weight_dtype = weights ? weights : floats;
    if (!is_float(floats) || (is_float(weights) && weights != floats))
        FAIL(d, DEV_ERR_INVALID,
             "activations are f32, f16 or bf16, and weights have their type or a quantised one");
    if (o->context < 1 || o->context > d->config.max_positions)
        FAIL(d, DEV_ERR_RANGE,
             "a context of %" PRId64 " tokens is outside the model's max_position_embeddings, "
             "%" PRId64 "; ask for fewer",
             o->context, d->config.max_positions);
    if (o->sequences < 1 || o->sequences > MAX_SEQUENCES)
        FAIL(d, DEV_ERR_RANGE, "%d sequences are not from 1 to %d", o->sequences, MAX_SEQUENCES);
    if (!d->status && !o->cache_tokens)
        o->cache_tokens = o->sequences * pages_for(o->context) * PAGE;
    if (o->cache_tokens < 1 || o->cache_tokens > MAX_CACHE_TOKENS)
        FAIL(d, DEV_ERR_RANGE, "a cache of %" PRId64 " tokens is not from 1 to %d", o->cache_tokens,
             MAX_CACHE_TOKENS);
    if (d->status)
        return;
    d->page_count = 1 + pages_for(o->cache_tokens);
    d->max_rows = padded(MAX(MIN(CHUNK, o->sequences * o->context), o->sequences));
}

static dev_layout_t cache_layout(const decoder_t *d)
{
    const decoder_config_t *c = &d->config;
    return LAYOUT(d->info.activation_dtype, d->page_count, PAGE, c->kv_heads, c->head_dim);
}

static void check_memory(decoder_t *d)
{
    dev_layout_t cache = cache_layout(d);
    const dev_device_info_t *device = dev_session_device(d->session);
    uint64_t unused = device->memory_total - MIN(device->memory_used, device->memory_total);
    uint64_t room = d->options.memory ? d->options.memory : unused;
    d->info.cache_bytes = 2 * (uint64_t)d->config.layers * dev_layout_bytes(&cache);
    if (d->info.weight_bytes + d->info.cache_bytes > room)
        FAIL(d, DEV_ERR_NO_MEMORY,
             "the model does not fit: its weights take %.2f GiB and its cache %.2f GiB, but %s has "
             "%.2f GiB free; choose a smaller type for the weights, or a smaller batch or context",
             (double)d->info.weight_bytes / 0x1p30, (double)d->info.cache_bytes / 0x1p30,
             device->name, (double)room / 0x1p30);
}

/* Within a page each head's tokens follow each other, which is how attention reads them. */
static dev_tensor_t create_cache(decoder_t *d)
{
    int64_t G = d->config.kv_heads, D = d->config.head_dim;
    dev_layout_t layout = cache_layout(d);
    return view(d, create(d, layout), 0, layout, (int64_t[]){G * PAGE * D, D, PAGE * D, 1});
}

/* Ends by recording the largest step, which shows whether the device has every op. */
static void create_state(decoder_t *d)
{
    const decoder_options_t *o = &d->options;
    bucket_t largest = {o->sequences, d->max_rows, width_for(o->context), true};
    int64_t words = places_of(largest).end;
    d->words = allocate(d, d->max_rows + words, sizeof *d->words);
    d->arrivals = allocate(d, (int64_t)AHEAD * o->sequences, sizeof *d->arrivals);
    d->free_pages = allocate(d, d->page_count, sizeof *d->free_pages);
    for (int64_t page = d->page_count - 1; page > 0 && !d->status; page--)
        d->free_pages[d->free_count++] = (int32_t)page;
    d->sequences = allocate(d, o->sequences, sizeof *d->sequences);
    for (int i = 0; i < o->sequences && !d->status; i++) {
        d->sequences[i].tokens = allocate(d, o->context + 1, sizeof(int32_t));
        d->sequences[i].pages = allocate(d, pages_for(o->context), sizeof(int32_t));
    }

    for (int64_t i = 0; i < d->config.layers; i++) {
        d->layers[i].keys = create_cache(d);
        d->layers[i].values = create_cache(d);
    }
    d->cos = create(d, LAYOUT(DEV_F32, o->context, d->config.head_dim / 2));
    d->sin = create(d, LAYOUT(DEV_F32, o->context, d->config.head_dim / 2));
    d->ids = create(d, LAYOUT(DEV_INT32, d->max_rows));
    d->inputs = create(d, LAYOUT(DEV_INT32, words));
    d->written = create(d, (dev_layout_t){.dtype = DEV_INT32});
    if (o->penalty != 0 && o->penalty != 1) {
        d->yes = create(d, LAYOUT(DEV_BOOL, 1, 1));
        CALL(d, dev_tensor_write(d->session, d->yes, 0, &(bool){true}, 1));
    }
    d->batch_mark = d->held_count;
    set_batch(d, o->sequences);
    CALL(d, dev_session_wait(d->session));
    dev_graph_t trial = record(d, largest);
    dev_graph_free(d->session, &trial);
}

dev_status_t decoder_open(dev_session_t *session, const decoder_config_t *config,
                          const dev_state_t *weights, const decoder_options_t *options,
                          decoder_t **out_decoder)
{
    decoder_t *d = calloc(1, sizeof *d);
    if (!d)
        return decoder_fail(DEV_ERR_NO_MEMORY, "this host lacks the memory for a decoder");
    d->session = session;
    d->config = *config;
    d->options = *options;
    settle_options(d);
    loader_t l = {d, .state = weights, .random = options->seed, .buffer = allocate(d, 2, PIECE)};
    if (!d->status) {
        check_weights(&l);
        check_memory(d);
        load_model(&l, CREATE);
        create_state(d);
        send_weights(&l);
    }
    free(l.entries);
    free(l.buffer);
    dev_status_t status = d->status;
    if (status == DEV_OK)
        *out_decoder = d;
    else
        decoder_close(&d);
    return status;
}

void decoder_close(decoder_t **decoder)
{
    decoder_t *d = *decoder;
    if (!d)
        return;
    keep_graphs(d, 0);
    release(d, 0);
    for (int i = 0; d->sequences && i < d->options.sequences; i++) {
        free(d->sequences[i].tokens);
        free(d->sequences[i].pages);
    }
    free(d->sequences);
    free(d->free_pages);
    free(d->arrivals);
    free(d->words);
    free(d->held);
    free(d);
    *decoder = NULL;
}
