/* jansson refuses some of what Python writes. Each such value is overwritten with one of the same
 * length before parsing, so that an error still gives the right line. */
#include "client/lib/checkpoint/config.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_VALUES      3000000                   /* jansson takes up to 250 bytes for each */
#define ESCAPE_BYTES    6                         /* \uXXXX */
#define WORD_CHARACTERS "+-.0123456789EINaefinty" /* of numbers, NaN and Infinity */

/* The UTF-16 code unit of a \uXXXX at `at`, or -1. */
static long escaped_unit(const char *at)
{
    char digits[5] = "";
    if (at[0] != '\\' || at[1] != 'u')
        return -1;
    memcpy(digits, at + 2, strnlen(at + 2, 4));
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

/* Takes the start of a string's contents, and gives what follows the string. */
static char *rewrite_string(char *at)
{
    static const char replacement[ESCAPE_BYTES] = {'\\', 'u', 'F', 'F', 'F', 'D'};
    while (*(at += strcspn(at, "\"\\")) == '\\' && at[1]) {
        long unit = escaped_unit(at);
        if ((unit & ~0x3FF) == 0xD800 && (escaped_unit(at + ESCAPE_BYTES) & ~0x3FF) == 0xDC00)
            at += ESCAPE_BYTES;
        else if (unit == 0 || (unit & ~0x7FF) == 0xD800)
            memcpy(at, replacement, sizeof replacement);
        at += 2;
    }
    return at + (*at != '\0');
}

static bool is_out_of_range(const char *word, size_t size)
{
    static const char *const constants[] = {"NaN", "Infinity", "-Infinity"};
    for (size_t i = 0; i < DEV_COUNT(constants); i++)
        if (size == strlen(constants[i]) && memcmp(word, constants[i], size) == 0)
            return true;
    json_error_t error;
    json_t *number = json_loadb(word, size, JSON_DECODE_ANY, &error);
    bool overflows = !number && json_error_code(&error) == json_error_numeric_overflow &&
                     (size_t)error.position == size;
    json_decref(number);
    return overflows;
}

static dev_status_t rewrite(char *at, dev_error_t *err)
{
    for (size_t values = 0; *at;) {
        size_t size = strspn(at, WORD_CHARACTERS);
        if (size > 0 && is_out_of_range(at, size)) {
            memset(at, ' ', size);
            at[1] = '0'; /* with a space on each side, so that it joins no other word */
        }
        values += size > 0 || *at == ',' || *at == '[' || *at == '{';
        if (values > MAX_VALUES)
            return dev_fail(err, DEV_ERR_FORMAT, "it has more JSON values than the limit of %d",
                            MAX_VALUES);
        at = *at == '"' ? rewrite_string(at + 1) : at + DEV_MAX(size, 1);
    }
    return DEV_OK;
}

static dev_status_t parse(char *text, size_t size, json_t **out_object, dev_error_t *err)
{
    const char *json = text;
    DEV_TRY(dev_text_read_utf8(&json, &size, err));
    DEV_TRY(rewrite(text, err));
    json_error_t error;
    json_t *root = json_loadb(json, size, JSON_DECODE_ANY, &error);
    if (!root)
        return dev_fail(
            err, DEV_ERR_FORMAT, "its JSON %s in line %d (%s)",
            json_error_code(&error) == json_error_premature_end_of_input ? "ends" : "is not valid",
            error.line, error.text);
    if (!json_is_object(root)) {
        json_decref(root);
        return dev_fail(err, DEV_ERR_FORMAT, "its JSON is not an object");
    }
    *out_object = root;
    return DEV_OK;
}

dev_status_t dev_json_file_load(const dev_file_t *file, json_t **out_object, dev_error_t *err)
{
    size_t size = (size_t)file->opened.st_size;
    if (size > DEV_MAX_JSON_BYTES)
        return dev_fail(err, DEV_ERR_FORMAT, "it has %zu bytes of JSON, and the limit is %d", size,
                        DEV_MAX_JSON_BYTES);
    char *text = calloc(size + 1, 1);
    if (!text)
        return dev_out_of_memory(err);
    dev_status_t status = dev_file_read(file, 0, text, size, err);
    if (status == DEV_OK)
        status = parse(text, size, out_object, err);
    free(text);
    return status;
}

dev_status_t dev_json_load_beside(const char *folder, const char *name, json_t **out_object,
                                  dev_error_t *err)
{
    dev_file_path_t path = dev_file_path_join(folder, name);
    struct stat link;
    *out_object = NULL;
    if (lstat(path.text, &link) != 0 && errno == ENOENT)
        return DEV_OK;
    dev_files_t files = {0};
    const dev_file_t *file;
    dev_status_t status = dev_files_open(&files, path.text, &file, err);
    if (status == DEV_OK && dev_json_file_load(file, out_object, err) != DEV_OK)
        status = dev_file_damaged(file, err);
    dev_files_close(&files);
    return status;
}

/* ---- config.json ---- */

const json_t *dev_config_text_model(const json_t *config)
{
    static const char *const keys[] = {"text_config", "llm_config", "language_config", "decoder"};
    const json_t *thinker = json_object_get(config, "thinker_config");
    for (size_t i = 0; i < DEV_COUNT(keys); i++) {
        const json_t *nested = json_object_get(thinker ? thinker : config, keys[i]);
        if (json_is_object(nested))
            return nested;
    }
    return config;
}

const char *dev_config_string(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
