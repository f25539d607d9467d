/* MessagePack through msgpack-c, with bounded memory in both directions. */
#ifndef DEV_PROTO_WIRE_CODEC_H
#define DEV_PROTO_WIRE_CODEC_H

#include <msgpack.h>

#include "proto/base/error.h"

/* Packs into the caller's buffer with msgpack_pack_*(&writer.packer, …). What does not fit sets
 * `overflowed`. It points to itself, so it cannot be moved. */
typedef struct {
    msgpack_packer packer;
    char *data;
    size_t size, capacity;
    bool overflowed;
} dev_writer_t;

void dev_writer_init(dev_writer_t *writer, char *data, size_t capacity);
void dev_writer_string(dev_writer_t *writer, const char *text);

/* A key of a map, and its value. */
void dev_writer_key_integer(dev_writer_t *writer, const char *key, uint64_t value);
void dev_writer_key_string(dev_writer_t *writer, const char *key, const char *text);

/* Unpacks a run of objects from bytes that may be hostile. */
typedef struct {
    msgpack_zone zone;
    const char *data;
    size_t size, offset;
} dev_reader_t;

dev_status_t dev_reader_init(dev_reader_t *reader, dev_error_t *err);
void dev_reader_destroy(dev_reader_t *reader);

/* Borrows `data` for as long as its objects are in use. */
void dev_reader_start(dev_reader_t *reader, const void *data, size_t size);
bool dev_reader_done(const dev_reader_t *reader);

/* The object is valid until the next call. */
dev_status_t dev_reader_next(dev_reader_t *reader, msgpack_object *out_object, dev_error_t *err);

/* Starts, and takes the one object of `type` that must fill `data`. `what` names it in errors. */
dev_status_t dev_reader_only(dev_reader_t *reader, const void *data, size_t size,
                             msgpack_object_type type, const char *what, msgpack_object *out_object,
                             dev_error_t *err);

/* Each is false for an object of another kind. Booleans and whole floats count as integers, and
 * integers as reals. */
bool dev_object_integer(const msgpack_object *object, int64_t *out_value);
bool dev_object_unsigned(const msgpack_object *object, uint64_t *out_value);
bool dev_object_real(const msgpack_object *object, double *out_value);

/* The same for a str or a bin. An empty one gets an address, which msgpack-c may not give it. */
bool dev_object_bytes(const msgpack_object *object, msgpack_object_str *out_bytes);

/* Copies a string as dev_text_copy_name() does. Anything else, NULL too, gives "". */
void dev_object_string(const msgpack_object *object, char *out_text, size_t capacity);

/* The value of that key if `map` is a map that has one of that type, else NULL. */
const msgpack_object *dev_map_find(const msgpack_object *map, const char *key,
                                   msgpack_object_type type);

/* Copies the value of that key, as dev_object_string() does. */
void dev_map_string(const msgpack_object *map, const char *key, char *out_text, size_t capacity);

/* The value of that key if it is an array, and else an empty one. */
msgpack_object_array dev_map_array(const msgpack_object *map, const char *key);

/* The value of that key, or 0 if it is absent or no unsigned integer. */
uint64_t dev_map_unsigned(const msgpack_object *map, const char *key);

#endif
