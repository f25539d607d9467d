/* Users' limits, on the device's memory and on the host's. */
#include <malloc.h>

#include "proto/wire/outline.h"
#include "tests/test.h"
#include "tests/unit/fake_device.h"

static void one_users_limits_do_not_touch_another(void **state)
{
    (void)state;
    user_t limited = {.name = "ann", .limits.user_memory = 1000};
    rig_client_t *clients[] = {open_with_tensor(&limited, 200), open_with_tensor(&limited, 200),
                               open_with_tensor(&bob, 200)};
    for (size_t i = 0; i < DEV_COUNT(clients); i++) {
        assert_true(rig_send(clients[i], 0));
        settle();
    }
    assert_non_null(strstr(fault_on(clients[1], 1)->message,
                           "the user ann holds 800 B, and devd's --user-memory is 1000 B"));
    assert_null(fault_on(clients[2], 1));
    assert_int_equal(rig.page.total.memory, 1600);
    assert_int_equal(rig.page.total.handles, 2);
    for (size_t i = 0; i < DEV_COUNT(clients); i++)
        rig_close(clients[i]);
    assert_int_equal(rig.page.total.memory + rig.page.total.handles, 0);
}

static uint64_t host_memory_of(const rig_client_t *client)
{
    return client->session->account->user->used[RESOURCE_HOST_MEMORY];
}

static void run_batch(rig_client_t *client)
{
    assert_true(rig_send(client, 0));
    settle();
    for (dev_record_t reply; dev_channel_peek(client->channel, &reply);)
        dev_channel_release(client->channel);
}

/* Each is the i-th step of a way to make the worker keep records, with no device memory. */
static void hoard_tensors(rig_client_t *client, uint64_t i)
{
    rig_create(client, 2 + i, 0, 0);
}

static void hoard_slots(rig_client_t *client, uint64_t i)
{
    rig_create(client, DEV_MAX_HANDLE - i % 2, 0, 0);
}

static void hoard_ops(rig_client_t *client, uint64_t i)
{
    rig_add(client, i ? fill : (dev_command_t){.code = DEV_CMD_GRAPH_BEGIN});
}

static void hoard_parameters(rig_client_t *client, uint64_t i)
{
    static char listed[DEV_MAX_GRAPH_PARAMETERS * DEV_LISTED_HANDLE_BYTES];
    if (i >= 100)
        return;
    for (size_t at = 0; at < DEV_MAX_GRAPH_PARAMETERS; at++)
        dev_handle_list_put(listed, at, 2);
    if (i == 0)
        rig_create(client, 2, 0, 0);
    rig_add(client, (dev_command_t){.code = DEV_CMD_GRAPH_BEGIN});
    rig_add(client, (dev_command_t){.code = DEV_CMD_GRAPH_END,
                                    .target = 1 + i,
                                    .params = {{1}},
                                    .data = listed,
                                    .data_size = sizeof listed});
}

/* An op that fails, on each of 64 rows of 1,000 tensors. */
static void hoard_errors(rig_client_t *client, uint64_t i)
{
    uint64_t tensor = 3 + i / MAX_MARKS;
    if (i % MAX_MARKS == 0)
        rig_create(client, tensor, MAX_MARKS, 1);
    rig_add(client, (dev_command_t){.code = DEV_CMD_VIEW_ROWS,
                                    .target = 2,
                                    .inputs = {tensor},
                                    .params = {{(int64_t)(i % MAX_MARKS)}, {1}}});
    rig_add(client, (dev_command_t){.code = DEV_OP_COPY, .target = 2, .inputs = {1}});
    rig_add(client, (dev_command_t){.code = DEV_CMD_FREE, .target = 2});
}

static size_t heap_bytes(void)
{
#if __GLIBC_PREREQ(2, 33)
    return mallinfo2().uordblks + mallinfo2().hblkhd;
#else
    return (size_t)mallinfo().uordblks + (size_t)mallinfo().hblkhd;
#endif
}

static void a_users_host_memory_is_counted_limited_and_given_back(void **state)
{
    (void)state;
    static void (*const hoards[])(rig_client_t *, uint64_t) = {
        hoard_tensors, hoard_slots, hoard_ops, hoard_parameters, hoard_errors};
    user_t limited = {.name = "ann", .limits.user_host_memory = 4 * DEV_MIB};
    rig_client_t *idle = rig_open(&ann), *other = rig_open(&bob);
    for (size_t way = 0; way < DEV_COUNT(hoards); way++) {
        rig_client_t *client = open_with_tensor(&limited, 7);
        size_t before = heap_bytes();
        for (uint64_t i = 0; i < 64000; i++) {
            hoards[way](client, i);
            if (i % 50 == 49)
                run_batch(client);
        }
        bool spoiled = hoards[way] == hoard_ops; /* which stops at the limit, with one error */
        assert_in_range(host_memory_of(idle), 3 * DEV_MIB, spoiled ? 5 * DEV_MIB : 21 * DEV_MIB);
        assert_true(heap_bytes() < before + host_memory_of(idle) * 7 / 4); /* arrays double */

        rig_create(other, 1 + way, 1, 1);
        run_batch(other);
        assert_null(fault_on(other, 1 + way));
        rig_close(client);
        assert_int_equal(host_memory_of(idle), 0);
    }
    rig_close(idle);
    rig_close(other);
}

static void past_the_reserve_errors_are_terse_but_never_lost(void **state)
{
    (void)state;
    rig_client_t *client = rig_open(&(user_t){.name = "ann", .limits.user_host_memory = DEV_MIB});
    account_t *account = client->session->account;
    rig_create(client, 1, 2, 1);
    for (int64_t row = 0; row < 2; row++)
        rig_add(client, (dev_command_t){.code = DEV_CMD_VIEW_ROWS,
                                        .target = 2 + (uint64_t)row,
                                        .inputs = {1},
                                        .params = {{row}, {1}}});
    run_batch(client);
    account_charge(account, RESOURCE_HOST_MEMORY, DEV_MIB);
    rig_create(client, 4, 1, 1);
    run_batch(client);
    assert_non_null(strstr(fault_on(client, 4)->message, "devd's --user-host-memory is 1 MiB"));

    account_charge(account, RESOURCE_HOST_MEMORY, ERROR_RESERVE);
    for (uint64_t view = 2; view <= 3; view++)
        rig_add(client, (dev_command_t){.code = DEV_OP_COPY, .target = view, .inputs = {1}});
    run_batch(client);
    assert_int_equal(session_find(client->session, 1)->storage->marks.count, 1);
    for (uint64_t view = 2; view <= 3; view++) {
        assert_int_equal(fault_on(client, view)->status, DEV_ERR_SHAPE);
        assert_non_null(strstr(fault_on(client, view)->message, "its message was dropped"));
    }
    rig_close(client);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(one_users_limits_do_not_touch_another, start_fake),
        cmocka_unit_test_setup(a_users_host_memory_is_counted_limited_and_given_back, start_fake),
        cmocka_unit_test_setup(past_the_reserve_errors_are_terse_but_never_lost, start_fake),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
