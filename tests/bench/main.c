/* Measures devd, through its socket, against a peer or a floor for each speed target. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/bench/bench.h"
#include "tests/bench/daemon.h"
#include "tests/bench/peers.h"

int main(int argc, char **argv)
{
    if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
        fputs("usage: bench_peers [FILTER]\n"
              "Runs the rows whose names contain FILTER, such as 2048x, decode, grouped or load.\n"
              "Exits 1 on a wrong result; a missed target is only reported.\n",
              stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    dev_text_t endpoint;
    bench_t bench = {.filter = argc == 2 ? argv[1] : "", .front = daemon_start(&endpoint)};
    bench.session = bench_open(endpoint.text);
    bench.same_host = bench_open(daemon_ipc_endpoint(bench.front).text);

    const dev_device_info_t *device = dev_session_device(bench.session);
    dev_error_t error;
    bench.worker = (pid_t)device->worker_pid;
    must_locally(dev_pool_create((unsigned)device->threads, &bench.pool, &error), &error);
    printf("%s, %u threads, kernel set %s\n%s\n\n", device->description, (unsigned)device->threads,
           device->arch, peers_start((int)device->threads).text);

    bench_print_heading();
    bench_transfers(&bench); /* first, so that nothing has yet grown to hide what a transfer adds */
    bench_attention(&bench);
    bench_steps(&bench);
    bench_queues(&bench);
    bench_sharing(&bench);
    bench_ops(&bench);
    bench_grouped(&bench);
    bench_non_finite(&bench);
    bench_slices(&bench);
    bench_modules(&bench);

    dev_pool_destroy(&bench.pool);
    dev_session_close(&bench.session);
    dev_session_close(&bench.same_host);
    daemon_stop(bench.front);
    if (bench.rows == 0)
        errx(2, "no row's name contains \"%s\"", bench.filter);
    printf("\n%d rows, %d missed, %d wrong\n", bench.rows, bench.missed, bench.wrong);
    return bench.wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
