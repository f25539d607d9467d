#include "client/devctl/commands/recipe/problem.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/devctl/cli/output/progress.h"
#include "client/devctl/cli/output/text.h"
#include "client/devctl/job/remote.h"
#include "client/devctl/job/room.h"
#include "client/devctl/job/samples.h"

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
                            ctl_solution_t *solution, dev_error_t *err)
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

dev_status_t ctl_problem_solve(ctl_problem_t *problem, dev_session_t *session,
                               ctl_solution_t *out_solution, dev_error_t *err)
{
    uint64_t verifying_bytes = 0;
    for (size_t i = 0; i < problem->part_count; i++)
        verifying_bytes = DEV_MAX(verifying_bytes, dev_verify_quickly_bytes(&problem->parts[i].op));
    DEV_TRY(ctl_room_check(session, ctl_problem_bytes(problem), verifying_bytes, err));
    ctl_tensors_t *tensors = calloc(problem->part_count + 1, sizeof *tensors);
    if (!tensors)
        return dev_fail(err, DEV_ERR_NO_MEMORY, "cannot allocate %zu groups", problem->part_count);
    *out_solution = (ctl_solution_t){0};
    dev_status_t status = compute(problem, session, tensors, out_solution, err);
    free(tensors);
    return status == DEV_OK ? verify_parts(problem, &out_solution->verdict, err) : status;
}
