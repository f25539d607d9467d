#include "client/devctl/cli/fleet/fleet.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/devctl/cli/child.h"
#include "proto/base/clock.h"

static json_t *failure_json(const ctl_node_run_t *run, dev_status_t status, const char *message)
{
    json_t *failure = json_object();
    if (*run->host->endpoint.text)
        json_object_set_new(failure, "endpoint", ctl_json_text(run->host->endpoint.text));
    if (run->device)
        json_object_set_new(failure, "device", ctl_json_text(run->device));
    return ctl_json_merge(failure, json_pack("{so ss}", "error", ctl_json_text(message), "status",
                                             dev_status_name(status)));
}

static _Noreturn void run_in_child(const ctl_node_run_t *run, const ctl_command_t *command,
                                   ctl_context_t context)
{
    ctl_target_t *target = &context.target;
    target->endpoint = *run->host->endpoint.text ? run->host->endpoint.text : NULL;
    if (*run->host->server_key.text)
        target->server_key = run->host->server_key.text;
    target->device = run->device;
    target->one_of_many = true;
    context.report = (ctl_report_t){.json = true};

    dev_error_t err;
    dev_status_t status = ctl_command_run(command, &context, &err);
    if (status != DEV_OK) {
        context.report.sheet = NULL;
        ctl_report_add(&context.report, NULL, failure_json(run, status, err.message), &err);
    }
    ctl_target_close(target, &err);
    _exit(EXIT_SUCCESS);
}

static void note_failure(ctl_node_run_t *run, const char *message)
{
    json_array_append_new(run->results, failure_json(run, DEV_ERR_SYSTEM, message));
}

/* Returns whether it runs. */
static bool start(ctl_node_run_t *run, ctl_child_t *child, const ctl_command_t *command,
                  const ctl_context_t *context)
{
    dev_error_t err;
    run->results = json_array();
    if (ctl_child_fork(child, DEV_NEVER, &err) != DEV_OK) {
        note_failure(run, err.message);
        return false;
    }
    if (!child->pid)
        run_in_child(run, command, *context);
    return true;
}

static void collect(ctl_node_run_t *run, const ctl_child_t *child)
{
    json_error_t end;
    json_t *result;
    for (size_t at = 0; (result = json_loadb(child->output + at, child->output_size - at,
                                             JSON_DISABLE_EOF_CHECK, &end));
         at += (size_t)end.position)
        json_array_append_new(run->results, result);
    free(child->output);
    if (child->wait_status != 0)
        note_failure(
            run, ctl_text("devctl's own process %s", ctl_wait_status_text(child->wait_status).text)
                     .text);
}

void ctl_node_runs_execute(ctl_node_run_t *runs, size_t count, size_t parallel,
                           const ctl_command_t *command, const ctl_context_t *context)
{
    ctl_child_t children[CTL_MAX_CHILDREN] = {{0}};
    size_t run_of[CTL_MAX_CHILDREN] = {0};
    for (size_t next = 0, running = 0, slot;;) {
        for (slot = 0; slot < parallel; slot++) {
            for (; next < count && !children[slot].pid; next++) {
                run_of[slot] = next;
                running +=
                    !runs[next].results && start(&runs[next], &children[slot], command, context);
            }
        }
        ctl_progress("%s: %zu of %zu done", command->name, next - running, count);
        if (!running || !ctl_children_await(children, parallel, &slot))
            break;
        collect(&runs[run_of[slot]], &children[slot]);
        running--;
    }
    ctl_progress_clear();
}

json_t *ctl_node_run_failure(const ctl_node_run_t *run)
{
    json_t *last = json_array_get(run->results, json_array_size(run->results) - 1);
    return json_object_get(last, "error") ? last : NULL;
}
