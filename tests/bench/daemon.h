/* A daemon of the benchmark's own, with an empty state folder. It ends when this process does. */
#ifndef DEV_TESTS_BENCH_DAEMON_H
#define DEV_TESTS_BENCH_DAEMON_H

#include <sys/types.h>

#include "proto/base/error.h"

/* It listens on a free port of loopback, or of `host`, and at its ipc endpoint. */
pid_t daemon_start(dev_text_t *out_endpoint);
pid_t daemon_start_on(const char *host, dev_text_t *out_endpoint);

/* With at most eight further arguments, which end in NULL. */
pid_t daemon_start_with(const char *const *arguments, dev_text_t *out_endpoint);

dev_text_t daemon_ipc_endpoint(pid_t daemon);

/* Also removes its folder. */
void daemon_stop(pid_t daemon);

#endif
