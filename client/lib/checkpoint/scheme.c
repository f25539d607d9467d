/* Recognises a checkpoint that another tool has quantised. Its weights are packed, and its float
 * matrices are mostly their scales and offsets, so quantising it again would only do damage. */
#include "client/lib/checkpoint/config.h"

#include "client/lib/checkpoint/files.h"
#include "client/lib/checkpoint/tensor_table.h"

#include <string.h>
#include <strings.h>

static const struct {
    const char *pattern, *scheme;
} description_files[] = {
    {"quant_model_description*.json", "ModelSlim"},
    {"quantize_config.json", "GPTQ"},
    {"quant_config.json", "AWQ"},
    {"hf_quant_config.json", "ModelOpt"},
};

/* A packed weight, by the end of its name and the start of its type's, and the tensor whose name
 * has `companion` in place of that end. The first row that fits names the scheme. */
static const struct {
    const char *ending, *dtype, *companion, *scheme;
} packings[] = {
    {"qweight", "", "g_idx", "GPTQ"},
    {"qweight", "", "qweight", "AWQ or GPTQ"},
    {"weight_packed", "", "weight_packed", "compressed-tensors"},
    {"weight", "", "weight.absmax", "bitsandbytes"},
    {"weight", "", "SCB", "bitsandbytes"},
    {"weight", "", "deq_scale", "ModelSlim"},
    {"weight", "", "weight_offset", "ModelSlim"},
    {"weight", "", "weight_scale_2", "ModelOpt NVFP4"},
    {"", "f8", "_scale_inv", "FP8 block scales"},
    {"", "f8", "_scale", "FP8"},
    {"weight", "f8", "weight", "FP8"},
    {"weight", "int8", "weight_scale", "compressed-tensors or Quark W8A8"},
    {"weight", "", "weight_scale", "Quark"},
    {"weight", "u32", "scales", "MLX"},
    {"weight._data", "", "weight._scale", "Quanto"},
    {"W_q", "", "W_q", "HQQ"},
    {"q_weight", "", "q_scale", "EXL2 or MLC"},
    {"_qdata", "", "_scale", "torchao"},
    {"weight", "", "scale", "an unnamed scheme"},
    {"weight", "", "scales", "an unnamed scheme"},
    {"weight", "", "weight_scaler", "an unnamed scheme"},
};

static dev_text_t describe(const char *scheme, const char *file)
{
    return dev_text_format("%.64s, as %.100s says", scheme, file);
}

/* NULL if there is none. */
static const char *scheme_in(const json_t *config)
{
    static const char *const spellings[] = {"AWQ", "GPTQ", "FP8", "Quark"};
    const json_t *settings = json_object_get(config, "quantization_config");
    if (json_object_size(settings) == 0)
        settings = json_object_get(config, "compression_config");
    if (json_object_size(settings) == 0)
        return NULL;
    const char *method = dev_config_string(settings, "quant_method");
    if (strcmp(method, "mxfp4") == 0) /* gpt-oss's, which is a type of devd */
        return NULL;
    for (size_t i = 0; i < DEV_COUNT(spellings); i++)
        if (strcasecmp(method, spellings[i]) == 0)
            return spellings[i];
    if (*method)
        return method;
    if (json_object_get(settings, "load_in_8bit") || json_object_get(settings, "load_in_4bit"))
        return "bitsandbytes";
    return json_object_get(settings, "model_quant_type") ? "ModelSlim" : "an unnamed scheme";
}

dev_text_t dev_scheme_described(const char *folder, const json_t *config)
{
    const char *scheme = scheme_in(config);
    if (scheme || (scheme = scheme_in(dev_config_text_model(config))))
        return describe(scheme, "the quantization_config of config.json");
    for (size_t i = 0; i < DEV_COUNT(description_files); i++)
        if (dev_folder_has(folder, description_files[i].pattern))
            return describe(description_files[i].scheme, description_files[i].pattern);
    return (dev_text_t){""};
}

static bool is_packed(const dev_state_entry_t *entry)
{
    dev_dtype_t dtype = entry->layout.dtype;
    return entry->info.rank >= 2 && !dev_dtype_is_float(dtype) && !dev_dtype_is_quantized(dtype);
}

/* NULL if there is none. */
static const char *scheme_of(const dev_state_t *state, const dev_entry_info_t *weight)
{
    for (size_t i = 0; i < DEV_COUNT(packings); i++) {
        if (!dev_ends_with(weight->name, packings[i].ending) ||
            strncmp(weight->dtype, packings[i].dtype, strlen(packings[i].dtype)) != 0)
            continue;
        dev_part_name_t stem = dev_part_name(weight->name, "");
        stem.text[strlen(stem.text) - strlen(packings[i].ending)] = '\0';
        if (dev_state_find(state, dev_part_name(stem.text, packings[i].companion).text))
            return packings[i].scheme;
    }
    return NULL;
}

dev_status_t dev_scheme_refuse(const dev_state_t *state, dev_error_t *err)
{
    dev_error_t found;
    dev_error_set(&found, DEV_ERR_TYPE, "%s", state->scheme.text);
    for (size_t i = 0; !*found.message && i < dev_state_count(state); i++) {
        const dev_state_entry_t *entry = dev_state_entry(state, i);
        const char *scheme = is_packed(entry) ? scheme_of(state, &entry->info) : NULL;
        if (scheme)
            dev_error_append(&found, "%s, as its tensor \"%s\" of %s shows", scheme,
                             dev_text_shown(entry->info.name).text,
                             dev_entry_info_text(&entry->info).text);
    }
    if (!*found.message)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_TYPE,
                    "the checkpoint is already quantised, with %.800s, and cannot be quantised "
                    "again: load it as it is, or quantise the model's float checkpoint",
                    found.message);
}
