#include "client/devctl/commands/top/screen.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "client/devctl/cli/signals.h"
#include "proto/base/clock.h"

/* The alternate screen, no cursor, and long lines cut instead of wrapped; and back. */
#define ENTER      "\033[?1049h\033[?25l\033[?7l"
#define LEAVE      "\033[?7h\033[?25h\033[?1049l"
#define HOME       "\033[H"
#define CLEAR_LINE "\033[2K"
#define CLEAR_REST "\033[J"

static struct termios cooked;
static bool has_keyboard;
static volatile sig_atomic_t is_open;

/* Safe in a signal handler. */
static void set_mode(bool full_screen)
{
    struct termios mode = cooked;
    if (!is_open)
        return;
    if (full_screen)
        mode.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &mode);
    ctl_signal_safe_print(full_screen ? ENTER : LEAVE);
}

static void restore_terminal(void)
{
    set_mode(false);
}

static void on_ctrl_z(int number)
{
    (void)number;
    set_mode(false);
    raise(SIGSTOP);
    set_mode(true);
}

bool ctl_screen_possible(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
}

void ctl_screen_open(void)
{
    has_keyboard = tcgetattr(STDIN_FILENO, &cooked) == 0;
    is_open = true;
    ctl_at_signal(restore_terminal);
    struct sigaction old;
    if (sigaction(SIGTSTP, NULL, &old) == 0 && old.sa_handler != SIG_IGN)
        sigaction(SIGTSTP, &(struct sigaction){.sa_handler = on_ctrl_z}, NULL);
    set_mode(true);
}

void ctl_screen_close(void)
{
    set_mode(false);
    is_open = has_keyboard = false;
}

void ctl_screen_show(const char *text, const char *footer)
{
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    int rows = window.ws_row ? window.ws_row : 24;
    fputs(HOME, stdout);
    for (int row = 1; row < rows && *text; row++) {
        size_t size = strcspn(text, "\n");
        printf(CLEAR_LINE "%.*s\n", (int)size, text);
        text += size + (text[size] != '\0');
    }
    printf(CLEAR_REST "\033[%dH%s%s", rows, *text ? "(more below) " : "", footer);
    fflush(stdout);
}

bool ctl_screen_pause(int64_t duration_ns)
{
    for (int64_t end_ns = dev_now_ns() + duration_ns; dev_now_ns() < end_ns;) {
        char key;
        struct pollfd keyboard = {has_keyboard ? STDIN_FILENO : -1, POLLIN, 0};
        if (poll(&keyboard, 1, dev_ms_until(end_ns)) > 0 &&
            (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q'))
            return false;
    }
    return true;
}
