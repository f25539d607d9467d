/* devctl bench op; and quantize, dequantize, activate, gather and sum, which are short for it. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/cli/record.h"
#include "client/devctl/job/measure.h"
#include "client/devctl/job/samples.h"
#include "proto/base/units.h"

static struct {
    dev_example_size_t size;
    int64_t iters, seed;
    dev_dtype_t dtype, quantized;
    int rounding, function, gate;
    bool per_tensor;
    ctl_texts_t assignments;
} settings = {
    {2048, 4096, .depth = 4}, .dtype = DEV_BF16, .quantized = DEV_MXFP4, .function = DEV_SILU};

/* In the order of the API's enums. */
static const char *const roundings[] = {"floor", "ceil", "search", NULL};
static const char *const functions[] = {"relu", "gelu",           "gelu_tanh",
                                        "silu", "swiglu_clamped", NULL};
static const char *const gates[] = {"none", "split", "interleaved", NULL};

#define SHARED_OPTIONS                                                                             \
    CTL_DIMENSION_OPTION("--m", "M", "Rows of the result (default 2048)", &settings.size.rows),    \
        CTL_DIMENSION_OPTION("--n", "N", "Columns of the result (default 4096)",                   \
                             &settings.size.columns),                                              \
        {"--dtype", "T", "The float type (default bf16)", .dtype = &settings.dtype,                \
         .dtypes = DEV_FLOAT_TYPES},                                                               \
        CTL_ITERS_OPTION(&settings.iters), CTL_SEED_OPTION(&settings.seed), CTL_RECORD_OPTIONS

static const char details[] =
    "The op takes turns among copies of its input, so that it reads memory, not a\n"
    "cache. GB/s counts the input's bytes. The result is checked on this host.\n";

#define COLUMNS(rate)                                                                              \
    {"in", "in", CTL_CELL_TEXT}, {"out", "out", CTL_CELL_TEXT},                                    \
        {"device_us", "device", CTL_CELL_DURATION}, {"wall_us", "client", CTL_CELL_DURATION},      \
        {rate, "GB/s", CTL_CELL_FIGURE}, {"verified", "check", CTL_CELL_CHECK},                    \
        {"kernel", "kernel", CTL_CELL_TEXT}, CTL_NOTE_COLUMNS

static const ctl_column_t columns[] = {COLUMNS("read_gb_s"), {0}};
static const ctl_figure_t figures[] = {{"read_gb_s", "GB/s read", false}, {0}};
static const ctl_sheet_t sheet = {columns, .figures = figures};

static const ctl_column_t op_columns[] = {COLUMNS("gb_s"), {0}};
static const ctl_figure_t op_figures[] = {{"gb_s", "GB/s", false}, {0}};
static const ctl_sheet_t op_sheet = {op_columns, .figures = op_figures};

/* ---- Measuring ---- */

static dev_status_t measure_job(ctl_context_t *context, ctl_job_t *job, const char *how,
                                dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(job->op.code);
    const dev_op_t *op = &job->op;
    ctl_plan_t plan = {.label = def->name, .iters = settings.iters, .seconds = 1};
    for (int i = 0; i + 1 < (int)dev_op_inputs_end(def); i++) {
        if (dev_layout_bytes(&op->in[i].layout) > plan.streamed_bytes && !op->in[i].strided) {
            plan.streamed_input = i;
            plan.streamed_bytes = dev_layout_bytes(&op->in[i].layout);
        }
    }
    ctl_measurement_t measured;
    ctl_report_device(&context->report);
    DEV_TRY(ctl_measure(job, &plan, &measured, err));
    dev_cost_t cost = dev_op_cost(op);
    dev_text_t in = op->in[0].layout.dtype ? dev_layout_text(&op->in[0].layout) : (dev_text_t){"-"};
    dev_text_t out = dev_layout_text(&op->out.layout);
    json_t *result = json_pack(
        "{ss ss sI sI ss ss sf sf sf}", "case", ctl_text("%s -> %s%s", in.text, out.text, how).text,
        "op", def->name, "m", (json_int_t)settings.size.rows, "n",
        (json_int_t)settings.size.columns, "in", in.text, "out", out.text, "read_gb_s",
        ctl_giga_rate((double)dev_layout_bytes(&op->in[0].layout), measured.wall_us), "gb_s",
        ctl_giga_rate(cost.bytes, measured.wall_us), "gflops",
        ctl_giga_rate(2 * cost.multiply_adds, measured.wall_us));
    DEV_TRY(ctl_report_add(&context->report, context->command->sheet->columns,
                           ctl_measurement_describe(&measured, job, result), err));
    if (!measured.verdict.passed)
        return dev_fail(err, CTL_ERR_WRONG, "wrong result from %s: %s", measured.kernel,
                        measured.verdict.text.text);
    return DEV_OK;
}

/* `how` ends the name of the case, after its first input and its output. */
static dev_status_t measure_op(ctl_context_t *context, const dev_op_t *variant, const char *how,
                               dev_error_t *err)
{
    ctl_job_t job;
    ctl_progress("preparing the data");
    dev_status_t status =
        ctl_job_open(&job, &context->target, variant, settings.size, (uint64_t)settings.seed, err);
    if (status == DEV_OK)
        status = measure_job(context, &job, how, err);
    ctl_job_close(&job);
    return status;
}

/* ---- Any op ---- */

static dev_status_t parse_param(const dev_param_info_t *info, const char *value,
                                dev_param_t *out_param, dev_error_t *err)
{
    char *end;
    int choice = 0;
    if (info->kind == DEV_PARAM_REAL) {
        out_param->real = strtod(value, &end);
        return *value && !*end ? DEV_OK
                               : dev_fail(err, DEV_ERR_INVALID, "%s is %s, but must be a number",
                                          info->name, ctl_text_quoted(value).text);
    }
    if (info->kind != DEV_PARAM_CHOICE)
        return dev_parse_integer(info->name, value, info->kind == DEV_PARAM_FLAG ? 0 : INT64_MIN,
                                 info->kind == DEV_PARAM_FLAG ? 1 : INT64_MAX, &out_param->integer,
                                 err);
    DEV_TRY(ctl_option_set(&(ctl_option_t){info->name, .choice = &choice, .choices = info->choices},
                           value, err));
    out_param->integer = choice;
    return DEV_OK;
}

/* Applies NAME=VALUE to `op`, and narrows `variants` to those that agree. */
static dev_status_t assign(const char *text, dev_op_t *op, dev_variants_t *variants,
                           dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    const char *names[DEV_MAX_OPERANDS + DEV_MAX_OP_PARAMS], *value = strchr(text, '=');
    size_t length = strcspn(text, "="), count = def->operand_count + def->param_count;
    for (unsigned i = 0; i < count; i++) {
        unsigned param = i - def->operand_count;
        names[i] = i < def->operand_count ? def->operands[i].name : def->params[param].name;
        if (!value || strncasecmp(names[i], text, length) != 0 || names[i][length])
            continue;
        if (i < def->operand_count) {
            dev_dtype_t *dtype = &op->operands[i].layout.dtype;
            ctl_option_t option = {names[i], .dtype = dtype, .dtypes = def->operands[i].dtypes};
            DEV_TRY(ctl_option_set(&option, value + 1, err));
            variants->dtypes[i] = DEV_TYPE(*dtype);
            return DEV_OK;
        }
        DEV_TRY(parse_param(&def->params[param], value + 1, &op->params[param], err));
        if (def->params[param].kind >= DEV_PARAM_FLAG)
            variants->params[param] = UINT64_C(1) << op->params[param].integer;
        return DEV_OK;
    }
    return dev_fail(err, DEV_ERR_INVALID,
                    "--set is %s, but must be NAME=VALUE, where for %s NAME is %s",
                    ctl_text_quoted(text).text, def->name, ctl_text_list(names, count).text);
}

/* Variants go by families. This is the type of one that an operand was given, or else another was.
 */
static dev_dtype_t member_of(dev_dtype_t family, const dev_op_t *given, unsigned operand)
{
    if (DEV_FAMILY(given->operands[operand].layout.dtype) == family)
        return given->operands[operand].layout.dtype;
    FOR_EACH_OPERAND (i, given)
        if (DEV_FAMILY(given->operands[i].layout.dtype) == family)
            return given->operands[i].layout.dtype;
    return family;
}

/* Completes `op` as the first of the variants that have the most operands of --dtype. If there are
 * none, it stays for the job to say what is wrong with it. */
static void choose_variant(const dev_variants_t *variants, dev_op_t *op)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    const dev_op_t given = *op;
    int best = -1;
    for (dev_op_t variant = {0}; dev_variants_next(variants, &variant);) {
        int score = 0;
        FOR_EACH_OPERAND (i, &variant)
            score += variant.operands[i].layout.dtype == settings.dtype;
        if (score <= best)
            continue;
        best = score;
        FOR_EACH_OPERAND (i, &variant)
            op->operands[i].layout.dtype = member_of(variant.operands[i].layout.dtype, &given, i);
        for (unsigned i = 0; i < def->param_count; i++)
            if (def->params[i].kind >= DEV_PARAM_FLAG)
                op->params[i] = variant.params[i];
    }
}

static dev_status_t run_op(ctl_context_t *context, dev_error_t *err)
{
    const dev_op_def_t *def;
    if (context->word_count != 1)
        return dev_fail(err, DEV_ERR_INVALID, "bench op takes one NAME: %s",
                        dev_op_set_names(DEV_ALL_OPS, ", ").text);
    if (ctl_call(dev_op_find(context->words[0], &def), err) != DEV_OK)
        return err->status = DEV_ERR_INVALID;
    dev_op_t op = {.code = def->code};
    dev_variants_t variants = {.code = def->code};
    for (unsigned i = 0; i < def->operand_count; i++) {
        const dev_operand_info_t *info = &def->operands[i];
        variants.dtypes[i] = info->optional; /* absent */
        if (!info->optional)
            op.operands[i].layout.dtype = info->dtypes & DEV_TYPE(settings.dtype)
                                              ? settings.dtype
                                              : (dev_dtype_t)__builtin_ctzll(info->dtypes);
    }
    dev_text_t how =
        ctl_text(", %s, k %lld, batch %lld%s", def->name, (long long)settings.size.depth,
                 (long long)settings.size.batch, settings.size.strided ? ", strided" : "");
    for (const char *const *text = settings.assignments.texts; *text; text++) {
        DEV_TRY(assign(*text, &op, &variants, err));
        how = ctl_text("%s, %s", how.text, *text);
    }
    choose_variant(&variants, &op);
    return measure_op(context, &op, how.text, err);
}

static const ctl_option_t op_options[] = {
    CTL_DIMENSION_OPTION("--k", "K", "Terms or candidates for each element (default 4)",
                         &settings.size.depth),
    CTL_DIMENSION_OPTION("--batch", "B", "A leading dimension, or the groups (default none)",
                         &settings.size.batch),
    {"--set", "NAME=VALUE", "An operand's type, or a parameter; repeat it for more",
     .texts = &settings.assignments},
    {"--strided", NULL, "Give strides to each operand that takes them",
     .flag = &settings.size.strided},
    SHARED_OPTIONS,
    {0},
};

const ctl_command_t ctl_bench_op_command = {
    .name = "bench op",
    .arguments = "NAME",
    .summary = "Time and check any op",
    .details = "It runs an example of the op, and takes turns among copies of its largest input.\n"
               "GB/s counts the bytes read and written. The result is checked on this host.\n"
               "\"devctl ops\" lists the names.\n",
    .examples = "devctl --local bench op cast --set in=f32\n"
                "devctl bench op activate --set function=gelu --set gate=split\n"
                "devctl bench op matmul --m 64 --k 4096 --set b=mxfp4 --set bias=f32\n",
    .options = op_options,
    .sheet = &op_sheet,
    .run = run_op,
};

/* ---- The short forms ---- */

static dev_op_t variant_of(dev_opcode_t code, dev_dtype_t in, dev_dtype_t out)
{
    return (dev_op_t){code, .out.layout.dtype = out, .in[0].layout.dtype = in};
}

static dev_status_t run_quantize(ctl_context_t *context, dev_error_t *err)
{
    dev_op_t op = variant_of(DEV_OP_QUANTIZE, settings.dtype, settings.quantized);
    op.params[0].integer = settings.rounding;
    op.params[1].integer = settings.per_tensor;
    dev_text_t how =
        ctl_text(", %s", settings.per_tensor ? "per tensor" : roundings[settings.rounding]);
    return measure_op(context, &op, how.text, err);
}

static const ctl_option_t quantize_options[] = {
    {"--to", "T", "The quantised type (default mxfp4)", .dtype = &settings.quantized,
     .dtypes = CTL_QUANTIZE_TYPES},
    {"--rounding", "RULE", "Of the scales (default floor)", .choice = &settings.rounding,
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
    dev_op_t op = variant_of(DEV_OP_DEQUANTIZE, settings.quantized, settings.dtype);
    return measure_op(context, &op, "", err);
}

static const ctl_option_t dequantize_options[] = {
    {"--from", "T", "The quantised type (default mxfp4)", .dtype = &settings.quantized,
     .dtypes = DEV_QUANTIZED_TYPES},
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
    dev_op_t op = variant_of(DEV_OP_ACTIVATE, settings.dtype, settings.dtype);
    bool always_gated = settings.function == DEV_SWIGLU_CLAMPED;
    int gate =
        settings.gate == DEV_GATE_NONE && always_gated ? DEV_GATE_INTERLEAVED : settings.gate;
    op.params[0].integer = settings.function;
    op.params[1].integer = gate;
    dev_text_t how = ctl_text(", %s, gate %s", functions[settings.function], gates[gate]);
    return measure_op(context, &op, how.text, err);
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
    dev_op_t op = variant_of(DEV_OP_GATHER_ROWS, settings.dtype, settings.dtype);
    op.in[DEV_IN_INDICES].layout.dtype = DEV_INT64;
    settings.size.depth = settings.size.rows;
    return measure_op(context, &op, "", err);
}

const ctl_command_t ctl_bench_gather_command = {
    .name = "bench gather",
    .summary = "Time and check a gather of rows",
    .details = details,
    .examples = "devctl bench gather --m 2048 --n 2880\n",
    .options = (const ctl_option_t[]){SHARED_OPTIONS, {0}},
    .sheet = &sheet,
    .run = run_gather,
};

static dev_status_t run_sum(ctl_context_t *context, dev_error_t *err)
{
    dev_op_t op = variant_of(DEV_OP_SUM_ROWS, settings.dtype, settings.dtype);
    op.in[DEV_IN_INDICES].layout.dtype = DEV_INT64;
    op.in[DEV_IN_WEIGHTS].layout.dtype = DEV_F32;
    settings.size.batch = settings.size.depth; /* so that no row is read twice */
    return measure_op(context, &op, "", err);
}

static const ctl_option_t sum_options[] = {
    CTL_DIMENSION_OPTION("--terms", "J", "Rows in each sum (default 4)", &settings.size.depth),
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
