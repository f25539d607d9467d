#include "server/front/process.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "proto/wire/wire.h"
#include "server/front/admission/connections/connections.h"

int process_prepare(void)
{
    /* A closed standard stream would lend its number to some socket. */
    int spare;
    do
        spare = open("/dev/null", O_RDWR);
    while (spare >= 0 && spare <= STDERR_FILENO);
    if (spare >= 0)
        close(spare);

    /* Each session takes two descriptors, and libzmq aborts if an ipc accept finds none. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }

    /* Every chunk is a malloc in libzmq. By default each would be mapped and faulted in anew. */
    mallopt(M_MMAP_THRESHOLD, 4 * DEV_MAX_BULK);
    mallopt(M_TRIM_THRESHOLD, 2 * DEV_WINDOW);

    sigset_t handled;
    sigemptyset(&handled);
    sigaddset(&handled, SIGTERM);
    sigaddset(&handled, SIGINT);
    sigaddset(&handled, SIGHUP);
    sigaddset(&handled, SIGCHLD);
    sigaddset(&handled, CONNECTIONS_SIGNAL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* an inherited SIG_IGN would hide how workers end */
    sigprocmask(SIG_BLOCK, &handled, NULL);
    return signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
}
