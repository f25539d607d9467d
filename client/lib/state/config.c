/* The tie that a model's config.json implies. Which tensors transformers ties is written in each
 * model's code, so this knows only the names that its causal language models agree on. */
#include "client/lib/state/folder.h"
#include "client/lib/state/members.h"

#include <string.h>

#define HEAD            "lm_head.weight"
#define MAX_VALUE_BYTES (1 << 20)

static const char *const embeddings[] = {
    "model.embed_tokens.weight",  "model.language_model.embed_tokens.weight",
    "transformer.wte.weight",     "transformer.word_embeddings.weight",
    "backbone.embeddings.weight",
};

/* A config leaves out a setting that has its default. */
static const char *const tied_by_default[] = {
    "bloom",       "cohere", "cohere2",     "falcon",  "gemma", "gemma2",
    "gemma3_text", "gpt2",   "gpt_bigcode", "gpt_neo", "mamba", "starcoder2",
};

typedef struct {
    bool has_head;
    bool stated, tied, default_tied;
} config_t;

static bool has_head(const char *architecture)
{
    return architecture && (dev_ends_with(architecture, "ForCausalLM") ||
                            dev_ends_with(architecture, "LMHeadModel") ||
                            dev_ends_with(architecture, "ForConditionalGeneration"));
}

static dev_status_t visit_config(void *context, dev_json_t *json, const char *key, dev_error_t *err)
{
    config_t *config = context;
    json_t *value;
    DEV_TRY(dev_json_value(json, &value, err));
    if (strcmp(key, "architectures") == 0) {
        config->has_head = has_head(json_string_value(json_array_get(value, 0)));
    } else if (strcmp(key, "tie_word_embeddings") == 0) {
        config->stated = true;
        config->tied = json_is_true(value);
    } else if (strcmp(key, "model_type") == 0 && json_is_string(value)) {
        for (size_t i = 0; i < DEV_COUNT(tied_by_default); i++)
            config->default_tied |= strcmp(json_string_value(value), tied_by_default[i]) == 0;
    }
    json_decref(value);
    return DEV_OK;
}

static bool ties_its_head(const char *folder)
{
    config_t config = {0};
    dev_files_t files = {0};
    const dev_file_t *file;
    dev_error_t ignored;
    dev_file_path_t path = dev_file_path_join(folder, "config.json");
    /* Python may write Infinity, which is not JSON. What was stated before that still holds. */
    bool whole =
        dev_files_open(&files, path.text, &file, &ignored) == DEV_OK &&
        dev_json_visit_file(file, MAX_VALUE_BYTES, visit_config, &config, &ignored) == DEV_OK;
    dev_files_close(&files);
    return config.has_head && (config.stated ? config.tied : whole && config.default_tied);
}

dev_status_t dev_folder_add_tie(const char *folder, dev_state_t *state, dev_error_t *err)
{
    dev_entry_info_t tie = {.name = HEAD};
    size_t found = 0;
    for (size_t i = 0; i < DEV_COUNT(embeddings); i++) {
        if (dev_state_find(state, embeddings[i])) {
            tie.tied_to = embeddings[i];
            found++;
        }
    }
    if (found != 1 || dev_state_find(state, HEAD) || !ties_its_head(folder))
        return DEV_OK;
    return dev_state_append(state, &tie, DEV_SPELLING_IMPLIED, NULL, err);
}
