/* The signals that end devctl: Ctrl-C, SIGTERM, SIGHUP and SIGQUIT. One that was ignored at the
 * start, as under nohup, stays ignored. */
#ifndef DEVCTL_CLI_SIGNALS_H
#define DEVCTL_CLI_SIGNALS_H

#include <poll.h>
#include <signal.h>

#include "proto/base/error.h"

#define CTL_MAX_POLLED 256

/* Call it first. A signal then erases the progress line, runs the cleanups, and ends the process.
 */
void ctl_signals_init(void);

/* Adds a cleanup, unless it is there already. It must be safe in a signal handler. The last to be
 * added runs first. */
void ctl_at_signal(void (*cleanup)(void));

/* Writes to standard output, for a cleanup. */
void ctl_signal_safe_print(const char *text);

/* Around a change to what a cleanup reads. The first returns the mask for the second. */
sigset_t ctl_signals_block(void);
void ctl_signals_restore(const sigset_t *mask);

/* Holds back all but SIGQUIT, so that a command can finish or undo a step first. On release, a
 * signal that came meanwhile ends the process. */
dev_status_t ctl_interrupt_hold(dev_error_t *err);
void ctl_interrupt_release(void);

/* poll() on up to CTL_MAX_POLLED items, until the deadline. Returns false, at once, if a signal is
 * being held back. */
bool ctl_interrupt_poll(struct pollfd *items, size_t count, int64_t deadline_ns);

/* What a step returns when that happens. */
#define ctl_interrupted(err) dev_fail(err, DEV_ERR_SYSTEM, "interrupted")

#endif
