#include "client/devctl/conformance/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/devctl/cli/interrupt.h"
#include "client/devctl/conformance/trial.h"
#include "proto/base/clock.h"

/* A child that sees its own time run out closes its session. One that is killed leaves the session
 * to the daemon's lease, so it gets this long to do so. */
#define GRACE_NS DEV_S

_Static_assert(sizeof(ctl_result_t) <= PIPE_BUF, "a result must cross a pipe in one piece");

dev_status_t ctl_child_start(ctl_child_t *child, const ctl_test_case_t *entry,
                             const dev_connect_options_t *options, uint64_t seed, dev_error_t *err)
{
    int ends[2] = {-1, -1};
    pid_t parent = getpid(), pid = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid == 0) {
        /* Ctrl-C stays blocked here: the parent decides what becomes of a case. */
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
            _exit(1);
        ctl_result_t result = ctl_trial_run(entry, options, seed);
        _exit(write(ends[1], &result, sizeof result) != sizeof result);
    }
    int cause = errno;
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot start a process for a case: %s; lower --jobs",
                        strerror(cause));
    }
    int64_t now_ns = dev_now_ns();
    *child = (ctl_child_t){pid, ends[0], now_ns, now_ns + options->timeout_ms * DEV_MS + GRACE_NS};
    return DEV_OK;
}

/* `ended` means that the pipe has the result, or never will. */
static ctl_result_t collect(ctl_child_t *child, bool ended)
{
    ctl_result_t result;
    int status = 0;
    bool reported = ended && read(child->pipe, &result, sizeof result) == sizeof result;
    if (!ended)
        kill(child->pid, SIGKILL);
    waitpid(child->pid, &status, 0);
    close(child->pipe);
    child->pid = 0;
    if (!reported) {
        result = (ctl_result_t){.outcome = ended ? CTL_CRASHED : CTL_TIMED_OUT, .harmful = true};
        if (!ended)
            ctl_result_note(&result, "its process passed the time limit, and was killed");
        else if (WIFSIGNALED(status))
            ctl_result_note(&result, "its process on this host was ended by signal %d (%s)",
                            WTERMSIG(status), strsignal(WTERMSIG(status)));
        else
            ctl_result_note(&result, "its process on this host exited with status %d",
                            WEXITSTATUS(status));
    }
    result.seconds = (double)(dev_now_ns() - child->start_ns) / (double)DEV_S;
    return result;
}

bool ctl_children_await(ctl_child_t *children, size_t count, size_t *out_slot,
                        ctl_result_t *out_result)
{
    struct pollfd pipes[CTL_MAX_JOBS];
    int64_t deadline_ns = DEV_NEVER;
    for (size_t i = 0; i < count; i++) {
        pipes[i] = (struct pollfd){.fd = children[i].pid ? children[i].pipe : -1, .events = POLLIN};
        if (children[i].pid)
            deadline_ns = DEV_MIN(deadline_ns, children[i].deadline_ns);
    }
    while (ctl_interrupt_poll(pipes, count, deadline_ns)) {
        for (size_t i = 0; i < count; i++) {
            if (children[i].pid && (pipes[i].revents || dev_now_ns() >= children[i].deadline_ns)) {
                *out_slot = i;
                *out_result = collect(&children[i], pipes[i].revents);
                return true;
            }
        }
    }
    return false;
}

void ctl_children_stop(ctl_child_t *children, size_t count)
{
    int64_t deadline_ns = dev_now_ns() + GRACE_NS;
    for (ctl_child_t *child = children; child < children + count; child++) {
        struct pollfd pipe = {.fd = child->pipe, .events = POLLIN};
        if (child->pid)
            collect(child, poll(&pipe, 1, dev_ms_until(deadline_ns)) > 0);
    }
}
