/* The cases of order: commands are queued with no wait between them, so a back end that lets a
 * transfer or a free overtake an op gives a wrong result. */
#include "client/devctl/conformance/steps.h"

enum { ROWS = 19, COLUMNS = 64 };

/* Queues an op on tensors that are already there, and leaves it checked, ready to be verified. */
static dev_status_t queue_op(ctl_test_t *test, dev_op_t *op, const ctl_mirror_t *a,
                             const ctl_mirror_t *b, const ctl_mirror_t *out, dev_error_t *err)
{
    ctl_tensors_t tensors = {.in = {a->tensor}, .out = out->tensor};
    op->in[0] = a->host;
    op->out = out->host;
    if (b) {
        op->in[1] = b->host;
        tensors.in[1] = b->tensor;
    }
    DEV_TRY(dev_op_check(op, err));
    return ctl_remote_queue(test->session, op, &tensors, err);
}

static dev_op_t linear_op(void)
{
    return (dev_op_t){DEV_OP_MATMUL, .params = {{false}, {true}}};
}

static dev_status_t disturb_inputs(ctl_test_t *test, bool by_freeing, dev_error_t *err)
{
    ctl_mirror_t a, b, out, other;
    dev_op_t op = linear_op();
    dev_layout_t square = ctl_matrix(DEV_BF16, COLUMNS, COLUMNS);
    DEV_TRY(ctl_test_random(test, square, &a, err));
    DEV_TRY(ctl_test_random(test, square, &b, err));
    DEV_TRY(ctl_test_zeros(test, square, &out, err));
    DEV_TRY(queue_op(test, &op, &a, &b, &out, err));
    if (by_freeing)
        CTL_TRY(dev_tensor_free(test->session, &b.tensor), err);
    DEV_TRY(ctl_test_random(test, square, &other, err));
    if (!by_freeing)
        DEV_TRY(ctl_remote_write(test->session, b.tensor, &other.host, err));
    return ctl_test_verify(test, &op, out.tensor, err);
}

static dev_status_t write_after_use(ctl_test_t *test, dev_error_t *err)
{
    return disturb_inputs(test, false, err);
}

static dev_status_t free_after_use(ctl_test_t *test, dev_error_t *err)
{
    return disturb_inputs(test, true, err);
}

static dev_status_t write_after_op(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t tensor;
    DEV_TRY(ctl_test_random(test, ctl_matrix(DEV_BF16, ROWS, COLUMNS), &tensor, err));
    CTL_TRY(dev_fill(test->session, 1, tensor.tensor), err);
    DEV_TRY(ctl_remote_write(test->session, tensor.tensor, &tensor.host, err));
    return ctl_test_expect(test, &tensor, "a write that followed a fill", err);
}

/* More ops than a back end has in flight, each of which moves one row a step further. */
static dev_status_t long_chain(ctl_test_t *test, dev_error_t *err)
{
    enum { STEPS = 200 };
    ctl_mirror_t all;
    dev_tensor_t from, to;
    DEV_TRY(ctl_test_random(test, ctl_matrix(DEV_BF16, STEPS + 1, COLUMNS), &all, err));
    CTL_TRY(dev_tensor_view_rows(test->session, all.tensor, 0, 1, &from), err);
    for (int64_t row = 1; row <= STEPS; row++, from = to) {
        CTL_TRY(dev_tensor_view_rows(test->session, all.tensor, row, 1, &to), err);
        CTL_TRY(dev_copy(test->session, from, to), err);
        CTL_TRY(dev_tensor_free(test->session, &from), err);
        ctl_copy_rows(&all.host, row, &all.host, 0, 1);
    }
    return ctl_test_expect(test, &all, "a chain of copies", err);
}

/* Each step is verified on what the device made of the step before. */
static dev_status_t layer(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t x, dense, weights, hidden, y;
    dev_dtype_t weight_type = test->entry->op.out.layout.dtype;
    dev_op_t quantize = {.code = DEV_OP_QUANTIZE}, multiply = linear_op();
    dev_op_t activate = {DEV_OP_ACTIVATE, .params = {{DEV_SILU}, {DEV_GATE_SPLIT}}};
    DEV_TRY(ctl_test_random(test, ctl_matrix(DEV_BF16, ROWS, COLUMNS), &x, err));
    DEV_TRY(ctl_test_random(test, ctl_matrix(DEV_BF16, COLUMNS, COLUMNS), &dense, err));
    DEV_TRY(ctl_test_zeros(test, ctl_matrix(weight_type, COLUMNS, COLUMNS), &weights, err));
    DEV_TRY(ctl_test_zeros(test, ctl_matrix(DEV_BF16, ROWS, COLUMNS), &hidden, err));
    DEV_TRY(ctl_test_zeros(test, ctl_matrix(DEV_BF16, ROWS, COLUMNS / 2), &y, err));
    DEV_TRY(queue_op(test, &quantize, &dense, NULL, &weights, err));
    DEV_TRY(queue_op(test, &multiply, &x, &weights, &hidden, err));
    DEV_TRY(queue_op(test, &activate, &hidden, NULL, &y, err));
    DEV_TRY(ctl_test_verify(test, &quantize, weights.tensor, err));
    DEV_TRY(ctl_test_verify(test, &multiply, hidden.tensor, err));
    return ctl_test_verify(test, &activate, y.tensor, err);
}

/* No speed is asked for: only that an outer timer covers an inner one. */
static dev_status_t nested_timers(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t tensor;
    dev_timer_t timers[2];
    dev_timing_t outer = {.size = sizeof outer}, inner = outer;
    DEV_TRY(ctl_test_zeros(test, ctl_matrix(DEV_BF16, ROWS, COLUMNS), &tensor, err));
    for (int i = 0; i < 2; i++) {
        CTL_TRY(dev_timer_start(test->session, &timers[i]), err);
        CTL_TRY(dev_fill(test->session, i, tensor.tensor), err);
    }
    CTL_TRY(dev_timer_stop(test->session, timers[1]), err);
    CTL_TRY(dev_timer_stop(test->session, timers[0]), err);
    CTL_TRY(dev_session_wait(test->session), err);
    CTL_TRY(dev_timer_finish(test->session, &timers[0], &outer), err);
    CTL_TRY(dev_timer_finish(test->session, &timers[1], &inner), err);
    if (inner.device_us >= 0 && outer.device_us >= inner.device_us && *inner.kernel)
        return DEV_OK;
    return dev_fail(err, CTL_ERR_WRONG, "two fills took %g us, and the second, by \"%s\", %g us",
                    outer.device_us, inner.kernel, inner.device_us);
}

void ctl_add_queue_cases(ctl_suite_t *suite)
{
    static const ctl_script_t scripts[] = {
        {"write_after_use", write_after_use, DEV_BF16},
        {"free_after_use", free_after_use, DEV_BF16},
        {"write_after_op", write_after_op, DEV_BF16},
        {"long_chain", long_chain, DEV_BF16},
        {"nested_timers", nested_timers, DEV_BF16},
        {"layer", layer, DEV_QINT8},
        {"layer", layer, DEV_MXFP8},
        {"layer", layer, DEV_MXFP4},
    };
    ctl_suite_add_scripts(suite, "queue", scripts, DEV_COUNT(scripts));
}
