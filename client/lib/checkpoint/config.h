/* The JSON files of a model's folder, and what follows from its config.json. Every call that takes
 * a `config` takes NULL for a model that has none. */
#ifndef DEV_CLIENT_CHECKPOINT_CONFIG_H
#define DEV_CLIENT_CHECKPOINT_CONFIG_H

#include "client/lib/checkpoint/state.h"

#include <jansson.h>

/* Parses a file of a model's folder, as Python's json module does. It holds one object, which the
 * caller releases. Of keys that repeat, the last counts. NaN, an infinity and a number out of range
 * read as 0. In a string, a NUL and half of a surrogate pair read as U+FFFD. Messages do not name
 * the file. */
dev_status_t dev_json_file_load(const dev_file_t *file, json_t **out_object, dev_error_t *err);

/* Gives NULL if the folder has no such file, and fails if it has one that cannot be read or parsed.
 * The caller releases *out_object. */
dev_status_t dev_json_load_beside(const char *folder, const char *name, json_t **out_object,
                                  dev_error_t *err);

/* The language model's settings: nested in a multimodal model's config, and else the config. */
const json_t *dev_config_text_model(const json_t *config);

/* "" if the key is missing, or its value is not a string. */
const char *dev_config_string(const json_t *object, const char *key);

/* ---- tied_head.c ---- */

/* The token embeddings among tensors or entries, if they have one of the usual names; else NULL. */
const void *dev_tied_head_embeddings(const dev_names_t *names);

/* Ties the output layer, or head, to the token embeddings, if `config` implies it and the state has
 * no head of its own. */
dev_status_t dev_tied_head_add(const json_t *config, dev_state_t *state, dev_error_t *err);

/* ---- quantized/scheme.c ---- */

/* For a state that is to be quantised. Fails, naming the scheme, if another tool has done so: its
 * float matrices are then those that the tool chose to leave. */
dev_status_t dev_scheme_refuse(const dev_state_t *state, dev_error_t *err);

#endif
