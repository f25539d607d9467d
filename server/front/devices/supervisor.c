#include "server/front/devices/supervisor.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/units.h"
#include "proto/wire/command.h"
#include "server/log.h"
#include "server/spawn.h"

#define START_LIMIT_NS (120 * DEV_S) /* vendor runtimes can take most of a minute */
#define STEADY_NS      (10 * DEV_S)  /* a worker that lasts this long ends a run of failures */
#define HANDOVER_NS    (10 * DEV_MS)
#define MAX_HANDOVERS  1024

/* The wait doubles with each failure in a row. It stays short for a worker that did become ready,
 * since then a client's op is the likely cause, and the other clients should not pay for it. */
#define FIRST_BACKOFF_NS     (50 * DEV_MS)
#define MAX_BACKOFF_NS       (30 * DEV_S)
#define MAX_READY_BACKOFF_NS (500 * DEV_MS)

static void enter(supervisor_t *supervisor, worker_state_t state)
{
    supervisor->state = state;
    supervisor->since_ns = supervisor->loop->now_ns;
    supervisor->watchdog = (watchdog_t){.waiting = false};
    loop_tick_by(supervisor->loop, supervisor->since_ns);
}

/* An admission that the control socket has not yet had room for, with the worker's end of the
 * channel if the session is new. */
typedef struct handover {
    STAILQ_ENTRY(handover) link;
    int fds[DEV_CHANNEL_FDS];
    size_t fd_count;
    admission_t admission;
} handover_t;

static void drop_handover(supervisor_t *supervisor)
{
    handover_t *oldest = STAILQ_FIRST(&supervisor->handovers);
    STAILQ_REMOVE_HEAD(&supervisor->handovers, link);
    supervisor->handover_count--;
    for (size_t i = 0; i < oldest->fd_count; i++)
        close(oldest->fds[i]);
    free(oldest);
}

/* A send fails because the worker is behind, or else because it is dying, and then its dismissal
 * drops the rest. */
static void send_handovers(supervisor_t *supervisor)
{
    dev_error_t ignored;
    for (handover_t *next; (next = STAILQ_FIRST(&supervisor->handovers)) &&
                           control_send(supervisor->control, next->fds, next->fd_count,
                                        &next->admission, &ignored) == DEV_OK;)
        drop_handover(supervisor);
    if (supervisor->handover_count)
        loop_tick_by(supervisor->loop, supervisor->loop->now_ns + HANDOVER_NS);
}

static void hand_over(supervisor_t *supervisor, handover_t *handover, size_t fd_count,
                      const admission_t *admission)
{
    handover->fd_count = fd_count;
    handover->admission = *admission;
    STAILQ_INSERT_TAIL(&supervisor->handovers, handover, link);
    supervisor->handover_count++;
    send_handovers(supervisor);
}

void supervisor_dismiss(supervisor_t *supervisor)
{
    while (supervisor->handover_count)
        drop_handover(supervisor);
    if (supervisor->control < 0)
        return;
    loop_forget(supervisor->loop, supervisor->control);
    close(supervisor->control);
    if (supervisor->poller >= 0)
        close(supervisor->poller);
    supervisor->control = supervisor->poller = -1;
}

static void fill_page(const supervisor_t *supervisor)
{
    const options_t *options = supervisor->options;
    status_page_t *page = supervisor->page;
    page->backend.threads = (unsigned)options->threads;
    memcpy(page->backend.kernel_dir, options->kernel_dir, sizeof options->kernel_dir);
    memcpy(page->state_dir, options->state_dir, sizeof options->state_dir);
    page->allow_sent_kernels = options->allow_sent_kernels;
    page->budget_slot = supervisor->index;
    page->crash_guard = supervisor->crash_guard;
}

static dev_status_t start_worker(supervisor_t *supervisor, dev_error_t *err)
{
    int page_fd;
    supervisor->page = shared_page_create(sizeof *supervisor->page, &page_fd, err);
    if (!supervisor->page)
        return err->status;
    fill_page(supervisor);
    dev_status_t status = spawn_start(WORKER_FLAG, supervisor->name.text, &supervisor->pid,
                                      &supervisor->control, err);
    if (status == DEV_OK)
        status = worker_services_send(supervisor->services, supervisor->name.text,
                                      supervisor->control, page_fd, err);
    if (status == DEV_OK)
        status = loop_watch(supervisor->loop, supervisor->control,
                            (watch_t){WATCH_WORKER, supervisor->index}, err);
    close(page_fd);
    enter(supervisor, WORKER_STARTING);
    return status;
}

dev_status_t supervisor_open(supervisor_t *supervisor, const device_name_t *name,
                             const options_t *options, loop_t *loop, worker_services_t *services,
                             size_t index, dev_error_t *err)
{
    *supervisor = (supervisor_t){.name = *name,
                                 .options = options,
                                 .loop = loop,
                                 .services = services,
                                 .index = index,
                                 .control = -1,
                                 .poller = -1};
    STAILQ_INIT(&supervisor->handovers);
    services->budget->slot_count = index + 1;
    return start_worker(supervisor, err);
}

void supervisor_close(supervisor_t *supervisor, int64_t deadline_ns)
{
    supervisor_dismiss(supervisor);
    /* One that is stuck in a driver outlasts even SIGKILL, and is left to init. */
    while (supervisor->pid && waitpid(supervisor->pid, NULL, WNOHANG) == 0 &&
           dev_now_ns() < deadline_ns + DEV_S) {
        if (dev_now_ns() >= deadline_ns || supervisor->state != WORKER_READY)
            kill(supervisor->pid, SIGKILL);
        poll(NULL, 0, 1);
    }
    shared_page_destroy(supervisor->page, sizeof *supervisor->page);
}

static int64_t next_backoff_ns(supervisor_t *supervisor)
{
    bool ready = supervisor->state == WORKER_READY;
    if (ready && supervisor->loop->now_ns - supervisor->since_ns >= STEADY_NS)
        supervisor->failures = 0;
    unsigned earlier = supervisor->failures++;
    int64_t wait_ns = earlier ? FIRST_BACKOFF_NS << DEV_MIN(earlier - 1, 20) : 0;
    return DEV_MIN(wait_ns, ready ? MAX_READY_BACKOFF_NS : MAX_BACKOFF_NS);
}

static bool blame_trial(supervisor_t *supervisor)
{
    const crash_guard_t *crash_guard = supervisor->page ? &supervisor->page->crash_guard : NULL;
    if (!crash_guard || !crash_guard_note_loss(&supervisor->crash_guard, crash_guard))
        return false;
    dev_error_append(&supervisor->fault, ", in the check of %.*s, which is now off",
                     (int)sizeof crash_guard->current_name, crash_guard->current_name);
    return true;
}

/* Gives the worker up, for the reason in `fault`. Returns true, for the callers' sake. */
static bool lose_worker(supervisor_t *supervisor)
{
    supervisor->lost_in_trial = blame_trial(supervisor);
    dev_text_sanitize(supervisor->fault.message);
    supervisor->fault.status = DEV_ERR_DEVICE_LOST;
    supervisor->restart_ns = supervisor->loop->now_ns;
    if (!supervisor->lost_in_trial)
        supervisor->restart_ns += next_backoff_ns(supervisor);
    supervisor_dismiss(supervisor);
    supervisor->earlier = supervisor_describe(supervisor);
    shared_page_destroy(supervisor->page, sizeof *supervisor->page);
    supervisor->page = NULL;
    if (supervisor->pid)
        kill(supervisor->pid, SIGKILL);
    enter(supervisor, supervisor->pid ? WORKER_DYING : WORKER_ABSENT);
    return true;
}

/* " during matmul", or nothing. */
static dev_text_t during(const supervisor_t *supervisor)
{
    uint64_t code = supervisor->page->running_op;
    if (!code && supervisor->state != WORKER_STARTING)
        return (dev_text_t){""};
    return dev_text_format(" during %s", code ? dev_command_name(code) : "its start");
}

void supervisor_on_input(supervisor_t *supervisor)
{
    int fds[CONTROL_MAX_FDS] = {-1};
    if (supervisor->control < 0)
        return;
    if (control_receive(supervisor->control, fds, NULL) < 0) {
        supervisor_dismiss(supervisor); /* it is exiting, and SIGCHLD will say how */
        return;
    }
    supervisor->poller = fds[0];
    backend_info_t *info = &supervisor->info;
    *info = supervisor->page->info;
    DEV_TEXT_CLEAN(info->description);
    DEV_TEXT_CLEAN(info->arch);
    enter(supervisor, WORKER_READY);
    log_about((log_subject_t){.device = supervisor->name.text}, LOG_INFO,
              "%s is ready: %s, %s, %s, worker %d", supervisor->name.text, info->description,
              info->arch, dev_size_text(info->memory_total).text, (int)supervisor->pid);
}

bool supervisor_on_child(supervisor_t *supervisor)
{
    int status;
    if (!supervisor->pid || waitpid(supervisor->pid, &status, WNOHANG) <= 0)
        return false;
    supervisor->pid = 0;
    memory_budget_release(supervisor->services->budget, supervisor->index, 0);
    if (supervisor->state == WORKER_DYING) {
        enter(supervisor, WORKER_ABSENT);
        return false;
    }
    const char *words = supervisor->page->last_words;
    if (words[0])
        dev_error_set(&supervisor->fault, DEV_ERR_DEVICE_LOST, "%.*s",
                      (int)sizeof supervisor->page->last_words, words);
    else
        dev_error_set(&supervisor->fault, DEV_ERR_DEVICE_LOST, "its worker %s%s",
                      spawn_exit_text(status).text, during(supervisor).text);
    return lose_worker(supervisor);
}

/* Ends a worker whose `progress` has not changed for `limit_ns` while work was waiting. */
static bool enforce(supervisor_t *supervisor, bool waiting, uint64_t progress, int64_t limit_ns,
                    const char *limit)
{
    loop_t *loop = supervisor->loop;
    if (!watchdog_check(&supervisor->watchdog, loop->now_ns, waiting, progress, limit_ns)) {
        if (waiting || supervisor->sessions)
            loop_tick_by(loop, loop->now_ns + watchdog_interval_ns(limit_ns));
        return false;
    }
    dev_error_set(&supervisor->fault, DEV_ERR_DEVICE_LOST, "its worker passed %s of %g s%s", limit,
                  (double)limit_ns / 1e9, during(supervisor).text);
    return lose_worker(supervisor);
}

/* Looking at the worker's own poller finds one that sleeps through an event, and wakes nobody. */
static bool watch_ready_worker(supervisor_t *supervisor)
{
    send_handovers(supervisor);
    const status_page_t *page = supervisor->page;
    uint64_t busy_since_ns = (uint64_t)page->busy_since_ns;
    bool waiting = busy_since_ns || poll(&(struct pollfd){supervisor->poller, POLLIN, 0}, 1, 0) > 0;
    /* By this name in the error, `devctl test` tells a hang from a crash. */
    return enforce(supervisor, waiting, busy_since_ns + page->sleeps,
                   supervisor->options->op_timeout_ns, "devd's --op-timeout");
}

bool supervisor_on_tick(supervisor_t *supervisor)
{
    if (supervisor->state == WORKER_READY)
        return watch_ready_worker(supervisor);
    if (supervisor->state == WORKER_STARTING)
        return enforce(supervisor, true, 0, START_LIMIT_NS, "the time limit");
    if (supervisor->state == WORKER_DYING)
        return false;
    if (supervisor->loop->now_ns < supervisor->restart_ns) {
        loop_tick_by(supervisor->loop, supervisor->restart_ns);
        return false;
    }
    dev_error_t err;
    supervisor->restarts++;
    if (start_worker(supervisor, &err) == DEV_OK)
        return false;
    supervisor->fault = err;
    return lose_worker(supervisor);
}

static dev_status_t require_ready(const supervisor_t *supervisor, dev_error_t *err)
{
    if (supervisor->state != WORKER_READY || supervisor->control < 0)
        return dev_fail(err, DEV_ERR_DEVICE_LOST, "%s is restarting, so try again shortly: %s",
                        supervisor->name.text,
                        supervisor->state == WORKER_READY ? "its worker is exiting"
                                                          : supervisor->fault.message);
    return DEV_OK;
}

dev_status_t supervisor_page(const supervisor_t *supervisor, const status_page_t **out_page,
                             dev_error_t *err)
{
    *out_page = supervisor->page;
    return require_ready(supervisor, err);
}

dev_status_t supervisor_connect(supervisor_t *supervisor, const admission_t *admission,
                                dev_channel_t **out_channel, dev_error_t *err)
{
    DEV_TRY(require_ready(supervisor, err));
    if (supervisor->handover_count >= MAX_HANDOVERS)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "%d new sessions are already waiting for %s: try again shortly",
                        MAX_HANDOVERS, supervisor->name.text);
    handover_t *handover = malloc(sizeof *handover);
    dev_status_t status =
        handover ? dev_channel_create(out_channel, handover->fds, err) : dev_out_of_memory(err);
    if (status != DEV_OK) {
        free(handover);
        return status;
    }
    hand_over(supervisor, handover, DEV_CHANNEL_FDS, admission);
    loop_tick_by(supervisor->loop, supervisor->loop->now_ns); /* starts the watchdog */
    return DEV_OK;
}

dev_status_t supervisor_update(supervisor_t *supervisor, const admission_t *admission,
                               dev_error_t *err)
{
    DEV_TRY(require_ready(supervisor, err));
    handover_t *handover = malloc(sizeof *handover);
    if (!handover)
        return dev_out_of_memory(err);
    hand_over(supervisor, handover, 0, admission);
    return DEV_OK;
}

static const usage_t no_usage;

const usage_t *supervisor_usage(const supervisor_t *supervisor, const admission_t *admission)
{
    const usage_t *usage = supervisor->page ? &supervisor->page->sessions[admission->slot] : NULL;
    return usage && usage->id == admission->id ? usage : &no_usage;
}

static uint64_t memory_total(const supervisor_t *supervisor)
{
    const backend_info_t *info = &supervisor->info;
    return info->uses_host_memory ? memory_budget_share(supervisor->services->budget,
                                                        supervisor->index, info->memory_total)
                                  : info->memory_total;
}

dev_device_info_t supervisor_describe(const supervisor_t *supervisor)
{
    bool ready = supervisor->state == WORKER_READY;
    const dev_device_info_t *earlier = &supervisor->earlier;
    const usage_t *total = supervisor->page ? &supervisor->page->total : &no_usage;
    return (dev_device_info_t){
        .name = supervisor->name.text,
        .state = ready ? "ready" : "restarting",
        .description = supervisor->info.description,
        .arch = supervisor->info.arch,
        .last_fault = supervisor->fault.message,
        .memory_used = ready && supervisor->page ? supervisor->page->memory_used : 0,
        .memory_total = memory_total(supervisor),
        .threads = supervisor->info.threads,
        .sessions = supervisor->sessions,
        .worker_pid = (uint64_t)supervisor->pid,
        .restarts = supervisor->restarts,
        .ops = earlier->ops + total->ops,
        .device_ns = earlier->device_ns + total->device_ns,
        .bytes_written = earlier->bytes_written + total->bytes_written,
        .bytes_read = earlier->bytes_read + total->bytes_read,
    };
}
