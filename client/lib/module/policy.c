#include "client/lib/module/policy.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/checkpoint/files.h"

/* ---- What a tensor is for, by its name and its shape ---- */

/* From the most careful treatment to the least. */
typedef enum {
    ROLE_NO_WEIGHT,  /* a vector, a bias or a scale: no op could use it once converted */
    ROLE_SENSITIVE,  /* small, and its errors are costly: it stays a float */
    ROLE_VOCABULARY, /* embeddings and the output layer */
    ROLE_PROJECTION,
} role_t;

#define MAX_KERNEL_WIDTH 31 /* of a convolution that is not named as one */

/* Shell patterns for the name of a layer: "up_proj" in "mlp.up_proj.weight". One with a dot is for
 * the whole path: ".mlp.up_proj". The first that matches decides. */
static const struct {
    const char *pattern;
    role_t role;
} layers[] = {
    {"bias", ROLE_NO_WEIGHT},
    {"*_bias", ROLE_NO_WEIGHT},
    {"biases", ROLE_NO_WEIGHT},
    {"*_biases", ROLE_NO_WEIGHT},
    {"scale", ROLE_NO_WEIGHT},
    {"*_scale", ROLE_NO_WEIGHT},
    {"scales", ROLE_NO_WEIGHT},
    {"*_scales", ROLE_NO_WEIGHT},
    {"scale_inv", ROLE_NO_WEIGHT},
    {"*_scale_inv", ROLE_NO_WEIGHT},

    /* Routers. See also is_router(). */
    {"*router", ROLE_SENSITIVE},
    {"*.router.*", ROLE_SENSITIVE},
    {"*expert_gate", ROLE_SENSITIVE},
    {"*moe.gate", ROLE_SENSITIVE},
    {"*.gate.wg", ROLE_SENSITIVE},
    /* Tables of positions and of segments, and learned tokens. */
    {"*position*", ROLE_SENSITIVE},
    {"*pos_emb*", ROLE_SENSITIVE},
    {"wpe", ROLE_SENSITIVE},
    {"rel_pos*", ROLE_SENSITIVE},
    {"rel_embeddings", ROLE_SENSITIVE},
    {"*.rotary_emb.*", ROLE_SENSITIVE},
    {"freqs*", ROLE_SENSITIVE},
    {"token_type_embeddings", ROLE_SENSITIVE},
    {"*_token", ROLE_SENSITIVE},
    /* A state space's decay, norms for each head, and coefficients that mix streams. */
    {"a_log", ROLE_SENSITIVE},
    {"*norm", ROLE_SENSITIVE},
    {"*_coefs", ROLE_SENSITIVE},
    /* Low-rank adapters. */
    {"*.lora_[ab]*", ROLE_SENSITIVE},

    {"*embed*proj*", ROLE_PROJECTION},
    {"*embed*", ROLE_VOCABULARY},
    {"emb", ROLE_VOCABULARY},
    {"*_emb", ROLE_VOCABULARY},
    {"token_embd", ROLE_VOCABULARY},
    {"wte", ROLE_VOCABULARY},
    {"shared", ROLE_VOCABULARY},
    {"head", ROLE_VOCABULARY},
    {"*_head", ROLE_VOCABULARY},
    {"output_layer", ROLE_VOCABULARY},
    {"vocab_projector", ROLE_VOCABULARY},
    {"classifier", ROLE_VOCABULARY},
    {"score", ROLE_VOCABULARY},
    {"*.predictions.decoder", ROLE_VOCABULARY},
    {"*.lm_head.decoder", ROLE_VOCABULARY},
    {".decoder", ROLE_VOCABULARY},
    {".output", ROLE_VOCABULARY},
    {".proj_out", ROLE_VOCABULARY},
};

static bool matches(const char *pattern, const char *text)
{
    return fnmatch(pattern, text, FNM_CASEFOLD) == 0;
}

/* "gate" also names a projection of an MLP, which widens, and one of each expert. */
static bool is_router(const char *path, const char *layer, const dev_layout_t *layout)
{
    return matches("gate", layer) && layout->rank == 2 && layout->shape[0] <= layout->shape[1] &&
           !matches("*expert*", path);
}

/* Above rank 2, the rest are convolutions, and vectors that are shaped to broadcast. */
static bool is_stack_of_matrices(const char *path, const dev_layout_t *layout)
{
    return layout->rank == 3 && !matches("*conv*", path) &&
           (matches("*expert*", path) ||
            (layout->shape[1] != 1 && layout->shape[2] > MAX_KERNEL_WIDTH));
}

static role_t role_of(const char *name, const dev_layout_t *layout)
{
    if (!dev_dtype_is_float(layout->dtype) || layout->rank < 2)
        return ROLE_NO_WEIGHT;
    char path[DEV_MAX_NAME_BYTES + 2];
    snprintf(path, sizeof path, ".%s", name);
    const bool is_weight = dev_ends_with(path, ".weight") && strchr(name, '.');
    if (is_weight)
        *strrchr(path, '.') = '\0';
    const char *layer = strrchr(path, '.') + 1;

    role_t role = is_router(path, layer, layout) ? ROLE_SENSITIVE : ROLE_PROJECTION;
    for (size_t i = 0; i < DEV_COUNT(layers); i++)
        if (matches(layers[i].pattern, strchr(layers[i].pattern, '.') ? path : layer)) {
            role = layers[i].role;
            break;
        }
    if (role == ROLE_NO_WEIGHT) /* T5's relative_attention_bias.weight is a table */
        return is_weight ? ROLE_SENSITIVE : role;
    return layout->rank == 2 || is_stack_of_matrices(path, layout) ? role : ROLE_SENSITIVE;
}

/* ---- Types ---- */

dev_dtype_t dev_weight_dtype_from_name(const char *name)
{
    const dev_dtype_t dtype = dev_dtype_from_name(name);
    return dtype == DEV_INT8 ? DEV_QINT8 : dtype;
}

static dev_status_t check_target(dev_dtype_t dtype, const char *spelled, dev_error_t *err)
{
    if (!dev_dtype_name(dtype) || !dev_dtype_is_quantized(dtype))
        return dev_fail(err, DEV_ERR_TYPE,
                        "a module cannot be quantised to %s: choose a quantised type, such as "
                        "qint4, qint8, fp8, mxfp8 or mxfp4",
                        spelled ? dev_text_shown(spelled).text : "a number that is no type");
    if (dev_dtype_is_ordered(dtype) || dtype == DEV_HIF8)
        return dev_fail(err, DEV_ERR_TYPE,
                        "a module cannot be quantised to %s, which devd only reads", spelled);
    return DEV_OK;
}

static dev_status_t parse_override(const char *text, dev_override_t *out_override, dev_error_t *err)
{
    const char *equals = strrchr(text, '=');
    if (!equals || equals == text)
        return dev_fail(err, DEV_ERR_INVALID, "it must be PATTERN=TYPE or PATTERN=keep");
    if (strcmp(equals + 1, "keep") != 0) {
        out_override->dtype = dev_weight_dtype_from_name(equals + 1);
        DEV_TRY(check_target(out_override->dtype, equals[1] ? equals + 1 : "\"\"", err));
    }
    out_override->pattern = strndup(text, (size_t)(equals - text));
    return out_override->pattern ? DEV_OK : dev_out_of_memory(err);
}

dev_status_t dev_policy_init(dev_policy_t *policy, const dev_load_options_t *options,
                             dev_error_t *err)
{
    *policy = (dev_policy_t){.dtype = options->quantize};
    if (policy->dtype)
        DEV_TRY(check_target(policy->dtype, dev_dtype_name(policy->dtype), err));
    size_t count = 0;
    while (options->overrides && options->overrides[count])
        count++;
    if (count && !(policy->overrides = calloc(count, sizeof *policy->overrides)))
        return dev_out_of_memory(err);
    for (; policy->override_count < count; policy->override_count++) {
        const char *text = options->overrides[policy->override_count];
        if (parse_override(text, &policy->overrides[policy->override_count], err) != DEV_OK)
            return dev_error_prefix(err, "the override \"%s\": ", dev_text_shown(text).text);
    }
    return DEV_OK;
}

void dev_policy_destroy(dev_policy_t *policy)
{
    for (size_t i = 0; i < policy->override_count; i++)
        free(policy->overrides[i].pattern);
    free(policy->overrides);
    *policy = (dev_policy_t){.overrides = NULL};
}

/* For a vocabulary, 8-bit integers beat the 8-bit floats, which have three bits of mantissa. */
static dev_dtype_t usual_dtype(role_t role, dev_dtype_t asked)
{
    if (!asked || role < ROLE_VOCABULARY)
        return 0;
    return role == ROLE_PROJECTION || DEV_TYPE(asked) & DEV_QINT8_TYPES ? asked : DEV_QINT8;
}

dev_choice_t dev_policy_choose(dev_policy_t *policy, const char *name, const dev_layout_t *layout)
{
    const size_t count = policy->override_count;
    const role_t role = policy->dtype || count ? role_of(name, layout) : ROLE_NO_WEIGHT;
    dev_choice_t choice = {usual_dtype(role, policy->dtype), count + role};
    for (size_t i = count; role != ROLE_NO_WEIGHT && i-- > 0;)
        if (fnmatch(policy->overrides[i].pattern, name, 0) == 0) {
            policy->overrides[i].used = true;
            choice = (dev_choice_t){policy->overrides[i].dtype, i};
        }
    choice.dtype = choice.dtype ? choice.dtype : layout->dtype;
    return choice;
}

dev_status_t dev_policy_check_used(const dev_policy_t *policy, dev_error_t *err)
{
    for (size_t i = 0; i < policy->override_count; i++)
        if (!policy->overrides[i].used)
            return dev_fail(err, DEV_ERR_NOT_FOUND,
                            "the override \"%s\" matches no float matrix: a pattern is for whole "
                            "names, such as \"*.down_proj.weight\"",
                            dev_text_shown(policy->overrides[i].pattern).text);
    return DEV_OK;
}

dev_status_t dev_weight_dtype(const char *name, const dev_layout_t *layout,
                              const dev_load_options_t *options, dev_dtype_t *out_dtype)
{
    dev_load_options_t given;
    dev_policy_t policy;
    DEV_TRY(dev_call_require(name));
    DEV_TRY(dev_call_require(layout));
    DEV_TRY(dev_call_require(out_dtype));
    DEV_TRY(dev_layout_check(layout, dev_call_error()));
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    dev_status_t status = dev_policy_init(&policy, &given, dev_call_error());
    if (status == DEV_OK)
        *out_dtype = dev_policy_choose(&policy, name, layout).dtype;
    dev_policy_destroy(&policy);
    return status;
}

/* ---- Rules ---- */

/* DEV_ERR_UNSUPPORTED if the rule is not for that type, or the device or its daemon lacks it. */
static dev_status_t ask_for_rounding(dev_session_t *session, dev_dtype_t dtype,
                                     dev_scale_rounding_t rounding, dev_error_t *err)
{
    const dev_layout_t floats = {DEV_F32, 2, {128, 128}};
    dev_op_t op = {.code = DEV_OP_QUANTIZE, .params = {{rounding}}};
    op.out.layout = dev_layout_as(dtype, &floats);
    op.in[DEV_IN_SOURCE].layout = floats;
    return dev_op_check(&op, err) == DEV_OK ? dev_ops_ask_supported(session, &op, err)
                                            : DEV_ERR_UNSUPPORTED;
}

static dev_status_t best_rounding(dev_session_t *session, dev_dtype_t dtype,
                                  dev_scale_rounding_t *out_rounding, dev_error_t *err)
{
    dev_scale_rounding_t rounding = DEV_SCALE_SEARCH;
    dev_status_t status = ask_for_rounding(session, dtype, rounding, err);
    /* Clipping costs an 8-bit float more than the bit that its smallest elements lose. */
    if (status == DEV_ERR_UNSUPPORTED && dev_dtype_is_mx(dtype) && dev_dtype_bits(dtype) == 8)
        status = ask_for_rounding(session, dtype, rounding = DEV_SCALE_CEIL, err);
    if (status != DEV_OK && status != DEV_ERR_UNSUPPORTED)
        return status;
    *out_rounding = status == DEV_OK ? rounding : DEV_SCALE_FLOOR;
    return DEV_OK;
}

dev_status_t dev_policy_rounding(dev_policy_t *policy, dev_session_t *session, dev_dtype_t dtype,
                                 dev_scale_rounding_t *out_rounding, dev_error_t *err)
{
    const dev_dtype_t family = DEV_FAMILY(dtype);
    if (policy->rules[family].dtype != dtype)
        DEV_TRY(best_rounding(session, dtype, &policy->rules[family].rounding, err));
    policy->rules[family].dtype = dtype;
    *out_rounding = policy->rules[family].rounding;
    return DEV_OK;
}

dev_status_t dev_weight_rounding(dev_session_t *session, dev_dtype_t dtype,
                                 dev_scale_rounding_t *out_rounding)
{
    dev_error_t *err = dev_call_error();
    DEV_TRY(dev_call_require(out_rounding));
    DEV_TRY(check_target(dtype, dev_dtype_name(dtype), err));
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session, best_rounding(session, dtype, out_rounding, err));
}

dev_status_t dev_activation_dtype(dev_session_t *session, dev_dtype_t *dtype)
{
    DEV_TRY(dev_call_require(dtype));
    if (*dtype != DEV_INT8)
        return DEV_OK;
    DEV_TRY(dev_session_enter(session));
    dev_status_t status =
        ask_for_rounding(session, DEV_QINT8_G32, DEV_SCALE_FLOOR, dev_call_error());
    if (status == DEV_OK || status == DEV_ERR_UNSUPPORTED) {
        *dtype = status == DEV_OK ? DEV_QINT8_G32 : DEV_QINT8;
        status = DEV_OK;
    }
    return dev_session_leave(session, status);
}
