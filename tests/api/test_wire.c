/* What crosses a TCP connection, seen by a proxy in this process. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "tests/api/fixture.h"

enum { CLIENT, DAEMON };

typedef struct {
    pthread_t thread;
    int listener;
    struct sockaddr_in daemon;
    dev_session_t *session;
    atomic_int turns; /* the times that the client has spoken after the daemon */
    atomic_int cuts;  /* still to make, each at the next bytes from `victim`, which it loses */
    atomic_int victim;
} proxy_t;

static void carry(proxy_t *proxy, const int ends[2])
{
    char bytes[65536];
    for (int end = CLIENT, on = 1; end <= DAEMON; end++)
        setsockopt(ends[end], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    for (int last = DAEMON;;) {
        struct pollfd fds[] = {{ends[CLIENT], POLLIN, 0}, {ends[DAEMON], POLLIN, 0}};
        poll(fds, 2, -1);
        int from = fds[CLIENT].revents ? CLIENT : DAEMON;
        ssize_t size = recv(ends[from], bytes, sizeof bytes, 0);
        if (size <= 0 || (proxy->cuts > 0 && from == proxy->victim && proxy->cuts--))
            return;
        proxy->turns += from == CLIENT && last == DAEMON;
        last = from;
        send(ends[1 - from], bytes, (size_t)size, MSG_NOSIGNAL);
    }
}

static void *serve(void *context)
{
    proxy_t *proxy = context;
    for (int ends[2]; (ends[CLIENT] = accept(proxy->listener, NULL, NULL)) >= 0;) {
        ends[DAEMON] = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(ends[DAEMON], (struct sockaddr *)&proxy->daemon, sizeof proxy->daemon) == 0)
            carry(proxy, ends);
        close(ends[CLIENT]);
        close(ends[DAEMON]);
    }
    return NULL;
}

static int proxy_setup(void **state)
{
    proxy_t *proxy = *state = calloc(1, sizeof *proxy);
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof own;
    proxy->daemon = own;
    proxy->daemon.sin_port =
        htons((uint16_t)strtoul(strrchr(shared_daemon.endpoint, ':') + 1, NULL, 10));
    proxy->listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_true(bind(proxy->listener, (struct sockaddr *)&own, size) == 0 &&
                listen(proxy->listener, 4) == 0 &&
                getsockname(proxy->listener, (struct sockaddr *)&own, &size) == 0 &&
                pthread_create(&proxy->thread, NULL, serve, proxy) == 0);
    daemon_t through = {0};
    snprintf(through.endpoint, sizeof through.endpoint, "127.0.0.1:%d", ntohs(own.sin_port));
    proxy->session = daemon_session(&through);
    return 0;
}

static int proxy_teardown(void **state)
{
    proxy_t *proxy = *state;
    dev_session_close(&proxy->session);
    shutdown(proxy->listener, SHUT_RDWR);
    pthread_join(proxy->thread, NULL);
    close(proxy->listener);
    free(proxy);
    return 0;
}

static void a_step_is_one_round_trip_whatever_it_holds(void **state)
{
    enum { STEPS = 40, PROBES = 10 /* at most, of which each may split a turn */ };
    proxy_t *proxy = *state;
    dev_session_t *session = proxy->session;
    static float values[160][160];
    int before = proxy->turns;
    for (int step = 0; step < STEPS; step++) {
        dev_tensor_t in = make_matrix(session, DEV_F32, 160, 160),
                     out = make_matrix(session, DEV_F32, 1, 160), row;
        values[1][0] = (float)step;
        assert_ok(dev_tensor_write(session, in, 0, values, sizeof values));
        assert_ok(dev_tensor_view_rows(session, in, 1, 1, &row));
        for (int i = 0; i < 2000 * (step % 2) + 1; i++)
            assert_ok(dev_copy(session, row, out));
        assert_ok(dev_tensor_free(session, &in));
        assert_ok(dev_tensor_read(session, out, 0, values[0], sizeof values[0]));
        assert_true(values[0][0] == (float)step);
    }
    assert_in_range(proxy->turns - before, STEPS, STEPS + PROBES);
}

static void the_descriptor_carries_a_read_across_cuts(void **state)
{
    proxy_t *proxy = *state;
    dev_session_t *session = proxy->session;
    dev_tensor_t tensor = make_matrix(session, DEV_F32, 1, 1);
    int descriptor, poller = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    assert_ok(dev_session_descriptor(session, &descriptor));
    assert_int_equal(epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &event), 0);
    for (int victim = CLIENT; victim <= DAEMON; victim++) {
        float got = 0;
        dev_read_t read;
        proxy->victim = victim;
        proxy->cuts = 1;
        assert_ok(dev_fill(session, 4 + victim, tensor));
        assert_ok(dev_read_start(session, tensor, 0, &got, sizeof got, &read));
        for (bool done = false; !done;) {
            assert_ok(dev_read_test(session, read, &done));
            assert_true(done || epoll_wait(poller, &event, 1, 120000) == 1);
        }
        assert_ok(dev_read_finish(session, &read));
        assert_true(got == (float)(4 + victim) && proxy->cuts == 0);
    }
    close(poller);
}

/* Uncancelled, the ops would outlast the timeout many times over. */
static void a_cancel_that_is_lost_is_sent_again(void **state)
{
    proxy_t *proxy = *state;
    dev_session_t *session = proxy->session;
    dev_tensor_t in = make_matrix(session, DEV_F32, 1024, 1024),
                 out = make_matrix(session, DEV_F32, 1024, 1024);
    assert_ok(dev_session_wait(session));
    proxy->victim = CLIENT;
    for (int i = 0; i < 100000; i++)
        assert_ok(dev_matmul(session, in, in, out, NULL));
    assert_ok(dev_session_flush(session));
    proxy->cuts = 1;
    assert_ok(dev_session_cancel(session));
    assert_int_equal(proxy->cuts, 0);
}

static int tcp_daemon_setup(void **state)
{
    (void)state;
    unsetenv("DEVD_TEST_SHARED_MEMORY");
    shared_daemon = daemon_start((const char *[]){"--lease", "60", NULL});
    return 0;
}

#define proxy_test(test) cmocka_unit_test_setup_teardown(test, proxy_setup, proxy_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        proxy_test(a_step_is_one_round_trip_whatever_it_holds),
        proxy_test(the_descriptor_carries_a_read_across_cuts),
        proxy_test(a_cancel_that_is_lost_is_sent_again),
    };
    return cmocka_run_group_tests(tests, tcp_daemon_setup, shared_daemon_teardown);
}
