/* devctl tune */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/cli/output/progress.h"
#include "client/devctl/cli/output/text.h"
#include "client/devctl/job/matmul_spec.h"
#include "proto/base/units.h"

/* The kernels take turns and each keeps its best round, so that one disturbance decides nothing. */
#define ROUNDS       3
#define ROUND_S      0.1
#define HOPELESS_GAP 2 /* a kernel that is this many times slower than the best gets no more */
#define MAX_SHAPES   256

static ctl_matmul_spec_t spec = CTL_MATMUL_DEFAULTS;
static struct {
    int64_t iters;
    bool dry_run, forget;
} settings;

static const ctl_option_t options[] = {
    CTL_MATMUL_OPTIONS(spec),
    {"--iters", "N", "Timed iterations in a round (default a tenth of a second's worth)",
     .integer = &settings.iters, .least = 1, .most = CTL_MAX_ITERS},
    {"--dry-run", NULL, "Time the kernels, but store nothing", .flag = &settings.dry_run},
    {"--forget", NULL, "Drop the stored winners of these shapes", .flag = &settings.forget},
    {0},
};

static const ctl_column_t columns[] = {
    {"m", "M", CTL_CELL_INTEGER},          {"n", "N", CTL_CELL_INTEGER},
    {"k", "K", CTL_CELL_INTEGER},          {"device_us", "device", CTL_CELL_DURATION},
    {"verified", "check", CTL_CELL_CHECK}, {"kernel", "kernel", CTL_CELL_TEXT},
    {"outcome", "", CTL_CELL_TEXT},        {0},
};

static const ctl_matmul_shape_t usual_shapes[] = {
    {1, 4096, 4096}, {16, 4096, 4096}, {1024, 1024, 1024}};

typedef struct {
    const dev_kernel_info_t *kernel;
    double device_us;
    bool wrong;
} entrant_t;

typedef struct {
    ctl_context_t *context;
    dev_error_t wrong; /* the first wrong result */

    /* For the shape in hand. */
    ctl_matmul_shape_t shape;
    ctl_job_t job;
    entrant_t *entrants;
    size_t count;
} contest_t;

static dev_status_t run_once(const ctl_job_t *job, uint64_t kernel, dev_error_t *err)
{
    CTL_TRY(dev_session_use_kernel(job->session, kernel), err);
    DEV_TRY(ctl_remote_queue(job->session, &job->op, &job->tensors, err));
    return ctl_call(dev_session_wait(job->session), err);
}

/* The device says which kernels can run the op, by refusing the others. */
static dev_status_t enrol(contest_t *contest, dev_error_t *err)
{
    const char *device = dev_session_device(contest->job.session)->name;
    const dev_kernel_info_t *const *kernels;
    dev_node_t *node;
    DEV_TRY(ctl_target_node(&contest->context->target, &node, err));
    CTL_TRY(dev_node_kernels(node, device, &kernels), err);
    size_t listed = 0;
    while (kernels[listed])
        listed++;
    if (!(contest->entrants = calloc(listed + 1, sizeof *contest->entrants)))
        return dev_out_of_memory(err);
    contest->count = 0;
    for (size_t i = 0; i < listed; i++) {
        dev_status_t status = run_once(&contest->job, kernels[i]->number, err);
        if (status == DEV_OK)
            contest->entrants[contest->count++] = (entrant_t){kernels[i], INFINITY, false};
        else if (status != DEV_ERR_UNSUPPORTED)
            return status;
    }
    if (contest->count == 0)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s has no kernels to choose between for %s",
                        device, ctl_matmul_shape_text(contest->shape).text);
    return DEV_OK;
}

static dev_status_t time_entrant(contest_t *contest, entrant_t *entrant, dev_error_t *err)
{
    dev_text_t label =
        ctl_text("%s, %s", ctl_matmul_shape_text(contest->shape).text, entrant->kernel->name);
    ctl_plan_t plan = {label.text, settings.iters, ROUND_S, DEV_IN_B,
                       ctl_matmul_decode_bytes(&spec, &contest->job, contest->shape)};
    ctl_measurement_t measured;
    CTL_TRY(dev_session_use_kernel(contest->job.session, entrant->kernel->number), err);
    DEV_TRY(ctl_measure(&contest->job, &plan, &measured, err));
    entrant->device_us = DEV_MIN(entrant->device_us, measured.device_us);
    entrant->wrong |= !measured.verdict.passed;
    if (entrant->wrong && contest->wrong.status == DEV_OK)
        dev_error_set(&contest->wrong, CTL_ERR_WRONG, "wrong result at %s: %s", label.text,
                      measured.verdict.text.text);
    return DEV_OK;
}

static int compare_entrants(const void *left, const void *right)
{
    const entrant_t *a = left, *b = right;
    if (a->wrong != b->wrong)
        return a->wrong - b->wrong;
    return (a->device_us > b->device_us) - (a->device_us < b->device_us);
}

/* Leaves the entrants in order, the best first. */
static dev_status_t race(contest_t *contest, dev_error_t *err)
{
    for (int round = 0; round < ROUNDS; round++) {
        double limit_us = HOPELESS_GAP * contest->entrants[0].device_us;
        for (size_t i = 0; i < contest->count; i++)
            if (contest->entrants[i].device_us <= limit_us)
                DEV_TRY(time_entrant(contest, &contest->entrants[i], err));
        qsort(contest->entrants, contest->count, sizeof *contest->entrants, compare_entrants);
    }
    return DEV_OK;
}

static dev_status_t report(contest_t *contest, json_t *more, dev_error_t *err)
{
    json_t *device = ctl_json_text(dev_session_device(contest->job.session)->name);
    json_t *result = ctl_json_merge(ctl_matmul_describe(&spec, contest->shape),
                                    json_pack("{so}", "device", device));
    return ctl_report_add(&contest->context->report, columns, ctl_json_merge(result, more), err);
}

static dev_status_t hold_contest(contest_t *contest, dev_error_t *err)
{
    DEV_TRY(enrol(contest, err));
    DEV_TRY(race(contest, err));
    const entrant_t *best = contest->entrants;
    if (!best->wrong && !settings.dry_run) {
        CTL_TRY(dev_session_use_kernel(contest->job.session, best->kernel->number), err);
        CTL_TRY(dev_session_keep_kernel(contest->job.session), err);
    }
    for (const entrant_t *entrant = best; entrant < best + contest->count; entrant++) {
        const char *won = settings.dry_run ? "fastest" : "stored";
        json_t *more = json_pack("{so sf sb ss}", "kernel", ctl_json_text(entrant->kernel->name),
                                 "device_us", entrant->device_us, "verified", !entrant->wrong,
                                 "outcome", entrant == best && !best->wrong ? won : "");
        DEV_TRY(report(contest, more, err));
    }
    return DEV_OK;
}

static dev_status_t forget(contest_t *contest, dev_error_t *err)
{
    DEV_TRY(run_once(&contest->job, 0, err));
    CTL_TRY(dev_session_keep_kernel(contest->job.session), err);
    return report(contest, json_pack("{ss}", "outcome", "forgotten"), err);
}

static dev_status_t tune_shape(contest_t *contest, ctl_matmul_shape_t shape, bool first,
                               dev_error_t *err)
{
    DEV_TRY(ctl_report_checkpoint(&contest->context->report, err));
    dev_op_t op = ctl_matmul_op(&spec, shape);
    contest->shape = shape;
    contest->entrants = NULL;
    ctl_progress("%s: preparing the data", ctl_matmul_shape_text(shape).text);
    dev_status_t status = ctl_job_open(&contest->job, &contest->context->target, &op, 0, err);
    if (status == DEV_OK && first)
        ctl_matmul_print_title(&spec, &contest->context->report);
    if (status == DEV_OK)
        status = settings.forget ? forget(contest, err) : hold_contest(contest, err);
    ctl_job_close(&contest->job);
    free(contest->entrants);
    return status;
}

static dev_status_t parse_shape(const char *word, ctl_matmul_shape_t *out_shape, dev_error_t *err)
{
    int64_t *sizes[] = {&out_shape->m, &out_shape->n, &out_shape->k};
    const char *rest = word;
    for (size_t i = 0; i < DEV_COUNT(sizes); i++) {
        size_t length = strcspn(rest, "xX");
        if ((rest[length] == '\0') != (i == DEV_COUNT(sizes) - 1) ||
            dev_parse_integer("", dev_text_printable(rest, length).text, 1, CTL_MAX_DIMENSION,
                              sizes[i], err) != DEV_OK)
            return dev_fail(err, DEV_ERR_INVALID,
                            "%s is no shape: write MxNxK, each from 1 to %d, such as 16x4096x4096",
                            ctl_text_quoted(word).text, CTL_MAX_DIMENSION);
        rest += length + 1;
    }
    return DEV_OK;
}

static dev_status_t gather_shapes(const ctl_context_t *context, ctl_matmul_shape_t *shapes,
                                  size_t *out_count, dev_error_t *err)
{
    size_t count = 0;
    if (context->word_count >= MAX_SHAPES)
        return dev_fail(err, DEV_ERR_INVALID, "tune takes fewer than %d shapes", MAX_SHAPES);
    if (!spec.shape.m || !spec.shape.n || !spec.shape.k)
        return dev_fail(err, DEV_ERR_INVALID, "%s is empty, so there is nothing to tune",
                        ctl_matmul_shape_text(spec.shape).text);
    if (spec.shape.m != CTL_UNSET)
        shapes[count++] = spec.shape;
    for (size_t i = 0; i < context->word_count; i++)
        DEV_TRY(parse_shape(context->words[i], &shapes[count++], err));
    if (count == 0)
        memcpy(shapes, usual_shapes, sizeof usual_shapes);
    *out_count = count ? count : DEV_COUNT(usual_shapes);
    return DEV_OK;
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    contest_t contest = {.context = context};
    ctl_matmul_shape_t shapes[MAX_SHAPES];
    size_t count;
    if (settings.dry_run && settings.forget)
        return dev_fail(err, DEV_ERR_INVALID, "give --dry-run or --forget, not both");
    DEV_TRY(ctl_matmul_settle(&spec, err));
    DEV_TRY(gather_shapes(context, shapes, &count, err));
    for (size_t i = 0; i < count; i++)
        DEV_TRY(tune_shape(&contest, shapes[i], i == 0, err));
    *err = contest.wrong;
    return err->status;
}

const ctl_command_t ctl_tune_command = {
    .name = "tune",
    .arguments = "[MxNxK]...",
    .summary = "Find and keep the fastest kernel for some matmul shapes",
    .details = "It times and checks every kernel of the device that can run each shape. The node\n"
               "stores the winner in its state directory, and from then on uses it for those\n"
               "types, that N and K, and every M that rounds up to the same power of two.\n"
               "With no shape, it tunes 1x4096x4096, 16x4096x4096 and 1024x1024x1024.\n",
    .examples = "devctl -d hip:0 tune 1x2880x2880 64x2880x2880 --weight-dtype mxfp4\n"
                "devctl tune --m 512 --n 2880 --k 2880 --groups 32 --dtype mxfp4\n"
                "devctl --local tune --dry-run\n",
    .options = options,
    .run = run,
};
