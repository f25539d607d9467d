/* devctl bench layer */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/cli/record.h"
#include "client/devctl/job/measure.h"
#include "client/devctl/job/room.h"
#include "client/devctl/job/samples.h"

/* A block of a transformer as a chain of ops, with every tensor both on the host and on the device,
 * so that each op can be verified on the very inputs that the device gave it. */

#define BLOCK_TENSORS 18
#define BLOCK_OPS     7

typedef struct {
    int64_t tokens, hidden, inner;
    int64_t experts, top; /* no experts: a gated MLP */
    dev_dtype_t dtype, weight_dtype;
    dev_dtype_t activation_dtype; /* what the input of each matmul is rounded to, or 0 */
    uint64_t seed;
} block_spec_t;

typedef struct {
    block_spec_t spec;
    dev_session_t *session;
    size_t tensor_count, op_count;
    struct {
        dev_operand_t host;
        dev_tensor_t device;
        enum { WEIGHT, STEP_INPUT, RESULT } role;
    } tensors[BLOCK_TENSORS]; /* the first is "none", and the last the block's output */
    struct {
        dev_op_t op;
        size_t in[DEV_MAX_INPUTS], out;
    } ops[BLOCK_OPS];
    size_t order, counts, places; /* a mixture's routing tensors */
    dev_graph_t graph;
    uint64_t steps;
} block_t;

#define FOR_EACH_TENSOR(i, block) for (size_t i = 1; (i) < (block)->tensor_count; (i)++)

/* ---- The two blocks ---- */

static size_t add_tensor(block_t *block, unsigned role, dev_layout_t layout)
{
    block->tensors[block->tensor_count].host.layout = layout;
    block->tensors[block->tensor_count].role = role;
    return block->tensor_count++;
}

/* Returns its output, [rows, columns]. */
static size_t add_op(block_t *block, dev_op_t op, const size_t in[DEV_MAX_INPUTS], int64_t rows,
                     int64_t columns)
{
    size_t at = block->op_count++;
    block->ops[at].op = op;
    memcpy(block->ops[at].in, in, sizeof block->ops[at].in);
    return block->ops[at].out =
               add_tensor(block, RESULT, (dev_layout_t){block->spec.dtype, 2, {rows, columns}});
}

/* A linear layer, or with `counts` one for each expert. */
static size_t add_linear(block_t *block, size_t in, int64_t outputs)
{
    const block_spec_t *spec = &block->spec;
    const int64_t *shape = block->tensors[in].host.layout.shape;
    dev_dtype_t dtype = spec->weight_dtype == DEV_INT8 ? DEV_QINT8 : spec->weight_dtype;
    size_t weights =
        add_tensor(block, WEIGHT,
                   spec->experts ? (dev_layout_t){dtype, 3, {spec->experts, outputs, shape[1]}}
                                 : (dev_layout_t){dtype, 2, {outputs, shape[1]}});
    if (spec->activation_dtype) {
        in = add_op(block, (dev_op_t){.code = DEV_OP_QUANTIZE}, (size_t[DEV_MAX_INPUTS]){in},
                    shape[0], shape[1]);
        block->tensors[in].host.layout.dtype = spec->activation_dtype;
    }
    dev_op_t op = {spec->experts ? DEV_OP_GROUPED_MATMUL : DEV_OP_MATMUL, .params = {{0}, {1}}};
    return add_op(block, op, (size_t[DEV_MAX_INPUTS]){in, weights, 0, block->counts}, shape[0],
                  outputs);
}

static size_t add_mlp(block_t *block, size_t in, dev_activation_t function, dev_gate_t gate)
{
    const block_spec_t *spec = &block->spec;
    size_t wide = add_linear(block, in, 2 * spec->inner);
    size_t gated = add_op(block, (dev_op_t){DEV_OP_ACTIVATE, .params = {{function}, {gate}}},
                          (size_t[DEV_MAX_INPUTS]){wide}, block->tensors[in].host.layout.shape[0],
                          spec->inner);
    return add_linear(block, gated, spec->hidden);
}

/* As in gpt-oss, with the router left to the host. */
static void add_mixture(block_t *block, size_t in)
{
    const block_spec_t *spec = &block->spec;
    int64_t rows = spec->tokens * spec->top;
    dev_layout_t choices = {DEV_INT64, 2, {spec->tokens, spec->top}};
    block->order = add_tensor(block, STEP_INPUT, (dev_layout_t){DEV_INT64, 1, {rows}});
    block->counts = add_tensor(block, STEP_INPUT, (dev_layout_t){DEV_INT64, 1, {spec->experts}});
    block->places = add_tensor(block, STEP_INPUT, choices);
    choices.dtype = DEV_F32;
    size_t shares = add_tensor(block, STEP_INPUT, choices);
    size_t sorted = add_op(block, (dev_op_t){.code = DEV_OP_GATHER_ROWS},
                           (size_t[DEV_MAX_INPUTS]){in, block->order}, rows, spec->hidden);
    size_t results = add_mlp(block, sorted, DEV_SWIGLU_CLAMPED, DEV_GATE_INTERLEAVED);
    add_op(block, (dev_op_t){.code = DEV_OP_SUM_ROWS},
           (size_t[DEV_MAX_INPUTS]){results, block->places, shares}, spec->tokens, spec->hidden);
}

/* Each step sends each token to other experts, so that no step finds its weights in a cache. */
static void route(block_t *block)
{
    const block_spec_t *spec = &block->spec;
    int64_t *order = block->tensors[block->order].host.data;
    int64_t *counts = block->tensors[block->counts].host.data;
    int64_t *places = block->tensors[block->places].host.data;
    int64_t rows = spec->tokens * spec->top;
    dev_random_t random = {spec->seed + block->steps};
    memset(counts, 0, (size_t)spec->experts * sizeof *counts);
    for (int64_t token = 0; token < spec->tokens; token++) {
        int64_t first = dev_random_below(&random, spec->experts);
        for (int64_t j = 0; j < spec->top; j++)
            counts[places[token * spec->top + j] = (first + j) % spec->experts]++;
    }
    /* A counting sort: each count becomes its expert's end, then its start, then itself again. */
    for (int64_t e = 1; e < spec->experts; e++)
        counts[e] += counts[e - 1];
    for (int64_t i = rows; i-- > 0;)
        order[places[i] = --counts[places[i]]] = i / spec->top;
    for (int64_t e = 0; e < spec->experts; e++)
        counts[e] = (e + 1 < spec->experts ? counts[e + 1] : rows) - counts[e];
}

/* ---- Both sides ---- */

/* The op with its operands as the host has them, and its tensors. */
static dev_op_t bind_op(const block_t *block, size_t at, ctl_tensors_t *out_tensors)
{
    dev_op_t op = block->ops[at].op;
    for (int i = 0; i < DEV_MAX_INPUTS; i++) {
        op.in[i] = block->tensors[block->ops[at].in[i]].host;
        out_tensors->in[i] = block->tensors[block->ops[at].in[i]].device;
    }
    op.out = block->tensors[block->ops[at].out].host;
    out_tensors->out = block->tensors[block->ops[at].out].device;
    return op;
}

static dev_status_t check(block_t *block, uint64_t *out_bytes, uint64_t *out_scratch,
                          dev_error_t *err)
{
    FOR_EACH_TENSOR (i, block) {
        DEV_TRY(dev_layout_check(&block->tensors[i].host.layout, err));
        *out_bytes += dev_layout_bytes(&block->tensors[i].host.layout);
    }
    for (size_t i = 0; i < block->op_count; i++) {
        ctl_tensors_t unused;
        block->ops[i].op = bind_op(block, i, &unused);
        DEV_TRY(dev_op_check(&block->ops[i].op, err));
        *out_scratch = DEV_MAX(*out_scratch, dev_verify_quickly_bytes(&block->ops[i].op));
    }
    return DEV_OK;
}

/* The weights are of unit size, so small inputs keep the sums in the range of f16. */
static void shrink(const dev_operand_t *in)
{
    int64_t columns = dev_layout_columns(&in->layout);
    double scale = 0.25 / sqrt((double)columns);
    for (int64_t row = 0; row < dev_layout_rows(&in->layout); row++)
        for (int64_t column = 0; column < columns; column++)
            dev_operand_set(in, row, column, scale * dev_operand_get(in, row, column));
}

static dev_status_t fill(block_t *block, dev_error_t *err)
{
    dev_random_t random = {block->spec.seed};
    FOR_EACH_TENSOR (i, block)
        CTL_TRY(dev_tensor_create(block->session, &block->tensors[i].host.layout,
                                  &block->tensors[i].device),
                err);
    CTL_TRY(dev_session_wait(block->session), err);
    FOR_EACH_TENSOR (i, block) {
        dev_operand_t *host = &block->tensors[i].host;
        dev_layout_t layout = host->layout;
        DEV_TRY(dev_operand_alloc(&layout, host, err));
        dev_operand_randomize(host, &random);
        DEV_TRY(ctl_remote_write(block->session, block->tensors[i].device, host, err));
    }
    shrink(&block->tensors[1].host);
    return DEV_OK;
}

static dev_status_t record(block_t *block, dev_error_t *err)
{
    CTL_TRY(dev_graph_begin(block->session), err);
    for (size_t i = 0; i < block->op_count; i++) {
        ctl_tensors_t tensors;
        dev_op_t op = bind_op(block, i, &tensors);
        DEV_TRY(ctl_remote_queue(block->session, &op, &tensors, err));
    }
    return ctl_call(dev_graph_end(block->session, NULL, 0, &block->graph), err);
}

/* Puts seeded weights on the device, and records the ops as a graph. A block that makes no sense is
 * bad usage. The caller ends it with block_close(), also after a failure. */
static dev_status_t block_open(block_t *block, ctl_target_t *target, const block_spec_t *spec,
                               dev_error_t *err)
{
    *block = (block_t){.spec = *spec, .tensor_count = 1};
    size_t in =
        add_tensor(block, STEP_INPUT, (dev_layout_t){spec->dtype, 2, {spec->tokens, spec->hidden}});
    if (spec->experts)
        add_mixture(block, in);
    else
        add_mlp(block, in, DEV_SILU, DEV_GATE_SPLIT);
    uint64_t bytes = 0, scratch = 0;
    if (check(block, &bytes, &scratch, err) != DEV_OK)
        return err->status = DEV_ERR_INVALID;
    DEV_TRY(ctl_target_session(target, err));
    block->session = target->session;
    DEV_TRY(ctl_room_check(block->session, bytes, bytes + scratch, err));
    DEV_TRY(fill(block, err));
    return record(block, err);
}

static void block_close(block_t *block)
{
    if (!block->session)
        return;
    dev_graph_free(block->session, &block->graph);
    FOR_EACH_TENSOR (i, block) {
        dev_tensor_free(block->session, &block->tensors[i].device);
        dev_operand_free(&block->tensors[i].host);
    }
}

/* Sends the inputs and queues the graph. */
static dev_status_t block_start_step(block_t *block, dev_error_t *err)
{
    if (block->spec.experts)
        route(block);
    block->steps++;
    FOR_EACH_TENSOR (i, block)
        if (block->tensors[i].role == STEP_INPUT)
            DEV_TRY(ctl_remote_write(block->session, block->tensors[i].device,
                                     &block->tensors[i].host, err));
    return ctl_call(dev_graph_run(block->session, block->graph, NULL, 0), err);
}

/* Verifies every op of the latest step, the last by what the step itself read. */
static dev_status_t block_verify(block_t *block, dev_verdict_t *out_verdict, dev_error_t *err)
{
    ctl_tensors_t tensors;
    out_verdict->passed = true;
    for (size_t i = 0; i < block->op_count && out_verdict->passed; i++) {
        dev_op_t op = bind_op(block, i, &tensors);
        if (i + 1 < block->op_count)
            DEV_TRY(ctl_remote_read(block->session, tensors.out, &op.out, err));
        DEV_TRY(dev_verify_quickly(&op, block->spec.seed, out_verdict, err));
    }
    return DEV_OK;
}

/* ---- The command ---- */

#define MAX_STEPS 20000
#define MIN_STEPS 3
#define WARM_UP   2

enum { BOTH, MLP, MOE };
static const char *const blocks[] = {"both", "mlp", "moe", NULL};

static struct {
    int block;
    int64_t iters, seed;
} settings;

static block_spec_t given = {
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
     .dtypes = DEV_FLOAT_TYPES},
    {"--weight-dtype", "T", "Type of the weights (default the activations')",
     .dtype = &given.weight_dtype, .dtypes = CTL_FACTOR_TYPES},
    {"--activation-dtype", "T", "Round the input of each matmul to this",
     .dtype = &given.activation_dtype, .dtypes = CTL_ROUNDED_TYPES},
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
static dev_status_t time_step(block_t *block, steps_t *steps, dev_error_t *err)
{
    dev_session_t *session = block->session;
    size_t last = block->tensor_count - 1;
    dev_timer_t timer;
    dev_timing_t timing = {.size = sizeof timing};
    int64_t start_ns = dev_now_ns();
    CTL_TRY(dev_timer_start(session, &timer), err);
    DEV_TRY(block_start_step(block, err));
    CTL_TRY(dev_timer_stop(session, timer), err);
    DEV_TRY(ctl_remote_read(session, block->tensors[last].device, &block->tensors[last].host, err));
    double us = ctl_us_since(start_ns);
    CTL_TRY(dev_timer_finish(session, &timer, &timing), err);
    steps->step_us[steps->count] = us;
    steps->device_us[steps->count] = timing.device_us;
    steps->overhead_us[steps->count++] = us - timing.device_us;
    steps->total_us += us;
    return DEV_OK;
}

static dev_status_t time_steps(block_t *block, steps_t *steps, dev_error_t *err)
{
    for (steps->count = 0; steps->count < WARM_UP;)
        DEV_TRY(time_step(block, steps, err));
    steps->count = 0;
    steps->total_us = 0;
    while (settings.iters
               ? steps->count < (size_t)settings.iters
               : steps->count < MIN_STEPS || (steps->count < MAX_STEPS && steps->total_us < 1e6))
        DEV_TRY(time_step(block, steps, err));
    return DEV_OK;
}

static json_t *describe(const block_spec_t *spec)
{
    const char *block = blocks[spec->experts ? MOE : MLP];
    dev_text_t experts = ctl_text(", %" PRId64 " of %" PRId64, spec->top, spec->experts);
    const char *rounded = dev_dtype_name(spec->activation_dtype);
    dev_text_t name = ctl_text(
        "%s %" PRId64 "x%" PRId64 "x%" PRId64 "%s, %s%s%s x %s", block, spec->tokens, spec->hidden,
        spec->inner, spec->experts ? experts.text : "", dev_dtype_name(spec->dtype),
        rounded ? " as " : "", rounded ? rounded : "", dev_dtype_name(spec->weight_dtype));
    return json_pack("{ss ss sI sI sI sI sI ss ss ss}", "case", name.text, "block", block, "tokens",
                     (json_int_t)spec->tokens, "hidden", (json_int_t)spec->hidden, "inner",
                     (json_int_t)spec->inner, "experts", (json_int_t)spec->experts, "top",
                     (json_int_t)spec->top, "dtype", dev_dtype_name(spec->dtype), "weight_dtype",
                     dev_dtype_name(spec->weight_dtype), "activation_dtype",
                     rounded ? rounded : dev_dtype_name(spec->dtype));
}

static dev_status_t measure(ctl_context_t *context, block_t *block, dev_verdict_t *out_verdict,
                            dev_error_t *err)
{
    static steps_t steps;
    dev_session_t *session = context->target.session;
    ctl_progress("timing");
    DEV_TRY(time_steps(block, &steps, err));
    ctl_progress("checking the result");
    DEV_TRY(block_verify(block, out_verdict, err));
    ctl_spread_t step_us = ctl_samples_spread(steps.step_us, steps.count);
    json_t *result = json_pack(
        "{so sI sf sf sf sf sf sb}", "device", ctl_json_text(dev_session_device(session)->name),
        "iters", (json_int_t)steps.count, "steps_s", 1e6 * (double)steps.count / steps.total_us,
        "step_us", step_us.median, "step_p99_us", step_us.p99, "device_us",
        ctl_samples_spread(steps.device_us, steps.count).median, "overhead_us",
        ctl_samples_spread(steps.overhead_us, steps.count).median, "verified", out_verdict->passed);
    return ctl_report_add(&context->report, columns, ctl_json_merge(describe(&block->spec), result),
                          err);
}

static dev_status_t run_block(ctl_context_t *context, int kind, dev_error_t *err)
{
    block_spec_t spec = given;
    spec.seed = (uint64_t)settings.seed;
    spec.weight_dtype = spec.weight_dtype ? spec.weight_dtype : spec.dtype;
    if (spec.inner == CTL_UNSET)
        spec.inner = kind == MLP ? 4 * spec.hidden : (spec.hidden + 1) / 2;
    if (kind == MLP)
        spec.experts = spec.top = 0;

    block_t block;
    dev_verdict_t verdict;
    bool first = !context->target.session;
    if (spec.activation_dtype == DEV_INT8) {
        DEV_TRY(ctl_target_session(&context->target, err));
        CTL_TRY(dev_activation_dtype(context->target.session, &spec.activation_dtype), err);
    }
    ctl_progress("%s: preparing the weights", blocks[kind]);
    dev_status_t status = block_open(&block, &context->target, &spec, err);
    if (status == DEV_OK && first)
        ctl_report_device(&context->report);
    if (status == DEV_OK)
        status = measure(context, &block, &verdict, err);
    block_close(&block);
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
