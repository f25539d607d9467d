#include "projection.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

name_t name_in_layer(const weights_t *w, const char *stem, const char *suffix)
{
    name_t name;
    snprintf(name.text, sizeof name.text, "%s%s%s", w->prefix, stem, suffix);
    return name;
}

const dev_entry_info_t *entry_named(const weights_t *w, name_t name)
{
    return checkpoint_find(&w->checkpoint, name.text);
}

bool has_added_bias(const weights_t *w, name_t name)
{
    return w->checkpoint.quantized && entry_named(w, name);
}

int64_t group_entries(const group_t *g)
{
    return g->experts && !g->stacked ? g->experts : 1;
}

name_t projection_name(const weights_t *w, const group_t *g, const projection_t *p, int64_t expert,
                       const char *suffix)
{
    char stem[64];
    if (!g->experts)
        return name_in_layer(w, p->name, suffix);
    if (g->stacked)
        snprintf(stem, sizeof stem, "mlp.experts.%s", p->name);
    else
        snprintf(stem, sizeof stem, "mlp.experts.%d.%s", (int)expert, p->name);
    return name_in_layer(w, stem, g->stacked && strcmp(suffix, ".weight") == 0 ? "" : suffix);
}

dev_layout_t projection_shape(const group_t *g, const projection_t *p, dev_dtype_t dtype)
{
    return g->stacked ? LAYOUT(dtype, g->experts, p->outputs, g->inputs)
                      : LAYOUT(dtype, p->outputs, g->inputs);
}

static form_t form_of_entry(weights_t *w, const group_t *g, const projection_t *p, int64_t expert)
{
    const name_t name = projection_name(w, g, p, expert, ".weight");
    const dev_entry_info_t *entry = entry_named(w, name);
    const dev_layout_t floats = projection_shape(g, p, w->model->dtype);
    form_t form = {entry_dtype(entry),
                   g->bias || has_added_bias(w, projection_name(w, g, p, expert, ".bias")),
                   .scale = NAN, .zero_point = NAN};
    if (!is_quantized(form.dtype))
        form.dtype = floats.dtype;
    if (w->quantize)
        CALL(w->model->scope,
             dev_weight_dtype(name.text, &floats, OPTIONS(load, .quantize = w->quantize),
                              &form.dtype));
    if (is_quantized(w->activations) && is_quantized(form.dtype))
        form.rounded = w->activations;
    if (!w->activations && entry && (form.rounded = entry->activation_dtype)) {
        form.scale = checkpoint_number(&w->checkpoint,
                                       projection_name(w, g, p, expert, ".input_scale").text);
        form.zero_point = checkpoint_number(
            &w->checkpoint, projection_name(w, g, p, expert, ".input_zero_point").text);
    }
    return form;
}

static bool same_number(float a, float b)
{
    return a == b || (isnan(a) && isnan(b));
}

bool same_rounding(form_t a, form_t b)
{
    return a.rounded == b.rounded && same_number(a.scale, b.scale) &&
           same_number(a.zero_point, b.zero_point);
}

/* The ordered type that is otherwise the same, or 0. */
static dev_dtype_t as_ordered(dev_dtype_t dtype)
{
    dev_quantization_t quantization = dev_dtype_quantization(dtype);
    quantization.ordered = true;
    return dev_dtype_from_quantization(&quantization);
}

form_t projection_form(weights_t *w, const group_t *g, const projection_t *p)
{
    form_t form = form_of_entry(w, g, p, 0);
    for (int64_t e = 1; e < group_entries(g) && !w->model->scope->status; e++) {
        const name_t name = projection_name(w, g, p, e, ".weight");
        const form_t other = form_of_entry(w, g, p, e);
        if (other.dtype == as_ordered(form.dtype))
            form.dtype = other.dtype;
        if (other.dtype != form.dtype && as_ordered(other.dtype) != form.dtype &&
            entry_named(w, name))
            FAIL(w->model->scope, DEV_ERR_UNSUPPORTED,
                 "%s is %s, but the first expert's is %s: a layer's experts need one type",
                 name.text, dev_dtype_name(other.dtype), dev_dtype_name(form.dtype));
        form.bias |= other.bias;
        if (!same_rounding(form, other))
            form.scale = form.zero_point = NAN;
    }
    return form;
}

bool same_places(weights_t *w, const group_t *g, const projection_t *p, dev_dtype_t dtype)
{
    const size_t bytes = places_bytes(dtype, g->inputs);
    for (int64_t e = 0; bytes && e < group_entries(g); e++) {
        const dev_entry_info_t *a = entry_named(w, projection_name(w, g, p, e, ".weight"));
        const dev_entry_info_t *b = entry_named(w, projection_name(w, g, p + 1, e, ".weight"));
        if (entry_dtype(a) != entry_dtype(b) ||
            (entry_dtype(a) == dtype && !checkpoint_same_end(&w->checkpoint, a, b, bytes)))
            return false;
    }
    return true;
}
