/* Fair shares, cancelling, pausing and the steady path, by order and by counts. */
#include "server/backends/cpu/cpu_backend.h"
#include "tests/allocations.h"
#include "tests/test.h"
#include "tests/unit/fake_device.h"

static void flood(rig_client_t *client, size_t ops, bool as_graph)
{
    if (as_graph)
        rig_add(client, (dev_command_t){.code = DEV_CMD_GRAPH_BEGIN});
    for (size_t i = 0; i < ops; i++)
        rig_add(client, fill);
    if (as_graph) {
        rig_add(client, (dev_command_t){.code = DEV_CMD_GRAPH_END, .target = 1, .params = {{1}}});
        rig_add(client, (dev_command_t){.code = DEV_CMD_GRAPH_RUN, .target = 1});
    }
    assert_true(rig_send(client, 0));
}

/* The most ops of the flooders that end while a light client waits for one of its own. */
static uint64_t longest_wait(const user_t *light_user, size_t sessions, int64_t op_ns,
                             bool as_graph)
{
    rig_client_t *flooders[32], *light = open_with_tensor(light_user, LIGHT_NS);
    for (size_t i = 0; i < sessions; i++)
        flood(flooders[i] = open_with_tensor(&bob, op_ns), 1000, as_graph);
    uint64_t longest = 0;
    for (uint64_t step = 1; step <= 20; step++) {
        for (uint64_t until = rig.page.total.ops + 3 + step % 4; rig.page.total.ops < until;)
            tick();
        size_t before = fake.finished;
        flood(light, 1, false);
        while (ops_of(light) < step)
            tick();
        longest = DEV_MAX(longest, fake.before_light - before);
    }
    assert_true(ops_of(flooders[0]) < 1000);
    settle();
    for (size_t i = 0; i < sessions; i++)
        rig_close(flooders[i]);
    rig_close(light);
    return longest;
}

static void a_light_client_waits_for_two_ops_at_most(void **state)
{
    (void)state;
    for (int kind = 0; kind < 4; kind++) {
        int64_t op_ns = kind & 1 ? SHORT_NS : LONG_NS;
        assert_in_range(longest_wait(&ann, 1, op_ns, kind & 2), 0, 2);
        assert_in_range(longest_wait(&bob, 1, op_ns, kind & 2), 0, 2);
        assert_in_range(longest_wait(&ann, 32, op_ns, kind & 2), 0, 2);
    }
}

static void users_share_evenly_whatever_their_sessions_and_ops(void **state)
{
    (void)state;
    rig_client_t *many[8], *one = open_with_tensor(&ann, SHORT_NS);
    flood(one, 20000, false);
    for (size_t i = 0; i < DEV_COUNT(many); i++)
        flood(many[i] = open_with_tensor(&bob, LONG_NS), 200, false);
    while (ops_of(one) < 16000)
        tick();
    for (size_t i = 0; i < DEV_COUNT(many); i++)
        assert_in_range(ops_of(many[i]), 18, 22); /* 16,000 short ops take as long as 160 long */
    settle();
    for (size_t i = 0; i < DEV_COUNT(many); i++)
        rig_close(many[i]);
    rig_close(one);
}

static void write_chunk(rig_client_t *client, uint64_t handle)
{
    rig_add(client, (dev_command_t){
                        .code = DEV_CMD_WRITE, .target = handle, .params = {{0}, {DEV_MAX_BULK}}});
    assert_true(rig_send(client, DEV_MAX_BULK));
}

static void bulk_writes_yield(void **state)
{
    (void)state;
    rig_client_t *writers[16], *light = open_with_tensor(&ann, LIGHT_NS);
    for (size_t i = 0; i < DEV_COUNT(writers); i++) {
        writers[i] = open_with_tensor(&bob, DEV_MAX_BULK);
        for (int chunk = 0; chunk < 6; chunk++)
            write_chunk(writers[i], 1);
    }
    size_t before = fake.uploads;
    tick();
    assert_in_range(fake.uploads - before, 1, 8); /* of 96, before a newcomer is heard */
    flood(light, 1, false);
    tick();
    assert_int_equal(ops_of(light), 1);
    settle();
    for (size_t i = 0; i < DEV_COUNT(writers); i++)
        rig_close(writers[i]);
    rig_close(light);
}

/* Zeroed memory is a run of them, so a client can make them faster than the worker passes them. */
static void empty_records_yield(void **state)
{
    (void)state;
    rig_client_t *client = open_with_tensor(&bob, LIGHT_NS);
    assert_true(rig_send(client, 0));
    settle();
    for (int i = 0; i < 30000; i++)
        assert_true(rig_send(client, 0));
    uint64_t commands = client->session->command_number;
    flood(client, 1, false);
    assert_int_equal(rig_round(), ROUND_BUSY);
    assert_int_equal(client->session->command_number, commands);
    settle();
    assert_int_equal(client->session->command_number, commands + 1);
    assert_int_equal(ops_of(client), 1);
    rig_close(client);
}

/* Each element may be the first touch of a huge page. */
static void a_write_to_rows_that_are_far_apart_yields(void **state)
{
    (void)state;
    const int64_t rows = 100, stride = DEV_MIB, bytes = rows * 4;
    rig_client_t *client = rig_open(&ann);
    rig_create(client, 1, rows, stride);
    rig_add(client, (dev_command_t){.code = DEV_CMD_VIEW_STRIDED,
                                    .target = 2,
                                    .inputs = {1},
                                    .params = {{0}, {DEV_F32}, {1}, {rows}},
                                    .data = (const char *)&stride,
                                    .data_size = sizeof stride});
    assert_true(rig_send(client, 0));
    settle();
    for (int64_t size = 4; size <= bytes; size *= rows) { /* a write for each, or one for all */
        for (int64_t at = 0; at < bytes; at += size)
            rig_add(client,
                    (dev_command_t){.code = DEV_CMD_WRITE, .target = 2, .params = {{at}, {size}}});
        assert_true(rig_send(client, bytes));
        size_t before = fake.uploads;
        tick();
        assert_in_range(fake.uploads - before, 1, 8);
        settle();
        assert_int_equal(fake.uploads - before, rows);
    }
    rig_close(client);
}

static void transfers_go_on_during_an_op(void **state)
{
    (void)state;
    rig_client_t *client = open_with_tensor(&ann, LONG_NS);
    rig_create(client, 2, 1, DEV_MAX_BULK);
    flood(client, 1, false);
    write_chunk(client, 2);
    write_chunk(client, 1);
    size_t before = fake.uploads;
    while (rig_round() != ROUND_IDLE)
        continue;
    assert_int_equal(fake.uploads - before, 1); /* the op's own tensor has to wait */
    assert_int_equal(ops_of(client), 0);
    settle();
    assert_int_equal(fake.uploads - before, 2);
    rig_close(client);
}

static void a_cancel_drops_what_has_not_started(void **state)
{
    (void)state;
    for (int as_graph = 0; as_graph < 2; as_graph++) {
        rig_client_t *client = open_with_tensor(&ann, LONG_NS);
        flood(client, 100, as_graph);
        while (rig_round() != ROUND_IDLE)
            continue;
        dev_channel_cancel(client->channel, as_graph ? 104 : 101);
        rig_create(client, 2, 1, 1);
        rig_add(client, (dev_command_t){.code = DEV_OP_FILL, .target = 2});
        assert_true(rig_send(client, 0));
        settle();
        assert_int_equal(ops_of(client), 3); /* the two in flight, and the one after the cancel */
        assert_int_equal(fault_on(client, 1)->status, DEV_ERR_CANCELLED);
        assert_null(fault_on(client, 2));
        assert_null(unreported_first(&client->session->unreported));
        rig_close(client);
    }
}

static void a_paused_session_takes_no_turns_and_then_goes_on(void **state)
{
    (void)state;
    for (int as_graph = 0; as_graph < 2; as_graph++) {
        rig_client_t *client = open_with_tensor(&ann, LONG_NS);
        flood(client, 100, as_graph);
        while (rig_round() != ROUND_IDLE)
            continue;
        dev_channel_pause(client->channel, true);
        settle();
        assert_int_equal(ops_of(client), 2); /* those in flight */
        assert_false(client->session->awake);
        dev_channel_pause(client->channel, false);
        scheduler_wake(&rig.scheduler, client->session);
        settle();
        assert_int_equal(ops_of(client), 100);
        rig_close(client);
    }
}

static void nobody_is_spun_for_while_the_spinner_rests(void **state)
{
    (void)state;
    for (int resting = 0; resting < 2; resting++) {
        rig.scheduler.spinner.rest_end_ns = resting ? DEV_NEVER : 0;
        rig_client_t *client = open_with_tensor(&ann, LIGHT_NS);
        assert_true(rig_send(client, 0));
        assert_int_equal(rig_round(), resting ? ROUND_IDLE : ROUND_SPINNING);
        rig_close(client);
    }
}

static void only_an_admin_changes_everybodys_kernels(void **state)
{
    (void)state;
    for (int kind = 0; kind < 4; kind++) {
        rig_client_t *client = rig_open(&(user_t){.name = "ann", .admin = kind & 1});
        rig_add(client,
                (dev_command_t){.code = kind & 2 ? DEV_CMD_KEEP_KERNEL : DEV_CMD_ADD_KERNELS,
                                .params = {{1}}});
        assert_true(rig_send(client, 0));
        settle();
        dev_record_t reply;
        assert_true(dev_channel_peek(client->channel, &reply));
        assert_int_equal(reply.body[2] == DEV_ERR_DENIED, !(kind & 1)); /* [1, status, …] */
        rig_close(client);
    }
}

static void queue_step(rig_client_t *client)
{
    rig_create(client, 3, 16, 16);
    rig_add(client,
            (dev_command_t){
                .code = DEV_CMD_VIEW_ROWS, .target = 4, .inputs = {3}, .params = {{0}, {16}}});
    rig_add(client, (dev_command_t){.code = DEV_OP_MATMUL, .target = 4, .inputs = {1, 1}});
    rig_add(client, (dev_command_t){.code = DEV_OP_FILL, .target = 3, .params = {{.real = 0.5}}});
    rig_add(client, (dev_command_t){
                        .code = DEV_CMD_GRAPH_RUN, .target = 1, .data = "\4\0\0", .data_size = 4});
    rig_add(client, (dev_command_t){.code = DEV_CMD_FREE, .target = 3});
    rig_add(client, (dev_command_t){.code = DEV_CMD_FREE, .target = 4});
}

static void the_steady_path_allocates_nothing(void **state)
{
    (void)state;
    if (!ALLOCATIONS_COUNTED)
        skip();
    backend_device_t *cpu;
    dev_error_t err;
    assert_int_equal(cpu_backend.open(0, &(backend_options_t){.threads = 1}, &cpu, &err), DEV_OK);
    rig_start(&cpu_backend, cpu);
    rig_client_t *client = rig_open(&ann);
    rig_create(client, 1, 16, 16);
    rig_add(client, (dev_command_t){.code = DEV_CMD_GRAPH_BEGIN});
    rig_add(client, fill);
    rig_add(client, (dev_command_t){.code = DEV_CMD_GRAPH_END,
                                    .target = 1,
                                    .params = {{1}},
                                    .data = "\1\0\0",
                                    .data_size = 4});
    for (int pass = 0; pass < 2; pass++) {
        allocations = 0;
        for (int i = 0; i < 1000; i++)
            queue_step(client);
        assert_true(rig_send(client, 0));
        settle();
        assert_int_equal(allocations == 0, pass == 1);
    }
    assert_int_equal(ops_of(client), 6000);
    rig_close(client);
    cpu_backend.close(cpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_light_client_waits_for_two_ops_at_most, start_fake),
        cmocka_unit_test_setup(users_share_evenly_whatever_their_sessions_and_ops, start_fake),
        cmocka_unit_test_setup(bulk_writes_yield, start_fake),
        cmocka_unit_test_setup(empty_records_yield, start_fake),
        cmocka_unit_test_setup(a_write_to_rows_that_are_far_apart_yields, start_fake),
        cmocka_unit_test_setup(transfers_go_on_during_an_op, start_fake),
        cmocka_unit_test_setup(a_cancel_drops_what_has_not_started, start_fake),
        cmocka_unit_test_setup(a_paused_session_takes_no_turns_and_then_goes_on, start_fake),
        cmocka_unit_test_setup(nobody_is_spun_for_while_the_spinner_rests, start_fake),
        cmocka_unit_test_setup(only_an_admin_changes_everybodys_kernels, start_fake),
        cmocka_unit_test(the_steady_path_allocates_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
