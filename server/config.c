/* The configuration file: the command line's settings as INI, with or without a [devd] heading. */
#include "server/settings.h"

#include <ini.h>
#include <string.h>
#include <strings.h>

#include "proto/base/lines.h"

typedef struct {
    dev_lines_t lines;
    char *line; /* the whole of the one that inih has the start of */
    options_t *options;
    options_t overridden; /* takes the values that lose to the command line's */
    const bool *on_command_line;
    unsigned set_on_line[MAX_SETTINGS];
    dev_error_t fault;
} config_t;

/* Gives inih a line with no indent, which it would take to continue the one before. Its buffer is
 * too short for some paths, so values are taken from the whole line. */
static char *next_line(char *out_text, int capacity, void *context)
{
    config_t *config = context;
    config->line = config->fault.status == DEV_OK ? dev_lines_next(&config->lines) : NULL;
    if (!config->line)
        return NULL;
    snprintf(out_text, (size_t)capacity, "%.*s\n", capacity - 3, config->line);
    return out_text;
}

/* What follows the name, without its quotes or a comment. */
static char *value_of(char *line)
{
    char *value = dev_lines_trim(line + strcspn(line, "=:") + 1);
    char *end = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
    if (end && strchr(";#", end[1 + strspn(end + 1, " \t")])) {
        *end = '\0';
        return value + 1;
    }
    for (end = value; *end && !(strchr(";#", *end) && strchr(" \t", end[-1]));)
        end++;
    *end = '\0';
    return dev_lines_trim(value);
}

/* A relative path starts at the file's folder, wherever the daemon is started. */
static dev_status_t apply_path(const config_t *config, const setting_t *setting, const char *value,
                               options_t *options, dev_error_t *err)
{
    const char *file = config->lines.path, *slash = strrchr(file, '/');
    int folder_size = slash && *value && *value != '/' ? (int)(slash - file) + 1 : 0;
    char path[PATH_MAX];
    if (strncmp(value, "~/", 2) == 0)
        return dev_fail(err, DEV_ERR_INVALID,
                        "%s starts with ~, which only a shell expands: give the whole path",
                        setting->name);
    if (snprintf(path, sizeof path, "%.*s%s", folder_size, file, value) >= PATH_MAX)
        return dev_fail(err, DEV_ERR_LIMIT, "%s is longer than the limit of %d bytes",
                        setting->name, PATH_MAX - 1);
    return setting_apply(setting, setting->name, path, options, err);
}

static dev_status_t apply_list(const setting_t *setting, char *value, options_t *options,
                               dev_error_t *err)
{
    for (char *item; (item = strsep(&value, ","));)
        DEV_TRY(setting_apply(setting, setting->name, dev_lines_trim(item), options, err));
    return DEV_OK;
}

static dev_status_t take_setting(config_t *config, const char *section, const char *name,
                                 dev_error_t *err)
{
    if (*section && strcasecmp(section, "devd") != 0)
        return dev_fail(err, DEV_ERR_INVALID, "this is under [%s], but the only section is [devd]",
                        section);
    const setting_t *setting = settings_find(name + strspn(name, "-"));
    if (!setting)
        return dev_fail(err, DEV_ERR_INVALID, "\"%s\" is not a setting; 'devd --help' lists them",
                        name);
    if (setting->command_line_only)
        return dev_fail(err, DEV_ERR_INVALID, "%s belongs on the command line", setting->name);
    size_t index = (size_t)(setting - settings);
    if (config->set_on_line[index] && !setting->repeats)
        return dev_fail(err, DEV_ERR_INVALID, "%s is already set on line %u", setting->name,
                        config->set_on_line[index]);
    config->set_on_line[index] = config->lines.number;

    options_t *options = config->on_command_line[index] ? &config->overridden : config->options;
    char *value = value_of(config->line);
    if (setting->repeats)
        return apply_list(setting, value, options, err);
    if (setting->size == PATH_MAX)
        return apply_path(config, setting, value, options, err);
    return setting_apply(setting, setting->name, value, options, err);
}

static int on_setting(void *context, const char *section, const char *name, const char *value)
{
    config_t *config = context;
    dev_error_t err;
    if (!value)
        return false;
    if (take_setting(config, section, name, &err) == DEV_OK)
        return true;
    config->fault = err;
    return false;
}

static dev_status_t parse(config_t *config, dev_error_t *err)
{
    int first_bad = ini_parse_stream(next_line, config, on_setting, config);
    if (first_bad <= 0)
        return first_bad ? dev_out_of_memory(err) : DEV_OK;
    if (config->fault.status != DEV_OK && config->lines.number == (unsigned)first_bad)
        *err = config->fault;
    else
        dev_error_set(err, DEV_ERR_INVALID, "expected NAME = VALUE, such as \"insecure = yes\"");
    config->lines.number = (unsigned)first_bad;
    return dev_lines_blame(&config->lines, err);
}

dev_status_t config_read(options_t *options, bool given[MAX_SETTINGS], dev_error_t *err)
{
    config_t config = {.options = options, .on_command_line = given};
    DEV_TRY(dev_lines_open(&config.lines, options->config, err));
    dev_status_t status = parse(&config, err);
    dev_lines_close(&config.lines);
    for (size_t i = 0; i < setting_count; i++)
        given[i] |= config.set_on_line[i] != 0;
    return status;
}
