/* Fair shares, cancelling, users' limits and the steady path, by order and by counts. */
#include "server/backends/cpu/cpu_backend.h"
#include "tests/allocations.h"
#include "tests/test.h"
#include "tests/worker_rig.h"

/* A device on which an op takes a nanosecond for each element of its output. One of under half a
 * millisecond that finds it idle is done at once, as on the CPU; others end when the test says. */
#define LONG_NS  (5 * DEV_MS)
#define SHORT_NS (50 * DEV_US)
#define LIGHT_NS DEV_US

static struct {
    backend_device_t base;
    backend_job_t *jobs[BACKEND_MAX_JOBS];
    size_t submitted, finished, returned, uploads;
    size_t before_light; /* the jobs that came before the latest light one */
} fake;

static dev_status_t fake_alloc(backend_device_t *device, size_t size, void **out_address,
                               dev_error_t *err)
{
    (void)size, (void)err;
    *out_address = device;
    return DEV_OK;
}

static void fake_free(backend_device_t *device, void *address, size_t size)
{
    (void)device, (void)address, (void)size;
}

static dev_status_t fake_upload(backend_device_t *device, void *address, const void *host,
                                size_t size, dev_error_t *err)
{
    (void)device, (void)address, (void)host, (void)size, (void)err;
    fake.uploads++;
    return DEV_OK;
}

static void fake_submit(backend_device_t *device, backend_job_t *job)
{
    (void)device;
    job->device_ns = dev_layout_elements(&job->op.out.layout);
    if (job->device_ns == LIGHT_NS)
        fake.before_light = fake.submitted;
    fake.finished += fake.submitted == fake.returned && job->device_ns < DEV_MS / 2;
    fake.jobs[fake.submitted++ % BACKEND_MAX_JOBS] = job;
}

static backend_job_t *fake_poll(backend_device_t *device)
{
    (void)device;
    return fake.returned < fake.finished ? fake.jobs[fake.returned++ % BACKEND_MAX_JOBS] : NULL;
}

static int start_fake(void **state)
{
    static const backend_t backend = {.alloc = fake_alloc,
                                      .free = fake_free,
                                      .upload = fake_upload,
                                      .submit = fake_submit,
                                      .poll = fake_poll};
    (void)state;
    fake.base.info = (backend_info_t){
        .memory_total = UINT64_MAX, .work_per_ms = 64.0 * DEV_MS, .caps = dev_caps_all()};
    rig_start(&backend, &fake.base);
    return 0;
}

/* A round, after which the device finishes one op. */
static round_t tick(void)
{
    round_t round = rig_round();
    fake.finished += fake.finished < fake.submitted;
    return round;
}

static void settle(void)
{
    while (tick() != ROUND_IDLE || !jobs_idle(&rig.jobs))
        continue;
}

static uint64_t ops_of(const rig_client_t *client)
{
    return client->session->account->usage->ops;
}

static const user_t ann = {.name = "ann"}, bob = {.name = "bob"};
static const dev_command_t fill = {.code = DEV_OP_FILL, .target = 1};

static rig_client_t *open_with_tensor(const user_t *user, int64_t op_ns)
{
    rig_client_t *client = rig_open(user);
    rig_create(client, 1, 1, op_ns);
    return client;
}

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

static const fault_t *fault_on(const rig_client_t *client, uint64_t handle)
{
    const tensor_t *tensor = session_find(client->session, handle);
    return tensor->fault ? tensor->fault : marks_find(&tensor->storage->marks, tensor->view.spans);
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
        cmocka_unit_test_setup(transfers_go_on_during_an_op, start_fake),
        cmocka_unit_test_setup(a_cancel_drops_what_has_not_started, start_fake),
        cmocka_unit_test_setup(one_users_limits_do_not_touch_another, start_fake),
        cmocka_unit_test_setup(only_an_admin_changes_everybodys_kernels, start_fake),
        cmocka_unit_test(the_steady_path_allocates_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
