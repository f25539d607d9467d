/* Reads that do not block, the session's descriptor, and cancelling. A stopped worker stands in for
 * a long op. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "tests/api/fixture.h"

#define PATIENCE_MS 120000 /* only a hang reaches it */

static pid_t worker_of(dev_session_t *session)
{
    return (pid_t)dev_session_device(session)->worker_pid;
}

/* Returns once it has stopped, which a signal alone does not promise. */
static void stop_process(pid_t process)
{
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", (int)process);
    for (kill(process, SIGSTOP); state != 'T'; poll(NULL, 0, 1)) {
        FILE *file = fopen(path, "r");
        assert_int_equal(fscanf(file, "%*s %*s %c", &state), 1);
        fclose(file);
    }
}

static void stop_worker(dev_session_t *session)
{
    assert_ok(dev_session_wait(session));
    stop_process(worker_of(session));
}

static bool is_done(dev_session_t *session, dev_read_t read)
{
    bool done = false;
    assert_ok(dev_read_test(session, read, &done));
    return done;
}

static int watch(dev_session_t *session, uint32_t trigger)
{
    int descriptor, poller = epoll_create1(EPOLL_CLOEXEC);
    assert_ok(dev_session_descriptor(session, &descriptor));
    struct epoll_event event = {.events = EPOLLIN | trigger};
    assert_int_equal(epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &event), 0);
    return poller;
}

static bool wakes(int poller, int within_ms)
{
    struct epoll_event event;
    return epoll_wait(poller, &event, 1, within_ms) == 1;
}

/* Returns how often it woke. */
static int await_by_epoll(dev_session_t *session, dev_read_t read, int poller)
{
    int wakings = 0;
    for (; !is_done(session, read); wakings++)
        assert_true(wakes(poller, PATIENCE_MS));
    return wakings;
}

static void keep_steps_in_flight(dev_session_t *session, uint32_t trigger)
{
    enum { DEPTH = 5, STEPS = 200 };
    dev_tensor_t in = make_matrix(session, DEV_F32, 1, 1),
                 out = make_matrix(session, DEV_F32, 1, 1);
    dev_read_t reads[DEPTH];
    float results[DEPTH];
    int poller = watch(session, trigger);
    for (int step = 0; step < STEPS + DEPTH; step++) {
        int at = step % DEPTH;
        float value = (float)step;
        if (step >= DEPTH) {
            await_by_epoll(session, reads[at], poller);
            assert_ok(dev_read_finish(session, &reads[at]));
            assert_true(reads[at].id == 0 && results[at] == (value - DEPTH) * (value - DEPTH));
        }
        if (step < STEPS) {
            assert_ok(dev_tensor_write(session, in, 0, &value, sizeof value));
            assert_ok(dev_matmul(session, in, in, out, NULL));
            assert_ok(dev_read_start(session, out, 0, &results[at], sizeof value, &reads[at]));
        }
    }
    close(poller);
}

static void steps_in_flight_finish_under_both_triggers(void **state)
{
    keep_steps_in_flight(*state, 0);
    keep_steps_in_flight(*state, EPOLLET);
}

/* Both are larger than a window, so nothing finishes unless tests move the bytes. */
static void tests_alone_carry_a_large_write_and_read(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t tensor = make_matrix(session, DEV_UINT8, 12, MIB);
    uint8_t *sent = make_pattern(12 * MIB, 2), *got = calloc(12, MIB);
    int poller = watch(session, EPOLLET);
    dev_read_t read;
    assert_ok(dev_tensor_write_queued(session, tensor, 0, sent, 12 * MIB));
    assert_ok(dev_read_start(session, tensor, 0, got, 12 * MIB, &read));
    await_by_epoll(session, read, poller);
    assert_ok(dev_read_finish(session, &read));
    assert_int_equal(memcmp(got, sent, 12 * MIB), 0);
    close(poller);
    free(sent);
    free(got);
}

static void the_descriptor_rests_and_misses_nothing_that_other_calls_take_in(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t tensor = make_matrix(session, DEV_F32, 1, 1);
    int level = watch(session, 0), edge = watch(session, EPOLLET);
    float got = 0;
    dev_read_t read;
    stop_worker(session);
    assert_ok(dev_fill(session, 3, tensor));
    assert_ok(dev_read_start(session, tensor, 0, &got, sizeof got, &read));
    int wakings = 0;
    while (!is_done(session, read) && wakings < 10 && wakes(level, 50))
        wakings++;
    assert_true(wakings < 10 && got == 0);
    wakes(edge, 0);

    kill(worker_of(session), SIGCONT);
    assert_ok(dev_session_wait(session));
    assert_true(wakes(level, PATIENCE_MS) && wakes(edge, PATIENCE_MS));
    assert_true(is_done(session, read) && got == 3);
    assert_false(wakes(level, 0));
    assert_ok(dev_read_finish(session, &read));
    close(level);
    close(edge);
}

/* The first abandon learns that there is room for the write. The second must not lose that. */
static void calls_that_move_nothing_lose_no_wake_up(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t tensor = make_matrix(session, DEV_UINT8, 10, MIB);
    uint8_t *sent = make_pattern(10 * MIB, 5), got[4];
    int poller = watch(session, 0);
    dev_read_t reads[4];
    stop_worker(session);
    assert_ok(dev_tensor_write_queued(session, tensor, 0, sent, 10 * MIB));
    for (size_t i = 0; i < 4; i++) {
        assert_ok(dev_read_start(session, tensor, 10 * MIB - 1, &got[i], 1, &reads[i]));
        assert_false(is_done(session, reads[i]));
    }
    kill(worker_of(session), SIGCONT);
    assert_true(wakes(poller, PATIENCE_MS));
    for (size_t i = 1; i < 4; i++)
        assert_ok(dev_read_abandon(session, &reads[i]));
    assert_true(wakes(poller, PATIENCE_MS));
    await_by_epoll(session, reads[0], poller);
    assert_ok(dev_read_finish(session, &reads[0]));
    assert_int_equal(got[0], sent[10 * MIB - 1]);
    close(poller);
    free(sent);
}

static void a_read_outlasts_a_timeout_and_an_abandoned_one_is_never_stored(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t tensor = make_matrix(session, DEV_F32, 1, 1);
    float kept = -1, dropped = -1;
    dev_read_t first, second;
    stop_worker(session);
    assert_ok(dev_fill(session, 5, tensor));
    assert_ok(dev_read_start(session, tensor, 0, &dropped, sizeof dropped, &first));
    assert_ok(dev_read_start(session, tensor, 0, &kept, sizeof kept, &second));
    assert_ok(dev_session_set_timeout(session, 20));
    assert_status(dev_read_finish(session, &second), DEV_ERR_TIMEOUT, "read: timed out");
    dev_read_t stale = first;
    assert_ok(dev_read_abandon(session, &first));
    assert_ok(dev_read_abandon(session, &first));
    assert_status(dev_read_finish(session, &stale), DEV_ERR_HANDLE, "has been freed");

    kill(worker_of(session), SIGCONT);
    assert_ok(dev_session_set_timeout(session, 0));
    assert_ok(dev_read_finish(session, &second));
    assert_true(kept == 5 && dropped == -1);
}

/* With the front stopped, chunks are still in libzmq's queue when the time is up. */
static void a_write_that_gives_up_lets_go_of_its_buffer(void **state)
{
    (void)state;
    const size_t size = 24 * MIB;
    uint8_t *data = malloc(size), *got = malloc(size);
    for (int front = 0; front < 2; front++) {
        daemon_t daemon = daemon_start((const char *[]){"--lease", "60", NULL});
        dev_session_t *session = daemon_session(&daemon);
        dev_tensor_t tensor = make_matrix(session, DEV_UINT8, 24, MIB);
        memset(data, 1, size);
        dev_session_stats_t before = {.size = sizeof before}, after = before;
        stop_worker(session);
        if (front)
            stop_process(daemon.pid);
        assert_ok(dev_session_stats(session, &before));
        assert_ok(dev_session_set_timeout(session, 50));
        dev_status_t status = dev_tensor_write(session, tensor, 0, data, size);
        memset(data, 2, size);
        kill(daemon.pid, SIGCONT);
        kill(worker_of(session), SIGCONT);
        assert_int_equal(status, DEV_ERR_TIMEOUT);

        assert_ok(dev_session_set_timeout(session, 0));
        assert_ok(dev_session_stats(session, &after));
        assert_ok(dev_tensor_read(session, tensor, 0, got, size));
        size_t written = after.bytes_written - before.bytes_written;
        assert_in_range(written, MIB, size - 1);
        memset(data, 1, written);
        memset(data + written, 0, size - written);
        assert_int_equal(memcmp(got, data, size), 0);
        dev_session_close(&session);
        daemon_stop(&daemon);
    }
    free(data);
    free(got);
}

static void each_read_has_its_own_outcome(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t huge = make_matrix(session, DEV_F32, INT64_C(1) << 44, 1);
    dev_tensor_t small = make_matrix(session, DEV_F32, 1, 1);
    float got;
    dev_read_t bad, good, refused = {0};
    assert_status(dev_read_start(session, small, 2, &got, 4, &refused), DEV_ERR_RANGE, "read: ");
    assert_int_equal(refused.id, 0);
    assert_ok(dev_read_start(session, huge, 0, &got, 4, &bad));
    assert_ok(dev_read_start(session, small, 0, &got, 4, &good));
    assert_ok(dev_read_finish(session, &good));
    assert_status(dev_read_finish(session, &bad), DEV_ERR_NO_MEMORY, "cannot allocate");
    assert_int_equal(bad.id, 0);
    assert_ok(dev_session_wait(session));
}

static void a_lost_device_wakes_the_descriptor_and_spares_a_finished_read(void **state)
{
    (void)state;
    daemon_t daemon = daemon_start((const char *[]){NULL});
    dev_session_t *session = daemon_session(&daemon);
    dev_tensor_t tensor = make_matrix(session, DEV_F32, 1, 1);
    int poller = watch(session, EPOLLET);
    float got[2];
    dev_read_t before, after;
    assert_ok(dev_read_start(session, tensor, 0, &got[0], 4, &before));
    stop_worker(session);
    assert_ok(dev_read_start(session, tensor, 0, &got[1], 4, &after));
    assert_false(is_done(session, after));
    kill(worker_of(session), SIGKILL);
    assert_true(wakes(poller, PATIENCE_MS));
    assert_in_range(await_by_epoll(session, after, poller), 0, 10);
    assert_status(dev_read_finish(session, &after), DEV_ERR_DEVICE_LOST, "signal 9");
    assert_ok(dev_read_finish(session, &before));
    close(poller);
    dev_session_close(&session);
    daemon_stop(&daemon);
}

static void a_killed_daemon_wakes_the_descriptor(void **state)
{
    (void)state;
    daemon_t daemon = daemon_start((const char *[]){"--lease", "0.2", NULL});
    dev_session_t *session = daemon_session(&daemon);
    dev_tensor_t tensor = make_matrix(session, DEV_F32, 1, 1);
    int poller = watch(session, 0);
    float got;
    dev_read_t read;
    stop_worker(session);
    assert_ok(dev_read_start(session, tensor, 0, &got, 4, &read));
    daemon_kill(&daemon);
    kill(worker_of(session), SIGKILL);
    assert_in_range(await_by_epoll(session, read, poller), 0, 20);
    assert_status(dev_read_finish(session, &read), DEV_ERR_SESSION_LOST, "session lost");
    close(poller);
    dev_session_close(&session);
}

/* The write before the ops is more than a channel holds, so the cancel has to overtake. */
static void a_cancel_passes_the_queue_and_drops_only_ops(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t large = make_matrix(session, DEV_UINT8, 4, MIB);
    dev_tensor_t dropped = make_matrix(session, DEV_F32, 1, 1),
                 later = make_matrix(session, DEV_F32, 1, 1);
    uint8_t *sent = make_pattern(4 * MIB, 3), last;
    float got;
    dev_read_t read;
    stop_worker(session);
    assert_ok(dev_tensor_write_queued(session, large, 0, sent, 4 * MIB));
    assert_ok(dev_fill(session, 1, dropped));
    assert_ok(dev_read_start(session, dropped, 0, &got, 4, &read));
    assert_ok(dev_read_abandon(session, &read));
    assert_ok(dev_fill(session, 1, dropped));
    assert_ok(dev_session_set_timeout(session, 100));
    assert_status(dev_session_cancel(session), DEV_ERR_TIMEOUT, "timed out");
    assert_ok(dev_fill(session, 2, later));
    assert_ok(dev_session_set_timeout(session, 0));

    kill(worker_of(session), SIGCONT);
    assert_ok(dev_session_wait(session));
    assert_status(dev_tensor_read(session, dropped, 0, &got, 4), DEV_ERR_CANCELLED, "cancel");
    assert_all(session, later, 2);
    assert_ok(dev_tensor_read(session, large, 4 * MIB - 1, &last, 1));
    assert_int_equal(last, sent[4 * MIB - 1]);
    free(sent);
}

/* Uncancelled, they would outlast the timeout many times over. */
static void a_cancel_ends_a_long_queue(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t in = make_matrix(session, DEV_F32, 1024, 1024),
                 out = make_matrix(session, DEV_F32, 1024, 1024);
    for (int i = 0; i < 100000; i++)
        assert_ok(dev_matmul(session, in, in, out, NULL));
    assert_ok(dev_session_cancel(session));
    assert_ok(dev_session_wait(session));
    assert_ok(dev_fill(session, 7, out));
    assert_all(session, out, 7);
}

static void a_step_is_counted_as_one_round_trip(void **state)
{
    dev_session_t *session = *state;
    uint8_t *bytes = make_pattern(MIB, 4);
    for (int step = 0; step < 3; step++) {
        dev_tensor_t in = make_matrix(session, DEV_UINT8, 1, MIB),
                     out = make_matrix(session, DEV_UINT8, 1, MIB);
        assert_ok(dev_tensor_write(session, in, 0, bytes, MIB));
        assert_ok(dev_tensor_write(session, in, 0, bytes, 20000));
        assert_ok(dev_copy(session, in, out));
        assert_ok(dev_tensor_read(session, out, 0, bytes, 1000));
    }
    dev_session_stats_t stats = {.size = sizeof stats};
    assert_ok(dev_session_stats(session, &stats));
    assert_int_equal(stats.shared_memory, on_shared_memory());
    assert_int_equal(stats.round_trips, 3);
    assert_int_equal(stats.commands, 3 * (2 + 4 + 1 + 1 + 1));
    assert_int_equal(stats.bytes_written, 3 * (MIB + 20000));
    assert_int_equal(stats.bytes_read, 3000);
    free(bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        session_test(steps_in_flight_finish_under_both_triggers),
        session_test(tests_alone_carry_a_large_write_and_read),
        session_test(the_descriptor_rests_and_misses_nothing_that_other_calls_take_in),
        session_test(calls_that_move_nothing_lose_no_wake_up),
        session_test(a_read_outlasts_a_timeout_and_an_abandoned_one_is_never_stored),
        cmocka_unit_test(a_write_that_gives_up_lets_go_of_its_buffer),
        session_test(each_read_has_its_own_outcome),
        cmocka_unit_test(a_lost_device_wakes_the_descriptor_and_spares_a_finished_read),
        cmocka_unit_test(a_killed_daemon_wakes_the_descriptor),
        session_test(a_cancel_passes_the_queue_and_drops_only_ops),
        session_test(a_cancel_ends_a_long_queue),
        session_test(a_step_is_counted_as_one_round_trip),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
