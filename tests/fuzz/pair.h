/* Two ZeroMQ sockets joined within the process: what one sends, the other has at once. Any call on
 * them may be interrupted by libFuzzer's alarm, and is then made again. */
#ifndef DEV_TESTS_FUZZ_PAIR_H
#define DEV_TESTS_FUZZ_PAIR_H

#include <errno.h>
#include <zmq.h>

#include "proto/transport/message.h"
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
    while (zmq_getsockopt(socket, ZMQ_EVENTS, &events, &size) != 0)
        fuzz_check(errno == EINTR);
    return events & ZMQ_POLLIN;
}

static inline void pair_send(void *socket, const void *frame, size_t size, bool more)
{
    while (zmq_send(socket, frame, size, more ? ZMQ_SNDMORE : 0) < 0)
        fuzz_check(errno == EINTR);
}

/* For a socket that has input. */
static inline dev_status_t pair_receive(void *socket, dev_reader_t *reader,
                                        dev_message_t **out_message, dev_error_t *err)
{
    dev_status_t status;
    do {
        errno = 0;
        status = dev_message_receive(socket, ZMQ_DONTWAIT, reader, NULL, out_message, err);
    } while (status == DEV_OK && !*out_message && errno == EINTR);
    return status;
}

#endif
