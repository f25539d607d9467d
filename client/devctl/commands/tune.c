/* devctl tune */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/job/matmul_spec.h"
#include "proto/base/array.h"
#include "proto/base/units.h"

/* The kernels take turns and each keeps its best round, so that one disturbance decides nothing. */
#define ROUNDS       3
#define ROUND_S      0.1
#define MAX_SLOWDOWN 2 /* a kernel that is this many times slower than the best gets no more */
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
} candidate_t;

typedef struct {
    ctl_context_t *context;
    dev_error_t wrong; /* the first wrong result */

    /* For the shape in hand. */
    ctl_matmul_shape_t shape;
    ctl_job_t job;
    candidate_t *candidates;
    size_t count, capacity;
} tuning_t;

static dev_status_t run_once(const ctl_job_t *job, uint64_t kernel, dev_error_t *err)
{
    CTL_TRY(dev_session_use_kernel(job->session, kernel), err);
    DEV_TRY(ctl_remote_queue(job->session, &job->op, &job->tensors, err));
    return ctl_call(dev_session_wait(job->session), err);
}

/* The device says which kernels can run the op, by refusing the others. */
static dev_status_t find_candidates(tuning_t *tuning, dev_error_t *err)
{
    const char *device = dev_session_device(tuning->job.session)->name;
    const dev_kernel_info_t *const *kernels;
    DEV_TRY(ctl_target_kernels(&tuning->context->target, device, &kernels, err));
    tuning->count = 0;
    for (size_t i = 0; kernels[i]; i++) {
        if (!DEV_ARRAY_RESERVE(tuning->candidates, tuning->capacity, i + 1))
            return dev_out_of_memory(err);
        dev_status_t status = run_once(&tuning->job, kernels[i]->number, err);
        if (status == DEV_OK)
            tuning->candidates[tuning->count++] = (candidate_t){kernels[i], INFINITY, false};
        else if (status != DEV_ERR_UNSUPPORTED)
            return status;
    }
    if (tuning->count == 0)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s has no kernels to choose between for %s",
                        device, ctl_matmul_shape_text(tuning->shape).text);
    return DEV_OK;
}

static dev_status_t time_candidate(tuning_t *tuning, candidate_t *candidate, dev_error_t *err)
{
    dev_text_t label =
        ctl_text("%s, %s", ctl_matmul_shape_text(tuning->shape).text, candidate->kernel->name);
    ctl_plan_t plan = {label.text, settings.iters, ROUND_S, DEV_IN_B,
                       ctl_matmul_decode_bytes(&spec, &tuning->job, tuning->shape)};
    ctl_measurement_t measured;
    CTL_TRY(dev_session_use_kernel(tuning->job.session, candidate->kernel->number), err);
    DEV_TRY(ctl_measure(&tuning->job, &plan, &measured, err));
    candidate->device_us = DEV_MIN(candidate->device_us, measured.device_us);
    candidate->wrong |= !measured.verdict.passed;
    if (candidate->wrong && tuning->wrong.status == DEV_OK)
        dev_error_set(&tuning->wrong, CTL_ERR_WRONG, "wrong result at %s: %s", label.text,
                      measured.verdict.text.text);
    return DEV_OK;
}

static int compare_candidates(const void *left, const void *right)
{
    const candidate_t *a = left, *b = right;
    if (a->wrong != b->wrong)
        return a->wrong - b->wrong;
    return (a->device_us > b->device_us) - (a->device_us < b->device_us);
}

/* Leaves the candidates in order, the best first. */
static dev_status_t time_candidates(tuning_t *tuning, dev_error_t *err)
{
    for (int round = 0; round < ROUNDS; round++) {
        double limit_us = MAX_SLOWDOWN * tuning->candidates[0].device_us;
        for (size_t i = 0; i < tuning->count; i++)
            if (tuning->candidates[i].device_us <= limit_us)
                DEV_TRY(time_candidate(tuning, &tuning->candidates[i], err));
        qsort(tuning->candidates, tuning->count, sizeof *tuning->candidates, compare_candidates);
    }
    return DEV_OK;
}

static dev_status_t report(tuning_t *tuning, json_t *more, dev_error_t *err)
{
    json_t *device = ctl_json_text(dev_session_device(tuning->job.session)->name);
    json_t *result = ctl_json_merge(ctl_matmul_describe(&spec, tuning->shape),
                                    json_pack("{so}", "device", device));
    return ctl_report_add(&tuning->context->report, columns, ctl_json_merge(result, more), err);
}

static dev_status_t find_fastest(tuning_t *tuning, dev_error_t *err)
{
    DEV_TRY(find_candidates(tuning, err));
    DEV_TRY(time_candidates(tuning, err));
    const candidate_t *best = tuning->candidates;
    if (!best->wrong && !settings.dry_run) {
        CTL_TRY(dev_session_use_kernel(tuning->job.session, best->kernel->number), err);
        CTL_TRY(dev_session_keep_kernel(tuning->job.session), err);
    }
    for (const candidate_t *candidate = best; candidate < best + tuning->count; candidate++) {
        const char *won = settings.dry_run ? "fastest" : "stored";
        json_t *more = json_pack("{so sf sb ss}", "kernel", ctl_json_text(candidate->kernel->name),
                                 "device_us", candidate->device_us, "verified", !candidate->wrong,
                                 "outcome", candidate == best && !best->wrong ? won : "");
        DEV_TRY(report(tuning, more, err));
    }
    return DEV_OK;
}

static dev_status_t forget(tuning_t *tuning, dev_error_t *err)
{
    DEV_TRY(run_once(&tuning->job, 0, err));
    CTL_TRY(dev_session_keep_kernel(tuning->job.session), err);
    return report(tuning, json_pack("{ss}", "outcome", "forgotten"), err);
}

static dev_status_t tune_shape(tuning_t *tuning, ctl_matmul_shape_t shape, bool first,
                               dev_error_t *err)
{
    DEV_TRY(ctl_report_checkpoint(&tuning->context->report, err));
    tuning->shape = shape;
    ctl_progress("%s: preparing the data", ctl_matmul_shape_text(shape).text);
    dev_status_t status =
        ctl_matmul_open(&tuning->job, &tuning->context->target, &spec, shape, 0, err);
    if (status == DEV_OK && first)
        ctl_matmul_print_title(&spec, &tuning->context->report);
    if (status == DEV_OK)
        status = settings.forget ? forget(tuning, err) : find_fastest(tuning, err);
    ctl_job_close(&tuning->job);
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
    tuning_t tuning = {.context = context};
    ctl_matmul_shape_t shapes[MAX_SHAPES];
    size_t count;
    if (settings.dry_run && settings.forget)
        return dev_fail(err, DEV_ERR_INVALID, "give --dry-run or --forget, not both");
    DEV_TRY(ctl_matmul_settle(&spec, err));
    DEV_TRY(gather_shapes(context, shapes, &count, err));
    dev_status_t status = DEV_OK;
    for (size_t i = 0; i < count && status == DEV_OK; i++)
        status = tune_shape(&tuning, shapes[i], i == 0, err);
    free(tuning.candidates);
    return status == DEV_OK ? dev_error_pass(err, &tuning.wrong) : status;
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
