#include "client/devctl/cli/option.h"

#include <ctype.h>
#include <devclient.h>
#include <string.h>
#include <strings.h>

#include "client/devctl/cli/output/text.h"
#include "proto/base/units.h"

#define MAX_CHOICES 32

const ctl_option_t *ctl_option_find(const ctl_option_t *table, const char *name)
{
    for (const ctl_option_t *option = table; option && option->name; option++)
        if (strcmp(name, option->name) == 0 || (option->alias && strcmp(name, option->alias) == 0))
            return option;
    return NULL;
}

static bool takes_int8_for_qint8(const ctl_option_t *option)
{
    return option->dtypes & DEV_TYPE(DEV_QINT8) && !(option->dtypes & DEV_TYPE(DEV_INT8));
}

dev_text_t ctl_option_choices(const ctl_option_t *option)
{
    const char *names[MAX_CHOICES];
    size_t count = 0;
    for (; option->choices && option->choices[count] && count < MAX_CHOICES; count++)
        names[count] = option->choices[count];
    for (dev_dtype_t dtype = 1; dtype < DEV_DTYPE_END && count < MAX_CHOICES; dtype++)
        if (option->dtypes & DEV_TYPE(dtype) || (dtype == DEV_INT8 && takes_int8_for_qint8(option)))
            names[count++] = dev_dtype_name(dtype);
    return ctl_text_list(names, count);
}

static dev_status_t refuse_choice(const ctl_option_t *option, const char *value, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_INVALID, "%s is %s, but must be %s%s", option->name,
                    ctl_text_quoted(value).text, ctl_option_choices(option).text,
                    option->dtypes & DEV_FAMILY_TYPES ? "; or " CTL_OTHER_TYPES : "");
}

static dev_status_t set_choice(const ctl_option_t *option, const char *value, dev_error_t *err)
{
    for (int at = 0; option->choices[at]; at++)
        if (strcasecmp(value, option->choices[at]) == 0) {
            *option->choice = at;
            return DEV_OK;
        }
    return refuse_choice(option, value, err);
}

static dev_status_t set_dtype(const ctl_option_t *option, const char *value, dev_error_t *err)
{
    dev_text_t name = ctl_text("%s", value);
    for (char *at = name.text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    dev_dtype_t dtype = dev_dtype_from_name(name.text);
    if (option->dtypes & DEV_TYPE(DEV_QINT8) && !(dtype && option->dtypes & DEV_TYPE(dtype)))
        dtype = dev_weight_dtype_from_name(name.text);
    if (!dtype || !(option->dtypes & DEV_TYPE(dtype)))
        return refuse_choice(option, value, err);
    *option->dtype = dtype;
    return DEV_OK;
}

static dev_status_t set_text(const ctl_option_t *option, const char *value, dev_error_t *err)
{
    if (!*value)
        return dev_fail(err, DEV_ERR_INVALID, "%s is empty", option->name);
    if (option->texts) {
        if (option->texts->count == CTL_MAX_TEXTS)
            return dev_fail(err, DEV_ERR_INVALID, "%s is given more than %d times", option->name,
                            CTL_MAX_TEXTS);
        option->texts->texts[option->texts->count++] = value;
        return DEV_OK;
    }
    if (*option->text)
        return dev_fail(err, DEV_ERR_INVALID, "%s is given twice, as %s and %s, but takes one %s",
                        option->name, ctl_text_quoted(*option->text).text,
                        ctl_text_quoted(value).text, option->value);
    *option->text = value;
    return DEV_OK;
}

dev_status_t ctl_option_set(const ctl_option_t *option, const char *value, dev_error_t *err)
{
    if (option->flag) {
        if (value)
            return dev_fail(err, DEV_ERR_INVALID, "%s takes no value", option->name);
        *option->flag = true;
        return DEV_OK;
    }
    if (!value)
        return dev_fail(err, DEV_ERR_INVALID, "%s needs a value: %s %s", option->name, option->name,
                        option->value);
    if (option->text || option->texts)
        return set_text(option, value, err);
    if (option->integer)
        return dev_parse_integer(option->name, value, option->least, option->most, option->integer,
                                 err);
    if (option->duration_ns)
        return dev_parse_seconds(option->name, value, option->duration_ns, err);
    if (option->bytes) {
        uint64_t bytes;
        DEV_TRY(dev_parse_size(option->name, value, &bytes, err));
        *option->bytes = (int64_t)bytes;
        return DEV_OK;
    }
    return (option->dtype ? set_dtype : set_choice)(option, value, err);
}
