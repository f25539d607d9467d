/* The device under test: taking it, running one case on it alone, and getting it back after a
 * fault. No connection stays open between calls, as child.h requires. */
#ifndef DEVCTL_CONFORMANCE_DEVICE_H
#define DEVCTL_CONFORMANCE_DEVICE_H

#include "client/devctl/cli/child.h"
#include "client/devctl/cli/target.h"
#include "client/devctl/conformance/case.h"
#include "proto/transport/endpoint.h"

#define CTL_MAX_JOBS 64

/* A child that sees its own time run out closes its session. One that is killed leaves the session
 * to the daemon's lease, so it gets this long to do so. */
#define CTL_GRACE_NS DEV_S

typedef struct {
    /* The caller sets these. */
    ctl_target_t *target;
    uint64_t seed;
    int64_t case_limit_ns, recovery_limit_ns;

    dev_endpoint_text_t endpoint;
    dev_text_t name, description, arch;
    uint64_t worker_pid;
    uint64_t replacements; /* of its worker, as far as this run has seen */
} ctl_tested_device_t;

/* Finds the target's device. Unless `force` is set, fails if other sessions are using it. */
dev_status_t ctl_device_claim(ctl_tested_device_t *tested, bool force, dev_error_t *err);

/* Returns once the device is ready and has passed a check. A private daemon is restarted if need
 * be. Any other has to replace its own worker, and this waits for that. */
dev_status_t ctl_device_recover(ctl_tested_device_t *tested, dev_error_t *err);

/* Starts a case in a child process. A NULL case is the check of the device alone. */
dev_status_t ctl_device_start(const ctl_tested_device_t *tested, const ctl_test_case_t *entry,
                              ctl_child_t *child, dev_error_t *err);

/* The result of a case whose process has ended. Frees its output. */
ctl_result_t ctl_device_collect(const ctl_child_t *child);

/* Starts a case and waits for it. */
dev_status_t ctl_device_run(const ctl_tested_device_t *tested, const ctl_test_case_t *entry,
                            ctl_result_t *out_result, dev_error_t *err);

#endif
