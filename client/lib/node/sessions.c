/* A node's sessions: listing them, and ending one. */
#include "client/lib/node/list.h"
#include "proto/wire/info.h"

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

static void *unpack(const msgpack_object *entry)
{
    return dev_session_info_unpack(entry);
}

static dev_status_t fill(dev_node_t *node, dev_node_list_t *list, dev_error_t *err)
{
    for (;;) {
        size_t before = list->count;
        const dev_session_info_t *last = before ? list->entries[before - 1] : NULL;
        msgpack_object map;
        DEV_TRY(ask(node, DEV_MSG_SESSIONS, "after", last ? last->id : 0, &map, err));
        DEV_TRY(dev_node_list_take_page(list, &map, err));
        if (list->count == before || !dev_map_unsigned(&map, "more"))
            return DEV_OK;
    }
}

dev_status_t dev_node_sessions(dev_node_t *node, const dev_session_info_t *const **out_sessions)
{
    dev_error_t *err = dev_call_error();
    DEV_TRY(dev_call_require(out_sessions));
    DEV_TRY(dev_node_enter(node));
    dev_node_list_t list = {
        .key = "sessions", .unpack = unpack, .zone = dev_node_keep(node, DEV_KEPT_SESSIONS)};
    dev_status_t status = dev_node_list_finish(&list, fill(node, &list, err), err);
    if (status == DEV_OK)
        *out_sessions = (const dev_session_info_t *const *)list.entries;
    return dev_node_leave(node, status);
}

dev_status_t dev_node_end_session(dev_node_t *node, uint64_t id)
{
    DEV_TRY(dev_node_enter(node));
    return dev_node_leave(node, ask(node, DEV_MSG_END_SESSION, "id", id, NULL, dev_call_error()));
}
