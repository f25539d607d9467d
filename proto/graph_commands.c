#include "proto/graph_commands.h"

const dev_signature_t dev_graph_signatures[DEV_MODULE_CODES - DEV_GRAPH_CODES] = {
    [DEV_CMD_GRAPH_BEGIN - DEV_GRAPH_CODES] = {"graph_begin", 0, "", DEV_CARRIES_NOTHING},
    [DEV_CMD_GRAPH_END - DEV_GRAPH_CODES] = {"graph_end", 0, "", DEV_CARRIES_DATA},
    [DEV_CMD_GRAPH_RUN - DEV_GRAPH_CODES] = {"graph_run", 0, "", DEV_CARRIES_DATA},
    [DEV_CMD_GRAPH_FREE - DEV_GRAPH_CODES] = {"graph_free", 0, "", DEV_CARRIES_NOTHING},
};
