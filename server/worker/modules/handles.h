/* A session's handles to modules. Each counts as one of its handles against the quotas. */
#ifndef DEV_SERVER_WORKER_MODULES_HANDLES_H
#define DEV_SERVER_WORKER_MODULES_HANDLES_H

#include "server/store/client/client.h"
#include "server/worker/memory/handle_table.h"
#include "server/worker/modules/module.h"

/* Zeroed but for the first three fields, it is empty. */
typedef struct {
    account_t *account;
    const user_t *user;
    store_client_t *store; /* which is told what the session has attached */

    table_t table;
    LIST_HEAD(, binding) attached; /* the bindings that have a version */
} module_handles_t;

/* Gives no reference. */
dev_status_t module_handles_find(const module_handles_t *handles, uint64_t handle,
                                 module_t **out_module, dev_error_t *err);

/* Takes a reference of its own. `version` is that of the name that was attached, or else 0. */
dev_status_t module_handles_bind(module_handles_t *handles, uint64_t handle, module_t *module,
                                 uint64_t version, dev_error_t *err);

/* Accepts a handle that is not in use. */
void module_handles_unbind(module_handles_t *handles, uint64_t handle);
void module_handles_destroy(module_handles_t *handles);

#endif
