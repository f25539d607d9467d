/* The published modules of a node. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/node/node.h"
#include "proto/wire/manifest.h"

#define MAX_PAGES 65536
#define MAX_TEXT  sizeof(dev_error_t)

/* All that it points to is in the zone. */
typedef struct {
    msgpack_zone *zone;
    dev_module_info_t **modules;
    size_t count, capacity;
    const char *last_user; /* of the last module */
    bool short_of_memory;
} list_t;

static void *allocate(list_t *list, size_t size)
{
    void *memory = msgpack_zone_malloc(list->zone, size);
    list->short_of_memory |= !memory;
    return memory;
}

static const char *copy_text(list_t *list, const msgpack_object *object)
{
    if (!object || object->type != MSGPACK_OBJECT_STR)
        return "";
    size_t capacity = DEV_MIN(object->via.str.size, MAX_TEXT) + 1;
    char *text = allocate(list, capacity);
    if (text)
        dev_object_string(object, text, capacity);
    return text ? text : "";
}

static const char *text_of(list_t *list, const msgpack_object *row, const char *key)
{
    return copy_text(list, dev_map_find(row, key, MSGPACK_OBJECT_STR));
}

static void add_users(list_t *list, dev_module_info_t *module, const msgpack_object *users)
{
    size_t count = users ? users->via.array.size : 0, size = strlen(module->users);
    for (size_t i = 0; i < count; i++)
        if (users->via.array.ptr[i].type == MSGPACK_OBJECT_STR)
            size += users->via.array.ptr[i].via.str.size + 1;
    char *all = allocate(list, size + 1);
    if (!all)
        return;
    char *end = stpcpy(all, module->users);
    for (size_t i = 0; i < count; i++) {
        const char *user = copy_text(list, &users->via.array.ptr[i]);
        if (user[0])
            end = stpcpy(stpcpy(end, end == all ? "" : ","), list->last_user = user);
    }
    module->users = all;
}

/* Makes room for one more, and for the NULL after it. */
static bool make_room(list_t *list)
{
    if (list->count + 1 < list->capacity)
        return true;
    size_t capacity = 2 * list->capacity + 16;
    dev_module_info_t **grown = allocate(list, capacity * sizeof *grown);
    if (!grown)
        return false;
    memset(grown, 0, capacity * sizeof *grown);
    if (list->count)
        memcpy(grown, list->modules, list->count * sizeof *grown);
    list->modules = grown;
    list->capacity = capacity;
    return true;
}

/* A row that repeats the last one's name and device has more of its users. */
static void add_row(list_t *list, const msgpack_object *row)
{
    const char *name = text_of(list, row, "name"), *device = text_of(list, row, "device");
    dev_module_info_t *module = list->count ? list->modules[list->count - 1] : NULL;
    if (!module || strcmp(module->name, name) != 0 || strcmp(module->device, device) != 0) {
        if (!make_room(list) || !(module = allocate(list, sizeof *module)))
            return;
        *module = (dev_module_info_t){
            .name = name,
            .device = device,
            .owner = text_of(list, row, "owner"),
            .state = text_of(list, row, "state"),
            .durability = text_of(list, row, "durability"),
            .detail = text_of(list, row, "detail"),
            .tensors = dev_map_unsigned(row, "tensors"),
            .bytes = dev_map_unsigned(row, "bytes"),
            .sessions = dev_map_unsigned(row, "sessions"),
            .users = "",
        };
        list->modules[list->count++] = module;
        list->last_user = "";
    }
    add_users(list, module, dev_map_find(row, "users", MSGPACK_OBJECT_ARRAY));
}

static dev_status_t take_page(dev_node_t *node, list_t *list, bool *out_more, dev_error_t *err)
{
    char bytes[4 * MAX_TEXT];
    dev_writer_t body;
    dev_writer_init(&body, bytes, sizeof bytes);
    msgpack_pack_map(&body.packer, list->count ? 3 : 0);
    if (list->count) {
        dev_writer_key_string(&body, "name", list->modules[list->count - 1]->name);
        dev_writer_key_string(&body, "device", list->modules[list->count - 1]->device);
        dev_writer_key_string(&body, "user", list->last_user);
    }
    msgpack_object page;
    DEV_TRY(dev_node_ask(node, DEV_MSG_MODULES, &body, &page, err));
    const msgpack_object *rows = dev_map_find(&page, "modules", MSGPACK_OBJECT_ARRAY);
    for (size_t i = 0; rows && i < rows->via.array.size; i++)
        add_row(list, &rows->via.array.ptr[i]);
    *out_more = dev_map_unsigned(&page, "more");
    return list->short_of_memory ? dev_out_of_memory(err) : DEV_OK;
}

static dev_status_t list_modules(dev_node_t *node, const dev_module_info_t *const **out_modules,
                                 dev_error_t *err)
{
    list_t list = {.zone = dev_node_keep(node, DEV_KEPT_MODULES), .last_user = ""};
    if (!list.zone || !make_room(&list))
        return dev_out_of_memory(err);
    bool more = true;
    for (size_t pages = 0; more; pages++) {
        if (pages == MAX_PAGES)
            return dev_fail(err, DEV_ERR_LIMIT, "the node's list of modules has over %d pages",
                            MAX_PAGES);
        DEV_TRY(take_page(node, &list, &more, err));
    }
    *out_modules = (const dev_module_info_t *const *)list.modules;
    return DEV_OK;
}

dev_status_t dev_node_modules(dev_node_t *node, const dev_module_info_t *const **out_modules)
{
    DEV_TRY(dev_call_require(out_modules));
    DEV_TRY(dev_node_enter(node));
    return dev_node_leave(node, list_modules(node, out_modules, dev_call_error()));
}

dev_status_t dev_node_drop_module(dev_node_t *node, const char *name, const char *device)
{
    dev_error_t *err = dev_call_error();
    DEV_TRY(dev_call_require(name));
    DEV_TRY(dev_module_name_check(name, strlen(name), err));
    char bytes[DEV_MAX_MODULE_NAME + sizeof(dev_text_t) + 32];
    dev_writer_t body;
    dev_writer_init(&body, bytes, sizeof bytes);
    msgpack_pack_map(&body.packer, device ? 2 : 1);
    dev_writer_key_string(&body, "name", name);
    if (device)
        dev_writer_key_string(&body, "device", dev_text_printable(device, strlen(device)).text);
    DEV_TRY(dev_node_enter(node));
    return dev_node_leave(node, dev_node_ask(node, DEV_MSG_DROP_MODULE, &body, NULL, err));
}
