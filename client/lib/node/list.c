#include "client/lib/node/list.h"

#include <stdlib.h>

#define MAX_LISTED 65536

dev_status_t dev_node_list_take_page(dev_node_list_t *list, const msgpack_object *answer,
                                     dev_error_t *err)
{
    const msgpack_object *page = dev_map_find(answer, list->key, MSGPACK_OBJECT_ARRAY);
    size_t size = page ? page->via.array.size : 0;
    if (list->count + size > MAX_LISTED)
        return dev_fail(err, DEV_ERR_LIMIT, "the node lists more than %d %s", MAX_LISTED,
                        list->key);
    void **grown =
        list->zone ? realloc(list->entries, (list->count + size + 1) * sizeof *grown) : NULL;
    if (!grown)
        return dev_out_of_memory(err);
    list->entries = grown;
    for (size_t i = 0; i < size; i++) {
        void *entry = list->unpack(&page->via.array.ptr[i]);
        if (!entry || !msgpack_zone_push_finalizer(list->zone, free, entry)) {
            free(entry);
            return dev_out_of_memory(err);
        }
        grown[list->count++] = entry;
    }
    grown[list->count] = NULL;
    return DEV_OK;
}

dev_status_t dev_node_list_finish(dev_node_list_t *list, dev_status_t status, dev_error_t *err)
{
    if (status == DEV_OK && !msgpack_zone_push_finalizer(list->zone, free, list->entries))
        status = dev_out_of_memory(err);
    if (status != DEV_OK)
        free(list->entries);
    return status;
}
