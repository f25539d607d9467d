/* The daemon's standard input is a pipe that only this process holds. `devd --private` cleans up
 * and exits when that pipe closes, which covers even SIGKILL. On the signals that can be caught,
 * devctl also waits for that, so that whoever waits for devctl finds nothing left. */
#include "client/devctl/cli/target.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/devctl/cli/child.h"
#include "client/devctl/cli/output/progress.h"
#include "client/devctl/cli/output/text.h"
#include "proto/base/clock.h"

#define FOLDER_NAME "/devctl-XXXXXX"
#define SOCKET_NAME "/devd"
#define READY       "listening on "
/* A socket's path holds 107 bytes, and the daemon may put longer names beside its own. */
#define MAX_PARENT    72
#define STOP_GRACE_NS (10 * DEV_S)

/* The signal handler reads this, so it changes only while signals are blocked. */
static struct {
    pid_t owner; /* a forked child leaves the daemon alone */
    pid_t pid;   /* 0: none */
    int input, output, log;
    char folder[MAX_PARENT + sizeof FOLDER_NAME];
    char socket[MAX_PARENT + sizeof FOLDER_NAME + sizeof SOCKET_NAME];
    char ready_line[256];
} local;

/* Returns the daemon's wait status. Makes only calls that are safe in a signal handler. */
static int end_daemon(void)
{
    int status = 0;
    int64_t deadline_ns = dev_now_ns() + STOP_GRACE_NS;
    close(local.input);
    while (waitpid(local.pid, &status, WNOHANG) == 0) {
        if (dev_now_ns() > deadline_ns)
            kill(-local.pid, SIGKILL);
        poll(NULL, 0, 1);
    }
    local.pid = 0;
    close(local.output);
    unlink(local.socket);
    rmdir(local.folder);
    return status;
}

static bool owns_daemon(void)
{
    return local.pid && local.owner == getpid();
}

static void end_own_daemon(void)
{
    if (owns_daemon())
        end_daemon();
}

static const char *find_program(char path[PATH_MAX])
{
    const char *chosen = getenv("DEVD_PROGRAM");
    if (chosen && *chosen)
        return chosen;
    ssize_t size = readlink("/proc/self/exe", path, PATH_MAX - sizeof "devd");
    char *slash = size > 0 ? memrchr(path, '/', (size_t)size) : NULL;
    if (!slash)
        return "devd";
    memcpy(slash + 1, "devd", sizeof "devd");
    return access(path, X_OK) == 0 ? path : "devd";
}

static dev_status_t make_folder(dev_error_t *err)
{
    const char *parents[] = {getenv("TMPDIR"), "/tmp", getenv("XDG_RUNTIME_DIR"), "/dev/shm"};
    for (size_t i = 0; i < DEV_COUNT(parents); i++) {
        if (!parents[i] || parents[i][0] != '/' || strlen(parents[i]) > MAX_PARENT ||
            strchr(parents[i], '\n'))
            continue;
        snprintf(local.folder, sizeof local.folder, "%s" FOLDER_NAME, parents[i]);
        if (mkdtemp(local.folder)) {
            snprintf(local.socket, sizeof local.socket, "%s" SOCKET_NAME, local.folder);
            return DEV_OK;
        }
    }
    return dev_fail(err, DEV_ERR_SYSTEM,
                    "--local cannot make a folder for its socket: %s; set TMPDIR to a writable "
                    "absolute path of at most %d bytes",
                    strerror(errno), MAX_PARENT);
}

/* The daemon gets a session of its own, so that Ctrl-C reaches only us. Returns an errno. */
static int spawn(const char *program, const char *device, int input, int output)
{
    dev_text_t endpoint = ctl_text("ipc://%s", local.socket);
    const char *argv[] = {
        program, "--private", "--listen", endpoint.text, device ? "--device" : NULL, device, NULL,
    };
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, local.log, STDERR_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    pid_t pid;
    int failure = posix_spawnp(&pid, program, &files, &attributes, (char *const *)argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    local.pid = failure ? 0 : pid;
    return failure;
}

static dev_status_t launch(const char *program, const char *device, dev_error_t *err)
{
    int input[2] = {-1, -1}, output[2] = {-1, -1};
    DEV_TRY(make_folder(err));
    local.owner = getpid();
    local.log = memfd_create("devd-log", MFD_CLOEXEC);
    bool ready = local.log >= 0 && fcntl(local.log, F_SETFL, O_APPEND) == 0 &&
                 pipe2(input, O_CLOEXEC) == 0 && pipe2(output, O_CLOEXEC) == 0;
    int failure = ready ? spawn(program, device, input[0], output[1]) : errno;
    close(input[0]);
    close(output[1]);
    local.input = input[1];
    local.output = output[0];
    if (local.pid)
        return DEV_OK;
    close(local.input);
    close(local.output);
    close(local.log);
    rmdir(local.folder);
    return dev_fail(err, DEV_ERR_SYSTEM,
                    "--local cannot run %s: %s; put devd beside devctl or on PATH, or name it in "
                    "DEVD_PROGRAM",
                    program, strerror(failure));
}

/* Reads lines until the daemon says where it listens, since a vendor's library may print before it.
 * Returns the endpoint, or NULL at the end of the output or of the time. */
static const char *await_ready_line(int64_t deadline_ns)
{
    struct pollfd output = {.fd = local.output, .events = POLLIN};
    size_t used = 0;
    while (dev_now_ns() < deadline_ns) {
        char byte;
        if (poll(&output, 1, dev_ms_until(deadline_ns)) <= 0)
            continue;
        if (read(local.output, &byte, 1) != 1)
            break;
        if (byte != '\n') {
            if (used + 1 < sizeof local.ready_line)
                local.ready_line[used++] = byte;
            continue;
        }
        local.ready_line[used] = '\0';
        if (strncmp(local.ready_line, READY, strlen(READY)) == 0)
            return local.ready_line + strlen(READY);
        used = 0;
    }
    return NULL;
}

static void show_log(void)
{
    char buffer[4096];
    ssize_t size;
    ctl_progress_clear();
    for (off_t at = 0; (size = pread(local.log, buffer, sizeof buffer, at)) > 0; at += size)
        fwrite(buffer, 1, (size_t)size, stderr);
}

/* Returns the daemon's wait status. */
static int stop(bool failed)
{
    sigset_t old_mask = ctl_signals_block();
    int status = end_daemon();
    ctl_signals_restore(&old_mask);
    if (failed || status != 0)
        show_log();
    close(local.log);
    return status;
}

dev_status_t ctl_local_start(const char *device, int64_t timeout_ns, const char **out_endpoint,
                             dev_error_t *err)
{
    char path[PATH_MAX];
    const char *program = find_program(path);
    ctl_progress("starting a private devd");
    sigset_t old_mask = ctl_signals_block();
    ctl_at_signal(end_own_daemon);
    dev_status_t launched = launch(program, device, err);
    ctl_signals_restore(&old_mask);
    DEV_TRY(launched);

    int64_t deadline_ns = dev_now_ns() + timeout_ns;
    const char *endpoint = await_ready_line(deadline_ns);
    if (endpoint) {
        *out_endpoint = endpoint;
        return DEV_OK;
    }
    bool late = dev_now_ns() >= deadline_ns;
    if (late)
        kill(-local.pid, SIGKILL);
    int status = stop(true);
    if (late)
        return dev_fail(err, DEV_ERR_TIMEOUT, "%s did not start within %g s; see --timeout",
                        program, (double)timeout_ns / (double)DEV_S);
    return dev_fail(err, DEV_ERR_SYSTEM, "%s did not start: it %s", program,
                    ctl_wait_status_text(status).text);
}

dev_status_t ctl_local_stop(dev_error_t *err)
{
    int status = owns_daemon() ? stop(false) : 0;
    if (status != 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "the private devd %s",
                        ctl_wait_status_text(status).text);
    return DEV_OK;
}
