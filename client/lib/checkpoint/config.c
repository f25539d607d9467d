#include "client/lib/checkpoint/config.h"

#include "client/lib/checkpoint/json.h"

#include <errno.h>

dev_status_t dev_config_load(const char *folder, json_t **out_config, dev_error_t *err)
{
    dev_file_path_t path = dev_file_path_join(folder, "config.json");
    struct stat link;
    *out_config = NULL;
    if (lstat(path.text, &link) != 0 && errno == ENOENT)
        return DEV_OK;
    dev_files_t files = {0};
    const dev_file_t *file;
    dev_status_t status = dev_files_open(&files, path.text, &file, err);
    if (status == DEV_OK && dev_json_file_load(file, out_config, err) != DEV_OK)
        status = dev_file_damaged(file, err);
    dev_files_close(&files);
    return status;
}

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
