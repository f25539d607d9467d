/* What the network allows: bare sockets, with a thread of this process at the far end. */
#ifndef DEV_TESTS_BENCH_SOCKETS_H
#define DEV_TESTS_BENCH_SOCKETS_H

#include "tests/bench/bench.h"

/* The far end listens on the first address, and is reached at the second. */
typedef struct {
    const char *listen, *connect;
} route_t;

#define LOOPBACK ((route_t){"127.0.0.1", "127.0.0.1"})

/* A repetition is one round trip of 64 bytes: from a DEALER to a ROUTER in a context of its own, or
 * over a TCP connection. The caller ends each side with sockets_end(). */
side_t sockets_zmq_echo(void);
side_t sockets_tcp_echo(route_t route);

/* A repetition carries `from` to `to` over a TCP connection, and ends when the sender hears so. */
side_t sockets_tcp_transfer(route_t route, const void *from, void *to, size_t bytes);

void sockets_end(side_t side);

#endif
