/* The cases of order: commands are queued with no wait between them, so a back end that lets a
 * transfer or a free overtake an op gives a wrong result. */
#include <string.h>

#include "client/devctl/conformance/steps.h"

enum { ROWS = 19, COLUMNS = 64 };

/* Queues an op on tensors that are already there, and leaves it checked, ready to be verified. */
static void queue_op(ctl_test_t *test, dev_op_t *op, const ctl_mirror_t *a, const ctl_mirror_t *b,
                     const ctl_mirror_t *out)
{
    ctl_tensors_t tensors = {.in = {a->tensor}, .out = out->tensor};
    op->in[0] = a->host;
    op->out = out->host;
    if (b) {
        op->in[1] = b->host;
        tensors.in[1] = b->tensor;
    }
    ctl_step(test, dev_op_check(op, &test->err));
    ctl_step(test, ctl_remote_queue(test->session, op, &tensors, &test->err));
}

static const dev_op_t linear_op = {DEV_OP_MATMUL, .params = {{false}, {true}}};

static void disturb_inputs(ctl_test_t *test)
{
    bool by_freeing = strstr(test->entry->name, "free_after_use");
    dev_op_t op = linear_op;
    dev_layout_t square = ctl_matrix(DEV_BF16, COLUMNS, COLUMNS);
    ctl_mirror_t a = ctl_test_random(test, square);
    ctl_mirror_t b = ctl_test_random(test, square);
    ctl_mirror_t out = ctl_test_zeros(test, square);
    queue_op(test, &op, &a, &b, &out);
    if (by_freeing)
        ctl_must(test, dev_tensor_free(test->session, &b.tensor));
    ctl_mirror_t other = ctl_test_random(test, square);
    if (!by_freeing)
        ctl_test_write(test, b.tensor, &other.host);
    ctl_test_verify(test, &op, out.tensor);
}

static void write_after_op(ctl_test_t *test)
{
    ctl_mirror_t tensor = ctl_test_random(test, ctl_matrix(DEV_BF16, ROWS, COLUMNS));
    ctl_must(test, dev_fill(test->session, 1, tensor.tensor));
    ctl_test_write(test, tensor.tensor, &tensor.host);
    ctl_test_expect(test, &tensor, "a write that followed a fill");
}

/* More ops than a back end has in flight, each of which moves one row a step further. */
static void long_chain(ctl_test_t *test)
{
    enum { STEPS = 200 };
    dev_tensor_t from, to;
    ctl_mirror_t all = ctl_test_random(test, ctl_matrix(DEV_BF16, STEPS + 1, COLUMNS));
    ctl_must(test, dev_tensor_view_rows(test->session, all.tensor, 0, 1, &from));
    for (int64_t row = 1; row <= STEPS; row++, from = to) {
        ctl_must(test, dev_tensor_view_rows(test->session, all.tensor, row, 1, &to));
        ctl_must(test, dev_copy(test->session, from, to));
        ctl_must(test, dev_tensor_free(test->session, &from));
        ctl_copy_rows(&all.host, row, &all.host, 0, 1);
    }
    ctl_test_expect(test, &all, "a chain of copies");
}

/* Each step is verified on what the device made of the step before. */
static void layer(ctl_test_t *test)
{
    dev_dtype_t weight_type = test->entry->op.out.layout.dtype;
    dev_op_t quantize = {.code = DEV_OP_QUANTIZE}, multiply = linear_op;
    dev_op_t activate = {DEV_OP_ACTIVATE, .params = {{DEV_SILU}, {DEV_GATE_SPLIT}}};
    ctl_mirror_t x = ctl_test_random(test, ctl_matrix(DEV_BF16, ROWS, COLUMNS));
    ctl_mirror_t dense = ctl_test_random(test, ctl_matrix(DEV_BF16, COLUMNS, COLUMNS));
    ctl_mirror_t weights = ctl_test_zeros(test, ctl_matrix(weight_type, COLUMNS, COLUMNS));
    ctl_mirror_t hidden = ctl_test_zeros(test, ctl_matrix(DEV_BF16, ROWS, COLUMNS));
    ctl_mirror_t y = ctl_test_zeros(test, ctl_matrix(DEV_BF16, ROWS, COLUMNS / 2));
    queue_op(test, &quantize, &dense, NULL, &weights);
    queue_op(test, &multiply, &x, &weights, &hidden);
    queue_op(test, &activate, &hidden, NULL, &y);
    ctl_test_verify(test, &quantize, weights.tensor);
    ctl_test_verify(test, &multiply, hidden.tensor);
    ctl_test_verify(test, &activate, y.tensor);
}

/* No speed is asked for: only that an outer timer covers an inner one. */
static void nested_timers(ctl_test_t *test)
{
    dev_timer_t timers[2];
    dev_timing_t outer = {.size = sizeof outer}, inner = outer;
    ctl_mirror_t tensor = ctl_test_zeros(test, ctl_matrix(DEV_BF16, ROWS, COLUMNS));
    for (int i = 0; i < 2; i++) {
        ctl_must(test, dev_timer_start(test->session, &timers[i]));
        ctl_must(test, dev_fill(test->session, i, tensor.tensor));
    }
    ctl_must(test, dev_timer_stop(test->session, timers[1]));
    ctl_must(test, dev_timer_stop(test->session, timers[0]));
    ctl_must(test, dev_session_wait(test->session));
    ctl_must(test, dev_timer_finish(test->session, &timers[0], &outer));
    ctl_must(test, dev_timer_finish(test->session, &timers[1], &inner));
    if (inner.device_us >= 0 && outer.device_us >= inner.device_us && *inner.kernel)
        return;
    ctl_test_fail(test, "two fills took %g us, and the second, by \"%s\", %g us", outer.device_us,
                  inner.kernel, inner.device_us);
}

const ctl_script_t ctl_queue_scripts[] = {
    {"queue", "write_after_use", disturb_inputs, .types = DEV_TYPE(DEV_BF16)},
    {"queue", "free_after_use", disturb_inputs, .types = DEV_TYPE(DEV_BF16)},
    {"queue", "write_after_op", write_after_op, .types = DEV_TYPE(DEV_BF16)},
    {"queue", "long_chain", long_chain, .types = DEV_TYPE(DEV_BF16)},
    {"queue", "nested_timers", nested_timers, .types = DEV_TYPE(DEV_BF16)},
    {"queue", "layer", layer,
     .types = DEV_TYPE(DEV_QINT8) | DEV_TYPE(DEV_MXFP8) | DEV_TYPE(DEV_MXFP4)},
    {0},
};
