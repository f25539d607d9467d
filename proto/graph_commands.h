/* The commands that record and replay graphs. A graph has a handle of its own kind. */
#ifndef DEV_PROTO_GRAPH_COMMANDS_H
#define DEV_PROTO_GRAPH_COMMANDS_H

#include "proto/command.h"

enum {
    /*                                        target  data */
    DEV_CMD_GRAPH_BEGIN = DEV_GRAPH_CODES,
    DEV_CMD_GRAPH_END,  /* new     the parameters */
    DEV_CMD_GRAPH_RUN,  /* graph   the arguments */
    DEV_CMD_GRAPH_FREE, /* graph */
};

#endif
