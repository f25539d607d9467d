#include "client/lib/checkpoint/tensor_table.h"

#include "proto/base/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define BLOCK_BYTES (DEV_MX_BLOCK / 2)

typedef struct {
    const char *suffixes[2];
    dev_spelling_t spelling;
    bool declared;
} convention_t;

enum { DECLARED, BLOCKS, DOTTED_BLOCKS };

static const convention_t conventions[] = {
    [DECLARED] = {{"_elements", "_scales"}, DEV_SPELLING_USUAL, true},
    [BLOCKS] = {{"_blocks", "_scales"}, DEV_SPELLING_USUAL, false},
    [DOTTED_BLOCKS] = {{".blocks", ".scales"}, DEV_SPELLING_DOTTED, false},
};

bool dev_key_declares(const char *key)
{
    return dev_starts_with(key, DEV_DECLARATION) || dev_starts_with(key, DEV_SCHEME_KEY) ||
           dev_starts_with(key, DEV_PACKING_KEY);
}

/* Nearly every file has "format": "pt", whatever its tensors are called. */
bool dev_key_can_tie(const char *key)
{
    return *key && strlen(key) <= DEV_MAX_NAME_BYTES && strcmp(key, "format") != 0 &&
           strcmp(key, "__metadata__") != 0 && !dev_key_declares(key);
}

dev_part_name_t dev_part_name(const char *first, const char *second)
{
    dev_part_name_t name;
    snprintf(name.text, sizeof name.text, "%s%s", first, second);
    return name;
}

dev_part_name_t dev_member_name(const char *entry, const char *word)
{
    if (dev_word_is_suffix(word))
        return dev_part_name(entry, word);
    const char *dot = strrchr(entry, '.');
    dev_part_name_t name;
    snprintf(name.text, sizeof name.text, "%.*s%s", dot ? (int)(dot + 1 - entry) : 0, entry, word);
    return name;
}

dev_text_t dev_parts_declaration(const dev_layout_t *layout)
{
    return dev_text_format("%s %" PRId64, dev_dtype_name(layout->dtype),
                           dev_layout_columns(layout));
}

/* Scales alone keep their type. Mixed with zero points or places, they are bytes. */
static void shape_scales(const dev_layout_t *layout, dev_part_t *scales)
{
    dev_quantization_t type = dev_dtype_quantization(layout->dtype);
    int64_t columns = dev_layout_columns(layout);
    bool mixed = type.zero_points || type.ordered;
    scales->type = dev_file_type_named(dev_dtype_name(mixed ? DEV_UINT8 : type.scale_dtype));
    scales->rank = layout->rank - 1;
    memcpy(scales->shape, layout->shape, sizeof layout->shape);
    if (type.ordered)
        scales->shape[scales->rank - 1] =
            (int64_t)(dev_layout_places_offset(layout, 0) + columns * sizeof(uint32_t));
    else if (type.zero_points)
        scales->shape[scales->rank++] = (int64_t)dev_row_scale_bytes(layout->dtype, columns);
    else if (type.group)
        scales->shape[scales->rank++] = dev_row_groups(&type, columns);
}

static void split_quantized(const dev_layout_t *layout, const convention_t *convention,
                            dev_parts_t *out_parts)
{
    dev_part_t *elements = &out_parts->parts[0], *scales = &out_parts->parts[1];
    uint32_t last = layout->rank - 1;
    out_parts->count = 2;
    out_parts->declared = convention->declared;

    elements->role = scales->role = DEV_MEMBER_END;
    elements->suffix = convention->suffixes[0];
    elements->type = dev_file_type(DEV_TYPE(layout->dtype) & DEV_QINT8_TYPES ? "I8" : "U8");
    elements->offset = 0;
    elements->size = dev_layout_data_bytes(layout);
    elements->rank = layout->rank;
    memcpy(elements->shape, layout->shape, sizeof layout->shape);
    elements->shape[last] = (int64_t)dev_row_bytes(layout->dtype, dev_layout_columns(layout));
    if (!convention->declared) {
        elements->shape[last] /= BLOCK_BYTES;
        elements->shape[elements->rank++] = BLOCK_BYTES;
    }

    scales->suffix = convention->suffixes[1];
    scales->offset = elements->size;
    scales->size = dev_layout_scale_bytes(layout);
    shape_scales(layout, scales);
}

static void split_packed(const dev_state_entry_t *entry, dev_parts_t *out_parts)
{
    const dev_packing_t *packing = entry->packing;
    bool is_weight = packing->kind == DEV_PACKING_WEIGHT;
    dev_member_role_t end = is_weight ? DEV_MEMBER_END : packing->kind == DEV_PACKING_NUMBER;
    out_parts->count = 0;
    out_parts->declared = false;
    for (dev_member_role_t role = 0; role < end; role++) {
        const dev_member_t *member = &packing->members[role];
        if (!member->type || (is_weight && member->kept))
            continue;
        dev_part_t *part = &out_parts->parts[out_parts->count++];
        *part = (dev_part_t){member->word, role, member->type, .rank = member->rank};
        for (uint32_t i = 0; i < part->rank; i++)
            part->shape[i] = 1;
        if (is_weight)
            dev_member_shape(packing, &entry->layout, role, part->shape);
        part->size = member->type->bits / 8;
        for (uint32_t i = 0; i < part->rank; i++)
            part->size *= part->shape[i];
    }
}

void dev_parts_split(const dev_state_entry_t *entry, bool packed, dev_parts_t *out_parts)
{
    const dev_layout_t *layout = &entry->layout;
    const dev_packing_t *packing = packed ? entry->packing : NULL;
    if (packing && packing->kind != DEV_PACKING_RENAMED) {
        split_packed(entry, out_parts);
        return;
    }
    if (dev_dtype_is_quantized(layout->dtype)) {
        bool in_blocks =
            layout->dtype == DEV_MXFP4 && dev_layout_columns(layout) % DEV_MX_BLOCK == 0;
        int blocks = entry->spelling == DEV_SPELLING_DOTTED ? DOTTED_BLOCKS : BLOCKS;
        split_quantized(layout, &conventions[in_blocks ? blocks : DECLARED], out_parts);
        return;
    }
    dev_part_t *whole = &out_parts->parts[0];
    out_parts->count = 1;
    out_parts->declared = false;
    whole->suffix = packing ? packing->members[DEV_MEMBER_ELEMENTS].word : "";
    whole->role = DEV_MEMBER_END;
    whole->type = dev_file_type_named(entry->info.dtype);
    whole->offset = 0;
    whole->size = entry->info.bytes;
    whole->rank = entry->info.rank;
    memcpy(whole->shape, entry->info.shape, whole->rank * sizeof *whole->shape);
}

/* The only layout that these elements could have; one that is not valid if there is none. */
static dev_layout_t infer_layout(const dev_file_tensor_t *elements,
                                 const dev_metadata_t *declaration)
{
    dev_layout_t layout = {.dtype = DEV_MXFP4, .rank = elements->rank - !declaration};
    if (layout.rank < 1 || layout.rank > DEV_MAX_RANK)
        return (dev_layout_t){0};
    memcpy(layout.shape, elements->shape, layout.rank * sizeof *layout.shape);
    int64_t *columns = &layout.shape[layout.rank - 1];
    if (!declaration) {
        *columns *= DEV_MX_BLOCK;
        return layout;
    }
    dev_error_t ignored;
    const char *value = declaration->value, *space = strchr(value, ' ');
    if (!space ||
        dev_parse_integer("", space + 1, 0, DEV_MAX_ELEMENTS, columns, &ignored) != DEV_OK)
        return (dev_layout_t){0};
    layout.dtype = dev_dtype_from_name(dev_text_printable(value, (size_t)(space - value)).text);
    return layout;
}

/* Whether `layout` would be written as just these tensors. */
static bool splits_into(const dev_layout_t *layout, const convention_t *convention,
                        dev_file_tensor_t *const tensors[2])
{
    dev_error_t ignored;
    dev_parts_t parts;
    if (!dev_dtype_is_quantized(layout->dtype) || dev_layout_check(layout, &ignored) != DEV_OK)
        return false;
    split_quantized(layout, convention, &parts);
    for (size_t i = 0; i < 2; i++) {
        const dev_part_t *part = &parts.parts[i];
        const dev_file_tensor_t *tensor = tensors[i];
        if (!tensor || tensor->taken || tensor->type != part->type || tensor->rank != part->rank ||
            memcmp(tensor->shape, part->shape, part->rank * sizeof *part->shape) != 0)
            return false;
    }
    return true;
}

static dev_status_t join(dev_tensor_table_t *table, const char *name,
                         const convention_t *convention, dev_state_t *state, dev_error_t *err)
{
    dev_file_tensor_t *tensors[2];
    for (size_t i = 0; i < 2; i++)
        tensors[i] =
            dev_names_find(&table->tensors, dev_part_name(name, convention->suffixes[i]).text);
    const dev_metadata_t *declaration =
        dev_names_find(&table->metadata, dev_part_name(DEV_DECLARATION, name).text);
    if (!tensors[0] || (declaration != NULL) != convention->declared)
        return DEV_OK;

    dev_layout_t layout = infer_layout(tensors[0], declaration);
    bool fits = splits_into(&layout, convention, tensors) && !dev_state_find(state, name) &&
                !dev_names_find(&table->tensors, name);
    if (!fits && declaration)
        return dev_fail(err, DEV_ERR_FORMAT,
                        "its metadata says that \"%s\" is \"%s\", which its _elements and _scales "
                        "tensors do not make",
                        dev_text_shown(name).text, dev_text_shown(declaration->value).text);
    if (!fits || (!declaration && (tensors[0]->has_ties || tensors[1]->has_ties)))
        return DEV_OK;

    dev_entry_info_t info = {.name = name,
                             .dtype = dev_dtype_name(layout.dtype),
                             .rank = layout.rank,
                             .shape = layout.shape};
    dev_source_t source = {.kind = DEV_SOURCE_FILES,
                           .pieces = {tensors[0]->piece, tensors[1]->piece}};
    tensors[0]->taken = tensors[1]->taken = true;
    return dev_state_append(state, &info, (uint8_t)convention->spelling, &source, err);
}

dev_status_t dev_parts_join(dev_tensor_table_t *table, const dev_file_tensor_t *tensor,
                            dev_state_t *state, dev_error_t *err)
{
    for (size_t i = 0; i < 2 * DEV_COUNT(conventions) && !tensor->taken; i++) {
        const char *suffix = conventions[i / 2].suffixes[i % 2];
        if (!dev_ends_with(tensor->name, suffix))
            continue;
        char name[DEV_MAX_NAME_BYTES + 1];
        size_t length = strlen(tensor->name) - strlen(suffix);
        if (length == 0 || length >= sizeof name)
            continue;
        memcpy(name, tensor->name, length);
        name[length] = '\0';
        DEV_TRY(join(table, name, &conventions[i / 2], state, err));
    }
    return DEV_OK;
}

dev_part_name_t dev_parts_entry_name(const json_t *names, const char *tensor)
{
    dev_part_name_t own = dev_part_name(tensor, "");
    for (size_t i = 0; i < 2 * DEV_COUNT(conventions); i++) {
        const char *const *suffixes = conventions[i / 2].suffixes;
        if (!dev_ends_with(own.text, suffixes[i % 2]))
            continue;
        dev_part_name_t stem = own;
        stem.text[strlen(own.text) - strlen(suffixes[i % 2])] = '\0';
        if (json_object_get(names, dev_part_name(stem.text, suffixes[1 - i % 2]).text) &&
            !json_object_get(names, stem.text))
            return stem;
    }
    return own;
}
