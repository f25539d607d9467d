/* devctl bench matmul */
#include <inttypes.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/cli/record.h"
#include "client/devctl/job/matmul_spec.h"
#include "client/devctl/job/room.h"
#include "client/devctl/job/samples.h"

#define SERIES_NS     (5 * DEV_S)
#define SWEPT_SHAPE_S 0.4

static ctl_matmul_spec_t spec = CTL_MATMUL_DEFAULTS;
static struct {
    int64_t iters, seed;
} settings;

static const ctl_option_t options[] = {
    CTL_MATMUL_OPTIONS(spec),
    CTL_ITERS_OPTION(&settings.iters),
    CTL_SEED_OPTION(&settings.seed),
    CTL_RECORD_OPTIONS,
    {0},
};

static const ctl_column_t columns[] = {
    {"m", "M", CTL_CELL_INTEGER},
    {"n", "N", CTL_CELL_INTEGER},
    {"k", "K", CTL_CELL_INTEGER},
    {"device_us", "device", CTL_CELL_DURATION},
    {"wall_us", "client", CTL_CELL_DURATION},
    {"gflops", "GFLOP/s", CTL_CELL_FIGURE},
    {"weight_gb_s", "GB/s", CTL_CELL_FIGURE},
    {"verified", "check", CTL_CELL_CHECK},
    {"kernel", "kernel", CTL_CELL_TEXT},
    CTL_NOTE_COLUMNS,
    {0},
};

static const ctl_figure_t figures[] = {{"gflops", "GFLOP/s", false}, {0}};
static const ctl_sheet_t sheet = {columns, .figures = figures};

/* Each series grows, so that a slow device can stop part of the way. Both end with zeros. */
static const ctl_matmul_shape_t squares[] = {
    {128, 128, 128},    {256, 256, 256},    {512, 512, 512},    {1024, 1024, 1024},
    {2048, 2048, 2048}, {4096, 4096, 4096}, {8192, 8192, 8192}, {0},
};
static const ctl_matmul_shape_t decodes[] = {
    {1, 1024, 1024}, {1, 4096, 4096}, {4, 4096, 4096}, {16, 4096, 4096}, {1, 8192, 8192}, {0},
};

typedef struct {
    ctl_context_t *context;
    bool titled, measured;
    ctl_measurement_t latest;
    dev_error_t wrong; /* the first wrong result */
} bench_t;

static double flops(ctl_matmul_shape_t shape)
{
    return 2.0 * (double)DEV_MAX(spec.batch, 1) * (double)shape.m * (double)shape.n *
           (double)shape.k;
}

static dev_text_t name_case(ctl_matmul_shape_t shape)
{
    dev_text_t many = spec.groups  ? ctl_text(", %" PRId64 " groups", spec.groups)
                      : spec.batch ? ctl_text(", batch %" PRId64, spec.batch)
                                   : (dev_text_t){""};
    return ctl_text("%s %s x %s -> %s%s%s%s%s", ctl_matmul_shape_text(shape).text,
                    dev_dtype_name(spec.dtype), dev_dtype_name(spec.weight_dtype),
                    dev_dtype_name(spec.out_dtype), many.text, spec.trans_a ? ", A[K, M]" : "",
                    spec.trans_b ? "" : ", B[K, N]", spec.bias ? ", bias" : "");
}

static json_t *describe(ctl_matmul_shape_t shape, const ctl_job_t *job, const ctl_plan_t *plan,
                        const ctl_measurement_t *measured)
{
    json_t *result = ctl_json_merge(ctl_matmul_describe(&spec, shape),
                                    json_pack("{ss sf}", "case", name_case(shape).text, "gflops",
                                              ctl_giga_rate(flops(shape), measured->wall_us)));
    double gb_s = ctl_giga_rate((double)plan->streamed_bytes, measured->wall_us);
    if (plan->streamed_bytes)
        result = ctl_json_merge(result, json_pack("{sf}", "weight_gb_s", gb_s));
    return ctl_measurement_describe(measured, job, result);
}

static dev_status_t measure_job(bench_t *bench, ctl_matmul_shape_t shape, ctl_job_t *job,
                                ctl_plan_t *plan, dev_error_t *err)
{
    ctl_report_t *report = &bench->context->report;
    if (!bench->titled)
        ctl_matmul_print_title(&spec, report);
    bench->titled = true;
    ctl_measurement_t *measured = &bench->latest;
    plan->streamed_input = DEV_IN_B;
    plan->streamed_bytes = ctl_matmul_decode_bytes(&spec, job, shape);
    DEV_TRY(ctl_measure(job, plan, measured, err));
    bench->measured = true;
    if (!measured->verdict.passed && bench->wrong.status == DEV_OK)
        dev_error_set(&bench->wrong, CTL_ERR_WRONG, "wrong result from %s at %s: %s",
                      measured->kernel, plan->label, measured->verdict.text.text);
    return ctl_report_add(report, columns, describe(shape, job, plan, measured), err);
}

static dev_status_t measure_shape(bench_t *bench, ctl_matmul_shape_t shape, double seconds,
                                  dev_error_t *err)
{
    dev_text_t label = ctl_matmul_shape_text(shape);
    ctl_plan_t plan = {.label = label.text, .iters = settings.iters, .seconds = seconds};
    ctl_job_t job;
    DEV_TRY(ctl_report_checkpoint(&bench->context->report, err));
    ctl_progress("%s: preparing the data", label.text);
    dev_status_t status =
        ctl_matmul_open(&job, &bench->context->target, &spec, shape, (uint64_t)settings.seed, err);
    if (status == DEV_OK)
        status = measure_job(bench, shape, &job, &plan, err);
    ctl_job_close(&job);
    return status;
}

/* What `next` will take, from what `last` just took: iterations grow with the work, and the rest
 * (drawing, sending and checking the data) with the weights. */
static double predict_s(const bench_t *bench, ctl_matmul_shape_t last, double last_s,
                        ctl_matmul_shape_t next)
{
    double growth = (double)(next.n * next.k) / (double)(last.n * last.k);
    double iteration_s = bench->latest.wall_us / 1e6 * flops(next) / flops(last);
    double timing_s = settings.iters ? iteration_s * (double)settings.iters
                                     : DEV_MAX(3 * iteration_s, SWEPT_SHAPE_S);
    return iteration_s + timing_s + (last_s - bench->latest.running_us / 1e6) * growth;
}

/* Measures shapes until the next would end after the deadline, or does not fit in memory. */
static dev_status_t measure_series(bench_t *bench, const ctl_matmul_shape_t *shapes,
                                   int64_t deadline_ns, dev_error_t *err)
{
    for (const ctl_matmul_shape_t *shape = shapes;; shape++) {
        int64_t start_ns = dev_now_ns();
        dev_status_t status = measure_shape(bench, *shape, SWEPT_SHAPE_S, err);
        if (ctl_room_ran_out(status) && bench->measured)
            return DEV_OK;
        if (status != DEV_OK || shape[1].m == 0)
            return status;
        double next_s = predict_s(bench, *shape, ctl_us_since(start_ns) / 1e6, shape[1]);
        if (next_s > (double)(deadline_ns - dev_now_ns()) / (double)DEV_S)
            return DEV_OK;
    }
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    bench_t bench = {.context = context};
    DEV_TRY(ctl_matmul_settle(&spec, err));
    int64_t start_ns = dev_now_ns();
    if (spec.shape.m == CTL_UNSET) {
        DEV_TRY(measure_series(&bench, squares, start_ns + SERIES_NS, err));
        DEV_TRY(measure_series(&bench, decodes, start_ns + 2 * SERIES_NS, err));
    } else {
        DEV_TRY(measure_shape(&bench, spec.shape, 1, err));
    }
    return dev_error_pass(err, &bench.wrong);
}

const ctl_command_t ctl_bench_matmul_command = {
    .name = "bench matmul",
    .summary = "Time and check A[M, K] x B[N, K]",
    .details =
        "With no shape, it sweeps square and decode shapes for about ten seconds.\n"
        "\"device\" is the median time on the device. \"client\" is one queued iteration by\n"
        "this host's clock, and the rates come from it. Decode shapes (up to 16 rows a\n"
        "weight) take turns among copies of the weights, so that GB/s is the speed of\n"
        "memory, not of a cache. Every result is checked here, and a wrong one exits 1.\n",
    .examples = "devctl --local bench matmul\n"
                "devctl bench matmul --m 2048 --n 2048 --k 2048 --dtype mxfp8\n"
                "devctl bench matmul --m 1 --n 8192 --k 8192 --weight-dtype mxfp4\n"
                "devctl bench matmul --dtype qint8_g32 --weight-dtype qint4\n"
                "devctl bench matmul --m 512 --n 2880 --k 2880 --groups 32 --dtype mxfp4\n",
    .options = options,
    .sheet = &sheet,
    .run = run,
};
