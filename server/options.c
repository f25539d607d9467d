#include "server/options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/lines.h"
#include "server/settings.h"

#define FIRST_CODE  256 /* getopt's code for the first setting */
#define HELP_MARGIN 26
#define HELP_WIDTH  96

/* ---- Help ---- */

static void print_setting(FILE *file, const setting_t *setting)
{
    char text[512];
    if (setting->initial)
        snprintf(text, sizeof text, "%s (default %s)", setting->help, setting->initial);
    if (setting->heading)
        fprintf(file, "\n%s:\n", setting->heading);
    int column = fprintf(file, "  --%s%s%s", setting->name, setting->value ? " " : "",
                         setting->value ? setting->value : "");
    if (column > HELP_MARGIN)
        column = fprintf(file, "\n") - 1;
    fprintf(file, "%*s", HELP_MARGIN - column, "");
    dev_lines_print_wrapped(file, HELP_MARGIN, HELP_MARGIN, HELP_WIDTH,
                            setting->initial ? text : setting->help);
}

void options_print_help(FILE *file)
{
    fputs("Usage: devd [OPTION]...\n"
          "Serve this node's accelerators to devctl and to programs that link libdevclient.\n",
          file);
    for (size_t i = 0; i < setting_count; i++)
        print_setting(file, &settings[i]);
    fputs("\n"
          "Examples:\n"
          "  devd                                        serve your own programs on this host\n"
          "  devd --group team                           and those of the group team\n"
          "  devd --listen '*:7717' --key node.key --clients clients\n"
          "  devd --listen '*:7717' --insecure           serve a network that you trust\n"
          "  devd --listen ipc:///run/devd.sock --device cpu:0 --threads 8\n",
          file);
}

/* ---- Parsing ---- */

static dev_status_t read_command_line(int argc, char **argv, options_t *options,
                                      bool given[MAX_SETTINGS], dev_error_t *err)
{
    struct option known[MAX_SETTINGS + 1] = {{NULL, 0, NULL, 0}};
    for (size_t i = 0; i < setting_count; i++)
        known[i] =
            (struct option){settings[i].name, settings[i].value ? required_argument : no_argument,
                            NULL, FIRST_CODE + (int)i};
    opterr = 0;
    for (int at = optind, code; (code = getopt_long(argc, argv, "+:h", known, NULL)) != -1;
         at = optind) {
        if (code == '?' || code == ':')
            return dev_fail(err, DEV_ERR_INVALID, "%s %s", argv[at],
                            code == ':'            ? "needs a value"
                            : optopt >= FIRST_CODE ? "has a value, but the option takes none"
                                                   : "is not an option");
        const setting_t *setting =
            code == 'h' ? settings_find("help") : &settings[code - FIRST_CODE];
        dev_text_t label = dev_text_format("--%s", setting->name);
        /* getopt takes abbreviations, whose meaning a new option could change. */
        if (code != 'h' && strncmp(argv[at], label.text, strlen(label.text)) != 0)
            return dev_fail(err, DEV_ERR_INVALID, "%s is not an option; did you mean %s?", argv[at],
                            label.text);
        DEV_TRY(setting_apply(setting, label.text, setting->value ? optarg : "yes", options, err));
        given[setting - settings] = true;
    }
    if (optind < argc)
        return dev_fail(err, DEV_ERR_INVALID, "devd takes only options, not \"%s\"", argv[optind]);
    return DEV_OK;
}

/* Sets a folder that no setting gave from its variable, if that is set. */
static dev_status_t folder_from_variable(const char *name, const char *variable, options_t *options,
                                         dev_error_t *err)
{
    const setting_t *setting = settings_find(name);
    const char *value = getenv(variable), *folder = (char *)options + setting->offset;
    return !*folder && value && *value ? setting_apply(setting, variable, value, options, err)
                                       : DEV_OK;
}

static void default_folder(const char *parent, const char *below, char folder[PATH_MAX])
{
    if (!*folder && parent && *parent &&
        snprintf(folder, PATH_MAX, "%s/%s", parent, below) >= PATH_MAX)
        *folder = '\0';
}

static dev_status_t apply_defaults(options_t *options, const bool given[MAX_SETTINGS],
                                   dev_error_t *err)
{
    for (size_t i = 0; i < setting_count; i++)
        if (!given[i] && settings[i].initial)
            DEV_TRY(
                setting_apply(&settings[i], settings[i].name, settings[i].initial, options, err));
    DEV_TRY(folder_from_variable("state-dir", "DEVD_STATE_DIR", options, err));
    DEV_TRY(folder_from_variable("kernel-dir", "DEVD_KERNEL_DIR", options, err));
    options->state_dir_named = *options->state_dir;
    const char *state_home = getenv("XDG_STATE_HOME");
    if (state_home && *state_home == '/')
        default_folder(state_home, "devd", options->state_dir);
    default_folder(getenv("HOME"), ".local/state/devd", options->state_dir);
    default_folder(options->state_dir, "kernels", options->kernel_dir);
    return DEV_OK;
}

static dev_status_t check_together(const options_t *options, dev_error_t *err)
{
    if (*options->key && !*options->clients)
        return dev_fail(err, DEV_ERR_INVALID,
                        "--key needs --clients, the file of the public keys to admit");
    if (*options->key && options->insecure)
        return dev_fail(err, DEV_ERR_INVALID,
                        "--key admits only listed clients, and --insecure anyone: choose one");
    return DEV_OK;
}

dev_status_t options_parse(int argc, char **argv, options_t *out_options, bool *out_bad_usage,
                           dev_error_t *err)
{
    bool given[MAX_SETTINGS] = {false};
    memset(out_options, 0, sizeof *out_options);
    *out_bad_usage = true;
    DEV_TRY(read_command_line(argc, argv, out_options, given, err));
    if (out_options->help || out_options->version)
        return DEV_OK;
    *out_bad_usage = !*out_options->config;
    if (*out_options->config)
        DEV_TRY(config_read(out_options, given, err));
    DEV_TRY(apply_defaults(out_options, given, err));
    return check_together(out_options, err);
}

dev_status_t options_set_limit(limits_t *limits, const char *name, const char *text,
                               dev_error_t *err)
{
    const setting_t *setting = settings_find(name);
    if (setting && setting_is_limit(setting)) {
        void *field = (char *)limits + (setting->offset - offsetof(options_t, limits));
        return setting->parse(&(assignment_t){setting, setting->name, text, field, NULL}, err);
    }
    dev_error_set(err, DEV_ERR_INVALID, "\"%s\" is no limit; they are", dev_text_shown(name).text);
    for (size_t i = 0, listed = 0; i < setting_count; i++)
        if (setting_is_limit(&settings[i]))
            dev_error_append(err, "%s %s", listed++ ? "," : "", settings[i].name);
    return DEV_ERR_INVALID;
}
