/* Long ops share the device in slices, and small ones go in runs. The clock is simulated. */
#include "tests/test.h"
#include "tests/unit/fake_device.h"

#define ENDLESS_NS (600 * DEV_S)
#define SLICE_MS   (SLICE_NS / DEV_MS)

/* A device that does a millisecond of its oldest job for each round, and can be interrupted. */
static struct {
    int64_t unreported_ns;
    size_t aborts, runs, longest_run, run_start, choices;
    bool hung;
} sliced;

static backend_job_t *oldest(void)
{
    return fake.jobs[fake.finished % BACKEND_MAX_JOBS];
}

static void sliced_submit(backend_device_t *device, backend_job_t *job)
{
    (void)device;
    fake.jobs[fake.submitted++ % BACKEND_MAX_JOBS] = job;
}

static int64_t sliced_end_run(backend_device_t *device)
{
    (void)device;
    sliced.runs++;
    sliced.longest_run = DEV_MAX(sliced.longest_run, fake.submitted - sliced.run_start);
    sliced.run_start = fake.submitted;
    return 0;
}

static int64_t sliced_progress(backend_device_t *device)
{
    (void)device;
    int64_t ns = sliced.unreported_ns;
    sliced.unreported_ns = 0;
    return ns;
}

static void sliced_interrupt(backend_device_t *device)
{
    oldest()->device_ns = sliced_progress(device);
    for (; fake.finished < fake.submitted; fake.finished++)
        oldest()->unfinished = true;
}

static void sliced_abort(const backend_job_t *job)
{
    assert_true(job->resume_at);
    sliced.aborts++;
}

static void pass_ms(int64_t ms)
{
    for (; ms > 0; ms--) {
        rig_round();
        for (int64_t left = DEV_MS; left && fake.finished < fake.submitted && !sliced.hung;) {
            backend_job_t *job = oldest();
            int64_t rest = dev_layout_elements(&job->op.out.layout) - (int64_t)job->resume_at;
            int64_t ns = DEV_MIN(rest, left);
            left -= ns;
            job->resume_at += (uintptr_t)ns;
            sliced.unreported_ns += ns;
            if (ns == rest) {
                job->device_ns = sliced_progress(NULL);
                fake.finished++;
            }
        }
    }
}

static int start_sliced(void **state)
{
    static backend_t backend;
    start_fake(state);
    backend = *rig.device.backend;
    backend.submit = sliced_submit;
    backend.end_run = sliced_end_run;
    backend.interrupt = sliced_interrupt;
    backend.abort = sliced_abort;
    backend.progress = sliced_progress;
    rig.device.backend = &backend;
    memset(&sliced, 0, sizeof sliced);
    sliced.run_start = fake.submitted;
    return 0;
}

static void queue_ops(rig_client_t *client, size_t ops)
{
    for (size_t i = 0; i < ops; i++)
        rig_add(client, fill);
    assert_true(rig_send(client, 0));
}

static rig_client_t *start_ops(const user_t *user, int64_t op_ns, size_t ops)
{
    rig_client_t *client = rig_open(user);
    rig_create(client, 1, op_ns / DEV_US, DEV_US);
    queue_ops(client, ops);
    return client;
}

static int64_t ms_of(const rig_client_t *client)
{
    return (int64_t)client->session->account->usage->device_ns / DEV_MS;
}

static void cancel(rig_client_t *client)
{
    dev_channel_cancel(client->channel, 1000);
    worker_wake(client->session);
    pass_ms(SLICE_MS + 3);
    assert_int_equal(client->session->jobs, 0);
}

static void cancel_and_close(rig_client_t *client)
{
    cancel(client);
    rig_close(client);
}

static void a_light_client_waits_for_one_slice_at_most(void **state)
{
    (void)state;
    rig_client_t *heavy[6], *light = open_with_tensor(&bob, LIGHT_NS);
    for (size_t i = 0; i < DEV_COUNT(heavy); i++) {
        heavy[i] = start_ops(&bob, ENDLESS_NS, 3);
        for (int64_t gap = 100; gap < 100 + SLICE_MS; gap++) {
            uint64_t before = ops_of(light);
            pass_ms(gap);
            queue_ops(light, 1);
            pass_ms(SLICE_MS + 3);
            assert_int_equal(ops_of(light), before + 1);
        }
    }
    for (size_t i = 0; i < DEV_COUNT(heavy); i++)
        cancel_and_close(heavy[i]);
    rig_close(light);
}

static void long_ops_share_evenly_and_a_newcomer_is_owed_nothing(void **state)
{
    (void)state;
    rig_client_t *first = start_ops(&ann, ENDLESS_NS, 1);
    pass_ms(5000);
    assert_in_range(ms_of(first), 4990, 5000); /* while it runs */
    rig_client_t *later[] = {start_ops(&bob, ENDLESS_NS, 1), start_ops(&bob, LONG_NS, 900)};
    pass_ms(4000);
    assert_in_range(ms_of(first) - 5000, 1700, 2100);
    for (size_t i = 0; i < DEV_COUNT(later); i++)
        assert_in_range(ms_of(later[i]), 850, 1050);
    for (size_t i = 0; i < DEV_COUNT(later); i++)
        cancel_and_close(later[i]);
    cancel_and_close(first);
}

static void a_cancel_stops_its_own_op_and_waits_for_no_other(void **state)
{
    (void)state;
    rig_client_t *running = start_ops(&ann, ENDLESS_NS, 2);
    pass_ms(2);
    rig_client_t *waiting = start_ops(&bob, ENDLESS_NS, 1);
    pass_ms(2);
    cancel(waiting);
    assert_int_equal(ms_of(waiting), 0);
    cancel(running);
    assert_int_equal(sliced.aborts, 1);
    for (int i = 0; i < 2; i++) {
        rig_client_t *client = i ? running : waiting;
        assert_int_equal(fault_on(client, 1)->status, DEV_ERR_CANCELLED);
        assert_null(unreported_first(&client->session->unreported));
        assert_int_equal(ops_of(client), 0);
        rig_close(client);
    }
}

static void an_op_waits_out_a_pause_and_ends_with_its_session(void **state)
{
    (void)state;
    rig_client_t *client = start_ops(&ann, ENDLESS_NS, 2);
    for (int pause = 0; pause < 2; pause++) {
        int64_t before = ms_of(client);
        dev_channel_pause(client->channel, false);
        worker_wake(client->session);
        pass_ms(50);
        dev_channel_pause(client->channel, true);
        pass_ms(500);
        assert_in_range(ms_of(client) - before, 49, 51);
        assert_true(jobs_idle(&rig.jobs));
    }
    rig_close(client);
    assert_int_equal(sliced.aborts, 1);
    assert_int_equal(rig.device.memory_used, 0);
}

static void a_timer_counts_every_slice_of_its_own_ops(void **state)
{
    (void)state;
    rig_client_t *rival = start_ops(&bob, ENDLESS_NS, 1), *timed = start_ops(&ann, 95 * DEV_MS, 2);
    rig_add(timed, (dev_command_t){.code = DEV_CMD_CLOCK, .params = {{1}}});
    rig_add(timed, (dev_command_t){.code = DEV_CMD_WAIT, .params = {{2}}});
    assert_true(rig_send(timed, 0));
    pass_ms(500);
    dev_record_t reply;
    assert_true(dev_channel_peek(timed->channel, &reply));
    assert_memory_equal(reply.body + 1, "\1\0\xCE\x0B\x53\x2B\x80", 7); /* id, status, 190 ms */
    rig_close(timed);
    cancel_and_close(rival);
}

static void the_watchdog_hears_of_progress_and_only_of_that(void **state)
{
    (void)state;
    rig_client_t *client = start_ops(&ann, ENDLESS_NS, 1);
    for (int hung = 0; hung < 2; hung++) {
        sliced.hung = hung;
        pass_ms(2 * SLICE_MS);
        int64_t before = rig.page.busy_since_ns;
        pass_ms(100);
        assert_int_equal(rig.page.busy_since_ns - before, hung ? 0 : 100 * DEV_MS);
    }
    cancel_and_close(client);
}

static void a_user_has_only_so_many_ops_in_progress(void **state)
{
    (void)state;
    rig_client_t *many[MAX_LONG_SESSIONS + 8];
    for (size_t i = 0; i < DEV_COUNT(many); i++)
        many[i] = start_ops(&bob, ENDLESS_NS, 1);
    pass_ms(1000);
    rig_client_t *other = start_ops(&ann, 50 * DEV_MS, 1), *light = start_ops(&bob, LONG_NS, 1);
    pass_ms(200);
    assert_int_equal(ops_of(other) + ops_of(light), 2);
    size_t started = 0;
    for (size_t i = 0; i < DEV_COUNT(many); i++)
        started += ms_of(many[i]) > 0;
    assert_int_equal(started, MAX_LONG_SESSIONS);
    for (size_t i = 0; i < DEV_COUNT(many); i++)
        cancel_and_close(many[i]);
    rig_close(other);
    rig_close(light);
}

static void one_session_more_than_that_gets_its_turn(void **state)
{
    (void)state;
    for (int64_t op_ms = 11; op_ms < 100; op_ms += 21) {
        rig_client_t *many[MAX_LONG_SESSIONS];
        for (size_t i = 0; i < DEV_COUNT(many); i++) {
            many[i] = start_ops(&bob, op_ms * DEV_MS, 900);
            pass_ms(op_ms);
        }
        rig_client_t *late = start_ops(&bob, op_ms * DEV_MS, 1);
        pass_ms(4 * op_ms * MAX_LONG_SESSIONS);
        assert_int_equal(ops_of(late), 1);
        for (size_t i = 0; i < DEV_COUNT(many); i++) {
            dev_channel_cancel(many[i]->channel, 1000);
            pass_ms(SLICE_MS); /* its op may be in flight behind another's */
            cancel_and_close(many[i]);
        }
        rig_close(late);
    }
}

static void small_ops_go_in_runs(void **state)
{
    (void)state;
    static const struct {
        int64_t op_ns;
        size_t run;
    } cases[] = {{LONG_NS, 1}, {SHORT_NS, 10}, {LIGHT_NS, BACKEND_MAX_JOBS / 2}};
    for (size_t i = 0; i < DEV_COUNT(cases); i++) {
        sliced.runs = 0;
        rig_client_t *client = start_ops(&ann, cases[i].op_ns, 8 * cases[i].run);
        pass_ms(50);
        assert_int_equal(ops_of(client), 8 * cases[i].run);
        assert_int_equal(sliced.longest_run, cases[i].run);
        assert_int_equal(sliced.runs, 8);
        rig_close(client);
    }
}

static size_t count_choice(const backend_device_t *device, const backend_job_t *job)
{
    (void)device, (void)job;
    return ++sliced.choices;
}

static void a_graph_keeps_its_kernels_until_the_tuning_changes(void **state)
{
    (void)state;
    backend_t backend = *rig.device.backend;
    backend.choose = count_choice;
    rig.device.backend = &backend;
    rig_client_t *client = open_with_tensor(&ann, LIGHT_NS);
    rig_add(client, (dev_command_t){.code = DEV_CMD_GRAPH_BEGIN});
    queue_ops(client, 3);
    rig_add(client, (dev_command_t){.code = DEV_CMD_GRAPH_END, .target = 1, .params = {{1}}});
    for (size_t version = 1; version <= 2; version++) {
        for (int run = 0; run < 5; run++)
            rig_add(client, (dev_command_t){.code = DEV_CMD_GRAPH_RUN, .target = 1});
        assert_true(rig_send(client, 0));
        pass_ms(3);
        assert_int_equal(ops_of(client), 15 * version);
        assert_int_equal(sliced.choices, 3 * version);
        assert_int_equal(fake.jobs[(fake.submitted - 1) % BACKEND_MAX_JOBS]->kernel_wanted,
                         3 * version);
        tuning_close(&rig.device.tuning);
    }
    rig_close(client);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_light_client_waits_for_one_slice_at_most, start_sliced),
        cmocka_unit_test_setup(long_ops_share_evenly_and_a_newcomer_is_owed_nothing, start_sliced),
        cmocka_unit_test_setup(a_cancel_stops_its_own_op_and_waits_for_no_other, start_sliced),
        cmocka_unit_test_setup(an_op_waits_out_a_pause_and_ends_with_its_session, start_sliced),
        cmocka_unit_test_setup(a_timer_counts_every_slice_of_its_own_ops, start_sliced),
        cmocka_unit_test_setup(the_watchdog_hears_of_progress_and_only_of_that, start_sliced),
        cmocka_unit_test_setup(a_user_has_only_so_many_ops_in_progress, start_sliced),
        cmocka_unit_test_setup(one_session_more_than_that_gets_its_turn, start_sliced),
        cmocka_unit_test_setup(small_ops_go_in_runs, start_sliced),
        cmocka_unit_test_setup(a_graph_keeps_its_kernels_until_the_tuning_changes, start_sliced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
