/* Messages and descriptors over a socket pair. */
#include <fcntl.h>
#include <unistd.h>

#include "proto/base/fd_socket.h"
#include "tests/test.h"

static void a_peer_that_leaves_with_unread_messages_loses_none_that_it_sent(void **state)
{
    (void)state;
    int pair[2];
    char text[8];
    dev_error_t err;
    assert_int_equal(dev_fd_socket_pair(pair, &err), DEV_OK);
    assert_int_equal(dev_fd_receive(pair[0], text, sizeof text, NULL, 0, MSG_DONTWAIT),
                     DEV_FD_WOULD_BLOCK);
    assert_int_equal(dev_fd_send(pair[0], "unread", 7, NULL, 0, 0), 7);
    assert_int_equal(dev_fd_send(pair[1], "last", 5, NULL, 0, 0), 5);
    close(pair[1]);
    assert_int_equal(dev_fd_receive(pair[0], text, sizeof text, NULL, 0, 0), 5);
    assert_string_equal(text, "last");
    assert_int_equal(dev_fd_receive(pair[0], text, sizeof text, NULL, 0, 0), DEV_FD_CLOSED);
    assert_int_equal(dev_fd_send(pair[0], "", 1, NULL, 0, 0), DEV_FD_CLOSED);
    close(pair[0]);
}

static void the_receiver_gets_as_many_descriptors_as_it_asks_for(void **state)
{
    (void)state;
    int pair[2];
    dev_error_t err;
    assert_int_equal(dev_fd_socket_pair(pair, &err), DEV_OK);
    for (size_t wanted = 0; wanted <= 3; wanted++) {
        char byte;
        int fds[4] = {-2, -2, -2, -2};
        assert_int_equal(dev_fd_send(pair[0], "", 1, pair, 2, 0), 1);
        assert_int_equal(dev_fd_receive(pair[1], &byte, 1, fds, wanted, 0), 1);
        for (size_t i = 0; i < DEV_COUNT(fds); i++) {
            if (i < wanted && i < 2) {
                assert_int_equal(fcntl(fds[i], F_GETFD), FD_CLOEXEC);
                close(fds[i]);
            } else {
                assert_int_equal(fds[i], i < wanted ? -1 : -2);
            }
        }
    }
    close(pair[0]);
    close(pair[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_peer_that_leaves_with_unread_messages_loses_none_that_it_sent),
        cmocka_unit_test(the_receiver_gets_as_many_descriptors_as_it_asks_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
