#include "server/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/fd_socket.h"

/* Returns 0 or an errno. /proc/self/exe is this very build, even after an upgrade on disk. */
static int start_process(char *const argv[], int socket, pid_t *out_pid)
{
    /* Ctrl-C and a hang-up reach the whole process group, and are the front's to act on. */
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGHUP);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &blocked);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

    /* Whatever a vendor library prints goes to the log. */
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int result = posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    if (result == 0)
        result = posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    if (result == 0)
        result = posix_spawn(out_pid, "/proc/self/exe", &actions, &attributes, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return result;
}

dev_status_t spawn_start(const char *flag, const char *argument, pid_t *out_pid, int *out_socket,
                         dev_error_t *err)
{
    int pair[2];
    DEV_TRY(dev_fd_socket_pair(pair, err));
    char *const argv[] = {program_invocation_name, (char *)flag, (char *)argument, NULL};
    int result = start_process(argv, pair[1], out_pid);
    close(pair[1]);
    if (result != 0) {
        close(pair[0]);
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot start a process: %s", strerror(result));
    }
    *out_socket = pair[0];
    return DEV_OK;
}

int spawn_adopt(const char *process_name)
{
    prctl(PR_SET_NAME, process_name);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct ucred parent;
    socklen_t size = sizeof parent;
    if (getsockopt(STDIN_FILENO, SOL_SOCKET, SO_PEERCRED, &parent, &size) != 0 ||
        parent.pid != getppid())
        return -1;
    int socket = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return freopen("/dev/null", "r", stdin) ? socket : -1;
}

dev_text_t spawn_exit_text(int status)
{
    if (WIFSIGNALED(status))
        return dev_text_format("was killed by signal %d (%s)", WTERMSIG(status),
                               strsignal(WTERMSIG(status)));
    return dev_text_format("exited with status %d", WEXITSTATUS(status));
}
