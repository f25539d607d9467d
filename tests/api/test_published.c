/* Published modules: sharing, replacing, dropping, and coming back after a restart. */
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "tests/api/weights.h"

enum { ROWS = 700, COLUMNS = 1000, BYTES = sizeof(float[ROWS][COLUMNS]) };

static dev_state_t *state_of(const float *values)
{
    dev_state_t *state = new_state();
    add_matrix(state, "w", ROWS, COLUMNS, values);
    assert_ok(dev_state_tie(state, "tie", "w"));
    return state;
}

static void publish(const daemon_t *daemon, const char *name, const float *values,
                    dev_dtype_t quantize)
{
    dev_session_t *session = daemon_session(daemon);
    dev_state_t *state = state_of(values);
    assert_ok(dev_module_publish(session, load(session, state, quantize, NULL), name, NULL));
    dev_state_destroy(&state);
    dev_session_close(&session);
}

static dev_module_t attach(dev_session_t *session, const char *name)
{
    dev_module_t module = {0};
    assert_ok(dev_module_attach(session, name, &module));
    return module;
}

static dev_node_t *open_node(const daemon_t *daemon)
{
    dev_connect_options_t options = {.size = sizeof options, .endpoint = daemon->endpoint};
    dev_node_t *node = NULL;
    assert_ok(dev_node_open(&options, &node));
    return node;
}

static void drop(const daemon_t *daemon, const char *name)
{
    dev_node_t *node = open_node(daemon);
    assert_ok(dev_node_drop_module(node, name, NULL));
    dev_node_close(&node);
}

/* Of the one module that there is. */
static void await_sessions(const daemon_t *daemon, uint64_t count)
{
    dev_node_t *node = open_node(daemon);
    const dev_module_info_t *const *modules;
    assert_ok(dev_node_modules(node, &modules));
    for (int i = 0; i < 12000 && modules[0]->sessions != count; i++) {
        poll(NULL, 0, 10);
        assert_ok(dev_node_modules(node, &modules));
    }
    assert_int_equal(modules[0]->sessions, count);
    dev_node_close(&node);
}

static void sessions_share_one_copy_and_keep_their_version(void **context)
{
    dev_session_t *early = *context, *late = daemon_session(&shared_daemon);
    float *old = fresh_floats(BYTES / 4), *new = fresh_floats(BYTES / 4);
    publish(&shared_daemon, "model/α", old, 0);
    dev_module_t first = attach(early, "model/α"), again = attach(early, "model/α");
    assert_entry(early, first, "tie", old);
    assert_int_equal(round_trips(early), 3);
    dev_module_t shared = attach(late, "model/α");
    daemon_await_memory(&shared_daemon, BYTES);
    await_sessions(&shared_daemon, 2);
    assert_ok(dev_module_free(late, &shared));
    assert_ok(dev_module_free(early, &again));
    assert_ok(dev_session_wait(late));
    assert_ok(dev_session_wait(early));
    await_sessions(&shared_daemon, 1);

    publish(&shared_daemon, "model/α", new, 0);
    dev_module_t second = attach(late, "model/α");
    drop(&shared_daemon, "model/α");
    assert_status(dev_module_attach(late, "model/α", &shared), DEV_ERR_NOT_FOUND,
                  "cpu:0 has no module \"model/α\"");
    assert_entry(early, first, "w", old);
    assert_entry(late, second, "w", new);
    assert_ok(dev_session_wait(late));
    daemon_await_memory(&shared_daemon, 2 * (uint64_t)BYTES);
    dev_session_close(&late);
    daemon_await_memory(&shared_daemon, BYTES);
    free(old);
    free(new);
}

static void a_module_that_was_published_never_changes(void **context)
{
    dev_session_t *session = *context;
    float *values = fresh_floats(BYTES / 4 + 1);
    dev_state_t *first = state_of(values), *second = state_of(values + 1);
    dev_module_t module = load(session, first, 0, NULL);
    assert_status(dev_module_publish(session, module, "", NULL), DEV_ERR_INVALID, "0 bytes");
    assert_status(dev_module_publish(session, module, "a\nb", NULL), DEV_ERR_INVALID, "control");
    assert_ok(dev_module_publish(session, module, "fixed", NULL));
    dev_module_t attached = attach(session, "fixed");
    drop(&shared_daemon, "fixed");
    assert_status(dev_module_load_state(session, module, second, true, NULL), DEV_ERR_DENIED,
                  "read-only");
    assert_status(dev_module_load_state(session, attached, second, true, NULL), DEV_ERR_DENIED,
                  "read-only");
    assert_entry(session, attached, "w", values);
    dev_state_destroy(&first);
    dev_state_destroy(&second);
    free(values);
}

static dev_tensor_t stack(dev_session_t *session, dev_module_t module, const char *first,
                          const char *second)
{
    dev_tensor_t tensor = {0};
    assert_ok(dev_module_stack(session, module, (const char *[]){first, second}, 2, &tensor));
    return tensor;
}

/* Two matrices that follow each other in `values`, a tie, and a row. */
static dev_module_t load_experts(dev_session_t *session, const float *values, dev_dtype_t quantize)
{
    dev_state_t *state = state_of(values);
    add_matrix(state, "next", ROWS, COLUMNS, values + BYTES / 4);
    add_matrix(state, "row", 1, COLUMNS, values);
    dev_module_t module = load(session, state, quantize, NULL);
    dev_state_destroy(&state);
    return module;
}

static void sessions_share_the_first_stack_of_a_published_module(void **context)
{
    dev_session_t *early = *context, *late = daemon_session(&shared_daemon);
    const uint64_t held = 2 * (uint64_t)BYTES + sizeof(float[COLUMNS]);
    float *values = fresh_floats(BYTES / 2);
    dev_module_t module = load_experts(early, values, 0);
    dev_tensor_t copies[3] = {stack(early, module, "w", "next")};
    assert_ok(dev_module_publish(early, module, "experts", NULL));
    copies[1] = stack(early, module, "w", "tie");
    assert_holds(early, stack(early, module, "tie", "next"), values);
    copies[2] = stack(early, module, "next", "w");
    assert_holds(early, copies[0], values);
    assert_holds(late, stack(late, attach(late, "experts"), "w", "next"), values);
    assert_ok(dev_session_wait(early));
    daemon_await_memory(&shared_daemon, held + 6 * (uint64_t)BYTES);
    for (size_t i = 0; i < 3; i++)
        assert_ok(dev_tensor_free(early, &copies[i]));
    assert_entry(early, module, "next", values + BYTES / 4);
    assert_ok(dev_session_wait(early));
    daemon_await_memory(&shared_daemon, held);

    const char *names[] = {"w", "row", "absent"};
    assert_status(dev_module_stack(early, module, names, 2, copies), DEV_ERR_SHAPE, "one shape");
    assert_status(dev_module_stack(early, module, names + 1, 2, copies), DEV_ERR_NOT_FOUND,
                  "absent");
    assert_status(dev_module_stack(early, module, names, 0, copies), DEV_ERR_RANGE, "1 to 4000");
    drop(&shared_daemon, "experts");
    dev_session_close(&late);
    free(values);
}

static void a_published_module_is_not_charged_to_a_session(void **context)
{
    (void)context;
    daemon_t daemon = daemon_start((const char *[]){"--session-memory", "4M", NULL});
    dev_session_t *session = daemon_session(&daemon);
    float *values = fresh_floats(BYTES / 4);
    dev_state_t *state = state_of(values);
    assert_ok(dev_module_publish(session, load(session, state, 0, NULL), "a", NULL));
    assert_ok(dev_module_publish(session, load(session, state, 0, NULL), "b", NULL));
    attach(session, "a");
    assert_all(session, make_matrix(session, DEV_F32, 1024, 1024), 0);
    dev_session_close(&session);
    daemon_stop(&daemon);
    dev_state_destroy(&state);
    free(values);
}

static dev_session_t *session_after_a_crash(const daemon_t *daemon)
{
    dev_device_info_t before = daemon_device(daemon), now = before;
    assert_int_not_equal(before.worker_pid, 0);
    kill((pid_t)before.worker_pid, SIGKILL);
    dev_connect_options_t options = {.size = sizeof options, .endpoint = daemon->endpoint};
    dev_session_t *session = NULL;
    for (int i = 0; i < 12000 && (now.restarts == before.restarts ||
                                  dev_session_open(&options, &session) != DEV_OK);
         i++) {
        poll(NULL, 0, 10);
        now = daemon_device(daemon);
    }
    assert_non_null(session);
    return session;
}

static void modules_come_back_as_they_were_last_given(void **context)
{
    (void)context;
    daemon_t daemon = daemon_start((const char *[]){NULL});
    float *values = fresh_floats(BYTES / 4 + 2);
    publish(&daemon, "plain", values, 0);
    dev_session_t *session = daemon_session(&daemon);
    dev_state_t *first = state_of(values + 1), *second = state_of(values + 2);
    dev_module_t tuned = load(session, first, DEV_MXFP4, NULL);
    assert_ok(dev_module_load_state(session, tuned, second, true, NULL));
    assert_ok(dev_module_publish(session, tuned, "tuned", NULL));
    dev_session_close(&session);
    uint64_t quantized = dev_layout_bytes(&(dev_layout_t){DEV_MXFP4, 2, {ROWS, COLUMNS}});

    session = session_after_a_crash(&daemon);
    assert_quantized(session, attach(session, "tuned"), "tie", DEV_MXFP4,
                     (dev_layout_t){DEV_F32, 2, {ROWS, COLUMNS}}, values + 2);
    assert_entry(session, attach(session, "plain"), "w", values);
    assert_ok(dev_session_wait(session));
    assert_in_range(daemon_device(&daemon).memory_used, BYTES + quantized, BYTES + quantized + 255);
    dev_session_close(&session);
    daemon_stop(&daemon);
    dev_state_destroy(&first);
    dev_state_destroy(&second);
    free(values);
}

static int damage_if_large(const char *path, const struct stat *status, int kind)
{
    if (kind != FTW_F || status->st_size < BYTES)
        return 0;
    chmod(path, 0600);
    int file = open(path, O_WRONLY);
    assert_int_equal(pwrite(file, "damage", 6, BYTES / 2), 6);
    close(file);
    return 1;
}

static void a_damaged_entry_is_sent_again_or_fails_a_restore(void **context)
{
    (void)context;
    daemon_t daemon = daemon_start((const char *[]){NULL});
    dev_session_t *session = daemon_session(&daemon);
    float *values = fresh_floats(BYTES / 4);
    dev_state_t *state = state_of(values);
    add_matrix(state, "sound", 2, 2, values);
    load(session, state, 0, NULL);
    assert_int_equal(ftw(daemon.state_dir, damage_if_large, 16), 1);
    uint64_t sent;
    dev_module_t module = load(session, state, DEV_QINT8, &sent);
    assert_int_equal(sent, BYTES);
    assert_quantized(session, module, "w", DEV_QINT8, (dev_layout_t){DEV_F32, 2, {ROWS, COLUMNS}},
                     values);
    assert_ok(dev_module_publish(session, module, "m", NULL));
    dev_session_close(&session);

    assert_int_equal(ftw(daemon.state_dir, damage_if_large, 16), 1);
    session = session_after_a_crash(&daemon);
    assert_status(dev_module_attach(session, "m", &module), DEV_ERR_FORMAT,
                  "1 of its entries, from \"w\" on, are damaged");
    daemon_await_memory(&daemon, 0);
    publish(&daemon, "m", values, 0);
    assert_entry(session, attach(session, "m"), "w", values);
    dev_session_close(&session);
    daemon_stop(&daemon);
    dev_state_destroy(&state);
    free(values);
}

/* A later load takes the whole store, and its blobs are then unused. */
static void a_module_whose_blobs_were_evicted_is_stored_from_the_device(void **context)
{
    (void)context;
    daemon_t daemon = daemon_start((const char *[]){"--store-size", "7M", NULL});
    dev_session_t *session = daemon_session(&daemon);
    float *values = fresh_floats(BYTES / 4 + 4);
    dev_module_t modules[5];
    for (int i = 0; i < 5; i++) {
        dev_state_t *state = state_of(values + i);
        modules[i] = load(session, state, i == 1 ? DEV_MXFP4 : 0, NULL);
        dev_state_destroy(&state);
    }
    dev_publish_options_t keep = {.size = sizeof keep, .keep = true};
    assert_ok(dev_module_publish(session, modules[0], "plain", &keep));
    assert_ok(dev_module_publish(session, modules[1], "quantised", NULL));
    dev_session_close(&session);

    session = session_after_a_crash(&daemon);
    assert_entry(session, attach(session, "plain"), "tie", values);
    assert_quantized(session, attach(session, "quantised"), "tie", DEV_MXFP4,
                     (dev_layout_t){DEV_F32, 2, {ROWS, COLUMNS}}, values + 1);
    dev_session_close(&session);
    daemon_stop(&daemon);
    free(values);
}

static dev_session_t *session_on(const daemon_t *daemon, const char *device)
{
    dev_connect_options_t options = {
        .size = sizeof options, .endpoint = daemon->endpoint, .device = device};
    dev_session_t *session = NULL;
    assert_ok(dev_session_open(&options, &session));
    return session;
}

static void a_move_loses_nothing_that_was_published_meanwhile(void **context)
{
    (void)context;
    daemon_t daemon = daemon_start((const char *[]){"--device", "cpu:1", NULL});
    dev_session_t *from = session_on(&daemon, "cpu:0"), *to = session_on(&daemon, "cpu:1");
    float *values = fresh_floats(BYTES / 4 + 2);
    dev_state_t *other = state_of(values + 2);
    publish(&daemon, "m", values, 0);
    dev_module_t copy = attach(from, "m");
    assert_ok(dev_module_move(from, &copy, to));

    publish(&daemon, "m", values + 1, 0);
    assert_status(dev_module_move_name(to, copy, "m", "cpu:0", true), DEV_ERR_MISMATCH,
                  "not the one");
    assert_entry(from, attach(from, "m"), "w", values + 1);
    publish(&daemon, "m", values, 0);
    assert_ok(dev_module_publish(to, load(to, other, 0, NULL), "m", NULL));
    assert_status(dev_module_move_name(to, copy, "m", "cpu:0", false), DEV_ERR_DENIED,
                  "a different module");
    assert_status(dev_module_move_name(to, copy, "m", "cpu:1", true), DEV_ERR_INVALID, "already");
    assert_status(dev_module_move_name(to, copy, "m", "", true), DEV_ERR_INVALID, "such as cpu:0");
    assert_status(dev_module_move_name(to, copy, "n", "cpu:0", true), DEV_ERR_NOT_FOUND,
                  "to move from");
    assert_entry(to, attach(to, "m"), "w", values + 2);

    assert_ok(dev_module_move_name(to, copy, "m", "cpu:0", true));
    assert_entry(to, attach(to, "m"), "w", values);
    assert_status(dev_module_attach(from, "m", &copy), DEV_ERR_NOT_FOUND, "no module");
    dev_node_t *node = open_node(&daemon);
    assert_status(dev_node_drop_module(node, "m", ""), DEV_ERR_INVALID, "name is empty");
    dev_node_close(&node);
    dev_session_close(&from);
    dev_session_close(&to);
    daemon_stop(&daemon);
    dev_state_destroy(&other);
    free(values);
}

static void stacked_entries_keep_their_values_and_can_move(void **context)
{
    (void)context;
    daemon_t daemon = daemon_start((const char *[]){"--device", "cpu:1", NULL});
    dev_session_t *from = session_on(&daemon, "cpu:0"), *to = session_on(&daemon, "cpu:1");
    float *values = fresh_floats(BYTES / 2);
    dev_module_t module = load_experts(from, values, DEV_QINT4);
    assert_ok(dev_module_publish(from, module, "experts", NULL));
    stack(from, module, "w", "next");
    const dev_layout_t matrix = {DEV_F32, 2, {ROWS, COLUMNS}};
    assert_quantized(from, module, "next", DEV_QINT4, matrix, values + BYTES / 4);
    assert_ok(dev_module_move(from, &module, to));
    assert_quantized(to, module, "tie", DEV_QINT4, matrix, values);
    assert_quantized(to, module, "next", DEV_QINT4, matrix, values + BYTES / 4);
    dev_session_close(&from);
    dev_session_close(&to);
    daemon_stop(&daemon);
    free(values);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        session_test(sessions_share_one_copy_and_keep_their_version),
        session_test(a_module_that_was_published_never_changes),
        session_test(sessions_share_the_first_stack_of_a_published_module),
        cmocka_unit_test(stacked_entries_keep_their_values_and_can_move),
        cmocka_unit_test(a_published_module_is_not_charged_to_a_session),
        cmocka_unit_test(modules_come_back_as_they_were_last_given),
        cmocka_unit_test(a_damaged_entry_is_sent_again_or_fails_a_restore),
        cmocka_unit_test(a_module_whose_blobs_were_evicted_is_stored_from_the_device),
        cmocka_unit_test(a_move_loses_nothing_that_was_published_meanwhile),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
