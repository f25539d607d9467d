/* devctl recipe */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/cli/file.h"
#include "client/devctl/commands/recipe/problem.h"
#include "client/devctl/job/job.h"
#include "client/devctl/job/room.h"
#include "client/devctl/job/samples.h"

/* ---- On the device ---- */

typedef struct {
    dev_timing_t timing; /* of all the parts together; the median of `runs` */
    int runs;
    dev_verdict_t verdict; /* of the worst part */
} solution_t;

/* A first run also pays for cold caches and new pages, so a short one is repeated. */
#define MAX_RUNS  5
#define REPEAT_US 250e3

static dev_status_t send_part(dev_session_t *session, const ctl_part_t *part, dev_tensor_t out,
                              ctl_tensors_t *tensors, dev_error_t *err)
{
    for (int i = 0; i < DEV_MAX_INPUTS; i++) {
        const dev_operand_t *input = &part->op.in[i];
        if (!input->layout.dtype)
            continue;
        CTL_TRY(dev_tensor_create(session, &input->layout, &tensors->in[i]), err);
        DEV_TRY(ctl_remote_write(session, tensors->in[i], input, err));
    }
    int64_t rows = dev_layout_rows(&part->op.out.layout);
    return ctl_call(dev_tensor_view_rows(session, out, part->first_row, rows, &tensors->out), err);
}

static dev_status_t run_parts(const ctl_problem_t *problem, dev_session_t *session,
                              const ctl_tensors_t *tensors, dev_timing_t *out_timing,
                              dev_error_t *err)
{
    dev_timer_t timer;
    CTL_TRY(dev_timer_start(session, &timer), err);
    for (size_t i = 0; i < problem->part_count; i++)
        DEV_TRY(ctl_remote_queue(session, &problem->parts[i].op, &tensors[i], err));
    CTL_TRY(dev_timer_stop(session, timer), err);
    CTL_TRY(dev_session_wait(session), err);
    out_timing->size = sizeof *out_timing;
    return ctl_call(dev_timer_finish(session, &timer, out_timing), err);
}

static dev_status_t compute(ctl_problem_t *problem, dev_session_t *session, ctl_tensors_t *tensors,
                            solution_t *solution, dev_error_t *err)
{
    dev_tensor_t out;
    ctl_progress("sending the inputs");
    CTL_TRY(dev_tensor_create(session, &problem->out.layout, &out), err);
    for (size_t i = 0; i < problem->part_count; i++)
        DEV_TRY(send_part(session, &problem->parts[i], out, &tensors[i], err));

    ctl_progress("multiplying");
    double samples[MAX_RUNS], total_us = 0;
    do {
        DEV_TRY(run_parts(problem, session, tensors, &solution->timing, err));
        total_us += samples[solution->runs++] = solution->timing.device_us;
    } while (solution->runs < MAX_RUNS && total_us < REPEAT_US);
    solution->timing.device_us = ctl_samples_spread(samples, (size_t)solution->runs).median;
    return ctl_remote_read(session, out, &problem->out, err);
}

static dev_status_t verify_parts(const ctl_problem_t *problem, dev_verdict_t *worst,
                                 dev_error_t *err)
{
    ctl_progress("checking the result");
    *worst = (dev_verdict_t){.passed = true};
    for (size_t i = 0; i < problem->part_count && worst->passed; i++) {
        const ctl_part_t *part = &problem->parts[i];
        dev_verdict_t verdict;
        DEV_TRY(dev_verify_quickly(&part->op, i, &verdict, err));
        if (ctl_case_splits_k(&problem->shape))
            verdict.text = ctl_text("in group %" PRId64 ", %s", part->first_row / problem->shape.m,
                                    verdict.text.text);
        if (!verdict.passed || verdict.worst > worst->worst)
            *worst = verdict;
    }
    return DEV_OK;
}

/* Fills problem->out. The tensors stay on the device until the session ends. */
static dev_status_t solve_problem(ctl_problem_t *problem, dev_session_t *session,
                                  solution_t *out_solution, dev_error_t *err)
{
    uint64_t verifying_bytes = 0;
    for (size_t i = 0; i < problem->part_count; i++)
        verifying_bytes = DEV_MAX(verifying_bytes, dev_verify_quickly_bytes(&problem->parts[i].op));
    DEV_TRY(ctl_room_check(session, ctl_problem_bytes(problem), verifying_bytes, err));
    ctl_tensors_t *tensors = calloc(problem->part_count + 1, sizeof *tensors);
    if (!tensors)
        return dev_fail(err, DEV_ERR_NO_MEMORY, "cannot allocate %zu groups", problem->part_count);
    *out_solution = (solution_t){0};
    dev_status_t status = compute(problem, session, tensors, out_solution, err);
    free(tensors);
    return status == DEV_OK ? verify_parts(problem, &out_solution->verdict, err) : status;
}

/* ---- The command ---- */

static struct {
    ctl_case_t shape;
    bool generate;
    const char *group_sizes;
    int64_t seed;
} settings = {.seed = CTL_UNSET};

static const ctl_option_t options[] = {
    {"--dir", "DIR", "The folder that holds input/ and output/ (default the current one)",
     .text = &settings.shape.folder},
    {"--nz", NULL, "B is stored in NZ tiles", .flag = &settings.shape.nz},
    {"--scale-nz", NULL, "B's scales are stored in tiles (quant_grouped_matmul_mxfp8)",
     .flag = &settings.shape.scale_nz},
    {"--generate", NULL, "Write seeded inputs and the expected file, and run nothing",
     .flag = &settings.generate},
    {"--group-sizes", "LIST", "For --generate, such as 3,0,5 (default uneven ones)",
     .text = &settings.group_sizes},
    {"--seed", "N", "For --generate (default 0)", .integer = &settings.seed, .most = INT64_MAX},
    {0},
};

static dev_status_t list_recipes(ctl_report_t *report, dev_error_t *err)
{
    static const ctl_column_t columns[] = {
        {"recipe", "recipe", CTL_CELL_TEXT},
        {"arguments", "arguments", CTL_CELL_TEXT},
        {"nz_support", "NZ", CTL_CELL_TEXT},
        {0},
    };
    for (const ctl_recipe_t *recipe = ctl_recipes; recipe->name; recipe++) {
        const char *nz = ctl_recipe_is_mixed(recipe) ? "always"
                         : recipe->nz_width          ? "optional"
                                                     : "never";
        json_t *row = json_pack(
            "{ss ss ss ss ss ss}", "recipe", recipe->name, "arguments",
            ctl_recipe_arguments(recipe), "nz_support", nz, "dtype", dev_dtype_name(recipe->a),
            "weight_dtype", dev_dtype_name(recipe->b), "out_dtype", dev_dtype_name(recipe->out));
        DEV_TRY(ctl_report_add(report, columns, row, err));
    }
    return DEV_OK;
}

/* Says what the case is, and returns the same as JSON. */
static json_t *describe(ctl_report_t *report, const ctl_problem_t *problem)
{
    const ctl_case_t *shape = &problem->shape;
    dev_text_t groups = ctl_text(", %s along %s", ctl_text_count(shape->groups, "group").text,
                                 shape->trans_a ? "K" : "M");
    const char *scaling = ctl_scaling_name(shape->scaling);
    ctl_report_say(report,
                   "%s: M=%" PRId64 " K=%" PRId64 " N=%" PRId64 " transA=%d transB=%d%s%s%s%s",
                   shape->recipe->name, shape->m, shape->k, shape->n, shape->trans_a,
                   shape->trans_b, shape->groups ? groups.text : "", shape->nz ? ", NZ" : "",
                   shape->scale_nz ? ", tiled scales" : "",
                   scaling ? ctl_text(", scales per %s", scaling).text : "");
    return json_pack("{ss sI sI sI sI sb sb sb sb ss?}", "recipe", shape->recipe->name, "groups",
                     (json_int_t)shape->groups, "m", (json_int_t)shape->m, "k",
                     (json_int_t)shape->k, "n", (json_int_t)shape->n, "trans_a", shape->trans_a,
                     "trans_b", shape->trans_b, "nz", shape->nz, "scale_nz", shape->scale_nz,
                     "scaling", scaling);
}

static dev_status_t generate(ctl_report_t *report, ctl_problem_t *problem, dev_error_t *err)
{
    const ctl_case_t *shape = &settings.shape;
    int64_t seed = settings.seed == CTL_UNSET ? 0 : settings.seed;
    if (settings.group_sizes && !shape->groups)
        return dev_fail(err, DEV_ERR_INVALID, "%s has no groups, so it takes no --group-sizes",
                        shape->recipe->name);
    DEV_TRY(ctl_problem_generate(problem, shape, settings.group_sizes, (uint64_t)seed, err));
    dev_file_path_t expected = dev_file_path_join(shape->folder, shape->recipe->expected_file);
    json_t *result = describe(report, problem);
    ctl_report_say(report, "inputs    %s, from seed %" PRId64,
                   dev_file_path_join(shape->folder, "input/").text, seed);
    ctl_report_say(report, "expected  %s", expected.text);
    ctl_report_say(report, "To run it, leave out --generate and its options.");
    json_t *files = json_pack("{sI so}", "seed", (json_int_t)seed, "expected_file",
                              ctl_json_text(expected.text));
    return ctl_report_add(report, NULL, ctl_json_merge(result, files), err);
}

/* Leaves `expected` zeroed if the case has no such file. */
static dev_status_t read_expected(const ctl_problem_t *problem, dev_operand_t *expected,
                                  dev_error_t *err)
{
    const dev_layout_t *layout = &problem->out.layout;
    dev_file_path_t path =
        dev_file_path_join(problem->shape.folder, problem->shape.recipe->expected_file);
    struct stat link;
    if (lstat(path.text, &link) != 0 && (errno == ENOENT || errno == ENOTDIR))
        return DEV_OK;
    DEV_TRY(dev_operand_alloc(layout, expected, err));
    if (ctl_file_read(path.text, expected->data, dev_layout_bytes(layout), err) != DEV_OK)
        return dev_error_append(err, " for C as %s; remove it to run without comparing",
                                dev_layout_text(layout).text);
    return DEV_OK;
}

static json_t *report_solution(ctl_context_t *context, const ctl_problem_t *problem,
                               const solution_t *solution, const char *path, bool verified)
{
    const ctl_case_t *shape = &problem->shape;
    const dev_timing_t *timing = &solution->timing;
    const char *device = dev_session_device(context->target.session)->name;
    double others = (double)shape->n * (double)(ctl_case_splits_k(shape) ? shape->m : shape->k);
    double gflops = ctl_giga_rate(2 * (double)problem->covered * others, timing->device_us);
    ctl_report_t *report = &context->report;
    ctl_report_say(report, "kernel    %s on %s", *timing->kernel ? timing->kernel : "none", device);
    ctl_report_say(report, "time      %s, %s GFLOP/s", ctl_text_duration(timing->device_us).text,
                   ctl_text_figure(gflops).text);
    ctl_report_say(report, "result    %s", path);
    ctl_report_say(report, "check     %s",
                   verified                   ? "ok: within the error bound"
                   : solution->verdict.passed ? "WRONG: it differs from the expected file"
                                              : "WRONG");
    return json_pack("{so so sf sf si so sb}", "device", ctl_json_text(device), "kernel",
                     ctl_json_text(timing->kernel), "device_us", timing->device_us, "gflops",
                     gflops, "iters", solution->runs, "result_file", ctl_json_text(path),
                     "verified", verified);
}

static json_t *report_rule(ctl_report_t *report, const ctl_problem_t *problem,
                           const dev_operand_t *expected, bool verified)
{
    if (!expected->data)
        return json_pack("{sn}", "recipe_rule");
    ctl_ruling_t ruling =
        ctl_rule_apply(&problem->out, expected, ctl_problem_compared_rows(problem));
    ctl_report_say(report, "rule      %s by the recipe's own rule",
                   ruling.passed ? "passes" : "fails");
    ctl_report_say(report, "          %s", ruling.text.text);
    if (!ruling.passed && verified)
        ctl_report_say(report, "          Rounding explains every difference.");
    return json_pack("{sb}", "recipe_rule", ruling.passed);
}

static dev_status_t solve(ctl_context_t *context, ctl_problem_t *problem, dev_operand_t *expected,
                          dev_error_t *err)
{
    const ctl_case_t *shape = &settings.shape;
    if (settings.group_sizes || settings.seed != CTL_UNSET)
        return dev_fail(err, DEV_ERR_INVALID, "%s goes with --generate; a run reads its files",
                        settings.group_sizes ? "--group-sizes" : "--seed");
    dev_file_path_t path = dev_file_path_join(shape->folder, shape->recipe->result_file);
    DEV_TRY(ctl_file_remove(path.text, err));
    DEV_TRY(ctl_problem_read(problem, shape, err));
    DEV_TRY(read_expected(problem, expected, err));

    solution_t solution;
    DEV_TRY(ctl_target_session(&context->target, err));
    DEV_TRY(solve_problem(problem, context->target.session, &solution, err));
    DEV_TRY(
        ctl_file_write(path.text, problem->out.data, dev_layout_bytes(&problem->out.layout), err));

    dev_error_t wrong = {0};
    if (!solution.verdict.passed)
        dev_error_set(&wrong, CTL_ERR_WRONG, "wrong result: %s", solution.verdict.text.text);
    else if (expected->data)
        ctl_compare_expected(problem, expected, &wrong);
    bool verified = wrong.status == DEV_OK;

    ctl_report_t *report = &context->report;
    json_t *result = describe(report, problem);
    result =
        ctl_json_merge(result, report_solution(context, problem, &solution, path.text, verified));
    result = ctl_json_merge(result, report_rule(report, problem, expected, verified));
    DEV_TRY(ctl_report_add(report, NULL, result, err));
    return dev_error_pass(err, &wrong);
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    if (context->word_count == 0 && settings.generate)
        return dev_fail(err, DEV_ERR_INVALID, "--generate needs a recipe's name and its arguments");
    if (context->word_count == 0)
        return list_recipes(&context->report, err);
    DEV_TRY(ctl_case_parse(&settings.shape, context->words, context->word_count, err));
    ctl_factors_settle(&settings.shape, settings.generate);
    ctl_problem_t problem = {0};
    dev_operand_t expected = {0};
    dev_status_t status = settings.generate ? generate(&context->report, &problem, err)
                                            : solve(context, &problem, &expected, err);
    dev_operand_free(&expected);
    ctl_problem_free(&problem);
    return status;
}

const ctl_command_t ctl_recipe_command = {
    .name = "recipe",
    .arguments = "NAME [GROUP_NUM] M K N [TRANS_A TRANS_B]",
    .summary = "Run an Ascend matmul recipe on its own files",
    .details = "It reads DIR/input/*.bin and writes DIR/output/npu_out.bin (output_npu.bin for\n"
               "weight_quant_grouped_matmul_mxfp8fp4), as the recipe's program does. Mind the\n"
               "order M K N. TRANS_A and TRANS_B default to 0 and 1. A result outside the error\n"
               "bound exits 1, and so does one that differs from the expected file by more than\n"
               "rounding explains. With no NAME, it lists the recipes. A HiFloat8 one has scales\n"
               "per tensor as NAME_tt, per column as NAME_tc, and otherwise as its files do.\n",
    .examples = "devctl recipe quant_matmul_mxfp4 256 1024 512 --generate\n"
                "devctl recipe quant_matmul_mxfp4 256 1024 512 --local\n"
                "devctl recipe matmul_a16w16 100 200 300 true false --dir case1 -e node7\n"
                "devctl recipe quant_grouped_matmul_mxfp8 2 8 64 9 --generate --group-sizes 3,5\n",
    .options = options,
    .run = run,
};
