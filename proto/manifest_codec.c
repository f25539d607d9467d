/* A manifest's records, to and from MessagePack. */
#include <stdlib.h>
#include <string.h>

#include "proto/manifest.h"

enum {
    RECORD_ENTRY = 1, /* name, type, [dimension, …], source, hash */
    RECORD_TIE,       /* name, the owner's number */
    RECORD_METADATA,  /* key, the start of the value */
    RECORD_MORE,      /* more of that value */
};

#define VALUE_PIECE (DEV_MAX_RECORD_BYTES / 2)

/* ---- Packing ---- */

static void start_record(dev_writer_t *writer, int kind, size_t fields)
{
    msgpack_pack_array(&writer->packer, 1 + fields);
    msgpack_pack_int(&writer->packer, kind);
}

static void pack_bin(dev_writer_t *writer, const void *bytes, size_t size)
{
    msgpack_pack_bin(&writer->packer, size);
    msgpack_pack_bin_body(&writer->packer, bytes, size);
}

static void pack_entry(const dev_manifest_t *manifest, size_t index, bool with_hash,
                       dev_writer_t *writer)
{
    const dev_entry_t *entry = &manifest->entries[index];
    msgpack_packer *packer = &writer->packer;
    bool tied = dev_manifest_is_tied(manifest, index);
    start_record(writer, tied ? RECORD_TIE : RECORD_ENTRY, tied ? 2 : 4 + (size_t)with_hash);
    dev_writer_string(writer, entry->name);
    if (tied) {
        msgpack_pack_uint32(packer, entry->owner);
        return;
    }
    if (*entry->opaque)
        dev_writer_string(writer, entry->opaque);
    else
        msgpack_pack_uint32(packer, entry->layout.dtype);
    msgpack_pack_array(packer, entry->layout.rank);
    for (uint32_t i = 0; i < entry->layout.rank; i++)
        msgpack_pack_int64(packer, entry->layout.shape[i]);
    msgpack_pack_uint64(packer, *entry->opaque ? entry->source_bytes : entry->source);
    if (with_hash)
        pack_bin(writer, entry->hash, sizeof entry->hash);
}

/* A value is a bin, since a piece may end within a character. */
static void pack_metadata(const dev_manifest_t *manifest, dev_manifest_cursor_t *cursor,
                          dev_writer_t *writer)
{
    const dev_metadata_t *pair = &manifest->metadata[cursor->pair];
    const char *piece = pair->value + cursor->value_offset;
    size_t size = strnlen(piece, VALUE_PIECE);
    if (cursor->value_offset) {
        start_record(writer, RECORD_MORE, 1);
    } else {
        start_record(writer, RECORD_METADATA, 2);
        dev_writer_string(writer, pair->key);
    }
    pack_bin(writer, piece, size);
    cursor->value_offset = piece[size] ? cursor->value_offset + size : 0;
    cursor->pair += !piece[size];
}

size_t dev_manifest_pack_some(const dev_manifest_t *manifest, bool with_hashes,
                              dev_manifest_cursor_t *cursor, char *buffer, size_t capacity)
{
    dev_writer_t writer;
    dev_writer_init(&writer, buffer, capacity);
    for (;;) {
        size_t size = writer.size;
        dev_manifest_cursor_t next = *cursor;
        if (next.entry < manifest->entry_count)
            pack_entry(manifest, next.entry++, with_hashes, &writer);
        else if (next.pair < manifest->metadata_count)
            pack_metadata(manifest, &next, &writer);
        if (writer.overflowed || writer.size == size)
            return size;
        *cursor = next;
    }
}

dev_status_t dev_manifest_pack(const dev_manifest_t *manifest, bool with_hashes, char **out_bytes,
                               size_t *out_size, dev_error_t *err)
{
    /* No record is as long as what it describes is in memory, but for a long value's headers. */
    size_t capacity = manifest->footprint + manifest->footprint / 1024 + DEV_MAX_RECORD_BYTES;
    char *bytes = malloc(capacity);
    if (!bytes)
        return dev_out_of_memory(err);
    dev_manifest_cursor_t cursor = {0, 0, 0};
    *out_size = dev_manifest_pack_some(manifest, with_hashes, &cursor, bytes, capacity);
    char *fitted = realloc(bytes, *out_size + 1);
    *out_bytes = fitted ? fitted : bytes;
    return DEV_OK;
}

/* ---- Unpacking ---- */

/* A str or a bin with no NUL in it. */
static bool get_text(const msgpack_object *object, msgpack_object_str *out_text)
{
    if (object->type == MSGPACK_OBJECT_BIN)
        *out_text = (msgpack_object_str){object->via.bin.size, object->via.bin.ptr};
    else if (object->type == MSGPACK_OBJECT_STR)
        *out_text = object->via.str;
    else
        return false;
    if (!out_text->size)
        out_text->ptr = "";
    return !memchr(out_text->ptr, '\0', out_text->size);
}

static bool copy_text(const msgpack_object *object, char *out_text, size_t capacity)
{
    msgpack_object_str text;
    if (!get_text(object, &text) || text.size >= capacity)
        return false;
    memcpy(out_text, text.ptr, text.size);
    out_text[text.size] = '\0';
    return true;
}

static bool get_dtype(const msgpack_object *object, dev_dtype_t *out_dtype)
{
    uint64_t number;
    if (!dev_object_unsigned(object, &number) || number > UINT8_MAX)
        return false;
    *out_dtype = (dev_dtype_t)number;
    return true;
}

static bool get_shape(const msgpack_object *object, dev_layout_t *layout)
{
    if (object->type != MSGPACK_OBJECT_ARRAY || object->via.array.size > DEV_MAX_RANK)
        return false;
    layout->rank = object->via.array.size;
    for (uint32_t i = 0; i < layout->rank; i++)
        if (!dev_object_integer(&object->via.array.ptr[i], &layout->shape[i]))
            return false;
    return true;
}

static bool get_entry(const msgpack_object *fields, size_t count, dev_entry_t *entry)
{
    if (count < 5 || !get_shape(&fields[3], &entry->layout))
        return false;
    if (count > 5 && fields[5].type == MSGPACK_OBJECT_BIN &&
        fields[5].via.bin.size == sizeof entry->hash)
        memcpy(entry->hash, fields[5].via.bin.ptr, sizeof entry->hash);
    if (fields[2].type != MSGPACK_OBJECT_STR)
        return get_dtype(&fields[2], &entry->layout.dtype) && get_dtype(&fields[4], &entry->source);
    return copy_text(&fields[2], entry->opaque, sizeof entry->opaque) && *entry->opaque &&
           dev_object_unsigned(&fields[4], &entry->source_bytes);
}

/* `name` has room for any text in a record. */
static dev_status_t add_record(dev_manifest_t *manifest, const msgpack_object *record, char *name,
                               dev_error_t *err)
{
    size_t count = record->type == MSGPACK_OBJECT_ARRAY ? record->via.array.size : 0;
    const msgpack_object *fields = record->via.array.ptr;
    uint64_t kind, owner;
    if (count < 2 || !dev_object_unsigned(&fields[0], &kind))
        kind = 0;
    bool named = kind && count > 2 && copy_text(&fields[1], name, DEV_MAX_RECORD_BYTES);
    dev_entry_t entry = {.name = name, .owner = (uint32_t)manifest->entry_count};
    msgpack_object_str value;

    if (kind == RECORD_ENTRY && named && get_entry(fields, count, &entry))
        return dev_manifest_add(manifest, &entry, err);
    if (kind == RECORD_TIE && named && dev_object_unsigned(&fields[2], &owner) &&
        owner < manifest->entry_count) {
        entry.owner = (uint32_t)owner;
        return dev_manifest_add(manifest, &entry, err);
    }
    if (kind == RECORD_METADATA && named && get_text(&fields[2], &value)) {
        DEV_TRY(dev_manifest_add_metadata(manifest, name, "", err));
        return dev_manifest_extend_metadata(manifest, value.ptr, value.size, err);
    }
    if (kind == RECORD_MORE && get_text(&fields[1], &value))
        return dev_manifest_extend_metadata(manifest, value.ptr, value.size, err);
    return dev_fail(err, DEV_ERR_PROTOCOL,
                    "the record after %zu entries is no entry, no tie to one of them and no "
                    "metadata",
                    manifest->entry_count);
}

dev_status_t dev_manifest_unpack(dev_manifest_t *manifest, const void *bytes, size_t size,
                                 dev_error_t *err)
{
    dev_reader_t reader;
    DEV_TRY(dev_reader_init(&reader, err));
    char *name = malloc(DEV_MAX_RECORD_BYTES);
    dev_status_t status = name ? DEV_OK : dev_out_of_memory(err);
    for (size_t at = 0; at < size && status == DEV_OK; at += reader.offset) {
        msgpack_object record;
        dev_reader_start(&reader, (const char *)bytes + at,
                         DEV_MIN(size - at, DEV_MAX_RECORD_BYTES));
        status = dev_reader_next(&reader, &record, err) == DEV_OK
                     ? add_record(manifest, &record, name, err)
                     : dev_error_prefix(err, "a record of the manifest: ");
    }
    free(name);
    dev_reader_destroy(&reader);
    return status;
}
