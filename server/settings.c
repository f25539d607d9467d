#include "server/settings.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "proto/base/units.h"
#include "proto/wire/wire.h"
#include "server/backends/backend.h"

/* ---- Kinds of value ---- */

static dev_status_t refuse(const assignment_t *to, const char *why, const char *detail,
                           dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_INVALID, "%s is \"%s\"%s%s", to->label,
                    dev_text_shown(to->text).text, why, detail);
}

/* Whether `word` is one of "a|b|c". */
static bool is_among(const char *word, const char *choices)
{
    for (size_t size; *choices; choices += size + (choices[size] == '|')) {
        size = strcspn(choices, "|");
        if (strlen(word) == size && strncasecmp(word, choices, size) == 0)
            return true;
    }
    return false;
}

static dev_status_t a_switch(const assignment_t *to, dev_error_t *err)
{
    bool on = is_among(to->text, "yes|true|on|1");
    if (!on && !is_among(to->text, "no|false|off|0"))
        return refuse(to, ", but must be ", "yes or no", err);
    *(bool *)to->field = on;
    return DEV_OK;
}

static dev_status_t a_text(const assignment_t *to, dev_error_t *err)
{
    if (!*to->text || strlen(to->text) >= to->setting->size)
        return refuse(to, ", which is ", *to->text ? "too long" : "empty", err);
    memcpy(to->field, to->text, strlen(to->text) + 1);
    return DEV_OK;
}

static dev_status_t a_choice(const assignment_t *to, dev_error_t *err)
{
    if (!is_among(to->text, to->setting->value))
        return refuse(to, ", but must be one of ", to->setting->value, err);
    DEV_TRY(a_text(to, err));
    for (char *at = to->field; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return DEV_OK;
}

static dev_status_t take_folder(const assignment_t *to, bool must_exist, dev_error_t *err)
{
    struct stat found;
    int cause = stat(to->text, &found) != 0 ? errno : S_ISDIR(found.st_mode) ? 0 : ENOTDIR;
    if (cause && (cause != ENOENT || must_exist || !*to->text))
        return refuse(to, ": ", strerror(cause), err);
    return a_text(to, err);
}

static dev_status_t a_folder(const assignment_t *to, dev_error_t *err)
{
    return take_folder(to, false, err);
}

/* A variable may be set for many nodes, of which only some have the folder. */
static dev_status_t a_present_folder(const assignment_t *to, dev_error_t *err)
{
    return take_folder(to, !isupper((unsigned char)*to->label), err);
}

static dev_status_t a_number(const assignment_t *to, dev_error_t *err)
{
    int64_t value;
    DEV_TRY(dev_parse_integer(to->label, to->text, 1, (int64_t)to->setting->most, &value, err));
    *(uint64_t *)to->field = (uint64_t)value;
    return DEV_OK;
}

static dev_status_t a_size(const assignment_t *to, dev_error_t *err)
{
    DEV_TRY(dev_parse_size(to->label, to->text, to->field, err));
    if (*(uint64_t *)to->field)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INVALID, "%s is 0: for %s, leave it out%s", to->label,
                    setting_is_limit(to->setting) ? "no limit" : "the default",
                    setting_is_limit(to->setting) ? " or say \"none\"" : "");
}

static dev_status_t a_limit(const assignment_t *to, dev_error_t *err)
{
    if (!is_among(to->text, "none|unlimited"))
        return to->setting->most ? a_number(to, err) : a_size(to, err);
    *(uint64_t *)to->field = 0;
    return DEV_OK;
}

static dev_status_t a_time(const assignment_t *to, dev_error_t *err)
{
    return dev_parse_seconds(to->label, to->text, to->field, err);
}

static dev_status_t a_listener(const assignment_t *to, dev_error_t *err)
{
    options_t *options = to->options;
    if (options->listen_count == MAX_LISTENERS)
        return dev_fail(err, DEV_ERR_LIMIT, "%s may be given %d times", to->label, MAX_LISTENERS);
    return dev_endpoint_parse(to->text, &options->listen[options->listen_count++], err);
}

static dev_status_t a_device(const assignment_t *to, dev_error_t *err)
{
    options_t *options = to->options;
    backend_choice_t checked;
    if (options->device_count == MAX_DEVICES)
        return dev_fail(err, DEV_ERR_LIMIT, "%s may be given %d times", to->label, MAX_DEVICES);
    DEV_TRY(backend_parse_name(to->text, &checked, err));
    snprintf(options->devices[options->device_count++], sizeof *options->devices, "%s", to->text);
    return DEV_OK;
}

static dev_status_t a_host_and_port(const assignment_t *to, dev_error_t *err)
{
    dev_endpoint_t checked;
    const char *colon = strrchr(to->text, ':');
    if (!colon || strchr(colon, ']') || dev_endpoint_parse(to->text, &checked, err) != DEV_OK ||
        checked.ipc)
        return refuse(to, ", but must be ", "HOST:PORT, such as 127.0.0.1:9717", err);
    return a_text(to, err);
}

/* ---- The table ---- */

#define IN(field) .offset = offsetof(options_t, field), .size = sizeof((options_t *)0)->field

/* clang-format off */
const setting_t settings[] = {
    {"listen", "ENDPOINT", a_listener, IN(listen), .heading = "Serving", .repeats = true,
     .help = "tcp://HOST:PORT, ipc://PATH, HOST or HOST:PORT; may be repeated. Port 0 picks a "
             "free port", .initial = DEV_DEFAULT_ENDPOINT},
    {"device", "NAME", a_device, IN(devices), .repeats = true,
     .help = "cpu:0, hip:1, or a kind alone for all of it; may be repeated (default: every "
             "accelerator found, else cpu:0)"},
    {"threads", "N", a_number, IN(threads), .most = 1024,
     .help = "compute threads of each CPU device (default: all that the affinity mask and the "
             "cgroup quota allow)"},
    {"state-dir", "DIR", a_folder, IN(state_dir),
     .help = "where modules and tuning results are kept (default $DEVD_STATE_DIR, else devd in "
             "$XDG_STATE_HOME or ~/.local/state)"},
    {"store-size", "SIZE", a_size, IN(store_size),
     .help = "disk space for stored modules, such as 200GiB (default: a quarter of "
             "the file system)"},
    {"kernel-dir", "DIR", a_present_folder, IN(kernel_dir),
     .help = "GPU kernel bundles to load beside the embedded ones (default $DEVD_KERNEL_DIR, else "
             "kernels in the state directory)"},

    {"key", "FILE", a_text, IN(key), .heading = "Who gets in",
     .help = "the daemon's secret key, from 'devctl keygen'. TCP is then encrypted"},
    {"clients", "FILE", a_text, IN(clients),
     .help = "who is admitted besides root and the daemon's own user, a line each: "
             "PUBLIC_KEY|unix:LOGIN [NAME [admin] [LIMIT=VALUE]...]. SIGHUP reads it again"},
    {"group", "NAME", a_text, IN(group),
     .help = "also admit this Unix group's members, on loopback without keys and on abstract "
             "sockets"},
    {"insecure", NULL, a_switch, IN(insecure),
     .help = "listen beyond loopback without keys, and make anyone who connects by TCP an admin"},
    {"allow-sent-kernels", NULL, a_switch, IN(allow_sent_kernels),
     .help = "let admins send kernel bundles, and so run any code here"},
    {"max-connections", "N", a_number, IN(max_connections), .most = 65536,
     .help = "connections at once, or fewer if 'ulimit -Hn' is low", .initial = "2048"},

    {"session-memory", "SIZE", a_limit, IN(limits.session_memory),
     .heading = "Limits of each user, which the clients file can change",
     .help = "device memory of one session, such as 2GiB", .initial = "none"},
    {"session-handles", "N", a_limit, IN(limits.session_handles), .most = UINT32_MAX,
     .help = "handles of one session", .initial = "none"},
    {"session-graphs", "N", a_limit, IN(limits.session_graphs), .most = UINT32_MAX,
     .help = "graphs of one session", .initial = "none"},
    {"user-memory", "SIZE", a_limit, IN(limits.user_memory),
     .help = "memory of a user on one device", .initial = "none"},
    {"user-handles", "N", a_limit, IN(limits.user_handles), .most = UINT32_MAX,
     .help = "handles of a user on one device", .initial = "none"},
    {"user-graphs", "N", a_limit, IN(limits.user_graphs), .most = UINT32_MAX,
     .help = "graphs of a user on one device", .initial = "none"},
    {"user-host-memory", "SIZE", a_limit, IN(limits.user_host_memory),
     .help = "the node's own memory for a user's handles, graphs and errors on one device",
     .initial = "2GiB"},
    {"user-sessions", "N", a_limit, IN(limits.user_sessions), .most = MAX_SESSIONS,
     .help = "sessions of a user", .initial = "none"},
    {"user-connections", "N", a_limit, IN(limits.user_connections), .most = 65536,
     .help = "connections of a user", .initial = "none"},
    {"user-queued", "SIZE", a_limit, IN(limits.user_queued),
     .help = "bytes that a user's sessions may queue", .initial = "none"},
    {"user-store", "SIZE", a_limit, IN(limits.user_store),
     .help = "disk space of a user's stored modules", .initial = "none"},

    {"lease", "SECONDS", a_time, IN(lease_ns), .heading = "Times",
     .help = "keep a session this long after its connection goes", .initial = "5"},
    {"drain", "SECONDS", a_time, IN(drain_ns),
     .help = "on SIGTERM, give running work this long to finish", .initial = "20"},
    {"op-timeout", "SECONDS", a_time, IN(op_timeout_ns),
     .help = "replace a worker that makes no progress for this long", .initial = "600"},
    {"probe-timeout", "SECONDS", a_time, IN(probe_timeout_ns),
     .help = "give up on a vendor's runtime that loads for longer", .initial = "60"},

    {"metrics", "HOST:PORT", a_host_and_port, IN(metrics), .heading = "Watching",
     .help = "serve Prometheus metrics and health routes over HTTP"},
    {"log-level", "debug|info|warning|error", a_choice, IN(log_level),
     .help = "the least that is logged", .initial = "info"},
    {"log-format", "text|json", a_choice, IN(log_format),
     .help = "of each line on standard error", .initial = "text"},

    {"config", "FILE", a_text, IN(config), .heading = "Running", .command_line_only = true,
     .help = "read the settings above from an INI file, as 'lease = 10'. The command line wins"},
    {"check-config", NULL, a_switch, IN(check_config), .command_line_only = true,
     .help = "check the settings, the key and the clients file, and exit"},
    {"private", NULL, a_switch, IN(private_daemon), .command_line_only = true,
     .help = "stop when standard input ends, and remove the folder of each ipc socket if it is "
             "then empty"},
    {"version", NULL, a_switch, IN(version), .command_line_only = true, .help = "print the version"},
    {"help", NULL, a_switch, IN(help), .command_line_only = true, .help = "print this"},
};
/* clang-format on */

const size_t setting_count = DEV_COUNT(settings);
_Static_assert(DEV_COUNT(settings) <= MAX_SETTINGS, "raise MAX_SETTINGS");

const setting_t *settings_find(const char *name)
{
    for (const setting_t *setting = settings; setting < settings + setting_count; setting++) {
        const char *own = setting->name, *given = name;
        while (*own && *own == (*given == '_' ? '-' : tolower((unsigned char)*given)))
            own++, given++;
        if (!*own && !*given)
            return setting;
    }
    return NULL;
}

bool setting_is_limit(const setting_t *setting)
{
    return setting->parse == a_limit;
}

dev_status_t setting_apply(const setting_t *setting, const char *label, const char *text,
                           options_t *options, dev_error_t *err)
{
    assignment_t to = {setting, label, text, (char *)options + setting->offset, options};
    return setting->parse(&to, err);
}
