/* The part of the worker that serves the commands of proto/wire/module_commands.h. */
#ifndef DEV_SERVER_WORKER_MODULES_MODULES_H
#define DEV_SERVER_WORKER_MODULES_MODULES_H

#include "server/worker/exec/part.h"
#include "server/worker/modules/handles.h"

extern const part_t modules_part;

module_handles_t *modules_of(const session_t *session);

#endif
