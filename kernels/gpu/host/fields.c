#include "kernels/gpu/host/fields.h"

#include <inttypes.h>
#include <string.h>

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

dev_status_t dev_gpu_name_parse(const char *text, size_t size, const char *what,
                                dev_gpu_name_t *out_name, dev_error_t *err)
{
    dev_gpu_name_t name = {{0}};
    memcpy(name.text, text, DEV_MIN(size, sizeof name.text - 1));
    if (size == 0 || strspn(name.text, NAME_LETTERS) != size)
        return dev_fail(err, DEV_ERR_INVALID,
                        "%s is \"%s\", but must be 1 to %zu letters, digits and underscores", what,
                        dev_text_printable(text, size).text, sizeof name.text - 1);
    *out_name = name;
    return DEV_OK;
}

dev_status_t dev_gpu_json_list(const char *text, size_t size, const char *key, size_t most,
                               json_t **out_list, dev_error_t *err)
{
    if (dev_text_read_utf8(&text, &size, err) != DEV_OK)
        return err->status = DEV_ERR_INVALID;
    json_error_t problem;
    json_t *root = json_loadb(text, size, JSON_REJECT_DUPLICATES, &problem);
    if (!root)
        return dev_fail(err, DEV_ERR_INVALID, "line %d is not JSON: %s", problem.line,
                        dev_text_printable(problem.text, strlen(problem.text)).text);
    json_t *list = json_object_get(root, key);
    dev_status_t status = DEV_OK;
    if (!json_is_array(list))
        status = dev_fail(err, DEV_ERR_INVALID, "there is no list of \"%s\"", key);
    else if (json_array_size(list) > most)
        status = dev_fail(err, DEV_ERR_LIMIT, "%zu %s are more than the limit of %zu",
                          json_array_size(list), key, most);
    else
        *out_list = json_incref(list);
    json_decref(root);
    return status;
}

static bool is_among(const char *key, const char *const *keys)
{
    while (*keys && strcmp(*keys, key) != 0)
        keys++;
    return *keys;
}

dev_status_t dev_gpu_json_keys(json_t *object, const char *const *keys, dev_error_t *err)
{
    static const char *const filter_keys[] = {"ops",         "a", "b", "out", "transpose_a",
                                              "transpose_b", "m", "n", "k",   NULL};
    if (!json_is_object(object))
        return dev_fail(err, DEV_ERR_INVALID, "it is not an object");
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        if (!is_among(key, keys) && !is_among(key, filter_keys))
            return dev_fail(err, DEV_ERR_INVALID, "\"%s\" is not a known key",
                            dev_text_printable(key, strlen(key)).text);
    }
    return DEV_OK;
}

dev_status_t dev_gpu_json_name(const json_t *value, const char *key, dev_gpu_name_t *out_name,
                               dev_error_t *err)
{
    if (!json_is_string(value))
        return dev_fail(err, DEV_ERR_INVALID, "%s is missing, or is not a string", key);
    return dev_gpu_name_parse(json_string_value(value), json_string_length(value), key, out_name,
                              err);
}

dev_status_t dev_gpu_json_integer(const json_t *value, const char *key, dev_gpu_range_t range,
                                  int64_t *out_integer, dev_error_t *err)
{
    if (!json_is_integer(value))
        return dev_fail(err, DEV_ERR_INVALID, "%s is missing, or is not an integer", key);
    int64_t integer = json_integer_value(value);
    if (integer < range.least || integer > range.most)
        return dev_fail(err, DEV_ERR_INVALID,
                        "%s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, key, integer,
                        range.least, range.most);
    *out_integer = integer;
    return DEV_OK;
}

dev_status_t dev_gpu_json_flag(const json_t *value, const char *key, bool *flag, dev_error_t *err)
{
    if (value && !json_is_boolean(value))
        return dev_fail(err, DEV_ERR_INVALID, "%s must be true or false", key);
    if (value)
        *flag = json_is_true(value);
    return DEV_OK;
}
