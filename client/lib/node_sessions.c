/* A node's sessions: listing them, and ending one. */
#include <stdlib.h>

#include "client/lib/node.h"
#include "proto/info.h"

#define MAX_LISTED 65536

typedef struct {
    msgpack_zone *zone; /* owns the list and each entry */
    const dev_session_info_t **entries;
    size_t count;
} list_t;

/* Makes a request whose body is one number. */
static dev_status_t ask(dev_node_t *node, dev_message_kind_t kind, const char *key, uint64_t value,
                        msgpack_object *out_map, dev_error_t *err)
{
    char bytes[32];
    dev_writer_t body;
    dev_writer_init(&body, bytes, sizeof bytes);
    msgpack_pack_map(&body.packer, 1);
    dev_writer_key_integer(&body, key, value);
    return dev_node_ask(node, kind, &body, out_map, err);
}

static dev_status_t take_page(list_t *list, const msgpack_object *page, dev_error_t *err)
{
    size_t size = page ? page->via.array.size : 0;
    if (list->count + size > MAX_LISTED)
        return dev_fail(err, DEV_ERR_LIMIT, "the node lists more than %d sessions", MAX_LISTED);
    const dev_session_info_t **grown =
        realloc(list->entries, (list->count + size + 1) * sizeof *grown);
    if (!grown)
        return dev_out_of_memory(err);
    list->entries = grown;
    for (size_t i = 0; i < size; i++) {
        dev_session_info_t *info = dev_session_info_unpack(&page->via.array.ptr[i]);
        if (!info || !msgpack_zone_push_finalizer(list->zone, free, info)) {
            free(info);
            return dev_out_of_memory(err);
        }
        grown[list->count++] = info;
    }
    grown[list->count] = NULL;
    return DEV_OK;
}

static dev_status_t fill(dev_node_t *node, list_t *list, dev_error_t *err)
{
    for (;;) {
        size_t before = list->count;
        msgpack_object map;
        DEV_TRY(ask(node, DEV_MSG_SESSIONS, "after", before ? list->entries[before - 1]->id : 0,
                    &map, err));
        DEV_TRY(take_page(list, dev_map_find(&map, "sessions", MSGPACK_OBJECT_ARRAY), err));
        if (list->count == before || !dev_map_unsigned(&map, "more"))
            return DEV_OK;
    }
}

dev_status_t dev_node_sessions(dev_node_t *node, const dev_session_info_t *const **out_sessions)
{
    dev_error_t *err = dev_call_error();
    DEV_TRY(dev_call_require(out_sessions));
    DEV_TRY(dev_node_enter(node));
    list_t list = {dev_node_keep(node, DEV_KEPT_SESSIONS), NULL, 0};
    dev_status_t status = list.zone ? fill(node, &list, err) : dev_out_of_memory(err);
    if (status == DEV_OK && !msgpack_zone_push_finalizer(list.zone, free, list.entries))
        status = dev_out_of_memory(err);
    if (status == DEV_OK)
        *out_sessions = list.entries;
    else
        free(list.entries);
    return dev_node_leave(node, status);
}

dev_status_t dev_node_end_session(dev_node_t *node, uint64_t id)
{
    DEV_TRY(dev_node_enter(node));
    return dev_node_leave(node, ask(node, DEV_MSG_END_SESSION, "id", id, NULL, dev_call_error()));
}
