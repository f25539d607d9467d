/* Graphs, the limits on what a session holds, and what queueing costs the client. */
#include <string.h>

#include "tests/allocations.h"
#include "tests/api/fixture.h"

static dev_tensor_t filled(dev_session_t *session, int64_t rows, float value)
{
    dev_tensor_t tensor = make_matrix(session, DEV_F32, rows, 4);
    assert_ok(dev_fill(session, value, tensor));
    return tensor;
}

static dev_tensor_t rows_of(dev_session_t *session, dev_tensor_t tensor, int64_t first,
                            int64_t count)
{
    dev_tensor_t view;
    assert_ok(dev_tensor_view_rows(session, tensor, first, count, &view));
    return view;
}

static dev_status_t read_one(dev_session_t *session, dev_tensor_t tensor)
{
    float value;
    return dev_tensor_read(session, tensor, 0, &value, sizeof value);
}

/* The graph of y = relu(x × w), which for even matrices is 4·x·w. Its temporary is already freed.
 */
static dev_graph_t record_layer(dev_session_t *session, dev_tensor_t x, dev_tensor_t w,
                                dev_tensor_t y)
{
    dev_graph_t graph;
    assert_ok(dev_graph_begin(session));
    dev_tensor_t product = make_matrix(session, DEV_F32, 4, 4);
    assert_ok(dev_matmul(session, x, w, product, NULL));
    assert_ok(dev_activate(session, DEV_RELU, product, y, NULL));
    assert_ok(dev_tensor_free(session, &product));
    assert_ok(dev_graph_end(session, (dev_tensor_t[]){x, y}, 2, &graph));
    return graph;
}

static void a_graph_runs_when_asked_on_what_its_tensors_then_hold(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t x = filled(session, 4, 1), w = filled(session, 4, 2), y = filled(session, 4, 7);
    dev_graph_t graph = record_layer(session, x, w, y);
    assert_all(session, y, 7);
    assert_ok(dev_graph_run(session, graph, NULL, 0));
    assert_all(session, y, 8);

    dev_timer_t timer;
    dev_timing_t timing = {.size = sizeof timing};
    assert_ok(dev_fill(session, 3, w));
    assert_ok(dev_timer_start(session, &timer));
    assert_ok(dev_graph_run(session, graph, NULL, 0));
    assert_ok(dev_timer_stop(session, timer));
    assert_ok(dev_timer_finish(session, &timer, &timing));
    assert_true(timing.device_us > 0 && timing.kernel[0]);
    assert_all(session, y, 12);
}

static void arguments_take_the_parameters_places(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t x = filled(session, 4, 1), w = filled(session, 4, 0.5F), y = filled(session, 4, 0);
    dev_graph_t graph = record_layer(session, x, w, y);
    dev_tensor_t both = filled(session, 8, 3), in = rows_of(session, both, 0, 4),
                 out = rows_of(session, both, 4, 4);
    assert_ok(dev_graph_run(session, graph, (dev_tensor_t[]){in, out}, 2));
    assert_ok(
        dev_graph_run(session, graph, (dev_tensor_t[]){out, out}, 2)); /* no one op overlaps */
    assert_all(session, in, 3);
    assert_all(session, out, 12);
    assert_all(session, y, 0);
}

static void views_of_a_parameter_follow_its_argument(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t x = filled(session, 8, 0), packed = make_matrix(session, DEV_QINT8, 8, 4), scales;
    dev_graph_t graph;
    assert_ok(dev_tensor_view_scales(session, rows_of(session, packed, 2, 3), &scales));
    assert_ok(dev_graph_begin(session));
    assert_ok(dev_copy(session, rows_of(session, x, 1, 2), rows_of(session, x, 5, 2)));
    assert_ok(dev_fill(session, 9, scales));
    assert_ok(dev_graph_end(session, (dev_tensor_t[]){x, packed}, 2, &graph));

    dev_tensor_t big = filled(session, 12, 1), big_packed = make_matrix(session, DEV_QINT8, 12, 4);
    assert_ok(dev_fill(session, 2, rows_of(session, big, 4, 2)));
    dev_tensor_t arguments[] = {rows_of(session, big, 3, 8), rows_of(session, big_packed, 1, 8)};
    assert_ok(dev_graph_run(session, graph, arguments, 2));
    assert_all(session, rows_of(session, big, 6, 2), 1);
    assert_all(session, rows_of(session, big, 8, 2), 2);
    assert_all(session, rows_of(session, big, 10, 2), 1);
    float got[12], wanted[12] = {[3] = 9, 9, 9};
    assert_ok(dev_tensor_read(session, big_packed, 48, got, sizeof got));
    assert_memory_equal(got, wanted, sizeof got);
}

static void bad_parameters_end_the_recording(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t x = filled(session, 8, 1), half = rows_of(session, x, 0, 4);
    const struct {
        dev_tensor_t parameters[2];
        size_t count;
        dev_status_t status;
        const char *message;
    } cases[] = {
        {{half}, 1, DEV_ERR_INVALID, "op 1, fill: out lies partly in parameters[0]"},
        {{x, half}, 2, DEV_ERR_INVALID, "parameters[0] and parameters[1] share memory"},
        {{x}, 2, DEV_ERR_HANDLE, "parameters[1]: it is a null tensor"},
        {{x}, 2049, DEV_ERR_LIMIT, "limit of 2048"},
    };
    dev_graph_t graph = {0};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_ok(dev_graph_begin(session));
        assert_status(dev_graph_begin(session), DEV_ERR_INVALID, "being recorded");
        assert_ok(dev_fill(session, 5, x));
        assert_status(dev_graph_end(session, cases[i].parameters, cases[i].count, &graph),
                      cases[i].status, cases[i].message);
    }
    assert_status(dev_graph_end(session, NULL, 0, &graph), DEV_ERR_INVALID, "no graph is being");
    assert_ok(dev_graph_begin(session));
    assert_ok(dev_fill(session, 5, x));
    assert_ok(dev_graph_end(session, NULL, 0, NULL));
    assert_all(session, x, 1);
    assert_ok(dev_fill(session, 6, x));
    assert_all(session, x, 6);
    assert_ok(dev_session_wait(session));
}

static void bad_arguments_are_refused_at_the_call(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t x = filled(session, 4, 1), w = filled(session, 4, 1), y = filled(session, 4, 0);
    dev_graph_t graph;
    assert_ok(dev_graph_begin(session));
    assert_ok(dev_matmul(session, x, w, y, NULL));
    assert_ok(dev_graph_end(session, (dev_tensor_t[]){x, y}, 2, &graph));
    assert_status(dev_graph_run(session, graph, &x, 1), DEV_ERR_INVALID, "1 arguments came for 2");
    assert_status(dev_graph_run(session, graph, (dev_tensor_t[]){x, filled(session, 5, 0)}, 2),
                  DEV_ERR_SHAPE, "arguments[1]: it is f32[5, 4], but its parameter is f32[4, 4]");
    assert_status(dev_graph_run(session, graph, (dev_tensor_t[]){y, y}, 2), DEV_ERR_INVALID,
                  "op 1, matmul: out shares memory with a");
    assert_status(dev_graph_run(session, graph, (dev_tensor_t[]){x, w}, 2), DEV_ERR_INVALID,
                  "out shares memory with b");
    assert_ok(dev_graph_begin(session));
    assert_status(dev_graph_run(session, graph, NULL, 0), DEV_ERR_INVALID, "being recorded");
    assert_ok(dev_graph_end(session, NULL, 0, NULL));
    dev_graph_t stale = graph;
    assert_ok(dev_graph_free(session, &graph));
    assert_status(dev_graph_run(session, stale, NULL, 0), DEV_ERR_HANDLE, "has been freed");
    assert_all(session, y, 0);
}

static void a_modules_tensors_serve_as_inputs_only(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t weights[2], y = filled(session, 1, 0);
    dev_state_t *values;
    dev_module_t module;
    dev_graph_t graph;
    const dev_layout_t layout = {DEV_F32, 2, {1, 4}};
    static const float numbers[2][4] = {{1, 1, 1, 1}, {2, 2, 2, 2}};
    assert_ok(dev_state_create(&values));
    assert_ok(dev_state_add(values, "a", &layout, numbers[0]));
    assert_ok(dev_state_add(values, "b", &layout, numbers[1]));
    assert_ok(dev_module_load(session, values, NULL, &module));
    dev_state_destroy(&values);
    assert_ok(dev_module_tensor(session, module, "a", &weights[0]));
    assert_ok(dev_module_tensor(session, module, "b", &weights[1]));
    assert_ok(dev_graph_begin(session));
    assert_ok(dev_copy(session, weights[0], y));
    assert_ok(dev_graph_end(session, (dev_tensor_t[]){weights[0], y}, 2, &graph));
    assert_ok(dev_graph_run(session, graph, (dev_tensor_t[]){weights[1], y}, 2));
    assert_all(session, y, 2);
    assert_status(dev_graph_run(session, graph, (dev_tensor_t[]){y, weights[1]}, 2),
                  DEV_ERR_INVALID, "read-only");
}

static void a_graph_keeps_its_tensors_until_it_is_freed(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t x = filled(session, 4, 1), w = filled(session, 4, 2), y = filled(session, 4, 0);
    dev_graph_t graph = record_layer(session, x, w, y);
    assert_ok(dev_tensor_free(session, &x));
    assert_ok(dev_tensor_free(session, &w));
    filled(session, 4, 100); /* which takes a freed handle */
    assert_ok(dev_graph_run(session, graph, NULL, 0));
    assert_ok(dev_graph_free(session, &graph));
    assert_all(session, y, 8);
    daemon_await_memory(&shared_daemon, 128);
}

static void counts_from_the_host_are_recorded(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t a = filled(session, 4, 1), b, out = filled(session, 4, 7);
    int64_t counts[] = {1, 2};
    dev_graph_t graph;
    assert_ok(dev_tensor_view_shape(session, filled(session, 8, 2), 3, (int64_t[]){2, 4, 4}, &b));
    assert_ok(dev_graph_begin(session));
    assert_ok(dev_grouped_matmul_host(session, a, b, counts, 2, out, NULL));
    assert_ok(dev_graph_end(session, NULL, 0, &graph));
    counts[1] = 0;
    assert_ok(dev_graph_run(session, graph, NULL, 0));
    assert_all(session, rows_of(session, out, 0, 3), 8);
    assert_all(session, rows_of(session, out, 3, 1), 0);
}

static void errors_follow_the_data_and_name_the_op(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t x = filled(session, 4, 1), picked = filled(session, 4, 0),
                 y = filled(session, 4, 0), apart = filled(session, 4, 0), indices;
    dev_graph_t graph;
    assert_ok(dev_tensor_create(session, &(dev_layout_t){DEV_INT32, 1, {4}}, &indices));
    assert_ok(dev_graph_begin(session));
    assert_ok(dev_fill(session, 3, x));
    assert_ok(dev_gather_rows(session, x, indices, picked));
    assert_ok(dev_copy(session, picked, y));
    assert_ok(dev_copy(session, x, apart));
    assert_ok(dev_graph_end(session, NULL, 0, &graph));
    assert_ok(dev_fill(session, 4, indices));
    assert_ok(dev_graph_run(session, graph, NULL, 0));
    assert_status(read_one(session, y), DEV_ERR_RANGE, "op 2, gather_rows: index 0 is 4");
    assert_all(session, apart, 3);
    assert_ok(dev_fill(session, 3, indices));
    assert_ok(dev_graph_run(session, graph, NULL, 0));
    assert_all(session, y, 3);
}

static void a_long_graph_has_a_limit(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t x = filled(session, 1, 0);
    dev_graph_t graph;
    assert_ok(dev_graph_begin(session));
    for (int i = 1; i <= 65536; i++)
        assert_ok(dev_fill(session, i, x));
    assert_status(dev_fill(session, 0, x), DEV_ERR_LIMIT, "65536 ops");
    assert_ok(dev_graph_end(session, NULL, 0, &graph));
    assert_ok(dev_graph_run(session, graph, NULL, 0));
    assert_all(session, x, 65536);
}

static dev_status_t record_nothing(dev_session_t *session, dev_graph_t *out_graph)
{
    assert_ok(dev_graph_begin(session));
    return dev_graph_end(session, NULL, 0, out_graph);
}

static void limits_give_their_flag_and_the_use(void **state)
{
    (void)state;
    daemon_t daemon =
        daemon_start((const char *[]){"--session-graphs", "2", "--user-graphs", "3",
                                      "--session-handles", "4", "--user-handles", "6", NULL});
    dev_session_t *first = daemon_session(&daemon), *second = daemon_session(&daemon);
    dev_tensor_t x = filled(first, 4, 1), w = filled(first, 4, 1), y = filled(first, 4, 0);
    dev_graph_t layer = record_layer(first, x, w, y), graph;
    assert_ok(record_nothing(first, &graph));
    assert_ok(dev_graph_run(first, graph, NULL, 0));
    assert_status(record_nothing(first, &graph), DEV_ERR_LIMIT,
                  "holds 2 graphs on cpu:0, and devd's --session-graphs is 2");
    assert_ok(record_nothing(second, &(dev_graph_t){0}));
    assert_status(record_nothing(second, &graph), DEV_ERR_LIMIT, "--user-graphs is 3");
    assert_ok(dev_graph_free(first, &graph));

    /* A tensor that could not be made spoils a run's outputs, and a recording. */
    filled(first, 1, 0);
    dev_tensor_t failed = make_matrix(first, DEV_F32, 4, 4);
    assert_ok(dev_graph_run(first, layer, (dev_tensor_t[]){failed, y}, 2));
    assert_status(read_one(first, y), DEV_ERR_LIMIT,
                  "holds 4 handles on cpu:0, and devd's --session-handles is 4");
    assert_ok(dev_graph_begin(first));
    assert_ok(dev_copy(first, failed, x));
    assert_status(dev_graph_end(first, NULL, 0, &graph), DEV_ERR_LIMIT, "--session-handles");
    assert_all(first, x, 1);

    filled(second, 1, 0);
    assert_all(second, filled(second, 1, 1), 1);
    assert_status(read_one(second, filled(second, 1, 0)), DEV_ERR_LIMIT, "--user-handles is 6");
    dev_session_close(&first);
    daemon_await_memory(&daemon, 32);
    assert_all(second, filled(second, 1, 2), 2);
    dev_session_close(&second);
    daemon_stop(&daemon);
}

static void the_client_allocates_only_for_each_batch(void **state)
{
    dev_session_t *session = *state;
    if (!ALLOCATIONS_COUNTED)
        skip();
    dev_tensor_t x = filled(session, 4, 1), w = filled(session, 4, 1), y = filled(session, 4, 0);
    dev_graph_t graph = record_layer(session, x, w, y);
    assert_true(allocations > 0);
    allocations = 0;
    for (int i = 0; i < 10000; i++) {
        dev_tensor_t temporary = make_matrix(session, DEV_F32, 4, 4);
        assert_ok(dev_matmul(session, x, w, temporary, NULL));
        assert_ok(dev_graph_run(session, graph, (dev_tensor_t[]){temporary, y}, 2));
        assert_ok(dev_tensor_free(session, &temporary));
    }
    assert_in_range(allocations, 0, 400); /* for 40,000 commands */
    assert_all(session, y, 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        session_test(a_graph_runs_when_asked_on_what_its_tensors_then_hold),
        session_test(arguments_take_the_parameters_places),
        session_test(views_of_a_parameter_follow_its_argument),
        session_test(bad_parameters_end_the_recording),
        session_test(bad_arguments_are_refused_at_the_call),
        session_test(a_modules_tensors_serve_as_inputs_only),
        session_test(a_graph_keeps_its_tensors_until_it_is_freed),
        session_test(counts_from_the_host_are_recorded),
        session_test(errors_follow_the_data_and_name_the_op),
        session_test(a_long_graph_has_a_limit),
        cmocka_unit_test(limits_give_their_flag_and_the_use),
        session_test(the_client_allocates_only_for_each_batch),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
