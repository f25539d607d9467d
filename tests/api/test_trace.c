/* A traced client behaves as any other. tests/e2e/test_trace.py runs this too, and reads the file.
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/api/fixture.h"

/* Returns NULL unless all went well. */
static void *square_five_times(void *own_session)
{
    dev_connect_options_t options = {.size = sizeof options, .endpoint = shared_daemon.endpoint};
    dev_session_t **session = own_session;
    dev_layout_t layout = {DEV_F32, 2, {1, 1}};
    dev_tensor_t a, c;
    float value = 3, got = 0;
    bool failed = dev_session_open(&options, session) || dev_tensor_create(*session, &layout, &a) ||
                  dev_tensor_create(*session, &layout, &c);
    for (int i = 0; i < 5 && !failed; i++)
        failed = dev_tensor_write(*session, a, 0, &value, 4) ||
                 dev_matmul(*session, a, a, c, NULL) || dev_tensor_read(*session, c, 0, &got, 4);
    return !failed && got == 9 ? session : NULL;
}

/* The first child exits with its session open, and the second is killed after a call has failed. */
static void children_trace_however_they_end(void **state)
{
    (void)state;
    for (int killed = 0; killed < 2; killed++) {
        fflush(NULL);
        pid_t child = fork();
        if (child == 0) {
            static dev_session_t *session;
            if (!square_five_times(&session))
                _exit(1);
            if (killed && dev_fill(session, 0, (dev_tensor_t){0}) == DEV_ERR_HANDLE)
                raise(SIGKILL);
            exit(0);
        }
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, killed ? SIGKILL : 0);
    }
}

static void threads_trace_side_by_side(void **state)
{
    (void)state;
    pthread_t threads[3];
    dev_session_t *sessions[3] = {NULL};
    for (int i = 0; i < 3; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, square_five_times, &sessions[i]), 0);
    for (int i = 0; i < 3; i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
        dev_session_close(&sessions[i]);
    }
}

static void timers_and_long_queues_work_under_a_trace(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t tensor = make_matrix(session, DEV_F32, 1, 64);
    dev_timer_t timer;
    dev_timing_t timing = {.size = sizeof timing};
    assert_ok(dev_timer_start(session, &timer));
    for (int i = 1; i <= 10000; i++)
        assert_ok(dev_fill(session, i, tensor));
    assert_ok(dev_timer_stop(session, timer));
    assert_ok(dev_timer_finish(session, &timer, &timing));
    assert_true(timing.device_us > 0 && *timing.kernel);
    assert_all(session, tensor, 10000);
    printf("the fills took %.3f us\n", timing.device_us);
}

int main(void)
{
    char unnamed[64];
    snprintf(unnamed, sizeof unnamed, "/proc/self/fd/%d", memfd_create("trace", MFD_CLOEXEC));
    setenv("DEVD_TRACE", unnamed, false);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(children_trace_however_they_end),
        cmocka_unit_test(threads_trace_side_by_side),
        session_test(timers_and_long_queues_work_under_a_trace),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
