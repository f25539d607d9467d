#include "tests/bench/daemon.h"

#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Beside this program, which is on a real disk more often than /tmp is. */
static void beside_self(const char *name, char out_path[PATH_MAX])
{
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0 ||
        snprintf(out_path, PATH_MAX, "%s/%s", dirname(self), name) >= PATH_MAX)
        err(1, "cannot find this program's folder");
}

static void find_state(pid_t daemon, char out_path[PATH_MAX])
{
    char name[32];
    snprintf(name, sizeof name, "bench-state-%d", (int)daemon);
    beside_self(name, out_path);
}

dev_text_t daemon_ipc_endpoint(pid_t daemon)
{
    dev_text_t endpoint;
    snprintf(endpoint.text, sizeof endpoint.text, "ipc://@devd-bench-%d", (int)daemon);
    return endpoint;
}

_Noreturn static void become_daemon(const char *host, const char *const *arguments)
{
    char program[PATH_MAX], state[PATH_MAX], tcp[64];
    beside_self("../bin/devd", program);
    find_state(getpid(), state);
    snprintf(tcp, sizeof tcp, "tcp://%s:0", host);
    dev_text_t ipc = daemon_ipc_endpoint(getpid());
    const char *argv[20] = {"devd",  "--listen",    tcp,   "--listen",    ipc.text, "--device",
                            "cpu:0", "--state-dir", state, "--log-level", "error"};
    for (size_t i = 0; arguments[i]; i++)
        argv[11 + i] = arguments[i];
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    execv(program, (char *const *)argv);
    warn("cannot run %s", program);
    _exit(127);
}

static pid_t start(const char *host, const char *const *arguments, dev_text_t *out_endpoint)
{
    int output[2];
    pid_t daemon;
    if (pipe2(output, O_CLOEXEC) != 0 || (daemon = fork()) < 0)
        err(1, "cannot start a daemon");
    if (daemon == 0) {
        dup2(output[1], STDOUT_FILENO);
        become_daemon(host, arguments);
    }
    close(output[1]);
    FILE *lines = fdopen(output[0], "r");
    if (!lines || fscanf(lines, "listening on %191s", out_endpoint->text) != 1)
        errx(1, "the daemon did not start");
    fclose(lines);
    return daemon;
}

pid_t daemon_start(dev_text_t *out_endpoint)
{
    return daemon_start_with((const char *[]){NULL}, out_endpoint);
}

pid_t daemon_start_with(const char *const *arguments, dev_text_t *out_endpoint)
{
    return start("127.0.0.1", arguments, out_endpoint);
}

pid_t daemon_start_on(const char *host, dev_text_t *out_endpoint)
{
    return start(host, (const char *[]){"--insecure", NULL}, out_endpoint);
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *walk)
{
    (void)file, (void)kind, (void)walk;
    return remove(path);
}

void daemon_stop(pid_t daemon)
{
    char state[PATH_MAX];
    find_state(daemon, state);
    kill(daemon, SIGTERM);
    waitpid(daemon, NULL, 0);
    nftw(state, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}
