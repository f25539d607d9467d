/* The part of the worker that serves the commands of proto/wire/module_commands.h. */
#ifndef DEV_SERVER_WORKER_MODULES_MODULES_H
#define DEV_SERVER_WORKER_MODULES_MODULES_H

#include "server/worker/exec/command_group.h"
#include "server/worker/modules/handles.h"

extern const command_group_t modules_group;

module_handles_t *modules_of(const session_t *session);

#endif
