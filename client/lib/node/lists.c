/* A node's answers that are lists: of sessions, kernels, modules and back ends. Each lies wholly in
 * a zone that the node owns. Absent keys give 0, "" and empty lists. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/node/node.h"
#include "proto/wire/info.h"
#include "proto/wire/manifest.h"

#define MAX_LISTED 65536
#define MAX_PAGES  65536
#define MAX_TEXT   sizeof(dev_error_t)

typedef struct {
    msgpack_zone *zone;
    bool failed; /* for want of memory */
} arena_t;

static void *allocate(arena_t *arena, size_t size)
{
    void *memory = arena->zone ? msgpack_zone_malloc(arena->zone, size) : NULL;
    arena->failed |= !memory;
    return memory;
}

static const char *copy_text(arena_t *arena, const msgpack_object *object)
{
    if (!object || object->type != MSGPACK_OBJECT_STR)
        return "";
    size_t capacity = (size_t)object->via.str.size + 1;
    char *text = allocate(arena, capacity);
    if (text)
        dev_object_string(object, text, capacity);
    return text ? text : "";
}

static const char *text_of(arena_t *arena, const msgpack_object *map, const char *key)
{
    return copy_text(arena, dev_map_find(map, key, MSGPACK_OBJECT_STR));
}

/* ---- Lists that come a page at a time ---- */

typedef struct list list_t;

typedef struct {
    dev_message_kind_t request;
    dev_kept_t kept;
    const char *key; /* of the rows in an answer */
    size_t most;
    void (*ask_next)(const list_t *list, dev_writer_t *body);
    void (*add_row)(list_t *list, const msgpack_object *row);
} list_kind_t;

struct list {
    arena_t arena;
    void **entries; /* ends with NULL */
    size_t count, capacity;
    const char *device;    /* whose kernels, or NULL */
    const char *last_user; /* of the last module */
};

/* Makes room for one more, and for the NULL after it. */
static bool make_room(list_t *list)
{
    if (list->count + 1 < list->capacity)
        return true;
    size_t capacity = 2 * list->capacity + 16;
    void **grown = allocate(&list->arena, capacity * sizeof *grown);
    if (!grown)
        return false;
    memset(grown, 0, capacity * sizeof *grown);
    if (list->count)
        memcpy(grown, list->entries, list->count * sizeof *grown);
    list->entries = grown;
    list->capacity = capacity;
    return true;
}

/* Takes over an entry from malloc(), which may be NULL. */
static void append(list_t *list, void *entry)
{
    if (entry && make_room(list) && msgpack_zone_push_finalizer(list->arena.zone, free, entry)) {
        list->entries[list->count++] = entry;
        return;
    }
    free(entry);
    list->arena.failed = true;
}

static void *last_of(const list_t *list)
{
    return list->count ? list->entries[list->count - 1] : NULL;
}

static dev_status_t read_pages(dev_node_t *node, const list_kind_t *kind, list_t *list,
                               dev_error_t *err)
{
    list->arena.zone = dev_node_keep(node, kind->kept);
    make_room(list);
    for (size_t pages = 0; !list->arena.failed; pages++) {
        char bytes[4 * MAX_TEXT];
        dev_writer_t body;
        msgpack_object page;
        dev_writer_init(&body, bytes, sizeof bytes);
        kind->ask_next(list, &body);
        DEV_TRY(dev_node_ask(node, kind->request, &body, &page, err));
        const msgpack_object *rows = dev_map_find(&page, kind->key, MSGPACK_OBJECT_ARRAY);
        size_t size = rows ? rows->via.array.size : 0;
        if (pages == MAX_PAGES || list->count + size > kind->most)
            return dev_fail(err, DEV_ERR_LIMIT, "the node lists more than %d %s", MAX_LISTED,
                            kind->key);
        for (size_t i = 0; i < size; i++)
            kind->add_row(list, &rows->via.array.ptr[i]);
        /* The kernels' answer gives a count, and the others a flag. */
        bool more =
            dev_map_unsigned(&page, "more") || list->count < dev_map_unsigned(&page, "count");
        if (size == 0 || !more)
            break;
    }
    return list->arena.failed ? dev_out_of_memory(err) : DEV_OK;
}

static dev_status_t read_list(dev_node_t *node, const list_kind_t *kind, list_t *list)
{
    DEV_TRY(dev_node_enter(node));
    return dev_node_leave(node, read_pages(node, kind, list, dev_call_error()));
}

/* ---- Sessions ---- */

static void ask_sessions(const list_t *list, dev_writer_t *body)
{
    const dev_session_info_t *last = last_of(list);
    msgpack_pack_map(&body->packer, 1);
    dev_writer_key_integer(body, "after", last ? last->id : 0);
}

static void add_session(list_t *list, const msgpack_object *row)
{
    append(list, dev_session_info_unpack(row));
}

dev_status_t dev_node_sessions(dev_node_t *node, const dev_session_info_t *const **out_sessions)
{
    static const list_kind_t kind = {DEV_MSG_SESSIONS, DEV_KEPT_SESSIONS, "sessions",
                                     MAX_LISTED,       ask_sessions,      add_session};
    list_t list = {0};
    DEV_TRY(dev_call_require(out_sessions));
    DEV_TRY(read_list(node, &kind, &list));
    *out_sessions = (const dev_session_info_t *const *)list.entries;
    return DEV_OK;
}

/* ---- Kernels ---- */

static void ask_kernels(const list_t *list, dev_writer_t *body)
{
    const char *device = list->device;
    msgpack_pack_map(&body->packer, device ? 2 : 1);
    dev_writer_key_integer(body, "first", list->count);
    if (device)
        dev_writer_key_string(body, "device", dev_text_shown(device).text);
}

static void add_kernel(list_t *list, const msgpack_object *row)
{
    append(list, dev_kernel_info_unpack(row));
}

dev_status_t dev_node_kernels(dev_node_t *node, const char *device,
                              const dev_kernel_info_t *const **out_kernels)
{
    static const list_kind_t kind = {DEV_MSG_KERNELS, DEV_KEPT_KERNELS, "kernels",
                                     MAX_LISTED,      ask_kernels,      add_kernel};
    list_t list = {.device = device};
    DEV_TRY(dev_call_require(out_kernels));
    DEV_TRY(read_list(node, &kind, &list));
    *out_kernels = (const dev_kernel_info_t *const *)list.entries;
    return DEV_OK;
}

/* ---- Modules ---- */

static void ask_modules(const list_t *list, dev_writer_t *body)
{
    const dev_module_info_t *last = last_of(list);
    msgpack_pack_map(&body->packer, last ? 3 : 0);
    if (last) {
        dev_writer_key_string(body, "name", last->name);
        dev_writer_key_string(body, "device", last->device);
        dev_writer_key_string(body, "user", list->last_user);
    }
}

static void add_users(arena_t *arena, dev_module_info_t *module, const char **last_user,
                      const msgpack_object *users)
{
    size_t count = users ? users->via.array.size : 0, size = strlen(module->users);
    for (size_t i = 0; i < count; i++)
        if (users->via.array.ptr[i].type == MSGPACK_OBJECT_STR)
            size += users->via.array.ptr[i].via.str.size + 1;
    char *all = allocate(arena, size + 1);
    if (!all)
        return;
    char *end = stpcpy(all, module->users);
    for (size_t i = 0; i < count; i++) {
        const char *user = copy_text(arena, &users->via.array.ptr[i]);
        if (user[0])
            end = stpcpy(stpcpy(end, end == all ? "" : ","), *last_user = user);
    }
    module->users = all;
}

/* A row that repeats the last one's name and device has more of its users. */
static void add_module(list_t *list, const msgpack_object *row)
{
    arena_t *arena = &list->arena;
    const char *name = text_of(arena, row, "name"), *device = text_of(arena, row, "device");
    dev_module_info_t *module = last_of(list);
    if (!module || strcmp(module->name, name) != 0 || strcmp(module->device, device) != 0) {
        if (!make_room(list) || !(module = allocate(arena, sizeof *module)))
            return;
        *module = (dev_module_info_t){
            .name = name,
            .device = device,
            .owner = text_of(arena, row, "owner"),
            .state = text_of(arena, row, "state"),
            .durability = text_of(arena, row, "durability"),
            .detail = text_of(arena, row, "detail"),
            .tensors = dev_map_unsigned(row, "tensors"),
            .bytes = dev_map_unsigned(row, "bytes"),
            .sessions = dev_map_unsigned(row, "sessions"),
            .users = "",
        };
        list->entries[list->count++] = module;
        list->last_user = "";
    }
    add_users(arena, module, &list->last_user, dev_map_find(row, "users", MSGPACK_OBJECT_ARRAY));
}

dev_status_t dev_node_modules(dev_node_t *node, const dev_module_info_t *const **out_modules)
{
    static const list_kind_t kind = {DEV_MSG_MODULES, DEV_KEPT_MODULES, "modules",
                                     SIZE_MAX,        ask_modules,      add_module};
    list_t list = {0};
    DEV_TRY(dev_call_require(out_modules));
    DEV_TRY(read_list(node, &kind, &list));
    *out_modules = (const dev_module_info_t *const *)list.entries;
    return DEV_OK;
}

/* ---- Back ends ---- */

typedef void unpack_fn(arena_t *arena, const msgpack_object *map, void *out_item);

/* Returns an array of pointers to items. */
static const void *unpack_list(arena_t *arena, const msgpack_object *map, const char *key,
                               unpack_fn *unpack, size_t item_size, size_t *out_count)
{
    const msgpack_object *list = dev_map_find(map, key, MSGPACK_OBJECT_ARRAY);
    *out_count = list ? list->via.array.size : 0;
    void **items = allocate(arena, (*out_count + 1) * sizeof *items);
    for (size_t i = 0; items && i < *out_count; i++)
        if ((items[i] = allocate(arena, item_size)))
            unpack(arena, &list->via.array.ptr[i], items[i]);
    return items;
}

static void unpack_path(arena_t *arena, const msgpack_object *map, void *out_item)
{
    dev_path_info_t *path = out_item;
    path->path = text_of(arena, map, "path");
    path->state = text_of(arena, map, "state");
    path->detail = text_of(arena, map, "detail");
}

static void unpack_warning(arena_t *arena, const msgpack_object *map, void *out_item)
{
    dev_warning_info_t *warning = out_item;
    warning->cause = text_of(arena, map, "cause");
    warning->remedy = text_of(arena, map, "remedy");
}

static void unpack_backend(arena_t *arena, const msgpack_object *map, void *out_item)
{
    dev_backend_info_t *backend = out_item;
    backend->kind = text_of(arena, map, "kind");
    backend->state = text_of(arena, map, "state");
    backend->cause = text_of(arena, map, "cause");
    backend->remedy = text_of(arena, map, "remedy");
    backend->device_count = dev_map_unsigned(map, "device_count");
    backend->libraries = unpack_list(arena, map, "libraries", unpack_path, sizeof(dev_path_info_t),
                                     &backend->library_count);
    backend->device_files = unpack_list(arena, map, "device_files", unpack_path,
                                        sizeof(dev_path_info_t), &backend->device_file_count);
    backend->warnings = unpack_list(arena, map, "warnings", unpack_warning,
                                    sizeof(dev_warning_info_t), &backend->warning_count);
}

static dev_status_t diagnose(dev_node_t *node, const dev_diagnosis_t **out_diagnosis,
                             dev_error_t *err)
{
    /* The last quarter of the time is left for the answer to arrive. */
    uint64_t timeout_ms = node->link.timeout_ms;
    msgpack_object map;
    DEV_TRY(dev_node_ask_number(node, DEV_MSG_DIAGNOSE, "wait_ms", timeout_ms - timeout_ms / 4,
                                &map, err));
    arena_t arena = {.zone = dev_node_keep(node, DEV_KEPT_DIAGNOSIS)};
    dev_diagnosis_t *diagnosis = allocate(&arena, sizeof *diagnosis);
    if (diagnosis)
        diagnosis->backends = unpack_list(&arena, &map, "backends", unpack_backend,
                                          sizeof(dev_backend_info_t), &diagnosis->backend_count);
    if (arena.failed)
        return dev_out_of_memory(err);
    *out_diagnosis = diagnosis;
    return DEV_OK;
}

dev_status_t dev_node_diagnose(dev_node_t *node, const dev_diagnosis_t **out_diagnosis)
{
    DEV_TRY(dev_call_require(out_diagnosis));
    DEV_TRY(dev_node_enter(node));
    return dev_node_leave(node, diagnose(node, out_diagnosis, dev_call_error()));
}
