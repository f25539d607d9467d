#include "proto/wire/info.h"

#include <stdlib.h>

typedef struct {
    const char *key;
    size_t offset;
    bool is_string; /* else a uint64_t */
} field_t;

#define FIELD(type, name)                                                                          \
    {                                                                                              \
#name, offsetof(type, name), _Generic((type){0}.name, const char *: true, uint64_t: false)         \
    }
#define DEVICE(name)  FIELD(dev_device_info_t, name)
#define SESSION(name) FIELD(dev_session_info_t, name)
#define KERNEL(name)  FIELD(dev_kernel_info_t, name)

static const field_t device_fields[] = {
    DEVICE(name),       DEVICE(state),         DEVICE(description),  DEVICE(arch),
    DEVICE(last_fault), DEVICE(memory_used),   DEVICE(memory_total), DEVICE(threads),
    DEVICE(sessions),   DEVICE(worker_pid),    DEVICE(restarts),     DEVICE(ops),
    DEVICE(device_ns),  DEVICE(bytes_written), DEVICE(bytes_read),
};
static const field_t session_fields[] = {
    SESSION(id),         SESSION(user),  SESSION(device),    SESSION(peer),
    SESSION(program),    SESSION(state), SESSION(age_ms),    SESSION(memory_used),
    SESSION(handles),    SESSION(ops),   SESSION(device_ns), SESSION(bytes_written),
    SESSION(bytes_read),
};
static const field_t kernel_fields[] = {
    KERNEL(backend), KERNEL(arch),    KERNEL(name),   KERNEL(ops),
    KERNEL(origin),  KERNEL(why_off), KERNEL(number),
};

struct dev_info_type {
    const field_t *fields;
    size_t count, size;
};

const dev_info_type_t dev_device_info_type = {device_fields, DEV_COUNT(device_fields),
                                              sizeof(dev_device_info_t)};
const dev_info_type_t dev_kernel_info_type = {kernel_fields, DEV_COUNT(kernel_fields),
                                              sizeof(dev_kernel_info_t)};
const dev_info_type_t dev_session_info_type = {session_fields, DEV_COUNT(session_fields),
                                               sizeof(dev_session_info_t)};

void dev_info_pack(const dev_info_type_t *type, const void *info, dev_writer_t *writer)
{
    msgpack_pack_map(&writer->packer, type->count);
    for (const field_t *field = type->fields; field < type->fields + type->count; field++) {
        const void *value = (const char *)info + field->offset;
        if (field->is_string)
            dev_writer_key_string(writer, field->key, *(const char *const *)value);
        else
            dev_writer_key_integer(writer, field->key, *(const uint64_t *)value);
    }
}

static size_t capacity_for(const msgpack_object *string)
{
    return (string ? (size_t)string->via.str.size : 0) + 1;
}

void *dev_info_unpack(const dev_info_type_t *type, const msgpack_object *map)
{
    size_t bytes = type->size;
    for (const field_t *field = type->fields; field < type->fields + type->count; field++)
        bytes += capacity_for(dev_map_find(map, field->key, MSGPACK_OBJECT_STR));
    char *info = malloc(bytes);
    if (!info)
        return NULL;
    char *text = info + type->size;
    for (const field_t *field = type->fields; field < type->fields + type->count; field++) {
        if (!field->is_string) {
            *(uint64_t *)(info + field->offset) = dev_map_unsigned(map, field->key);
            continue;
        }
        const msgpack_object *string = dev_map_find(map, field->key, MSGPACK_OBJECT_STR);
        dev_object_string(string, text, capacity_for(string));
        *(const char **)(info + field->offset) = text;
        text += capacity_for(string);
    }
    return info;
}
