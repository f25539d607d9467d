/* delayed SECONDS COMMAND...: runs it in a network of its own, which has loopback and the link of
 * delay.h, with that round trip. */
#include <err.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/bench/delay.h"

int main(int argc, char **argv)
{
    pid_t child;
    int status;
    if (argc < 3)
        errx(2, "usage: delayed SECONDS COMMAND...");
    if (!delay_start(strtod(argv[1], NULL) / 2))
        err(1, "cannot make a private network");
    if (posix_spawnp(&child, argv[2], NULL, NULL, argv + 2, environ) != 0 ||
        waitpid(child, &status, 0) != child)
        errx(1, "cannot run %s", argv[2]);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
