/* Work in a process of its own, so that nothing it does can stop devctl. The caller has one thread
 * and no open connection, which is what makes fork() safe. */
#ifndef DEVCTL_CLI_CHILD_H
#define DEVCTL_CLI_CHILD_H

#include "client/devctl/cli/signals.h"

#define CTL_MAX_CHILDREN CTL_MAX_POLLED

typedef struct {
    pid_t pid; /* 0: none is running */
    int pipe;
    int64_t start_ns, deadline_ns;

    /* Once it has ended. */
    char *output; /* its standard output, or NULL; the caller frees it */
    size_t output_size;
    int wait_status;
    bool killed; /* by us, at its deadline */
} ctl_child_t;

/* Like fork(), it returns twice: child->pid is 0 in the child, which must end with _exit(). */
dev_status_t ctl_child_fork(ctl_child_t *child, int64_t deadline_ns, dev_error_t *err);

/* Waits for one of `count` slots, not all empty, to end or to reach its deadline, and gives its
 * number. Returns false if interrupted. */
bool ctl_children_await(ctl_child_t *children, size_t count, size_t *out_slot);

/* Waits for them until the deadline, kills the rest, and discards their output. */
void ctl_children_stop(ctl_child_t *children, size_t count, int64_t deadline_ns);

/* "exited with status 3" */
dev_text_t ctl_wait_status_text(int status);

#endif
