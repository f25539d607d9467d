#include "tests/bench/daemon.h"

#include <err.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

pid_t daemon_start(dev_text_t *out_endpoint)
{
    char self[PATH_MAX] = "", program[PATH_MAX + sizeof "/../bin/devd"];
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        err(1, "cannot find this program's folder");
    snprintf(program, sizeof program, "%s/../bin/devd", dirname(self));

    int output[2];
    pid_t daemon;
    if (pipe2(output, O_CLOEXEC) != 0 || (daemon = fork()) < 0)
        err(1, "cannot start a daemon");
    if (daemon == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        dup2(output[1], STDOUT_FILENO);
        execl(program, "devd", "--listen", "tcp://127.0.0.1:0", "--device", "cpu:0", (char *)NULL);
        _exit(127);
    }
    close(output[1]);
    FILE *lines = fdopen(output[0], "r");
    if (!lines || fscanf(lines, "listening on %191s", out_endpoint->text) != 1)
        errx(1, "%s did not start", program);
    fclose(lines);
    return daemon;
}

void daemon_stop(pid_t daemon)
{
    kill(daemon, SIGTERM);
    waitpid(daemon, NULL, 0);
}
