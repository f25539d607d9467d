#include "server/front/request_keys.h"

#include <string.h>

typedef struct {
    uint64_t kind;
    const char *name;
    enum { TEXT, NUMBER } type;
} request_key_t;

static const request_key_t keys[] = {
    {DEV_MSG_HELLO, "protocol", NUMBER},   {DEV_MSG_HELLO, "oldest", NUMBER},
    {DEV_MSG_HELLO, "device", TEXT},       {DEV_MSG_HELLO, "program", TEXT},
    {DEV_MSG_DIAGNOSE, "wait_ms", NUMBER}, {DEV_MSG_KERNELS, "first", NUMBER},
    {DEV_MSG_KERNELS, "device", TEXT},     {DEV_MSG_MODULES, "name", TEXT},
    {DEV_MSG_MODULES, "device", TEXT},     {DEV_MSG_MODULES, "user", TEXT},
    {DEV_MSG_DROP_MODULE, "name", TEXT},   {DEV_MSG_DROP_MODULE, "device", TEXT},
    {DEV_MSG_SESSIONS, "after", NUMBER},   {DEV_MSG_END_SESSION, "id", NUMBER},
};

static bool make_text(msgpack_object *object)
{
    if (object->type == MSGPACK_OBJECT_BIN)
        *object = (msgpack_object){.type = MSGPACK_OBJECT_STR,
                                   .via.str = {object->via.bin.size, object->via.bin.ptr}};
    return object->type == MSGPACK_OBJECT_STR;
}

static const request_key_t *find(uint64_t kind, msgpack_object_str name)
{
    for (const request_key_t *key = keys; key < keys + DEV_COUNT(keys); key++)
        if (key->kind == kind && strlen(key->name) == name.size &&
            memcmp(key->name, name.ptr, name.size) == 0)
            return key;
    return NULL;
}

dev_status_t request_keys_check(uint64_t kind, msgpack_object *map, dev_error_t *err)
{
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        msgpack_object_kv *pair = &map->via.map.ptr[i];
        const request_key_t *key = make_text(&pair->key) ? find(kind, pair->key.via.str) : NULL;
        if (!key || pair->val.type == MSGPACK_OBJECT_NIL)
            continue;
        uint64_t number;
        if (key->type == TEXT ? !make_text(&pair->val) : !dev_object_unsigned(&pair->val, &number))
            return dev_fail(err, DEV_ERR_PROTOCOL, "the request's \"%s\" must be %s", key->name,
                            key->type == TEXT ? "a str or a bin" : "an integer from 0 to 2^63 - 1");
    }
    return DEV_OK;
}
