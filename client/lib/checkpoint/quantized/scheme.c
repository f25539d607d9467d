/* Recognises from its tensors alone a checkpoint that another tool has quantised. */
#include "client/lib/checkpoint/quantized/description.h"

#include "client/lib/checkpoint/config.h"

#include <string.h>

/* A packed weight, by the end of its name and the start of its type's, and the tensor whose name
 * has `companion` in place of that end. The first row that fits names the scheme. */
typedef struct {
    const char *ending, *dtype, *companion, *scheme;
} sign_t;

static const sign_t lacking[] = {
    {"weight", "", "weight.absmax", "bitsandbytes"},
    {"weight", "", "SCB", "bitsandbytes"},
    {"weight", "", "weight_scale_2", "ModelOpt NVFP4"},
    {"weight", "", "pre_quant_scale", "ModelOpt's smoothing at run time"},
    {"weight_packed", "", "weight_global_scale", "NVFP4"},
    {"weight_packed", "", "meta", "Marlin 2:4 sparsity"},
    {"bitmask", "", "compressed", "compressed-tensors' sparse bitmasks"},
    {".B", "int32", ".s", "Marlin"},
    {"weight", "", "weight_scale_second", "ModelSlim's W4A8"},
    {"weight", "", "scale_bias", "ModelSlim's W4A8"},
    {"weight", "u32", "scales", "MLX"},
    {"weight._data", "", "weight._scale", "Quanto"},
    {"W_q", "", "W_q", "HQQ"},
    {"q_weight", "", "q_scale", "EXL2 or MLC"},
    {"trellis", "", "suh", "EXL3"},
    {"codes", "int8", "codebooks", "AQLM"},
    {"codes", "i16", "codebooks", "AQLM"},
    {"_qdata", "", "_scale", "torchao"},
};

/* Those that devd reads, which a state in memory may hold as they are stored; and those that it
 * cannot name, and leaves as the tensors that they are. */
static const sign_t others[] = {
    {"qweight", "", "g_idx", "GPTQ"},
    {"qweight", "", "qweight", "AWQ or GPTQ"},
    {"weight_packed", "", "weight_packed", "compressed-tensors"},
    {"weight", "", "deq_scale", "ModelSlim"},
    {"weight", "", "weight_offset", "ModelSlim"},
    {"", "f8", "_scale_inv", "FP8 block scales"},
    {"", "f8", "_scale", "FP8"},
    {"weight", "f8", "weight", "FP8"},
    {"weight", "int8", "weight_scale", "compressed-tensors or Quark W8A8"},
    {"weight", "", "weight_scale", "Quark"},
    {"weight", "", "scale", "an unnamed scheme"},
    {"weight", "", "scales", "an unnamed scheme"},
    {"weight", "", "weight_scaler", "an unnamed scheme"},
};

/* NULL if none of the signs fits. */
static const char *find_sign(const sign_t *signs, size_t count, const dev_names_t *tensors,
                             const char *name, const char *dtype)
{
    for (size_t i = 0; i < count && strlen(name) <= DEV_MAX_NAME_BYTES; i++) {
        if (!dev_ends_with(name, signs[i].ending) ||
            strncmp(dtype, signs[i].dtype, strlen(signs[i].dtype)) != 0)
            continue;
        dev_part_name_t stem = dev_part_name(name, "");
        stem.text[strlen(stem.text) - strlen(signs[i].ending)] = '\0';
        if (dev_names_find(tensors, dev_part_name(stem.text, signs[i].companion).text))
            return signs[i].scheme;
    }
    return NULL;
}

static const char *find_any_sign(const dev_names_t *tensors, const char *name, const char *dtype)
{
    const char *scheme = find_sign(lacking, DEV_COUNT(lacking), tensors, name, dtype);
    return scheme ? scheme : find_sign(others, DEV_COUNT(others), tensors, name, dtype);
}

bool dev_tensor_is_packed(const dev_file_tensor_t *tensor)
{
    const dev_file_type_t *type = tensor->type;
    return tensor->rank >= 2 &&
           (type->bits <= 8 || (type->bits <= 32 && strchr("IU", *type->stored)));
}

const char *dev_scheme_lacking(const dev_tensor_table_t *table, const dev_file_tensor_t *tensor)
{
    return find_sign(lacking, DEV_COUNT(lacking), &table->tensors, tensor->name,
                     tensor->type->name);
}

bool dev_scheme_shown(const dev_tensor_table_t *table)
{
    for (size_t i = 0; i < table->tensors.count; i++) {
        const dev_file_tensor_t *tensor = table->tensors.items[i];
        if (dev_tensor_is_packed(tensor) &&
            find_any_sign(&table->tensors, tensor->name, tensor->type->name))
            return true;
    }
    return false;
}

/* NULL if the entry shows none. */
static const char *scheme_of(const dev_state_t *state, const dev_state_entry_t *entry)
{
    dev_dtype_t dtype = entry->layout.dtype;
    if (*entry->info.scheme)
        return entry->info.scheme;
    if (entry->info.rank < 2 || dev_dtype_is_float(dtype) || dev_dtype_is_quantized(dtype))
        return NULL;
    return find_any_sign(&state->entries, entry->info.name, entry->info.dtype);
}

dev_status_t dev_scheme_refuse(const dev_state_t *state, dev_error_t *err)
{
    dev_error_t found;
    dev_error_set(&found, DEV_ERR_TYPE, "%s", state->scheme.text);
    for (size_t i = 0; !*found.message && i < dev_state_count(state); i++) {
        const dev_state_entry_t *entry = dev_state_entry(state, i);
        const char *scheme = scheme_of(state, entry);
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
