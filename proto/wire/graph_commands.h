/* The commands that record and replay graphs. Graphs have handles of their own, apart from the
 * tensors'. The data is a list of tensors' handles. */
#ifndef DEV_PROTO_WIRE_GRAPH_COMMANDS_H
#define DEV_PROTO_WIRE_GRAPH_COMMANDS_H

#include "proto/wire/command.h"

enum {
    DEV_CMD_GRAPH_BEGIN = DEV_GRAPH_CODES,
    /*                     target  parameters  data */
    DEV_CMD_GRAPH_END,  /* new     id          the parameters */
    DEV_CMD_GRAPH_RUN,  /* graph               the arguments */
    DEV_CMD_GRAPH_FREE, /* graph */
    DEV_CMD_GRAPH_DROP, /* ends a recording, and makes no graph */
};

#define DEV_MAX_GRAPHS 65535 /* also the highest handle */

/* In the list, each handle is little-endian. */
#define DEV_LISTED_HANDLE_BYTES 4
void dev_handle_list_put(char *list, size_t index, uint32_t handle);
uint32_t dev_handle_list_get(const char *list, size_t index);

#endif
