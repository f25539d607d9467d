/* A node's sessions and totals, the choice among nodes, and what a caller's process can do to a
 * connection. */
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/api/fixture.h"

#define CROWD 70 /* more than one answer lists */

static dev_node_t *open_node(const daemon_t *daemon)
{
    dev_node_t *node = NULL;
    dev_connect_options_t options = {.size = sizeof options, .endpoint = daemon->endpoint};
    assert_ok(dev_node_open(&options, &node));
    return node;
}

static void a_session_is_listed_with_what_it_has_used(void **state)
{
    float values[256] = {0};
    dev_tensor_t tensor = make_matrix(*state, DEV_F32, 1, 256);
    assert_ok(dev_tensor_write(*state, tensor, 0, values, 100));
    assert_ok(dev_fill(*state, 3, tensor));
    assert_all(*state, tensor, 3);
    assert_ok(dev_session_wait(*state));

    dev_node_t *node = open_node(&shared_daemon);
    const dev_session_info_t *const *list;
    assert_ok(dev_node_sessions(node, &list));
    char program[64];
    snprintf(program, sizeof program, "test_api_nodes[%d]", (int)getpid());
    assert_null(list[1]);
    assert_string_equal(list[0]->program, program);
    assert_string_equal(list[0]->user, getpwuid(geteuid())->pw_name);
    assert_string_equal(list[0]->device, "cpu:0");
    assert_string_equal(list[0]->state, "connected");
    assert_non_null(strstr(list[0]->peer, "127.0.0.1:"));
    assert_int_equal(list[0]->memory_used, 1024);
    assert_int_equal(list[0]->ops, 1);
    assert_int_equal(list[0]->bytes_written, 100);
    assert_int_equal(list[0]->bytes_read, 1024);

    assert_ok(dev_node_end_session(node, list[0]->id));
    assert_status(dev_session_wait(*state), DEV_ERR_SESSION_LOST, " ended it");
    assert_status(dev_node_end_session(node, list[0]->id), DEV_ERR_NOT_FOUND, "no session");
    dev_node_close(&node);
}

static void a_long_list_comes_whole_and_in_order(void **state)
{
    (void)state;
    dev_session_t *sessions[CROWD];
    for (size_t i = 0; i < CROWD; i++)
        sessions[i] = daemon_session(&shared_daemon);
    dev_node_t *node = open_node(&shared_daemon);
    const dev_session_info_t *const *list;
    assert_ok(dev_node_sessions(node, &list));
    for (size_t i = 0; i < CROWD; i++) {
        assert_int_equal(list[i]->id, list[0]->id + i);
        dev_session_close(&sessions[i]);
    }
    assert_null(list[CROWD]);
    dev_node_close(&node);
}

static void totals_outlive_a_worker(void **state)
{
    (void)state;
    daemon_t daemon = daemon_start((const char *[]){NULL});
    dev_session_t *session = daemon_session(&daemon);
    dev_tensor_t tensor = make_matrix(session, DEV_F32, 1, 4);
    assert_ok(dev_fill(session, 1, tensor));
    assert_all(session, tensor, 1);
    assert_ok(dev_session_wait(session));
    kill((pid_t)daemon_device(&daemon).worker_pid, SIGKILL);
    assert_status(dev_session_wait(session), DEV_ERR_DEVICE_LOST, "");
    assert_int_equal(daemon_device(&daemon).ops, 1);
    assert_int_equal(daemon_device(&daemon).bytes_read, 16);
    dev_session_close(&session);
    daemon_stop(&daemon);
}

static void publish_on(const daemon_t *daemon, const char *device, const char *name)
{
    dev_connect_options_t options = {
        .size = sizeof options, .endpoint = daemon->endpoint, .device = device};
    dev_session_t *session = NULL;
    dev_state_t *weights = NULL;
    dev_module_t module;
    assert_ok(dev_session_open(&options, &session));
    assert_ok(dev_state_create(&weights));
    assert_ok(dev_module_load(session, weights, NULL, &module));
    assert_ok(dev_module_publish(session, module, name, NULL));
    dev_state_destroy(&weights);
    dev_session_close(&session);
}

static void the_node_and_the_device_that_hold_a_module_are_chosen(void **state)
{
    (void)state;
    daemon_t holder = daemon_start((const char *[]){"--device", "cpu:1", NULL});
    publish_on(&shared_daemon, "cpu:0", "expert.2");
    publish_on(&holder, "cpu:0", "a");
    publish_on(&holder, "cpu:1", "expert");
    char both[2 * sizeof holder.endpoint];
    snprintf(both, sizeof both, "%s,%s", shared_daemon.endpoint, holder.endpoint);
    dev_connect_options_t options = {.size = sizeof options, .endpoint = both, .module = "expert"};
    dev_session_t *session = NULL;
    for (int i = 0; i < 8; i++) {
        assert_ok(dev_session_open(&options, &session));
        assert_string_equal(dev_session_endpoint(session), holder.endpoint);
        assert_string_equal(dev_session_device(session)->name, "cpu:1");
        dev_session_close(&session);
    }
    options.device = "cpu:0";
    assert_status(dev_session_open(&options, &session), DEV_ERR_NOT_FOUND,
                  "has no module \"expert\" on cpu:0; tcp://");
    daemon_stop(&holder);
}

static void a_node_at_its_limit_of_sessions_is_passed_over(void **state)
{
    (void)state;
    daemon_t full = daemon_start((const char *[]){"--user-sessions", "1", NULL});
    dev_session_t *only = daemon_session(&full), *session = NULL;
    char list[2 * sizeof full.endpoint];
    snprintf(list, sizeof list, "%s,%s", full.endpoint, shared_daemon.endpoint);
    dev_connect_options_t options = {.size = sizeof options, .endpoint = list};
    for (int i = 0; i < 16; i++) { /* the order is random */
        assert_ok(dev_session_open(&options, &session));
        assert_string_equal(dev_session_endpoint(session), shared_daemon.endpoint);
        assert_ok(dev_session_wait(session));
        dev_session_close(&session);
    }
    snprintf(list, sizeof list, "%s,%s", full.endpoint, full.endpoint);
    assert_status(dev_session_open(&options, &session), DEV_ERR_LIMIT,
                  " has 1 sessions, and the limit is 1");
    dev_session_close(&only);
    daemon_stop(&full);
}

static bool on_the_third_call(void *context)
{
    return ++*(int *)context >= 3;
}

static void the_caller_can_interrupt_a_connect(void **state)
{
    (void)state;
    int calls = 0;
    dev_connect_options_t options = {.size = sizeof options,
                                     .endpoint = shared_daemon.endpoint,
                                     .interrupted = on_the_third_call,
                                     .context = &calls};
    dev_node_t *node = NULL;
    kill(shared_daemon.pid, SIGSTOP);
    waitpid(shared_daemon.pid, NULL, WUNTRACED);
    dev_status_t status = dev_node_open(&options, &node);
    kill(shared_daemon.pid, SIGCONT);
    assert_status(status, DEV_ERR_INTERRUPTED, "interrupted");
}

/* The grandchild stays until the pipe closes. */
static void leave_an_orphan(const char *endpoint, int pipe_end)
{
    dev_connect_options_t options = {.size = sizeof options, .endpoint = endpoint};
    dev_session_t *session = NULL;
    dev_tensor_t tensor;
    char byte;
    dev_session_open(&options, &session);
    dev_tensor_create(session, &(dev_layout_t){DEV_UINT8, 1, {MIB}}, &tensor);
    if (dev_session_wait(session) != DEV_OK)
        _exit(1);
    _exit(fork() == 0 ? (int)read(pipe_end, &byte, 1) : 0);
}

static void a_forked_child_does_not_keep_its_parents_session_alive(void **state)
{
    (void)state;
    char folder[] = "/tmp/devd-XXXXXX", ipc[64];
    snprintf(ipc, sizeof ipc, "ipc://%s/s", mkdtemp(folder));
    daemon_t daemon = daemon_start((const char *[]){"--lease", "0.1", "--listen", ipc, NULL});
    for (int local = 0; local < 2; local++) {
        int ends[2], status;
        assert_int_equal(pipe(ends), 0);
        pid_t child = fork();
        if (child == 0) {
            close(ends[1]);
            leave_an_orphan(local ? ipc : daemon.endpoint, ends[0]);
        }
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
        daemon_await_memory(&daemon, 0);
        close(ends[0]);
        close(ends[1]);
    }
    daemon_stop(&daemon);
    rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        session_test(a_session_is_listed_with_what_it_has_used),
        cmocka_unit_test(a_long_list_comes_whole_and_in_order),
        cmocka_unit_test(totals_outlive_a_worker),
        cmocka_unit_test(a_node_at_its_limit_of_sessions_is_passed_over),
        cmocka_unit_test(the_caller_can_interrupt_a_connect),
        cmocka_unit_test(a_forked_child_does_not_keep_its_parents_session_alive),
        cmocka_unit_test(the_node_and_the_device_that_hold_a_module_are_chosen),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
