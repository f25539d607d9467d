/* Questions about a node, which the daemon's front answers itself. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/arena.h"
#include "client/lib/call.h"
#include "client/lib/connect/link.h"
#include "client/lib/connect/shm_claim.h"
#include "proto/wire/info.h"
#include "proto/wire/manifest.h"

/* An answer lies wholly in an arena of the node's, and stays valid until the next of its kind. */
typedef enum {
    KEPT_INFO,
    KEPT_DIAGNOSIS,
    KEPT_KERNELS,
    KEPT_MODULES,
    KEPT_SESSIONS,
    KEPT_COUNT
} kept_t;

struct dev_node {
    dev_link_t link;
    bool no_shared_memory;
    dev_node_info_t info;
    dev_message_t *answer; /* the latest */
    dev_arena_t kept[KEPT_COUNT];
};

dev_status_t dev_node_open(const dev_connect_options_t *options, dev_node_t **out_node)
{
    dev_error_t *err = dev_call_error();
    dev_connect_options_t given;
    DEV_TRY(dev_call_require(out_node));
    DEV_TRY(dev_call_options(options, &given, offsetof(dev_connect_options_t, reserved)));
    dev_node_t *node = calloc(1, sizeof *node);
    if (!node)
        return dev_out_of_memory(err);
    node->no_shared_memory = given.no_shared_memory;

    dev_message_t *answer = NULL;
    dev_status_t status = dev_link_open(&node->link, &given, NULL, err);
    if (status == DEV_OK)
        status = dev_link_greet(&node->link, DEV_MSG_PING, NULL, &answer, err);
    dev_message_destroy(&answer);
    if (status == DEV_OK)
        *out_node = node;
    else
        dev_node_close(&node);
    return status;
}

void dev_node_close(dev_node_t **node)
{
    if (!node || !*node)
        return;
    if (!dev_link_inherited(&(*node)->link)) {
        dev_link_close(&(*node)->link);
        dev_message_destroy(&(*node)->answer);
        for (size_t i = 0; i < KEPT_COUNT; i++)
            dev_arena_clear(&(*node)->kept[i]);
        free(*node);
    }
    *node = NULL;
}

const char *dev_node_endpoint(const dev_node_t *node)
{
    return node ? node->link.endpoint.text : "";
}

/* Every public call on a node runs between these two. The second returns `status`. */
static dev_status_t enter(dev_node_t *node)
{
    DEV_TRY(dev_call_require(node));
    return dev_link_enter(&node->link, dev_call_error());
}

static dev_status_t leave(dev_node_t *node, dev_status_t status)
{
    dev_link_leave(&node->link);
    return status;
}

/* Makes a request. `body` may be NULL, and so may `out_map`, which is valid until the next. */
static dev_status_t ask(dev_node_t *node, dev_message_kind_t kind, const dev_writer_t *body,
                        msgpack_object *out_map, dev_error_t *err)
{
    dev_message_destroy(&node->answer);
    DEV_TRY(dev_link_request(&node->link, kind, body, &node->answer, err));
    return out_map ? dev_message_map(node->answer, &node->link.reader, out_map, err) : DEV_OK;
}

/* The same for a body of one key and a number. */
static dev_status_t ask_number(dev_node_t *node, dev_message_kind_t kind, const char *key,
                               uint64_t value, msgpack_object *out_map, dev_error_t *err)
{
    char bytes[32];
    dev_writer_t body;
    dev_writer_init(&body, bytes, sizeof bytes);
    msgpack_pack_map(&body.packer, 1);
    dev_writer_key_integer(&body, key, value);
    return ask(node, kind, &body, out_map, err);
}

dev_status_t dev_node_ping(dev_node_t *node)
{
    DEV_TRY(enter(node));
    return leave(node, ask(node, DEV_MSG_PING, NULL, NULL, dev_call_error()));
}

dev_status_t dev_node_end_session(dev_node_t *node, uint64_t id)
{
    DEV_TRY(enter(node));
    return leave(node, ask_number(node, DEV_MSG_END_SESSION, "id", id, NULL, dev_call_error()));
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
        dev_writer_key_string(&body, "device", dev_text_shown(device).text);
    DEV_TRY(enter(node));
    return leave(node, ask(node, DEV_MSG_DROP_MODULE, &body, NULL, err));
}

/* ---- Answers. Absent keys give 0, "" and empty lists ---- */

#define MAX_LISTED 65536
#define MAX_PAGES  65536
#define MAX_TEXT   sizeof(dev_error_t)

static dev_arena_t *empty_arena(dev_node_t *node, kept_t kind)
{
    dev_arena_clear(&node->kept[kind]);
    return &node->kept[kind];
}

static const char *copy_text(dev_arena_t *arena, const msgpack_object *object)
{
    if (!object || object->type != MSGPACK_OBJECT_STR)
        return "";
    size_t capacity = (size_t)object->via.str.size + 1;
    char *text = dev_arena_allocate(arena, capacity);
    if (text)
        dev_object_string(object, text, capacity);
    return text ? text : "";
}

static const char *text_of(dev_arena_t *arena, const msgpack_object *map, const char *key)
{
    return copy_text(arena, dev_map_find(map, key, MSGPACK_OBJECT_STR));
}

/* ---- Lists that come a page at a time ---- */

typedef struct list {
    dev_message_kind_t request;
    kept_t kept;
    const char *key; /* of the rows in an answer */
    size_t most;
    void (*ask_next)(const struct list *list, dev_writer_t *body);
    /* Gives the row's entry, or NULL if it adds none. */
    void *(*unpack_row)(struct list *list, const msgpack_object *row);

    dev_arena_t *arena;
    void **entries; /* ends with NULL */
    size_t count, capacity;
    const char *device;    /* whose kernels, or NULL */
    const char *last_user; /* of the last module */
} list_t;

/* Makes room for one more, and for the NULL after it. */
static bool make_room(list_t *list)
{
    if (list->count + 1 < list->capacity)
        return true;
    size_t capacity = 2 * list->capacity + 16;
    void **grown = dev_arena_allocate(list->arena, capacity * sizeof *grown);
    if (!grown)
        return false;
    for (size_t i = 0; i < capacity; i++)
        grown[i] = i < list->count ? list->entries[i] : NULL;
    list->entries = grown;
    list->capacity = capacity;
    return true;
}

static void *last_of(const list_t *list)
{
    return list->count ? list->entries[list->count - 1] : NULL;
}

static dev_status_t read_pages(dev_node_t *node, list_t *list, dev_error_t *err)
{
    list->arena = empty_arena(node, list->kept);
    make_room(list);
    for (size_t pages = 0; !list->arena->failed; pages++) {
        char bytes[4 * MAX_TEXT];
        dev_writer_t body;
        msgpack_object page;
        dev_writer_init(&body, bytes, sizeof bytes);
        list->ask_next(list, &body);
        DEV_TRY(ask(node, list->request, &body, &page, err));
        msgpack_object_array rows = dev_map_array(&page, list->key);
        if (pages == MAX_PAGES || list->count + rows.size > list->most)
            return dev_fail(err, DEV_ERR_LIMIT, "the node lists more than %d %s", MAX_LISTED,
                            list->key);
        for (size_t i = 0; i < rows.size && make_room(list); i++)
            if ((list->entries[list->count] = list->unpack_row(list, &rows.ptr[i])))
                list->count++;
        /* The kernels' answer gives a count, and the others a flag. */
        bool more =
            dev_map_unsigned(&page, "more") || list->count < dev_map_unsigned(&page, "count");
        if (rows.size == 0 || !more)
            break;
    }
    return list->arena->failed ? dev_out_of_memory(err) : DEV_OK;
}

/* `out_entries` is the caller's pointer, of the type of its list. */
static dev_status_t read_list(dev_node_t *node, list_t list, void *out_entries)
{
    DEV_TRY(enter(node));
    DEV_TRY(leave(node, read_pages(node, &list, dev_call_error())));
    memcpy(out_entries, &list.entries, sizeof list.entries);
    return DEV_OK;
}

/* ---- Sessions ---- */

static void ask_sessions(const list_t *list, dev_writer_t *body)
{
    const dev_session_info_t *last = last_of(list);
    msgpack_pack_map(&body->packer, 1);
    dev_writer_key_integer(body, "after", last ? last->id : 0);
}

static void *unpack_session(list_t *list, const msgpack_object *row)
{
    return dev_arena_adopt(list->arena, dev_info_unpack(&dev_session_info_type, row));
}

dev_status_t dev_node_sessions(dev_node_t *node, const dev_session_info_t *const **out_sessions)
{
    list_t list = {DEV_MSG_SESSIONS,
                   KEPT_SESSIONS,
                   "sessions",
                   MAX_LISTED,
                   .ask_next = ask_sessions,
                   .unpack_row = unpack_session};
    DEV_TRY(dev_call_require(out_sessions));
    return read_list(node, list, out_sessions);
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

static void *unpack_kernel(list_t *list, const msgpack_object *row)
{
    return dev_arena_adopt(list->arena, dev_info_unpack(&dev_kernel_info_type, row));
}

dev_status_t dev_node_kernels(dev_node_t *node, const char *device,
                              const dev_kernel_info_t *const **out_kernels)
{
    list_t list = {DEV_MSG_KERNELS,
                   KEPT_KERNELS,
                   "kernels",
                   MAX_LISTED,
                   .ask_next = ask_kernels,
                   .unpack_row = unpack_kernel,
                   .device = device};
    DEV_TRY(dev_call_require(out_kernels));
    return read_list(node, list, out_kernels);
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

static void add_users(dev_arena_t *arena, dev_module_info_t *module, const char **last_user,
                      msgpack_object_array users)
{
    size_t size = strlen(module->users);
    for (size_t i = 0; i < users.size; i++)
        if (users.ptr[i].type == MSGPACK_OBJECT_STR)
            size += users.ptr[i].via.str.size + 1;
    char *all = dev_arena_allocate(arena, size + 1);
    if (!all)
        return;
    char *end = stpcpy(all, module->users);
    for (size_t i = 0; i < users.size; i++) {
        const char *user = copy_text(arena, &users.ptr[i]);
        if (user[0])
            end = stpcpy(stpcpy(end, end == all ? "" : ","), *last_user = user);
    }
    module->users = all;
}

/* A row that repeats the last one's name and device has more of its users. */
static void *unpack_module(list_t *list, const msgpack_object *row)
{
    dev_arena_t *arena = list->arena;
    const char *name = text_of(arena, row, "name"), *device = text_of(arena, row, "device");
    dev_module_info_t *module = last_of(list);
    bool is_new = !module || strcmp(module->name, name) != 0 || strcmp(module->device, device) != 0;
    if (is_new) {
        if (!(module = dev_arena_allocate(arena, sizeof *module)))
            return NULL;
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
        list->last_user = "";
    }
    add_users(arena, module, &list->last_user, dev_map_array(row, "users"));
    return is_new ? module : NULL;
}

dev_status_t dev_node_modules(dev_node_t *node, const dev_module_info_t *const **out_modules)
{
    list_t list = {DEV_MSG_MODULES,
                   KEPT_MODULES,
                   "modules",
                   SIZE_MAX,
                   .ask_next = ask_modules,
                   .unpack_row = unpack_module};
    DEV_TRY(dev_call_require(out_modules));
    return read_list(node, list, out_modules);
}

/* ---- Devices and back ends ---- */

typedef void *unpack_fn(dev_arena_t *arena, const msgpack_object *map);

/* Returns an array of pointers to items. */
static const void *unpack_list(dev_arena_t *arena, const msgpack_object *map, const char *key,
                               unpack_fn *unpack, size_t *out_count)
{
    msgpack_object_array list = dev_map_array(map, key);
    void **items = dev_arena_allocate(arena, ((size_t)list.size + 1) * sizeof *items);
    *out_count = list.size;
    for (size_t i = 0; items && i <= list.size; i++)
        items[i] = i < list.size ? unpack(arena, &list.ptr[i]) : NULL;
    return items;
}

static void *unpack_device(dev_arena_t *arena, const msgpack_object *map)
{
    return dev_arena_adopt(arena, dev_info_unpack(&dev_device_info_type, map));
}

static dev_status_t ask_info(dev_node_t *node, const dev_node_info_t **out_info, dev_error_t *err)
{
    msgpack_object map;
    DEV_TRY(ask(node, DEV_MSG_INFO, NULL, &map, err));
    dev_arena_t *arena = empty_arena(node, KEPT_INFO);
    dev_node_info_t *info = &node->info;
    info->version = text_of(arena, &map, "version");
    info->user = text_of(arena, &map, "user");
    info->admin = dev_map_unsigned(&map, "admin");
    info->sessions = dev_map_unsigned(&map, "sessions");
    info->devices = unpack_list(arena, &map, "devices", unpack_device, &info->device_count);
    info->shared_memory = !node->no_shared_memory && dev_shared_offered(&node->link);
    if (arena->failed)
        return dev_out_of_memory(err);
    *out_info = info;
    return DEV_OK;
}

dev_status_t dev_node_info(dev_node_t *node, const dev_node_info_t **out_info)
{
    DEV_TRY(dev_call_require(out_info));
    DEV_TRY(enter(node));
    return leave(node, ask_info(node, out_info, dev_call_error()));
}

static void *unpack_path(dev_arena_t *arena, const msgpack_object *map)
{
    dev_path_info_t path = {.path = text_of(arena, map, "path"),
                            .state = text_of(arena, map, "state"),
                            .detail = text_of(arena, map, "detail")};
    return dev_arena_copy(arena, &path, sizeof path);
}

static void *unpack_warning(dev_arena_t *arena, const msgpack_object *map)
{
    dev_warning_info_t warning = {.cause = text_of(arena, map, "cause"),
                                  .remedy = text_of(arena, map, "remedy")};
    return dev_arena_copy(arena, &warning, sizeof warning);
}

static void *unpack_backend(dev_arena_t *arena, const msgpack_object *map)
{
    dev_backend_info_t backend = {0};
    backend.kind = text_of(arena, map, "kind");
    backend.state = text_of(arena, map, "state");
    backend.cause = text_of(arena, map, "cause");
    backend.remedy = text_of(arena, map, "remedy");
    backend.device_count = dev_map_unsigned(map, "device_count");
    backend.libraries = unpack_list(arena, map, "libraries", unpack_path, &backend.library_count);
    backend.device_files =
        unpack_list(arena, map, "device_files", unpack_path, &backend.device_file_count);
    backend.warnings = unpack_list(arena, map, "warnings", unpack_warning, &backend.warning_count);
    return dev_arena_copy(arena, &backend, sizeof backend);
}

static dev_status_t diagnose(dev_node_t *node, const dev_diagnosis_t **out_diagnosis,
                             dev_error_t *err)
{
    /* The last quarter of the time is left for the answer to arrive. */
    uint64_t timeout_ms = node->link.timeout_ms;
    msgpack_object map;
    DEV_TRY(ask_number(node, DEV_MSG_DIAGNOSE, "wait_ms", timeout_ms - timeout_ms / 4, &map, err));
    dev_arena_t *arena = empty_arena(node, KEPT_DIAGNOSIS);
    dev_diagnosis_t *diagnosis = dev_arena_allocate(arena, sizeof *diagnosis);
    if (diagnosis)
        diagnosis->backends =
            unpack_list(arena, &map, "backends", unpack_backend, &diagnosis->backend_count);
    if (arena->failed)
        return dev_out_of_memory(err);
    *out_diagnosis = diagnosis;
    return DEV_OK;
}

dev_status_t dev_node_diagnose(dev_node_t *node, const dev_diagnosis_t **out_diagnosis)
{
    DEV_TRY(dev_call_require(out_diagnosis));
    DEV_TRY(enter(node));
    return leave(node, diagnose(node, out_diagnosis, dev_call_error()));
}
