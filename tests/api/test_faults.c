/* The kinds of fault in docs/faults.md that no feature's own tests hold. */
#include <dirent.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/api/weights.h"

#define PATIENCE_POLLS 12000 /* of 10 ms: only a hang reaches it */

static void assert_round_trip(dev_session_t *session)
{
    dev_tensor_t small = make_matrix(session, DEV_F32, 1, 4);
    assert_ok(dev_fill(session, 3, small));
    assert_all(session, small, 3);
    assert_ok(dev_tensor_free(session, &small));
}

/* The first client makes no call meanwhile, so its transfers stay half done with their windows
 * full. */
static void a_small_request_passes_another_clients_large_transfers(void **state)
{
    const size_t size = 32 * MIB;
    dev_session_t *large = *state, *small = daemon_session(&shared_daemon);
    uint8_t *sent = make_pattern(size, 1), *received = malloc(size);
    dev_tensor_t tensor = make_matrix(large, DEV_UINT8, 1, (int64_t)size);
    dev_read_t read;
    assert_round_trip(small);
    assert_ok(dev_tensor_write_queued(large, tensor, 0, sent, size));
    assert_round_trip(small);
    assert_ok(dev_session_wait(large));
    assert_ok(dev_read_start(large, tensor, 0, received, size, &read));
    assert_round_trip(small);
    assert_ok(dev_read_finish(large, &read));
    assert_true(memcmp(received, sent, size) == 0);
    dev_session_close(&small);
    free(sent);
    free(received);
}

static void the_node_answers_while_its_device_is_stuck(void **state)
{
    dev_session_t *session = *state;
    pid_t worker = (pid_t)dev_session_device(session)->worker_pid;
    dev_connect_options_t options = {.size = sizeof options, .endpoint = shared_daemon.endpoint};
    dev_node_t *node = NULL;
    dev_tensor_t tensor = make_matrix(session, DEV_F32, 1, 4);
    assert_ok(dev_session_wait(session));
    kill(worker, SIGSTOP);
    assert_ok(dev_fill(session, 1, tensor));
    assert_ok(dev_session_flush(session));
    assert_ok(dev_node_open(&options, &node));
    assert_ok(dev_node_ping(node));
    assert_int_equal(daemon_device(&shared_daemon).sessions, 1);
    kill(worker, SIGCONT);
    dev_node_close(&node);
    assert_all(session, tensor, 1);
}

/* ---- Exits ---- */

static void *wait_for_ever(void *session)
{
    dev_session_wait(session);
    return NULL;
}

/* Its exit status is 0 only if exit() itself comes through. */
_Noreturn static void exit_in_mid_work(bool while_a_thread_waits)
{
    static char bytes[16 * MIB];
    static dev_session_t *session;
    dev_connect_options_t options = {.size = sizeof options, .endpoint = shared_daemon.endpoint};
    dev_tensor_t tensor;
    dev_read_t read;
    pthread_t thread;
    bool failed =
        dev_session_open(&options, &session) ||
        dev_tensor_create(session, &(dev_layout_t){DEV_UINT8, 1, {sizeof bytes}}, &tensor) ||
        dev_session_wait(session) ||
        kill((pid_t)dev_session_device(session)->worker_pid, SIGSTOP) ||
        dev_read_start(session, tensor, 0, bytes, 1, &read) ||
        dev_tensor_write_queued(session, tensor, 1, bytes + 1, sizeof bytes - 1) ||
        (while_a_thread_waits &&
         (pthread_create(&thread, NULL, wait_for_ever, session) || pthread_detach(thread)));
    poll(NULL, 0, 20);
    exit(failed);
}

static void a_client_that_exits_in_mid_work_neither_hangs_nor_keeps_memory(void **state)
{
    (void)state;
    pid_t worker = (pid_t)daemon_device(&shared_daemon).worker_pid;
    for (int with_thread = 0; with_thread < 2; with_thread++) {
        int status;
        fflush(NULL);
        pid_t child = fork();
        if (child == 0)
            exit_in_mid_work(with_thread);
        assert_int_equal(waitpid(child, &status, 0), child);
        kill(worker, SIGCONT);
        assert_int_equal(status, 0);
        daemon_await_memory(&shared_daemon, 0);
    }
}

/* ---- Cycles ---- */

/* A sanitizer keeps freed memory, and has its own check for leaks. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SLACK_KIB (LONG_MAX / 2)
#else
#define SLACK_KIB 256
#endif

typedef struct {
    long descriptors, threads, resident_kib;
} holdings_t;

static void add_holdings(holdings_t *sum, pid_t pid)
{
    char text[256];
    snprintf(text, sizeof text, "/proc/%d/fd", (int)pid);
    DIR *folder = opendir(text);
    assert_non_null(folder);
    while (readdir(folder))
        sum->descriptors++;
    closedir(folder);
    snprintf(text, sizeof text, "/proc/%d/status", (int)pid);
    FILE *file = fopen(text, "re");
    assert_non_null(file);
    while (fgets(text, sizeof text, file))
        if (strncmp(text, "RssAnon:", 8) == 0)
            sum->resident_kib += strtol(text + 8, NULL, 10);
        else if (strncmp(text, "Threads:", 8) == 0)
            sum->threads += strtol(text + 8, NULL, 10);
    fclose(file);
}

/* Of the front and the worker. */
static holdings_t holdings(const dev_session_t *session)
{
    holdings_t sum = {0, 0, 0};
    add_holdings(&sum, shared_daemon.pid);
    add_holdings(&sum, (pid_t)dev_session_device(session)->worker_pid);
    return sum;
}

static void load_run_and_unload(dev_session_t *session, const dev_state_t *weights, int times)
{
    while (times-- > 0) {
        dev_module_t module = load(session, weights, 0, NULL);
        dev_tensor_t w = look_up(session, module, "w"), out = make_matrix(session, DEV_F32, 16, 16);
        dev_graph_t graph;
        assert_ok(dev_graph_begin(session));
        assert_ok(dev_matmul(session, w, w, out, NULL));
        assert_ok(dev_graph_end(session, NULL, 0, &graph));
        assert_ok(dev_graph_run(session, graph, NULL, 0));
        assert_ok(dev_module_free(session, &module));
        assert_ok(dev_graph_free(session, &graph));
        assert_ok(dev_tensor_free(session, &w));
        assert_ok(dev_tensor_free(session, &out));
    }
    assert_ok(dev_session_wait(session));
}

static void thousands_of_cycles_leave_the_daemon_flat(void **state)
{
    dev_session_t *session = *state;
    float *values = fresh_floats((size_t)16 * 16);
    dev_state_t *weights = new_state();
    add_matrix(weights, "w", 16, 16, values);
    load_run_and_unload(session, weights, 200);
    holdings_t before = holdings(session), after;
    load_run_and_unload(session, weights, 2000);
    for (int i = 0;; i++) {
        after = holdings(session);
        if (after.descriptors <= before.descriptors && after.threads <= before.threads &&
            after.resident_kib <= before.resident_kib + SLACK_KIB)
            break;
        if (i == PATIENCE_POLLS)
            fail_msg("descriptors %ld to %ld, threads %ld to %ld, KiB %ld to %ld",
                     before.descriptors, after.descriptors, before.threads, after.threads,
                     before.resident_kib, after.resident_kib);
        poll(NULL, 0, 10);
    }
    daemon_await_memory(&shared_daemon, 0);
    dev_state_destroy(&weights);
    free(values);
}

/* The CPU back end keeps freed blocks for a while, as the others keep device memory. */
static void a_module_dropped_from_an_idle_device_gives_its_memory_back(void **state)
{
    dev_session_t *session = *state;
    const int64_t columns = MIB;
    float *values = fresh_floats(2 * columns);
    dev_state_t *weights = new_state();
    add_matrix(weights, "w", 2, columns, values);
    dev_module_t module = load(session, weights, 0, NULL);
    assert_ok(dev_module_publish(session, module, "m", NULL));
    assert_ok(dev_module_free(session, &module));
    assert_ok(dev_session_wait(session));
    poll(NULL, 0, 2500); /* past the trims that the load set off, unless the host is slow */

    pid_t worker = (pid_t)dev_session_device(session)->worker_pid;
    holdings_t before = {0, 0, 0}, after;
    add_holdings(&before, worker);
    dev_connect_options_t options = {.size = sizeof options, .endpoint = shared_daemon.endpoint};
    dev_node_t *node = NULL;
    assert_ok(dev_node_open(&options, &node));
    assert_ok(dev_node_drop_module(node, "m", NULL));
    int polls = 0;
    do {
        assert_true(polls++ < PATIENCE_POLLS);
        poll(NULL, 0, 10);
        after = (holdings_t){0, 0, 0};
        add_holdings(&after, worker);
    } while (after.resident_kib - SLACK_KIB > before.resident_kib - 7 * 1024L);
    dev_node_close(&node);
    dev_state_destroy(&weights);
    free(values);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        session_test(a_small_request_passes_another_clients_large_transfers),
        session_test(the_node_answers_while_its_device_is_stuck),
        cmocka_unit_test(a_client_that_exits_in_mid_work_neither_hangs_nor_keeps_memory),
        session_test(a_module_dropped_from_an_idle_device_gives_its_memory_back),
        session_test(thousands_of_cycles_leave_the_daemon_flat),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
