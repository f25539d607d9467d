/* Copies and moves between the sessions of cpu:0 and cpu:1. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/api/fixture.h"

#define SESSION_MEMORY "100M"

static daemon_t node;
static dev_session_t *left, *right;

static dev_connect_options_t options_for(const daemon_t *daemon, const char *device)
{
    return (dev_connect_options_t){
        .size = sizeof(dev_connect_options_t), .endpoint = daemon->endpoint, .device = device};
}

/* Waits for a worker that is being replaced. */
static dev_session_t *open_on(const char *device)
{
    dev_connect_options_t options = options_for(&node, device);
    dev_session_t *session = NULL;
    dev_status_t status;
    while ((status = dev_session_open(&options, &session)) == DEV_ERR_DEVICE_LOST)
        usleep(10000);
    assert_ok(status);
    return session;
}

static uint64_t memory_of(size_t device)
{
    dev_connect_options_t options = options_for(&node, NULL);
    dev_node_t *asked = NULL;
    const dev_node_info_t *info = NULL;
    assert_ok(dev_node_open(&options, &asked));
    assert_ok(dev_node_info(asked, &info));
    uint64_t used = info->devices[device]->memory_used;
    dev_node_close(&asked);
    return used;
}

static int start_node(void **state)
{
    (void)state;
    node = daemon_start((const char *[]){"--device", "cpu:1", "--threads", "1", "--session-memory",
                                         SESSION_MEMORY, NULL});
    return 0;
}

static int stop_node(void **state)
{
    (void)state;
    daemon_stop(&node);
    return 0;
}

static int open_both(void **state)
{
    (void)state;
    left = open_on("cpu:0");
    right = open_on("cpu:1");
    return 0;
}

/* Whatever a test did, nothing stays on either device. */
static int close_both(void **state)
{
    (void)state;
    dev_session_close(&left);
    dev_session_close(&right);
    for (int tries = 0; memory_of(0) || memory_of(1); tries++, usleep(10000))
        assert_true(tries < 12000);
    return 0;
}

static void assert_bytes(dev_session_t *session, dev_tensor_t tensor, const void *wanted,
                         size_t size)
{
    char *found = malloc(size + 1);
    assert_ok(dev_tensor_read(session, tensor, 0, found, size));
    assert_int_equal(memcmp(found, wanted, size), 0);
    free(found);
}

static dev_tensor_t filled(dev_session_t *session, int64_t rows, float value)
{
    dev_tensor_t tensor = make_matrix(session, DEV_F32, rows, 256);
    assert_ok(dev_fill(session, value, tensor));
    return tensor;
}

static void every_kind_of_tensor_crosses_without_the_client(void **state)
{
    (void)state;
    const dev_layout_t layouts[] = {{DEV_F32, 0, {0}},
                                    {DEV_BF16, 2, {0, 5}},
                                    {DEV_MXFP4, 2, {3001, 257}},
                                    {DEV_QINT8, 2, {7, 3}},
                                    {DEV_UINT8, 1, {65 * MIB}}};
    for (unsigned i = 0; i < sizeof layouts / sizeof *layouts; i++) {
        size_t size = dev_layout_bytes(&layouts[i]);
        uint8_t *bytes = make_pattern(size + 1, i);
        dev_tensor_t in, out;
        assert_ok(dev_tensor_create(left, &layouts[i], &in));
        assert_ok(dev_tensor_create(right, &layouts[i], &out));
        assert_ok(dev_tensor_write(left, in, 0, bytes, size));
        assert_ok(dev_copy_between(left, in, right, out));
        assert_bytes(right, out, bytes, size);
        free(bytes);
    }
    dev_session_stats_t source = {.size = sizeof source}, target = {.size = sizeof target};
    assert_ok(dev_session_stats(left, &source));
    assert_ok(dev_session_stats(right, &target));
    assert_true(source.bytes_read < 1024 && target.bytes_written == 0);
}

static void a_copy_follows_queued_work_and_writes_only_its_view(void **state)
{
    (void)state;
    dev_session_t *beside = open_on("cpu:0");
    dev_session_t *const targets[] = {right, beside, left};
    for (size_t i = 0; i < 3; i++) {
        dev_tensor_t in = filled(left, 2, 5), whole = filled(targets[i], 4, 1), head, tail;
        assert_ok(dev_tensor_view_rows(targets[i], whole, 0, 2, &head));
        assert_ok(dev_tensor_view_rows(targets[i], whole, 2, 2, &tail));
        assert_ok(dev_copy_between(left, in, targets[i], tail));
        assert_ok(dev_fill(left, 9, in));
        assert_all(targets[i], head, 1);
        assert_all(targets[i], tail, 5);
    }
    dev_session_close(&beside);
}

static void a_copy_that_is_refused_changes_nothing(void **state)
{
    (void)state;
    dev_tensor_t in = filled(left, 2, 5), out = filled(right, 2, 1);
    assert_status(dev_copy_between(left, filled(left, 3, 0), right, out), DEV_ERR_SHAPE,
                  "[3, 256]");
    assert_status(dev_copy_between(left, make_matrix(left, DEV_F16, 2, 256), right, out),
                  DEV_ERR_TYPE, "converts nothing");
    assert_status(dev_copy_between(right, in, left, out), DEV_ERR_HANDLE, "");
    assert_status(dev_copy_between(left, in, left, in), DEV_ERR_INVALID, "overlap");
    assert_status(dev_copy_between(NULL, in, right, out), DEV_ERR_INVALID, "");

    daemon_t other = daemon_start((const char *[]){NULL});
    dev_session_t *far = daemon_session(&other);
    assert_status(dev_copy_between(far, filled(far, 2, 7), right, out), DEV_ERR_NOT_FOUND,
                  "on one daemon");
    dev_session_close(&far);
    daemon_stop(&other);
    assert_all(right, out, 1);
}

static void errors_follow_the_data_across(void **state)
{
    (void)state;
    dev_tensor_t spoiled = filled(left, 2, 5), out = filled(right, 2, 1);
    dev_tensor_t indices;
    float value;
    assert_ok(dev_tensor_create(left, &(dev_layout_t){DEV_INT32, 1, {2}}, &indices));
    assert_ok(dev_tensor_write(left, indices, 0, (int32_t[]){0, 77}, 8));
    assert_ok(dev_gather_rows(left, filled(left, 2, 0), indices, spoiled));
    assert_status(dev_copy_between(left, spoiled, right, out), DEV_ERR_RANGE, "gather_rows");
    assert_status(dev_tensor_read(right, out, 0, &value, 4), DEV_ERR_RANGE, "gather_rows");
    assert_ok(dev_session_wait(left));
    assert_ok(dev_session_wait(right));
    assert_ok(dev_copy_between(left, filled(left, 2, 3), right, out));
    assert_all(right, out, 3);

    assert_status(dev_copy_between(left, make_matrix(left, DEV_F32, 1 << 20, 256), right,
                                   make_matrix(right, DEV_F32, 1 << 20, 256)),
                  DEV_ERR_LIMIT, "");
}

static void *copy_often(void *backwards)
{
    dev_session_t *from = backwards ? right : left, *to = backwards ? left : right;
    dev_layout_t layout = {DEV_F32, 1, {1 << 16}};
    dev_tensor_t in, out;
    bool failed = dev_tensor_create(from, &layout, &in) || dev_tensor_create(to, &layout, &out);
    for (int i = 0; i < 30 && !failed; i++) {
        float found = -1;
        failed = dev_fill(from, i, in) || dev_copy_between(from, in, to, out) ||
                 dev_tensor_read(to, out, 4000, &found, sizeof found) || found != (float)i;
    }
    return failed ? "failed" : NULL;
}

static void opposite_copies_do_not_deadlock(void **state)
{
    (void)state;
    pthread_t thread;
    void *failure;
    pthread_create(&thread, NULL, copy_often, "backwards");
    assert_null(copy_often(NULL));
    pthread_join(thread, &failure);
    assert_null(failure);
}

/* ---- Modules ---- */

enum { SMALL_ENTRIES = 3000, BIG_BYTES = 8 << 20 };

static dev_module_t load(dev_session_t *session, const uint8_t *bytes)
{
    dev_state_t *state = NULL;
    dev_module_t module;
    assert_ok(dev_state_create(&state));
    assert_ok(dev_state_add(state, "big", &(dev_layout_t){DEV_UINT8, 1, {BIG_BYTES}}, bytes));
    assert_ok(dev_state_add(state, "matrix", &(dev_layout_t){DEV_F32, 2, {2, 32}}, (float[64]){6}));
    assert_ok(dev_state_add(state, "empty", &(dev_layout_t){DEV_F32, 1, {0}}, bytes));
    assert_ok(dev_state_tie(state, "tied", "big"));
    assert_ok(dev_state_set_metadata(state, "format", "pt"));
    for (int i = 0; i < SMALL_ENTRIES; i++) {
        char name[32];
        snprintf(name, sizeof name, "small.%d", i);
        assert_ok(dev_state_add(state, name, &(dev_layout_t){DEV_UINT8, 1, {101}}, bytes + i));
    }
    dev_load_options_t options = {.size = sizeof options, .quantize = DEV_MXFP4};
    assert_ok(dev_module_load(session, state, &options, &module));
    dev_state_destroy(&state);
    return module;
}

static void assert_entry(dev_session_t *session, dev_module_t module, const char *name,
                         const void *wanted, size_t size)
{
    dev_tensor_t tensor;
    assert_ok(dev_module_tensor(session, module, name, &tensor));
    assert_bytes(session, tensor, wanted, size);
    assert_ok(dev_tensor_free(session, &tensor));
}

static void assert_whole(dev_session_t *session, dev_module_t module, const uint8_t *bytes)
{
    const uint8_t quantised[34] = {[0] = 7, [32] = 127};
    assert_entry(session, module, "tied", bytes, BIG_BYTES);
    assert_entry(session, module, "matrix", quantised, sizeof quantised - 1);
    assert_entry(session, module, "small.2999", bytes + 2999, 101);
}

static void a_module_moves_whole_and_leaves_nothing_behind(void **state)
{
    (void)state;
    uint8_t *bytes = make_pattern(BIG_BYTES, 1);
    dev_module_t module = load(left, bytes), old = module;
    uint64_t memory = memory_of(0);
    const dev_contents_t *contents = NULL;
    assert_ok(dev_module_move(left, &module, right));
    assert_whole(right, module, bytes);
    assert_status(dev_module_contents(left, old, &contents), DEV_ERR_HANDLE, "");
    daemon_await_memory(&node, 0);
    assert_int_equal(memory_of(1), memory);

    assert_ok(dev_module_move(right, &module, right));
    assert_ok(dev_module_publish(
        right, module, "moved",
        &(dev_publish_options_t){.size = sizeof(dev_publish_options_t), .keep = true}));
    kill((pid_t)dev_session_device(right)->worker_pid, SIGKILL);
    assert_status(dev_session_wait(right), DEV_ERR_DEVICE_LOST, "");
    dev_session_close(&right);
    right = open_on("cpu:1");
    assert_ok(dev_module_attach(right, "moved", &module));
    assert_ok(dev_module_move(right, &module, left));
    assert_whole(left, module, bytes);
    assert_ok(dev_module_contents(left, module, &contents));
    assert_string_equal(contents->metadata[0]->value, "pt");

    dev_connect_options_t options = options_for(&node, NULL);
    dev_node_t *asked = NULL;
    assert_ok(dev_node_open(&options, &asked));
    assert_status(dev_node_drop_module(asked, "moved", "cpu:0"), DEV_ERR_NOT_FOUND, "cpu:0");
    assert_ok(dev_node_drop_module(asked, "moved", "cpu:1"));
    dev_node_close(&asked);
    free(bytes);
}

static void a_move_to_a_full_device_changes_nothing(void **state)
{
    (void)state;
    uint8_t *bytes = make_pattern(BIG_BYTES, 2);
    dev_module_t module = load(left, bytes), before = module;
    dev_tensor_t ballast = make_matrix(right, DEV_UINT8, 1, 100 * MIB - BIG_BYTES - 100000);
    assert_ok(dev_session_wait(right));
    uint64_t memory = memory_of(1);
    assert_status(dev_module_move(left, &module, right), DEV_ERR_LIMIT, "small.");
    assert_int_equal(module.id, before.id);
    assert_int_equal(memory_of(1), memory);
    assert_whole(left, module, bytes);
    assert_ok(dev_tensor_free(right, &ballast));
    assert_ok(dev_module_move(left, &module, right));
    assert_whole(right, module, bytes);
    free(bytes);
}

static void a_lost_device_is_named_and_the_other_side_is_whole(void **state)
{
    (void)state;
    uint8_t *bytes = make_pattern(BIG_BYTES, 3);
    dev_module_t module = load(left, bytes);
    dev_tensor_t in = filled(right, 2, 5), out = filled(left, 2, 1);
    kill((pid_t)dev_session_device(right)->worker_pid, SIGKILL);
    assert_status(dev_copy_between(right, in, left, out), DEV_ERR_DEVICE_LOST, "cpu:1");
    assert_status(dev_module_move(left, &module, right), DEV_ERR_DEVICE_LOST, "cpu:1");
    assert_all(left, out, 1);
    assert_whole(left, module, bytes);
    free(bytes);
}

#define pair_test(test) cmocka_unit_test_setup_teardown(test, open_both, close_both)

int main(void)
{
    const struct CMUnitTest tests[] = {
        pair_test(every_kind_of_tensor_crosses_without_the_client),
        pair_test(a_copy_follows_queued_work_and_writes_only_its_view),
        pair_test(a_copy_that_is_refused_changes_nothing),
        pair_test(errors_follow_the_data_across),
        pair_test(opposite_copies_do_not_deadlock),
        pair_test(a_module_moves_whole_and_leaves_nothing_behind),
        pair_test(a_move_to_a_full_device_changes_nothing),
        pair_test(a_lost_device_is_named_and_the_other_side_is_whole),
    };
    return cmocka_run_group_tests(tests, start_node, stop_node);
}
