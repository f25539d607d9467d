#include "server/options.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/clock.h"
#include "proto/units.h"
#include "proto/wire.h"
#include "server/backends/backend.h"

#define MAX_THREADS 1024

enum {
    LISTEN = 256,
    DEVICE,
    THREADS,
    STATE_DIR,
    KERNEL_DIR,
    ALLOW_SENT_KERNELS,
    SESSION_MEMORY,
    LEASE,
    OP_TIMEOUT,
    PROBE_TIMEOUT,
    INSECURE,
    PRIVATE,
    VERSION,
    HELP = 'h',
};

static const struct option known[] = {
    {"listen", required_argument, NULL, LISTEN},
    {"device", required_argument, NULL, DEVICE},
    {"threads", required_argument, NULL, THREADS},
    {"state-dir", required_argument, NULL, STATE_DIR},
    {"kernel-dir", required_argument, NULL, KERNEL_DIR},
    {"allow-sent-kernels", no_argument, NULL, ALLOW_SENT_KERNELS},
    {"session-memory", required_argument, NULL, SESSION_MEMORY},
    {"lease", required_argument, NULL, LEASE},
    {"op-timeout", required_argument, NULL, OP_TIMEOUT},
    {"probe-timeout", required_argument, NULL, PROBE_TIMEOUT},
    {"insecure", no_argument, NULL, INSECURE},
    {"private", no_argument, NULL, PRIVATE},
    {"version", no_argument, NULL, VERSION},
    {"help", no_argument, NULL, HELP},
    {NULL, 0, NULL, 0},
};

void options_print_help(FILE *file)
{
    fputs(
        "Usage: devd [OPTION]...\n"
        "Serve this node's accelerators to devctl and to programs that link libdevclient.\n"
        "\n"
        "  --listen ENDPOINT      tcp://HOST:PORT, ipc://PATH, HOST or HOST:PORT; may be "
        "repeated.\n"
        "                         Port 0 picks a free port (default " DEV_DEFAULT_ENDPOINT ")\n"
        "  --device NAME          cpu:0, hip:1, or a kind alone for all of it; may be repeated\n"
        "                         (default: every accelerator found, else cpu:0)\n"
        "  --threads N            compute threads of each CPU device (default: all that the\n"
        "                         affinity mask and the cgroup quota allow)\n"
        "  --state-dir DIR        where tuning results are kept (default $DEVD_STATE_DIR, else\n"
        "                         devd in $XDG_STATE_HOME or ~/.local/state)\n"
        "  --kernel-dir DIR       GPU kernel bundles to load beside the embedded ones (default\n"
        "                         $DEVD_KERNEL_DIR, else kernels in the state directory)\n"
        "  --allow-sent-kernels   let clients send kernel bundles, and so run any code here\n"
        "  --session-memory SIZE  device memory for one session, such as 2GiB (default: all)\n"
        "  --lease SECONDS        keep a session this long after its connection goes (default 5)\n"
        "  --op-timeout SECONDS   replace a worker whose op runs longer (default 600)\n"
        "  --probe-timeout SECONDS\n"
        "                         give up on a vendor's runtime that loads for longer (default "
        "60)\n"
        "  --insecure             listen beyond loopback, where anyone can use the devices\n"
        "  --private              stop when standard input ends, and remove the folder of each\n"
        "                         ipc socket if it is then empty\n"
        "  --version, --help\n"
        "\n"
        "Examples:\n"
        "  devd                                        serve this host's own programs\n"
        "  devd --listen '*:7717' --insecure           serve a network that you trust\n"
        "  devd --listen ipc:///run/devd.sock --device cpu:0 --threads 8\n",
        file);
}

static dev_status_t add_listener(options_t *options, const char *text, dev_error_t *err)
{
    if (options->listen_count == MAX_LISTENERS)
        return dev_fail(err, DEV_ERR_LIMIT, "--listen may be given %d times", MAX_LISTENERS);
    return dev_endpoint_parse(text, &options->listen[options->listen_count++], err);
}

static dev_status_t add_device(options_t *options, const char *name, dev_error_t *err)
{
    backend_choice_t checked;
    if (options->device_count == MAX_DEVICES)
        return dev_fail(err, DEV_ERR_LIMIT, "--device may be given %d times", MAX_DEVICES);
    options->devices[options->device_count++] = name;
    return backend_parse_name(name, &checked, err);
}

/* `name` is the option or the variable that gave the path. */
static dev_status_t set_folder(const char *name, const char *path, bool must_exist,
                               char out_folder[PATH_MAX], dev_error_t *err)
{
    struct stat found;
    int cause = stat(path, &found) != 0 ? errno : S_ISDIR(found.st_mode) ? 0 : ENOTDIR;
    if (cause && (cause != ENOENT || must_exist || !*path))
        return dev_fail(err, DEV_ERR_INVALID, "%s is \"%s\": %s", name,
                        dev_text_printable(path, strlen(path)).text, strerror(cause));
    snprintf(out_folder, PATH_MAX, "%s", path);
    return DEV_OK;
}

/* Sets a folder that no option gave, from its variable, else to one below `parent`. */
static dev_status_t default_folder(const char *variable, const char *parent, const char *below,
                                   char folder[PATH_MAX], dev_error_t *err)
{
    const char *value = getenv(variable);
    if (*folder)
        return DEV_OK;
    if (value && *value)
        return set_folder(variable, value, false, folder, err);
    if (parent && *parent && snprintf(folder, PATH_MAX, "%s/%s", parent, below) >= PATH_MAX)
        *folder = '\0';
    return DEV_OK;
}

static dev_status_t default_folders(options_t *options, dev_error_t *err)
{
    const char *state_home = getenv("XDG_STATE_HOME");
    bool has_home = state_home && *state_home == '/';
    DEV_TRY(default_folder("DEVD_STATE_DIR", has_home ? state_home : getenv("HOME"),
                           has_home ? "devd" : ".local/state/devd", options->state_dir, err));
    return default_folder("DEVD_KERNEL_DIR", options->state_dir, "kernels", options->kernel_dir,
                          err);
}

static dev_status_t apply(options_t *options, int which, const char *value, dev_error_t *err)
{
    int64_t threads;
    switch (which) {
    case LISTEN:
        return add_listener(options, value, err);
    case DEVICE:
        return add_device(options, value, err);
    case THREADS:
        DEV_TRY(dev_parse_integer("--threads", value, 1, MAX_THREADS, &threads, err));
        options->threads = (unsigned)threads;
        return DEV_OK;
    case STATE_DIR:
        return set_folder("--state-dir", value, false, options->state_dir, err);
    case KERNEL_DIR:
        return set_folder("--kernel-dir", value, true, options->kernel_dir, err);
    case SESSION_MEMORY:
        DEV_TRY(dev_parse_size("--session-memory", value, &options->session_memory, err));
        if (options->session_memory == 0)
            return dev_fail(err, DEV_ERR_INVALID,
                            "--session-memory is 0: for no limit, leave it out");
        return DEV_OK;
    case LEASE:
        return dev_parse_seconds("--lease", value, &options->lease_ns, err);
    case OP_TIMEOUT:
        return dev_parse_seconds("--op-timeout", value, &options->op_timeout_ns, err);
    case PROBE_TIMEOUT:
        return dev_parse_seconds("--probe-timeout", value, &options->probe_timeout_ns, err);
    default:
        options->allow_sent_kernels |= which == ALLOW_SENT_KERNELS;
        options->insecure |= which == INSECURE;
        options->private_daemon |= which == PRIVATE;
        options->version |= which == VERSION;
        options->help |= which == HELP;
        return DEV_OK;
    }
}

dev_status_t options_parse(int argc, char **argv, options_t *out_options, dev_error_t *err)
{
    *out_options = (options_t){
        .lease_ns = 5 * DEV_S, .op_timeout_ns = 600 * DEV_S, .probe_timeout_ns = 60 * DEV_S};
    opterr = 0;
    for (int at = optind, which; (which = getopt_long(argc, argv, "+:h", known, NULL)) != -1;
         at = optind) {
        if (which == '?' || which == ':')
            return dev_fail(err, DEV_ERR_INVALID, "%s %s", argv[at],
                            which == '?' ? "is not an option" : "needs a value");
        DEV_TRY(apply(out_options, which, optarg, err));
    }
    if (optind < argc)
        return dev_fail(err, DEV_ERR_INVALID, "devd takes only options, not \"%s\"", argv[optind]);
    DEV_TRY(default_folders(out_options, err));
    if (out_options->listen_count == 0)
        return add_listener(out_options, DEV_DEFAULT_ENDPOINT, err);
    return DEV_OK;
}
