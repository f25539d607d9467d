/* Runs the model. A step, with the draw of its tokens, is one graph, and several are in flight. */
#include "decoder.h"

#include <stdlib.h>
#include <string.h>

#include "model.h"
#include "scheduler.h"
#include "weights.h"

enum {
    AHEAD = 16,      /* steps in flight: their time must cover the link's round trip */
    MAX_GRAPHS = 64, /* of two answers: each has three for its prompt, and one for each width */
};

struct decoder {
    scope_t scope;
    model_t model;
    scheduler_t *scheduler;
    decoder_options_t options;
    decoder_info_t info;

    dev_tensor_t ids;       /* a step reads its tokens here, and leaves the next step's */
    dev_tensor_t inputs;    /* the rest of what it reads: see offsets_t */
    dev_tensor_t written;   /* see step_t */
    dev_tensor_t seen, yes; /* for a penalty: the tokens so far, and a true to mark one with */
    int32_t *words;         /* the host's copy of `ids` or of `inputs` */
    int32_t *arrivals;      /* [AHEAD, batch]: what the steps in flight give */

    int64_t batch;     /* that the logits and `seen` are made for */
    size_t batch_mark; /* those two are the scope's last */
    size_t graph_count;
    struct {
        bucket_t bucket;
        dev_graph_t graph;
    } graphs[MAX_GRAPHS];
};

/* ---- A step ---- */

static void queue_draw(decoder_t *d, int64_t batch)
{
    scope_t *s = &d->scope;
    const decoder_options_t *o = &d->options;
    dev_tensor_t tokens = scope_view_rows(s, d->ids, 0, batch);
    dev_tensor_t seeds = scope_view(s, d->inputs, 0, LAYOUT(DEV_INT64, batch), NULL);
    CALL(s, dev_sample(s->session, d->info.logits, tokens,
                       OPTIONS(sample, .temperature = o->temperature, .top_k = o->top_k,
                               .top_p = o->top_p, .penalty = o->penalty, .seeds = seeds,
                               .seen = d->seen)));
    if (d->seen.id) {
        dev_tensor_t column = scope_view_shape(s, tokens, LAYOUT(DEV_INT32, batch, 1));
        CALL(s, dev_scatter(s->session, d->seen, -1, column, d->yes, d->seen, NULL));
    }
}

static void queue_step(decoder_t *d, bucket_t b)
{
    scope_t *s = &d->scope;
    size_t mark = s->count;
    offsets_t at = bucket_offsets(b);
    step_t step = {
        .ids = scope_view_rows(s, d->ids, 0, b.rows),
        .positions = scope_view_rows(s, d->inputs, at.positions, b.rows),
        .slots = scope_view_rows(s, d->inputs, at.slots, b.rows),
        .counts = scope_view_rows(s, d->inputs, at.counts, b.batch),
        .lengths = scope_view_rows(s, d->inputs, at.lengths, b.batch),
        .pages = scope_view(s, d->inputs, at.pages, LAYOUT(DEV_INT32, b.batch, b.width), NULL),
        .written = d->written,
        .logits = b.draws ? d->info.logits : NO_TENSOR,
    };
    if (b.rows > b.batch)
        step.last_rows = scope_view_rows(s, d->inputs, at.last_rows, b.batch);
    model_forward(&d->model, &step);
    if (b.draws)
        queue_draw(d, b.batch);
    scope_release(s, mark, NO_TENSOR);
}

/* ---- Graphs ---- */

static dev_graph_t record(decoder_t *d, bucket_t bucket)
{
    scope_t *s = &d->scope;
    dev_graph_t graph = {0};
    if (CALL(s, dev_graph_begin(s->session)) != DEV_OK)
        return graph;
    queue_step(d, bucket);
    if (s->status)
        dev_graph_end(s->session, NULL, 0, NULL);
    CALL(s, dev_graph_end(s->session, NULL, 0, &graph));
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
            dev_graph_free(d->scope.session, &d->graphs[i].graph);
    d->graph_count = kept;
}

/* Recording waits for the daemon, so it is all done before the first step is in flight. */
static void record_graphs(decoder_t *d, int64_t tokens)
{
    size_t recorded = d->graph_count;
    uint64_t wanted = 0;
    for (int64_t drawn = 0; drawn < tokens;) {
        bucket_t bucket = scheduler_plan(d->scheduler);
        wanted |= UINT64_C(1) << find_graph(d, bucket);
        drawn += bucket.draws;
    }
    scheduler_rewind(d->scheduler);
    if (d->graph_count > recorded)
        keep_graphs(d, wanted);
    for (size_t i = 0; i < d->graph_count; i++)
        if (!d->graphs[i].graph.id)
            d->graphs[i].graph = record(d, d->graphs[i].bucket);
}

/* A step overwrites the whole of the logits, which clears any error that a cancel left on them. */
static void set_batch(decoder_t *d, int64_t batch)
{
    scope_t *s = &d->scope;
    if (batch == d->batch)
        return;
    keep_graphs(d, 0);
    scope_release(s, d->batch_mark, NO_TENSOR);
    d->info.logits = scope_create(s, LAYOUT(DEV_F32, batch, d->model.config.vocabulary));
    if (d->yes.id)
        d->seen = scope_create(s, LAYOUT(DEV_BOOL, batch, d->model.config.vocabulary));
    d->batch = s->status ? 0 : batch;
}

/* ---- Steps in flight ---- */

typedef struct {
    dev_read_t read;
    int32_t *tokens; /* NULL if it draws none */
} flight_t;

/* Each of these writes the whole tensor, which clears any error that a cancel left on it. */

static void write_ids(decoder_t *d)
{
    scope_t *s = &d->scope;
    size_t bytes = (size_t)scheduler_largest(d->scheduler).rows * sizeof *d->words;
    scheduler_fill_ids(d->scheduler, memset(d->words, 0, bytes));
    CALL(s, dev_tensor_write(s->session, d->ids, 0, d->words, bytes));
}

static void write_seen(decoder_t *d)
{
    scope_t *s = &d->scope;
    int64_t size = d->batch * d->model.config.vocabulary;
    bool *seen = scope_calloc(s, size, sizeof *seen);
    if (seen)
        scheduler_fill_seen(d->scheduler, seen);
    CALL(s, dev_tensor_write(s->session, d->seen, 0, seen, (size_t)size));
    free(seen);
}

/* A chunk that draws nothing is read too, so that its failure cannot go unnoticed. */
static flight_t start_step(decoder_t *d, bool op_by_op, bool in_prompt, int32_t *into)
{
    scope_t *s = &d->scope;
    bucket_t b = scheduler_plan(d->scheduler);
    if (in_prompt)
        write_ids(d);
    size_t bytes = (size_t)bucket_offsets(b).end * sizeof *d->words;
    scheduler_fill_inputs(d->scheduler, b, memset(d->words, 0, bytes));
    CALL(s, dev_tensor_write(s->session, d->inputs, 0, d->words, bytes));

    if (op_by_op)
        queue_step(d, b);
    else
        CALL(s, dev_graph_run(s->session, d->graphs[find_graph(d, b)].graph, NULL, 0));
    d->info.steps++;

    flight_t flight = {.tokens = b.draws ? into : NULL};
    CALL(s, dev_read_start(s->session, b.draws ? d->ids : d->written, 0, into,
                           (size_t)(b.draws ? b.batch : 1) * sizeof *into, &flight.read));
    return flight;
}

/* Returns whether to go on. */
static bool finish_step(decoder_t *d, const decoder_answer_t *answer, flight_t *flight)
{
    scope_t *s = &d->scope;
    if (CALL(s, dev_read_finish(s->session, &flight->read)) != DEV_OK || !flight->tokens)
        return !s->status;
    if ((s->status = scheduler_accept(d->scheduler, flight->tokens)) != DEV_OK)
        return false;
    return !answer->on_tokens || answer->on_tokens(answer->context, flight->tokens);
}

static void run_ahead(decoder_t *d, const decoder_answer_t *answer)
{
    scope_t *s = &d->scope;
    flight_t flights[AHEAD] = {0};
    int64_t started = 0, finished = 0, drawn = 0;
    bool going = !s->status;
    while (going && (drawn < answer->tokens || finished < started)) {
        if (drawn < answer->tokens && started - finished < AHEAD) {
            int64_t at = started++ % AHEAD;
            flights[at] = start_step(d, answer->op_by_op, !drawn, d->arrivals + at * d->batch);
            drawn += flights[at].tokens != NULL;
            going = !s->status;
        } else {
            d->info.waits += finished + 1 == started;
            going = finish_step(d, answer, &flights[finished++ % AHEAD]);
        }
    }
    for (int i = 0; i < AHEAD; i++)
        dev_read_abandon(s->session, &flights[i].read);
    if (started && (s->status || finished < started))
        dev_session_cancel(s->session);
}

dev_status_t decoder_generate(decoder_t *d, const decoder_answer_t *answer)
{
    if ((d->scope.status = scheduler_begin(d->scheduler, answer)) != DEV_OK)
        return d->scope.status;
    set_batch(d, answer->count);
    if (!answer->op_by_op)
        record_graphs(d, answer->tokens);
    if (d->seen.id)
        write_seen(d);
    run_ahead(d, answer);
    scheduler_end(d->scheduler);
    return d->scope.status;
}

dev_status_t decoder_append(decoder_t *d, int sequence, const int32_t *tokens, int64_t count)
{
    return scheduler_append(d->scheduler, sequence, tokens, count);
}

dev_status_t decoder_truncate(decoder_t *d, int sequence, int64_t length)
{
    return scheduler_truncate(d->scheduler, sequence, length);
}

const decoder_info_t *decoder_info(const decoder_t *d)
{
    return &d->info;
}

/* ---- Opening ---- */

static void choose_dtype(decoder_t *d)
{
    dev_dtype_t weights = d->options.weight_dtype, *activations = &d->options.activation_dtype;
    CALL(&d->scope, dev_activation_dtype(d->scope.session, activations));
    d->info.dtype = d->model.dtype = is_float(*activations) ? *activations
                                     : is_float(weights)    ? weights
                                                            : d->model.config.dtype;
    if ((*activations && *activations != d->model.dtype && !is_quantized(*activations)) ||
        (weights && weights != d->model.dtype && !is_quantized(weights)))
        FAIL(&d->scope, DEV_ERR_INVALID,
             "activations and weights each have a quantised type, or both the same float type");
}

static dev_layout_t cache_layout(const decoder_t *d)
{
    const decoder_config_t *c = &d->model.config;
    return LAYOUT(d->model.dtype, scheduler_pages(d->scheduler), PAGE_TOKENS, c->kv_heads,
                  c->head_dim);
}

static void check_memory(decoder_t *d)
{
    const decoder_config_t *c = &d->model.config;
    const dev_device_info_t *device = dev_session_device(d->scope.session);
    uint64_t unused = device->memory_total - MIN(device->memory_used, device->memory_total);
    uint64_t room = d->options.memory ? d->options.memory : unused;
    dev_layout_t cache = cache_layout(d);
    d->info.cache_bytes = 2 * (uint64_t)c->layers * dev_layout_bytes(&cache);
    uint64_t logit_bytes = sizeof(float) * (uint64_t)(d->options.sequences * c->vocabulary);
    if (d->info.weight_bytes + d->info.cache_bytes + logit_bytes > room)
        FAIL(&d->scope, DEV_ERR_NO_MEMORY,
             "the model does not fit: its weights take %.2f GiB and its cache and logits %.2f GiB, "
             "but %s has %.2f GiB free; choose a smaller type for the weights, or a smaller batch "
             "or context",
             (double)d->info.weight_bytes / 0x1p30,
             (double)(d->info.cache_bytes + logit_bytes) / 0x1p30, device->name,
             (double)room / 0x1p30);
}

/* Within a page each head's tokens follow each other, which is how attention reads them. */
static dev_tensor_t create_cache(decoder_t *d)
{
    int64_t G = d->model.config.kv_heads, D = d->model.config.head_dim;
    dev_layout_t layout = cache_layout(d);
    return scope_view(&d->scope, scope_create(&d->scope, layout), 0, layout,
                      (int64_t[]){G * PAGE_TOKENS * D, D, PAGE_TOKENS * D, 1});
}

static void create_state(decoder_t *d, bucket_t largest)
{
    scope_t *s = &d->scope;
    for (int64_t i = 0; i < d->model.config.layers; i++) {
        d->model.layers[i].keys = create_cache(d);
        d->model.layers[i].values = create_cache(d);
    }
    int64_t words = bucket_offsets(largest).end;
    d->words = scope_calloc(s, words, sizeof *d->words);
    d->arrivals = scope_calloc(s, AHEAD * largest.batch, sizeof *d->arrivals);
    d->ids = scope_create(s, LAYOUT(DEV_INT32, largest.rows));
    d->inputs = scope_create(s, LAYOUT(DEV_INT32, words));
    d->written = scope_create(s, (dev_layout_t){.dtype = DEV_INT32});
    if (d->options.penalty != 0 && d->options.penalty != 1) {
        d->yes = scope_create(s, LAYOUT(DEV_BOOL, 1, 1));
        CALL(s, dev_tensor_write(s->session, d->yes, 0, &(bool){true}, 1));
    }
    d->batch_mark = s->count;
    set_batch(d, largest.batch);
    CALL(s, dev_session_wait(s->session));
}

/* Recording the largest step shows whether the device has every op, before a weight is sent. */
static void load(decoder_t *d, const dev_state_t *state)
{
    const decoder_options_t *o = &d->options;
    weights_t weights = {&d->model, state, is_quantized(o->weight_dtype) ? o->weight_dtype : 0,
                         o->activation_dtype, .seed = o->seed};
    bucket_t largest = scheduler_largest(d->scheduler);
    if (!state && d->model.config.quantized && !o->weight_dtype)
        FAIL(&d->scope, DEV_ERR_INVALID,
             "a quantization_config is not applied to random weights: ask for their type");
    weights_check(&weights);
    d->info.weight_dtype = weights.stored ? weights.stored : d->model.dtype;
    d->info.activation_dtype = weights.rounded ? weights.rounded : d->model.dtype;
    d->info.weight_bytes = weights.bytes;
    d->info.token_bytes = weights.token_bytes;
    check_memory(d);
    weights_create(&weights, d->options.context);
    create_state(d, largest);
    dev_graph_t trial = record(d, largest);
    dev_graph_free(d->scope.session, &trial);
    weights_send(&weights);
    weights_close(&weights);
}

dev_status_t decoder_open(dev_session_t *session, const decoder_config_t *config,
                          const dev_state_t *weights, const decoder_options_t *options,
                          decoder_t **out_decoder)
{
    decoder_t *d = calloc(1, sizeof *d);
    if (!d)
        return decoder_fail(DEV_ERR_NO_MEMORY, "this host lacks the memory for a decoder");
    d->scope.session = session;
    d->model.scope = &d->scope;
    d->model.config = *config;
    d->options = *options;
    d->scope.status = scheduler_create(config, options, &d->scheduler);
    choose_dtype(d);
    if (!d->scope.status)
        load(d, weights);
    dev_status_t status = d->scope.status;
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
    scope_close(&d->scope);
    scheduler_destroy(&d->scheduler);
    free(d->arrivals);
    free(d->words);
    free(d);
    *decoder = NULL;
}
