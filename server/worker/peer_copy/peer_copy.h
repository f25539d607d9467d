/* The part of the worker that serves the commands of copies between devices. */
#ifndef DEV_SERVER_WORKER_PEER_COPY_PEER_COPY_H
#define DEV_SERVER_WORKER_PEER_COPY_PEER_COPY_H

#include "server/worker/exec/command_group.h"

extern const command_group_t peer_copy_group;

#endif
