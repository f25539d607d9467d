#include "proto/info.h"

#include <stdlib.h>

typedef struct {
    const char *key;
    size_t offset;
} field_t;

#define FIELD(name) #name, offsetof(dev_device_info_t, name)

static const field_t strings[] = {
    {FIELD(name)}, {FIELD(state)}, {FIELD(description)}, {FIELD(arch)}, {FIELD(last_fault)},
};
static const field_t integers[] = {
    {FIELD(memory_used)}, {FIELD(memory_total)}, {FIELD(threads)},
    {FIELD(sessions)},    {FIELD(worker_pid)},   {FIELD(restarts)},
};

void dev_device_info_pack(const dev_device_info_t *info, dev_writer_t *writer)
{
    const char *base = (const char *)info;
    msgpack_pack_map(&writer->packer, DEV_COUNT(strings) + DEV_COUNT(integers));
    for (size_t i = 0; i < DEV_COUNT(strings); i++)
        dev_writer_key_string(writer, strings[i].key,
                              *(const char *const *)(base + strings[i].offset));
    for (size_t i = 0; i < DEV_COUNT(integers); i++)
        dev_writer_key_integer(writer, integers[i].key,
                               *(const uint64_t *)(base + integers[i].offset));
}

static size_t capacity_for(const msgpack_object *string)
{
    return (string ? (size_t)string->via.str.size : 0) + 1;
}

dev_device_info_t *dev_device_info_unpack(const msgpack_object *map)
{
    const msgpack_object *values[DEV_COUNT(strings)];
    size_t bytes = sizeof(dev_device_info_t);
    for (size_t i = 0; i < DEV_COUNT(strings); i++) {
        values[i] = dev_map_find(map, strings[i].key, MSGPACK_OBJECT_STR);
        bytes += capacity_for(values[i]);
    }
    char *base = malloc(bytes);
    if (!base)
        return NULL;
    char *text = base + sizeof(dev_device_info_t);
    for (size_t i = 0; i < DEV_COUNT(strings); i++) {
        dev_object_string(values[i], text, capacity_for(values[i]));
        *(const char **)(base + strings[i].offset) = text;
        text += capacity_for(values[i]);
    }
    for (size_t i = 0; i < DEV_COUNT(integers); i++)
        *(uint64_t *)(base + integers[i].offset) = dev_map_unsigned(map, integers[i].key);
    return (dev_device_info_t *)base;
}
