#include "tests/chaos/chaos.h"

#include <err.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

board_t *board;

void report(_Atomic uint64_t *count, const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "chaos: %s\n", line);
    ++*count;
}

pid_t fork_child(void)
{
    pid_t pid = fork();
    if (pid < 0)
        err(1, "cannot fork");
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}
