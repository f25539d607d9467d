/* Recognises a checkpoint that another tool has quantised. Its weights are packed, and its float
 * matrices are mostly their scales and offsets, so quantising it again would only do damage. */
#ifndef DEV_CLIENT_CHECKPOINT_SCHEME_H
#define DEV_CLIENT_CHECKPOINT_SCHEME_H

#include "client/lib/checkpoint/config.h"
#include "client/lib/checkpoint/state.h"

/* The scheme that the config or another file of the folder names, with that file; or "". */
dev_text_t dev_scheme_described(const char *folder, const json_t *config);

/* Fails, naming the scheme, if the state's folder described one or its tensors show one. */
dev_status_t dev_scheme_refuse(const dev_state_t *state, dev_error_t *err);

#endif
