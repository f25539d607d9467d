#include "client/lib/checkpoint/quantized/config_reader.h"

#include "client/lib/checkpoint/config.h"
#include "proto/base/array.h"

#include <stdlib.h>
#include <string.h>

dev_status_t dev_refuse_scheme(const char *scheme, const char *source, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_FORMAT,
                    "it is quantised with %s, as %s shows, and devd lacks that scheme: load the "
                    "model's float checkpoint, which can be quantised as it loads, or one in AWQ, "
                    "GPTQ, W8A8, FP8 or MXFP4",
                    dev_text_shown(scheme).text, source);
}

static bool has_failed(const dev_config_reader_t *reader)
{
    return reader->err->status != DEV_OK;
}

void dev_config_refuse_scheme(dev_config_reader_t *reader, const char *scheme)
{
    if (!has_failed(reader))
        dev_refuse_scheme(scheme, reader->source, reader->err);
}

void dev_config_refuse_value(dev_config_reader_t *reader, const char *key, const json_t *value,
                             const char *wanted)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY);
    if (!has_failed(reader))
        dev_error_set(reader->err, DEV_ERR_FORMAT, "%s has %.60s for %s, which should be %s",
                      reader->source, dev_text_shown(text ? text : "").text,
                      dev_text_shown(key).text, wanted);
    free(text);
}

json_t *dev_config_get(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

json_t *dev_config_object(dev_config_reader_t *reader, const json_t *object, const char *key)
{
    json_t *value = dev_config_get(object, key);
    if (!value || json_is_object(value))
        return value;
    dev_config_refuse_value(reader, key, value, "an object");
    return NULL;
}

const char *dev_config_text(dev_config_reader_t *reader, const json_t *object, const char *key)
{
    const json_t *value = dev_config_get(object, key);
    if (value && !json_is_string(value))
        dev_config_refuse_value(reader, key, value, "a string");
    return dev_config_string(object, key);
}

static int64_t size_of(dev_config_reader_t *reader, const char *key, const json_t *value,
                       bool may_be_whole)
{
    double size = json_number_value(value);
    if (!value || (size >= 1 && size <= INT32_MAX && size == (double)(int64_t)size) ||
        (may_be_whole && size == DEV_WHOLE))
        return (int64_t)size;
    dev_config_refuse_value(reader, key, value,
                            may_be_whole ? "a size or -1" : "a whole number above 0");
    return 0;
}

int64_t dev_config_bits(dev_config_reader_t *reader, const json_t *object, const char *key)
{
    return size_of(reader, key, dev_config_get(object, key), false);
}

int64_t dev_config_group(dev_config_reader_t *reader, const json_t *object, const char *key)
{
    return size_of(reader, key, dev_config_get(object, key), true);
}

dev_claim_t dev_config_claim(dev_config_reader_t *reader, const json_t *object, const char *key)
{
    const json_t *value = dev_config_get(object, key);
    if (value && !json_is_boolean(value) && !json_is_number(value))
        dev_config_refuse_value(reader, key, value, "true or false");
    if (!value)
        return DEV_UNSAID;
    return json_is_true(value) || json_number_value(value) != 0 ? DEV_YES : DEV_NO;
}

void dev_config_block(dev_config_reader_t *reader, const json_t *object, const char *key,
                      dev_settings_t *settings)
{
    const json_t *block = dev_config_get(object, key);
    if (json_array_size(block) == 2) {
        settings->block = size_of(reader, key, json_array_get(block, 0), false);
        settings->group = size_of(reader, key, json_array_get(block, 1), false);
    } else if (strcmp(dev_config_string(object, key), "128x128") == 0) {
        settings->block = settings->group = 128;
    } else if (block) {
        dev_config_refuse_value(reader, key, block, "two sizes, such as [128, 128]");
    }
}

bool dev_word_among(const char *word, const char *words)
{
    return *word && !strchr(word, ' ') &&
           strcasestr(dev_text_format(" %s ", words).text, dev_text_format(" %.100s ", word).text);
}

const char *dev_config_keep(dev_config_reader_t *reader, dev_text_t text)
{
    const char *kept = dev_arena_string(&reader->description->text, dev_text_shown(text.text).text);
    if (!kept)
        (void)dev_out_of_memory(reader->err);
    return kept;
}

void dev_config_add_target(dev_config_reader_t *reader, dev_targets_t *targets, const char *target)
{
    if (!has_failed(reader))
        dev_targets_add(targets, target, reader->err);
}

void dev_config_targets(dev_config_reader_t *reader, const json_t *object, const char *key,
                        dev_targets_t *targets)
{
    const json_t *list = dev_config_get(object, key);
    size_t count = json_is_array(list) ? json_array_size(list) : list != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *target = json_is_array(list) ? json_array_get(list, i) : list;
        if (json_is_string(target))
            dev_config_add_target(reader, targets, json_string_value(target));
        else
            dev_config_refuse_value(reader, key, list, "a list of names");
        if (has_failed(reader))
            return;
    }
}

dev_targets_t *dev_config_add_rule(dev_config_reader_t *reader, const dev_settings_t *settings)
{
    dev_description_t *description = reader->description;
    if (description->rule_count == DEV_MAX_RULES)
        dev_error_set(reader->err, DEV_ERR_FORMAT, "%s has more than %d groups of layers",
                      reader->source, DEV_MAX_RULES);
    else if (!DEV_ARRAY_RESERVE(description->rules, description->rule_capacity,
                                description->rule_count + 1))
        (void)dev_out_of_memory(reader->err);
    if (has_failed(reader))
        return NULL;
    description->rules[description->rule_count] = (dev_rule_t){.settings = *settings};
    return &description->rules[description->rule_count++].targets;
}
