/* walk_model() describes the weights once, and runs three times: to check, create and send them. */
#include "weights.h"

#include <math.h>
#include <stdio.h>

#include "projection.h"

/* ---- Tensors and entries ---- */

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
static void walk_entry(weights_t *w, dev_tensor_t to, int64_t first, dev_layout_t shape,
                       name_t name)
{
    if (w->pass == WEIGHTS_CHECK && w->state)
        checkpoint_claim(&w->checkpoint, name.text, shape);
    if (w->pass == WEIGHTS_SEND)
        upload_entry(&w->upload, name.text, to, first,
                     shape.shape[0] * (shape.rank == 3 ? shape.shape[1] : 1));
}

static void walk_constant(weights_t *w, dev_tensor_t *tensor, dev_layout_t layout, double value)
{
    walk_tensor(w, tensor, layout);
    if (w->pass == WEIGHTS_SEND)
        CALL(w->model->scope, dev_fill(w->model->scope->session, value, *tensor));
}

static void walk_vector(weights_t *w, dev_tensor_t *tensor, int64_t size, name_t name)
{
    walk_tensor(w, tensor, LAYOUT(w->model->dtype, size));
    walk_entry(w, *tensor, 0, LAYOUT(0, size), name);
}

/* Among random weights, it is all `gain`. */
static void walk_norm(weights_t *w, norm_t *norm, const char *name, int64_t size, double gain)
{
    if (w->state)
        walk_vector(w, &norm->weight, size, name_in_layer(w, name, ".weight"));
    else
        walk_constant(w, &norm->weight, LAYOUT(w->model->dtype, size), gain);
    if (has_added_bias(w, name_in_layer(w, name, ".bias")))
        walk_vector(w, &norm->bias, size, name_in_layer(w, name, ".bias"));
}

/* ---- The description ---- */

/* Its rows are the projections from `first` to before `end`. */
static void walk_part(weights_t *w, part_t *part, const group_t *g, const projection_t *first,
                      const projection_t *end, form_t form)
{
    const int64_t experts = g->experts, outputs = part->outputs;
    const dev_dtype_t bias_dtype = w->checkpoint.quantized ? DEV_F32 : w->model->dtype;
    uint64_t bytes = walk_tensor(w, &part->weight,
                                 experts ? LAYOUT(form.dtype, experts, outputs, g->inputs)
                                         : LAYOUT(form.dtype, outputs, g->inputs));
    if (form.bias)
        bytes += walk_tensor(w, &part->bias,
                             experts ? LAYOUT(bias_dtype, experts, outputs)
                                     : LAYOUT(bias_dtype, outputs));
    if (experts)
        w->token_bytes -= bytes / (uint64_t)experts * (uint64_t)(experts - w->model->config.top);

    scope_t *s = w->model->scope;
    size_t mark = s->count;
    dev_tensor_t biases = part->bias;
    if (form.bias && experts && w->pass == WEIGHTS_SEND)
        biases = scope_view_shape(s, biases, LAYOUT(0, experts * outputs));
    for (int64_t e = 0, row = 0; e < group_entries(g) && !s->status; e++)
        for (const projection_t *p = first; p < end; row += p++->outputs) {
            const name_t bias = projection_name(w, g, p, e, ".bias");
            walk_entry(w, part->weight, row, projection_shape(g, p, form.dtype),
                       projection_name(w, g, p, e, ".weight"));
            if (g->bias || has_added_bias(w, bias))
                walk_entry(w, biases, row, LAYOUT(0, p->outputs), bias);
        }
    scope_release(s, mark, NO_TENSOR);
}

static void walk_rounding(weights_t *w, rounding_t *rounding, form_t form)
{
    rounding->dtype = form.rounded;
    if (!isnan(form.scale))
        walk_constant(w, &rounding->scale, LAYOUT(DEV_F32, 1), form.scale);
    if (!isnan(form.zero_point))
        walk_constant(w, &rounding->zero_point, LAYOUT(DEV_F32, 1), form.zero_point);
}

/* Neighbours are merged into one matmul, where they are held and fed alike. */
static void walk_linear(weights_t *w, linear_t *linear, group_t g)
{
    form_t forms[MAX_PARTS];
    for (int i = 0; g.list[i].name; i++)
        forms[i] = projection_form(w, &g, &g.list[i]);
    linear->outputs = linear->count = 0;
    for (int first = 0, end = 1; g.list[first].name; first = end++) {
        part_t *part = &linear->parts[linear->count++];
        form_t form = forms[first];
        part->outputs = g.list[first].outputs;
        for (; g.list[end].name && forms[end].dtype == form.dtype &&
               same_rounding(forms[end], form) && same_places(w, &g, &g.list[end - 1], form.dtype);
             end++) {
            part->outputs += g.list[end].outputs;
            form.bias |= forms[end].bias;
        }
        linear->outputs += part->outputs;
        part->shares_input = first && same_rounding(forms[first - 1], form);
        if (!part->shares_input)
            walk_rounding(w, &part->input, form);
        walk_part(w, part, &g, &g.list[first], &g.list[end], form);
        if (is_quantized(form.dtype)) {
            w->stored = form.dtype;
            w->rounded = form.rounded;
        }
    }
}

/* A checkpoint has either one tensor of that name for all the experts, or each one's own. */
static void walk_experts(weights_t *w, linear_t *linear, projection_t stacked, group_t g)
{
    const projection_t list[] = {stacked, {0}};
    const group_t as_one = {g.inputs, .list = list, w->model->config.experts, .stacked = true};
    g.experts = as_one.experts;
    walk_linear(w, linear,
                !w->state || entry_named(w, projection_name(w, &as_one, list, 0, "")) ? as_one : g);
}

static void walk_layer(weights_t *w, layer_t *layer, bool is_mixture)
{
    const decoder_config_t *c = &w->model->config;
    int64_t q = c->heads * c->head_dim, kv = c->kv_heads * c->head_dim;

    /* Random attention averages, so at full strength all tokens grow alike, and choose the same few
     * experts. A mixture would then seem faster than a trained one. */
    walk_norm(w, &layer->attention_norm, "input_layernorm", c->hidden, c->experts ? 0.01 : 1);
    walk_linear(w, &layer->qkv,
                (group_t){c->hidden, c->qkv_bias,
                          PROJECTIONS({"self_attn.q_proj", q}, {"self_attn.k_proj", kv},
                                      {"self_attn.v_proj", kv})});
    if (c->qk_norm) {
        walk_norm(w, &layer->q_norm, "self_attn.q_norm", c->head_dim, 1);
        walk_norm(w, &layer->k_norm, "self_attn.k_norm", c->head_dim, 1);
    }
    walk_linear(w, &layer->out,
                (group_t){q, c->out_bias, PROJECTIONS({"self_attn.o_proj", c->hidden})});
    walk_norm(w, &layer->mlp_norm, "post_attention_layernorm", c->hidden, 1);
    if (is_mixture) {
        int64_t inner = c->expert_inner;
        walk_linear(w, &layer->router, (group_t){c->hidden, PROJECTIONS({"mlp.gate", c->experts})});
        walk_experts(w, &layer->gate_up, (projection_t){"gate_up_proj", 2 * inner},
                     (group_t){c->hidden, PROJECTIONS({"gate_proj", inner}, {"up_proj", inner})});
        walk_experts(w, &layer->down, (projection_t){"down_proj", c->hidden},
                     (group_t){inner, PROJECTIONS({"down_proj", c->hidden})});
    } else {
        walk_linear(w, &layer->gate_up,
                    (group_t){c->hidden, c->mlp_bias,
                              PROJECTIONS({"mlp.gate_proj", c->inner}, {"mlp.up_proj", c->inner})});
        walk_linear(w, &layer->down,
                    (group_t){c->inner, c->mlp_bias, PROJECTIONS({"mlp.down_proj", c->hidden})});
    }
}

static bool holds_integers(dev_dtype_t dtype)
{
    return dev_dtype_quantization(dtype).element == DEV_ELEMENT_INT8;
}

static void walk_vocabulary(weights_t *w)
{
    model_t *m = w->model;
    const decoder_config_t *c = &m->config;
    const group_t table = {c->hidden, PROJECTIONS({"model.embed_tokens", c->vocabulary})};
    linear_t *embedding = c->tied ? &m->head : &(linear_t){.parts[0].weight = m->embedding};
    const uint64_t before = w->bytes;
    walk_linear(w, embedding, table);
    m->embedding = embedding->parts[0].weight;
    if (!c->tied) {
        w->token_bytes -= w->bytes - before; /* a token reads one row */
        walk_linear(w, &m->head, (group_t){c->hidden, PROJECTIONS({"lm_head", c->vocabulary})});
    }
    /* It has 8-bit integers, also beside projections whose inputs are 8-bit floats. */
    if (w->quantize && !holds_integers(w->rounded))
        m->head.parts[0].input.dtype = 0;
}

static void walk_model(weights_t *w, unsigned pass)
{
    model_t *m = w->model;
    const decoder_config_t *c = &m->config;
    w->pass = pass;
    *w->prefix = 0;
    walk_vocabulary(w);
    walk_norm(w, &m->norm, "model.norm", c->hidden, 1);
    for (int i = 0; i < c->layers && !m->scope->status; i++) {
        sprintf(w->prefix, "model.layers.%d.", i);
        walk_layer(w, &m->layers[i], c->mixtures[i]);
        if (pass != WEIGHTS_CHECK) /* so that no one wait is long, and a failure is found early */
            CALL(m->scope, dev_session_wait(m->scope->session));
    }
}

/* ---- The three passes ---- */

/* A checkpoint may store a tied head all the same. If that differs, transformers unties it. */
static void settle_tie(weights_t *w)
{
    decoder_config_t *c = &w->model->config;
    const dev_entry_info_t *head = entry_named(w, (name_t){"lm_head.weight"});
    const dev_entry_info_t *table = entry_named(w, (name_t){"model.embed_tokens.weight"});
    if (!c->tied || !head)
        return;
    c->tied = table && entry_dtype(head) == entry_dtype(table) && head->bytes == table->bytes &&
              (*head->tied_to || checkpoint_same_end(&w->checkpoint, head, table, head->bytes));
    if (c->tied)
        checkpoint_claim(&w->checkpoint, head->name,
                         LAYOUT(entry_dtype(head), c->vocabulary, c->hidden));
}

void weights_check(weights_t *w)
{
    scope_t *s = w->model->scope;
    w->checkpoint = (checkpoint_t){s, .state = w->state};
    checkpoint_open(&w->checkpoint);
    if (w->quantize && w->checkpoint.quantized)
        FAIL(s, DEV_ERR_INVALID,
             "the checkpoint is quantised already, to %s, and runs as it is stored: ask for no "
             "quantised type of weights",
             dev_dtype_name(w->checkpoint.quantized));
    if (is_quantized(w->activations) && !w->quantize && !w->checkpoint.quantized)
        FAIL(s, DEV_ERR_INVALID,
             "activations are rounded only for quantised weights: ask for some, such as qint8");
    settle_tie(w);
    walk_model(w, WEIGHTS_CHECK);
    checkpoint_check_rest(&w->checkpoint);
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
    model_t *m = w->model;
    size_t mark = m->scope->count;
    w->upload = (upload_t){&w->checkpoint, .random = w->seed};
    upload_open(&w->upload);
    upload_rope_table(&w->upload, &m->config, m->cos, cosf);
    upload_rope_table(&w->upload, &m->config, m->sin, sinf);
    if (!m->scope->status)
        walk_model(w, WEIGHTS_SEND);
    scope_release(m->scope, mark, NO_TENSOR);
}

void weights_close(weights_t *w)
{
    upload_close(&w->upload);
    checkpoint_close(&w->checkpoint);
}
