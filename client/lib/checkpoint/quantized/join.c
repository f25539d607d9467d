/* Adds the entries of the layers that another tool quantised to the state.
 * One that is wrong becomes a refused entry, which the patterns may yet leave out. */
#include "client/lib/checkpoint/quantized/layer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    dev_tensor_table_t *table;
    const dev_description_t *description;
    dev_state_t *state;
} joiner_t;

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
    dev_source_t source = {.kind = DEV_SOURCE_MISSING, .listed = layer->missing};
    if (!layer->missing) {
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
    if (layer->declaration)
        return infer_declared(layer, layer->declaration->value, err);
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
    dev_layer_find(joiner->table, joiner->description, name, tensor, &layer);
    if (!lacking && !layer.is_quantized)
        return DEV_OK;
    if (*layer.members[0].word && dev_names_find(&joiner->table->tensors, layer.name.text))
        return dev_fail(err, DEV_ERR_FORMAT, "it has both \"%s\" and its quantised form, %s",
                        dev_text_shown(layer.name.text).text, dev_tensor_text(tensor).text);
    if (lacking)
        dev_layer_unsupported(tensor, lacking, &why);
    else if (!layer.missing && infer(joiner, &layer, &why) == DEV_OK)
        return add_layer(joiner, &layer, err);
    return add_refused(joiner, &layer, &why, err);
}

/* A float matrix where a file says that a quantised one is: ModelSlim's says so of each. With the
 * others, it shows in the scales beside it. */
static dev_status_t check_float(joiner_t *joiner, dev_file_tensor_t *tensor, dev_error_t *err)
{
    const dev_description_t *description = joiner->description;
    if (!description->common.maker || description->simulated || tensor->rank < 2 ||
        !dev_name_ends_in(tensor->name, "weight"))
        return DEV_OK;
    dev_layer_t layer;
    dev_error_t why;
    size_t cursor = 0;
    dev_layer_find(joiner->table, joiner->description, tensor->name, tensor, &layer);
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

/* Zero points that no layer has taken, since its qweight is missing or holds no packed elements. */
static dev_status_t check_stray_zeros(joiner_t *joiner, dev_file_tensor_t *zeros, dev_error_t *err)
{
    const dev_tensor_table_t *table = joiner->table;
    if (zeros->taken || strlen(zeros->name) > DEV_MAX_NAME_BYTES ||
        !dev_name_ends_in(zeros->name, "qzeros"))
        return DEV_OK;
    dev_layer_t layer;
    dev_error_t why;
    dev_part_name_t name = dev_member_name(zeros->name, "qweight");
    dev_file_tensor_t *elements = dev_names_find(&table->tensors, name.text);
    if (!elements && json_object_get(table->weight_map, name.text)) /* its shard is at fault */
        return DEV_OK;
    dev_part_name_t weight = dev_member_name(zeros->name, "weight");
    if (dev_state_find(joiner->state, weight.text) || dev_names_find(&table->tensors, weight.text))
        return DEV_OK;
    dev_layer_find(table, joiner->description, name.text, elements ? elements : zeros, &layer);
    if (elements)
        dev_error_set(&why, DEV_ERR_FORMAT, "%s should be a matrix of int32",
                      dev_tensor_text(elements).text);
    else
        dev_layer_missing(&layer, &layer.members[DEV_MEMBER_ELEMENTS], "a matrix of int32", &why);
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
        dev_layer_find(joiner->table, joiner->description, tensor->name, tensor, &kept);
        dev_layer_find(joiner->table, joiner->description, pair->key, tensor, &tie);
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
    joiner_t joiner = {table, description, state};
    for (size_t i = 0; i < table->tensors.count; i++) {
        dev_file_tensor_t *tensor = table->tensors.items[i];
        if (tensor->taken || strlen(tensor->name) > DEV_MAX_NAME_BYTES)
            continue;
        DEV_TRY(dev_tensor_is_packed(tensor) ? join_packed(&joiner, tensor->name, tensor, err)
                                             : check_float(&joiner, tensor, err));
    }
    DEV_TRY(join_ties(&joiner, &table->metadata, err));
    DEV_TRY(join_ties(&joiner, &table->index_metadata, err));
    for (size_t i = 0; i < table->tensors.count; i++)
        DEV_TRY(check_stray_zeros(&joiner, table->tensors.items[i], err));
    return DEV_OK;
}

/* Embeddings and output layers are often left as floats, and a shard may hold only those. */
static bool is_projection(const dev_state_entry_t *entry)
{
    static const char *const others[] = {"emb", "wte", "wpe", "head", "output", "shared"};
    for (size_t i = 0; i < DEV_COUNT(others); i++)
        if (strstr(entry->info.name, others[i]))
            return false;
    return dev_dtype_is_float(entry->layout.dtype) && entry->info.rank == 2 &&
           dev_name_ends_in(entry->info.name, "weight");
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
