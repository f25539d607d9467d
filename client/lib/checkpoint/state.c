#include "client/lib/checkpoint/state.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/lib/call.h"
#include "client/lib/checkpoint/quantized/weight.h"
#include "proto/base/units.h"

/* ---- Types ---- */

static const dev_file_type_t types[] = {
    {"BF16", "bf16", 16},
    {"F16", "f16", 16},
    {"F32", "f32", 32},
    {"U8", "uint8", 8},
    {"I8", "int8", 8},
    {"I32", "int32", 32},
    {"I64", "int64", 64},
    /* The rest are opaque. Bool is too, as the store and older programs have it. */
    {"BOOL", "bool", 8},
    {"F4", "f4", 4},
    {"F6_E2M3", "f6_e2m3", 6},
    {"F6_E3M2", "f6_e3m2", 6},
    {"F8_E4M3", "f8_e4m3", 8},
    {"F8_E5M2", "f8_e5m2", 8},
    {"F8_E8M0", "f8_e8m0", 8},
    {"F8_E4M3FNUZ", "f8_e4m3fnuz", 8},
    {"F8_E5M2FNUZ", "f8_e5m2fnuz", 8},
    {"I16", "i16", 16},
    {"U16", "u16", 16},
    {"U32", "u32", 32},
    {"U64", "u64", 64},
    {"F64", "f64", 64},
    {"C64", "c64", 64},
};

const dev_file_type_t *dev_file_type(const char *stored)
{
    for (size_t i = 0; i < DEV_COUNT(types); i++)
        if (strcmp(stored, types[i].stored) == 0)
            return &types[i];
    return NULL;
}

const dev_file_type_t *dev_file_type_named(const char *name)
{
    for (size_t i = 0; i < DEV_COUNT(types); i++)
        if (strcmp(name, types[i].name) == 0 || strcasecmp(name, types[i].stored) == 0)
            return &types[i];
    return NULL;
}

dev_status_t dev_file_type_bytes(const dev_file_type_t *type, uint32_t rank, const int64_t *shape,
                                 uint64_t *out_bytes, dev_error_t *err)
{
    int64_t elements = 1;
    bool empty = false;
    for (uint32_t i = 0; i < rank; i++) {
        if (shape[i] < 0)
            return dev_fail(err, DEV_ERR_SHAPE, "a dimension is negative: %" PRId64, shape[i]);
        empty |= shape[i] == 0;
        if (__builtin_mul_overflow(elements, DEV_MAX(shape[i], 1), &elements) ||
            elements > DEV_MAX_ELEMENTS)
            return dev_fail(err, DEV_ERR_LIMIT,
                            "its size overflows: a tensor holds at most 2^48 elements");
    }
    uint64_t bits = empty ? 0 : (uint64_t)elements * type->bits;
    if (bits % 8)
        return dev_fail(err, DEV_ERR_SHAPE,
                        "%" PRId64 " elements of %u bits do not fill a whole number of bytes",
                        elements, type->bits);
    *out_bytes = bits / 8;
    return DEV_OK;
}

/* ---- The state ---- */

dev_status_t dev_state_create(dev_state_t **out_state)
{
    DEV_TRY(dev_call_require(out_state));
    dev_state_t *state = calloc(1, sizeof *state);
    if (!state)
        return dev_out_of_memory(dev_call_error());
    *out_state = state;
    return DEV_OK;
}

void dev_state_destroy(dev_state_t **state)
{
    while (state && *state) {
        dev_state_t *gone = *state;
        *state = gone->whole;
        dev_names_clear(&gone->entries);
        dev_names_clear(&gone->metadata);
        dev_arena_clear(&gone->arena);
        dev_files_close(&gone->files);
        dev_band_cache_destroy(&gone->cache);
        free(gone);
    }
}

const dev_contents_t *dev_state_contents(const dev_state_t *state)
{
    return state ? &state->contents : NULL;
}

const dev_state_entry_t *dev_state_find(const dev_state_t *state, const char *name)
{
    return dev_names_find(&state->entries, name);
}

dev_status_t dev_state_require(const dev_state_t *state, const char *name,
                               const dev_state_entry_t **out_entry, dev_error_t *err)
{
    DEV_TRY(dev_call_require(name));
    if ((*out_entry = dev_state_find(state, name)))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_NOT_FOUND, "the state has no entry \"%s\"",
                    dev_text_shown(name).text);
}

const char *dev_state_metadata(const dev_state_t *state, const char *key)
{
    const dev_metadata_t *pair = dev_names_find(&state->metadata, key);
    return pair ? pair->value : NULL;
}

/* Adding to a list may move it, even when that then fails. */
static dev_status_t add_to(dev_state_t *state, dev_names_t *list, void *item, dev_error_t *err)
{
    bool added = dev_names_add(list, item);
    state->contents.entry_count = state->entries.count;
    state->contents.entries = (const dev_entry_info_t *const *)state->entries.items;
    state->contents.metadata_count = state->metadata.count;
    state->contents.metadata = (const dev_metadata_t *const *)state->metadata.items;
    return added ? DEV_OK : dev_out_of_memory(err);
}

static dev_status_t check_utf8(const char *what, const char *text, dev_error_t *err)
{
    json_t *string = json_string(text);
    if (!string)
        return dev_fail(err, DEV_ERR_INVALID, "the %s \"%s\" is not UTF-8", what,
                        dev_text_shown(text).text);
    json_decref(string);
    return DEV_OK;
}

static dev_status_t check_name(const dev_state_t *state, const char *name, dev_error_t *err)
{
    size_t length = strlen(name);
    if (length == 0 || strcmp(name, "__metadata__") == 0)
        return dev_fail(err, DEV_ERR_INVALID, "an entry cannot be named \"%s\"", name);
    if (length > DEV_MAX_NAME_BYTES)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "the name \"%.60s...\" has %zu bytes, and the limit is %d",
                        dev_text_shown(name).text, length, DEV_MAX_NAME_BYTES);
    DEV_TRY(check_utf8("name", name, err));
    if (dev_state_find(state, name))
        return dev_fail(err, DEV_ERR_INVALID, "the state already has an entry \"%s\"",
                        dev_text_shown(name).text);
    if (state->entries.count == DEV_MAX_ENTRIES)
        return dev_fail(err, DEV_ERR_LIMIT, "a state has at most %d entries", DEV_MAX_ENTRIES);
    return DEV_OK;
}

static dev_status_t describe_opaque(const dev_entry_info_t *info, const dev_file_type_t *type,
                                    dev_state_entry_t *entry, dev_error_t *err)
{
    DEV_TRY(dev_file_type_bytes(type, info->rank, info->shape, &entry->info.bytes, err));
    entry->info.dtype = type->name;
    entry->layout = (dev_layout_t){DEV_UINT8, 1, {(int64_t)entry->info.bytes}};
    entry->opaque = true;
    return dev_layout_check(&entry->layout, err);
}

/* Fills in the entry's type, size and layout. */
static dev_status_t describe(const dev_entry_info_t *info, dev_state_entry_t *entry,
                             dev_error_t *err)
{
    const dev_file_type_t *type = dev_file_type_named(info->dtype);
    dev_dtype_t dtype = dev_dtype_from_name(type ? type->name : info->dtype);
    if (!type && !dtype)
        return dev_fail(err, DEV_ERR_TYPE,
                        "\"%s\" is not a type: give one of safetensors', such as f64 or bool",
                        dev_text_shown(info->dtype).text);
    uint32_t max_rank = type ? DEV_MAX_ENTRY_RANK : DEV_MAX_RANK;
    if (info->rank > max_rank)
        return dev_fail(err, DEV_ERR_SHAPE, "rank %" PRIu32 " is above the limit of %" PRIu32,
                        info->rank, max_rank);
    entry->info.rank = info->rank;
    if (type && (!dtype || dtype == DEV_BOOL || info->rank > DEV_MAX_RANK))
        return describe_opaque(info, type, entry, err);
    entry->layout = (dev_layout_t){.dtype = dtype, .rank = info->rank};
    for (uint32_t i = 0; i < info->rank; i++)
        entry->layout.shape[i] = info->shape[i];
    DEV_TRY(dev_layout_check(&entry->layout, err));
    entry->info.dtype = dev_dtype_name(dtype);
    entry->info.bytes = dev_layout_bytes(&entry->layout);
    return DEV_OK;
}

static dev_status_t make_original(dev_state_t *state, const dev_entry_info_t *info,
                                  const dev_source_t *source, dev_state_entry_t *entry,
                                  dev_error_t *err)
{
    *entry = (dev_state_entry_t){.info.tied_to = "", .source = *source};
    DEV_TRY(describe(info, entry, err));
    if (source->kind == DEV_SOURCE_MEMORY && !source->memory && entry->info.bytes > 0)
        return dev_fail(err, DEV_ERR_INVALID, "data is NULL");
    if (entry->info.bytes > INT64_MAX - state->contents.bytes)
        return dev_fail(err, DEV_ERR_LIMIT, "a state holds less than 2^63 bytes");
    if (entry->opaque)
        entry->info.shape =
            dev_arena_copy(&state->arena, info->shape, info->rank * sizeof(int64_t));
    else
        entry->info.shape = entry->layout.shape;
    return entry->info.shape ? DEV_OK : dev_out_of_memory(err);
}

static dev_status_t make_tied(const dev_state_t *state, const char *to, dev_state_entry_t *entry,
                              dev_error_t *err)
{
    const dev_state_entry_t *other = dev_state_find(state, to);
    if (!other)
        return dev_fail(err, DEV_ERR_NOT_FOUND,
                        "the state has no entry \"%s\" to tie it to: add that first",
                        dev_text_shown(to).text);
    *entry = *other;
    entry->original = other->original ? other->original : other;
    entry->info.tied_to = entry->original->info.name;
    return DEV_OK;
}

/* A module's entries are described before its metadata, and a checkpoint's after. */
static void apply_packing(const dev_state_t *state, dev_state_entry_t *entry)
{
    const dev_packing_t *packing = state->packings[entry->spelling];
    if (entry->original)
        packing = entry->original->packing;
    else if (packing && !dev_packing_suits(packing, &entry->layout))
        packing = NULL;
    entry->packing = packing;
    entry->info.scheme = packing ? dev_maker_name(packing->maker) : "";
    entry->info.activation_dtype = packing ? packing->activation_dtype : 0;
}

dev_status_t dev_state_append(dev_state_t *state, const dev_entry_info_t *info, uint8_t spelling,
                              const dev_source_t *source, dev_error_t *err)
{
    DEV_TRY(check_name(state, info->name, err));
    dev_state_entry_t *entry = dev_arena_allocate(&state->arena, sizeof *entry);
    const char *name = dev_arena_string(&state->arena, info->name);
    if (!entry || !name)
        return dev_out_of_memory(err);
    bool tied = info->tied_to && *info->tied_to;
    if ((tied ? make_tied(state, info->tied_to, entry, err)
              : make_original(state, info, source, entry, err)) != DEV_OK)
        return dev_error_prefix(err, "entry \"%s\": ", dev_text_shown(name).text);
    entry->info.name = name;
    entry->index = (uint32_t)state->entries.count;
    entry->spelling = spelling;
    apply_packing(state, entry);
    DEV_TRY(add_to(state, &state->entries, entry, err));
    state->contents.bytes += tied ? 0 : entry->info.bytes;
    return DEV_OK;
}

dev_status_t dev_state_add_opaque(dev_state_t *state, const char *name, const char *dtype,
                                  uint32_t rank, const int64_t *shape, const void *data)
{
    DEV_TRY(dev_call_require(state));
    DEV_TRY(dev_call_require(name));
    DEV_TRY(dev_call_require(dtype));
    if (rank > 0)
        DEV_TRY(dev_call_require(shape));
    dev_entry_info_t info = {.name = name, .dtype = dtype, .rank = rank, .shape = shape};
    dev_source_t source = {.kind = DEV_SOURCE_MEMORY, .memory = data};
    return dev_state_append(state, &info, DEV_SPELLING_USUAL, &source, dev_call_error());
}

dev_status_t dev_state_add(dev_state_t *state, const char *name, const dev_layout_t *layout,
                           const void *data)
{
    DEV_TRY(dev_call_require(layout));
    DEV_TRY(dev_layout_check(layout, dev_call_error()));
    return dev_state_add_opaque(state, name, dev_dtype_name(layout->dtype), layout->rank,
                                layout->shape, data);
}

dev_status_t dev_state_tie(dev_state_t *state, const char *name, const char *to)
{
    DEV_TRY(dev_call_require(state));
    DEV_TRY(dev_call_require(name));
    DEV_TRY(dev_call_require(to));
    if (!*to)
        return dev_fail(dev_call_error(), DEV_ERR_NOT_FOUND, "the name to tie \"%s\" to is empty",
                        dev_text_shown(name).text);
    dev_entry_info_t info = {.name = name, .tied_to = to};
    return dev_state_append(state, &info, DEV_SPELLING_USUAL, NULL, dev_call_error());
}

/* A packing that cannot be read, as a later release may write, leaves its entries plain. */
static dev_status_t note_packing(dev_state_t *state, const char *key, const char *value,
                                 dev_error_t *err)
{
    int64_t spelling;
    dev_error_t ignored;
    dev_packing_t packing;
    if (!dev_starts_with(key, DEV_PACKING_KEY) ||
        dev_parse_integer("", key + strlen(DEV_PACKING_KEY), DEV_SPELLING_PACKED, UINT8_MAX,
                          &spelling, &ignored) != DEV_OK ||
        state->packings[spelling] || !dev_packing_parse(value, &packing))
        return DEV_OK;
    if (!(state->packings[spelling] = dev_arena_copy(&state->arena, &packing, sizeof packing)))
        return dev_out_of_memory(err);
    for (size_t i = 0; i < state->entries.count; i++) {
        dev_state_entry_t *entry = state->entries.items[i];
        if (entry->spelling == spelling || entry->original)
            apply_packing(state, entry);
    }
    return DEV_OK;
}

dev_status_t dev_state_set_metadata(dev_state_t *state, const char *key, const char *value)
{
    dev_error_t *err = dev_call_error();
    DEV_TRY(dev_call_require(state));
    DEV_TRY(dev_call_require(key));
    DEV_TRY(dev_call_require(value));
    DEV_TRY(check_utf8("metadata key", key, err));
    DEV_TRY(check_utf8("metadata value", value, err));
    DEV_TRY(note_packing(state, key, value, err));
    const char *copy = dev_arena_string(&state->arena, value);
    if (!copy)
        return dev_out_of_memory(err);
    dev_metadata_t *pair = dev_names_find(&state->metadata, key);
    if (pair) {
        pair->value = copy;
        return DEV_OK;
    }
    dev_metadata_t fresh = {dev_arena_string(&state->arena, key), copy};
    pair = dev_arena_copy(&state->arena, &fresh, sizeof fresh);
    return pair && fresh.key ? add_to(state, &state->metadata, pair, err) : dev_out_of_memory(err);
}

/* ---- One entry ---- */

static dev_status_t read_pieces(const dev_extent_t *piece, uint64_t offset, char *data, size_t size,
                                dev_error_t *err)
{
    for (; size > 0; piece++) {
        uint64_t skipped = DEV_MIN(offset, piece->size);
        size_t part = DEV_MIN(size, piece->size - skipped);
        if (part > 0)
            DEV_TRY(dev_file_read(piece->file, piece->offset + skipped, data, part, err));
        offset -= skipped;
        data += part;
        size -= part;
    }
    return DEV_OK;
}

dev_status_t dev_entry_read(const dev_state_entry_t *entry, uint64_t offset, void *data,
                            size_t size, dev_error_t *err)
{
    if (offset > entry->info.bytes || size > entry->info.bytes - offset)
        return dev_fail(err, DEV_ERR_RANGE,
                        "cannot read %zu bytes at offset %" PRIu64 " of \"%s\", which has %" PRIu64,
                        size, offset, dev_text_shown(entry->info.name).text, entry->info.bytes);
    if (size == 0)
        return DEV_OK;
    const dev_source_t *source = &entry->source;
    if (source->packed)
        return dev_packed_read(source->packed, source->is_bias, offset, data, size, err);
    if (source->kind == DEV_SOURCE_FILES)
        return read_pieces(source->pieces, offset, data, size, err);
    if (source->kind == DEV_SOURCE_READER)
        return source->reader.read(source->reader.context,
                                   entry->original ? entry->original : entry, offset, data, size,
                                   err);
    memcpy(data, (const char *)source->memory + offset, size);
    return DEV_OK;
}

const void *dev_entry_memory(const dev_state_entry_t *entry)
{
    return entry->source.kind == DEV_SOURCE_MEMORY ? entry->source.memory : NULL;
}

dev_text_t dev_entry_info_text(const dev_entry_info_t *info)
{
    enum { ROOM_FOR_ONE_MORE = 32 };
    dev_text_t out;
    size_t used = (size_t)sprintf(out.text, "%.*s[", DEV_DTYPE_NAME_BYTES, info->dtype);
    uint32_t i = 0;
    for (; i < info->rank && used + ROOM_FOR_ONE_MORE < sizeof out.text; i++)
        used += (size_t)sprintf(out.text + used, "%s%" PRId64, i ? ", " : "", info->shape[i]);
    sprintf(out.text + used, "%s]", i < info->rank ? ", ..." : "");
    return out;
}

dev_status_t dev_state_read(const dev_state_t *state, const char *name, size_t offset, void *data,
                            size_t size)
{
    DEV_TRY(dev_call_require(state));
    DEV_TRY(dev_call_require(name));
    if (size > 0)
        DEV_TRY(dev_call_require(data));
    const dev_state_entry_t *entry;
    DEV_TRY(dev_state_require(state, name, &entry, dev_call_error()));
    return dev_entry_read(entry, offset, data, size, dev_call_error());
}
