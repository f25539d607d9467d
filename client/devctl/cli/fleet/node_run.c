#include "client/devctl/cli/fleet/node_run.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/devctl/cli/output/progress.h"
#include "client/devctl/cli/text.h"

#define REAP_MS 5

static json_t *failure_json(const ctl_node_run_t *errand, dev_status_t status, const char *message)
{
    json_t *failure = json_object();
    if (errand->host->endpoint)
        json_object_set_new(failure, "endpoint", ctl_json_text(errand->host->endpoint));
    if (errand->device)
        json_object_set_new(failure, "device", ctl_json_text(errand->device));
    return ctl_json_merge(failure, json_pack("{so ss}", "error", ctl_json_text(message), "status",
                                             dev_status_name(status)));
}

static _Noreturn void run_in_child(const ctl_node_run_t *errand, const ctl_command_t *command,
                                   ctl_context_t context)
{
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(fileno(errand->output), STDOUT_FILENO);
    ctl_progress_mute();
    ctl_target_t *target = &context.target;
    target->endpoint = errand->host->endpoint;
    target->server_key = errand->host->server_key ? errand->host->server_key : target->server_key;
    target->device = errand->device;
    target->one_of_many = true;
    context.report = (ctl_report_t){.json = true};

    dev_error_t err;
    dev_status_t status = ctl_command_run(command, &context, &err);
    if (status != DEV_OK) {
        context.report.sheet = NULL;
        ctl_report_add(&context.report, NULL, failure_json(errand, status, err.message), &err);
    }
    ctl_target_close(target, &err);
    _exit(EXIT_SUCCESS);
}

static void note_failure(ctl_node_run_t *errand, const char *message)
{
    json_array_append_new(errand->results, failure_json(errand, DEV_ERR_SYSTEM, message));
}

/* Returns whether it runs. */
static bool start(ctl_node_run_t *errand, const ctl_command_t *command,
                  const ctl_context_t *context)
{
    errand->results = json_array();
    int fd = memfd_create("devctl-results", MFD_CLOEXEC);
    errand->output = fd >= 0 ? fdopen(fd, "r") : NULL;
    fflush(NULL);
    errand->pid = errand->output ? fork() : -1;
    if (errand->pid == 0)
        run_in_child(errand, command, *context);
    if (errand->pid > 0)
        return true;
    note_failure(errand, ctl_text("cannot start a process: %s", strerror(errno)).text);
    if (errand->output)
        fclose(errand->output);
    return false;
}

/* Returns whether it has just ended. */
static bool reap(ctl_node_run_t *errand)
{
    int status = 0;
    if (errand->pid <= 0 || waitpid(errand->pid, &status, WNOHANG) == 0)
        return false;
    errand->pid = 0;
    rewind(errand->output);
    for (json_t *result; (result = json_loadf(errand->output, JSON_DISABLE_EOF_CHECK, NULL));)
        json_array_append_new(errand->results, result);
    fclose(errand->output);
    if (WIFSIGNALED(status))
        note_failure(errand, ctl_text("devctl's own process was killed by signal %d (%s)",
                                      WTERMSIG(status), strsignal(WTERMSIG(status)))
                                 .text);
    else if (WEXITSTATUS(status) != EXIT_SUCCESS)
        note_failure(errand, "devctl's own process failed");
    return true;
}

void ctl_node_runs_execute(ctl_node_run_t *errands, size_t count, size_t parallel,
                           const ctl_command_t *command, const ctl_context_t *context)
{
    for (size_t next = 0, running = 0, shown = SIZE_MAX; next < count || running;) {
        for (; next < count && running < parallel; next++)
            running += !errands[next].results && start(&errands[next], command, context);
        if (shown != next - running)
            ctl_progress("%s: %zu of %zu done", command->name, shown = next - running, count);
        poll(NULL, 0, REAP_MS);
        for (size_t i = 0; i < next; i++)
            running -= reap(&errands[i]);
    }
    ctl_progress_clear();
}

json_t *ctl_node_run_failure(const ctl_node_run_t *errand)
{
    json_t *last = json_array_get(errand->results, json_array_size(errand->results) - 1);
    return json_object_get(last, "error") ? last : NULL;
}
