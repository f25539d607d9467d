/* Runs and slices in a vendor's stream, by the calls that a runtime gets. The ops that it is given
 * are computed by the CPU's kernels, so that the slices can be compared with the whole. */
#include "kernels/cpu/cpu.h"
#include "kernels/reference/host.h"
#include "server/backends/common/job_ring.h"
#include "tests/test.h"

const backend_t *const backend_list[] = {NULL};

static job_ring_t ring;
static dev_cpu_t *cpu;
static dev_error_t err;
static struct {
    size_t records, launches;
    bool busy;
} seen;

static int create_event(gpu_event_t *out_event, unsigned flags)
{
    (void)flags;
    *out_event = (gpu_event_t)&seen;
    return 0;
}

static int record_event(gpu_event_t event, gpu_stream_t stream)
{
    (void)event, (void)stream;
    seen.records++;
    return 0;
}

static int query_event(gpu_event_t event)
{
    (void)event;
    return seen.busy ? GPU_NOT_READY : 0;
}

static int time_events(float *out_ms, gpu_event_t start, gpu_event_t stop)
{
    (void)start, (void)stop;
    *out_ms = 1;
    return 0;
}

static dev_status_t launch(backend_device_t *device, backend_job_t *job, size_t slot,
                           gpu_event_t start, dev_error_t *error)
{
    (void)device, (void)slot;
    seen.launches++;
    DEV_TRY(dev_cpu_run(cpu, &job->op, &job->kernel, error));
    return gpu_record(ring.runtime, start, error);
}

static int open_ring(void **state)
{
    (void)state;
    static const gpu_runtime_t runtime = {.call = {.event_create = create_event,
                                                   .event_record = record_event,
                                                   .event_query = query_event,
                                                   .event_elapsed = time_events}};
    static const job_ring_calls_t calls = {.launch = launch};
    memset(&seen, 0, sizeof seen);
    ring = (job_ring_t){.base.info.work_per_ms = 1000};
    return job_ring_open(&ring, &runtime, &calls, &err) || dev_cpu_create(NULL, 1, &cpu, &err);
}

static int close_ring(void **state)
{
    (void)state;
    dev_cpu_destroy(&cpu);
    return 0;
}

static void a_run_has_one_pair_of_events_and_an_error_for_each_op(void **state)
{
    (void)state;
    static backend_job_t jobs[100];
    float in = 1, out;
    int32_t indices[] = {0, 1};
    for (size_t i = 0; i < DEV_COUNT(jobs); i++) {
        jobs[i].op = (dev_op_t){DEV_OP_GATHER_ROWS, .out = {{DEV_F32, 2, {1, 1}}, .data = &out}};
        jobs[i].op.in[0] = (dev_operand_t){{DEV_F32, 2, {1, 1}}, .data = &in};
        jobs[i].op.in[1] = (dev_operand_t){{DEV_INT32, 1, {1}}, .data = &indices[i % 50 == 0]};
        job_ring_submit(&ring.base, &jobs[i]);
    }
    job_ring_end_run(&ring.base);
    assert_int_equal(seen.records, 2);
    int64_t device_ns = 0;
    for (size_t i = 0; i < DEV_COUNT(jobs); i++) {
        assert_ptr_equal(job_ring_poll(&ring.base), &jobs[i]);
        assert_int_equal(jobs[i].error.status, i % 50 ? DEV_OK : DEV_ERR_RANGE);
        device_ns += jobs[i].device_ns;
    }
    assert_null(job_ring_poll(&ring.base));
    assert_int_equal(device_ns, 1000000);
}

static void submit_alone(backend_job_t *job)
{
    job->unfinished = false;
    job->device_ns = 0;
    job_ring_submit(&ring.base, job);
    job_ring_end_run(&ring.base);
}

/* Interrupts it as often as it can, with another job behind it. */
static void check_slices(dev_op_t op, size_t slices)
{
    dev_operand_t whole;
    assert_int_equal(dev_op_complete(&op, &err), DEV_OK);
    for (unsigned i = 0; i < 4; i++)
        if (op.operands[i].layout.dtype) {
            dev_layout_t layout = op.operands[i].layout;
            assert_int_equal(dev_operand_alloc(&layout, &op.operands[i], &err), DEV_OK);
            dev_operand_randomize(&op.operands[i], &(dev_random_t){i + 1});
        }
    assert_int_equal(dev_operand_alloc(&op.out.layout, &whole, &err), DEV_OK);
    backend_job_t job = {op, .work = 3.9 * JOB_RING_SLICE_MS * 1000}, behind = job;
    behind.op.out = whole;
    behind.work = 1;
    seen.launches = 0;
    int64_t device_ns = 0;
    do {
        size_t before = seen.launches;
        seen.busy = true;
        submit_alone(&job);
        submit_alone(&behind);
        job_ring_interrupt(&ring.base);
        assert_null(job_ring_poll(&ring.base));
        seen.busy = false;
        assert_ptr_equal(job_ring_poll(&ring.base), &job);
        assert_ptr_equal(job_ring_poll(&ring.base), &behind);
        assert_in_range(seen.launches - before, 1, 2);
        device_ns += job.device_ns;
    } while (job.unfinished);
    if (behind.unfinished) {
        submit_alone(&behind);
        assert_ptr_equal(job_ring_poll(&ring.base), &behind);
    }
    assert_int_equal(seen.launches, slices + 1);
    assert_int_equal(device_ns, slices * 1000000);
    assert_memory_equal(op.out.data, whole.data, dev_layout_bytes(&whole.layout));
    dev_operand_free(&whole);
    for (unsigned i = 0; i < 4; i++)
        dev_operand_free(&op.operands[i]);
}

static void slices_of_a_matmul_give_the_whole(void **state)
{
    (void)state;
    static const struct {
        dev_layout_t a, b, bias;
        bool transpose_a;
        size_t slices;
    } cases[] = {
        {{DEV_F32, 2, {1100, 32}}, {DEV_F32, 2, {5, 32}}, {DEV_F32, 1, {5}}, false, 4},
        {{DEV_MXFP8, 3, {1, 1300, 64}}, {DEV_MXFP4, 2, {5, 64}}, {0}, false, 5},
        {{DEV_QINT8, 3, {12, 20, 8}}, {DEV_QINT8, 2, {5, 8}}, {0}, false, 4},
        {{DEV_BF16, 2, {3, 32}}, {DEV_MXFP4, 4, {1, 5, 7, 32}}, {DEV_F32, 3, {1, 5, 7}}, false, 5},
        {{DEV_F32, 3, {9, 8, 3}}, {DEV_F32, 3, {9, 5, 8}}, {DEV_F32, 1, {5}}, true, 5},
        {{DEV_F32, 2, {8, 1100}}, {DEV_F32, 2, {5, 8}}, {0}, true, 1},
        {{DEV_F32, 2, {1, 8}}, {DEV_F32, 2, {1100, 8}}, {0}, false, 1},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++) {
        dev_op_t op = {DEV_OP_MATMUL, .params = {{cases[i].transpose_a}, {true}}};
        op.in[DEV_IN_A].layout = cases[i].a;
        op.in[DEV_IN_B].layout = cases[i].b;
        op.in[DEV_IN_BIAS].layout = cases[i].bias;
        check_slices(op, cases[i].slices);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_run_has_one_pair_of_events_and_an_error_for_each_op,
                                        open_ring, close_ring),
        cmocka_unit_test_setup_teardown(slices_of_a_matmul_give_the_whole, open_ring, close_ring),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
