/* A model's config.json. Every call here takes NULL for a model that has none. */
#ifndef DEV_CLIENT_CHECKPOINT_CONFIG_H
#define DEV_CLIENT_CHECKPOINT_CONFIG_H

#include "proto/base/error.h"

#include <jansson.h>

/* Gives NULL if the folder has no such file, and fails if it has one that cannot be read or parsed.
 * The caller releases *out_config. */
dev_status_t dev_config_load(const char *folder, json_t **out_config, dev_error_t *err);

/* The language model's settings: nested in a multimodal model's config, and else the config. */
const json_t *dev_config_text_model(const json_t *config);

/* "" if the key is missing, or its value is not a string. */
const char *dev_config_string(const json_t *object, const char *key);

#endif
