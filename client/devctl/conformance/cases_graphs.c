/* The cases of graphs, and of work that the client does not wait for: reads that do not block, and
 * cancelling. */
#include <string.h>

#include "client/devctl/conformance/steps.h"

enum { ROWS = 19, COLUMNS = 64 };

static ctl_mirror_t make(ctl_test_t *test)
{
    return ctl_test_random(test, ctl_matrix(DEV_BF16, ROWS, COLUMNS));
}

/* ---- Graphs ---- */

/* y = x × weightsᵀ, through a temporary that only the graph keeps. All three are parameters. */
static void record_layer(ctl_test_t *test, const ctl_mirror_t *x, const ctl_mirror_t *weights,
                         const ctl_mirror_t *y, dev_graph_t *out_graph)
{
    dev_session_t *session = test->session;
    dev_matmul_options_t options = {.size = sizeof options, .transpose_b = true};
    dev_tensor_t parameters[] = {x->tensor, weights->tensor, y->tensor}, temporary;
    ctl_must(test, dev_tensor_create(session, &y->host.layout, &temporary));
    ctl_must(test, dev_graph_begin(session));
    ctl_must(test, dev_matmul(session, x->tensor, weights->tensor, temporary, &options));
    ctl_must(test, dev_copy(session, temporary, y->tensor));
    ctl_must(test, dev_graph_end(session, parameters, DEV_COUNT(parameters), out_graph));
    ctl_must(test, dev_tensor_free(session, &temporary));
}

static void make_layer(ctl_test_t *test, ctl_mirror_t *x, ctl_mirror_t *weights, ctl_mirror_t *y)
{
    dev_dtype_t weight_type = test->entry->op.out.layout.dtype;
    *x = make(test);
    *weights = ctl_test_random(test, ctl_matrix(weight_type, COLUMNS, COLUMNS));
    *y = make(test);
}

static void new_inputs(ctl_test_t *test)
{
    ctl_mirror_t x, weights, y;
    dev_graph_t graph;
    make_layer(test, &x, &weights, &y);
    record_layer(test, &x, &weights, &y, &graph);
    ctl_test_expect(test, &y, "the output of a graph that has not run");
    for (int run = 0; run < 3; run++) {
        ctl_mirror_t *changed = run % 2 ? &weights : &x;
        dev_operand_randomize(&changed->host, &test->random);
        ctl_test_write(test, changed->tensor, &changed->host);
        ctl_must(test, dev_graph_run(test->session, graph, NULL, 0));
        ctl_test_verify_linear(test, &x.host, &weights.host, &y);
    }
}

/* The arguments are freed, and the graph too, before the run can have finished. */
static void other_arguments(ctl_test_t *test)
{
    ctl_mirror_t x[2], weights[2], y[2];
    dev_graph_t graph;
    for (int i = 0; i < 2; i++)
        make_layer(test, &x[i], &weights[i], &y[i]);
    record_layer(test, &x[0], &weights[0], &y[0], &graph);
    dev_tensor_t arguments[] = {x[1].tensor, weights[1].tensor, y[1].tensor};
    ctl_must(test, dev_graph_run(test->session, graph, arguments, DEV_COUNT(arguments)));
    ctl_must(test, dev_graph_free(test->session, &graph));
    ctl_must(test, dev_tensor_free(test->session, &x[1].tensor));
    ctl_must(test, dev_tensor_free(test->session, &weights[1].tensor));
    make(test); /* likely to reuse what was freed */
    ctl_test_verify_linear(test, &x[1].host, &weights[1].host, &y[1]);
    ctl_test_expect(test, &y[0], "a parameter that an argument stood for");
}

static void fails_and_recovers(ctl_test_t *test)
{
    dev_session_t *session = test->session;
    dev_graph_t graph;
    ctl_mirror_t source = make(test);
    ctl_mirror_t gathered = make(test);
    ctl_mirror_t copy = make(test);
    ctl_mirror_t indices = ctl_test_zeros(test, (dev_layout_t){DEV_INT32, 1, {ROWS}});
    ctl_must(test, dev_graph_begin(session));
    ctl_must(test, dev_gather_rows(session, source.tensor, indices.tensor, gathered.tensor));
    ctl_must(test, dev_copy(session, gathered.tensor, copy.tensor));
    ctl_must(test, dev_graph_end(session, NULL, 0, &graph));
    for (int past = 1; past >= 0; past--) {
        for (int row = 0; row < ROWS; row++)
            dev_operand_set(&indices.host, 0, row, row + past);
        ctl_test_write(test, indices.tensor, &indices.host);
        ctl_must(test, dev_graph_run(session, graph, NULL, 0));
        ctl_expect_status(test, dev_tensor_read(session, copy.tensor, 0, copy.host.data, 1),
                          past ? DEV_ERR_RANGE : DEV_OK, "reading a graph's output");
    }
    copy.host = source.host;
    ctl_test_expect(test, &copy, "a run that followed a failed one");
}

/* ---- Reads that do not block ---- */

/* Every step overwrites the tensor that the read before it is still to fetch. */
static void steps_in_flight(ctl_test_t *test)
{
    enum { STEPS = 6 };
    dev_session_t *session = test->session;
    ctl_mirror_t inputs[STEPS];
    dev_operand_t found[STEPS];
    dev_read_t reads[STEPS];
    ctl_mirror_t out = make(test);
    size_t size = dev_layout_bytes(&out.host.layout);
    for (int i = 0; i < STEPS; i++) {
        inputs[i] = make(test);
        found[i] = ctl_test_host(test, out.host.layout);
        ctl_must(test, dev_copy(session, inputs[i].tensor, out.tensor));
        ctl_must(test, dev_read_start(session, out.tensor, 0, found[i].data, size, &reads[i]));
    }
    for (int i = 0; i < STEPS; i++) {
        ctl_must(test, dev_read_finish(session, &reads[i]));
        ctl_expect_bytes(test, found[i].data, inputs[i].host.data, size, "a step's result");
    }
}

/* A download may run beside the ops that only read its tensor. */
static void beside_an_op(ctl_test_t *test)
{
    ctl_mirror_t x, weights, y;
    dev_matmul_options_t options = {.size = sizeof options, .transpose_b = true};
    make_layer(test, &x, &weights, &y);
    ctl_must(test, dev_matmul(test->session, x.tensor, weights.tensor, y.tensor, &options));
    ctl_test_expect(test, &weights, "the weights of a running op");
    ctl_test_verify_linear(test, &x.host, &weights.host, &y);
}

/* ---- Cancelling ---- */

/* How far the device had come is a matter of timing. But the copies before that point are whole,
 * and all those after it are cancelled. */
static void cancel(ctl_test_t *test)
{
    bool as_graph = strcmp(test->entry->family, "graph") == 0;
    enum { COPIES = 32 };
    dev_session_t *session = test->session;
    ctl_mirror_t copies[COPIES];
    dev_graph_t graph;
    ctl_mirror_t source = make(test);
    for (int i = 0; i < COPIES; i++)
        copies[i] = ctl_test_zeros(test, source.host.layout);
    if (as_graph)
        ctl_must(test, dev_graph_begin(session));
    for (int i = 0; i < COPIES; i++)
        ctl_must(test, dev_copy(session, source.tensor, copies[i].tensor));
    if (as_graph) {
        ctl_must(test, dev_graph_end(session, NULL, 0, &graph));
        ctl_must(test, dev_graph_run(session, graph, NULL, 0));
    }
    ctl_must(test, dev_session_flush(session));
    ctl_must(test, dev_session_cancel(session));
    ctl_expect_status(test, dev_session_wait(session), DEV_OK, "a wait after a cancel");

    bool dropped = false;
    for (ctl_mirror_t *copy = copies; copy < copies + COPIES; copy++) {
        dev_status_t status = dev_tensor_read(session, copy->tensor, 0, copy->host.data, 1);
        dropped |= status == DEV_ERR_CANCELLED;
        ctl_expect_status(test, status, dropped ? DEV_ERR_CANCELLED : DEV_OK,
                          "reading a copy after a cancel");
        if (dropped)
            ctl_must(test, dev_copy(session, source.tensor, copy->tensor));
        copy->host = source.host;
        ctl_test_expect(test, copy, dropped ? "a copy made again" : "a copy");
    }
}

const ctl_script_t ctl_graph_scripts[] = {
    {"graph", "new_inputs", new_inputs, .types = DEV_TYPE(DEV_BF16) | DEV_TYPE(DEV_MXFP4)},
    {"graph", "other_arguments", other_arguments,
     .types = DEV_TYPE(DEV_BF16) | DEV_TYPE(DEV_QINT8)},
    {"graph", "fails_and_recovers", fails_and_recovers, .types = DEV_TYPE(DEV_BF16)},
    {"graph", "cancel", cancel, .types = DEV_TYPE(DEV_BF16)},
    {"queue", "reads_in_flight", steps_in_flight, .types = DEV_TYPE(DEV_BF16)},
    {"queue", "read_beside_op", beside_an_op, .types = DEV_TYPE(DEV_BF16) | DEV_TYPE(DEV_MXFP4)},
    {"queue", "cancel", cancel, .types = DEV_TYPE(DEV_BF16)},
    {0},
};
