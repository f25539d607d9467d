/* Two ZeroMQ sockets joined within the process: what one sends, the other has at once. */
#ifndef DEV_TESTS_FUZZ_PAIR_H
#define DEV_TESTS_FUZZ_PAIR_H

#include <zmq.h>

#include "tests/fuzz/fuzz.h"

static inline void pair_open(void *out_sockets[2])
{
    static void *context;
    int unlimited = 0;
    fuzz_check((context = zmq_ctx_new()) && zmq_ctx_set(context, ZMQ_IO_THREADS, 0) == 0);
    for (int i = 0; i < 2; i++) {
        fuzz_check((out_sockets[i] = zmq_socket(context, ZMQ_PAIR)));
        zmq_setsockopt(out_sockets[i], ZMQ_SNDHWM, &unlimited, sizeof unlimited);
        zmq_setsockopt(out_sockets[i], ZMQ_RCVHWM, &unlimited, sizeof unlimited);
        fuzz_check((i ? zmq_connect : zmq_bind)(out_sockets[i], "inproc://pair") == 0);
    }
}

/* Asking also has the socket hear of what was just sent, which a receive puts off. */
static inline int pair_has_input(void *socket)
{
    int events;
    size_t size = sizeof events;
    fuzz_check(zmq_getsockopt(socket, ZMQ_EVENTS, &events, &size) == 0);
    return events & ZMQ_POLLIN;
}

#endif
