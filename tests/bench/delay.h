/* A network link with a delay, in a network namespace of this process's own. The kernel's TCP runs
 * across it from end to end, as it would under netem, which many kernels lack. */
#ifndef DEV_TESTS_BENCH_DELAY_H
#define DEV_TESTS_BENCH_DELAY_H

#include "tests/bench/sockets.h"

#define DELAYED ((route_t){"192.0.2.1", "192.0.2.2"})

/* Moves a process that has one thread into the namespace, and starts the link, which lasts as long
 * as the process. False, with errno set, if the host does not allow it. */
bool delay_start(double seconds_each_way);

#endif
