#include "server/worker/blobs/blobs.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "server/log.h"
#include "server/store/post.h"
#include "server/worker/blobs/line.h"

/* A disk that hangs keeps a worker from starting or stopping for no longer than this. */
#define PATIENCE_NS (3 * DEV_S)

/* A load has up to three, which outlast it while the disk is slow. */
#define MAX_TASKS       (4 * MAX_SESSIONS)
#define MAX_LEFT_BEHIND 64 /* of them, by one user */

typedef struct pending {
    notice_t notice;
    STAILQ_ENTRY(pending) link;
} pending_t;

typedef struct task {
    blobs_t *blobs;
    void (*run)(void *);
    void *argument;
    pthread_t thread;
    atomic_bool done;
    char left_by[MAX_USER_NAME + 1];
    LIST_ENTRY(task) link;
} task_t;

struct blobs {
    postbox_t box;
    int poller, bell;
    LIST_HEAD(, task) tasks;
    int task_count;
    pthread_mutex_t mutex;
    STAILQ_HEAD(, pending) pending; /* they come before those in the socket */
};

int blobs_fd(const blobs_t *blobs)
{
    return blobs->poller;
}

int blobs_socket(const blobs_t *blobs)
{
    return blobs->box.socket;
}

void blobs_wake(blobs_t *blobs)
{
    eventfd_write(blobs->bell, 1);
}

/* ---- Threads ---- */

static void *run_task(void *argument)
{
    task_t *task = argument;
    task->run(task->argument);
    task->done = true;
    blobs_wake(task->blobs);
    return NULL;
}

static void reap_tasks(blobs_t *blobs)
{
    for (task_t *task = LIST_FIRST(&blobs->tasks), *next; task; task = next) {
        next = LIST_NEXT(task, link);
        if (!task->done)
            continue;
        pthread_join(task->thread, NULL);
        LIST_REMOVE(task, link);
        blobs->task_count--;
        free(task);
    }
}

dev_status_t blobs_spawn(blobs_t *blobs, const char *name, void (*run)(void *), void *argument,
                         dev_error_t *err)
{
    if (blobs->task_count == MAX_TASKS)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "too many loads are waiting for the store's disk: try again shortly");
    task_t *task = malloc(sizeof *task);
    if (!task)
        return dev_out_of_memory(err);
    *task = (task_t){.blobs = blobs, .run = run, .argument = argument};
    dev_status_t status = thread_start(&task->thread, name, run_task, task, err);
    if (status != DEV_OK) {
        free(task);
        return status;
    }
    LIST_INSERT_HEAD(&blobs->tasks, task, link);
    blobs->task_count++;
    return DEV_OK;
}

void blobs_leave_behind(blobs_t *blobs, const void *argument, const char *user)
{
    task_t *task;
    LIST_FOREACH (task, &blobs->tasks, link)
        if (task->argument == argument)
            snprintf(task->left_by, sizeof task->left_by, "%s", user);
}

dev_status_t blobs_admit(blobs_t *blobs, const char *user, dev_error_t *err)
{
    int count = 0;
    const task_t *task;
    LIST_FOREACH (task, &blobs->tasks, link)
        count += !task->done && task->left_by[0] && strcmp(task->left_by, user) == 0;
    if (count < MAX_LEFT_BEHIND)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_LIMIT,
                    "too many interrupted loads of %s are still waiting for the store's disk: try "
                    "again shortly",
                    user);
}

/* ---- Notices ---- */

static void add_pending(blobs_t *blobs, const notice_t *notice)
{
    pending_t *pending = malloc(sizeof *pending);
    if (!pending) {
        log_line(LOG_ERROR, "the host is out of memory");
        abort();
    }
    pending->notice = *notice;
    pthread_mutex_lock(&blobs->mutex);
    STAILQ_INSERT_TAIL(&blobs->pending, pending, link);
    pthread_mutex_unlock(&blobs->mutex);
    blobs_wake(blobs);
}

static bool take_pending(blobs_t *blobs, notice_t *out_notice)
{
    pthread_mutex_lock(&blobs->mutex);
    pending_t *pending = STAILQ_FIRST(&blobs->pending);
    if (pending)
        STAILQ_REMOVE_HEAD(&blobs->pending, link);
    pthread_mutex_unlock(&blobs->mutex);
    if (!pending)
        return false;
    *out_notice = pending->notice;
    free(pending);
    return true;
}

void blobs_refuse(blobs_t *blobs, uint64_t tag, const dev_error_t *why)
{
    add_pending(blobs, &(notice_t){.kind = NOTICE_REFUSED, .tag = tag, .error = *why});
}

static ssize_t receive(blobs_t *blobs, notice_t *out_notice)
{
    ssize_t result =
        dev_fd_receive(blobs->box.socket, out_notice, sizeof *out_notice, NULL, 0, MSG_DONTWAIT);
    if (result == DEV_FD_CLOSED)
        epoll_ctl(blobs->poller, EPOLL_CTL_DEL, blobs->box.socket, NULL);
    return result;
}

bool blobs_next_notice(blobs_t *blobs, notice_t *out_notice)
{
    eventfd_t count;
    eventfd_read(blobs->bell, &count);
    reap_tasks(blobs);
    postbox_flush(&blobs->box);
    if (take_pending(blobs, out_notice))
        return true;
    while (receive(blobs, out_notice) > 0)
        if (out_notice->kind != NOTICE_UP_TO_DATE)
            return true;
    return false;
}

void blobs_report_restoring(blobs_t *blobs, uint64_t version)
{
    report_t report = {.kind = REPORT_RESTORING, .version = version};
    postbox_send(&blobs->box, &report, offsetof(report_t, error));
}

void blobs_report_restored(blobs_t *blobs, uint64_t version, const dev_error_t *failure)
{
    report_t report = {.kind = REPORT_RESTORED, .version = version};
    if (failure)
        report.error = *failure;
    postbox_send(&blobs->box, &report, sizeof report);
}

void blobs_report_attached(blobs_t *blobs, uint64_t version, const char *user, int change)
{
    report_t report = {.kind = REPORT_ATTACHED, .version = version, .change = change};
    snprintf(report.user.name, sizeof report.user.name, "%s", user);
    postbox_send(&blobs->box, &report, offsetof(report_t, error));
}

/* ---- The start and the end ---- */

static bool await_input(int fd, int64_t deadline_ns)
{
    int timeout_ms = dev_ms_until(deadline_ns);
    return timeout_ms > 0 && poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) != 0;
}

/* So that the first session does not miss a module that is about to be restored. */
static void catch_up(blobs_t *blobs)
{
    int64_t deadline_ns = dev_now_ns() + PATIENCE_NS;
    notice_t notice;
    while (await_input(blobs->box.socket, deadline_ns)) {
        ssize_t result = receive(blobs, &notice);
        if (result == DEV_FD_CLOSED || (result > 0 && notice.kind == NOTICE_UP_TO_DATE))
            return;
        if (result > 0)
            add_pending(blobs, &notice);
    }
}

static void destroy(blobs_t *blobs)
{
    close(blobs->bell);
    close(blobs->poller);
    pthread_mutex_destroy(&blobs->mutex);
    free(blobs);
}

dev_status_t blobs_open(int socket, blobs_t **out_blobs, dev_error_t *err)
{
    blobs_t *blobs = calloc(1, sizeof *blobs);
    if (!blobs) {
        close(socket);
        return dev_out_of_memory(err);
    }
    pthread_mutex_init(&blobs->mutex, NULL);
    STAILQ_INIT(&blobs->pending);
    blobs->poller = epoll_create1(EPOLL_CLOEXEC);
    blobs->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    dev_status_t status = postbox_open(&blobs->box, socket, blobs->poller, NULL, err);
    if (status == DEV_OK && epoll_ctl(blobs->poller, EPOLL_CTL_ADD, blobs->bell,
                                      &(struct epoll_event){EPOLLIN, {NULL}}) != 0) {
        status = dev_fail(err, DEV_ERR_SYSTEM, "cannot watch a descriptor: %s", strerror(errno));
        postbox_close(&blobs->box);
    }
    if (status != DEV_OK) {
        destroy(blobs);
        return status;
    }
    catch_up(blobs);
    *out_blobs = blobs;
    return DEV_OK;
}

void blobs_close(blobs_t **blobs)
{
    blobs_t *self = *blobs;
    notice_t ignored;
    *blobs = NULL;
    if (!self)
        return;
    int64_t deadline_ns = dev_now_ns() + PATIENCE_NS;
    do
        while (blobs_next_notice(self, &ignored)) {
        }
    while (!LIST_EMPTY(&self->tasks) && await_input(self->bell, deadline_ns));
    if (!LIST_EMPTY(&self->tasks))
        return; /* they still use it */
    postbox_close(&self->box);
    destroy(self);
}
