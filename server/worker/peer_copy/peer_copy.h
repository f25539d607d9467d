/* The part of the worker that serves the commands of proto/wire/peer_copy_commands.h. */
#ifndef DEV_SERVER_WORKER_PEER_COPY_PEER_COPY_H
#define DEV_SERVER_WORKER_PEER_COPY_PEER_COPY_H

#include "server/worker/exec/part.h"

extern const part_t peer_copy_part;

#endif
