#include "proto/wire/codec.h"

#include <string.h>

#define ZONE_BYTES 4096 /* holds any ordinary object, so unpacking allocates nothing */

static int append(void *context, const char *bytes, size_t size)
{
    dev_writer_t *writer = context;
    if (size > writer->capacity - writer->size) {
        writer->overflowed = true;
        return -1;
    }
    memcpy(writer->data + writer->size, bytes, size);
    writer->size += size;
    return 0;
}

void dev_writer_init(dev_writer_t *writer, char *data, size_t capacity)
{
    *writer = (dev_writer_t){.data = data, .capacity = capacity};
    msgpack_packer_init(&writer->packer, writer, append);
}

void dev_writer_string(dev_writer_t *writer, const char *text)
{
    size_t size = strlen(text);
    msgpack_pack_str(&writer->packer, size);
    msgpack_pack_str_body(&writer->packer, text, size);
}

void dev_writer_key_integer(dev_writer_t *writer, const char *key, uint64_t value)
{
    dev_writer_string(writer, key);
    msgpack_pack_uint64(&writer->packer, value);
}

void dev_writer_key_string(dev_writer_t *writer, const char *key, const char *text)
{
    dev_writer_string(writer, key);
    dev_writer_string(writer, text);
}

dev_status_t dev_reader_init(dev_reader_t *reader, dev_error_t *err)
{
    *reader = (dev_reader_t){.data = NULL};
    if (!msgpack_zone_init(&reader->zone, ZONE_BYTES))
        return dev_out_of_memory(err);
    return DEV_OK;
}

void dev_reader_destroy(dev_reader_t *reader)
{
    if (reader->zone.chunk_list.head)
        msgpack_zone_destroy(&reader->zone);
}

void dev_reader_start(dev_reader_t *reader, const void *data, size_t size)
{
    reader->data = data;
    reader->size = size;
    reader->offset = 0;
}

bool dev_reader_done(const dev_reader_t *reader)
{
    return reader->offset == reader->size;
}

/* What follows each tag from 0xC0: a length of `width` bytes, then `fixed` bytes, then as many
 * bytes as the length says, or `children` objects for each. */
static const struct {
    uint8_t width, fixed, children;
} formats[32] = {
    [0x04] = {1, 0, 0}, {2, 0, 0}, {4, 0, 0},                        /* bin */
    [0x07] = {1, 1, 0}, {2, 1, 0}, {4, 1, 0},                        /* ext */
    [0x0A] = {0, 4, 0}, {0, 8, 0},                                   /* float */
    [0x0C] = {0, 1, 0}, {0, 2, 0}, {0, 4, 0}, {0, 8, 0},             /* uint */
    [0x10] = {0, 1, 0}, {0, 2, 0}, {0, 4, 0}, {0, 8, 0},             /* int */
    [0x14] = {0, 2, 0}, {0, 3, 0}, {0, 5, 0}, {0, 9, 0}, {0, 17, 0}, /* fixext */
    [0x19] = {1, 0, 0}, {2, 0, 0}, {4, 0, 0},                        /* str */
    [0x1C] = {2, 0, 1}, {4, 0, 1},                                   /* array */
    [0x1E] = {2, 0, 2}, {4, 0, 2},                                   /* map */
};

/* The length of the first object, or 0 if `size` bytes do not hold all of it. msgpack-c allocates
 * for the count that a container claims, 8 GiB for five bytes, so it sees only what passed here. */
static size_t measure(const uint8_t *bytes, size_t size)
{
    uint64_t at = 0;
    for (uint64_t pending = 1; pending; pending--) {
        if (at + pending > size)
            return 0;
        uint8_t tag = bytes[at++];
        if (tag < 0x80 || tag >= 0xE0)
            continue;
        if (tag < 0xA0) {
            pending += (uint64_t)(tag & 0x0F) << (tag < 0x90);
        } else if (tag < 0xC0) {
            at += tag & 0x1F;
        } else {
            uint64_t length = 0, children = formats[tag - 0xC0].children;
            for (int i = 0; i < formats[tag - 0xC0].width; i++, at++)
                length = length << 8 | (at < size ? bytes[at] : 0);
            at += formats[tag - 0xC0].fixed + (children ? 0 : length);
            pending += children * length;
        }
    }
    return at <= size ? (size_t)at : 0;
}

dev_status_t dev_reader_next(dev_reader_t *reader, msgpack_object *out_object, dev_error_t *err)
{
    const char *start = reader->data + reader->offset;
    size_t length = measure((const uint8_t *)start, reader->size - reader->offset), used = 0;
    const char *fault = "is truncated";
    if (length) {
        msgpack_zone_clear(&reader->zone);
        int result = msgpack_unpack(start, length, &used, &reader->zone, out_object);
        if (result == MSGPACK_UNPACK_SUCCESS) {
            reader->offset += length;
            return DEV_OK;
        }
        fault = result == MSGPACK_UNPACK_NOMEM_ERROR ? "nests deeper than 32" : "is malformed";
    }
    return dev_fail(err, DEV_ERR_PROTOCOL, "the MessagePack object at byte %zu of %zu %s",
                    reader->offset, reader->size, fault);
}

dev_status_t dev_reader_only(dev_reader_t *reader, const void *data, size_t size,
                             msgpack_object_type type, const char *what, msgpack_object *out_object,
                             dev_error_t *err)
{
    dev_reader_start(reader, data, size);
    if (dev_reader_next(reader, out_object, err) != DEV_OK)
        return dev_error_prefix(err, "%s: ", what);
    if (out_object->type != type || !dev_reader_done(reader))
        return dev_fail(err, DEV_ERR_PROTOCOL,
                        "%s must be one MessagePack %s, but is %zu bytes that start with 0x%02X",
                        what, type == MSGPACK_OBJECT_MAP ? "map" : "array", size,
                        *(const uint8_t *)data);
    return DEV_OK;
}

static bool is_float(const msgpack_object *object)
{
    return object->type == MSGPACK_OBJECT_FLOAT32 || object->type == MSGPACK_OBJECT_FLOAT64;
}

bool dev_object_integer(const msgpack_object *object, int64_t *out_value)
{
    if (object->type == MSGPACK_OBJECT_POSITIVE_INTEGER) {
        *out_value = (int64_t)object->via.u64;
        return object->via.u64 <= INT64_MAX;
    }
    if (object->type == MSGPACK_OBJECT_NEGATIVE_INTEGER) {
        *out_value = object->via.i64;
        return true;
    }
    if (object->type == MSGPACK_OBJECT_BOOLEAN) {
        *out_value = object->via.boolean;
        return true;
    }
    if (!is_float(object) || !(object->via.f64 > -0x1p53 && object->via.f64 < 0x1p53))
        return false;
    *out_value = (int64_t)object->via.f64;
    return (double)*out_value == object->via.f64;
}

bool dev_object_unsigned(const msgpack_object *object, uint64_t *out_value)
{
    int64_t value;
    if (!dev_object_integer(object, &value) || value < 0)
        return false;
    *out_value = (uint64_t)value;
    return true;
}

bool dev_object_real(const msgpack_object *object, double *out_value)
{
    int64_t value;
    if (is_float(object))
        *out_value = object->via.f64;
    else if (dev_object_integer(object, &value))
        *out_value = (double)value;
    else
        return false;
    return true;
}

bool dev_object_bytes(const msgpack_object *object, msgpack_object_str *out_bytes)
{
    if (object->type == MSGPACK_OBJECT_BIN)
        *out_bytes = (msgpack_object_str){object->via.bin.size, object->via.bin.ptr};
    else if (object->type == MSGPACK_OBJECT_STR)
        *out_bytes = object->via.str;
    else
        return false;
    if (!out_bytes->size)
        out_bytes->ptr = "";
    return true;
}

void dev_object_string(const msgpack_object *object, char *out_text, size_t capacity)
{
    msgpack_object_str text;
    if (object && object->type == MSGPACK_OBJECT_STR && dev_object_bytes(object, &text))
        dev_text_copy_name(out_text, capacity, text.ptr, text.size);
    else
        out_text[0] = '\0';
}

static const msgpack_object *find_any(const msgpack_object *map, const char *key)
{
    if (!map || map->type != MSGPACK_OBJECT_MAP)
        return NULL;
    size_t size = strlen(key);
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[i];
        if (pair->key.type == MSGPACK_OBJECT_STR && pair->key.via.str.size == size &&
            memcmp(pair->key.via.str.ptr, key, size) == 0)
            return &pair->val;
    }
    return NULL;
}

const msgpack_object *dev_map_find(const msgpack_object *map, const char *key,
                                   msgpack_object_type type)
{
    const msgpack_object *value = find_any(map, key);
    return value && value->type == type ? value : NULL;
}

uint64_t dev_map_unsigned(const msgpack_object *map, const char *key)
{
    const msgpack_object *object = find_any(map, key);
    uint64_t value;
    return object && dev_object_unsigned(object, &value) ? value : 0;
}

void dev_map_string(const msgpack_object *map, const char *key, char *out_text, size_t capacity)
{
    dev_object_string(find_any(map, key), out_text, capacity);
}

msgpack_object_array dev_map_array(const msgpack_object *map, const char *key)
{
    const msgpack_object *array = dev_map_find(map, key, MSGPACK_OBJECT_ARRAY);
    return array ? array->via.array : (msgpack_object_array){0, NULL};
}
