/* The forward pass of Llama, Qwen 2, Qwen 3 and Qwen3-MoE. Activations are [rows, columns]. */
#include "model.h"

#define NORM_OPTIONS(m, by)                                                                        \
    OPTIONS(norm, .eps = (m)->config.eps, .weight = (by).weight, .bias = (by).bias)

static int64_t rows_of(const model_t *m, dev_tensor_t tensor)
{
    return scope_layout(m->scope, tensor).shape[0];
}

static dev_tensor_t activations(const model_t *m, int64_t rows, int64_t columns)
{
    return scope_create(m->scope, LAYOUT(m->dtype, rows, columns));
}

static dev_tensor_t gather(const model_t *m, dev_tensor_t from, dev_tensor_t indices)
{
    scope_t *s = m->scope;
    dev_tensor_t out = activations(m, rows_of(m, indices), m->config.hidden);
    CALL(s, dev_gather_rows(s->session, from, indices, out));
    return out;
}

/* Adds the latest block's `update`, if any, to the residual stream, and normalises the sum. */
static dev_tensor_t add_and_norm(const model_t *m, dev_tensor_t stream, dev_tensor_t update,
                                 norm_t by)
{
    scope_t *s = m->scope;
    dev_tensor_t out = activations(m, rows_of(m, stream), m->config.hidden);
    dev_norm_options_t *options = NORM_OPTIONS(m, by);
    if (update.id)
        options->residual = options->sum = stream;
    CALL(s, dev_rms_norm(s->session, update.id ? update : stream, out, options));
    return out;
}

static dev_tensor_t round_input(const model_t *m, rounding_t to, dev_tensor_t in)
{
    scope_t *s = m->scope;
    if (!to.dtype)
        return in;
    dev_layout_t floats = scope_layout(s, in);
    dev_tensor_t out = scope_create(s, LAYOUT(to.dtype, floats.shape[0], floats.shape[1]));
    CALL(s, dev_quantize(s->session, in, out,
                         OPTIONS(quantize, .scale = to.scale, .zero_point = to.zero_point)));
    return out;
}

/* With `counts`, expert e takes the next counts[e] rows. */
static void linear_into(const model_t *m, const linear_t *by, dev_tensor_t in, dev_tensor_t counts,
                        dev_tensor_t out)
{
    scope_t *s = m->scope;
    dev_tensor_t rounded = in, columns = out;
    if (by->count > 1) /* a graph's temporary must first be written whole */
        CALL(s, dev_fill(s->session, 0, out));
    for (int64_t i = 0, first = 0; i < by->count; first += by->parts[i++].outputs) {
        const part_t *part = &by->parts[i];
        const dev_matmul_options_t *options =
            OPTIONS(matmul, .transpose_b = true, .bias = part->bias);
        if (!part->shares_input)
            rounded = round_input(m, part->input, in);
        if (by->count > 1)
            columns = scope_view(s, out, first, LAYOUT(m->dtype, rows_of(m, in), part->outputs),
                                 (int64_t[]){by->outputs, 1});
        CALL(s, counts.id ? dev_grouped_matmul(s->session, rounded, part->weight, counts, columns,
                                               options)
                          : dev_matmul(s->session, rounded, part->weight, columns, options));
    }
}

static dev_tensor_t linear(const model_t *m, const linear_t *by, dev_tensor_t in,
                           dev_tensor_t counts)
{
    dev_tensor_t out = activations(m, rows_of(m, in), by->outputs);
    linear_into(m, by, in, counts, out);
    return out;
}

/* ---- Attention ---- */

/* Puts the rows' keys and values in the cache, and returns their queries. All three come
 * side by side. */
static dev_tensor_t project(const model_t *m, const step_t *step, const layer_t *layer,
                            dev_tensor_t in)
{
    scope_t *s = m->scope;
    const decoder_config_t *c = &m->config;
    int64_t T = rows_of(m, in), H = c->heads, G = c->kv_heads, D = c->head_dim;
    const int64_t strides[] = {(H + 2 * G) * D, D, 1};

    dev_tensor_t qkv = linear(m, &layer->qkv, in, NO_TENSOR);
    dev_tensor_t q = scope_view(s, qkv, 0, LAYOUT(m->dtype, T, H, D), strides);
    dev_tensor_t k = scope_view(s, qkv, H * D, LAYOUT(m->dtype, T, G, D), strides);
    dev_tensor_t v = scope_view(s, qkv, (H + G) * D, LAYOUT(m->dtype, T, G, D), strides);
    dev_tensor_t qk = scope_view(s, qkv, 0, LAYOUT(m->dtype, T, H + G, D), strides);
    if (c->qk_norm) {
        CALL(s, dev_rms_norm(s->session, q, q, NORM_OPTIONS(m, layer->q_norm)));
        CALL(s, dev_rms_norm(s->session, k, k, NORM_OPTIONS(m, layer->k_norm)));
    }
    CALL(s,
         dev_rope(s->session, qk, m->cos, m->sin, qk, OPTIONS(rope, .positions = step->positions)));
    CALL(s,
         dev_cache_write(s->session, k, v, step->slots, layer->keys, layer->values, step->written));
    return q;
}

static dev_tensor_t attend(const model_t *m, const step_t *step, const layer_t *layer,
                           dev_tensor_t q, int64_t window)
{
    scope_t *s = m->scope;
    int64_t T = rows_of(m, q), H = m->config.heads, D = m->config.head_dim;
    const dev_attention_options_t *options =
        OPTIONS(attention, .causal = true, .window = window, .counts = step->counts,
                .lengths = step->lengths, .pages = step->pages, .written = step->written);
    dev_tensor_t heads = scope_create(s, LAYOUT(m->dtype, T, H, D));
    CALL(s, dev_attention(s->session, q, layer->keys, layer->values, heads, options));
    return linear(m, &layer->out, scope_view_shape(s, heads, LAYOUT(m->dtype, T, H * D)),
                  NO_TENSOR);
}

/* ---- The MLP, and the mixture of experts ---- */

/* silu(gate) · up, for rows that are the gates and then the ups. */
static dev_tensor_t swiglu(const model_t *m, dev_tensor_t gate_up)
{
    scope_t *s = m->scope;
    dev_layout_t in = scope_layout(s, gate_up);
    dev_tensor_t out = activations(m, in.shape[0], in.shape[1] / 2);
    CALL(s, dev_activate(s->session, DEV_SILU, gate_up, out,
                         OPTIONS(activate, .gate = DEV_GATE_SPLIT)));
    return out;
}

static dev_tensor_t mlp(const model_t *m, const layer_t *layer, dev_tensor_t in,
                        dev_tensor_t counts)
{
    return linear(m, &layer->down, swiglu(m, linear(m, &layer->gate_up, in, counts)), counts);
}

/* Each token makes a row for each of its experts, and the rows are sorted by expert. */
static dev_tensor_t mixture(const model_t *m, const layer_t *layer, dev_tensor_t in)
{
    scope_t *s = m->scope;
    const decoder_config_t *c = &m->config;
    int64_t T = rows_of(m, in);
    dev_tensor_t logits = scope_create(s, LAYOUT(DEV_F32, T, c->experts));
    dev_tensor_t shares = scope_create(s, LAYOUT(DEV_F32, T, c->top));
    dev_tensor_t experts = scope_create(s, LAYOUT(DEV_INT32, T, c->top));
    dev_tensor_t counts = scope_create(s, LAYOUT(DEV_INT32, c->experts));
    dev_tensor_t sources = scope_create(s, LAYOUT(DEV_INT32, T * c->top));
    dev_tensor_t places = scope_create(s, LAYOUT(DEV_INT32, T, c->top));
    linear_into(m, &layer->router, in, NO_TENSOR, logits);
    CALL(s, dev_route(s->session, logits, c->top, shares, experts,
                      OPTIONS(route, .normalize = c->normalize_top, .counts = counts,
                              .rows = sources, .places = places)));

    dev_tensor_t results = mlp(m, layer, gather(m, in, sources), counts);
    dev_tensor_t out = activations(m, T, c->hidden);
    CALL(s, dev_sum_rows(s->session, results, places, shares, out));
    return out;
}

/* ---- The model ---- */

void model_forward(const model_t *m, const step_t *step)
{
    const decoder_config_t *c = &m->config;
    dev_tensor_t stream = gather(m, m->embedding, step->ids), update = NO_TENSOR;
    size_t mark = m->scope->count;

    for (int64_t i = 0; i < c->layers; i++) {
        const layer_t *layer = &m->layers[i];
        bool is_last = i == c->layers - 1;
        scope_release(m->scope, mark, update);

        dev_tensor_t in = add_and_norm(m, stream, update, layer->attention_norm);
        dev_tensor_t q = project(m, step, layer, in);
        if (is_last && !step->logits.id)
            return;
        update = attend(m, step, layer, q, c->windows[i]);
        if (is_last && step->last_rows.id) { /* no other row matters from here on */
            stream = gather(m, stream, step->last_rows);
            update = gather(m, update, step->last_rows);
        }

        in = add_and_norm(m, stream, update, layer->mlp_norm);
        update = c->mixtures[i] ? mixture(m, layer, in) : mlp(m, layer, in, NO_TENSOR);
    }
    linear_into(m, &m->head, add_and_norm(m, stream, update, m->norm), NO_TENSOR, step->logits);
}
