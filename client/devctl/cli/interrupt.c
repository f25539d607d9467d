/* The signals are blocked and never taken: a signalfd only shows that one is pending. */
#include "client/devctl/cli/interrupt.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "proto/base/clock.h"

static int pending = -1;
static sigset_t old_mask;

dev_status_t ctl_interrupt_hold(dev_error_t *err)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    sigset_t held;
    sigemptyset(&held);
    for (size_t i = 0; i < DEV_COUNT(numbers); i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN) /* nohup */
            sigaddset(&held, numbers[i]);
    }
    pending = signalfd(-1, &held, SFD_CLOEXEC);
    if (pending < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot watch for signals: %s", strerror(errno));
    sigprocmask(SIG_BLOCK, &held, &old_mask);
    signal(SIGCHLD, SIG_DFL); /* if it came to us ignored, there would be no status to wait for */
    return DEV_OK;
}

void ctl_interrupt_release(void)
{
    close(pending);
    pending = -1;
    sigprocmask(SIG_SETMASK, &old_mask, NULL);
}

bool ctl_interrupt_poll(struct pollfd *items, size_t count, int64_t deadline_ns)
{
    struct pollfd all[1 + CTL_MAX_POLLED] = {{.fd = pending, .events = POLLIN}};
    for (size_t i = 0; i < count; i++)
        all[1 + i] = (struct pollfd){.fd = items[i].fd, .events = items[i].events};
    poll(all, 1 + count, dev_ms_until(deadline_ns));
    for (size_t i = 0; i < count; i++)
        items[i].revents = all[1 + i].revents;
    return !all[0].revents;
}
