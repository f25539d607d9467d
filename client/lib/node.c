/* Questions about a node, which the daemon's front answers itself. */
#include "client/lib/node.h"

#include <stdlib.h>
#include <string.h>

#include "client/lib/diagnosis.h"
#include "client/lib/shared.h"
#include "proto/info.h"

#define MAX_KERNELS 65536 /* in a list */

struct dev_node {
    dev_link_t link;
    bool no_shared_memory;
    dev_node_info_t info;
    char version[64], user[64];
    dev_device_info_t **devices;
    dev_kernel_info_t **kernels; /* ends with NULL */
    size_t kernel_count;
    dev_message_t *answer; /* the latest */
    msgpack_zone *kept[DEV_KEPT_COUNT];
};

static void forget_info(dev_node_t *node)
{
    for (size_t i = 0; i < node->info.device_count; i++)
        free(node->devices[i]);
    free(node->devices);
    node->devices = NULL;
    node->info = (dev_node_info_t){.version = node->version, .user = node->user};
}

static void forget_kernels(dev_node_t *node)
{
    while (node->kernel_count)
        free(node->kernels[--node->kernel_count]);
    free(node->kernels);
    node->kernels = NULL;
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
        forget_kernels(*node);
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
    dev_object_string(dev_map_find(&map, "version", MSGPACK_OBJECT_STR), node->version,
                      sizeof node->version);
    node->info.shared_memory = !node->no_shared_memory && dev_shared_offered(&node->link);
    node->info.sessions = dev_map_unsigned(&map, "sessions");
    dev_object_string(dev_map_find(&map, "user", MSGPACK_OBJECT_STR), node->user,
                      sizeof node->user);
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

dev_status_t dev_node_query(dev_node_t *node, const dev_node_info_t **out_info)
{
    DEV_TRY(dev_call_require(out_info));
    DEV_TRY(dev_node_enter(node));
    dev_status_t status = query(node, dev_call_error());
    if (status == DEV_OK)
        *out_info = &node->info;
    return dev_node_leave(node, status);
}

static dev_status_t diagnose(dev_node_t *node, const dev_diagnosis_t **out_diagnosis,
                             dev_error_t *err)
{
    /* The last quarter of the time is for the answer's journey. */
    char bytes[32];
    dev_writer_t body;
    dev_writer_init(&body, bytes, sizeof bytes);
    msgpack_pack_map(&body.packer, 1);
    dev_writer_key_integer(&body, "wait_ms", node->link.timeout_ms - node->link.timeout_ms / 4);
    msgpack_object map;
    DEV_TRY(dev_node_ask(node, DEV_MSG_DIAGNOSE, &body, &map, err));
    msgpack_zone *zone = dev_node_keep(node, DEV_KEPT_DIAGNOSIS);
    const dev_diagnosis_t *diagnosis = zone ? dev_diagnosis_unpack(&map, zone) : NULL;
    if (!diagnosis)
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

static dev_status_t take_kernels(dev_node_t *node, const dev_writer_t *request, bool *out_more,
                                 dev_error_t *err)
{
    msgpack_object map;
    DEV_TRY(dev_node_ask(node, DEV_MSG_KERNELS, request, &map, err));
    const msgpack_object *page = dev_map_find(&map, "kernels", MSGPACK_OBJECT_ARRAY);
    size_t size = page ? page->via.array.size : 0;
    if (node->kernel_count + size > MAX_KERNELS)
        return dev_fail(err, DEV_ERR_LIMIT, "the node lists more than %d kernels", MAX_KERNELS);
    dev_kernel_info_t **grown =
        realloc(node->kernels, (node->kernel_count + size + 1) * sizeof *grown);
    if (!grown)
        return dev_out_of_memory(err);
    node->kernels = grown;
    for (size_t i = 0; i < size; i++, node->kernel_count++)
        if (!(grown[node->kernel_count] = dev_kernel_info_unpack(&page->via.array.ptr[i])))
            return dev_out_of_memory(err);
    grown[node->kernel_count] = NULL;
    *out_more = size && node->kernel_count < dev_map_unsigned(&map, "count");
    return DEV_OK;
}

static dev_status_t list_kernels(dev_node_t *node, const char *device, dev_error_t *err)
{
    forget_kernels(node);
    for (bool more = true; more;) {
        char bytes[sizeof(dev_text_t) + 64];
        dev_writer_t body;
        dev_writer_init(&body, bytes, sizeof bytes);
        msgpack_pack_map(&body.packer, device ? 2 : 1);
        dev_writer_key_integer(&body, "first", node->kernel_count);
        if (device)
            dev_writer_key_string(&body, "device", dev_text_printable(device, strlen(device)).text);
        DEV_TRY(take_kernels(node, &body, &more, err));
    }
    return DEV_OK;
}

dev_status_t dev_node_kernels(dev_node_t *node, const char *device,
                              const dev_kernel_info_t *const **out_kernels)
{
    DEV_TRY(dev_call_require(out_kernels));
    DEV_TRY(dev_node_enter(node));
    dev_status_t status = list_kernels(node, device, dev_call_error());
    if (status == DEV_OK)
        *out_kernels = (const dev_kernel_info_t *const *)node->kernels;
    return dev_node_leave(node, status);
}
