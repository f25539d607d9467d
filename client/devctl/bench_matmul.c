/* devctl bench matmul */
#include <inttypes.h>

#include "client/devctl/command.h"
#include "client/devctl/measure.h"
#include "client/devctl/progress.h"
#include "client/devctl/room.h"
#include "client/devctl/samples.h"
#include "client/devctl/text.h"

#define DECODE_ROWS   16 /* up to this many rows a weight, the time goes on reading the weights */
#define SERIES_S      5.0
#define SWEPT_SHAPE_S 0.4

typedef struct {
    int64_t m, n, k;
} shape_t;

static struct {
    shape_t shape;
    dev_dtype_t dtype, weight_dtype, out_dtype;
    int64_t groups, batch, trans_a, trans_b, iters, seed;
    bool bias;
} settings = {.shape = {CTL_UNSET, CTL_UNSET, CTL_UNSET}, .dtype = DEV_BF16, .trans_b = 1};

static const ctl_option_t options[] = {
    CTL_DIMENSION_OPTION("--m", "M", "Rows of A and of the result", &settings.shape.m),
    CTL_DIMENSION_OPTION("--n", "N", "Columns of the result", &settings.shape.n),
    CTL_DIMENSION_OPTION("--k", "K", "Length of each sum", &settings.shape.k),
    {"--dtype", "T", "Type of A (default bf16)", .dtype = &settings.dtype,
     .dtypes = CTL_FLOATS | CTL_QUANTIZED},
    {"--weight-dtype", "T", "Type of B (default A's)", .dtype = &settings.weight_dtype,
     .dtypes = CTL_FLOATS | CTL_QUANTIZED},
    {"--out-dtype", "T", "Type of the result (default A's; int32 for int8, bf16 for MX)",
     .dtype = &settings.out_dtype, .dtypes = CTL_FLOATS | CTL_DTYPE(DEV_INT32)},
    {"--groups", "G", "Share the M rows unevenly among G weights, as a layer of experts does",
     .integer = &settings.groups, .least = 1, .most = DEV_MAX_GROUPS},
    {"--batch", "B", "B products in one call, each with its own A and B",
     .integer = &settings.batch, .least = 1, .most = CTL_MAX_DIMENSION},
    {"--trans-a", "0|1", "0 stores A as [M, K] (default), 1 as [K, M]",
     .integer = &settings.trans_a, .most = 1},
    {"--trans-b", "0|1", "1 stores B as [N, K] (default), 0 as [K, N]",
     .integer = &settings.trans_b, .most = 1},
    {"--bias", NULL, "Add a bias to each row", .flag = &settings.bias},
    CTL_ITERS_OPTION(&settings.iters),
    CTL_SEED_OPTION(&settings.seed),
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
    {"verified", "check", CTL_CELL_VERDICT},
    {"kernel", "kernel", CTL_CELL_TEXT},
    {0},
};

/* Each series grows, so that a slow device can stop part of the way. Both end with zeros. */
static const shape_t squares[] = {
    {128, 128, 128},    {256, 256, 256},    {512, 512, 512},    {1024, 1024, 1024},
    {2048, 2048, 2048}, {4096, 4096, 4096}, {8192, 8192, 8192}, {0},
};
static const shape_t decodes[] = {
    {1, 1024, 1024}, {1, 4096, 4096}, {4, 4096, 4096}, {16, 4096, 4096}, {1, 8192, 8192}, {0},
};

typedef struct {
    ctl_context_t *context;
    bool titled, measured;
    ctl_measurement_t latest;
    dev_error_t wrong; /* the first wrong result */
} bench_t;

/* A stack of `count` matrices, or a plain one for 0. */
static dev_layout_t matrices(dev_dtype_t dtype, int64_t count, int64_t rows, int64_t cols)
{
    return count ? (dev_layout_t){dtype, 3, {count, rows, cols}}
                 : (dev_layout_t){dtype, 2, {rows, cols}};
}

/* "int8" is plain integers when the result is int32. Otherwise it carries a scale for each row,
 * unless it is stored K first, where a row is not a run along K. */
static dev_dtype_t stored_type(dev_dtype_t dtype, bool k_last)
{
    return dtype == DEV_INT8 && settings.out_dtype != DEV_INT32 && k_last ? DEV_QINT8 : dtype;
}

static dev_op_t make_op(shape_t shape)
{
    int64_t m = shape.m, n = shape.n, k = shape.k, batch = settings.batch;
    int64_t weights = settings.groups ? settings.groups : batch;
    dev_dtype_t a = stored_type(settings.dtype, !settings.trans_a);
    dev_dtype_t b = stored_type(settings.weight_dtype, settings.trans_b);
    dev_op_t op = {
        .code = settings.groups ? DEV_OP_GROUPED_MATMUL : DEV_OP_MATMUL,
        .out.layout = matrices(settings.out_dtype, batch, m, n),
        .params = {{settings.trans_a}, {settings.trans_b}},
    };
    op.in[DEV_IN_A].layout = settings.trans_a ? matrices(a, batch, k, m) : matrices(a, batch, m, k);
    op.in[DEV_IN_B].layout =
        settings.trans_b ? matrices(b, weights, n, k) : matrices(b, weights, k, n);
    if (settings.bias)
        op.in[DEV_IN_BIAS].layout = weights ? matrices(settings.out_dtype, 0, weights, n)
                                            : (dev_layout_t){settings.out_dtype, 1, {n}};
    if (settings.groups)
        op.in[DEV_IN_COUNTS].layout = (dev_layout_t){DEV_INT64, 1, {settings.groups}};
    return op;
}

/* The bytes of weights that one run of a decode shape reads; 0 for any other shape. */
static uint64_t decode_bytes(const dev_op_t *op, shape_t shape)
{
    uint64_t bytes = dev_layout_bytes(&op->in[DEV_IN_B].layout);
    int64_t used = settings.groups ? 0 : 1;
    for (int64_t g = 0; g < settings.groups; g++)
        used += dev_index_at(&op->in[DEV_IN_COUNTS], g) > 0;
    if (shape.m == 0 || shape.m > DECODE_ROWS * used)
        return 0;
    return settings.groups ? bytes / (uint64_t)settings.groups * (uint64_t)used : bytes;
}

static double flops(shape_t shape)
{
    return 2.0 * (double)DEV_MAX(settings.batch, 1) * (double)shape.m * (double)shape.n *
           (double)shape.k;
}

static json_t *describe(shape_t shape, const ctl_job_t *job, const ctl_plan_t *plan,
                        const ctl_measurement_t *measured)
{
    json_t *result = json_pack(
        "{sI sI sI ss ss ss sI sI sb sb sb sf}", "m", (json_int_t)shape.m, "n", (json_int_t)shape.n,
        "k", (json_int_t)shape.k, "dtype", dev_dtype_name(settings.dtype), "weight_dtype",
        dev_dtype_name(settings.weight_dtype), "out_dtype", dev_dtype_name(settings.out_dtype),
        "groups", (json_int_t)settings.groups, "batch", (json_int_t)DEV_MAX(settings.batch, 1),
        "trans_a", settings.trans_a != 0, "trans_b", settings.trans_b != 0, "bias", settings.bias,
        "gflops", ctl_giga_rate(flops(shape), measured->wall_us));
    double gb_s = ctl_giga_rate((double)plan->streamed_bytes, measured->wall_us);
    if (plan->streamed_bytes)
        result = ctl_json_merge(result, json_pack("{sf}", "weight_gb_s", gb_s));
    return ctl_measurement_describe(measured, job, result);
}

static void print_title(ctl_report_t *report)
{
    dev_text_t stack = {""};
    if (settings.groups)
        stack = ctl_text(", %" PRId64 " uneven groups", settings.groups);
    if (settings.batch)
        stack = ctl_text(", batch of %" PRId64, settings.batch);
    ctl_report_device(report);
    ctl_report_say(report, "%s[%s] x %s[%s]%s -> %s%s", dev_dtype_name(settings.dtype),
                   settings.trans_a ? "K, M" : "M, K", dev_dtype_name(settings.weight_dtype),
                   settings.trans_b ? "N, K" : "K, N", settings.bias ? " + bias" : "",
                   dev_dtype_name(settings.out_dtype), stack.text);
}

static dev_status_t measure_job(bench_t *bench, shape_t shape, ctl_job_t *job, ctl_plan_t *plan,
                                dev_error_t *err)
{
    ctl_report_t *report = &bench->context->report;
    if (!bench->titled)
        print_title(report);
    bench->titled = true;
    ctl_measurement_t *measured = &bench->latest;
    plan->streamed_input = DEV_IN_B;
    plan->streamed_bytes = decode_bytes(&job->op, shape);
    DEV_TRY(ctl_measure(job, plan, measured, err));
    bench->measured = true;
    if (!measured->verdict.passed && bench->wrong.status == DEV_OK)
        dev_error_set(&bench->wrong, CTL_ERR_WRONG, "wrong result from %s at %s: %s",
                      measured->kernel, plan->label, measured->verdict.text.text);
    return ctl_report_add(report, columns, describe(shape, job, plan, measured), err);
}

static dev_status_t measure_shape(bench_t *bench, shape_t shape, double seconds, dev_error_t *err)
{
    dev_text_t label = ctl_text("%" PRId64 "x%" PRId64 "x%" PRId64, shape.m, shape.n, shape.k);
    ctl_plan_t plan = {.label = label.text, .iters = settings.iters, .seconds = seconds};
    dev_op_t op = make_op(shape);
    ctl_job_t job;
    ctl_progress("%s: preparing the data", label.text);
    dev_status_t status =
        ctl_job_open(&job, &bench->context->target, &op, (uint64_t)settings.seed, err);
    if (status == DEV_OK)
        status = measure_job(bench, shape, &job, &plan, err);
    ctl_job_close(&job);
    return status;
}

/* What `next` will take, from what `last` just took: iterations grow with the work, and the rest
 * (drawing, sending and checking the data) at most with the bytes. */
static double predict_s(const bench_t *bench, shape_t last, double last_s, shape_t next)
{
    dev_op_t last_op = make_op(last), next_op = make_op(next);
    double growth = (double)ctl_op_bytes(&next_op) / (double)ctl_op_bytes(&last_op);
    double iteration_s = bench->latest.wall_us / 1e6 * flops(next) / flops(last);
    double timing_s = settings.iters ? iteration_s * (double)settings.iters
                                     : DEV_MAX(3 * iteration_s, SWEPT_SHAPE_S);
    return iteration_s + timing_s + (last_s - bench->latest.running_us / 1e6) * growth;
}

/* Measures shapes until the next would end after the deadline, or does not fit in memory. */
static dev_status_t measure_series(bench_t *bench, const shape_t *shapes, int64_t deadline_ns,
                                   dev_error_t *err)
{
    for (const shape_t *shape = shapes;; shape++) {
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

static dev_status_t sweep(bench_t *bench, dev_error_t *err)
{
    int64_t start_ns = dev_now_ns(), series_ns = (int64_t)(SERIES_S * (double)DEV_S);
    DEV_TRY(measure_series(bench, squares, start_ns + series_ns, err));
    return measure_series(bench, decodes, start_ns + 2 * series_ns, err);
}

static dev_status_t settle(dev_error_t *err)
{
    const shape_t *shape = &settings.shape;
    int unset = (shape->m == CTL_UNSET) + (shape->n == CTL_UNSET) + (shape->k == CTL_UNSET);
    if (unset == 1 || unset == 2)
        return dev_fail(err, DEV_ERR_INVALID,
                        "give all of --m, --n and --k, or none of them for a sweep");
    if (settings.groups && (settings.batch || settings.trans_a))
        return dev_fail(err, DEV_ERR_INVALID,
                        "--groups shares out the rows of one A, so it goes with neither --batch "
                        "nor --trans-a 1");
    if (!settings.weight_dtype)
        settings.weight_dtype = settings.dtype;
    if (dev_dtype_is_mx(settings.dtype) && settings.trans_a)
        return dev_fail(err, DEV_ERR_INVALID, "%s has scales along K, so it needs --trans-a 0",
                        dev_dtype_name(settings.dtype));
    if (dev_dtype_is_mx(settings.weight_dtype) && !settings.trans_b)
        return dev_fail(err, DEV_ERR_INVALID, "%s has scales along K, so it needs --trans-b 1",
                        dev_dtype_name(settings.weight_dtype));
    if (!settings.out_dtype)
        settings.out_dtype = dev_dtype_is_float(settings.dtype) ? settings.dtype
                             : settings.dtype == DEV_INT8       ? DEV_INT32
                                                                : DEV_BF16;
    return DEV_OK;
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    bench_t bench = {.context = context};
    DEV_TRY(settle(err));
    if (settings.shape.m == CTL_UNSET)
        DEV_TRY(sweep(&bench, err));
    else
        DEV_TRY(measure_shape(&bench, settings.shape, 1, err));
    *err = bench.wrong;
    return err->status;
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
                "devctl bench matmul --m 512 --n 2880 --k 2880 --groups 32 --dtype mxfp4\n",
    .options = options,
    .run = run,
};
