/* A vendor's runtime with one function, which misbehaves as it loads if the environment says so.
 *
 *   STAND_IN_LOG    a file that gets the id of each process that loads it
 *   STAND_IN_GATE   it hangs until this file exists
 *   STAND_IN_FAULT  "crash" or "exit" */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

int standInDeviceCount(const char *variable);

int standInDeviceCount(const char *variable)
{
    const char *count = getenv(variable);
    return count ? (int)strtol(count, NULL, 10) : 0;
}

__attribute__((constructor)) static void misbehave(void)
{
    const char *log = getenv("STAND_IN_LOG"), *gate = getenv("STAND_IN_GATE");
    const char *fault = getenv("STAND_IN_FAULT");
    FILE *file = log ? fopen(log, "a") : NULL;
    if (file) {
        fprintf(file, "%d\n", (int)getpid());
        fclose(file);
    }
    while (gate && access(gate, F_OK) != 0)
        poll(NULL, 0, 10);
    if (fault && strcmp(fault, "exit") == 0)
        _exit(EXIT_SUCCESS);
    if (fault && strcmp(fault, "crash") == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(SIGSEGV, SIG_DFL); /* past any sanitizer's handler */
        raise(SIGSEGV);
    }
}
