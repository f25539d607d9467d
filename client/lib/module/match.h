/* Pairs a state's entries with those of the module that is to get their values. */
#ifndef DEV_CLIENT_MODULE_MATCH_H
#define DEV_CLIENT_MODULE_MATCH_H

#include "client/lib/module/module.h"

/* Fills `out_sources`, which starts as NULLs, with the source of each of the module's entries that
 * is not tied and that the state has under any of its names. Otherwise it fails the thread's call
 * with a list of every entry that does not fit. Floats also fit entries of type `quantize`. */
dev_status_t dev_match_state(const dev_remote_t *remote, const dev_state_t *state, bool strict,
                             dev_dtype_t quantize, const dev_state_entry_t **out_sources);

#endif
