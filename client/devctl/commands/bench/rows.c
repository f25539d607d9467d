/* devctl bench quantize, dequantize, activate, gather and sum: the ops that stream through rows. */
#include "client/devctl/cli/command.h"
#include "client/devctl/cli/output/progress.h"
#include "client/devctl/cli/output/text.h"
#include "client/devctl/cli/record.h"
#include "client/devctl/job/measure.h"
#include "client/devctl/job/samples.h"

static struct {
    int64_t m, n, terms, iters, seed;
    dev_dtype_t dtype, quantized;
    int rounding, function, gate;
    bool per_tensor;
} settings = {2048, 4096, 4, .dtype = DEV_BF16, .quantized = DEV_MXFP4, .function = DEV_SILU};

/* In the order of the API's enums. */
static const char *const roundings[] = {"floor", "ceil", NULL};
static const char *const functions[] = {"relu", "gelu",           "gelu_tanh",
                                        "silu", "swiglu_clamped", NULL};
static const char *const gates[] = {"none", "split", "interleaved", NULL};

#define SHARED_OPTIONS                                                                             \
    CTL_DIMENSION_OPTION("--m", "M", "Rows of the result (default 2048)", &settings.m),            \
        CTL_DIMENSION_OPTION("--n", "N", "Columns of the result (default 4096)", &settings.n),     \
        {"--dtype", "T", "The float type (default bf16)", .dtype = &settings.dtype,                \
         .dtypes = CTL_FLOATS},                                                                    \
        CTL_ITERS_OPTION(&settings.iters), CTL_SEED_OPTION(&settings.seed), CTL_RECORD_OPTIONS

static const char details[] =
    "The op takes turns among copies of its input, so that it reads memory, not a\n"
    "cache. GB/s counts the input's bytes. The result is checked on this host.\n";

static const ctl_column_t columns[] = {
    {"in", "in", CTL_CELL_TEXT},
    {"out", "out", CTL_CELL_TEXT},
    {"device_us", "device", CTL_CELL_DURATION},
    {"wall_us", "client", CTL_CELL_DURATION},
    {"read_gb_s", "GB/s", CTL_CELL_FIGURE},
    {"verified", "check", CTL_CELL_CHECK},
    {"kernel", "kernel", CTL_CELL_TEXT},
    CTL_NOTE_COLUMNS,
    {0},
};

static const ctl_figure_t figures[] = {{"read_gb_s", "GB/s read", false}, {0}};
static const ctl_sheet_t sheet = {columns, .figures = figures};

static dev_text_t name_case(const dev_op_t *op)
{
    dev_text_t how = {""};
    if (op->code == DEV_OP_ACTIVATE)
        how = ctl_text(", %s, gate %s", functions[op->args.activate.function],
                       gates[op->args.activate.gate]);
    else if (op->code == DEV_OP_QUANTIZE)
        how = ctl_text(", %s", settings.per_tensor ? "per tensor" : roundings[settings.rounding]);
    return ctl_text("%s -> %s%s", dev_layout_text(&op->in[DEV_IN_SOURCE].layout).text,
                    dev_layout_text(&op->out.layout).text, how.text);
}

static dev_status_t measure_job(ctl_context_t *context, ctl_job_t *job, dev_error_t *err)
{
    const dev_layout_t *in = &job->op.in[DEV_IN_SOURCE].layout;
    ctl_plan_t plan = {
        .label = dev_op_def(job->op.code)->name,
        .iters = settings.iters,
        .seconds = 1,
        .streamed_input = DEV_IN_SOURCE,
        .streamed_bytes = dev_layout_bytes(in),
    };
    ctl_measurement_t measured;
    ctl_report_device(&context->report);
    DEV_TRY(ctl_measure(job, &plan, &measured, err));
    json_t *result =
        json_pack("{ss ss sI sI ss ss sf}", "case", name_case(&job->op).text, "op", plan.label, "m",
                  (json_int_t)settings.m, "n", (json_int_t)settings.n, "in",
                  dev_layout_text(in).text, "out", dev_layout_text(&job->op.out.layout).text,
                  "read_gb_s", ctl_giga_rate((double)plan.streamed_bytes, measured.wall_us));
    DEV_TRY(ctl_report_add(&context->report, columns,
                           ctl_measurement_describe(&measured, job, result), err));
    if (!measured.verdict.passed)
        return dev_fail(err, CTL_ERR_WRONG, "wrong result from %s: %s", measured.kernel,
                        measured.verdict.text.text);
    return DEV_OK;
}

static dev_status_t measure_op(ctl_context_t *context, const dev_op_t *op, dev_error_t *err)
{
    ctl_job_t job;
    ctl_progress("preparing the data");
    dev_status_t status = ctl_job_open(&job, &context->target, op, (uint64_t)settings.seed, err);
    if (status == DEV_OK)
        status = measure_job(context, &job, err);
    ctl_job_close(&job);
    return status;
}

/* From [M, N] to [M, N], where "int8" is the scaled type. */
static dev_op_t make_op(dev_opcode_t code, dev_dtype_t in, dev_dtype_t out)
{
    dev_op_t op = {.code = code};
    op.out.layout = (dev_layout_t){out == DEV_INT8 ? DEV_QINT8 : out, 2, {settings.m, settings.n}};
    op.in[DEV_IN_SOURCE].layout = op.out.layout;
    op.in[DEV_IN_SOURCE].layout.dtype = in == DEV_INT8 ? DEV_QINT8 : in;
    return op;
}

static dev_status_t run_quantize(ctl_context_t *context, dev_error_t *err)
{
    dev_op_t op = make_op(DEV_OP_QUANTIZE, settings.dtype, settings.quantized);
    op.params[0].integer = settings.rounding;
    op.params[1].integer = settings.per_tensor;
    return measure_op(context, &op, err);
}

static const ctl_option_t quantize_options[] = {
    {"--to", "T", "The quantised type (default mxfp4)", .dtype = &settings.quantized,
     .dtypes = CTL_QUANTIZED},
    {"--rounding", "RULE", "Of the MX scales (default floor)", .choice = &settings.rounding,
     .choices = roundings},
    {"--per-tensor", NULL, "One int8 scale for all rows", .flag = &settings.per_tensor},
    SHARED_OPTIONS,
    {0},
};

const ctl_command_t ctl_bench_quantize_command = {
    .name = "bench quantize",
    .summary = "Time and check quantising",
    .details = details,
    .examples = "devctl --local bench quantize\n"
                "devctl bench quantize --dtype f32 --to mxfp8 --rounding ceil\n",
    .options = quantize_options,
    .sheet = &sheet,
    .run = run_quantize,
};

static dev_status_t run_dequantize(ctl_context_t *context, dev_error_t *err)
{
    dev_op_t op = make_op(DEV_OP_DEQUANTIZE, settings.quantized, settings.dtype);
    return measure_op(context, &op, err);
}

static const ctl_option_t dequantize_options[] = {
    {"--from", "T", "The quantised type (default mxfp4)", .dtype = &settings.quantized,
     .dtypes = CTL_QUANTIZED},
    SHARED_OPTIONS,
    {0},
};

const ctl_command_t ctl_bench_dequantize_command = {
    .name = "bench dequantize",
    .summary = "Time and check dequantising",
    .details = details,
    .examples = "devctl bench dequantize --from int8 --dtype f16\n",
    .options = dequantize_options,
    .sheet = &sheet,
    .run = run_dequantize,
};

static dev_status_t run_activate(ctl_context_t *context, dev_error_t *err)
{
    dev_op_t op = make_op(DEV_OP_ACTIVATE, settings.dtype, settings.dtype);
    bool always_gated = settings.function == DEV_SWIGLU_CLAMPED;
    int gate =
        settings.gate == DEV_GATE_NONE && always_gated ? DEV_GATE_INTERLEAVED : settings.gate;
    op.in[DEV_IN_SOURCE].layout.shape[1] *= gate == DEV_GATE_NONE ? 1 : 2;
    op.params[0].integer = settings.function;
    op.params[1].integer = gate;
    return measure_op(context, &op, err);
}

static const ctl_option_t activate_options[] = {
    {"--function", "NAME", "The activation (default silu)", .choice = &settings.function,
     .choices = functions},
    {"--gate", "KIND", "Where the gates are (default none; interleaved for swiglu_clamped)",
     .choice = &settings.gate, .choices = gates},
    SHARED_OPTIONS,
    {0},
};

const ctl_command_t ctl_bench_activate_command = {
    .name = "bench activate",
    .summary = "Time and check an activation",
    .details = details,
    .examples = "devctl bench activate --function gelu_tanh --gate split\n",
    .options = activate_options,
    .sheet = &sheet,
    .run = run_activate,
};

static dev_status_t run_gather(ctl_context_t *context, dev_error_t *err)
{
    dev_op_t op = make_op(DEV_OP_GATHER_ROWS, settings.dtype, settings.dtype);
    op.in[DEV_IN_INDICES].layout = (dev_layout_t){DEV_INT64, 1, {settings.m}};
    return measure_op(context, &op, err);
}

static const ctl_option_t gather_options[] = {SHARED_OPTIONS, {0}};

const ctl_command_t ctl_bench_gather_command = {
    .name = "bench gather",
    .summary = "Time and check a gather of rows",
    .details = details,
    .examples = "devctl bench gather --m 2048 --n 2880\n",
    .options = gather_options,
    .sheet = &sheet,
    .run = run_gather,
};

static dev_status_t run_sum(ctl_context_t *context, dev_error_t *err)
{
    dev_op_t op = make_op(DEV_OP_SUM_ROWS, settings.dtype, settings.dtype);
    op.in[DEV_IN_SOURCE].layout.shape[0] *= settings.terms;
    op.in[DEV_IN_INDICES].layout = (dev_layout_t){DEV_INT64, 2, {settings.m, settings.terms}};
    op.in[DEV_IN_WEIGHTS].layout = (dev_layout_t){DEV_F32, 2, {settings.m, settings.terms}};
    return measure_op(context, &op, err);
}

static const ctl_option_t sum_options[] = {
    CTL_DIMENSION_OPTION("--terms", "J", "Rows in each sum (default 4)", &settings.terms),
    SHARED_OPTIONS,
    {0},
};

const ctl_command_t ctl_bench_sum_command = {
    .name = "bench sum",
    .summary = "Time and check a weighted sum of rows",
    .details = details,
    .examples = "devctl bench sum --m 512 --n 2880 --terms 4\n",
    .options = sum_options,
    .sheet = &sheet,
    .run = run_sum,
};
