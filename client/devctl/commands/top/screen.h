/* A full-screen view on the terminal, which is left as it was found, after a signal too. */
#ifndef DEVCTL_COMMANDS_TOP_SCREEN_H
#define DEVCTL_COMMANDS_TOP_SCREEN_H

#include "proto/base/error.h"

/* Whether standard output is a terminal that can be drawn on. */
bool ctl_screen_possible(void);

void ctl_screen_open(void);
void ctl_screen_close(void);

/* Replaces what is shown with as much of `text` as fits, and `footer` on the last line. */
void ctl_screen_show(const char *text, const char *footer);

/* Waits, and returns false at once if the user wants to leave. The screen need not be open. */
bool ctl_screen_pause(int64_t duration_ns);

#endif
