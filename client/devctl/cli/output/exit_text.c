#include "client/devctl/cli/output/exit_text.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/devctl/cli/output/progress.h"
#include "proto/base/error.h"

static const int signals[] = {SIGHUP, SIGINT, SIGTERM};

/* The handler reads these, so they change only while the signals are blocked. */
static char *farewell;
static struct sigaction former[DEV_COUNT(signals)];

static void restore_actions(void)
{
    for (size_t i = 0; i < DEV_COUNT(signals); i++)
        sigaction(signals[i], &former[i], NULL);
}

static void on_signal(int number)
{
    ctl_progress_clear();
    const char *rest = farewell;
    for (ssize_t written; *rest && (written = write(STDOUT_FILENO, rest, strlen(rest))) > 0;)
        rest += written;
    restore_actions();
    raise(number);
}

void ctl_exit_text_set(char *text)
{
    struct sigaction action = {.sa_handler = on_signal};
    sigset_t old_mask;
    sigemptyset(&action.sa_mask);
    for (size_t i = 0; i < DEV_COUNT(signals); i++)
        sigaddset(&action.sa_mask, signals[i]);
    pthread_sigmask(SIG_BLOCK, &action.sa_mask, &old_mask);
    if (farewell)
        restore_actions();
    free(farewell);
    farewell = text;
    for (size_t i = 0; text && i < DEV_COUNT(signals); i++)
        if (sigaction(signals[i], NULL, &former[i]) == 0 && former[i].sa_handler != SIG_IGN)
            sigaction(signals[i], &action, NULL);
    pthread_sigmask(SIG_SETMASK, &old_mask, NULL);
}
