/* Reads the values of a quantization_config into a description. A key that is missing or null says
 * nothing, and gives NULL, "" or 0. So does a value of the wrong kind, which is also a failure. */
#ifndef DEV_CLIENT_CHECKPOINT_QUANTIZED_CONFIG_READER_H
#define DEV_CLIENT_CHECKPOINT_QUANTIZED_CONFIG_READER_H

#include "client/lib/checkpoint/quantized/description.h"

typedef struct {
    dev_description_t *description;
    const char *source; /* the file, for messages */
    dev_error_t *err;   /* it keeps the first failure, so that reading can simply go on */
} dev_config_reader_t;

void dev_config_refuse_scheme(dev_config_reader_t *reader, const char *scheme);
void dev_config_refuse_value(dev_config_reader_t *reader, const char *key, const json_t *value,
                             const char *wanted);

/* Of any kind. */
json_t *dev_config_get(const json_t *object, const char *key);

json_t *dev_config_object(dev_config_reader_t *reader, const json_t *object, const char *key);
const char *dev_config_text(dev_config_reader_t *reader, const json_t *object, const char *key);
int64_t dev_config_bits(dev_config_reader_t *reader, const json_t *object, const char *key);
int64_t dev_config_group(dev_config_reader_t *reader, const json_t *object, const char *key);
dev_claim_t dev_config_claim(dev_config_reader_t *reader, const json_t *object, const char *key);

/* Sets the block and the group from [128, 128], or from "128x128" as older configs have it. */
void dev_config_block(dev_config_reader_t *reader, const json_t *object, const char *key,
                      dev_settings_t *settings);

/* Adds a list of targets, or one. After a failure `targets` may be NULL. */
void dev_config_targets(dev_config_reader_t *reader, const json_t *object, const char *key,
                        dev_targets_t *targets);
void dev_config_add_target(dev_config_reader_t *reader, dev_targets_t *targets, const char *target);

/* Gives the new rule's targets, or NULL after a failure. */
dev_targets_t *dev_config_add_rule(dev_config_reader_t *reader, const dev_settings_t *settings);

/* A printable copy that lasts as long as the description. */
const char *dev_config_keep(dev_config_reader_t *reader, dev_text_t text);

/* Whether `word`, in any case, is one of those, which have spaces between. */
bool dev_word_among(const char *word, const char *words);

#endif
