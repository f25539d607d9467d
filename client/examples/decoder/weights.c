/* walk_model() describes the weights once, and runs three times: to check, create and send them. */
#include "weights.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EMBEDDING "model.embed_tokens.weight"
#define HEAD      "lm_head.weight"

enum { PIECE = 2 << 20 }; /* the bytes that are sent at a time */

/* ---- The checkpoint's entries ---- */

typedef struct weights_entry {
    const dev_entry_info_t *info;
    bool used;
} entry_t;

static int by_name(const void *a, const void *b)
{
    return strcmp(((const entry_t *)a)->info->name, ((const entry_t *)b)->info->name);
}

static void list_entries(weights_t *w)
{
    const dev_contents_t *contents = dev_state_contents(w->state);
    w->entries = scope_calloc(w->model->scope, (int64_t)contents->entry_count, sizeof(entry_t));
    if (!w->entries)
        return;
    for (; w->entry_count < contents->entry_count; w->entry_count++)
        w->entries[w->entry_count].info = contents->entries[w->entry_count];
    qsort(w->entries, w->entry_count, sizeof *w->entries, by_name);
}

static entry_t *find_entry(const weights_t *w, const char *name)
{
    entry_t key = {.info = &(dev_entry_info_t){.name = name}};
    return w->entries ? bsearch(&key, w->entries, w->entry_count, sizeof key, by_name) : NULL;
}

static const char *shape_text(uint32_t rank, const int64_t *shape, char text[static 128])
{
    int size = sprintf(text, "[");
    for (uint32_t i = 0; i < MIN(rank, 5); i++)
        size += sprintf(text + size, "%s%" PRId64, i ? ", " : "", shape[i]);
    sprintf(text + size, "]");
    return text;
}

static void check_entry(weights_t *w, const char *name, dev_layout_t wanted)
{
    scope_t *s = w->model->scope;
    char has[128], needs[128];
    entry_t *entry = find_entry(w, name);
    if (!entry) {
        FAIL(s, DEV_ERR_NOT_FOUND, "the checkpoint lacks %s, which its config calls for", name);
        return;
    }
    const dev_entry_info_t *info = entry->info;
    if (!is_float(dev_dtype_from_name(info->dtype)))
        FAIL(s, DEV_ERR_UNSUPPORTED, "%s is %s: use a checkpoint in f32, f16 or bf16", name,
             info->dtype);
    if (info->rank != wanted.rank ||
        memcmp(info->shape, wanted.shape, wanted.rank * sizeof *wanted.shape) != 0)
        FAIL(s, DEV_ERR_SHAPE, "%s is %s, but its config calls for %s", name,
             shape_text(info->rank, info->shape, has),
             shape_text(wanted.rank, wanted.shape, needs));
    entry->used = true;
}

/* A checkpoint may store a tied head all the same. If that differs, transformers unties it. */
static bool head_differs(weights_t *w, const dev_entry_info_t *head)
{
    scope_t *s = w->model->scope;
    const entry_t *table = find_entry(w, EMBEDDING);
    bool differs =
        !table || strcmp(head->dtype, table->info->dtype) != 0 || head->bytes != table->info->bytes;
    for (size_t at = 0; !differs && !*head->tied_to && at < head->bytes; at += PIECE) {
        size_t size = MIN(head->bytes - at, PIECE);
        CALL(s, dev_state_read(w->state, HEAD, at, w->buffer, size));
        CALL(s, dev_state_read(w->state, EMBEDDING, at, w->buffer + PIECE, size));
        differs = s->status || memcmp(w->buffer, w->buffer + PIECE, size) != 0;
    }
    return differs;
}

/* ---- Sending ---- */

/* From 0 to below 1. */
static double next_random(weights_t *w)
{
    w->random = w->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (double)(w->random >> 11) * 0x1p-53;
}

/* Fills the stage. The values are uniform, with the deviation of 0.02 that training starts from. */
static void send_noise(weights_t *w)
{
    scope_t *s = w->model->scope;
    size_t bytes = 2 * (size_t)PIECE;
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        ((float *)w->buffer)[i] = (float)(0.02 * sqrt(12) * (next_random(w) - 0.5));
    CALL(s, dev_tensor_write(s->session, w->stage, 0, w->buffer, bytes));
}

/* Fills the vector or the matrix `to` a piece at a time, and the device converts each. A random
 * piece is some part of the noise that is on the stage. */
static void send_entry(weights_t *w, const char *name, dev_tensor_t to)
{
    scope_t *s = w->model->scope;
    const entry_t *entry = find_entry(w, name);
    dev_layout_t whole = scope_layout(s, to), piece = whole;
    piece.dtype = entry ? dev_dtype_from_name(entry->info->dtype) : DEV_F32;
    piece.shape[0] = 1;
    size_t row_bytes = dev_layout_bytes(&piece), mark = s->count;
    for (int64_t row = 0; row < whole.shape[0] && !s->status; row += piece.shape[0]) {
        piece.shape[0] = MIN(whole.shape[0] - row, (int64_t)(PIECE / row_bytes));
        int64_t offset = entry ? 0 : (int64_t)(next_random(w) * PIECE / sizeof(float));
        bool direct = entry && piece.dtype == whole.dtype;
        dev_tensor_t out = scope_view_rows(s, to, row, piece.shape[0]);
        dev_tensor_t in = direct ? out : scope_view(s, w->stage, offset, piece, NULL);
        if (entry) {
            size_t bytes = dev_layout_bytes(&piece);
            CALL(s, dev_state_read(w->state, name, (size_t)row * row_bytes, w->buffer, bytes));
            CALL(s, dev_tensor_write(s->session, in, 0, w->buffer, bytes));
        }
        if (!direct)
            CALL(s, is_float(whole.dtype) ? dev_cast(s->session, in, out)
                                          : dev_quantize(s->session, in, out, NULL));
        scope_release(s, mark, NO_TENSOR);
    }
}

/* In f32 throughout, as transformers has it. */
static void send_rope_table(weights_t *w, dev_tensor_t table, float (*function)(float))
{
    scope_t *s = w->model->scope;
    const decoder_config_t *c = &w->model->config;
    float *values = (float *)w->buffer;
    size_t pairs = (size_t)c->head_dim / 2, all = (size_t)scope_layout(s, table).shape[0] * pairs;
    for (size_t first = 0, count; first < all && !s->status; first += count) {
        count = MIN(all - first, PIECE / sizeof *values);
        for (size_t i = 0; i < count; i++) {
            size_t position = (first + i) / pairs, pair = (first + i) % pairs;
            values[i] = c->rope_scale * function((float)position * c->rope_frequencies[pair]);
        }
        CALL(s, dev_tensor_write(s->session, table, first * sizeof *values, values,
                                 count * sizeof *values));
    }
}

/* ---- The description ---- */

/* A tensor on the device. Returns its bytes, in the first pass. */
static uint64_t walk_tensor(weights_t *w, dev_tensor_t *tensor, dev_layout_t layout)
{
    uint64_t bytes = w->pass == WEIGHTS_CHECK ? dev_layout_bytes(&layout) : 0;
    if (w->pass == WEIGHTS_CREATE)
        *tensor = scope_create(w->model->scope, layout);
    w->bytes += bytes;
    w->token_bytes += bytes;
    return bytes;
}

/* The checkpoint's entry of that shape and name, which is the rows of `to` from `first` on. */
static __attribute__((format(printf, 5, 6))) void walk_entry(weights_t *w, dev_tensor_t to,
                                                             int64_t first, dev_layout_t shape,
                                                             const char *format, ...)
{
    scope_t *s = w->model->scope;
    char name[128];
    va_list arguments;
    va_start(arguments, format);
    int size = sprintf(name, "%s", w->prefix);
    vsnprintf(name + size, sizeof name - (size_t)size, format, arguments);
    va_end(arguments);
    if (w->pass == WEIGHTS_CHECK && w->state)
        check_entry(w, name, shape);
    if (w->pass != WEIGHTS_SEND)
        return;

    size_t mark = s->count;
    dev_layout_t whole = scope_layout(s, to);
    if (whole.rank == 3) /* the experts' rows follow each other */
        to = scope_view_shape(s, to, LAYOUT(0, whole.shape[0] * whole.shape[1], whole.shape[2]));
    int64_t rows = shape.shape[0] * (shape.rank == 3 ? shape.shape[1] : 1);
    send_entry(w, name, scope_view_rows(s, to, first, rows));
    scope_release(s, mark, NO_TENSOR);
}

/* Among random weights, it is all `gain`. */
static void walk_norm(weights_t *w, dev_tensor_t *norm, const char *name, int64_t size, double gain)
{
    scope_t *s = w->model->scope;
    walk_tensor(w, norm, LAYOUT(w->model->dtype, size));
    if (w->state)
        walk_entry(w, *norm, 0, LAYOUT(0, size), "%s.weight", name);
    else if (w->pass == WEIGHTS_SEND)
        CALL(s, dev_fill(s->session, gain, *norm));
}

typedef struct {
    const char *name;
    int64_t outputs;
} projection_t;

/* Projections of one input are merged into one matmul. The list ends with zeros. */
#define PROJECTIONS(...) ((const projection_t[]){__VA_ARGS__, {0}})

static int64_t outputs_of(const projection_t *list)
{
    int64_t outputs = 0;
    for (; list->name; list++)
        outputs += list->outputs;
    return outputs;
}

static void walk_linear(weights_t *w, linear_t *linear, dev_dtype_t dtype, int64_t inputs,
                        bool bias, const projection_t *list)
{
    int64_t first = 0;
    walk_tensor(w, &linear->weight, LAYOUT(dtype, outputs_of(list), inputs));
    if (bias)
        walk_tensor(w, &linear->bias, LAYOUT(w->model->dtype, outputs_of(list)));
    for (const projection_t *p = list; p->name; first += p++->outputs) {
        walk_entry(w, linear->weight, first, LAYOUT(0, p->outputs, inputs), "%s.weight", p->name);
        if (bias)
            walk_entry(w, linear->bias, first, LAYOUT(0, p->outputs), "%s.bias", p->name);
    }
}

/* A checkpoint has either one tensor of that name for all the experts, or each one's own. */
static void walk_experts(weights_t *w, linear_t *linear, const char *name, int64_t inputs,
                         const projection_t *list)
{
    const decoder_config_t *c = &w->model->config;
    dev_layout_t layout = LAYOUT(w->dtype, c->experts, outputs_of(list), inputs);
    uint64_t expert_bytes = walk_tensor(w, &linear->weight, layout) / (uint64_t)c->experts;
    w->token_bytes -= expert_bytes * (uint64_t)(c->experts - c->top);

    char stacked[128];
    snprintf(stacked, sizeof stacked, "%smlp.experts.%s", w->prefix, name);
    if (!w->state || find_entry(w, stacked)) {
        walk_entry(w, linear->weight, 0, layout, "mlp.experts.%s", name);
        return;
    }
    for (int64_t e = 0, first = 0; e < c->experts && !w->model->scope->status; e++)
        for (const projection_t *p = list; p->name; first += p++->outputs)
            walk_entry(w, linear->weight, first, LAYOUT(0, p->outputs, inputs),
                       "mlp.experts.%" PRId64 ".%s.weight", e, p->name);
}

static void walk_layer(weights_t *w, layer_t *layer, bool is_mixture)
{
    const decoder_config_t *c = &w->model->config;
    int64_t q = c->heads * c->head_dim, kv = c->kv_heads * c->head_dim;

    /* Random attention averages, so at full strength all tokens grow alike, and choose the same few
     * experts. A mixture would then seem faster than a trained one. */
    walk_norm(w, &layer->attention_norm, "input_layernorm", c->hidden, c->experts ? 0.01 : 1);
    walk_linear(
        w, &layer->qkv, w->dtype, c->hidden, c->qkv_bias,
        PROJECTIONS({"self_attn.q_proj", q}, {"self_attn.k_proj", kv}, {"self_attn.v_proj", kv}));
    if (c->qk_norm) {
        walk_norm(w, &layer->q_norm, "self_attn.q_norm", c->head_dim, 1);
        walk_norm(w, &layer->k_norm, "self_attn.k_norm", c->head_dim, 1);
    }
    walk_linear(w, &layer->out, w->dtype, q, c->out_bias,
                PROJECTIONS({"self_attn.o_proj", c->hidden}));
    walk_norm(w, &layer->mlp_norm, "post_attention_layernorm", c->hidden, 1);
    if (is_mixture) {
        walk_linear(w, &layer->router, w->model->dtype, c->hidden, false,
                    PROJECTIONS({"mlp.gate", c->experts}));
        walk_experts(w, &layer->gate_up, "gate_up_proj", c->hidden,
                     PROJECTIONS({"gate_proj", c->expert_inner}, {"up_proj", c->expert_inner}));
        walk_experts(w, &layer->down, "down_proj", c->expert_inner,
                     PROJECTIONS({"down_proj", c->hidden}));
    } else {
        walk_linear(w, &layer->gate_up, w->dtype, c->hidden, c->mlp_bias,
                    PROJECTIONS({"mlp.gate_proj", c->inner}, {"mlp.up_proj", c->inner}));
        walk_linear(w, &layer->down, w->dtype, c->inner, c->mlp_bias,
                    PROJECTIONS({"mlp.down_proj", c->hidden}));
    }
}

static void walk_model(weights_t *w, unsigned pass)
{
    model_t *m = w->model;
    const decoder_config_t *c = &m->config;
    dev_layout_t table =
        LAYOUT(is_float(w->dtype) ? w->dtype : DEV_QINT8, c->vocabulary, c->hidden);
    w->pass = pass;
    *w->prefix = 0;
    uint64_t embedding_bytes = walk_tensor(w, &m->embedding, table);
    walk_entry(w, m->embedding, 0, table, EMBEDDING);
    if (c->tied) {
        m->head.weight = m->embedding;
    } else {
        walk_tensor(w, &m->head.weight, table);
        walk_entry(w, m->head.weight, 0, table, HEAD);
        w->token_bytes -= embedding_bytes;
    }
    walk_norm(w, &m->norm, "model.norm", c->hidden, 1);
    for (int i = 0; i < c->layers && !m->scope->status; i++) {
        sprintf(w->prefix, "model.layers.%d.", i);
        walk_layer(w, &m->layers[i], c->mixtures[i]);
        if (pass != WEIGHTS_CHECK) /* so that no one wait is long, and a failure is found early */
            CALL(m->scope, dev_session_wait(m->scope->session));
    }
}

/* ---- The three passes ---- */

/* A tensor that is left over means that the config describes another model. */
void weights_check(weights_t *w)
{
    scope_t *s = w->model->scope;
    decoder_config_t *c = &w->model->config;
    w->buffer = scope_calloc(s, 2, PIECE);
    if (w->state)
        list_entries(w);
    entry_t *head = find_entry(w, HEAD);
    if (c->tied && head)
        head->used = c->tied = !head_differs(w, head->info);
    walk_model(w, WEIGHTS_CHECK);
    for (size_t i = 0; i < w->entry_count; i++)
        if (!w->entries[i].used && !strstr(w->entries[i].info->name, "rotary_emb.inv_freq"))
            FAIL(s, DEV_ERR_MISMATCH, "the checkpoint has %s, for which its config has no place",
                 w->entries[i].info->name);
}

void weights_create(weights_t *w, int64_t positions)
{
    model_t *m = w->model;
    m->cos = scope_create(m->scope, LAYOUT(DEV_F32, positions, m->config.head_dim / 2));
    m->sin = scope_create(m->scope, LAYOUT(DEV_F32, positions, m->config.head_dim / 2));
    walk_model(w, WEIGHTS_CREATE);
}

void weights_send(weights_t *w)
{
    scope_t *s = w->model->scope;
    size_t mark = s->count;
    w->stage = scope_create(s, LAYOUT(DEV_UINT8, 2 * (int64_t)PIECE));
    if (s->status)
        return;
    if (!w->state)
        send_noise(w);
    send_rope_table(w, w->model->cos, cosf);
    send_rope_table(w, w->model->sin, sinf);
    walk_model(w, WEIGHTS_SEND);
    scope_release(s, mark, NO_TENSOR);
}

void weights_close(weights_t *w)
{
    free(w->entries);
    free(w->buffer);
}
