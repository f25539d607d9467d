/* Makes one tensor of a module's entries, as a grouped matmul needs a layer's experts.
 *
 * The entries are copied into a storage of the session's. A published module then takes that in
 * place of their own, so the stack costs no memory, and later sessions find it made. */
#ifndef DEV_SERVER_WORKER_MODULES_STACKING_H
#define DEV_SERVER_WORKER_MODULES_STACKING_H

#include "server/worker/exec/commands.h"
#include "server/worker/modules/module.h"

/* Zeroed, it is closed. */
typedef struct {
    module_t *module;
    uint32_t *entries; /* none is tied */
    size_t count, copied;
    tensor_t stack;
} stacking_t;

/* `list` has the entries' numbers, as a list of handles would. Close it even after a failure. */
dev_status_t stacking_open(stacking_t *stacking, module_t *module, const char *list, size_t count,
                           account_t *account, dev_error_t *err);
void stacking_close(stacking_t *stacking);

/* One attempt, for a session with no job in flight. The last binds the command's target, which has
 * been prepared. */
dev_status_t stacking_continue(stacking_t *stacking, attempt_t *attempt);

#endif
