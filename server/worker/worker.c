/* The worker's one loop: retire what the device has finished, give each awake session a turn, the
 * least served first, and sleep when nobody can go on. */
#include "server/worker/worker.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/clock.h"
#include "server/log.h"
#include "server/spawn.h"
#include "server/worker/commands.h"
#include "server/worker/part.h"

/* A turn ends after this many commands or this much device time. A transfer counts as several. */
#define TURN_STEPS     256
#define TURN_NS        (200 * DEV_US)
#define TRANSFER_BYTES (4 * DEV_KIB) /* for each step */

#define SPIN_NS        (200 * DEV_US) /* how long an empty channel is watched before sleeping on it */
#define DEVICE_POLL_NS (50 * DEV_US)
#define TRIM_NS        DEV_S

typedef TAILQ_HEAD(session_list, session) session_list_t;

typedef struct {
    device_t device;
    jobs_t jobs;
    int control, poller;
    bool stopping;
    bool woken;                /* a part has woken a session since the round began */
    session_list_t sessions;   /* open ones, by `link` */
    session_list_t closed;     /* those that still have jobs in flight, by `link` */
    session_list_t awake;      /* by `awake_link`, the least served first */
    int64_t served_floor_ns;   /* where a session that wakes starts: idle time earns no credit */
    int64_t served_ceiling_ns; /* in this round, a session past it starts no op */
    int64_t trim_ns;
    watch_t control_watch, device_watch;
    struct epoll_event events[64]; /* the latest wait's */
    int event_count;
} worker_t;

static worker_t this_worker;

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

static void insert_in_order(session_list_t *list, session_t *session)
{
    session_t *before = TAILQ_LAST(list, session_list);
    while (before && before->served_ns > session->served_ns)
        before = TAILQ_PREV(before, session_list, awake_link);
    if (before)
        TAILQ_INSERT_AFTER(list, before, session, awake_link);
    else
        TAILQ_INSERT_HEAD(list, session, awake_link);
}

static void wake(worker_t *worker, session_t *session)
{
    if (session->awake)
        return;
    session->awake = true;
    session->served_ns = DEV_MAX(session->served_ns, worker->served_floor_ns);
    insert_in_order(&worker->awake, session);
}

void worker_wake(session_t *session)
{
    wake(&this_worker, session);
    this_worker.woken = true;
}

static void put_to_sleep(worker_t *worker, session_t *session)
{
    if (session->awake)
        TAILQ_REMOVE(&worker->awake, session, awake_link);
    session->awake = false;
}

static void close_session(worker_t *worker, session_t *session)
{
    parts_close_session(session);
    put_to_sleep(worker, session);
    worker_unwatch(&session->bell);
    session_close(session);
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
        session_destroy(&session);
    }
}

static void answer_bell(watch_t *watch)
{
    session_t *session = (session_t *)((char *)watch - offsetof(session_t, bell));
    dev_channel_answer_bell(session->channel);
    if (dev_channel_broken(session->channel))
        close_session(&this_worker, session);
    else
        wake(&this_worker, session);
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
    wake(worker, session);
    session->bell = (watch_t){dev_channel_bell(session->channel), answer_bell};
    dev_status_t status = worker_watch(&session->bell, err);
    if (status == DEV_OK)
        status = parts_open_session(session, err);
    if (status != DEV_OK)
        close_session(worker, session);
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

/* ---- Scheduling ---- */

/* Returns whether the session may be able to go on at once, or soon enough to spin for. */
static bool give_turn(worker_t *worker, session_t *session, int64_t now)
{
    int64_t start_ns = session->served_ns;
    size_t steps = 0, bytes = 0;
    step_t step = STEP_DONE;
    jobs_hold(&worker->jobs, start_ns > worker->served_ceiling_ns);
    while (steps + bytes / TRANSFER_BYTES < TURN_STEPS && session->served_ns - start_ns < TURN_NS &&
           (step = commands_step(session, &worker->jobs, &bytes)) == STEP_DONE)
        steps++;
    if (dev_channel_broken(session->channel)) {
        close_session(worker, session);
        return false;
    }
    if (steps) {
        session->progress_ns = now;
        worker->served_floor_ns = DEV_MAX(worker->served_floor_ns, start_ns);
    }
    /* Ops that finish as they start leave the device empty at the end of the turn. It stays theirs,
     * or a session with long ops would slip one in after every turn. */
    if (step == STEP_DONE && dev_op_info(session->command.code) && session->served_ns > start_ns)
        worker->served_ceiling_ns = DEV_MIN(worker->served_ceiling_ns, session->served_ns);
    if (step == STEP_AWAITING_PART && !worker->woken)
        put_to_sleep(worker, session);
    if (step != STEP_AWAITING_CHANNEL)
        return step == STEP_DONE;
    /* Spinning beside a running op would take a core from it. */
    if ((now - session->progress_ns < SPIN_NS && jobs_idle(&worker->jobs)) ||
        !dev_channel_arm(session->channel))
        return true;
    put_to_sleep(worker, session);
    worker->trim_ns = DEV_MIN(worker->trim_ns, now + TRIM_NS);
    return false;
}

static void sort_awake(worker_t *worker)
{
    session_t *session = TAILQ_FIRST(&worker->awake);
    TAILQ_INIT(&worker->awake);
    for (session_t *next; session; session = next) {
        next = TAILQ_NEXT(session, awake_link);
        insert_in_order(&worker->awake, session);
    }
}

/* Returns whether another round is worth starting without sleeping first. */
static bool run_round(worker_t *worker, int64_t now)
{
    jobs_retire(&worker->jobs);
    sort_awake(worker);
    worker->served_ceiling_ns = DEV_NEVER;
    uint64_t retired = jobs_retired(&worker->jobs);
    worker->woken = false;
    jobs_hold(&worker->jobs, false);
    bool again = parts_step();
    for (session_t *session = TAILQ_FIRST(&worker->awake), *next; session; session = next) {
        next = TAILQ_NEXT(session, awake_link);
        again |= give_turn(worker, session, now);
    }
    destroy_closed(worker);
    /* A job that retired in one session's turn may be what an earlier one waits for. */
    return again || worker->woken || jobs_retired(&worker->jobs) != retired;
}

static void trim_channels(worker_t *worker, int64_t now)
{
    worker->trim_ns = DEV_NEVER;
    session_t *session;
    TAILQ_FOREACH (session, &worker->sessions, link) {
        if (!session->trimmed && !session->awake && now - session->progress_ns >= TRIM_NS)
            session->trimmed = dev_channel_trim(session->channel);
        if (!session->trimmed)
            worker->trim_ns = now + TRIM_NS;
    }
}

/* ---- The loop ---- */

static void tell_watchdog(worker_t *worker, int64_t busy_since_ns)
{
    if (jobs_idle(&worker->jobs))
        atomic_store_explicit(&worker->device.page->busy_since_ns, busy_since_ns,
                              memory_order_relaxed);
}

/* Returns the timeout to wait for events with, which is 0 if it has done the waiting itself. */
static int rest(worker_t *worker, bool again)
{
    /* Even the shortest sleep would be most of a short op's time on a device that is polled. */
    bool polling = worker->device.handle->wake_fd < 0 && !jobs_idle(&worker->jobs);
    if (again || (polling && dev_now_ns() - worker->device.page->busy_since_ns < SPIN_NS)) {
        sched_yield();
        return 0;
    }
    if (polling) {
        ppoll(&(struct pollfd){worker->poller, POLLIN, 0}, 1, &(struct timespec){0, DEVICE_POLL_NS},
              NULL);
        return 0;
    }
    return dev_ms_until(worker->trim_ns);
}

static void hear_device(watch_t *watch)
{
    eventfd_t count;
    eventfd_read(watch->fd, &count);
}

static void serve(worker_t *worker)
{
    for (;;) {
        int64_t now = dev_now_ns();
        tell_watchdog(worker, now);
        while (worker->stopping && !TAILQ_EMPTY(&worker->sessions))
            close_session(worker, TAILQ_FIRST(&worker->sessions));
        bool again = run_round(worker, now);
        if (worker->stopping && jobs_idle(&worker->jobs))
            return;
        if (now >= worker->trim_ns)
            trim_channels(worker, now);

        tell_watchdog(worker, 0);
        worker->event_count = epoll_wait(worker->poller, worker->events, DEV_COUNT(worker->events),
                                         rest(worker, again));
        tell_watchdog(worker, dev_now_ns());
        for (int i = 0; i < worker->event_count; i++) {
            watch_t *watch = worker->events[i].data.ptr;
            if (watch)
                watch->ready(watch);
        }
    }
}

static dev_status_t start(worker_t *worker, dev_error_t *err)
{
    device_t *device = &worker->device;
    backend_choice_t choice;
    DEV_TRY(backend_parse_name(device->name, &choice, err));
    device->backend = choice.backend;
    trials_attach(&device->page->trials);
    DEV_TRY(device->backend->open(choice.ordinal, &device->page->backend, &device->handle, err));
    device->page->info = device->handle->info;
    kernels_publish(device);
    tuning_open(&device->tuning, device->page->state_dir, device->backend->kind,
                &device->handle->info);

    worker->poller = epoll_create1(EPOLL_CLOEXEC);
    worker->control_watch = (watch_t){worker->control, read_control};
    worker->device_watch = (watch_t){device->handle->wake_fd, hear_device};
    DEV_TRY(worker_watch(&worker->control_watch, err));
    if (device->handle->wake_fd >= 0)
        DEV_TRY(worker_watch(&worker->device_watch, err));
    DEV_TRY(parts_start(&worker->jobs, err));
    return control_send(worker->control, NULL, 0, NULL, err);
}

int worker_main(const char *device_name)
{
    worker_t *worker = &this_worker;
    int fds[CONTROL_MAX_FDS];
    worker->control = spawn_adopt("devd-worker");
    if (worker->control < 0 || control_receive(worker->control, fds, NULL) != 1 ||
        !(worker->device.page = shared_page_attach(fds[0], sizeof(status_page_t)))) {
        log_line(LOG_ERROR, WORKER_FLAG " is for devd's own use");
        return EXIT_FAILURE;
    }
    worker->device.name = device_name;
    worker->jobs.device = &worker->device;
    worker->trim_ns = DEV_NEVER;
    TAILQ_INIT(&worker->sessions);
    TAILQ_INIT(&worker->closed);
    TAILQ_INIT(&worker->awake);

    dev_error_t err;
    if (start(worker, &err) != DEV_OK)
        device_give_up(&worker->device, &err);
    serve(worker);
    parts_stop(&worker->device);
    tuning_close(&worker->device.tuning);
    worker->device.backend->close(worker->device.handle);
    return EXIT_SUCCESS;
}
