/* Questions about a node, which the daemon's front answers itself. */
#include "client/lib/node/node.h"

#include <stdlib.h>
#include <string.h>

#include "client/lib/connect/shm_claim.h"
#include "proto/wire/info.h"
#include "proto/wire/manifest.h"

static void forget_info(dev_node_t *node)
{
    for (size_t i = 0; i < node->info.device_count; i++)
        free(node->devices[i]);
    free(node->devices);
    node->devices = NULL;
    node->info = (dev_node_info_t){.version = node->version, .user = node->user};
}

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
        forget_info(*node);
        dev_message_destroy(&(*node)->answer);
        for (size_t i = 0; i < DEV_KEPT_COUNT; i++)
            msgpack_zone_free((*node)->kept[i]);
        free(*node);
    }
    *node = NULL;
}

const char *dev_node_endpoint(const dev_node_t *node)
{
    return node ? node->link.endpoint.text : "";
}

dev_status_t dev_node_enter(dev_node_t *node)
{
    DEV_TRY(dev_call_require(node));
    return dev_link_enter(&node->link, dev_call_error());
}

dev_status_t dev_node_leave(dev_node_t *node, dev_status_t status)
{
    dev_link_leave(&node->link);
    return status;
}

dev_status_t dev_node_ask(dev_node_t *node, dev_message_kind_t kind, const dev_writer_t *body,
                          msgpack_object *out_map, dev_error_t *err)
{
    dev_message_destroy(&node->answer);
    DEV_TRY(dev_link_request(&node->link, kind, body, &node->answer, err));
    return out_map ? dev_message_map(node->answer, &node->link.reader, out_map, err) : DEV_OK;
}

dev_status_t dev_node_ask_number(dev_node_t *node, dev_message_kind_t kind, const char *key,
                                 uint64_t value, msgpack_object *out_map, dev_error_t *err)
{
    char bytes[32];
    dev_writer_t body;
    dev_writer_init(&body, bytes, sizeof bytes);
    msgpack_pack_map(&body.packer, 1);
    dev_writer_key_integer(&body, key, value);
    return dev_node_ask(node, kind, &body, out_map, err);
}

msgpack_zone *dev_node_keep(dev_node_t *node, dev_kept_t kind)
{
    msgpack_zone_free(node->kept[kind]);
    return node->kept[kind] = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
}

dev_status_t dev_node_ping(dev_node_t *node)
{
    DEV_TRY(dev_node_enter(node));
    return dev_node_leave(node, dev_node_ask(node, DEV_MSG_PING, NULL, NULL, dev_call_error()));
}

static dev_status_t query(dev_node_t *node, dev_error_t *err)
{
    msgpack_object map;
    DEV_TRY(dev_node_ask(node, DEV_MSG_INFO, NULL, &map, err));
    forget_info(node);
    dev_map_string(&map, "version", node->version, sizeof node->version);
    node->info.shared_memory = !node->no_shared_memory && dev_shared_offered(&node->link);
    node->info.sessions = dev_map_unsigned(&map, "sessions");
    dev_map_string(&map, "user", node->user, sizeof node->user);
    node->info.admin = dev_map_unsigned(&map, "admin");

    const msgpack_object *list = dev_map_find(&map, "devices", MSGPACK_OBJECT_ARRAY);
    size_t count = list ? list->via.array.size : 0;
    node->devices = calloc(count + 1, sizeof *node->devices);
    if (!node->devices)
        return dev_out_of_memory(err);
    node->info.devices = (const dev_device_info_t *const *)node->devices;
    for (size_t i = 0; i < count; i++, node->info.device_count++)
        if (!(node->devices[i] = dev_device_info_unpack(&list->via.array.ptr[i])))
            return dev_out_of_memory(err);
    return DEV_OK;
}

dev_status_t dev_node_info(dev_node_t *node, const dev_node_info_t **out_info)
{
    DEV_TRY(dev_call_require(out_info));
    DEV_TRY(dev_node_enter(node));
    dev_status_t status = query(node, dev_call_error());
    if (status == DEV_OK)
        *out_info = &node->info;
    return dev_node_leave(node, status);
}

dev_status_t dev_node_end_session(dev_node_t *node, uint64_t id)
{
    DEV_TRY(dev_node_enter(node));
    return dev_node_leave(
        node, dev_node_ask_number(node, DEV_MSG_END_SESSION, "id", id, NULL, dev_call_error()));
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
    DEV_TRY(dev_node_enter(node));
    return dev_node_leave(node, dev_node_ask(node, DEV_MSG_DROP_MODULE, &body, NULL, err));
}
