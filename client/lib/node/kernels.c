/* The list of a node's kernels, or of a device's. */
#include <string.h>

#include "client/lib/node/list.h"
#include "proto/wire/info.h"

static void *unpack(const msgpack_object *entry)
{
    return dev_kernel_info_unpack(entry);
}

static dev_status_t fill(dev_node_t *node, const char *device, dev_node_list_t *list,
                         dev_error_t *err)
{
    for (;;) {
        size_t before = list->count;
        char bytes[sizeof(dev_text_t) + 64];
        dev_writer_t body;
        dev_writer_init(&body, bytes, sizeof bytes);
        msgpack_pack_map(&body.packer, device ? 2 : 1);
        dev_writer_key_integer(&body, "first", before);
        if (device)
            dev_writer_key_string(&body, "device", dev_text_printable(device, strlen(device)).text);
        msgpack_object map;
        DEV_TRY(dev_node_ask(node, DEV_MSG_KERNELS, &body, &map, err));
        DEV_TRY(dev_node_list_take_page(list, &map, err));
        if (list->count == before || list->count >= dev_map_unsigned(&map, "count"))
            return DEV_OK;
    }
}

dev_status_t dev_node_kernels(dev_node_t *node, const char *device,
                              const dev_kernel_info_t *const **out_kernels)
{
    dev_error_t *err = dev_call_error();
    DEV_TRY(dev_call_require(out_kernels));
    DEV_TRY(dev_node_enter(node));
    dev_node_list_t list = {
        .key = "kernels", .unpack = unpack, .zone = dev_node_keep(node, DEV_KEPT_KERNELS)};
    dev_status_t status = dev_node_list_finish(&list, fill(node, device, &list, err), err);
    if (status == DEV_OK)
        *out_kernels = (const dev_kernel_info_t *const *)list.entries;
    return dev_node_leave(node, status);
}
