/* transformers does not save a language model's output layer, its head, if that is tied to the
 * token embeddings. Only config.json says so. */
#ifndef DEV_CLIENT_CHECKPOINT_TIED_HEAD_H
#define DEV_CLIENT_CHECKPOINT_TIED_HEAD_H

#include "client/lib/checkpoint/config.h"
#include "client/lib/checkpoint/state.h"

/* The token embeddings, if they have one of the usual names; else NULL. */
const dev_state_entry_t *dev_tied_head_embeddings(const dev_state_t *state);

/* Adds that tie, if `config` implies it and the state has no head of its own. */
dev_status_t dev_tied_head_add(const json_t *config, dev_state_t *state, dev_error_t *err);

#endif
