#include "server/front/loop.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "proto/base/clock.h"

dev_status_t loop_open(loop_t *loop, dev_error_t *err)
{
    *loop = (loop_t){epoll_create1(EPOLL_CLOEXEC), dev_now_ns(), DEV_NEVER, {0, 0}};
    if (loop->poller < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot make an event loop: %s", strerror(errno));
    return DEV_OK;
}

static dev_status_t watch(loop_t *loop, int fd, uint32_t events, watch_t owner, dev_error_t *err)
{
    struct epoll_event event = {events, {.u64 = (uint64_t)owner.kind << 32 | owner.index}};
    if (epoll_ctl(loop->poller, EPOLL_CTL_ADD, fd, &event) != 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot watch a descriptor: %s", strerror(errno));
    return DEV_OK;
}

dev_status_t loop_watch(loop_t *loop, int fd, watch_t owner, dev_error_t *err)
{
    return watch(loop, fd, EPOLLIN, owner, err);
}

dev_status_t loop_watch_end(loop_t *loop, int fd, watch_t owner, dev_error_t *err)
{
    return watch(loop, fd, EPOLLRDHUP, owner, err);
}

void loop_forget(loop_t *loop, int fd)
{
    epoll_ctl(loop->poller, EPOLL_CTL_DEL, fd, NULL);
}

void loop_tick_by(loop_t *loop, int64_t deadline_ns)
{
    loop->tick_ns = DEV_MIN(loop->tick_ns, deadline_ns);
}

size_t loop_wait(loop_t *loop, bool sleep, watch_t out_ready[LOOP_MAX_EVENTS])
{
    struct epoll_event events[LOOP_MAX_EVENTS];
    int count =
        epoll_wait(loop->poller, events, LOOP_MAX_EVENTS, sleep ? dev_ms_until(loop->tick_ns) : 0);
    loop->now_ns = dev_now_ns();
    for (int i = 0; i < count; i++) {
        uint64_t owner = events[i].data.u64;
        out_ready[i] = (watch_t){(watch_kind_t)(owner >> 32), (uint32_t)owner};
    }
    return count > 0 ? (size_t)count : 0;
}

bool loop_take_tick(loop_t *loop)
{
    if (loop->now_ns < loop->tick_ns)
        return false;
    loop->tick_ns = DEV_NEVER;
    return true;
}
