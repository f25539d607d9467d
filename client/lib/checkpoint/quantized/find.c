/* Finds a quantised layer's tensors by their names. */
#include "client/lib/checkpoint/quantized/layer.h"

#include <string.h>

#define MAX_WORDS 3

/* The names of the members beside a qweight, and beside any other weight. */
static const char *const qweight_words[DEV_MEMBER_END][MAX_WORDS] = {
    {"qweight"}, {"scales"}, {"qzeros"}, {"g_idx"}};
static const char *const weight_words[DEV_MEMBER_END][MAX_WORDS] = {
    {"_packed", ""},
    {"_scale", "_scale_inv", "scale"},
    {"_zero_point", "_offset"},
    {"_g_idx"},
    {"_shape"},
    {"deq_scale"},
    {"quant_bias"}};

bool dev_name_ends_in(const char *name, const char *word)
{
    const char *dot = strrchr(name, '.');
    return strcmp(dot ? dot + 1 : name, word) == 0;
}

/* The weight that would have a member of that name and word. False if the word does not fit. */
static bool weight_of(const char *tensor, const char *word, dev_part_name_t *out_name)
{
    if (!word || strlen(tensor) > DEV_MAX_NAME_BYTES ||
        !(dev_word_is_suffix(word) ? dev_ends_with(tensor, word) : dev_name_ends_in(tensor, word)))
        return false;
    *out_name = dev_member_name(tensor, dev_word_is_suffix(word) ? "" : "weight");
    if (dev_word_is_suffix(word))
        out_name->text[strlen(tensor) - strlen(word)] = '\0';
    return *out_name->text;
}

bool dev_layer_entry_name(const json_t *names, const char *tensor, dev_part_name_t *out_name)
{
    for (dev_member_role_t role = 0; role <= DEV_MEMBER_SHAPE; role++) {
        if (weight_of(tensor, qweight_words[role][0], out_name) &&
            json_object_get(names, dev_member_name(out_name->text, "qweight").text))
            return true;
        for (size_t i = 0; i < 2; i++)
            if (weight_of(tensor, weight_words[role][i], out_name) && *weight_words[role][i] &&
                (json_object_get(names, out_name->text) ||
                 json_object_get(names, dev_member_name(out_name->text, "_packed").text)))
                return true;
    }
    return false;
}

/* A name that was dropped for a tie stands for the tensor that was kept. */
static dev_file_tensor_t *find_tensor(const dev_tensor_table_t *table, dev_layer_t *layer,
                                      const char *name)
{
    dev_file_tensor_t *tensor = dev_names_find(&table->tensors, name);
    const dev_metadata_t *tie = dev_names_find(&table->metadata, name);
    if (!tensor && (tie || (tie = dev_names_find(&table->index_metadata, name))))
        tensor = dev_names_find(&table->tensors, tie->value);
    void *listed = tensor ? NULL : json_object_iter_at(table->weight_map, name);
    if (listed)
        layer->missing = json_object_iter_key(listed);
    return tensor;
}

/* The first of the words that names a tensor. */
static dev_found_t find(const dev_tensor_table_t *table, dev_layer_t *layer,
                        const char *const words[MAX_WORDS])
{
    const char *weight = layer->name.text;
    for (size_t i = 0; i < MAX_WORDS && words[i]; i++) {
        if (!dev_word_is_suffix(words[i]) && !dev_name_ends_in(weight, "weight"))
            continue;
        dev_file_tensor_t *tensor =
            find_tensor(table, layer, dev_member_name(weight, words[i]).text);
        if (tensor)
            return (dev_found_t){tensor, words[i]};
    }
    return (dev_found_t){NULL, words[0] ? words[0] : ""};
}

static bool is_fp8(const dev_file_tensor_t *tensor)
{
    return strncmp(tensor->type->stored, "F8", 2) == 0;
}

/* Any program may store integers, and name another tensor their scale. So they count as quantised
 * only under the makers' names, or if a file says that the checkpoint is. */
static bool is_quantized(const dev_description_t *description, const dev_layer_t *layer)
{
    const dev_found_t *elements = &layer->members[DEV_MEMBER_ELEMENTS];
    bool described = description->common.maker || layer->declaration;
    bool has_others = layer->missing;
    for (dev_member_role_t role = 1; role < DEV_MEMBER_END; role++)
        has_others |= layer->members[role].tensor && role != DEV_MEMBER_SHAPE;
    if (dev_name_ends_in(layer->name.text, "weight"))
        return *elements->word || has_others || layer->input_scale.tensor ||
               (described && elements->tensor->type->bits == 8);
    return has_others && (described || is_fp8(elements->tensor));
}

void dev_layer_find(const dev_tensor_table_t *table, const dev_description_t *description,
                    const char *name, dev_file_tensor_t *tensor, dev_layer_t *out_layer)
{
    bool is_qweight = weight_of(name, "qweight", &out_layer->name);
    bool is_packed = !is_qweight && weight_of(name, "_packed", &out_layer->name);
    if (!is_qweight && !is_packed)
        out_layer->name = dev_part_name(name, "");
    dev_found_t *members = out_layer->members;
    out_layer->missing = NULL;
    members[0] = (dev_found_t){tensor, is_qweight ? "qweight" : is_packed ? "_packed" : ""};
    for (dev_member_role_t role = 1; role < DEV_MEMBER_END; role++)
        members[role] = find(table, out_layer, (is_qweight ? qweight_words : weight_words)[role]);
    dev_found_t *scales = &members[DEV_MEMBER_SCALES];
    dev_maker_t maker = description->common.maker;
    if (strcmp(scales->word, "scale") == 0 && !is_fp8(tensor)) /* only DeepSeek's is known */
        *scales = (dev_found_t){NULL, "_scale"};
    if (!scales->tensor && maker == DEV_MAKER_FP8 && description->common.block)
        scales->word = "_scale_inv";
    bool is_modelslim = maker == DEV_MAKER_MODELSLIM || members[DEV_MEMBER_DEQ_SCALE].tensor;
    out_layer->input_scale = find(/* transformers' own FP8 has the second name */
                                  table, out_layer,
                                  (const char *[MAX_WORDS]){
                                      DEV_INPUT_SCALE, is_fp8(tensor) ? "activation_scale" : NULL});
    out_layer->input_zero_point =
        find(table, out_layer,
             (const char *[MAX_WORDS]){is_modelslim ? "input_offset" : DEV_INPUT_ZERO_POINT,
                                       "input_offset"});
    out_layer->bias = members[DEV_MEMBER_DEQ_SCALE].tensor
                          ? find(table, out_layer, (const char *[MAX_WORDS]){"bias"})
                          : (dev_found_t){NULL, ""};
    out_layer->declaration =
        dev_names_find(&table->metadata, dev_part_name(DEV_SCHEME_KEY, out_layer->name.text).text);
    out_layer->is_quantized = is_quantized(description, out_layer);
}
