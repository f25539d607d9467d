/* transformers does not save a language model's head if that is tied to the token embeddings.
 * Only config.json says so.
 *
 * Which tensors transformers ties is written in each model's code. These tables give the names that
 * its checkpoints use. */
#include "client/lib/checkpoint/config.h"

#include "client/lib/checkpoint/tensor_table.h"

#include <fnmatch.h>
#include <string.h>

#define HEAD    "lm_head.weight"
#define TIE_KEY "tie_word_embeddings"

/* The first that a checkpoint has. Some leave out the base model's prefix. */
static const char *const usual_embeddings[] = {
    "shared.weight",
    "model.shared.weight",
    "model.embed_tokens.weight",
    "model.language_model.embed_tokens.weight",
    "model.text_model.embed_tokens.weight",
    "model.decoder.embed_tokens.weight",
    "language_model.model.embed_tokens.weight",
    "thinker.model.embed_tokens.weight",
    "transformer.wte.weight",
    "transformer.word_embeddings.weight",
    "backbone.embeddings.weight",
    "ibert.embeddings.word_embeddings.weight",
    "decoder.bert.embeddings.word_embeddings.weight",
    "decoder.roberta.embeddings.word_embeddings.weight",
    "decoder.transformer.wte.weight",
    "decoder.embed_tokens.weight",
    "embed_tokens.weight",
    "word_embeddings.weight",
    "wte.weight",
};

/* Heads with other names, known by the model's type or by another tensor of the head. */
static const struct {
    const char *sign, *head;
} other_heads[] = {
    {"bert-generation", "lm_head.decoder.weight"},
    {"biogpt", "output_projection.weight"},
    {"canary", "proj_out.weight"},
    {"deepseek_v4", "head.weight"},
    {"git", "output.weight"},
    {"gpt_neox", "embed_out.weight"},
    {"gpt_neox_japanese", "embed_out.weight"},
    {"moonshine", "proj_out.weight"},
    {"rwkv", "head.weight"},
    {"t5gemma", "lm_head.out_proj.weight"},
    {"t5gemma2", "lm_head.out_proj.weight"},
    {"trocr", "output_projection.weight"},
    {"whisper", "proj_out.weight"},
    {"cls.predictions.bias", "cls.predictions.decoder.weight"},
    {"decoder.bias", "decoder.weight"},
    {"generator_lm_head.bias", "generator_lm_head.weight"},
    {"lm_head.dense.weight", "lm_head.decoder.weight"},
    {"lm_loss.bias", "lm_loss.weight"},
    {"pred_layer.proj.bias", "pred_layer.proj.weight"},
    {"predictions.bias", "predictions.decoder.weight"},
    {"vocab_projector.bias", "vocab_projector.weight"},
};

/* transformers writes tie_word_embeddings whenever it is false, so a config that lacks the key is
 * tied. One that a person wrote may rely on its model's default, which for these is false. */
static const char *const untied_by_default[] = {
    "deepseek_v2", "deepseek_v3", "glm4",    "gpt_neox",  "gpt_oss",   "gptj",     "granite",
    "llama",       "llama4_text", "mistral", "mixtral",   "olmo",      "olmo2",    "phi",
    "phi3",        "qwen2",       "qwen3",   "qwen2_moe", "qwen3_moe", "stablelm",
};

static bool is_true(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0;
}

/* A class that is not named for another task, or as a bare model, is taken to have one. */
static bool class_has_head(const char *name)
{
    static const char *const signs[] = {
        "ForCausalLM", "ForConditionalGeneration", "ForMaskedLM", "ForPreTraining",
        "LMHead",      "EncoderDecoderModel",      "MTModel",     "ToText",
        "Text2Text",
    };
    for (size_t i = 0; i < DEV_COUNT(signs); i++)
        if (strstr(name, signs[i]))
            return true;
    return !strstr(name, "For") && !strstr(name, "Encoder") && !dev_ends_with(name, "Model");
}

static bool has_head(const json_t *config)
{
    const json_t *architectures = json_object_get(config, "architectures");
    for (size_t i = 0; i < json_array_size(architectures); i++) {
        const char *name = json_string_value(json_array_get(architectures, i));
        if (name && class_has_head(name))
            return true;
    }
    return false;
}

static bool ties_its_head(const json_t *config)
{
    const json_t *text_model = dev_config_text_model(config);
    const json_t *outer = json_object_get(config, TIE_KEY);
    const json_t *inner = json_object_get(text_model, TIE_KEY);
    bool stated = is_true(outer) || is_true(inner);
    if (json_array_size(json_object_get(config, "architectures")) == 0)
        return stated;
    if (!has_head(config) && !has_head(text_model))
        return false;
    if (outer || inner)
        return stated;
    for (size_t i = 0; i < DEV_COUNT(untied_by_default); i++)
        if (strcmp(dev_config_string(text_model, "model_type"), untied_by_default[i]) == 0)
            return false;
    return true;
}

const void *dev_tied_head_embeddings(const dev_names_t *names)
{
    const void *found = NULL;
    for (size_t i = 0; i < DEV_COUNT(usual_embeddings) && !found; i++)
        found = dev_names_find(names, usual_embeddings[i]);
    return found;
}

/* Not one of a numbered layer, which has that many rows only by chance. */
static bool has_row_for_each_token(const dev_state_entry_t *entry, int64_t tokens)
{
    return entry->info.rank == 2 && entry->info.shape[0] == tokens &&
           fnmatch("*.[0-9]*", entry->info.name, 0) != 0;
}

/* The only matrix with a row for each token. A second one may be the head. */
static const dev_state_entry_t *embeddings_by_shape(const json_t *config, const dev_state_t *state)
{
    json_int_t tokens =
        json_integer_value(json_object_get(dev_config_text_model(config), "vocab_size"));
    const dev_state_entry_t *found = NULL;
    for (size_t i = 0; tokens > 0 && i < dev_state_count(state); i++) {
        const dev_state_entry_t *entry = dev_state_entry(state, i);
        if (entry->original || !has_row_for_each_token(entry, tokens))
            continue;
        if (found)
            return NULL;
        found = entry;
    }
    return found;
}

/* A whole language model inside another keeps its head: X.model.* goes with X.lm_head.*. */
static dev_part_name_t prefix_of(const char *embeddings)
{
    static const char *const bodies[] = {".model.", ".transformer.", ".bert.", ".roberta."};
    dev_part_name_t prefix = dev_part_name(embeddings, "");
    char *body = NULL;
    for (size_t i = 0; i < DEV_COUNT(bodies) && !body; i++)
        body = strstr(prefix.text, bodies[i]);
    *(body ? body + 1 : prefix.text) = '\0';
    return prefix;
}

static dev_part_name_t head_name(const json_t *config, const dev_state_t *state,
                                 const char *embeddings)
{
    dev_part_name_t prefix = prefix_of(embeddings);
    const char *type =
        dev_config_string(*prefix.text ? dev_config_text_model(config) : config, "model_type");
    for (size_t i = 0; i < DEV_COUNT(other_heads); i++)
        if (strcmp(type, other_heads[i].sign) == 0 ||
            dev_state_find(state, dev_part_name(prefix.text, other_heads[i].sign).text))
            return dev_part_name(prefix.text, other_heads[i].head);
    return dev_part_name(prefix.text, HEAD);
}

/* A quantised head may be lm_head.qweight, and one of an unknown model output.weight. */
static bool has_own_head(const dev_state_t *state, const char *head,
                         const dev_entry_info_t *embeddings)
{
    size_t layer_size = strlen(head) - strlen("weight");
    for (size_t i = 0; i < dev_state_count(state); i++) {
        const dev_state_entry_t *entry = dev_state_entry(state, i);
        const char *name = entry->info.name;
        if (strncmp(name, head, layer_size) == 0 && strstr(name + layer_size, "weight"))
            return true;
        if (embeddings->rank == 2 && has_row_for_each_token(entry, embeddings->shape[0]) &&
            (dev_ends_with(name, HEAD) || strstr(name, "output")))
            return true;
    }
    return false;
}

dev_status_t dev_tied_head_add(const json_t *config, dev_state_t *state, dev_error_t *err)
{
    if (json_is_string(json_object_get(config, TIE_KEY)) ||
        json_is_string(json_object_get(dev_config_text_model(config), TIE_KEY)))
        return dev_fail(err, DEV_ERR_FORMAT,
                        "the checkpoint's config.json has a string for " TIE_KEY
                        ": write true or false, without quotes");
    if (!ties_its_head(config))
        return DEV_OK;
    const dev_state_entry_t *embeddings = dev_tied_head_embeddings(&state->entries);
    if (!embeddings && !(embeddings = embeddings_by_shape(config, state)))
        return DEV_OK;
    dev_part_name_t head = head_name(config, state, embeddings->info.name);
    if (has_own_head(state, head.text, &embeddings->info))
        return DEV_OK;
    dev_entry_info_t tie = {.name = head.text, .tied_to = embeddings->info.name};
    return dev_state_append(state, &tie, DEV_SPELLING_USUAL, NULL, err);
}
