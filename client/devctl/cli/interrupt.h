/* Holds back Ctrl-C, SIGTERM and SIGHUP, so that a command can finish or undo a step first. */
#ifndef DEVCTL_CLI_INTERRUPT_H
#define DEVCTL_CLI_INTERRUPT_H

#include <poll.h>

#include "proto/base/error.h"

#define CTL_MAX_POLLED 64

dev_status_t ctl_interrupt_hold(dev_error_t *err);

/* A signal that came meanwhile now takes its usual course, and ends the process. */
void ctl_interrupt_release(void);

/* poll() on up to CTL_MAX_POLLED items, until the deadline. Returns false, at once, if such a
 * signal has come. */
bool ctl_interrupt_poll(struct pollfd *items, size_t count, int64_t deadline_ns);

/* What a step returns when that happens. */
#define ctl_interrupted(err) dev_fail(err, DEV_ERR_SYSTEM, "interrupted")

#endif
