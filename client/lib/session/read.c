/* Reads that do not block, and the descriptor that says when to ask about them again. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "client/lib/session/queue/queue.h"
#include "proto/base/clock.h"

#define AT_ONCE_NS 1 /* a time long past; 0 would stop the timer */

/* On the heap, because a failure is stored into it while the handle table may move. */
typedef struct pending {
    TAILQ_ENTRY(pending) watched_link;
    bool watched; /* a test has said "not done", and none has said "done" */
    uint64_t id;
    dev_error_t failure;
} pending_t;

typedef struct dev_reads {
    dev_handles_t handles;                     /* of pointers to pending_t */
    TAILQ_HEAD(watched_list, pending) watched; /* the oldest first */

    /* The descriptor is an epoll set of the path's descriptors and a timer. -1 until asked for. */
    int poller, timer, path_fds[DEV_PATH_DESCRIPTORS];
    int64_t timer_ns;
} dev_reads_t;

static dev_status_t prepare(dev_session_t *session, dev_error_t *err)
{
    if (session->reads)
        return DEV_OK;
    dev_reads_t *reads = session->reads = malloc(sizeof *reads);
    if (!reads)
        return dev_out_of_memory(err);
    *reads = (dev_reads_t){.poller = -1, .timer = -1, .timer_ns = DEV_NEVER};
    dev_handles_init(&reads->handles, "read", sizeof(pending_t *));
    TAILQ_INIT(&reads->watched);
    return DEV_OK;
}

static void close_descriptor(dev_reads_t *reads)
{
    if (reads->poller >= 0)
        close(reads->poller);
    if (reads->timer >= 0)
        close(reads->timer);
    reads->poller = reads->timer = -1;
}

void dev_reads_destroy(dev_reads_t *reads)
{
    if (!reads)
        return;
    dev_handles_destroy(&reads->handles, free);
    close_descriptor(reads);
    free(reads);
}

/* ---- The descriptor ---- */

static bool is_done(const dev_session_t *session, const pending_t *pending)
{
    return session->lost.status != DEV_OK || dev_replies_settled(&session->replies, pending->id);
}

static void set_watched(dev_session_t *session, pending_t *pending, bool watched)
{
    struct watched_list *list = &session->reads->watched;
    if (pending->watched == watched)
        return;
    pending->watched = watched;
    session->path_used = true;
    if (!watched) {
        TAILQ_REMOVE(list, pending, watched_link);
        return;
    }
    pending_t *before = TAILQ_LAST(list, watched_list);
    while (before && before->id > pending->id)
        before = TAILQ_PREV(before, watched_list, watched_link);
    if (before)
        TAILQ_INSERT_AFTER(list, before, pending, watched_link);
    else
        TAILQ_INSERT_HEAD(list, pending, watched_link);
}

static bool listen_to(int poller, int fd)
{
    return epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

/* With nothing to wait for, the path's traffic would keep the descriptor readable for ever, since
 * the caller has no test to make that takes it in. */
static bool follow_path(dev_session_t *session, bool waiting)
{
    dev_reads_t *reads = session->reads;
    int wanted[DEV_PATH_DESCRIPTORS];
    session->path->descriptors(session, wanted);
    bool followed = true;
    for (size_t i = 0; i < DEV_PATH_DESCRIPTORS; i++) {
        int fd = waiting ? wanted[i] : -1;
        if (fd == reads->path_fds[i])
            continue;
        if (reads->path_fds[i] >= 0)
            epoll_ctl(reads->poller, EPOLL_CTL_DEL, reads->path_fds[i], NULL);
        reads->path_fds[i] = fd >= 0 && listen_to(reads->poller, fd) ? fd : -1;
        followed &= reads->path_fds[i] == fd;
    }
    return followed;
}

/* Setting the timer also clears it, so each "at once" is a new edge. */
static void set_timer(dev_reads_t *reads, int64_t wake_ns)
{
    if (wake_ns == DEV_NEVER && reads->timer_ns == DEV_NEVER)
        return;
    reads->timer_ns = wake_ns;
    int64_t ns = wake_ns == DEV_NEVER ? 0 : DEV_MAX(wake_ns, AT_ONCE_NS);
    timerfd_settime(reads->timer, TFD_TIMER_ABSTIME,
                    &(struct itimerspec){.it_value = {ns / DEV_S, ns % DEV_S}}, NULL);
}

void dev_reads_keep_watch(dev_session_t *session)
{
    dev_reads_t *reads = session->reads;
    if (reads->poller < 0)
        return;
    const pending_t *oldest = TAILQ_FIRST(&reads->watched);
    /* A path tells of new room only once, and this call may not be one that has used it. */
    dev_error_t loss; /* which the session keeps */
    if (oldest && !is_done(session, oldest) && session->outbox.backlog_count)
        dev_queue_poll(session, &loss);
    int64_t wake_ns = !oldest                    ? DEV_NEVER
                      : is_done(session, oldest) ? 0
                                                 : session->path->arm(session);
    if (!follow_path(session, oldest != NULL))
        wake_ns = DEV_MIN(wake_ns, dev_now_ns() + DEV_MS); /* the kernel is short of memory */
    set_timer(reads, wake_ns);
}

static dev_status_t open_descriptor(dev_session_t *session, dev_error_t *err)
{
    DEV_TRY(prepare(session, err));
    dev_reads_t *reads = session->reads;
    if (reads->poller >= 0)
        return DEV_OK;
    for (size_t i = 0; i < DEV_PATH_DESCRIPTORS; i++)
        reads->path_fds[i] = -1;
    session->path_used = true;
    if ((reads->poller = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
        (reads->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) >= 0 &&
        listen_to(reads->poller, reads->timer))
        return DEV_OK;
    dev_error_set(err, DEV_ERR_SYSTEM, "cannot make the session's descriptor: %s", strerror(errno));
    close_descriptor(reads);
    return DEV_ERR_SYSTEM;
}

dev_status_t dev_session_descriptor(dev_session_t *session, int *out_descriptor)
{
    DEV_TRY(dev_call_require(out_descriptor));
    DEV_TRY(dev_session_enter_even_if_lost(session, __func__));
    dev_status_t status = open_descriptor(session, dev_call_error());
    if (status == DEV_OK)
        *out_descriptor = session->reads->poller;
    return dev_session_leave(session, status);
}

/* ---- Reads ---- */

static void release(dev_session_t *session, pending_t *pending, dev_read_t *read)
{
    dev_replies_abandon(&session->replies, pending->id);
    set_watched(session, pending, false);
    free(pending);
    dev_handles_remove(&session->reads->handles, read->id);
    read->id = 0;
}

static dev_status_t find(dev_session_t *session, dev_read_t read, pending_t **out_pending,
                         dev_error_t *err)
{
    DEV_TRY(prepare(session, err));
    pending_t **found = dev_handles_find(&session->reads->handles, read.id, "the handle", err);
    if (!found)
        return DEV_ERR_HANDLE;
    *out_pending = *found;
    return DEV_OK;
}

static dev_status_t start(dev_session_t *session, dev_tensor_t tensor, size_t offset, void *data,
                          size_t size, dev_read_t *out_read, dev_error_t *err)
{
    dev_read_t read;
    DEV_TRY(prepare(session, err));
    pending_t *pending = calloc(1, sizeof *pending);
    if (!pending)
        return dev_out_of_memory(err);
    if (dev_handles_add(&session->reads->handles, &pending, &read.id, err) != DEV_OK) {
        free(pending);
        return err->status;
    }
    dev_status_t status =
        dev_tensors_read(session, tensor, offset, data, size, &pending->failure, &pending->id, err);
    if (status == DEV_OK)
        status = dev_queue_send(session, err);
    if (status == DEV_OK && session->outbox.backlog_count)
        status = dev_queue_poll(session, err); /* for credit */
    if (status == DEV_OK)
        *out_read = read;
    else
        release(session, pending, &read);
    return status;
}

dev_status_t dev_read_start(dev_session_t *session, dev_tensor_t tensor, size_t offset, void *data,
                            size_t size, dev_read_t *out_read)
{
    DEV_TRY(dev_call_require(out_read));
    DEV_TRY(dev_session_enter(session));
    dev_status_t status = start(session, tensor, offset, data, size, out_read, dev_call_error());
    return dev_session_leave(session, dev_session_blame(DEV_CMD_READ, status));
}

dev_status_t dev_read_test(dev_session_t *session, dev_read_t read, bool *out_done)
{
    pending_t *pending;
    DEV_TRY(dev_call_require(out_done));
    DEV_TRY(dev_session_enter_even_if_lost(session, __func__));
    dev_status_t status = find(session, read, &pending, dev_call_error());
    if (status == DEV_OK) {
        dev_error_t loss; /* which the session keeps, for the finish */
        if (!is_done(session, pending))
            dev_queue_poll(session, &loss);
        *out_done = is_done(session, pending);
        set_watched(session, pending, !*out_done);
    }
    return dev_session_leave(session, status);
}

static dev_status_t finish(dev_session_t *session, dev_read_t *read, dev_error_t *err)
{
    pending_t *pending;
    DEV_TRY(find(session, *read, &pending, err));
    if (!is_done(session, pending)) {
        dev_status_t status = dev_queue_await(session, pending->id, err);
        if (dev_wait_gave_up(status))
            return dev_session_blame(DEV_CMD_READ, status);
    }
    const dev_error_t *outcome =
        dev_replies_settled(&session->replies, pending->id) ? &pending->failure : &session->lost;
    dev_status_t status = dev_error_pass(err, outcome);
    release(session, pending, read);
    return status;
}

dev_status_t dev_read_finish(dev_session_t *session, dev_read_t *read)
{
    DEV_TRY(dev_call_require(read));
    DEV_TRY(dev_session_enter_even_if_lost(session, __func__));
    return dev_session_leave(session, finish(session, read, dev_call_error()));
}

dev_status_t dev_read_abandon(dev_session_t *session, dev_read_t *read)
{
    if (!read || !read->id)
        return DEV_OK;
    pending_t *pending;
    DEV_TRY(dev_session_enter_even_if_lost(session, __func__));
    dev_status_t status = find(session, *read, &pending, dev_call_error());
    if (status == DEV_OK)
        release(session, pending, read);
    return dev_session_leave(session, status);
}
