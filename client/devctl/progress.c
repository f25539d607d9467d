#include "client/devctl/progress.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

static volatile sig_atomic_t showing;

/* 0 if standard error is not a terminal that can redraw a line for us. */
static int terminal_width(void)
{
    const char *kind = getenv("TERM");
    struct winsize size;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || (kind && strcmp(kind, "dumb") == 0))
        return 0;
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    if (foreground > 0 && foreground != getpgrp())
        return 0;
    return size.ws_col ? size.ws_col : 80;
}

void ctl_progress(const char *format, ...)
{
    int width = terminal_width();
    if (width == 0)
        return;
    dev_text_t line;
    va_list args;
    va_start(args, format);
    vsnprintf(line.text, DEV_MIN(sizeof line.text, (size_t)width), format, args);
    va_end(args);
    dev_text_sanitize(line.text);
    fprintf(stderr, ERASE_LINE "%s", line.text);
    showing = true;
}

void ctl_progress_clear(void)
{
    if (showing)
        showing = write(STDERR_FILENO, ERASE_LINE, strlen(ERASE_LINE)) < 0;
}
