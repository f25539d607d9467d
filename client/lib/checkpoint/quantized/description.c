/* Finds the files that describe a checkpoint's quantisation, and each weight's settings in them. */
#include "client/lib/checkpoint/quantized/description.h"

#include "client/lib/checkpoint/config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define CONFIG              "config.json"
#define MODELSLIM_TYPES     "quant_model_description"
#define MODELSLIM_WEIGHTS   "quant_model_weight"
#define QUANTIZATION_CONFIG "the quantization_config of " CONFIG

/* Files of their own, from before config.json had a place for this. Other programs use
 * these names too, so one counts only if it has the key. */
static const struct {
    const char *name, *method, *key;
} side_files[] = {
    {"quantize_config.json", "gptq", "bits"},
    {"quant_config.json", "awq", "w_bit"},
    {"hf_quant_config.json", "modelopt", "quantization"},
};

/* Tensors of ModelSlim's that have to be applied to the activations. */
static const struct {
    const char *ending, *scheme;
} modelslim_transforms[] = {
    {".heads_rotation", "ModelSlim's QuaRot with rotations at run time"},
    {".kronecker_rotation_m", "ModelSlim's QuaRot with rotations at run time"},
    {".left_trans", "ModelSlim's FlatQuant"},
    {".div.mul_scale", "ModelSlim's smoothing at run time"},
};

static dev_status_t find_in_config(const json_t *config, json_t **out_settings, dev_error_t *err)
{
    static const char *const keys[] = {"quantization_config", "compression_config"};
    *out_settings = NULL;
    for (size_t i = 0; i < 2 * DEV_COUNT(keys) && !*out_settings; i++) {
        json_t *found =
            json_object_get(i / 2 ? dev_config_text_model(config) : config, keys[i % 2]);
        if (json_string_length(found) || json_array_size(found))
            return dev_fail(err, DEV_ERR_FORMAT, "the %s of " CONFIG " is not an object",
                            keys[i % 2]);
        if (json_object_size(found) && !(*out_settings = json_copy(found)))
            return dev_out_of_memory(err);
    }
    return DEV_OK;
}

/* Adds what the method's own file says besides: GPTQModel may give the format only there. */
static dev_status_t merge_side_file(const char *folder, json_t **settings, const char **source,
                                    dev_error_t *err)
{
    const char *method = dev_config_string(*settings, "quant_method");
    for (size_t i = 0; i < DEV_COUNT(side_files); i++) {
        json_t *side = NULL;
        if (!*settings || strcasecmp(method, side_files[i].method) == 0)
            DEV_TRY(dev_json_load_beside(folder, side_files[i].name, &side, err));
        if (!side || (!*settings && !json_object_get(side, side_files[i].key) &&
                      !json_object_get(side, "quant_method"))) {
            json_decref(side);
            continue;
        }
        json_t *implied = json_pack("{ss}", "quant_method", side_files[i].method);
        if (!*settings) {
            *settings = json_object();
            *source = side_files[i].name;
        }
        bool merged = json_object_update_missing(*settings, side) == 0 &&
                      json_object_update_missing(*settings, implied) == 0;
        json_decref(side);
        json_decref(implied);
        return merged ? DEV_OK : dev_out_of_memory(err);
    }
    return DEV_OK;
}

/* quant_model_weight_w8a8.safetensors goes with quant_model_description_w8a8.json. */
static dev_status_t find_modelslim_file(const char *checkpoint, json_t **out_settings,
                                        dev_text_t *out_name, dev_error_t *err)
{
    dev_file_path_t folder = dev_file_path_folder(checkpoint), path;
    const char *base = basename(checkpoint);
    bool is_own = strncmp(base, MODELSLIM_WEIGHTS "_", sizeof MODELSLIM_WEIGHTS) == 0;
    const char *kind = is_own ? base + strlen(MODELSLIM_WEIGHTS) : "";
    *out_name = dev_text_format(MODELSLIM_TYPES "%.*s.json", (int)strcspn(kind, ".-"), kind);
    DEV_TRY(dev_json_load_beside(folder.text, out_name->text, out_settings, err));
    if (*out_settings || !dev_folder_first(folder.text, MODELSLIM_TYPES "*.json", &path))
        return DEV_OK;
    *out_name = dev_text_shown(basename(path.text));
    return dev_json_load_beside(folder.text, basename(path.text), out_settings, err);
}

static dev_status_t refuse_transforms(const dev_tensor_table_t *table, dev_error_t *err)
{
    for (size_t i = 0; i < table->tensors.count; i++) {
        const dev_file_tensor_t *tensor = table->tensors.items[i];
        for (size_t j = 0; j < DEV_COUNT(modelslim_transforms); j++)
            if (dev_ends_with(tensor->name, modelslim_transforms[j].ending))
                return dev_refuse_scheme(
                    modelslim_transforms[j].scheme,
                    dev_text_format("its tensor \"%.170s\"", dev_text_shown(tensor->name).text)
                        .text,
                    err);
    }
    return DEV_OK;
}

/* ModelSlim's own file comes first: it may copy the config of a model that was FP8. */
static dev_status_t find_settings(const char *checkpoint, const json_t *config,
                                  dev_description_t *description, json_t **out_settings,
                                  const char **out_source, dev_error_t *err)
{
    dev_text_t name;
    DEV_TRY(find_modelslim_file(checkpoint, out_settings, &name, err));
    if (*out_settings) {
        *out_source = dev_arena_string(&description->text, name.text);
        bool named = json_object_set_new(*out_settings, "quant_method", json_string("ascend")) == 0;
        return *out_source && named ? DEV_OK : dev_out_of_memory(err);
    }
    *out_source = QUANTIZATION_CONFIG;
    DEV_TRY(find_in_config(config, out_settings, err));
    return merge_side_file(dev_file_path_folder(checkpoint).text, out_settings, out_source, err);
}

dev_status_t dev_description_read(const char *checkpoint, const json_t *config,
                                  const dev_tensor_table_t *table,
                                  dev_description_t *out_description, dev_error_t *err)
{
    json_t *settings = NULL;
    const char *source;
    dev_status_t status =
        find_settings(checkpoint, config, out_description, &settings, &source, err);
    if (status == DEV_OK && settings)
        status = dev_method_read(out_description, settings, source, err);
    json_decref(settings);
    return status == DEV_OK && out_description->types ? refuse_transforms(table, err) : status;
}

void dev_description_clear(dev_description_t *description)
{
    for (size_t i = 0; i < description->rule_count; i++)
        dev_targets_clear(&description->rules[i].targets);
    free(description->rules);
    dev_targets_clear(&description->ignored);
    json_decref(description->types);
    dev_arena_clear(&description->text);
}

bool dev_description_next(const dev_description_t *description, const char *weight, size_t *cursor,
                          dev_settings_t *out_settings)
{
    dev_part_name_t layer = dev_part_name(weight, "");
    if (dev_ends_with(layer.text, ".weight"))
        *strrchr(layer.text, '.') = '\0';
    bool ignored = dev_targets_match(&description->ignored, layer.text) > DEV_MATCH_MAYBE;
    dev_match_t best = DEV_MATCH_NONE;
    size_t next = SIZE_MAX;
    for (size_t i = 0; !ignored && i < description->rule_count; i++) {
        dev_match_t match = dev_targets_match(&description->rules[i].targets, layer.text);
        if (match > best)
            next = SIZE_MAX;
        best = DEV_MAX(best, match);
        if (match && match == best && i >= *cursor)
            next = DEV_MIN(next, i);
    }
    if (next == SIZE_MAX && *cursor)
        return false;
    *out_settings = next == SIZE_MAX ? description->common : description->rules[next].settings;
    *cursor = next == SIZE_MAX ? SIZE_MAX : next + 1;
    if (ignored)
        out_settings->quantized = DEV_NO;
    if (description->types)
        dev_modelslim_settings(dev_config_string(description->types, weight), out_settings);
    return true;
}
