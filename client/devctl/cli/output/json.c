#include "client/devctl/cli/output/json.h"

#include <stdlib.h>
#include <string.h>

#include "proto/base/error.h"

json_t *ctl_json_text(const char *text)
{
    json_t *value = json_string(text);
    char *copy = value ? NULL : strdup(text);
    if (copy) {
        dev_text_sanitize(copy);
        value = json_string(copy);
        free(copy);
    }
    return value;
}

json_t *ctl_json_names(const char *names)
{
    char *copy = strdup(names), *rest = copy;
    json_t *list = copy ? json_array() : NULL;
    while (list && rest && *rest) {
        if (json_array_append_new(list, ctl_json_text(strsep(&rest, ","))) != 0) {
            json_decref(list);
            list = NULL;
        }
    }
    free(copy);
    return list;
}

json_t *ctl_json_merge(json_t *object, json_t *more)
{
    if (json_object_update(object, more) != 0) {
        json_decref(object);
        object = NULL;
    }
    json_decref(more);
    return object;
}

char *ctl_json_dump(const json_t *value, size_t flags)
{
    char *raw = json_dumps(value, flags | JSON_PRESERVE_ORDER);
    char *text = raw ? dev_text_escape_json(raw) : NULL;
    free(raw);
    return text;
}
