#include "client/devctl/cli/signals.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "client/devctl/cli/output/progress.h"
#include "proto/base/clock.h"

static sigset_t caught, mask_before_hold;
static void (*volatile cleanups[4])(void);
static int pending = -1; /* a signalfd that is never read: it only shows that a signal waits */

static void on_signal(int number)
{
    ctl_progress_clear();
    for (size_t i = DEV_COUNT(cleanups); i-- > 0;)
        if (cleanups[i])
            cleanups[i]();
    signal(number, SIG_DFL);
    raise(number);
    /* Only this one, so that another that is waiting does not run the cleanups again. */
    sigset_t own;
    sigemptyset(&own);
    sigaddset(&own, number);
    pthread_sigmask(SIG_UNBLOCK, &own, NULL);
}

void ctl_signals_init(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    struct sigaction action = {.sa_handler = on_signal}, old;
    sigfillset(&action.sa_mask);
    sigemptyset(&caught);
    for (size_t i = 0; i < DEV_COUNT(numbers); i++) {
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN) {
            sigaddset(&caught, numbers[i]);
            sigaction(numbers[i], &action, NULL);
        }
    }
    /* A closed pipe or a file size limit is then a failed write, which unwinds like any error. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if it came to us ignored, there would be no status to wait for */
}

void ctl_at_signal(void (*cleanup)(void))
{
    size_t at = 0;
    while (cleanups[at] && cleanups[at] != cleanup) {
        at++;
        assert(at < DEV_COUNT(cleanups));
    }
    cleanups[at] = cleanup;
}

void ctl_signal_safe_print(const char *text)
{
    for (ssize_t written; *text && (written = write(STDOUT_FILENO, text, strlen(text))) > 0;)
        text += written;
}

sigset_t ctl_signals_block(void)
{
    sigset_t old_mask;
    pthread_sigmask(SIG_BLOCK, &caught, &old_mask);
    return old_mask;
}

void ctl_signals_restore(const sigset_t *mask)
{
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}

dev_status_t ctl_interrupt_hold(dev_error_t *err)
{
    sigset_t held = caught;
    sigdelset(&held, SIGQUIT);
    pending = signalfd(-1, &held, SFD_CLOEXEC);
    if (pending < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot watch for signals: %s", strerror(errno));
    pthread_sigmask(SIG_BLOCK, &held, &mask_before_hold);
    return DEV_OK;
}

void ctl_interrupt_release(void)
{
    close(pending);
    pending = -1;
    ctl_signals_restore(&mask_before_hold);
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
