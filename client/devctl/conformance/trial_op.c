/* Runs a case that is one op. Besides the result, it checks that the op wrote all of its output
 * and nothing else. */
#include <string.h>

#include "client/devctl/cli/output/text.h"
#include "client/devctl/conformance/trial.h"
#include "client/devctl/conformance/values.h"

#define POISON     0xFF /* NaN as a float or as a scale, and out of range as an index */
#define GUARD_ROWS 16   /* enough to keep a view aligned for vector code */

/* An operand's tensor, and the poisoned rows around it. */
typedef struct {
    ctl_mirror_t own;
    bool guarded;
    ctl_mirror_t before, after;
} placed_t;

typedef struct {
    dev_op_t op; /* on the host */
    placed_t in[DEV_MAX_INPUTS], out;
} operands_t;

static dev_status_t poison(ctl_trial_t *trial, const ctl_mirror_t *mirror, dev_error_t *err)
{
    memset(mirror->host.data, POISON, dev_layout_bytes(&mirror->host.layout));
    return ctl_remote_write(trial->session, mirror->tensor, &mirror->host, err);
}

static dev_status_t place(ctl_trial_t *trial, dev_layout_t layout, int64_t guard, placed_t *placed,
                          dev_error_t *err)
{
    placed->guarded = guard > 0;
    if (!placed->guarded)
        return ctl_trial_zeros(trial, layout, &placed->own, err);
    ctl_mirror_t all, middle;
    int64_t rows = dev_layout_rows(&layout), columns = dev_layout_columns(&layout);
    DEV_TRY(ctl_trial_zeros(trial, ctl_matrix(layout.dtype, rows + 2 * guard, columns), &all, err));
    DEV_TRY(poison(trial, &all, err));
    DEV_TRY(ctl_trial_rows(trial, &all, 0, guard, &placed->before, err));
    DEV_TRY(ctl_trial_rows(trial, &all, guard, rows, &middle, err));
    DEV_TRY(ctl_trial_rows(trial, &all, guard + rows, guard, &placed->after, err));
    placed->own.host = middle.host;
    placed->own.host.layout = layout;
    return ctl_call(dev_tensor_view_shape(trial->session, middle.tensor, layout.rank, layout.shape,
                                          &placed->own.tensor),
                    err);
}

static dev_status_t place_all(ctl_trial_t *trial, operands_t *operands, dev_error_t *err)
{
    dev_op_t *op = &operands->op;
    ctl_setup_t setup = trial->entry->setup;
    int64_t guard = setup == CTL_SETUP_VIEWS;
    for (int i = 0; i < DEV_MAX_INPUTS; i++) {
        if (!op->in[i].layout.dtype)
            continue;
        DEV_TRY(place(trial, op->in[i].layout, guard, &operands->in[i], err));
        op->in[i] = operands->in[i].own.host;
    }
    DEV_TRY(place(trial, op->out.layout, setup == CTL_SETUP_GUARDED ? GUARD_ROWS : guard,
                  &operands->out, err));
    op->out = operands->out.own.host;
    if (setup == CTL_SETUP_IN_PLACE)
        operands->out.own.tensor = operands->in[0].own.tensor;
    return DEV_OK;
}

static dev_status_t send_input(ctl_trial_t *trial, const ctl_mirror_t *input, bool by_copy,
                               dev_error_t *err)
{
    ctl_mirror_t staged = *input;
    if (by_copy)
        DEV_TRY(ctl_trial_zeros(trial, input->host.layout, &staged, err));
    DEV_TRY(ctl_remote_write(trial->session, staged.tensor, &input->host, err));
    return by_copy ? ctl_call(dev_copy(trial->session, staged.tensor, input->tensor), err) : DEV_OK;
}

static dev_status_t queue(ctl_trial_t *trial, const operands_t *operands, dev_error_t *err)
{
    const dev_op_t *op = &operands->op;
    ctl_tensors_t tensors = {.out = operands->out.own.tensor};
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        tensors.in[i] = operands->in[i].own.tensor;
    if (!trial->entry->host_counts)
        return ctl_remote_queue(trial->session, op, &tensors, err);
    dev_matmul_options_t options = {sizeof options, false, op->args.matmul.transpose_b,
                                    tensors.in[DEV_IN_BIAS]};
    return ctl_call(dev_grouped_matmul_host(trial->session, tensors.in[DEV_IN_A],
                                            tensors.in[DEV_IN_B], op->in[DEV_IN_COUNTS].data,
                                            (size_t)op->args.matmul.batch, tensors.out, &options),
                    err);
}

/* The timer is there to learn the kernel's name. */
static dev_status_t run_and_judge(ctl_trial_t *trial, const operands_t *operands, dev_error_t *err)
{
    dev_timer_t timer;
    dev_timing_t timing = {.size = sizeof timing};
    CTL_TRY(dev_timer_start(trial->session, &timer), err);
    DEV_TRY(queue(trial, operands, err));
    CTL_TRY(dev_timer_stop(trial->session, timer), err);
    dev_status_t status = ctl_trial_judge(trial, &operands->op, operands->out.own.tensor, err);
    if ((status == DEV_OK || status == CTL_ERR_WRONG) &&
        dev_timer_finish(trial->session, &timer, &timing) == DEV_OK)
        dev_text_copy(trial->result->kernel, sizeof trial->result->kernel, timing.kernel,
                      strlen(timing.kernel));
    return status;
}

static dev_status_t run_and_expect_error(ctl_trial_t *trial, const operands_t *operands,
                                         dev_error_t *err)
{
    const ctl_test_case_t *entry = trial->entry;
    if (entry->refusal || entry->host_counts) {
        DEV_TRY(ctl_expect_status(queue(trial, operands, err),
                                  entry->refusal ? entry->refusal : DEV_ERR_RANGE, "the call",
                                  err));
        return ctl_trial_expect(trial, &operands->out.own, "a refused call changed its output",
                                err);
    }
    DEV_TRY(queue(trial, operands, err));
    return ctl_expect_status(
        ctl_remote_read(trial->session, operands->out.own.tensor, &operands->op.out, err),
        DEV_ERR_RANGE, "reading the result of a bad count or index", err);
}

static dev_status_t check_surroundings(ctl_trial_t *trial, const operands_t *operands,
                                       dev_error_t *err)
{
    const placed_t *out = &operands->out;
    if (out->guarded) {
        DEV_TRY(ctl_trial_expect(trial, &out->before, "it wrote before its output", err));
        DEV_TRY(ctl_trial_expect(trial, &out->after, "it wrote past its output", err));
    }
    for (int i = trial->entry->setup == CTL_SETUP_IN_PLACE; i < DEV_MAX_INPUTS; i++) {
        if (!operands->op.in[i].layout.dtype)
            continue;
        dev_text_t what = ctl_text("it changed its input \"%s\"",
                                   dev_op_def(operands->op.code)->operands[1 + i].name);
        DEV_TRY(ctl_trial_expect(trial, &operands->in[i].own, what.text, err));
    }
    return DEV_OK;
}

static dev_status_t run_round(ctl_trial_t *trial, const operands_t *operands, bool by_copy,
                              dev_error_t *err)
{
    const ctl_test_case_t *entry = trial->entry;
    DEV_TRY(poison(trial, &operands->out.own, err));
    ctl_values_draw(entry, &operands->op, &trial->random);
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        if (operands->op.in[i].layout.dtype)
            DEV_TRY(send_input(trial, &operands->in[i].own, by_copy, err));
    if (entry->refusal || entry->picks >= CTL_PICKS_NEGATIVE)
        DEV_TRY(run_and_expect_error(trial, operands, err));
    else
        DEV_TRY(run_and_judge(trial, operands, err));
    return check_surroundings(trial, operands, err);
}

dev_status_t ctl_trial_op(ctl_trial_t *trial, dev_error_t *err)
{
    const ctl_test_case_t *entry = trial->entry;
    operands_t operands = {.op = entry->op};
    if (!entry->refusal)
        DEV_TRY(dev_op_check(&operands.op, err));
    DEV_TRY(place_all(trial, &operands, err));
    DEV_TRY(run_round(trial, &operands, false, err));
    if (entry->setup != CTL_SETUP_REWRITTEN && entry->setup != CTL_SETUP_RECOPIED)
        return DEV_OK;
    dev_status_t status = run_round(trial, &operands, entry->setup == CTL_SETUP_RECOPIED, err);
    return status == DEV_OK ? DEV_OK : dev_error_prefix(err, "after its inputs changed: ");
}
