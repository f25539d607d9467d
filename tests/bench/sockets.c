#include "tests/bench/sockets.h"

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zmq.h>

#define ECHO_BYTES 64

enum { NEAR, FAR };

typedef struct {
    pthread_t thread;
    void *contexts[2], *sockets[2]; /* libzmq's, or else */
    int fds[2];
    const char *from;
    char *to;
    size_t bytes;
    char messages[2][ECHO_BYTES];
} pair_t;

static pair_t *make_pair(void)
{
    pair_t *pair = calloc(1, sizeof *pair);
    if (!pair)
        errx(1, "no memory");
    return pair;
}

static side_t start(pair_t *pair, void (*near)(void *), void *(*far)(void *))
{
    if (pthread_create(&pair->thread, NULL, far, pair) != 0)
        errx(1, "cannot start a thread");
    return (side_t){near, NULL, pair};
}

/* ---- libzmq ---------------------------------------------------------------------------------- */

static void *answer_by_zmq(void *context)
{
    pair_t *pair = context;
    void *router = pair->sockets[FAR];
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    while (zmq_msg_recv(&frame, router, 0) >= 0)
        zmq_msg_send(&frame, router, zmq_msg_more(&frame) ? ZMQ_SNDMORE : 0);
    zmq_msg_close(&frame);
    zmq_close(router);
    return NULL;
}

static void ask_by_zmq(void *context)
{
    pair_t *pair = context;
    if (zmq_send(pair->sockets[NEAR], pair->messages[NEAR], ECHO_BYTES, 0) != ECHO_BYTES ||
        zmq_recv(pair->sockets[NEAR], pair->messages[NEAR], ECHO_BYTES, 0) != ECHO_BYTES)
        err(1, "the libzmq echo failed");
}

side_t sockets_zmq_echo(void)
{
    pair_t *pair = make_pair();
    for (int end = NEAR; end <= FAR; end++) {
        pair->contexts[end] = zmq_ctx_new();
        pair->sockets[end] = zmq_socket(pair->contexts[end], end == NEAR ? ZMQ_DEALER : ZMQ_ROUTER);
    }
    char endpoint[64];
    size_t size = sizeof endpoint;
    if (zmq_bind(pair->sockets[FAR], "tcp://127.0.0.1:*") != 0 ||
        zmq_getsockopt(pair->sockets[FAR], ZMQ_LAST_ENDPOINT, endpoint, &size) != 0 ||
        zmq_connect(pair->sockets[NEAR], endpoint) != 0)
        err(1, "cannot make a libzmq connection");
    return start(pair, ask_by_zmq, answer_by_zmq);
}

/* ---- TCP ------------------------------------------------------------------------------------- */

static void connect_to_self(route_t route, int fds[2])
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {inet_addr(route.listen)}};
    struct sockaddr *any = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (listener < 0 || bind(listener, any, size) || listen(listener, 1) ||
        getsockname(listener, any, &size))
        err(1, "cannot listen on %s", route.listen);
    address.sin_addr.s_addr = inet_addr(route.connect);
    if ((fds[NEAR] = socket(AF_INET, SOCK_STREAM, 0)) < 0 || connect(fds[NEAR], any, size) ||
        (fds[FAR] = accept(listener, NULL, NULL)) < 0)
        err(1, "cannot connect to %s", route.connect);
    close(listener);
    for (int end = NEAR; end <= FAR; end++)
        setsockopt(fds[end], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

static void send_all(int fd, const char *from, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t size = send(fd, from + done, bytes - done, MSG_NOSIGNAL);
        if (size <= 0)
            err(1, "cannot send");
        done += size;
    }
}

static bool receive_all(int fd, char *to, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t size = recv(fd, to + done, bytes - done, 0);
        if (size <= 0)
            return false;
        done += size;
    }
    return true;
}

static void *answer_by_tcp(void *context)
{
    pair_t *pair = context;
    while (receive_all(pair->fds[FAR], pair->to, pair->bytes))
        send_all(pair->fds[FAR], pair->messages[FAR], ECHO_BYTES);
    return NULL;
}

static void ask_by_tcp(void *context)
{
    pair_t *pair = context;
    send_all(pair->fds[NEAR], pair->from, pair->bytes);
    if (!receive_all(pair->fds[NEAR], pair->messages[NEAR], ECHO_BYTES))
        err(1, "cannot receive");
}

side_t sockets_tcp_transfer(route_t route, const void *from, void *to, size_t bytes)
{
    pair_t *pair = make_pair();
    pair->from = from ? from : pair->messages[NEAR];
    pair->to = to ? to : pair->messages[FAR];
    pair->bytes = bytes;
    connect_to_self(route, pair->fds);
    return start(pair, ask_by_tcp, answer_by_tcp);
}

side_t sockets_tcp_echo(route_t route)
{
    return sockets_tcp_transfer(route, NULL, NULL, ECHO_BYTES);
}

void sockets_end(side_t side)
{
    pair_t *pair = side.context;
    if (pair->contexts[NEAR]) {
        zmq_close(pair->sockets[NEAR]);
        zmq_ctx_term(pair->contexts[NEAR]);
        zmq_ctx_term(pair->contexts[FAR]); /* which ends the far thread's wait */
        pthread_join(pair->thread, NULL);
    } else {
        close(pair->fds[NEAR]);
        pthread_join(pair->thread, NULL);
        close(pair->fds[FAR]);
    }
    free(pair);
}
