/* devctl bench latency */
#include "client/devctl/command.h"
#include "client/devctl/measure.h"
#include "client/devctl/progress.h"
#include "client/devctl/samples.h"
#include "client/devctl/text.h"

#define SIDE        16
#define PART_S      0.5 /* for each figure */
#define WARM_UP     10
#define MAX_SAMPLES 10000

typedef struct {
    dev_node_t *node;
    ctl_job_t job;
    ctl_spread_t ping_us, step_us;
    dev_verdict_t step_verdict;
    ctl_measurement_t queued;
} bench_t;

static dev_status_t ping(bench_t *bench, dev_error_t *err)
{
    return ctl_call(dev_node_ping(bench->node), err);
}

static dev_status_t step(bench_t *bench, dev_error_t *err)
{
    const ctl_job_t *job = &bench->job;
    DEV_TRY(ctl_remote_write(job->session, job->tensors.in[DEV_IN_A], &job->op.in[DEV_IN_A], err));
    DEV_TRY(ctl_remote_queue(job->session, &job->op, &job->tensors, err));
    return ctl_remote_read(job->session, job->tensors.out, &job->op.out, err);
}

static dev_status_t sample(bench_t *bench, dev_status_t (*trip)(bench_t *, dev_error_t *),
                           ctl_spread_t *out_us, dev_error_t *err)
{
    double samples[MAX_SAMPLES];
    size_t count = 0;
    for (int i = 0; i < WARM_UP; i++)
        DEV_TRY(trip(bench, err));
    int64_t begin_ns = dev_now_ns();
    do {
        int64_t start_ns = dev_now_ns();
        DEV_TRY(trip(bench, err));
        samples[count++] = ctl_us_since(start_ns);
    } while (count < MAX_SAMPLES && ctl_us_since(begin_ns) < PART_S * 1e6);
    *out_us = ctl_samples_spread(samples, count);
    return DEV_OK;
}

static dev_status_t measure(bench_t *bench, dev_error_t *err)
{
    ctl_progress("pings");
    DEV_TRY(sample(bench, ping, &bench->ping_us, err));
    ctl_progress("steps");
    DEV_TRY(sample(bench, step, &bench->step_us, err));
    DEV_TRY(dev_verify(&bench->job.op, &bench->step_verdict, err));
    ctl_plan_t plan = {.label = "queued ops", .seconds = PART_S};
    return ctl_measure(&bench->job, &plan, &bench->queued, err);
}

static void print_trip(ctl_report_t *report, const char *name, ctl_spread_t us)
{
    ctl_report_say(report, "%-36s %10s   99%% within %s", name, ctl_text_duration(us.median).text,
                   ctl_text_duration(us.p99).text);
}

static dev_status_t report_bench(ctl_report_t *report, const bench_t *bench, dev_error_t *err)
{
    const dev_verdict_t *verdict =
        bench->step_verdict.passed ? &bench->queued.verdict : &bench->step_verdict;
    double ops_s = 1e6 / bench->queued.wall_us;
    ctl_report_device(report);
    print_trip(report, "ping", bench->ping_us);
    print_trip(report, "step (write, 16x16x16 matmul, read)", bench->step_us);
    ctl_report_say(report, "%-36s %10s   %s a second", "the same matmul, queued",
                   ctl_text_duration(bench->queued.wall_us).text, ctl_text_figure(ops_s).text);
    json_t *result = json_pack("{so sf sf sf sf sf sb}", "device",
                               ctl_json_text(dev_session_device(bench->job.session)->name),
                               "ping_us", bench->ping_us.median, "ping_p99_us", bench->ping_us.p99,
                               "step_us", bench->step_us.median, "step_p99_us", bench->step_us.p99,
                               "queued_ops_s", ops_s, "verified", verdict->passed);
    DEV_TRY(ctl_report_add(report, NULL, result, err));
    if (!verdict->passed)
        return dev_fail(err, CTL_ERR_WRONG, "wrong result: %s", verdict->text.text);
    return DEV_OK;
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    const dev_operand_t square = {.layout = {DEV_F32, 2, {SIDE, SIDE}}};
    const dev_op_t op = {.code = DEV_OP_MATMUL, .out = square, .in = {square, square}};
    bench_t bench = {0};
    DEV_TRY(ctl_target_node(&context->target, &bench.node, err));
    dev_status_t status = ctl_job_open(&bench.job, &context->target, &op, 0, err);
    if (status == DEV_OK)
        status = measure(&bench, err);
    if (status == DEV_OK)
        status = report_bench(&context->report, &bench, err);
    ctl_job_close(&bench.job);
    return status;
}

const ctl_command_t ctl_bench_latency_command = {
    .name = "bench latency",
    .summary = "Time round trips and small queued ops",
    .details = "A ping goes to the daemon and back. A step writes a 16x16 f32 matrix, multiplies\n"
               "it and reads the result, in one round trip to the device. Both are medians.\n",
    .examples = "devctl -e node7 bench latency\n"
                "devctl --local bench latency --json\n",
    .run = run,
};
