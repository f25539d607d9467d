/* devctl bench latency */
#include "client/devctl/cli/command.h"
#include "client/devctl/cli/record.h"
#include "client/devctl/job/measure.h"
#include "client/devctl/job/samples.h"

#define SIDE        16
#define PART_S      0.4 /* for each figure */
#define WARM_UP     10
#define MAX_SAMPLES 50000
#define GRAPH_OPS   100
#define GRAPH_RUNS  100 /* between waits */
#define IN_FLIGHT   8

static const ctl_option_t options[] = {CTL_RECORD_OPTIONS, {0}};

static const ctl_column_t columns[] = {
    {"case", "path", CTL_CELL_TEXT},
    {"ping_us", "ping", CTL_CELL_DURATION},
    {"step_us", "step", CTL_CELL_DURATION},
    {"step_p99_us", "99%", CTL_CELL_DURATION},
    {"pipelined_steps_s", "steps/s", CTL_CELL_FIGURE},
    {"queued_ops_s", "queued/s", CTL_CELL_FIGURE},
    {"graph_ops_s", "replayed/s", CTL_CELL_FIGURE},
    {"verified", "check", CTL_CELL_CHECK},
    CTL_NOTE_COLUMNS,
    {0},
};

static const ctl_figure_t figures[] = {
    {"step_us", "a step, microseconds", true},
    {"queued_ops_s", "queued ops a second", false},
    {"graph_ops_s", "replayed ops a second", false},
    {0},
};

static const ctl_sheet_t sheet = {columns, .figures = figures};

typedef struct {
    dev_node_t *node;
    ctl_job_t job;
    dev_graph_t graph;
    dev_read_t reads[IN_FLIGHT];
    size_t steps_started;

    ctl_spread_t ping_us, step_us;
    double pipelined_us, queued_us, replayed_us; /* each a mean */
    dev_verdict_t verdict;                       /* the first that failed, else the latest */
} bench_t;

typedef dev_status_t trip_t(bench_t *bench, dev_error_t *err);

static dev_status_t ping(bench_t *bench, dev_error_t *err)
{
    return ctl_call(dev_node_ping(bench->node), err);
}

static dev_status_t write_and_multiply(const ctl_job_t *job, dev_error_t *err)
{
    DEV_TRY(ctl_remote_write(job->session, job->tensors.in[DEV_IN_A], &job->op.in[DEV_IN_A], err));
    return ctl_remote_queue(job->session, &job->op, &job->tensors, err);
}

static dev_status_t step(bench_t *bench, dev_error_t *err)
{
    const ctl_job_t *job = &bench->job;
    DEV_TRY(write_and_multiply(job, err));
    return ctl_remote_read(job->session, job->tensors.out, &job->op.out, err);
}

/* Finishes the oldest step in flight, and starts another. They all have the same result. */
static dev_status_t pipelined_step(bench_t *bench, dev_error_t *err)
{
    const ctl_job_t *job = &bench->job;
    dev_read_t *read = &bench->reads[bench->steps_started++ % IN_FLIGHT];
    if (read->id)
        CTL_TRY(dev_read_finish(job->session, read), err);
    DEV_TRY(write_and_multiply(job, err));
    return ctl_call(dev_read_start(job->session, job->tensors.out, 0, job->op.out.data,
                                   dev_layout_bytes(&job->op.out.layout), read),
                    err);
}

static dev_status_t replay(bench_t *bench, dev_error_t *err)
{
    for (int i = 0; i < GRAPH_RUNS; i++)
        CTL_TRY(dev_graph_run(bench->job.session, bench->graph, NULL, 0), err);
    return ctl_call(dev_session_wait(bench->job.session), err);
}

/* Either result may be NULL. */
static dev_status_t sample(bench_t *bench, trip_t *trip, int warm_up, ctl_spread_t *out_us,
                           double *out_mean_us, dev_error_t *err)
{
    static double samples[MAX_SAMPLES];
    size_t count = 0;
    for (int i = 0; i < warm_up; i++)
        DEV_TRY(trip(bench, err));
    int64_t begin_ns = dev_now_ns();
    do {
        int64_t start_ns = dev_now_ns();
        DEV_TRY(trip(bench, err));
        samples[count++] = ctl_us_since(start_ns);
    } while (count < MAX_SAMPLES && ctl_us_since(begin_ns) < PART_S * 1e6);
    if (out_mean_us)
        *out_mean_us = ctl_us_since(begin_ns) / (double)count;
    if (out_us)
        *out_us = ctl_samples_spread(samples, count);
    return DEV_OK;
}

/* Verifies the result that the host holds, then overwrites it on both sides for the next part. */
static dev_status_t verify_result(bench_t *bench, dev_error_t *err)
{
    if (bench->verdict.passed)
        DEV_TRY(dev_verify(&bench->job.op, &bench->verdict, err));
    return ctl_job_poison(&bench->job, err);
}

static dev_status_t measure_trips(bench_t *bench, dev_error_t *err)
{
    ctl_progress("pings");
    DEV_TRY(sample(bench, ping, WARM_UP, &bench->ping_us, NULL, err));
    ctl_progress("steps");
    DEV_TRY(sample(bench, step, WARM_UP, &bench->step_us, NULL, err));
    DEV_TRY(verify_result(bench, err));
    ctl_progress("steps in flight");
    DEV_TRY(sample(bench, pipelined_step, WARM_UP, NULL, &bench->pipelined_us, err));
    for (size_t i = 0; i < IN_FLIGHT; i++)
        CTL_TRY(dev_read_finish(bench->job.session, &bench->reads[i]), err);
    return verify_result(bench, err);
}

static dev_status_t measure_graph(bench_t *bench, dev_error_t *err)
{
    const ctl_job_t *job = &bench->job;
    ctl_progress("graphs");
    CTL_TRY(dev_graph_begin(job->session), err);
    for (int i = 0; i < GRAPH_OPS; i++)
        DEV_TRY(ctl_remote_queue(job->session, &job->op, &job->tensors, err));
    CTL_TRY(dev_graph_end(job->session, NULL, 0, &bench->graph), err);
    DEV_TRY(sample(bench, replay, 1, NULL, &bench->replayed_us, err));
    bench->replayed_us /= GRAPH_OPS * GRAPH_RUNS;
    DEV_TRY(ctl_remote_read(job->session, job->tensors.out, &job->op.out, err));
    return verify_result(bench, err);
}

static dev_status_t measure(bench_t *bench, dev_error_t *err)
{
    DEV_TRY(measure_trips(bench, err));
    DEV_TRY(measure_graph(bench, err));
    ctl_measurement_t queued;
    DEV_TRY(ctl_measure(&bench->job, &(ctl_plan_t){.label = "queued ops", .seconds = PART_S},
                        &queued, err));
    bench->queued_us = queued.wall_us;
    if (bench->verdict.passed)
        bench->verdict = queued.verdict;
    return DEV_OK;
}

static void print_trip(ctl_report_t *report, const char *name, ctl_spread_t us)
{
    ctl_report_say(report, "%-36s %9s %9s %9s %9s %9s", name, ctl_text_duration(us.median).text,
                   ctl_text_duration(us.p90).text, ctl_text_duration(us.p99).text,
                   ctl_text_duration(us.p999).text, ctl_text_duration(us.most).text);
}

static void print_rate(ctl_report_t *report, const char *name, double us)
{
    ctl_report_say(report, "%-36s %9s   %s a second", name, ctl_text_duration(us).text,
                   ctl_text_figure(1e6 / us).text);
}

static void print_bench(ctl_report_t *report, const bench_t *bench, const char *path)
{
    ctl_report_device(report);
    ctl_report_say(report, "%-36s %9s %9s %9s %9s %9s", ctl_text("over %s", path).text, "median",
                   "90%", "99%", "99.9%", "worst");
    print_trip(report, "ping", bench->ping_us);
    print_trip(report, "step (write, 16x16x16 matmul, read)", bench->step_us);
    print_rate(report, ctl_text("the same step, %d in flight", IN_FLIGHT).text,
               bench->pipelined_us);
    print_rate(report, "the same matmul, queued", bench->queued_us);
    print_rate(report, "the same matmul, in a graph", bench->replayed_us);
}

static json_t *spread_json(const char *name, ctl_spread_t us)
{
    return json_pack("{sf sf sf sf sf}", ctl_text("%s_us", name).text, us.median,
                     ctl_text("%s_p90_us", name).text, us.p90, ctl_text("%s_p99_us", name).text,
                     us.p99, ctl_text("%s_p999_us", name).text, us.p999,
                     ctl_text("%s_max_us", name).text, us.most);
}

static dev_status_t report_bench(ctl_report_t *report, const bench_t *bench, dev_error_t *err)
{
    dev_session_stats_t stats = {.size = sizeof stats};
    CTL_TRY(dev_session_stats(bench->job.session, &stats), err);
    const char *path = stats.shared_memory ? "shared memory" : "ZeroMQ";
    print_bench(report, bench, path);
    json_t *result = json_pack(
        "{ss sb so sf sf sf sb}", "case", ctl_text("over %s", path).text, "shared_memory",
        stats.shared_memory, "device", ctl_json_text(dev_session_device(bench->job.session)->name),
        "pipelined_steps_s", 1e6 / bench->pipelined_us, "queued_ops_s", 1e6 / bench->queued_us,
        "graph_ops_s", 1e6 / bench->replayed_us, "verified", bench->verdict.passed);
    result = ctl_json_merge(result, spread_json("ping", bench->ping_us));
    DEV_TRY(ctl_report_add(report, NULL,
                           ctl_json_merge(result, spread_json("step", bench->step_us)), err));

    const json_t *recorded = json_array_get(report->results, 0);
    if (*ctl_row_text(recorded, "change"))
        ctl_report_say(report, "against the saved run, at worst: %s",
                       ctl_row_text(recorded, "change"));
    if (*ctl_row_text(recorded, "note"))
        ctl_report_say(report, "%s", ctl_row_text(recorded, "note"));
    if (!bench->verdict.passed)
        return dev_fail(err, CTL_ERR_WRONG, "wrong result: %s", bench->verdict.text.text);
    return DEV_OK;
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    const dev_operand_t square = {.layout.dtype = DEV_F32};
    const dev_example_size_t size = {SIDE, SIDE, .depth = SIDE};
    const dev_op_t op = {.code = DEV_OP_MATMUL, .out = square, .in = {square, square}};
    bench_t bench = {.verdict.passed = true};
    dev_status_t status = ctl_job_open(&bench.job, &context->target, &op, size, 0, err);
    bench.node = context->target.node; /* opened with a benchmark's session */
    if (status == DEV_OK)
        status = measure(&bench, err);
    if (status == DEV_OK)
        status = report_bench(&context->report, &bench, err);
    for (size_t i = 0; bench.job.session && i < IN_FLIGHT; i++)
        dev_read_abandon(bench.job.session, &bench.reads[i]);
    ctl_job_close(&bench.job);
    return status;
}

const ctl_command_t ctl_bench_latency_command = {
    .name = "bench latency",
    .summary = "Time round trips, and small ops queued or in a graph",
    .details = "A ping goes to the daemon and back, through ZeroMQ. A step writes a 16x16\n"
               "f32 matrix, multiplies it and reads the result, in one round trip.\n"
               "The result of each part is checked.\n",
    .examples = "devctl -e node7 bench latency\n"
                "devctl --local bench latency --json\n",
    .options = options,
    .sheet = &sheet,
    .run = run,
};
