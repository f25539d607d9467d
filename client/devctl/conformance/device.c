#include "client/devctl/conformance/device.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/devctl/conformance/steps.h"
#include "proto/base/clock.h"

#define CHECK_LIMIT_NS    (10 * DEV_S) /* of one check; a slow device gets another */
#define CLOSE_WAIT_NS     DEV_S        /* for a session that has just been closed to go */
#define MAX_PAUSE_NS      (500 * DEV_MS)
#define EXPLAIN_AFTER_NS  (5 * DEV_S)
#define MAX_FAILED_CHECKS 3

typedef struct {
    bool ready;
    uint64_t sessions, worker_pid;
    dev_text_t last_fault;
} state_t;

static dev_status_t query(const ctl_tested_device_t *tested, state_t *out_state, dev_error_t *err)
{
    dev_connect_options_t options;
    dev_node_t *node = NULL;
    const dev_node_info_t *info;
    DEV_TRY(ctl_target_options(tested->target, &options, err));
    CTL_TRY(dev_node_open(&options, &node), err);
    dev_status_t status = ctl_call(dev_node_info(node, &info), err);
    *out_state = (state_t){.last_fault = {"the node no longer has it"}};
    for (size_t i = 0; status == DEV_OK && i < info->device_count; i++) {
        const dev_device_info_t *device = info->devices[i];
        if (strcmp(device->name, tested->name.text) == 0)
            *out_state = (state_t){strcmp(device->state, "ready") == 0, device->sessions,
                                   device->worker_pid, ctl_text("%s", device->last_fault)};
    }
    dev_node_close(&node);
    return status;
}

static dev_status_t pause_for(int64_t duration_ns, dev_error_t *err)
{
    return ctl_interrupt_poll(NULL, 0, dev_now_ns() + duration_ns) ? DEV_OK : ctl_interrupted(err);
}

dev_status_t ctl_device_claim(ctl_tested_device_t *tested, bool force, dev_error_t *err)
{
    ctl_target_t *target = tested->target;
    DEV_TRY(ctl_target_session(target, err));
    const dev_device_info_t *device = dev_session_device(target->session);
    tested->name = dev_text_shown(device->name);
    tested->description = dev_text_shown(device->description);
    tested->arch = dev_text_shown(device->arch);
    tested->worker_pid = device->worker_pid;
    snprintf(tested->endpoint.text, sizeof tested->endpoint.text, "%s", target->reached);
    target->reached = tested->endpoint.text;
    dev_session_close(&target->session);

    for (int64_t deadline_ns = dev_now_ns() + CLOSE_WAIT_NS; !force;) {
        state_t state;
        DEV_TRY(query(tested, &state, err));
        if (state.sessions == 0)
            break;
        if (dev_now_ns() >= deadline_ns)
            return dev_fail(err, DEV_ERR_LIMIT,
                            "%s is in use by %s, whose work a case that crashes "
                            "the device would destroy; pick another with -d, or add --force",
                            tested->name.text,
                            ctl_text_count(state.sessions, "other session").text);
        DEV_TRY(pause_for(20 * DEV_MS, err));
    }
    return DEV_OK;
}

dev_status_t ctl_device_start(const ctl_tested_device_t *tested, const ctl_test_case_t *entry,
                              ctl_child_t *child, dev_error_t *err)
{
    dev_connect_options_t options;
    DEV_TRY(ctl_target_options(tested->target, &options, err));
    int64_t limit_ns = DEV_MIN(tested->case_limit_ns, entry ? DEV_NEVER : CHECK_LIMIT_NS);
    options.device = tested->name.text;
    options.timeout_ms = (uint32_t)DEV_MAX(limit_ns / DEV_MS, 1);
    if (ctl_child_fork(child, dev_now_ns() + limit_ns + CTL_GRACE_NS, err) != DEV_OK)
        return dev_error_append(err, "; lower --jobs");
    if (child->pid)
        return DEV_OK;
    /* Ctrl-C stays blocked here: the parent decides what becomes of a case. */
    ctl_result_t result = ctl_test_run(entry, &options, tested->seed);
    _exit(write(STDOUT_FILENO, &result, sizeof result) != sizeof result);
}

ctl_result_t ctl_device_collect(const ctl_child_t *child)
{
    ctl_result_t result = {.outcome = child->killed ? CTL_TIMED_OUT : CTL_CRASHED, .harmful = true};
    if (child->output_size == sizeof result)
        memcpy(&result, child->output, sizeof result);
    else if (child->killed)
        ctl_result_note(&result, "its process passed the time limit, and was killed");
    else
        ctl_result_note(&result, "its process on this host %s",
                        ctl_wait_status_text(child->wait_status).text);
    free(child->output);
    result.seconds = (double)(dev_now_ns() - child->start_ns) / (double)DEV_S;
    return result;
}

dev_status_t ctl_device_run(const ctl_tested_device_t *tested, const ctl_test_case_t *entry,
                            ctl_result_t *out_result, dev_error_t *err)
{
    ctl_child_t child;
    size_t slot;
    DEV_TRY(ctl_device_start(tested, entry, &child, err));
    if (ctl_children_await(&child, 1, &slot)) {
        *out_result = ctl_device_collect(&child);
        return DEV_OK;
    }
    ctl_children_stop(&child, 1, dev_now_ns() + CTL_GRACE_NS);
    return ctl_interrupted(err);
}

/* A device that is not ready counts as having crashed. */
static dev_status_t check_device(ctl_tested_device_t *tested, ctl_result_t *out_check,
                                 dev_error_t *err)
{
    state_t state;
    DEV_TRY(query(tested, &state, err));
    if (!state.ready) {
        *out_check = (ctl_result_t){.outcome = CTL_CRASHED};
        ctl_result_note(out_check, "%s", state.last_fault.text);
        return DEV_OK;
    }
    tested->replacements += state.worker_pid != tested->worker_pid;
    tested->worker_pid = state.worker_pid;
    return ctl_device_run(tested, NULL, out_check, err);
}

static void explain_wait(const ctl_tested_device_t *tested, const ctl_result_t *check)
{
    ctl_progress_clear();
    fprintf(stderr, "devctl: waiting up to %g s for %s: %s\n",
            (double)tested->recovery_limit_ns / (double)DEV_S, tested->name.text,
            check->outcome == CTL_TIMED_OUT
                ? "it is stuck, until devd's --op-timeout replaces its worker"
                : check->message);
}

dev_status_t ctl_device_recover(ctl_tested_device_t *tested, dev_error_t *err)
{
    int64_t start_ns = dev_now_ns();
    bool explained = false, restarted = !tested->target->local;
    for (int failed_checks = 0;;) {
        ctl_result_t check;
        DEV_TRY(check_device(tested, &check, err));
        if (!ctl_outcome_is_bad(check.outcome))
            return DEV_OK;
        int64_t waited_ns = dev_now_ns() - start_ns;
        if (check.outcome != CTL_CRASHED && !restarted) {
            tested->target->endpoint = NULL; /* so that its next use starts another */
            DEV_TRY(ctl_local_stop(err));
            restarted = true;
        } else if (check.outcome == CTL_FAILED && ++failed_checks == MAX_FAILED_CHECKS) {
            return dev_fail(err, DEV_ERR_DEVICE_LOST,
                            "%s cannot make a plain copy, yet devd keeps its worker (pid %" PRIu64
                            "), so end that or restart devd: %s",
                            tested->name.text, tested->worker_pid, check.message);
        } else if (waited_ns >= tested->recovery_limit_ns) {
            return dev_fail(err, DEV_ERR_TIMEOUT, "%s did not recover within %g s: %s",
                            tested->name.text, (double)tested->recovery_limit_ns / (double)DEV_S,
                            check.message);
        } else if (waited_ns >= EXPLAIN_AFTER_NS && !explained) {
            explain_wait(tested, &check);
            explained = true;
        }
        ctl_progress("waiting for %s to recover", tested->name.text);
        DEV_TRY(pause_for(DEV_MIN(2 * DEV_MS + waited_ns / 8, MAX_PAUSE_NS), err));
    }
}
