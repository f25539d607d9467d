/* A manifest's records, to and from MessagePack. */
#include <stdlib.h>
#include <string.h>

#include "proto/wire/manifest.h"

enum {
    RECORD_ENTRY = 1, /* name, spelling, type, shape, source, hash, opaque type and shape, rule */
    RECORD_TIE,       /* name, spelling, the owner's number */
    RECORD_METADATA,  /* key, the start of the value */
    RECORD_MORE,      /* more of that value */
    /* An entry with a rule and a hash, from which it can be restored. A reader that does not know
     * of rules skips that field, which suits a client, but a daemon must refuse the record. */
    RECORD_RULED_ENTRY,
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

static void pack_shape(dev_writer_t *writer, uint32_t rank, const int64_t *shape)
{
    msgpack_pack_array(&writer->packer, rank);
    for (uint32_t i = 0; i < rank; i++)
        msgpack_pack_int64(&writer->packer, shape[i]);
}

static void pack_entry(const dev_manifest_t *manifest, size_t index, bool with_hash,
                       dev_writer_t *writer)
{
    const dev_manifest_entry_t *entry = &manifest->entries[index];
    msgpack_packer *packer = &writer->packer;
    bool tied = dev_manifest_is_tied(manifest, index);
    if (tied)
        start_record(writer, RECORD_TIE, 3);
    else if (entry->rounding)
        start_record(writer, with_hash ? RECORD_RULED_ENTRY : RECORD_ENTRY, 9);
    else
        start_record(writer, RECORD_ENTRY, entry->opaque.type ? 8 : 6);
    dev_writer_string(writer, entry->name);
    msgpack_pack_uint8(packer, entry->spelling);
    if (tied) {
        msgpack_pack_uint32(packer, entry->owner);
        return;
    }
    msgpack_pack_uint32(packer, entry->layout.dtype);
    pack_shape(writer, entry->layout.rank, entry->layout.shape);
    msgpack_pack_uint32(packer, entry->source);
    pack_bin(writer, entry->hash, with_hash ? sizeof entry->hash : 0);
    if (entry->rounding) {
        msgpack_pack_nil(packer);
        msgpack_pack_nil(packer);
        msgpack_pack_uint32(packer, entry->rounding);
    } else if (entry->opaque.type) {
        dev_writer_string(writer, entry->opaque.type);
        pack_shape(writer, entry->opaque.rank, entry->opaque.shape);
    }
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
    /* Packing adds at most a byte to the eight of a dimension. */
    size_t capacity = manifest->footprint + manifest->footprint / 8 + DEV_MAX_RECORD_BYTES;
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
    return dev_object_bytes(object, out_text) && !memchr(out_text->ptr, '\0', out_text->size);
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

static bool get_byte(const msgpack_object *object, uint8_t *out_byte)
{
    uint64_t number;
    if (!dev_object_unsigned(object, &number) || number > UINT8_MAX)
        return false;
    *out_byte = (uint8_t)number;
    return true;
}

static bool get_shape(const msgpack_object *object, uint32_t max_rank, uint32_t *out_rank,
                      int64_t *out_shape)
{
    if (object->type != MSGPACK_OBJECT_ARRAY || object->via.array.size > max_rank)
        return false;
    *out_rank = object->via.array.size;
    for (uint32_t i = 0; i < *out_rank; i++)
        if (!dev_object_integer(&object->via.array.ptr[i], &out_shape[i]))
            return false;
    return true;
}

/* What an entry points to while it is being unpacked. */
typedef struct {
    char name[DEV_MAX_RECORD_BYTES];
    char opaque_type[DEV_MAX_OPAQUE_NAME + 1];
    int64_t opaque_shape[DEV_MAX_OPAQUE_RANK];
} scratch_t;

static bool get_entry(const msgpack_object *fields, size_t count, scratch_t *scratch,
                      dev_manifest_entry_t *entry)
{
    uint64_t dtype, source;
    if (count < 6 || !dev_object_unsigned(&fields[3], &dtype) ||
        !dev_object_unsigned(&fields[5], &source) || (dtype | source) > DEV_DTYPE_RANGE ||
        !get_shape(&fields[4], DEV_MAX_RANK, &entry->layout.rank, entry->layout.shape))
        return false;
    entry->layout.dtype = (dev_dtype_t)dtype;
    entry->source = (dev_dtype_t)source;
    if (count > 6 && fields[6].type == MSGPACK_OBJECT_BIN &&
        fields[6].via.bin.size == sizeof entry->hash)
        memcpy(entry->hash, fields[6].via.bin.ptr, sizeof entry->hash);
    uint8_t rounding = 0;
    if (count > 9 && !get_byte(&fields[9], &rounding))
        return false;
    entry->rounding = (dev_scale_rounding_t)rounding;
    if (count < 9 || fields[7].type == MSGPACK_OBJECT_NIL)
        return true;
    entry->opaque = (dev_opaque_t){scratch->opaque_type, 0, scratch->opaque_shape};
    return dtype == DEV_UINT8 && entry->layout.rank == 1 &&
           copy_text(&fields[7], scratch->opaque_type, sizeof scratch->opaque_type) &&
           get_shape(&fields[8], DEV_MAX_OPAQUE_RANK, &entry->opaque.rank, scratch->opaque_shape);
}

static dev_status_t add_record(dev_manifest_t *manifest, const msgpack_object *record,
                               scratch_t *scratch, dev_error_t *err)
{
    size_t count = record->type == MSGPACK_OBJECT_ARRAY ? record->via.array.size : 0;
    const msgpack_object *fields = record->via.array.ptr;
    uint64_t kind, owner;
    if (count < 2 || !dev_object_unsigned(&fields[0], &kind))
        kind = 0;
    dev_manifest_entry_t entry = {.name = scratch->name, .owner = (uint32_t)manifest->entry_count};
    bool named = count > 2 && copy_text(&fields[1], scratch->name, sizeof scratch->name);
    bool spelled = named && count > 3 && get_byte(&fields[2], &entry.spelling);
    msgpack_object_str value;

    if ((kind == RECORD_ENTRY || kind == RECORD_RULED_ENTRY) && spelled &&
        get_entry(fields, count, scratch, &entry))
        return dev_manifest_add(manifest, &entry, err);
    if (kind == RECORD_TIE && spelled && dev_object_unsigned(&fields[3], &owner) &&
        owner < manifest->entry_count) {
        entry.owner = (uint32_t)owner;
        return dev_manifest_add(manifest, &entry, err);
    }
    if (kind == RECORD_METADATA && named && get_text(&fields[2], &value)) {
        DEV_TRY(dev_manifest_add_metadata(manifest, scratch->name, "", err));
        return dev_manifest_extend_metadata(manifest, value.ptr, value.size, err);
    }
    if (kind == RECORD_MORE && get_text(&fields[1], &value))
        return dev_manifest_extend_metadata(manifest, value.ptr, value.size, err);
    return dev_fail(err, DEV_ERR_PROTOCOL,
                    "the record after %zu entries is no entry, no tie to one of them and no "
                    "metadata",
                    manifest->entry_count);
}

dev_status_t dev_manifest_unpack_some(dev_manifest_t *manifest, const void *bytes, size_t size,
                                      size_t *offset, size_t until, dev_error_t *err)
{
    dev_reader_t reader;
    DEV_TRY(dev_reader_init(&reader, err));
    scratch_t *scratch = malloc(sizeof *scratch);
    dev_status_t status = scratch ? DEV_OK : dev_out_of_memory(err);
    for (; *offset < DEV_MIN(size, until) && status == DEV_OK; *offset += reader.offset) {
        msgpack_object record;
        dev_reader_start(&reader, (const char *)bytes + *offset,
                         DEV_MIN(size - *offset, DEV_MAX_RECORD_BYTES));
        status = dev_reader_next(&reader, &record, err) == DEV_OK
                     ? add_record(manifest, &record, scratch, err)
                     : dev_error_prefix(err, "a record of the manifest: ");
    }
    free(scratch);
    dev_reader_destroy(&reader);
    return status;
}

dev_status_t dev_manifest_unpack(dev_manifest_t *manifest, const void *bytes, size_t size,
                                 dev_error_t *err)
{
    size_t offset = 0;
    return dev_manifest_unpack_some(manifest, bytes, size, &offset, size, err);
}
