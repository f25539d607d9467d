#include "client/lib/node/diagnosis.h"

typedef struct {
    msgpack_zone *zone;
    bool failed;
} arena_t;

typedef void unpack_fn(arena_t *arena, const msgpack_object *map, void *out_item);

static void *take(arena_t *arena, size_t size)
{
    void *memory = msgpack_zone_malloc(arena->zone, size);
    arena->failed |= !memory;
    return memory;
}

static const char *unpack_string(arena_t *arena, const msgpack_object *map, const char *key)
{
    const msgpack_object *string = dev_map_find(map, key, MSGPACK_OBJECT_STR);
    size_t capacity = string ? (size_t)string->via.str.size + 1 : 0;
    char *text = string ? take(arena, capacity) : NULL;
    if (!text)
        return "";
    dev_object_string(string, text, capacity);
    return text;
}

/* Returns an array of pointers to items. */
static const void *unpack_list(arena_t *arena, const msgpack_object *map, const char *key,
                               unpack_fn *unpack, size_t item_size, size_t *out_count)
{
    const msgpack_object *list = dev_map_find(map, key, MSGPACK_OBJECT_ARRAY);
    *out_count = list ? list->via.array.size : 0;
    void **items = take(arena, (*out_count + 1) * sizeof *items);
    for (size_t i = 0; items && i < *out_count; i++)
        if ((items[i] = take(arena, item_size)))
            unpack(arena, &list->via.array.ptr[i], items[i]);
    return items;
}

static void unpack_path(arena_t *arena, const msgpack_object *map, void *out_item)
{
    dev_path_info_t *path = out_item;
    path->path = unpack_string(arena, map, "path");
    path->state = unpack_string(arena, map, "state");
    path->detail = unpack_string(arena, map, "detail");
}

static void unpack_warning(arena_t *arena, const msgpack_object *map, void *out_item)
{
    dev_warning_info_t *warning = out_item;
    warning->cause = unpack_string(arena, map, "cause");
    warning->remedy = unpack_string(arena, map, "remedy");
}

static void unpack_backend(arena_t *arena, const msgpack_object *map, void *out_item)
{
    dev_backend_info_t *backend = out_item;
    backend->kind = unpack_string(arena, map, "kind");
    backend->state = unpack_string(arena, map, "state");
    backend->cause = unpack_string(arena, map, "cause");
    backend->remedy = unpack_string(arena, map, "remedy");
    backend->device_count = dev_map_unsigned(map, "device_count");
    backend->libraries = unpack_list(arena, map, "libraries", unpack_path, sizeof(dev_path_info_t),
                                     &backend->library_count);
    backend->device_files = unpack_list(arena, map, "device_files", unpack_path,
                                        sizeof(dev_path_info_t), &backend->device_file_count);
    backend->warnings = unpack_list(arena, map, "warnings", unpack_warning,
                                    sizeof(dev_warning_info_t), &backend->warning_count);
}

const dev_diagnosis_t *dev_diagnosis_unpack(const msgpack_object *map, msgpack_zone *zone)
{
    arena_t arena = {zone, false};
    dev_diagnosis_t *diagnosis = take(&arena, sizeof *diagnosis);
    if (diagnosis)
        diagnosis->backends = unpack_list(&arena, map, "backends", unpack_backend,
                                          sizeof(dev_backend_info_t), &diagnosis->backend_count);
    return arena.failed ? NULL : diagnosis;
}
