#include "client/devctl/commands/recipe/problem.h"

#include <pthread.h>

#include "client/devctl/cli/output/progress.h"
#include "kernels/cpu/limits.h"
#include "kernels/reference/reference.h"

#define SLICE_ROWS  32
#define MAX_THREADS 64

/* C is cut into slices of rows, and a share is every `step`th of them, from the `first`. */
typedef struct {
    const ctl_problem_t *problem;
    int64_t first, step;
    int64_t slices_seen;
    pthread_t thread;
    dev_error_t err;
    bool on_thread;
} share_t;

/* The share's slices among rows `first` to `end` of a part, which use its matrix `matrix` of B. */
static dev_status_t compute_rows(share_t *share, const ctl_part_t *part, int64_t matrix,
                                 int64_t first, int64_t end)
{
    int64_t n = share->problem->shape.n, all_rows = dev_layout_rows(&share->problem->out.layout);
    for (int64_t row = first; row < end; row += SLICE_ROWS) {
        if (share->slices_seen++ % share->step != share->first)
            continue;
        if (!share->on_thread)
            ctl_progress("computing the expected result: %d%%",
                         (int)((part->first_row + row) * 100 / all_rows));
        int64_t count = DEV_MIN(SLICE_ROWS, end - row);
        dev_op_t slice = {
            .code = DEV_OP_MATMUL,
            .out = dev_operand_rows(&part->op.out, row, count),
            .in[DEV_IN_A] = dev_operand_rows(&part->op.in[DEV_IN_A], row, count),
            .in[DEV_IN_B] = dev_operand_rows(&part->op.in[DEV_IN_B], matrix * n, n),
            .params = {part->op.params[0], part->op.params[1]},
        };
        DEV_TRY(dev_op_check(&slice, &share->err));
        DEV_TRY(dev_reference_run(&slice, &share->err));
    }
    return DEV_OK;
}

static void *compute_share(void *argument)
{
    share_t *share = argument;
    const ctl_problem_t *problem = share->problem;
    for (size_t i = 0; i < problem->part_count; i++) {
        const ctl_part_t *part = &problem->parts[i];
        bool grouped = part->op.args.matmul.grouped;
        const int64_t *sizes = grouped ? problem->sizes.data : &problem->shape.m;
        for (int64_t g = 0, row = 0; g < (grouped ? problem->shape.groups : 1); row += sizes[g++])
            if (compute_rows(share, part, g, row, row + sizes[g]) != DEV_OK)
                return NULL;
    }
    return NULL;
}

dev_status_t ctl_expected_compute(const ctl_problem_t *problem, dev_error_t *err)
{
    int count = (int)dev_host_threads();
    count = DEV_MIN(count, MAX_THREADS);
    share_t shares[MAX_THREADS];
    for (int i = 0; i < count; i++) {
        share_t *share = &shares[i];
        *share = (share_t){.problem = problem, .first = i, .step = count, .on_thread = i > 0};
        if (share->on_thread && pthread_create(&share->thread, NULL, compute_share, share) != 0)
            share->on_thread = false;
    }
    dev_status_t status = DEV_OK;
    for (share_t *share = shares; share < shares + count; share++) {
        if (share->on_thread)
            pthread_join(share->thread, NULL);
        else
            compute_share(share);
        if (share->err.status != DEV_OK)
            status = dev_error_pass(err, &share->err);
    }
    return status;
}
