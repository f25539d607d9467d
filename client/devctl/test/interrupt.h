/* Holds back Ctrl-C, SIGTERM and SIGHUP, so that a run can end its cases and write its reports. */
#ifndef DEVCTL_TEST_INTERRUPT_H
#define DEVCTL_TEST_INTERRUPT_H

#include <poll.h>

#include "proto/error.h"

dev_status_t ctl_interrupt_hold(dev_error_t *err);

/* A signal that came meanwhile now takes its usual course, and ends the process. */
void ctl_interrupt_release(void);

/* poll() on up to CTL_MAX_JOBS items, until the deadline. Returns false, at once, if such a signal
 * has come. */
bool ctl_interrupt_poll(struct pollfd *items, size_t count, int64_t deadline_ns);

/* What a step returns when that happens. */
#define ctl_interrupted(err) dev_fail(err, DEV_ERR_SYSTEM, "interrupted")

#endif
