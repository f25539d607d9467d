/* One line on standard error that says what is going on, shown only on a terminal. */
#ifndef DEVCTL_CLI_OUTPUT_PROGRESS_H
#define DEVCTL_CLI_OUTPUT_PROGRESS_H

#include "proto/base/error.h"

/* Replaces the line, cut to the terminal's width. */
void ctl_progress(const char *format, ...) DEV_PRINTF(1, 2);

/* The line as a bar, with the rate and the time left. Zero it, but for `verb`. */
typedef struct {
    const char *verb; /* "loading" */
    int64_t started_ns, drawn_ns;
    uint64_t done_at_start;
} ctl_bar_t;

/* Cheap to call often: it redraws ten times a second, and at the end. */
void ctl_bar_update(ctl_bar_t *bar, uint64_t done_bytes, uint64_t total_bytes);

/* From now on shows nothing: for a child whose parent has the line. */
void ctl_progress_mute(void);

/* Erases it. Call this before printing anything else. Safe in a signal handler. */
void ctl_progress_clear(void);

#endif
