/* read_bandwidth THREADS: prints the bytes a second that they read from RAM. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/base/clock.h"
#include "tests/bench/floors.h"

#define BYTES (256 * MIB)

int main(int argc, char **argv)
{
    dev_pool_t *pool;
    dev_error_t error;
    if (argc != 2)
        errx(2, "usage: read_bandwidth THREADS");
    must_locally(dev_pool_create((unsigned)strtoul(argv[1], NULL, 10), &pool, &error), &error);
    side_t read = floor_read(pool, BYTES);
    int64_t start_ns = dev_now_ns(), reads = 0;
    for (; dev_now_ns() - start_ns < DEV_S / 2; reads++)
        read.start(read.context);
    printf("%.0f\n", (double)reads * BYTES * DEV_S / (double)(dev_now_ns() - start_ns));
    floor_end(read);
    dev_pool_destroy(&pool);
    return 0;
}
