#include "client/devctl/cli/output/progress.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/devctl/cli/output/text.h"
#include "proto/base/clock.h"
#include "proto/base/units.h"

#define REDRAW_NS  (100 * DEV_MS)
#define BAR_CELLS  20
#define ERASE_LINE "\r\033[K"

static volatile sig_atomic_t showing;
static bool muted;

/* 0 if standard error is not a terminal that can redraw a line for us. */
static int terminal_width(void)
{
    const char *kind = getenv("TERM");
    struct winsize size;
    if (muted || ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 ||
        (kind && strcmp(kind, "dumb") == 0))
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
    showing = true; /* first, for a signal that comes as soon as the line is seen */
    fprintf(stderr, ERASE_LINE "%s", line.text);
}

static dev_text_t pace_text(double bytes_per_s, uint64_t left_bytes)
{
    if (bytes_per_s < 1)
        return ctl_text("--/s  -:-- left");
    int left_s = (int)DEV_MIN((double)left_bytes / bytes_per_s + 0.5, 359999);
    dev_text_t left = left_s < 3600
                          ? ctl_text("%d:%02d", left_s / 60, left_s % 60)
                          : ctl_text("%d:%02d:%02d", left_s / 3600, left_s / 60 % 60, left_s % 60);
    return ctl_text("%s/s  %s left", dev_size_text((uint64_t)bytes_per_s).text, left.text);
}

void ctl_bar_update(ctl_bar_t *bar, uint64_t done_bytes, uint64_t total_bytes)
{
    int64_t now_ns = dev_now_ns();
    if (!bar->started_ns) {
        bar->started_ns = now_ns;
        bar->done_at_start = done_bytes;
    } else if (now_ns - bar->drawn_ns < REDRAW_NS && done_bytes < total_bytes) {
        return;
    }
    bar->drawn_ns = now_ns;
    done_bytes = DEV_MIN(done_bytes, total_bytes);
    double share = total_bytes ? (double)done_bytes / (double)total_bytes : 1;
    double seconds = (double)DEV_MAX(now_ns - bar->started_ns, 1) / DEV_S;
    dev_text_t pace = pace_text(((double)done_bytes - (double)bar->done_at_start) / seconds,
                                total_bytes - done_bytes);
    char cells[BAR_CELLS + 1] = "";
    for (int i = 0; i < BAR_CELLS; i++)
        cells[i] = i < (int)(share * BAR_CELLS) ? '#' : '.';
    ctl_progress("%s [%s] %3d%% of %s  %s", bar->verb, cells, (int)(share * 100),
                 dev_size_text(total_bytes).text, pace.text);
}

void ctl_progress_mute(void)
{
    muted = true;
    showing = false;
}

void ctl_progress_clear(void)
{
    if (showing)
        showing = write(STDERR_FILENO, ERASE_LINE, strlen(ERASE_LINE)) < 0;
}
