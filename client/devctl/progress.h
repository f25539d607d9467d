/* One line on standard error that says what is going on, shown only on a terminal. */
#ifndef DEVCTL_PROGRESS_H
#define DEVCTL_PROGRESS_H

#include "proto/error.h"

/* Replaces the line, cut to the terminal's width. */
void ctl_progress(const char *format, ...) DEV_PRINTF(1, 2);

/* Erases it. Call this before printing anything else. Safe in a signal handler. */
void ctl_progress_clear(void);

#endif
