/* A session's life: threads, forks, signals, timeouts, and either end going away. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/api/fixture.h"

typedef struct {
    pthread_t thread;
    dev_session_t *session; /* NULL: it opens its own */
    float value;
    bool right;
} caller_t;

static bool square(dev_session_t *session, float value)
{
    dev_layout_t layout = {DEV_F32, 2, {1, 1}};
    dev_tensor_t a, c;
    float got = 0;
    return !(dev_tensor_create(session, &layout, &a) || dev_tensor_create(session, &layout, &c) ||
             dev_tensor_write(session, a, 0, &value, sizeof value) ||
             dev_matmul(session, a, a, c, NULL) ||
             dev_tensor_read(session, c, 0, &got, sizeof got) || dev_tensor_free(session, &a)) &&
           got == value * value;
}

static dev_session_t *try_session(void)
{
    dev_connect_options_t options = {.size = sizeof options, .endpoint = shared_daemon.endpoint};
    dev_session_t *session = NULL;
    dev_session_open(&options, &session);
    return session;
}

static void *call_repeatedly(void *context)
{
    caller_t *caller = context;
    dev_session_t *own = caller->session ? NULL : try_session();
    caller->right = true;
    for (int i = 0; i < 50; i++)
        caller->right &= square(own ? own : caller->session, caller->value + (float)i);
    dev_session_close(&own);
    return NULL;
}

static void threads_work_on_one_session_and_on_many(void **state)
{
    caller_t callers[24];
    for (int i = 0; i < 24; i++) {
        callers[i] = (caller_t){.session = i < 4 ? *state : NULL, .value = (float)(100 * i)};
        assert_int_equal(pthread_create(&callers[i].thread, NULL, call_repeatedly, &callers[i]), 0);
    }
    for (int i = 0; i < 24; i++)
        pthread_join(callers[i].thread, NULL);
    for (int i = 0; i < 24; i++)
        assert_true(callers[i].right);
}

static void a_forked_child_is_refused_and_opens_its_own(void **state)
{
#ifdef __SANITIZE_THREAD__
    skip(); /* it takes a new thread in the child for one of the parent's */
#endif
    dev_session_t *session = *state;
    dev_tensor_t tensor = make_matrix(session, DEV_F32, 1, 1);
    assert_ok(dev_fill(session, 4, tensor));
    pid_t child = fork();
    if (child == 0) {
        bool refused = dev_fill(session, 9, tensor) == DEV_ERR_FORKED;
        dev_session_close(&session);
        dev_session_t *own = try_session();
        bool right = square(own, 3);
        dev_session_close(&own);
        _exit(refused && right ? 0 : 1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_all(session, tensor, 4);
}

static void a_killed_clients_memory_is_freed_and_an_idle_ones_kept(void **state)
{
    dev_session_t *idle = *state;
    dev_tensor_t kept = make_matrix(idle, DEV_F32, 1, 1024);
    assert_ok(dev_fill(idle, 8, kept));
    assert_ok(dev_session_wait(idle));
    pid_t child = fork();
    if (child == 0) {
        dev_session_t *own = try_session();
        dev_tensor_t tensor;
        dev_tensor_create(own, &(dev_layout_t){DEV_UINT8, 1, {MIB}}, &tensor);
        dev_session_flush(own);
        for (;;)
            pause();
    }
    daemon_await_memory(&shared_daemon, MIB + 4096);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    daemon_await_memory(&shared_daemon, 4096); /* so a whole lease has passed for the idle one */
    poll(NULL, 0, 500);
    assert_all(idle, kept, 8);
}

static void ignore_signal(int number)
{
    (void)number;
}

static void calls_survive_a_rain_of_signals(void **state)
{
    (void)state;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    uint8_t *sent = make_pattern(20 * MIB, 1), *got = calloc(20, MIB);
    dev_session_t *session = daemon_session(&shared_daemon);
    dev_tensor_t tensor = make_matrix(session, DEV_UINT8, 20, MIB);
    assert_ok(dev_tensor_write(session, tensor, 0, sent, 20 * MIB));
    assert_ok(dev_tensor_read(session, tensor, 0, got, 20 * MIB));
    dev_session_close(&session);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    for (int i = 0; i < 200; i++) { /* each step of opening is brief, and seldom hit */
        session = daemon_session(&shared_daemon);
        dev_session_close(&session);
    }
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
    assert_int_equal(memcmp(got, sent, 20 * MIB), 0);
    free(sent);
    free(got);
}

/* A stopped worker stands in for a long op. */
static void a_timeout_abandons_the_wait_and_not_the_work(void **state)
{
    dev_session_t *session = *state;
    pid_t worker = (pid_t)dev_session_device(session)->worker_pid;
    dev_tensor_t small = make_matrix(session, DEV_F32, 1, 1);
    dev_tensor_t large = make_matrix(session, DEV_UINT8, 32, MIB);
    uint8_t *borrowed = make_pattern(32 * MIB, 1);
    float untouched = -1;
    assert_ok(dev_session_wait(session));
    kill(worker, SIGSTOP);

    assert_ok(dev_session_set_timeout(session, 100));
    assert_ok(dev_fill(session, 6, small));
    make_matrix(session, DEV_F32, INT64_C(1) << 44, 1);
    assert_status(dev_tensor_read(session, small, 0, &untouched, 4), DEV_ERR_TIMEOUT,
                  "after 0.1 s");
    assert_status(dev_session_wait(session), DEV_ERR_TIMEOUT, shared_daemon.endpoint);
    assert_status(dev_tensor_write(session, large, 0, borrowed, 32 * MIB), DEV_ERR_TIMEOUT,
                  "only a part of the bytes: write them again");
    free(borrowed);
    assert_int_equal(daemon_device(&shared_daemon).sessions, 1); /* the front still answers */

    kill(worker, SIGCONT);
    assert_ok(dev_session_set_timeout(session, 0));
    assert_all(session, small, 6);
    assert_true(untouched == -1);
    assert_status(dev_session_wait(session), DEV_ERR_NO_MEMORY, "cannot allocate");
}

/* Whoever finishes first gets the memory. The short ops add up to about one of the long ones. */
static void short_ops_get_their_share_beside_long_ones(void **state)
{
    (void)state;
    static const struct {
        int64_t side, count;
    } loads[2] = {{32, 6000}, {768, 10}};
    daemon_t daemon = daemon_start((const char *[]){"--threads", "1", NULL});
    dev_device_info_t device = daemon_device(&daemon);
    dev_session_t *sessions[2] = {daemon_session(&daemon), daemon_session(&daemon)};
    kill((pid_t)device.worker_pid, SIGSTOP);
    for (int i = 0; i < 2; i++) {
        dev_tensor_t in = make_matrix(sessions[i], DEV_F32, loads[i].side, loads[i].side);
        dev_tensor_t out = make_matrix(sessions[i], DEV_F32, loads[i].side, loads[i].side);
        for (int j = 0; j < loads[i].count; j++)
            assert_ok(dev_matmul(sessions[i], in, in, out, NULL));
        make_matrix(sessions[i], DEV_UINT8, 1, (int64_t)device.memory_total / 2);
        assert_ok(dev_session_flush(sessions[i]));
    }
    assert_int_equal(daemon_device(&daemon).sessions, 2);
    kill((pid_t)device.worker_pid, SIGCONT);
    assert_ok(dev_session_wait(sessions[0]));
    assert_status(dev_session_wait(sessions[1]), DEV_ERR_NO_MEMORY, "cannot allocate");
    dev_session_close(&sessions[0]);
    dev_session_close(&sessions[1]);
    daemon_stop(&daemon);
}

static void too_few_descriptors_are_an_error_and_no_abort(void **state)
{
    (void)state;
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    int lowest = dup(STDERR_FILENO);
    close(lowest);
    dev_session_t *session = NULL;
    /* From four, since the sanitizers need a few of their own. */
    for (rlim_t spare = 4; !session; spare++) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest + spare, usual.rlim_max});
        session = try_session();
        setrlimit(RLIMIT_NOFILE, &usual);
        if (!session)
            assert_contains(dev_last_error(), "ulimit -n");
    }
    assert_true(square(session, 3));
    dev_session_close(&session);
}

static void a_stopped_daemon_says_so(void **state)
{
    (void)state;
    daemon_t daemon = daemon_start((const char *[]){NULL});
    dev_session_t *session = daemon_session(&daemon);
    daemon_stop(&daemon);
    assert_status(dev_session_wait(session), DEV_ERR_SESSION_LOST, "told to stop");
    assert_status(dev_session_flush(session), DEV_ERR_SESSION_LOST, "told to stop");
    dev_session_close(&session);
}

static void a_killed_or_restarted_daemon_loses_the_session(void **state)
{
    (void)state;
    daemon_t daemon = daemon_start((const char *[]){"--lease", "2", NULL});
    dev_session_t *waits = daemon_session(&daemon), *returns = daemon_session(&daemon);
    daemon_kill(&daemon);
    assert_status(dev_session_wait(waits), DEV_ERR_SESSION_LOST,
                  on_shared_memory() ? "probably killed" : "has not come back in 2 s");

    daemon_t successor = daemon_start((const char *[]){"--listen", daemon.endpoint, NULL});
    make_matrix(returns, DEV_F32, 1, 1);
    assert_status(dev_session_wait(returns), DEV_ERR_SESSION_LOST,
                  on_shared_memory() ? "probably killed" : "it has restarted");
    assert_int_equal(daemon_device(&successor).memory_used, 0);
    dev_session_close(&waits);
    dev_session_close(&returns);
    daemon_stop(&successor);
}

static void opening_says_what_is_wrong(void **state)
{
    (void)state;
    dev_session_t *session = NULL;
    dev_connect_options_t options = {
        .size = sizeof options, .endpoint = shared_daemon.endpoint, .device = "hip:3"};
    assert_status(dev_session_open(&options, &session), DEV_ERR_NO_DEVICE,
                  "no device \"hip:3\"; it has cpu:0");
    options.endpoint = "http://node";
    assert_status(dev_session_open(&options, &session), DEV_ERR_INVALID, "tcp:// or ipc://");
    options.endpoint = "ipc://@devd-test-absent";
    assert_status(dev_session_open(&options, &session), DEV_ERR_UNREACHABLE,
                  "nothing is listening at ipc://");
    assert_null(session);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        session_test(threads_work_on_one_session_and_on_many),
        session_test(a_forked_child_is_refused_and_opens_its_own),
        session_test(a_killed_clients_memory_is_freed_and_an_idle_ones_kept),
        session_test(calls_survive_a_rain_of_signals),
        session_test(a_timeout_abandons_the_wait_and_not_the_work),
        cmocka_unit_test(short_ops_get_their_share_beside_long_ones),
        cmocka_unit_test(too_few_descriptors_are_an_error_and_no_abort),
        cmocka_unit_test(a_stopped_daemon_says_so),
        cmocka_unit_test(a_killed_or_restarted_daemon_loses_the_session),
        cmocka_unit_test(opening_says_what_is_wrong),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
