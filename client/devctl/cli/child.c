#include "client/devctl/cli/child.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/devctl/cli/output/progress.h"
#include "client/devctl/cli/output/text.h"
#include "proto/base/clock.h"

dev_status_t ctl_child_fork(ctl_child_t *child, int64_t deadline_ns, dev_error_t *err)
{
    int ends[2] = {-1, -1};
    fflush(NULL);
    pid_t parent = getpid(), pid = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    int cause = errno;
    if (pid == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent ||
            dup2(ends[1], STDOUT_FILENO) < 0)
            _exit(EXIT_FAILURE);
        ctl_progress_mute();
    }
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot start a process: %s", strerror(cause));
    }
    *child = (ctl_child_t){pid, ends[0], dev_now_ns(), .deadline_ns = deadline_ns};
    return DEV_OK;
}

/* Returns how much it read: 0 at the end of the output, and -1 if it cannot go on. */
static ssize_t read_output(ctl_child_t *child)
{
    char *grown = realloc(child->output, child->output_size + PIPE_BUF);
    if (!grown)
        return -1;
    child->output = grown;
    ssize_t size = read(child->pipe, grown + child->output_size, PIPE_BUF);
    child->output_size += (size_t)DEV_MAX(size, 0);
    return size;
}

static void reap(ctl_child_t *child, bool ended)
{
    child->killed = !ended;
    if (!ended)
        kill(child->pid, SIGKILL);
    waitpid(child->pid, &child->wait_status, 0);
    close(child->pipe);
    child->pid = 0;
}

bool ctl_children_await(ctl_child_t *children, size_t count, size_t *out_slot)
{
    struct pollfd pipes[CTL_MAX_CHILDREN];
    int64_t deadline_ns = DEV_NEVER;
    for (size_t i = 0; i < count; i++) {
        pipes[i] = (struct pollfd){.fd = children[i].pid ? children[i].pipe : -1, .events = POLLIN};
        if (children[i].pid)
            deadline_ns = DEV_MIN(deadline_ns, children[i].deadline_ns);
    }
    while (ctl_interrupt_poll(pipes, count, deadline_ns)) {
        for (size_t i = 0; i < count; i++) {
            ctl_child_t *child = &children[i];
            if (!child->pid)
                continue;
            ssize_t size = pipes[i].revents ? read_output(child) : 1;
            /* One that has closed its output is read to the end, however late that is. */
            bool late = dev_now_ns() >= child->deadline_ns && !(pipes[i].revents & POLLHUP);
            if (size <= 0 || late) {
                reap(child, size == 0);
                *out_slot = i;
                return true;
            }
        }
    }
    return false;
}

void ctl_children_stop(ctl_child_t *children, size_t count, int64_t deadline_ns)
{
    for (ctl_child_t *child = children; child < children + count; child++) {
        if (!child->pid)
            continue;
        struct pollfd hangup = {.fd = child->pipe};
        reap(child, poll(&hangup, 1, dev_ms_until(deadline_ns)) > 0);
        free(child->output);
    }
}

dev_text_t ctl_wait_status_text(int status)
{
    if (WIFSIGNALED(status))
        return ctl_text("was ended by signal %d (%s)", WTERMSIG(status),
                        strsignal(WTERMSIG(status)));
    return ctl_text("exited with status %d", WEXITSTATUS(status));
}
