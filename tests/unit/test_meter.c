/* Counting the bytes that someone else reads from a socket. */
#include <limits.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "server/front/admission/meter.h"
#include "tests/test.h"

#define CHUNK 1000

static char chunk[CHUNK];
static int eager_sender = -1;

/* Replaces libc's, so that more has arrived by each look at what is waiting. */
int ioctl(int fd, unsigned long request, ...)
{
    va_list args;
    va_start(args, request);
    int *out = va_arg(args, int *), before = 0;
    va_end(args);
    if (eager_sender >= 0 && request == FIONREAD) {
        syscall(SYS_ioctl, fd, request, &before);
        assert_int_equal(write(eager_sender, chunk, CHUNK), CHUNK);
        while (syscall(SYS_ioctl, fd, request, out) == 0 && *out < before + CHUNK)
            poll(NULL, 0, 1);
    }
    return (int)syscall(SYS_ioctl, fd, request, out);
}

static void connect_pair(sa_family_t family, int *out_near, int *out_far)
{
    struct sockaddr_storage address;
    struct sockaddr_in any = {.sin_family = family, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(family, SOCK_STREAM, 0);
    socklen_t any_size = family == AF_UNIX ? sizeof any.sin_family : sizeof any;
    assert_int_equal(bind(listener, (struct sockaddr *)&any, any_size), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &size), 0);
    *out_far = socket(family, SOCK_STREAM, 0);
    assert_int_equal(connect(*out_far, (struct sockaddr *)&address, size), 0);
    *out_near = accept(listener, NULL, NULL);
    close(listener);
}

static void pass_chunk(int far, int near)
{
    assert_int_equal(write(far, chunk, CHUNK), CHUNK);
    assert_int_equal(recv(near, chunk, CHUNK, MSG_WAITALL), CHUNK);
}

static void bytes_that_arrive_during_a_reading_do_not_lower_it(void **state)
{
    (void)state;
    int near, far;
    meter_t meter;
    connect_pair(AF_INET, &near, &far);
    assert_true(meter_start(&meter, near));
    pass_chunk(far, near);
    meter_reading_t still = meter_read(&meter, near);
    eager_sender = far;
    meter_reading_t moving = meter_read(&meter, near);
    eager_sender = -1;
    assert_true(still.least == CHUNK && still.most == CHUNK);
    assert_true(moving.least <= CHUNK && moving.most == CHUNK);
    close(near);
    close(far);
}

static void a_winding_that_a_read_undoes_counts_nothing_twice(void **state)
{
    (void)state;
    int near, far, low = INT_MAX / 4;
    meter_t meter;
    connect_pair(AF_UNIX, &near, &far);
    assert_true(meter_start(&meter, near));
    pass_chunk(far, near);
    assert_int_equal(meter_read(&meter, near).least, CHUNK);
    for (int i = 0; i < 2; i++) { /* as after 1.5 GiB, and then as if it had not been wound */
        assert_int_equal(setsockopt(near, SOL_SOCKET, SO_PEEK_OFF, &low, sizeof low), 0);
        assert_int_equal(meter_read(&meter, near).least, INT_MAX - low);
    }
    meter_read(&meter, near);
    pass_chunk(far, near);
    assert_int_equal(meter_read(&meter, near).least, INT_MAX - low + CHUNK);
    close(near);
    close(far);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_that_arrive_during_a_reading_do_not_lower_it),
        cmocka_unit_test(a_winding_that_a_read_undoes_counts_nothing_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
