/* devctl bench layer */
#include <inttypes.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/cli/output/progress.h"
#include "client/devctl/cli/output/text.h"
#include "client/devctl/cli/record.h"
#include "client/devctl/commands/bench/block.h"
#include "client/devctl/job/measure.h"
#include "client/devctl/job/samples.h"

#define MAX_STEPS 20000
#define MIN_STEPS 3
#define WARM_UP   2

enum { BOTH, MLP, MOE };
static const char *const blocks[] = {"both", "mlp", "moe", NULL};

static struct {
    int block;
    int64_t iters, seed;
} settings;

static ctl_block_spec_t given = {
    .tokens = 1, .hidden = 2048, .inner = CTL_UNSET, .experts = 16, .top = 4, .dtype = DEV_BF16};

#define SIZE_OPTION(name, help, variable, largest)                                                 \
    {                                                                                              \
        name, "N", help, .integer = (variable), .least = 1, .most = (largest)                      \
    }

static const ctl_option_t options[] = {
    {"--block", "KIND", "Which to run (default both)", .choice = &settings.block,
     .choices = blocks},
    SIZE_OPTION("--tokens", "Tokens in a step (default 1)", &given.tokens, 1 << 20),
    SIZE_OPTION("--hidden", "The model's width (default 2048)", &given.hidden, 1 << 20),
    SIZE_OPTION("--inner", "Width inside (default 4 x hidden; for an expert, half of hidden)",
                &given.inner, 1 << 22),
    SIZE_OPTION("--experts", "Experts in the mixture (default 16)", &given.experts, DEV_MAX_GROUPS),
    SIZE_OPTION("--top", "Experts for each token (default 4)", &given.top, DEV_MAX_GROUPS),
    {"--dtype", "T", "Type of the activations (default bf16)", .dtype = &given.dtype,
     .dtypes = CTL_FLOATS},
    {"--weight-dtype", "T", "Type of the weights (default the activations')",
     .dtype = &given.weight_dtype, .dtypes = CTL_FLOATS | CTL_QUANTIZED},
    SIZE_OPTION("--iters", "Timed steps (default about a second's worth)", &settings.iters,
                MAX_STEPS),
    CTL_SEED_OPTION(&settings.seed),
    CTL_RECORD_OPTIONS,
    {0},
};

static const ctl_column_t columns[] = {
    {"case", "block", CTL_CELL_TEXT},
    {"steps_s", "steps/s", CTL_CELL_FIGURE},
    {"step_us", "step", CTL_CELL_DURATION},
    {"device_us", "device", CTL_CELL_DURATION},
    {"overhead_us", "overhead", CTL_CELL_DURATION},
    {"verified", "check", CTL_CELL_CHECK},
    CTL_NOTE_COLUMNS,
    {0},
};

static const ctl_figure_t figures[] = {{"steps_s", "steps a second", false}, {0}};
static const ctl_sheet_t sheet = {columns, .figures = figures};

typedef struct {
    size_t count;
    double step_us[MAX_STEPS], device_us[MAX_STEPS], overhead_us[MAX_STEPS];
    double total_us;
} steps_t;

/* The timer's result comes with the read, so it costs no round trip. */
static dev_status_t time_step(ctl_block_t *block, dev_session_t *session, steps_t *steps,
                              dev_error_t *err)
{
    dev_timer_t timer;
    dev_timing_t timing = {.size = sizeof timing};
    int64_t start_ns = dev_now_ns();
    CTL_TRY(dev_timer_start(session, &timer), err);
    DEV_TRY(ctl_block_start_step(block, err));
    CTL_TRY(dev_timer_stop(session, timer), err);
    DEV_TRY(ctl_block_finish_step(block, err));
    double us = ctl_us_since(start_ns);
    CTL_TRY(dev_timer_finish(session, &timer, &timing), err);
    steps->step_us[steps->count] = us;
    steps->device_us[steps->count] = timing.device_us;
    steps->overhead_us[steps->count++] = us - timing.device_us;
    steps->total_us += us;
    return DEV_OK;
}

static dev_status_t time_steps(ctl_block_t *block, dev_session_t *session, steps_t *steps,
                               dev_error_t *err)
{
    for (steps->count = 0; steps->count < WARM_UP;)
        DEV_TRY(time_step(block, session, steps, err));
    steps->count = 0;
    steps->total_us = 0;
    while (settings.iters
               ? steps->count < (size_t)settings.iters
               : steps->count < MIN_STEPS || (steps->count < MAX_STEPS && steps->total_us < 1e6))
        DEV_TRY(time_step(block, session, steps, err));
    return DEV_OK;
}

static json_t *describe(const ctl_block_spec_t *spec)
{
    const char *block = blocks[spec->experts ? MOE : MLP];
    dev_text_t experts = ctl_text(", %" PRId64 " of %" PRId64, spec->top, spec->experts);
    dev_text_t name =
        ctl_text("%s %" PRId64 "x%" PRId64 "x%" PRId64 "%s, %s x %s", block, spec->tokens,
                 spec->hidden, spec->inner, spec->experts ? experts.text : "",
                 dev_dtype_name(spec->dtype), dev_dtype_name(spec->weight_dtype));
    return json_pack("{ss ss sI sI sI sI sI ss ss}", "case", name.text, "block", block, "tokens",
                     (json_int_t)spec->tokens, "hidden", (json_int_t)spec->hidden, "inner",
                     (json_int_t)spec->inner, "experts", (json_int_t)spec->experts, "top",
                     (json_int_t)spec->top, "dtype", dev_dtype_name(spec->dtype), "weight_dtype",
                     dev_dtype_name(spec->weight_dtype));
}

static dev_status_t measure(ctl_context_t *context, ctl_block_t *block,
                            const ctl_block_spec_t *spec, dev_verdict_t *out_verdict,
                            dev_error_t *err)
{
    static steps_t steps;
    dev_session_t *session = context->target.session;
    ctl_progress("timing");
    DEV_TRY(time_steps(block, session, &steps, err));
    ctl_progress("checking the result");
    DEV_TRY(ctl_block_verify(block, out_verdict, err));
    ctl_spread_t step_us = ctl_samples_spread(steps.step_us, steps.count);
    json_t *result = json_pack(
        "{so sI sf sf sf sf sf sb}", "device", ctl_json_text(dev_session_device(session)->name),
        "iters", (json_int_t)steps.count, "steps_s", 1e6 * (double)steps.count / steps.total_us,
        "step_us", step_us.median, "step_p99_us", step_us.p99, "device_us",
        ctl_samples_spread(steps.device_us, steps.count).median, "overhead_us",
        ctl_samples_spread(steps.overhead_us, steps.count).median, "verified", out_verdict->passed);
    return ctl_report_add(&context->report, columns, ctl_json_merge(describe(spec), result), err);
}

static dev_status_t run_block(ctl_context_t *context, int kind, dev_error_t *err)
{
    ctl_block_spec_t spec = given;
    spec.seed = (uint64_t)settings.seed;
    spec.weight_dtype = spec.weight_dtype ? spec.weight_dtype : spec.dtype;
    if (spec.inner == CTL_UNSET)
        spec.inner = kind == MLP ? 4 * spec.hidden : (spec.hidden + 1) / 2;
    if (kind == MLP)
        spec.experts = spec.top = 0;

    ctl_block_t block;
    dev_verdict_t verdict;
    bool first = !context->target.session;
    ctl_progress("%s: preparing the weights", blocks[kind]);
    dev_status_t status = ctl_block_open(&block, &context->target, &spec, err);
    if (status == DEV_OK && first)
        ctl_report_device(&context->report);
    if (status == DEV_OK)
        status = measure(context, &block, &spec, &verdict, err);
    ctl_block_close(&block);
    if (status == DEV_OK && !verdict.passed)
        return dev_fail(err, CTL_ERR_WRONG, "wrong result in the %s block: %s", blocks[kind],
                        verdict.text.text);
    return status;
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    if (settings.block != MLP && given.top > given.experts)
        return dev_fail(err, DEV_ERR_INVALID,
                        "--top is %" PRId64 ", but --experts is only %" PRId64, given.top,
                        given.experts);
    if (settings.block != MOE)
        DEV_TRY(run_block(context, MLP, err));
    return settings.block != MLP ? run_block(context, MOE, err) : DEV_OK;
}

const ctl_command_t ctl_bench_layer_command = {
    .name = "bench layer",
    .summary = "Time and check a transformer's MLP and mixture-of-experts blocks",
    .details = "The weights stay on the device. A step sends the tokens, replays a graph and\n"
               "reads the result, in one round trip. \"overhead\" is what the step takes beyond\n"
               "the device's own time; the three times are medians. The MLP is gated with SiLU.\n"
               "The mixture is gpt-oss's, routed at random on this host. Sizes are tokens x\n"
               "hidden x inner.\n",
    .examples = "devctl --local bench layer\n"
                "devctl bench layer --block moe --hidden 2880 --inner 2880 --experts 32 \\\n"
                "                   --weight-dtype mxfp4\n",
    .options = options,
    .sheet = &sheet,
    .run = run,
};
