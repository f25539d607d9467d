/* The part of the worker that serves the commands of modules. */
#ifndef DEV_SERVER_WORKER_MODULES_MODULES_H
#define DEV_SERVER_WORKER_MODULES_MODULES_H

#include "server/worker/exec/command_group.h"
#include "server/worker/modules/module.h"

extern const command_group_t modules_group;

/* The module behind one of a session's handles, without a reference. */
dev_status_t modules_find(const session_t *session, uint64_t handle, module_t **out_module,
                          dev_error_t *err);

/* Takes a reference of its own. `version` is that of the name that was attached, or else 0. */
dev_status_t modules_bind(session_t *session, uint64_t handle, module_t *module, uint64_t version,
                          dev_error_t *err);

#endif
