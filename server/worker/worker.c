/* The worker's one loop: take in sessions, retire what the device has finished, run a round of
 * turns, and sleep when nobody can go on. */
#include "server/worker/worker.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "server/log.h"
#include "server/spawn.h"
#include "server/worker/exec/scheduler.h"
#include "server/worker/graph/graph_commands.h"
#include "server/worker/modules/modules.h"
#include "server/worker/peer_copy/peer_copy.h"

#define DEVICE_POLL_NS (50 * DEV_US)
#define LISTEN_NS      (10 * DEV_US) /* between looks at the descriptors, while there is no sleep */
#define TRIM_NS        DEV_S

typedef struct {
    device_t device;
    jobs_t jobs;
    scheduler_t scheduler;
    int control, poller;
    bool stopping;
    session_list_t sessions; /* open ones, by `link` */
    session_list_t closed;   /* those that still have jobs in flight, by `link` */
    int64_t trim_ns, listened_ns;
    watch_t control_watch, device_watch;
    struct epoll_event events[64]; /* the latest wait's */
    int event_count;
} worker_t;

static worker_t this_worker;

static const command_group_t *const groups[] = {
    &tensor_group,
    &graphs_group,
    &modules_group,
    &peer_copy_group,
};

static const handler_t *handlers[DEV_CODES_END];

const handler_t *command_groups_handler(uint64_t code)
{
    return code < DEV_CODES_END ? handlers[code] : NULL;
}

_Noreturn void device_give_up(device_t *device, const dev_error_t *err)
{
    snprintf(device->page->last_words, sizeof device->page->last_words, "%s", err->message);
    _exit(EXIT_FAILURE);
}

dev_status_t worker_watch(watch_t *watch, dev_error_t *err)
{
    struct epoll_event event = {EPOLLIN, {watch}};
    if (epoll_ctl(this_worker.poller, EPOLL_CTL_ADD, watch->fd, &event) != 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot watch a descriptor: %s", strerror(errno));
    return DEV_OK;
}

void worker_unwatch(watch_t *watch)
{
    epoll_ctl(this_worker.poller, EPOLL_CTL_DEL, watch->fd, NULL);
    for (int i = 0; i < this_worker.event_count; i++)
        if (this_worker.events[i].data.ptr == watch)
            this_worker.events[i].data.ptr = NULL;
}

/* ---- Sessions ---- */

static void plan_trim(worker_t *worker)
{
    if (worker->trim_ns == DEV_NEVER)
        worker->trim_ns = dev_now_ns() + TRIM_NS;
}

void worker_wake(session_t *session)
{
    scheduler_wake(&this_worker.scheduler, session);
    plan_trim(&this_worker);
}

static void close_session(session_t *session)
{
    worker_t *worker = &this_worker;
    for (size_t i = DEV_COUNT(groups); i-- > 0;)
        if (groups[i]->close_session)
            groups[i]->close_session(session);
    scheduler_remove(&worker->scheduler, session);
    worker_unwatch(&session->bell);
    session_close(session);
    jobs_resume(&worker->jobs, session); /* which drops them */
    TAILQ_REMOVE(&worker->sessions, session, link);
    TAILQ_INSERT_TAIL(&worker->closed, session, link);
}

static void destroy_closed(worker_t *worker)
{
    for (session_t *session = TAILQ_FIRST(&worker->closed), *next; session; session = next) {
        next = TAILQ_NEXT(session, link);
        if (session->jobs)
            continue;
        TAILQ_REMOVE(&worker->closed, session, link);
        scheduler_on_departure(&worker->scheduler, session);
        session_destroy(&session);
        plan_trim(worker);
    }
}

static void answer_bell(watch_t *watch)
{
    session_t *session = (session_t *)((char *)watch - offsetof(session_t, bell));
    dev_channel_answer_bell(session->channel);
    if (dev_channel_broken(session->channel))
        close_session(session);
    else
        worker_wake(session);
}

/* The front may give a slot away before the worker has seen its session end. */
static void vacate_slot(worker_t *worker, size_t slot)
{
    session_t *session;
    TAILQ_FOREACH (session, &worker->sessions, link)
        if (session->admission.slot == slot)
            session->account->usage = NULL;
}

static void update_session(worker_t *worker, const admission_t *admission)
{
    session_t *session;
    TAILQ_FOREACH (session, &worker->sessions, link) {
        if (session->admission.id != admission->id)
            continue;
        session->admission.user.admin = admission->user.admin;
        session->admission.user.limits = admission->user.limits;
        account_set_limits(session->account, &admission->user.limits);
    }
}

static dev_status_t open_session(worker_t *worker, const admission_t *admission, const int *fds,
                                 int count, dev_error_t *err)
{
    if (count != DEV_CHANNEL_FDS) {
        while (count > 0)
            close(fds[--count]);
        return dev_fail(err, DEV_ERR_SYSTEM, "the worker has run out of descriptors");
    }
    tuning_refresh(&worker->device.tuning);
    vacate_slot(worker, admission->slot);
    session_t *session;
    DEV_TRY(session_create(&worker->device, admission, fds, &session, err));
    TAILQ_INSERT_TAIL(&worker->sessions, session, link);
    worker_wake(session);
    session->bell = (watch_t){dev_channel_bell(session->channel), answer_bell};
    dev_status_t status = worker_watch(&session->bell, err);
    for (size_t i = 0; i < DEV_COUNT(groups) && status == DEV_OK; i++)
        if (groups[i]->open_session)
            status = groups[i]->open_session(session, err);
    if (status != DEV_OK)
        close_session(session);
    return status;
}

static void read_control(watch_t *watch)
{
    worker_t *worker = &this_worker;
    admission_t admission;
    int fds[CONTROL_MAX_FDS], count = control_receive(worker->control, fds, &admission);
    dev_error_t err;
    if (count < 0) {
        worker->stopping = true;
        worker_unwatch(watch);
    } else if (count == 0) {
        update_session(worker, &admission);
    } else if (open_session(worker, &admission, fds, count, &err) != DEV_OK) {
        log_line(LOG_ERROR, "%s cannot take a session: %s", worker->device.name, err.message);
    }
}

/* Gives back the pages of idle rings, and once every session is idle, freed memory. */
static void trim(worker_t *worker, int64_t now)
{
    worker->trim_ns = DEV_NEVER;
    bool busy = false;
    session_t *session;
    TAILQ_FOREACH (session, &worker->sessions, link) {
        if (!session->trimmed && !session->awake && now - session->progress_ns >= TRIM_NS)
            session->trimmed = dev_channel_trim(session->channel);
        if (!session->trimmed)
            worker->trim_ns = now + TRIM_NS;
        busy |= session->awake || session->jobs || now - session->progress_ns < TRIM_NS;
    }
    if (busy) {
        worker->trim_ns = now + TRIM_NS;
        return;
    }
    if (worker->device.backend->trim)
        worker->device.backend->trim(worker->device.handle);
    malloc_trim(0);
}

/* ---- The loop ---- */

static void tell_watchdog(worker_t *worker, int64_t busy_since_ns)
{
    if (jobs_idle(&worker->jobs))
        atomic_store_explicit(&worker->device.page->busy_since_ns, busy_since_ns,
                              memory_order_relaxed);
}

/* Returns the timeout to wait for events with, which is 0 if it has done the waiting itself. */
static int rest(worker_t *worker, round_t round, int64_t now)
{
    if (round == ROUND_BUSY)
        return 0;
    /* Even the shortest sleep would be most of a short op's time on a device that is polled. */
    bool polling = worker->device.handle->wake_fd < 0 && !jobs_idle(&worker->jobs);
    dev_spinner_t *spinner = &worker->scheduler.spinner;
    if (round == ROUND_SPINNING || (polling && now - worker->device.page->busy_since_ns < SPIN_NS &&
                                    !dev_spinner_resting(spinner, now))) {
        dev_spinner_yield(spinner, dev_now_ns());
        return 0;
    }
    if (polling) {
        ppoll(&(struct pollfd){worker->poller, POLLIN, 0}, 1, &(struct timespec){0, DEVICE_POLL_NS},
              NULL);
        return 0;
    }
    return dev_ms_until(DEV_MIN(jobs_next_check_ns(&worker->jobs), worker->trim_ns));
}

static void hear_device(watch_t *watch)
{
    eventfd_t count;
    eventfd_read(watch->fd, &count);
}

static void take_events(worker_t *worker, int timeout_ms)
{
    worker->event_count =
        epoll_wait(worker->poller, worker->events, DEV_COUNT(worker->events), timeout_ms);
    worker->listened_ns = dev_now_ns();
    tell_watchdog(worker, worker->listened_ns);
    if (worker->event_count > 0) /* any may free memory, as a drop does, with no session's help */
        plan_trim(worker);
    for (int i = 0; i < worker->event_count; i++) {
        watch_t *watch = worker->events[i].data.ptr;
        if (watch)
            watch->ready(watch);
    }
}

static round_t run_round(worker_t *worker, int64_t now)
{
    jobs_open_round(&worker->jobs, now);
    jobs_retire(&worker->jobs);
    uint64_t retired = jobs_retired(&worker->jobs);
    bool again = false;
    for (size_t i = 0; i < DEV_COUNT(groups); i++)
        again |= groups[i]->step && groups[i]->step();
    round_t round = scheduler_run_round(&worker->scheduler, now);
    destroy_closed(worker);
    return again || jobs_retired(&worker->jobs) != retired ? ROUND_BUSY : round;
}

static void serve(worker_t *worker)
{
    for (;;) {
        int64_t now = dev_now_ns();
        tell_watchdog(worker, now);
        if (now >= worker->trim_ns)
            trim(worker, now);
        while (worker->stopping && !TAILQ_EMPTY(&worker->sessions))
            close_session(TAILQ_FIRST(&worker->sessions));
        round_t round = run_round(worker, now);
        if (worker->stopping && jobs_idle(&worker->jobs))
            return;

        int timeout_ms = rest(worker, round, now);
        if (timeout_ms != 0 && jobs_idle(&worker->jobs)) {
            usage_add(&worker->device.page->sleeps, 1);
            tell_watchdog(worker, 0);
        }
        if (timeout_ms != 0 || now - worker->listened_ns >= LISTEN_NS)
            take_events(worker, timeout_ms);
    }
}

static dev_status_t start(worker_t *worker, int budget_fd, dev_error_t *err)
{
    device_t *device = &worker->device;
    backend_choice_t choice;
    DEV_TRY(backend_parse_name(device->name, &choice, err));
    device->backend = choice.backend;
    crash_guard_attach(&device->page->crash_guard);
    DEV_TRY(device->backend->open(choice.ordinal, &device->page->backend, &device->handle, err));
    device->page->info = device->handle->info;
    if (!device->handle->info.uses_host_memory)
        close(budget_fd);
    else if (!(device->budget = shared_page_attach(budget_fd, sizeof *device->budget)))
        return dev_out_of_memory(err);
    kernels_publish(device);
    tuning_open(&device->tuning, device->page->state_dir, device->backend->kind,
                &device->handle->info);

    worker->poller = epoll_create1(EPOLL_CLOEXEC);
    worker->control_watch = (watch_t){worker->control, read_control};
    worker->device_watch = (watch_t){device->handle->wake_fd, hear_device};
    DEV_TRY(worker_watch(&worker->control_watch, err));
    if (device->handle->wake_fd >= 0)
        DEV_TRY(worker_watch(&worker->device_watch, err));
    for (size_t i = 0; i < DEV_COUNT(groups); i++) {
        for (size_t code = 0; code < groups[i]->handler_count; code++)
            if (groups[i]->handlers[code].run)
                handlers[code] = &groups[i]->handlers[code];
        if (groups[i]->start)
            DEV_TRY(groups[i]->start(&worker->jobs, err));
    }
    return control_send(worker->control, &worker->poller, 1, NULL, err);
}

int worker_main(const char *device_name)
{
    worker_t *worker = &this_worker;
    int fds[CONTROL_MAX_FDS] = {-1, -1, -1, -1};
    worker->control = spawn_adopt("devd-worker");
    if (worker->control < 0 || control_receive(worker->control, fds, NULL) < 1 ||
        !(worker->device.page = shared_page_attach(fds[0], sizeof(status_page_t)))) {
        log_line(LOG_ERROR, WORKER_FLAG " is for devd's own use");
        return EXIT_FAILURE;
    }
    worker->device.name = device_name;
    worker->device.store_socket = fds[1];
    worker->device.ticket_socket = fds[2];
    worker->jobs.device = &worker->device;
    worker->trim_ns = DEV_NEVER;
    TAILQ_INIT(&worker->sessions);
    TAILQ_INIT(&worker->closed);
    scheduler_init(&worker->scheduler, &worker->jobs, close_session);

    dev_error_t err;
    if (start(worker, fds[3], &err) != DEV_OK)
        device_give_up(&worker->device, &err);
    serve(worker);
    for (size_t i = DEV_COUNT(groups); i-- > 0;)
        if (groups[i]->stop)
            groups[i]->stop(&worker->device);
    tuning_close(&worker->device.tuning);
    worker->device.backend->close(worker->device.handle);
    return EXIT_SUCCESS;
}
