#include "proto/wire/graph_commands.h"

#include <endian.h>
#include <string.h>

const dev_signature_t dev_graph_signatures[DEV_MODULE_CODES - DEV_GRAPH_CODES] = {
    [DEV_CMD_GRAPH_BEGIN - DEV_GRAPH_CODES] = {"graph_begin", 0, "", DEV_CARRIES_NOTHING},
    [DEV_CMD_GRAPH_END - DEV_GRAPH_CODES] = {"graph_end", 0, "a", DEV_CARRIES_DATA},
    [DEV_CMD_GRAPH_RUN - DEV_GRAPH_CODES] = {"graph_run", 0, "", DEV_CARRIES_DATA},
    [DEV_CMD_GRAPH_FREE - DEV_GRAPH_CODES] = {"graph_free", 0, "", DEV_CARRIES_NOTHING},
    [DEV_CMD_GRAPH_DROP - DEV_GRAPH_CODES] = {"graph_drop", 0, "", DEV_CARRIES_NOTHING},
};

void dev_handle_list_put(char *list, size_t index, uint32_t handle)
{
    handle = htole32(handle);
    memcpy(list + index * sizeof handle, &handle, sizeof handle);
}

uint32_t dev_handle_list_get(const char *list, size_t index)
{
    uint32_t handle;
    memcpy(&handle, list + index * sizeof handle, sizeof handle);
    return le32toh(handle);
}
