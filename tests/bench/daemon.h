/* A daemon of the benchmark's own, on a free loopback port. It ends when this process does. */
#ifndef DEV_TESTS_BENCH_DAEMON_H
#define DEV_TESTS_BENCH_DAEMON_H

#include <sys/types.h>

#include "proto/error.h"

pid_t daemon_start(dev_text_t *out_endpoint);
void daemon_stop(pid_t daemon);

#endif
