/* What a load did with a checkpoint's float matrices. */
#ifndef DEVCTL_COMMANDS_MODULE_CONVERSIONS_H
#define DEVCTL_COMMANDS_MODULE_CONVERSIONS_H

#include "client/devctl/cli/command.h"

/* An array, which the caller releases, with an object for each set of matrices that fared alike and
 * whose names differ only in their numbers. `module` was just loaded from `state`. */
dev_status_t ctl_conversions_list(dev_session_t *session, dev_module_t module,
                                  const dev_state_t *state, json_t **out_rows, dev_error_t *err);

void ctl_conversions_print(const json_t *rows);

#endif
