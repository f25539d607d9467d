/* A TCP proxy that cuts a connection for each order on the board, a random number of bytes on. */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/chaos/chaos.h"

#define MAX_PIPES       ((size_t)8 * MAX_CLIENTS)
#define HANDSHAKE_BYTES 900 /* both ways, with the first request */
#define WHOLE           UINT64_MAX

enum { CLIENT, DAEMON };

/* What has been read from one end, and not yet written to the other. */
typedef struct {
    char bytes[64 * DEV_KIB];
    size_t start, end;
} lane_t;

typedef struct {
    int fds[2];
    lane_t lanes[2];
    uint64_t budget; /* bytes until the cut */
} pipe_t;

static pipe_t *pipes[MAX_PIPES];
static size_t pipe_count;
static uint64_t random_state, orders_taken;

/* The daemon's end of a connection that only the client has seen cut. The next such closes it. */
static int half_open = -1;

static bool take_order(void)
{
    bool due = orders_taken < board->cuts_ordered;
    orders_taken += due;
    return due;
}

/* An order that its connection did not live to carry out goes to another. */
static void close_pipe(size_t index)
{
    pipe_t *pipe = pipes[index];
    orders_taken -= pipe->budget != WHOLE && pipe->budget != 0;
    for (int side = 0; side < 2; side++)
        if (pipe->fds[side] >= 0)
            close(pipe->fds[side]);
    free(pipe);
    pipes[index] = pipes[--pipe_count];
}

/* With a FIN, with a reset, or so that the daemon is left with a connection that seems alive. */
static void cut(pipe_t *pipe)
{
    uint64_t how = random_below(&random_state, 3);
    for (int side = 0; side < 2 && how == 1; side++)
        setsockopt(pipe->fds[side], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
    if (how == 2) {
        int earlier = half_open;
        half_open = pipe->fds[DAEMON];
        pipe->fds[DAEMON] = earlier;
    }
    board->cuts_made++;
}

/* Returns whether the pipe lives on. */
static bool carry(pipe_t *pipe, int from)
{
    lane_t *lane = &pipe->lanes[from];
    if (lane->start == lane->end) {
        ssize_t got = recv(pipe->fds[from], lane->bytes, sizeof lane->bytes, MSG_DONTWAIT);
        if (got <= 0)
            return got < 0 && errno == EAGAIN;
        lane->start = 0;
        lane->end = (size_t)got;
    }
    ssize_t sent =
        send(pipe->fds[!from], lane->bytes + lane->start,
             DEV_MIN(lane->end - lane->start, pipe->budget), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN;
    lane->start += (size_t)sent;
    if (pipe->budget != WHOLE && (pipe->budget -= (size_t)sent) == 0)
        cut(pipe);
    return pipe->budget > 0;
}

static void open_pipe(int listener, const struct sockaddr_in *daemon)
{
    pipe_t *pipe = calloc(1, sizeof *pipe);
    if (!pipe || pipe_count == MAX_PIPES)
        errx(1, "the proxy has no room for another connection");
    pipes[pipe_count++] = pipe;
    pipe->fds[CLIENT] = accept(listener, NULL, NULL);
    pipe->fds[DAEMON] = socket(AF_INET, SOCK_STREAM, 0);
    pipe->budget = WHOLE;
    if (connect(pipe->fds[DAEMON], (const struct sockaddr *)daemon, sizeof *daemon) != 0)
        err(1, "the proxy cannot reach the daemon");
    for (int side = 0; side < 2; side++)
        setsockopt(pipe->fds[side], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (take_order())
        pipe->budget = 1 + random_below(&random_state, HANDSHAKE_BYTES);
}

/* Most orders go to a connection that is at work, and the rest wait for a new one. */
static void doom(pipe_t *pipe)
{
    if (pipe->budget == WHOLE && random_below(&random_state, 16) == 0 && take_order())
        pipe->budget = random_size(&random_state, 21);
}

_Noreturn static void serve(int listener, const struct sockaddr_in *daemon)
{
    static struct pollfd polls[1 + 2 * MAX_PIPES];
    polls[0] = (struct pollfd){listener, POLLIN, 0};
    for (;;) {
        for (size_t i = 0; i < 2 * pipe_count; i++) {
            const pipe_t *pipe = pipes[i / 2];
            const lane_t *lane = &pipe->lanes[i % 2];
            polls[1 + i] = lane->start == lane->end
                               ? (struct pollfd){pipe->fds[i % 2], POLLIN, 0}
                               : (struct pollfd){pipe->fds[1 - i % 2], POLLOUT, 0};
        }
        poll(polls, 1 + 2 * pipe_count, 100);
        if (board->ending && half_open >= 0) {
            close(half_open);
            half_open = -1;
        }
        for (size_t i = pipe_count; i-- > 0;) {
            bool alive = true;
            for (int from = 0; from < 2 && alive; from++)
                if (polls[1 + 2 * i + from].revents) {
                    doom(pipes[i]);
                    alive = carry(pipes[i], from);
                }
            if (!alive)
                close_pipe(i);
        }
        if (polls[0].revents)
            open_pipe(listener, daemon);
    }
}

pid_t proxy_start(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, size) != 0 ||
        listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &size) != 0)
        err(1, "the proxy cannot listen");
    snprintf(board->proxy.text, sizeof board->proxy.text, "127.0.0.1:%d", ntohs(address.sin_port));
    address.sin_port = htons((uint16_t)strtol(strrchr(board->tcp.text, ':') + 1, NULL, 10));
    random_state = (uint64_t)board->seed;
    pid_t proxy = fork_child();
    if (proxy == 0)
        serve(listener, &address);
    close(listener);
    return proxy;
}
