/* Telling a host that has vanished from one that is only not reading. */
#include <linux/filter.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/transport/socket.h"
#include "tests/test.h"

#define PATIENCE_POLLS 12000 /* of 10 ms: only a hang reaches it */

static void connect_pair(int *out_near, int *out_far)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, size), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &size), 0);
    *out_far = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(*out_far, (struct sockaddr *)&address, size), 0);
    *out_near = accept(listener, NULL, NULL);
    close(listener);
}

static void only_a_silent_peer_is_ended(void **state)
{
    (void)state;
    static char bytes[65536];
    int to_slow, slow, to_gone, gone;
    connect_pair(&to_slow, &slow);
    while (send(to_slow, bytes, sizeof bytes, MSG_DONTWAIT) > 0) {
    }

    connect_pair(&to_gone, &gone);
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog filter = {1, &drop};
    assert_int_equal(setsockopt(gone, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter), 0);
    assert_false(dev_connection_end_if_silent(to_gone, 0));
    assert_int_equal(send(to_gone, bytes, 1, 0), 1);
    for (int i = 0; i < PATIENCE_POLLS && !dev_connection_end_if_silent(to_gone, 1000); i++)
        poll(NULL, 0, 10);
    assert_int_equal(recv(to_gone, bytes, 1, MSG_DONTWAIT), 0);

    assert_false(dev_connection_end_if_silent(to_slow, 1));
    assert_false(dev_connection_end_if_silent(-1, 0));
    close(to_slow);
    close(slow);
    close(to_gone);
    close(gone);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_silent_peer_is_ended)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
