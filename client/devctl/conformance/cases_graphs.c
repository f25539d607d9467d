/* The cases of graphs, and of work that the client does not wait for: reads that do not block, and
 * cancelling. */
#include "client/devctl/conformance/steps.h"

enum { ROWS = 19, COLUMNS = 64 };

static dev_status_t make(ctl_test_t *test, ctl_mirror_t *out_mirror, dev_error_t *err)
{
    return ctl_test_random(test, ctl_matrix(DEV_BF16, ROWS, COLUMNS), out_mirror, err);
}

/* ---- Graphs ---- */

/* y = x × weightsᵀ, through a temporary that only the graph keeps. All three are parameters. */
static dev_status_t record_layer(ctl_test_t *test, const ctl_mirror_t *x,
                                 const ctl_mirror_t *weights, const ctl_mirror_t *y,
                                 dev_graph_t *out_graph, dev_error_t *err)
{
    dev_session_t *session = test->session;
    dev_matmul_options_t options = {.size = sizeof options, .transpose_b = true};
    dev_tensor_t parameters[] = {x->tensor, weights->tensor, y->tensor}, temporary;
    CTL_TRY(dev_tensor_create(session, &y->host.layout, &temporary), err);
    CTL_TRY(dev_graph_begin(session), err);
    CTL_TRY(dev_matmul(session, x->tensor, weights->tensor, temporary, &options), err);
    CTL_TRY(dev_copy(session, temporary, y->tensor), err);
    CTL_TRY(dev_graph_end(session, parameters, DEV_COUNT(parameters), out_graph), err);
    return ctl_call(dev_tensor_free(session, &temporary), err);
}

static dev_status_t make_layer(ctl_test_t *test, ctl_mirror_t *x, ctl_mirror_t *weights,
                               ctl_mirror_t *y, dev_error_t *err)
{
    dev_dtype_t weight_type = test->entry->op.out.layout.dtype;
    DEV_TRY(make(test, x, err));
    DEV_TRY(ctl_test_random(test, ctl_matrix(weight_type, COLUMNS, COLUMNS), weights, err));
    return make(test, y, err);
}

static dev_status_t new_inputs(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t x, weights, y;
    dev_graph_t graph;
    DEV_TRY(make_layer(test, &x, &weights, &y, err));
    DEV_TRY(record_layer(test, &x, &weights, &y, &graph, err));
    DEV_TRY(ctl_test_expect(test, &y, "the output of a graph that has not run", err));
    for (int run = 0; run < 3; run++) {
        ctl_mirror_t *changed = run % 2 ? &weights : &x;
        dev_operand_randomize(&changed->host, &test->random);
        DEV_TRY(ctl_remote_write(test->session, changed->tensor, &changed->host, err));
        CTL_TRY(dev_graph_run(test->session, graph, NULL, 0), err);
        DEV_TRY(ctl_test_verify_linear(test, &x.host, &weights.host, &y, err));
    }
    return DEV_OK;
}

/* The arguments are freed, and the graph too, before the run can have finished. */
static dev_status_t other_arguments(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t x[2], weights[2], y[2], reuser;
    dev_graph_t graph;
    for (int i = 0; i < 2; i++)
        DEV_TRY(make_layer(test, &x[i], &weights[i], &y[i], err));
    DEV_TRY(record_layer(test, &x[0], &weights[0], &y[0], &graph, err));
    dev_tensor_t arguments[] = {x[1].tensor, weights[1].tensor, y[1].tensor};
    CTL_TRY(dev_graph_run(test->session, graph, arguments, DEV_COUNT(arguments)), err);
    CTL_TRY(dev_graph_free(test->session, &graph), err);
    CTL_TRY(dev_tensor_free(test->session, &x[1].tensor), err);
    CTL_TRY(dev_tensor_free(test->session, &weights[1].tensor), err);
    DEV_TRY(make(test, &reuser, err));
    DEV_TRY(ctl_test_verify_linear(test, &x[1].host, &weights[1].host, &y[1], err));
    return ctl_test_expect(test, &y[0], "a parameter that an argument stood for", err);
}

static dev_status_t fails_and_recovers(ctl_test_t *test, dev_error_t *err)
{
    dev_session_t *session = test->session;
    ctl_mirror_t source, indices, gathered, copy;
    dev_graph_t graph;
    DEV_TRY(make(test, &source, err));
    DEV_TRY(make(test, &gathered, err));
    DEV_TRY(make(test, &copy, err));
    DEV_TRY(ctl_test_zeros(test, (dev_layout_t){DEV_INT32, 1, {ROWS}}, &indices, err));
    CTL_TRY(dev_graph_begin(session), err);
    CTL_TRY(dev_gather_rows(session, source.tensor, indices.tensor, gathered.tensor), err);
    CTL_TRY(dev_copy(session, gathered.tensor, copy.tensor), err);
    CTL_TRY(dev_graph_end(session, NULL, 0, &graph), err);
    for (int past = 1; past >= 0; past--) {
        for (int row = 0; row < ROWS; row++)
            dev_operand_set(&indices.host, 0, row, row + past);
        DEV_TRY(ctl_remote_write(session, indices.tensor, &indices.host, err));
        CTL_TRY(dev_graph_run(session, graph, NULL, 0), err);
        DEV_TRY(ctl_expect_status(dev_tensor_read(session, copy.tensor, 0, copy.host.data, 1),
                                  past ? DEV_ERR_RANGE : DEV_OK, "reading a graph's output", err));
    }
    copy.host = source.host;
    return ctl_test_expect(test, &copy, "a run that followed a failed one", err);
}

/* ---- Reads that do not block ---- */

/* Every step overwrites the tensor that the read before it is still to fetch. */
static dev_status_t steps_in_flight(ctl_test_t *test, dev_error_t *err)
{
    enum { STEPS = 6 };
    dev_session_t *session = test->session;
    ctl_mirror_t inputs[STEPS], out;
    dev_operand_t found[STEPS];
    dev_read_t reads[STEPS];
    DEV_TRY(make(test, &out, err));
    size_t size = dev_layout_bytes(&out.host.layout);
    for (int i = 0; i < STEPS; i++) {
        DEV_TRY(make(test, &inputs[i], err));
        DEV_TRY(ctl_test_host(test, out.host.layout, &found[i], err));
        CTL_TRY(dev_copy(session, inputs[i].tensor, out.tensor), err);
        CTL_TRY(dev_read_start(session, out.tensor, 0, found[i].data, size, &reads[i]), err);
    }
    for (int i = 0; i < STEPS; i++) {
        CTL_TRY(dev_read_finish(session, &reads[i]), err);
        DEV_TRY(ctl_expect_bytes(found[i].data, inputs[i].host.data, size, "a step's result", err));
    }
    return DEV_OK;
}

/* A download may run beside the ops that only read its tensor. */
static dev_status_t beside_an_op(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t x, weights, y;
    dev_matmul_options_t options = {.size = sizeof options, .transpose_b = true};
    DEV_TRY(make_layer(test, &x, &weights, &y, err));
    CTL_TRY(dev_matmul(test->session, x.tensor, weights.tensor, y.tensor, &options), err);
    DEV_TRY(ctl_test_expect(test, &weights, "the weights of a running op", err));
    return ctl_test_verify_linear(test, &x.host, &weights.host, &y, err);
}

/* ---- Cancelling ---- */

/* How far the device had come is a matter of timing. But the copies before that point are whole,
 * and all those after it are cancelled. */
static dev_status_t cancel(ctl_test_t *test, bool as_graph, dev_error_t *err)
{
    enum { COPIES = 32 };
    dev_session_t *session = test->session;
    ctl_mirror_t source, copies[COPIES];
    dev_graph_t graph;
    DEV_TRY(make(test, &source, err));
    for (int i = 0; i < COPIES; i++)
        DEV_TRY(ctl_test_zeros(test, source.host.layout, &copies[i], err));
    if (as_graph)
        CTL_TRY(dev_graph_begin(session), err);
    for (int i = 0; i < COPIES; i++)
        CTL_TRY(dev_copy(session, source.tensor, copies[i].tensor), err);
    if (as_graph) {
        CTL_TRY(dev_graph_end(session, NULL, 0, &graph), err);
        CTL_TRY(dev_graph_run(session, graph, NULL, 0), err);
    }
    CTL_TRY(dev_session_flush(session), err);
    CTL_TRY(dev_session_cancel(session), err);
    DEV_TRY(ctl_expect_status(dev_session_wait(session), DEV_OK, "a wait after a cancel", err));

    bool dropped = false;
    for (ctl_mirror_t *copy = copies; copy < copies + COPIES; copy++) {
        dev_status_t status = dev_tensor_read(session, copy->tensor, 0, copy->host.data, 1);
        dropped |= status == DEV_ERR_CANCELLED;
        DEV_TRY(ctl_expect_status(status, dropped ? DEV_ERR_CANCELLED : DEV_OK,
                                  "reading a copy after a cancel", err));
        if (dropped)
            CTL_TRY(dev_copy(session, source.tensor, copy->tensor), err);
        copy->host = source.host;
        DEV_TRY(ctl_test_expect(test, copy, dropped ? "a copy made again" : "a copy", err));
    }
    return DEV_OK;
}

static dev_status_t cancel_queued(ctl_test_t *test, dev_error_t *err)
{
    return cancel(test, false, err);
}

static dev_status_t cancel_graph(ctl_test_t *test, dev_error_t *err)
{
    return cancel(test, true, err);
}

void ctl_add_graph_cases(ctl_suite_t *suite)
{
    static const ctl_script_t graphs[] = {
        {"new_inputs", new_inputs, DEV_BF16},
        {"new_inputs", new_inputs, DEV_MXFP4},
        {"other_arguments", other_arguments, DEV_BF16},
        {"other_arguments", other_arguments, DEV_QINT8},
        {"fails_and_recovers", fails_and_recovers, DEV_BF16},
        {"cancel", cancel_graph, DEV_BF16},
    };
    static const ctl_script_t queues[] = {
        {"reads_in_flight", steps_in_flight, DEV_BF16},
        {"read_beside_op", beside_an_op, DEV_BF16},
        {"read_beside_op", beside_an_op, DEV_MXFP4},
        {"cancel", cancel_queued, DEV_BF16},
    };
    ctl_suite_add_scripts(suite, "graph", graphs, DEV_COUNT(graphs));
    ctl_suite_add_scripts(suite, "queue", queues, DEV_COUNT(queues));
}
