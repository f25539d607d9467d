/* A trial in a process of its own, so that nothing it does can stop the run. The caller has one
 * thread and no open connection, which is what makes fork() safe. */
#ifndef DEVCTL_CONFORMANCE_CHILD_H
#define DEVCTL_CONFORMANCE_CHILD_H

#include <sys/types.h>

#include "client/devctl/cli/interrupt.h"
#include "client/devctl/conformance/case.h"
#include "client/devctl/conformance/result.h"

#define CTL_MAX_JOBS CTL_MAX_POLLED

typedef struct {
    pid_t pid; /* 0: none */
    int pipe;
    int64_t start_ns, deadline_ns;
} ctl_child_t;

/* The arguments are those of ctl_trial_run(). */
dev_status_t ctl_child_start(ctl_child_t *child, const ctl_test_case_t *entry,
                             const dev_connect_options_t *options, uint64_t seed, dev_error_t *err);

/* Waits for one of `count` slots, not all empty, to end or to run out of time. Empties that slot
 * and gives its number. Returns false if interrupted. */
bool ctl_children_await(ctl_child_t *children, size_t count, size_t *out_slot,
                        ctl_result_t *out_result);

/* Gives each a moment to close its session, then kills it. */
void ctl_children_stop(ctl_child_t *children, size_t count);

#endif
