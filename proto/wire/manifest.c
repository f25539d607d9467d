#include "proto/wire/manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/array.h"
#include "proto/base/units.h"

#define MAX_KEY_BYTES    (DEV_MAX_RECORD_BYTES / 4)
#define MAX_MODULE_BYTES (UINT64_C(1) << 52) /* keeps every sum of sizes far from overflow */
#define HEAP_OVERHEAD    32                  /* of a small allocation */

void dev_manifest_destroy(dev_manifest_t *manifest)
{
    for (size_t i = 0; i < manifest->entry_count; i++)
        free((char *)manifest->entries[i].name);
    for (size_t i = 0; i < manifest->metadata_count; i++) {
        free((char *)manifest->metadata[i].key);
        free((char *)manifest->metadata[i].value);
    }
    free(manifest->entries);
    free(manifest->metadata);
    dev_hash_map_clear(&manifest->numbers);
    *manifest = (dev_manifest_t){.entries = NULL};
}

/* ---- Entries ---- */

const dev_manifest_entry_t *dev_manifest_find(const dev_manifest_t *manifest, const char *name)
{
    uintptr_t number = (uintptr_t)dev_hash_map_find(&manifest->numbers, name, strlen(name));
    return number ? &manifest->entries[number - 1] : NULL;
}

dev_view_t dev_manifest_view(const dev_layout_t *layout)
{
    dev_command_t create = {.code = DEV_CMD_CREATE, .params = {{layout->dtype}}};
    dev_params_put_shape(create.params + 1, layout);
    dev_view_t view;
    dev_error_t never;
    dev_view_create(&create, 0, &view, &never);
    view.read_only = true;
    return view;
}

static dev_layout_t stack_of(const dev_layout_t *entry, int64_t count)
{
    dev_layout_t stack = {entry->dtype, entry->rank + 1, {count}};
    memcpy(stack.shape + 1, entry->shape, entry->rank * sizeof *entry->shape);
    return stack;
}

dev_status_t dev_stack_grow(dev_layout_t *stack, const char *name, const dev_layout_t *entry,
                            dev_error_t *err)
{
    if (entry->rank == DEV_MAX_RANK)
        return dev_fail(err, DEV_ERR_SHAPE, "\"%s\" is %s, so a stack's rank would be above %d",
                        dev_text_shown(name).text, dev_layout_text(entry).text, DEV_MAX_RANK);
    const dev_layout_t same = stack_of(entry, stack->shape[0]);
    if (stack->dtype && (same.dtype != stack->dtype || !dev_layout_same_shape(&same, stack)))
        return dev_fail(err, same.dtype == stack->dtype ? DEV_ERR_SHAPE : DEV_ERR_TYPE,
                        "\"%s\" is %s, but the entries before it make %s: a stack's have one type "
                        "and one shape",
                        dev_text_shown(name).text, dev_layout_text(entry).text,
                        dev_layout_text(stack).text);
    *stack = stack_of(entry, stack->shape[0] + 1);
    return dev_layout_check(stack, err);
}

dev_view_t dev_stack_view(const dev_layout_t *entry, size_t count, size_t place)
{
    const dev_layout_t layout = stack_of(entry, (int64_t)count);
    const dev_view_t stack = dev_manifest_view(&layout);
    dev_view_t view = dev_manifest_view(entry);
    for (int i = 0; i < DEV_SPAN_COUNT; i++)
        view.spans[i].offset = stack.spans[i].offset + place * view.spans[i].size;
    return view;
}

/* Also works out `source_bytes`. */
static dev_status_t check_types(dev_manifest_entry_t *entry, dev_error_t *err)
{
    dev_layout_t source = entry->layout;
    source.dtype = entry->source;
    DEV_TRY(dev_layout_check(&entry->layout, err));
    DEV_TRY(dev_layout_check(&source, err));
    if (source.dtype == DEV_BOOL) /* as every release's store and clients have it */
        return dev_fail(err, DEV_ERR_TYPE, "a bool entry must be sent as an opaque one");
    if (dev_manifest_is_converted(entry) &&
        !(dev_dtype_is_float(source.dtype) && dev_dtype_is_quantized(entry->layout.dtype)))
        return dev_fail(err, DEV_ERR_TYPE,
                        "%s cannot become %s: only a float type becomes a quantised one",
                        dev_dtype_name(source.dtype), dev_dtype_name(entry->layout.dtype));
    if (entry->rounding && !dev_manifest_is_converted(entry))
        return dev_fail(err, DEV_ERR_INVALID, "it has a rule for its scales, but comes as %s",
                        dev_dtype_name(source.dtype));
    entry->source_bytes = dev_layout_bytes(&source);
    return DEV_OK;
}

static dev_status_t check_room(const dev_manifest_t *manifest, size_t more, dev_error_t *err)
{
    if (more > DEV_MAX_MANIFEST_BYTES - manifest->footprint)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "the module's names and metadata pass the limit of %s: split it",
                        dev_size_text(DEV_MAX_MANIFEST_BYTES).text);
    return DEV_OK;
}

/* Makes `entry` what the manifest will keep, but for what it points to. */
static dev_status_t complete_entry(const dev_manifest_t *manifest, dev_manifest_entry_t *entry,
                                   dev_error_t *err)
{
    if (entry->owner > manifest->entry_count)
        return dev_fail(err, DEV_ERR_RANGE, "it is tied to entry %" PRIu32 ", which comes later",
                        entry->owner);
    if (entry->owner < manifest->entry_count) {
        dev_manifest_entry_t tie = *entry;
        *entry = manifest->entries[tie.owner];
        entry->name = tie.name;
        entry->spelling = tie.spelling;
        return DEV_OK;
    }
    DEV_TRY(check_types(entry, err));
    if (manifest->source_bytes + entry->source_bytes > MAX_MODULE_BYTES ||
        manifest->bytes + dev_layout_bytes(&entry->layout) > MAX_MODULE_BYTES)
        return dev_fail(err, DEV_ERR_LIMIT, "a module holds at most 2^52 bytes");
    return DEV_OK;
}

static size_t opaque_size(const dev_opaque_t *opaque)
{
    return opaque->type ? opaque->rank * sizeof *opaque->shape + strlen(opaque->type) + 1 : 0;
}

/* One allocation holds the name, and then an opaque entry's shape and type. */
static bool copy_strings(dev_manifest_entry_t *entry, bool own_type)
{
    dev_opaque_t *opaque = &entry->opaque;
    size_t name_size = strlen(entry->name) + 1;
    size_t shape_at = name_size + -name_size % sizeof *opaque->shape;
    char *copy = malloc(shape_at + (own_type ? opaque_size(opaque) : 0));
    if (!copy)
        return false;
    entry->name = memcpy(copy, entry->name, name_size);
    if (!own_type || !opaque->type)
        return true;
    int64_t *shape = (int64_t *)(copy + shape_at);
    for (uint32_t i = 0; i < opaque->rank; i++)
        shape[i] = opaque->shape[i];
    opaque->shape = shape;
    opaque->type = memcpy(shape + opaque->rank, opaque->type, strlen(opaque->type) + 1);
    return true;
}

dev_status_t dev_manifest_add(dev_manifest_t *manifest, const dev_manifest_entry_t *entry,
                              dev_error_t *err)
{
    size_t name_size = strlen(entry->name), index = manifest->entry_count;
    size_t footprint = sizeof *entry + name_size + opaque_size(&entry->opaque) + HEAP_OVERHEAD;
    if (index == DEV_MAX_ENTRIES)
        return dev_fail(err, DEV_ERR_LIMIT, "a module has at most %d entries", DEV_MAX_ENTRIES);
    if (name_size > DEV_MAX_NAME_BYTES)
        return dev_fail(err, DEV_ERR_LIMIT, "an entry's name has %zu bytes, and the limit is %d",
                        name_size, DEV_MAX_NAME_BYTES);
    DEV_TRY(check_room(manifest, footprint, err));
    if (!DEV_ARRAY_RESERVE(manifest->entries, manifest->entry_capacity, index + 1))
        return dev_out_of_memory(err);

    dev_manifest_entry_t kept = *entry;
    if (dev_manifest_find(manifest, entry->name))
        return dev_fail(err, DEV_ERR_INVALID, "two entries are named \"%s\"",
                        dev_text_printable(entry->name, name_size).text);
    if (complete_entry(manifest, &kept, err) != DEV_OK)
        return dev_error_prefix(err,
                                "entry \"%s\": ", dev_text_printable(entry->name, name_size).text);
    if (!copy_strings(&kept, kept.owner == index))
        return dev_out_of_memory(err);
    if (!dev_hash_map_add(&manifest->numbers, kept.name, name_size, (void *)(index + 1))) {
        free((char *)kept.name);
        return dev_out_of_memory(err);
    }
    manifest->entries[manifest->entry_count++] = kept;
    manifest->footprint += footprint;
    if (kept.owner == index) {
        manifest->bytes += dev_layout_bytes(&kept.layout);
        manifest->source_bytes += kept.source_bytes;
    }
    return DEV_OK;
}

void dev_manifest_set_source(dev_manifest_t *manifest, size_t index,
                             const dev_manifest_entry_t *from)
{
    dev_manifest_entry_t *entry = &manifest->entries[index];
    manifest->source_bytes += from->source_bytes - entry->source_bytes;
    entry->source = from->source;
    entry->rounding = from->rounding;
    entry->source_bytes = from->source_bytes;
    memcpy(entry->hash, from->hash, sizeof entry->hash);
}

/* ---- Metadata ---- */

dev_status_t dev_manifest_add_metadata(dev_manifest_t *manifest, const char *key, const char *value,
                                       dev_error_t *err)
{
    size_t key_size = strlen(key), value_size = strlen(value);
    size_t footprint = sizeof(dev_metadata_t) + key_size + value_size + 2 * (size_t)HEAP_OVERHEAD;
    if (key_size > MAX_KEY_BYTES)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "a key of the metadata has %zu bytes, and the limit is %zu", key_size,
                        MAX_KEY_BYTES);
    DEV_TRY(check_room(manifest, footprint, err));
    if (!DEV_ARRAY_RESERVE(manifest->metadata, manifest->metadata_capacity,
                           manifest->metadata_count + 1))
        return dev_out_of_memory(err);
    char *key_copy = strdup(key), *value_copy = strdup(value);
    if (!key_copy || !value_copy) {
        free(key_copy);
        free(value_copy);
        return dev_out_of_memory(err);
    }
    manifest->metadata[manifest->metadata_count++] = (dev_metadata_t){key_copy, value_copy};
    manifest->value_size = value_size;
    manifest->footprint += footprint;
    return DEV_OK;
}

dev_status_t dev_manifest_extend_metadata(dev_manifest_t *manifest, const char *more, size_t size,
                                          dev_error_t *err)
{
    if (!manifest->metadata_count)
        return dev_fail(err, DEV_ERR_PROTOCOL, "more of a value comes before any metadata");
    DEV_TRY(check_room(manifest, size, err));
    dev_metadata_t *pair = &manifest->metadata[manifest->metadata_count - 1];
    char *value = realloc((char *)pair->value, manifest->value_size + size + 1);
    if (!value)
        return dev_out_of_memory(err);
    memcpy(value + manifest->value_size, more, size);
    manifest->value_size += size;
    value[manifest->value_size] = '\0';
    pair->value = value;
    manifest->footprint += size;
    return DEV_OK;
}

dev_status_t dev_module_name_check(const char *name, size_t size, dev_error_t *err)
{
    if (size < 1 || size > DEV_MAX_MODULE_NAME)
        return dev_fail(err, DEV_ERR_INVALID,
                        "a module's name has %zu bytes, but must have from 1 to %d", size,
                        DEV_MAX_MODULE_NAME);
    char copy[DEV_MAX_MODULE_NAME + 1];
    dev_text_copy_name(copy, sizeof copy, name, size);
    if (memcmp(copy, name, size) != 0)
        return dev_fail(err, DEV_ERR_INVALID,
                        "the module's name \"%s\" has a control character, or is not UTF-8",
                        dev_text_printable(name, size).text);
    return DEV_OK;
}
