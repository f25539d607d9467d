/* Finds the layers that another tool quantised among a checkpoint's tensors, and adds their entries
 * to the state. One that is wrong becomes a refused entry, which the patterns may yet leave out. */
#include "client/lib/checkpoint/quantized/layer.h"

#include <stdio.h>
#include <stdlib.h>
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

typedef struct {
    dev_tensor_table_t *table;
    const dev_description_t *description;
    dev_state_t *state;
    const char *missing; /* a tensor of this layer that the index lists and no shard has */
} joiner_t;

/* ---- Names ---- */

static bool is_called(const char *name, const char *word)
{
    const char *dot = strrchr(name, '.');
    return strcmp(dot ? dot + 1 : name, word) == 0;
}

/* The weight that would have a member of that name and word. False if the word does not fit. */
static bool weight_of(const char *tensor, const char *word, dev_part_name_t *out_name)
{
    if (!word || strlen(tensor) > DEV_MAX_NAME_BYTES ||
        !(dev_word_is_suffix(word) ? dev_ends_with(tensor, word) : is_called(tensor, word)))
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
static dev_file_tensor_t *find_tensor(joiner_t *joiner, const char *name)
{
    const dev_tensor_table_t *table = joiner->table;
    dev_file_tensor_t *tensor = dev_names_find(&table->tensors, name);
    const dev_metadata_t *tie = dev_names_find(&table->metadata, name);
    if (!tensor && (tie || (tie = dev_names_find(&table->index_metadata, name))))
        tensor = dev_names_find(&table->tensors, tie->value);
    void *listed = tensor ? NULL : json_object_iter_at(table->weight_map, name);
    if (listed)
        joiner->missing = json_object_iter_key(listed);
    return tensor;
}

/* The first of the words that names a tensor. */
static dev_found_t find(joiner_t *joiner, const char *weight, const char *const words[MAX_WORDS])
{
    for (size_t i = 0; i < MAX_WORDS && words[i]; i++) {
        if (!dev_word_is_suffix(words[i]) && !is_called(weight, "weight"))
            continue;
        dev_file_tensor_t *tensor = find_tensor(joiner, dev_member_name(weight, words[i]).text);
        if (tensor)
            return (dev_found_t){tensor, words[i]};
    }
    return (dev_found_t){NULL, words[0] ? words[0] : ""};
}

static bool is_fp8(const dev_file_tensor_t *tensor)
{
    return strncmp(tensor->type->stored, "F8", 2) == 0;
}

/* Fills in the tensors of the layer whose elements would be `tensor`, by that name. */
static void find_layer(joiner_t *joiner, const char *name, dev_file_tensor_t *tensor,
                       dev_layer_t *out_layer)
{
    bool is_qweight = weight_of(name, "qweight", &out_layer->name);
    bool is_packed = !is_qweight && weight_of(name, "_packed", &out_layer->name);
    if (!is_qweight && !is_packed)
        out_layer->name = dev_part_name(name, "");
    const char *weight = out_layer->name.text;
    dev_found_t *members = out_layer->members;
    joiner->missing = NULL;
    members[0] = (dev_found_t){tensor, is_qweight ? "qweight" : is_packed ? "_packed" : ""};
    for (dev_member_role_t role = 1; role < DEV_MEMBER_END; role++)
        members[role] = find(joiner, weight, (is_qweight ? qweight_words : weight_words)[role]);
    dev_found_t *scales = &members[DEV_MEMBER_SCALES];
    dev_maker_t maker = joiner->description->common.maker;
    if (strcmp(scales->word, "scale") == 0 && !is_fp8(tensor)) /* only DeepSeek's is known */
        *scales = (dev_found_t){NULL, "_scale"};
    if (!scales->tensor && maker == DEV_MAKER_FP8 && joiner->description->common.block)
        scales->word = "_scale_inv";
    bool is_modelslim = maker == DEV_MAKER_MODELSLIM || members[DEV_MEMBER_DEQ_SCALE].tensor;
    out_layer->input_scale = find(joiner, weight, (const char *[MAX_WORDS]){DEV_INPUT_SCALE});
    out_layer->input_zero_point =
        find(joiner, weight,
             (const char *[MAX_WORDS]){is_modelslim ? "input_offset" : DEV_INPUT_ZERO_POINT});
    out_layer->bias = members[DEV_MEMBER_DEQ_SCALE].tensor
                          ? find(joiner, weight, (const char *[MAX_WORDS]){"bias"})
                          : (dev_found_t){NULL, ""};
}

static const dev_metadata_t *declaration_of(const joiner_t *joiner, const dev_layer_t *layer)
{
    return dev_names_find(&joiner->table->metadata,
                          dev_part_name(DEV_SCHEME_KEY, layer->name.text).text);
}

/* Any program may store integers, and name another tensor their scale. So they count as quantised
 * only under the makers' names, or if a file says that the checkpoint is. */
static bool is_quantized(const joiner_t *joiner, const dev_layer_t *layer)
{
    const dev_found_t *elements = &layer->members[DEV_MEMBER_ELEMENTS];
    bool described = joiner->description->common.maker || declaration_of(joiner, layer);
    bool has_others = joiner->missing;
    for (dev_member_role_t role = 1; role < DEV_MEMBER_END; role++)
        has_others |= layer->members[role].tensor && role != DEV_MEMBER_SHAPE;
    if (is_called(layer->name.text, "weight"))
        return *elements->word || has_others || layer->input_scale.tensor ||
               (described && elements->tensor->type->bits == 8);
    return has_others && (described || is_fp8(elements->tensor));
}

/* ---- Entries ---- */

/* Gives the packing's number among the state's, which is new if no entry has used it. */
static dev_status_t spell(dev_state_t *state, const dev_packing_t *packing, uint8_t *out_spelling,
                          dev_error_t *err)
{
    char *text = dev_packing_text(packing, true);
    if (!text)
        return dev_out_of_memory(err);
    dev_text_t key;
    const char *known;
    unsigned number = DEV_SPELLING_PACKED - 1;
    do {
        key = dev_text_format(DEV_PACKING_KEY "%u", ++number);
    } while ((known = dev_state_metadata(state, key.text)) && strcmp(known, text) != 0);
    dev_status_t status = DEV_OK;
    if (number > UINT8_MAX)
        status = dev_fail(err, DEV_ERR_LIMIT, "its weights are stored in more than %d ways",
                          UINT8_MAX + 1 - DEV_SPELLING_PACKED);
    else if (!known)
        status = dev_state_set_metadata(state, key.text, text);
    free(text);
    *out_spelling = (uint8_t)number;
    return status == DEV_OK && !state->packings[number] ? dev_out_of_memory(err) : status;
}

/* A tensor that is found by a tie may be another entry's. */
static void take(const dev_layer_t *layer, const dev_found_t *found)
{
    if (found->tensor &&
        strcmp(found->tensor->name, dev_member_name(layer->name.text, found->word).text) == 0)
        found->tensor->taken = true;
}

/* Adds the entry that `word` names, which was stored as `found`, or as nothing if that is NULL. */
static dev_status_t add_companion(joiner_t *joiner, const dev_layer_t *layer, const char *word,
                                  dev_packing_kind_t kind, const dev_found_t *found,
                                  dev_source_t source, dev_error_t *err)
{
    dev_part_name_t name = dev_member_name(layer->name.text, word);
    dev_entry_info_t info = {.name = name.text, .dtype = "f32", .rank = 1};
    info.shape = kind == DEV_PACKING_BIAS ? layer->weight.layout.shape : &(int64_t){1};
    dev_packing_t packing = {.kind = kind};
    if (found) {
        const dev_file_tensor_t *tensor = found->tensor;
        packing.members[0] = (dev_member_t){tensor->type, .rank = tensor->rank};
        snprintf(packing.members[0].word, sizeof packing.members[0].word, "%s", found->word);
        take(layer, found);
        if (kind == DEV_PACKING_RENAMED)
            info = (dev_entry_info_t){name.text, tensor->type->name, .rank = tensor->rank,
                                      .shape = tensor->shape};
    }
    uint8_t spelling;
    DEV_TRY(spell(joiner->state, &packing, &spelling, err));
    return dev_state_append(joiner->state, &info, spelling, &source, err);
}

static dev_status_t add_renamed(joiner_t *joiner, const dev_layer_t *layer, const char *word,
                                const dev_found_t *found, dev_error_t *err)
{
    dev_source_t source = {.kind = DEV_SOURCE_FILES, .pieces = {found->tensor->piece}};
    return add_companion(joiner, layer, word, DEV_PACKING_RENAMED, found, source, err);
}

static dev_status_t add_static(joiner_t *joiner, const dev_layer_t *layer,
                               const dev_packed_weight_t *weight, dev_error_t *err)
{
    const dev_found_t *zero = &layer->input_zero_point;
    dev_source_t source = {.kind = DEV_SOURCE_MEMORY, .memory = &weight->input_scale};
    DEV_TRY(add_companion(joiner, layer, DEV_INPUT_SCALE, DEV_PACKING_NUMBER, &layer->input_scale,
                          source, err));
    source.memory = &weight->input_zero_point;
    if (zero->tensor)
        DEV_TRY(weight->packing->activation_dtype == DEV_FP8
                    ? add_renamed(joiner, layer, "unused_zero_point", zero, err)
                    : add_companion(joiner, layer, DEV_INPUT_ZERO_POINT, DEV_PACKING_NUMBER, zero,
                                    source, err));
    if (!dev_packing_has(weight->packing, DEV_MEMBER_DEQ_SCALE))
        return DEV_OK;
    source = (dev_source_t){.kind = DEV_SOURCE_FILES, .packed = weight, .is_bias = true};
    DEV_TRY(add_companion(joiner, layer, "bias", DEV_PACKING_BIAS, NULL, source, err));
    return layer->bias.tensor ? add_renamed(joiner, layer, "unfolded_bias", &layer->bias, err)
                              : DEV_OK;
}

static dev_status_t add_layer(joiner_t *joiner, const dev_layer_t *layer, dev_error_t *err)
{
    dev_state_t *state = joiner->state;
    uint8_t spelling;
    DEV_TRY(spell(state, &layer->packing, &spelling, err));
    dev_packed_weight_t *weight = dev_arena_copy(&state->arena, &layer->weight, sizeof *weight);
    if (!weight || (!state->cache && !(state->cache = dev_band_cache_create())))
        return dev_out_of_memory(err);
    weight->packing = state->packings[spelling];
    weight->cache = state->cache;
    dev_entry_info_t info = {layer->name.text, dev_dtype_name(weight->layout.dtype),
                             .rank = weight->layout.rank, .shape = weight->layout.shape};
    dev_source_t source = {.kind = DEV_SOURCE_FILES, .packed = weight};
    DEV_TRY(dev_state_append(state, &info, spelling, &source, err));
    for (dev_member_role_t role = 0; role < DEV_MEMBER_END; role++) {
        dev_file_tensor_t *tensor = layer->members[role].tensor;
        if (!layer->packing.members[role].kept)
            take(layer, &layer->members[role]);
        else if (!tensor->taken) /* here, since a save reads it with the weight */
            DEV_TRY(dev_tensor_table_add_plain(tensor, state, err));
    }
    return layer->is_static ? add_static(joiner, layer, weight, err) : DEV_OK;
}

static dev_status_t add_refused(joiner_t *joiner, const dev_layer_t *layer, const dev_error_t *why,
                                dev_error_t *err)
{
    dev_source_t source = {.kind = DEV_SOURCE_MISSING, .listed = joiner->missing};
    if (!joiner->missing) {
        if (why->status != DEV_ERR_FORMAT)
            return dev_error_pass(err, why);
        source = (dev_source_t){.kind = DEV_SOURCE_REFUSED,
                                .reason = dev_arena_string(&joiner->table->arena, why->message)};
        if (!source.reason)
            return dev_out_of_memory(err);
    }
    for (dev_member_role_t role = 0; role < DEV_MEMBER_END; role++)
        take(layer, &layer->members[role]);
    return dev_tensor_table_add_absent(layer->name.text, &source, joiner->state, err);
}

/* ---- Settings ---- */

static dev_status_t infer_declared(dev_layer_t *layer, const char *text, dev_error_t *err)
{
    dev_packing_t said;
    if (!dev_packing_parse(text, &said) || said.kind != DEV_PACKING_WEIGHT)
        return dev_fail(err, DEV_ERR_FORMAT, "its metadata has %s for \"%s\", which is no scheme",
                        dev_text_shown(text).text, dev_text_shown(layer->name.text).text);
    dev_quantization_t type = dev_dtype_quantization(said.dtype);
    dev_settings_t settings = {.maker = said.maker,
                               .source = "its metadata",
                               .bits = dev_dtype_bits(said.dtype),
                               .group = said.group,
                               .block = said.block,
                               .symmetric = type.zero_points ? DEV_NO : DEV_YES,
                               .activations = said.activation_dtype,
                               .final = true};
    return dev_layer_infer(layer, &settings, err);
}

/* Rules may name classes, which a checkpoint does not show: the first that fits is the layer's. */
static dev_status_t infer(const joiner_t *joiner, dev_layer_t *layer, dev_error_t *err)
{
    const dev_metadata_t *declaration = declaration_of(joiner, layer);
    if (declaration)
        return infer_declared(layer, declaration->value, err);
    dev_settings_t settings;
    dev_error_t later;
    size_t cursor = 0;
    dev_description_next(joiner->description, layer->name.text, &cursor, &settings);
    dev_status_t status = dev_layer_infer(layer, &settings, err);
    while (status == DEV_ERR_FORMAT &&
           dev_description_next(joiner->description, layer->name.text, &cursor, &settings))
        if (dev_layer_infer(layer, &settings, &later) == DEV_OK)
            return DEV_OK;
    return status;
}

/* ---- Each tensor ---- */

static dev_status_t join_packed(joiner_t *joiner, const char *name, dev_file_tensor_t *tensor,
                                dev_error_t *err)
{
    dev_layer_t layer;
    dev_error_t why;
    const char *lacking = dev_scheme_lacking(joiner->table, tensor);
    find_layer(joiner, name, tensor, &layer);
    if (!lacking && !is_quantized(joiner, &layer))
        return DEV_OK;
    if (*layer.members[0].word && dev_names_find(&joiner->table->tensors, layer.name.text))
        return dev_fail(err, DEV_ERR_FORMAT, "it has both \"%s\" and its quantised form, %s",
                        dev_text_shown(layer.name.text).text, dev_tensor_text(tensor).text);
    if (lacking)
        dev_layer_unsupported(tensor, lacking, &why);
    else if (!joiner->missing && infer(joiner, &layer, &why) == DEV_OK)
        return add_layer(joiner, &layer, err);
    return add_refused(joiner, &layer, &why, err);
}

/* A float matrix where a file says that a quantised one is: ModelSlim's says so of each. With the
 * others, it shows in the scales beside it. */
static dev_status_t check_float(joiner_t *joiner, dev_file_tensor_t *tensor, dev_error_t *err)
{
    const dev_description_t *description = joiner->description;
    if (!description->common.maker || description->simulated || tensor->rank < 2 ||
        !is_called(tensor->name, "weight"))
        return DEV_OK;
    dev_layer_t layer;
    dev_error_t why;
    size_t cursor = 0;
    find_layer(joiner, tensor->name, tensor, &layer);
    dev_description_next(description, tensor->name, &cursor, &layer.settings);
    if (layer.settings.quantized != DEV_YES ||
        (!description->types && !layer.members[DEV_MEMBER_SCALES].tensor))
        return DEV_OK;
    dev_layer_contradicted(
        &layer, tensor, "floats",
        description->types
            ? dev_text_shown(json_string_value(json_object_get(description->types, tensor->name)))
                  .text
            : dev_maker_name(layer.settings.maker),
        &why);
    return add_refused(joiner, &layer, &why, err);
}

/* Elements that were dropped for a tie make a tied weight if its scales were too. */
static dev_status_t join_ties(joiner_t *joiner, const dev_names_t *pairs, dev_error_t *err)
{
    for (size_t i = 0; i < pairs->count; i++) {
        const dev_metadata_t *pair = pairs->items[i];
        dev_file_tensor_t *tensor = dev_names_find(&joiner->table->tensors, pair->value);
        if (!tensor || !tensor->taken || !dev_tensor_is_packed(tensor) ||
            !dev_key_can_tie(pair->key) || dev_names_find(&joiner->table->tensors, pair->key))
            continue;
        dev_layer_t tie, kept;
        find_layer(joiner, tensor->name, tensor, &kept);
        find_layer(joiner, pair->key, tensor, &tie);
        const dev_state_entry_t *original = dev_state_find(joiner->state, kept.name.text);
        if (!original || original->original || dev_state_find(joiner->state, tie.name.text) ||
            dev_names_find(&joiner->table->tensors, tie.name.text) ||
            strcmp(tie.members[0].word, kept.members[0].word) != 0)
            continue;
        bool shares = !tie.input_scale.tensor;
        for (dev_member_role_t role = 0; role < DEV_MEMBER_END; role++)
            shares &= !tie.members[role].tensor || role == DEV_MEMBER_SHAPE ||
                      tie.members[role].tensor == kept.members[role].tensor;
        if (!shares)
            DEV_TRY(join_packed(joiner, pair->key, tensor, err));
        else if (*tie.members[0].word) /* any other is tied as a float one is */
            DEV_TRY(dev_state_tie(joiner->state, tie.name.text, kept.name.text));
    }
    return DEV_OK;
}

dev_status_t dev_layers_join(dev_tensor_table_t *table, const struct dev_description *description,
                             dev_state_t *state, dev_error_t *err)
{
    joiner_t joiner = {table, description, state, NULL};
    for (size_t i = 0; i < table->tensors.count; i++) {
        dev_file_tensor_t *tensor = table->tensors.items[i];
        if (tensor->taken || strlen(tensor->name) > DEV_MAX_NAME_BYTES)
            continue;
        DEV_TRY(dev_tensor_is_packed(tensor) ? join_packed(&joiner, tensor->name, tensor, err)
                                             : check_float(&joiner, tensor, err));
    }
    DEV_TRY(join_ties(&joiner, &table->metadata, err));
    return join_ties(&joiner, &table->index_metadata, err);
}

/* Embeddings and output layers are often left as floats, and a shard may hold only those. */
static bool is_projection(const dev_state_entry_t *entry)
{
    static const char *const others[] = {"emb", "wte", "wpe", "head", "output", "shared"};
    for (size_t i = 0; i < DEV_COUNT(others); i++)
        if (strstr(entry->info.name, others[i]))
            return false;
    return dev_dtype_is_float(entry->layout.dtype) && entry->info.rank == 2 &&
           is_called(entry->info.name, "weight");
}

dev_status_t dev_layers_check_any(const struct dev_description *description,
                                  const dev_state_t *state, dev_error_t *err)
{
    const dev_state_entry_t *found = NULL;
    if (description->common.quantized != DEV_YES || description->simulated)
        return DEV_OK;
    for (size_t i = 0; i < dev_state_count(state); i++) {
        const dev_state_entry_t *entry = dev_state_entry(state, i);
        if (dev_dtype_is_quantized(entry->layout.dtype) || entry->source.kind >= DEV_SOURCE_MISSING)
            return DEV_OK;
        dev_settings_t settings;
        if (!found && is_projection(entry) &&
            dev_description_next(description, entry->info.name, &(size_t){0}, &settings) &&
            settings.quantized == DEV_YES)
            found = entry;
    }
    if (!found)
        return DEV_OK;
    return dev_fail(
        err, DEV_ERR_FORMAT,
        "it is quantised with %s, but \"%s\" is %s and no other weight is quantised: if "
        "they were turned back into floats, remove that description",
        description->scheme.text, dev_text_shown(found->info.name).text,
        dev_entry_info_text(&found->info).text);
}
