/* Strided views, the calls for any op, several outputs and updates, through a real daemon. */
#include <stdlib.h>

#include "tests/api/fixture.h"

#define MATRIX(rows, columns) (&(dev_layout_t){DEV_F32, 2, {rows, columns}})
#define STRIDES(...)          ((const int64_t[]){__VA_ARGS__})

static dev_session_t *session;

static dev_tensor_t counting(int64_t rows, int64_t columns)
{
    dev_tensor_t tensor = make_matrix(session, DEV_F32, rows, columns);
    size_t count = (size_t)(rows * columns);
    float *values = test_malloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)i;
    assert_ok(dev_tensor_write(session, tensor, 0, values, count * sizeof *values));
    test_free(values);
    return tensor;
}

static dev_tensor_t view(dev_tensor_t base, const dev_layout_t *layout, const int64_t *strides,
                         size_t first)
{
    dev_tensor_t made;
    assert_ok(
        dev_tensor_view_strided(session, base, layout, strides, first * sizeof(float), &made));
    return made;
}

static void check_values(dev_tensor_t tensor, const float *wanted, size_t size)
{
    float found[16];
    assert_ok(dev_tensor_read(session, tensor, 0, found, size));
    assert_memory_equal(found, wanted, size);
}

#define assert_values(tensor, ...)                                                                 \
    check_values(tensor, (float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}))
#define assert_marked(tensor, status)                                                              \
    assert_status(dev_tensor_read(session, tensor, 0, &(char){0}, 1), status, "")

static dev_tensor_t index_of(int32_t value)
{
    dev_tensor_t tensor;
    assert_ok(dev_tensor_create(session, &(dev_layout_t){DEV_INT32, 1, {1}}, &tensor));
    assert_ok(dev_tensor_write(session, tensor, 0, &value, sizeof value));
    return tensor;
}

/* A row that is marked DEV_ERR_RANGE. */
static dev_tensor_t failed_row(int64_t columns)
{
    dev_tensor_t row = counting(1, columns);
    assert_ok(dev_gather_rows(session, counting(1, columns), index_of(7), row));
    return row;
}

static dev_status_t run(const char *name, const dev_tensor_t operands[4], int64_t param)
{
    const dev_op_def_t *op;
    assert_ok(dev_op_find(name, &op));
    return dev_op_run(session, op, operands, 4, &(dev_param_t){param}, param != 0);
}

static void views_are_read_written_copied_and_multiplied(void **state)
{
    session = *state;
    dev_tensor_t x = counting(2, 3), t = view(x, MATRIX(3, 2), STRIDES(1, 3), 0), row;
    dev_tensor_t out = counting(3, 2), right = view(x, MATRIX(2, 2), STRIDES(3, 1), 1);
    int64_t strides[DEV_MAX_RANK];
    assert_ok(dev_tensor_strides(session, t, strides));
    assert_true(strides[0] == 1 && strides[1] == 3);
    assert_values(t, 0, 3, 1, 4, 2, 5);
    assert_ok(dev_tensor_view_rows(session, t, 1, 1, &row));
    assert_values(row, 1, 4);
    assert_status(dev_copy(session, row, out), DEV_ERR_SHAPE, "one shape");
    assert_ok(dev_broadcast(session, row, out));
    assert_values(out, 1, 4, 1, 4, 1, 4);
    assert_ok(dev_matmul(session, t, right, out, NULL));
    assert_values(out, 12, 15, 17, 22, 22, 29);
    assert_ok(dev_tensor_write(session, right, 4, (float[]){8, 9}, 8));
    assert_values(x, 0, 1, 8, 3, 9, 5);
    assert_ok(dev_fill(session, 7, right));
    assert_values(x, 0, 7, 7, 3, 7, 7);
}

static void a_long_strided_transfer_keeps_its_order(void **state)
{
    enum { ROWS = 300, COLUMNS = 251, BYTES = 4 * ROWS * COLUMNS };
    session = *state;
    dev_tensor_t t = view(counting(ROWS, COLUMNS), MATRIX(COLUMNS, ROWS), STRIDES(1, COLUMNS), 0);
    dev_tensor_t dense = counting(COLUMNS, ROWS);
    uint8_t *sent = make_pattern(BYTES, 1), *got = make_pattern(BYTES, 2);
    assert_ok(dev_tensor_write(session, t, 0, sent, BYTES));
    assert_ok(dev_copy(session, t, dense));
    assert_ok(dev_tensor_read(session, dense, 0, got, BYTES));
    assert_memory_equal(got, sent, BYTES);
    assert_ok(dev_tensor_read(session, t, 3, got, BYTES - 3));
    assert_memory_equal(got, sent + 3, BYTES - 3);
    free(sent);
    free(got);
}

static void bad_views_are_refused(void **state)
{
    session = *state;
    dev_tensor_t x = counting(2, 2), y = counting(2, 2),
                 t = view(x, MATRIX(2, 2), STRIDES(1, 2), 0), v;
    dev_tensor_t repeated = view(x, MATRIX(2, 2), STRIDES(1, 1), 0);
    dev_graph_t graph;
    assert_status(dev_tensor_view_strided(session, x, MATRIX(2, 2), STRIDES(3, 1), 0, &v),
                  DEV_ERR_RANGE, "over only 16");
    assert_status(dev_tensor_view_strided(session, x, MATRIX(2, 2), STRIDES(-1, 1), 4, &v),
                  DEV_ERR_RANGE, "stride 0");
    assert_status(dev_tensor_view_strided(session, x, MATRIX(1, 1), NULL, 2, &v), DEV_ERR_RANGE,
                  "counts bytes");
    assert_status(dev_tensor_view_strided(session, x, MATRIX(1, 1), NULL, SIZE_MAX - 3, &v),
                  DEV_ERR_RANGE, "");
    assert_status(dev_tensor_view_strided(session, make_matrix(session, DEV_MXFP4, 2, 32),
                                          MATRIX(1, 1), NULL, 0, &v),
                  DEV_ERR_TYPE, "scales");
    assert_status(dev_copy(session, y, repeated), DEV_ERR_INVALID, "overlap itself");
    assert_status(dev_tensor_write(session, repeated, 0, "abcd", 4), DEV_ERR_INVALID,
                  "overlap itself");
    assert_status(dev_copy(session, t, x), DEV_ERR_INVALID, "memory with in");
    assert_status(dev_activate(session, DEV_RELU, t, y, NULL), DEV_ERR_SHAPE,
                  "copy it into a dense tensor");
    assert_status(dev_tensor_view_shape(session, t, 1, STRIDES(4), &v), DEV_ERR_SHAPE, "dense");
    assert_status(dev_copy_between(session, t, session, y), DEV_ERR_SHAPE, "dense");
    assert_ok(dev_graph_begin(session));
    assert_status(dev_graph_end(session, &t, 1, &graph), DEV_ERR_SHAPE, "dense");
}

static void marks_follow_interleaved_views(void **state)
{
    enum { ROWS = 100 }; /* more than a storage has marks */
    session = *state;
    dev_tensor_t x = counting(ROWS, 4), good = counting(1, 2);
    dev_tensor_t left = view(x, MATRIX(ROWS, 2), STRIDES(4, 1), 0),
                 right = view(x, MATRIX(ROWS, 2), STRIDES(4, 1), 2);
    assert_ok(dev_broadcast(session, failed_row(2), left));
    assert_values(right, 2, 3, 6, 7);
    assert_ok(dev_broadcast(session, good, right));
    assert_marked(view(x, MATRIX(1, 2), NULL, 200), DEV_ERR_RANGE); /* row 50 of the left half */
    assert_marked(x, DEV_ERR_RANGE);
    assert_ok(dev_copy(session, right, left));
    assert_values(x, 0, 1, 0, 1);
    assert_ok(dev_broadcast(session, failed_row(2), left));
    assert_ok(dev_tensor_write(session, left, 0, (float[2 * ROWS]){5}, sizeof(float[2 * ROWS])));
    assert_values(x, 5, 0, 0, 1);
}

static void a_strided_view_follows_its_argument(void **state)
{
    session = *state;
    dev_tensor_t x = make_matrix(session, DEV_F32, 2, 2), y = counting(2, 2), out = counting(2, 2);
    dev_tensor_t bytes = make_matrix(session, DEV_UINT8, 17, 1), even, odd;
    dev_graph_t graph;
    assert_ok(dev_tensor_view_rows(session, bytes, 0, 16, &even));
    assert_ok(dev_tensor_view_rows(session, bytes, 1, 16, &odd));
    assert_ok(dev_graph_begin(session));
    assert_ok(dev_copy(session, view(x, MATRIX(2, 2), STRIDES(1, 2), 0), out));
    assert_ok(dev_fill(session, 1, view(even, MATRIX(2, 2), NULL, 0)));
    assert_ok(dev_graph_end(session, (dev_tensor_t[]){x, even}, 2, &graph));
    assert_ok(dev_graph_run(session, graph, (dev_tensor_t[]){y, even}, 2));
    assert_values(out, 0, 2, 1, 3);
    dev_tensor_t t = view(y, MATRIX(2, 2), STRIDES(1, 2), 0);
    assert_status(dev_graph_run(session, graph, (dev_tensor_t[]){t, even}, 2), DEV_ERR_SHAPE,
                  "dense");
    assert_status(dev_graph_run(session, graph, (dev_tensor_t[]){y, odd}, 2), DEV_ERR_RANGE,
                  "aligned");
    assert_status(dev_graph_run(session, graph, (dev_tensor_t[]){out, even}, 2), DEV_ERR_INVALID,
                  "memory");
}

static void ops_are_found_inferred_and_asked_about(void **state)
{
    session = *state;
    const dev_op_def_t *op;
    assert_status(dev_op_find("matmult", &op), DEV_ERR_NOT_FOUND, "cast, matmul");
    assert_ok(dev_op_find("quantize", &op));
    dev_layout_t pair[] = {{.dtype = DEV_MXFP4}, {DEV_F32, 2, {3, 64}}};
    assert_ok(dev_op_infer(op, pair, 2, NULL, 0));
    assert_true(pair[0].dtype == DEV_MXFP4 && pair[0].rank == 2 && pair[0].shape[1] == 64);
    assert_string_equal(dev_op_param(op, 0)->choices[DEV_SCALE_CEIL], "ceil");
    assert_status(dev_op_infer(op, pair, 2, &(dev_param_t){3}, 1), DEV_ERR_INVALID, "floor, ceil");
    assert_status(dev_op_infer(op, (dev_layout_t[5]){{0}}, 5, NULL, 0), DEV_ERR_INVALID,
                  "has 4 operands");

    assert_ok(dev_op_find("matmul", &op));
    dev_layout_t layouts[] = {{0}, {DEV_BF16, 4, {2, 3, 4, 5}}, {DEV_BF16, 2, {5, 6}}};
    assert_ok(dev_op_infer(op, layouts, 3, NULL, 0));
    assert_true(layouts[0].dtype == DEV_BF16 && layouts[0].rank == 4 && layouts[0].shape[3] == 6);
    assert_true(dev_session_has_op(session, op) && !dev_session_has_op(NULL, op));
    assert_ok(dev_op_supported(session, op, layouts, NULL, 3, NULL, 0));
    const int64_t *strides[] = {NULL, STRIDES(60, 5, 15, 1), NULL};
    assert_status(dev_op_supported(session, op, layouts, strides, 3, NULL, 0), DEV_ERR_UNSUPPORTED,
                  "evenly");
    assert_status(dev_op_supported(session, op, layouts, NULL, 3, (dev_param_t[]){{0}, {1}}, 2),
                  DEV_ERR_SHAPE, "K differs");
    assert_ok(dev_session_wait(session));
}

static void both_outputs_are_written_and_marked(void **state)
{
    session = *state;
    dev_tensor_t sum = counting(1, 1), squares = counting(1, 1), x = counting(1, 4);
    assert_status(run("moments", (dev_tensor_t[]){sum, x, {0}, sum}, 0), DEV_ERR_INVALID,
                  "out shares memory with squares");
    assert_status(run("moments", (dev_tensor_t[]){sum, x, {0}, counting(1, 2)}, 0), DEV_ERR_SHAPE,
                  "squares is");
    assert_ok(run("moments", (dev_tensor_t[]){sum, failed_row(4), {0}, squares}, 0));
    assert_marked(sum, DEV_ERR_RANGE);
    assert_marked(squares, DEV_ERR_RANGE);
    assert_ok(run("moments", (dev_tensor_t[]){sum, x, {0}, {0}}, 0));
    assert_values(sum, 6);
    assert_marked(squares, DEV_ERR_RANGE);
    assert_ok(run("moments", (dev_tensor_t[]){sum, x, {0}, squares}, 0));
    assert_values(squares, 14);
}

static dev_tensor_t make_receipt(void)
{
    dev_tensor_t receipt;
    assert_ok(dev_tensor_create(session, &(dev_layout_t){.dtype = DEV_INT32}, &receipt));
    return receipt;
}

static void an_update_that_does_not_start_leaves_the_cache(void **state)
{
    enum { SIDE = 512 };
    session = *state;
    dev_tensor_t cache = counting(2, 2), receipt = make_receipt(), sums = counting(2, 1);
    dev_tensor_t row = counting(1, 2), squares = counting(2, 1), one = index_of(1);
    dev_tensor_t square = make_matrix(session, DEV_F32, SIDE, SIDE), product = counting(SIDE, SIDE);
    dev_tensor_t late = view(product, MATRIX(1, 2), NULL, 0), past_end = index_of(2);
    dev_graph_t graph;
    assert_ok(dev_graph_begin(session));
    assert_ok(run("store", (dev_tensor_t[]){receipt, row, one, cache}, 0));
    assert_ok(run("moments", (dev_tensor_t[]){sums, cache, receipt, squares}, 0));
    assert_ok(dev_graph_end(session, (dev_tensor_t[]){row, one}, 2, &graph));

    /* A long op on a marked input is still running when the update comes. */
    dev_tensor_t failed = counting(SIDE, SIDE);
    assert_ok(dev_broadcast(session, failed_row(SIDE), failed));
    for (int queued = 0; queued < 2; queued++) {
        assert_ok(dev_fill(session, 0, product));
        assert_values(late, 0, 0);
        assert_ok(dev_matmul(session, failed, square, product, NULL));
        assert_ok(queued ? run("store", (dev_tensor_t[]){receipt, late, one, cache}, 0)
                         : dev_graph_run(session, graph, (dev_tensor_t[]){late, one}, 2));
        assert_marked(queued ? receipt : squares, DEV_ERR_RANGE);
        assert_values(cache, 0, 1, 2, 3);
    }
    assert_ok(dev_graph_run(session, graph, (dev_tensor_t[]){row, past_end}, 2));
    assert_marked(sums, DEV_ERR_RANGE);
    assert_values(cache, 0, 1, 2, 3);

    for (int queued = 0; queued < 2; queued++) {
        for (int i = 0; i < 200; i++)
            assert_ok(dev_matmul(session, square, square, product, NULL));
        assert_ok(queued ? run("store", (dev_tensor_t[]){receipt, row, one, cache}, 0)
                         : dev_graph_run(session, graph, NULL, 0));
        assert_ok(dev_session_cancel(session));
        assert_marked(queued ? receipt : squares, DEV_ERR_CANCELLED);
        assert_values(cache, 0, 1, 2, 3);
    }
    assert_ok(dev_graph_run(session, graph, NULL, 0));
    assert_values(cache, 0, 1, 0, 1);
    assert_values(sums, 1, 1);
}

static void an_update_that_fails_midway_marks_and_none_clears(void **state)
{
    session = *state;
    dev_tensor_t operands[] = {make_receipt(), counting(1, 2), index_of(0), counting(1, 2)};
    assert_ok(run("store", operands, 1));
    assert_marked(operands[3], DEV_ERR_NO_MEMORY);
    assert_ok(run("store", operands, 0));
    assert_marked(operands[3], DEV_ERR_NO_MEMORY);
    assert_marked(operands[0], DEV_ERR_NO_MEMORY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        session_test(views_are_read_written_copied_and_multiplied),
        session_test(a_long_strided_transfer_keeps_its_order),
        session_test(bad_views_are_refused),
        session_test(marks_follow_interleaved_views),
        session_test(a_strided_view_follows_its_argument),
        session_test(ops_are_found_inferred_and_asked_about),
        session_test(both_outputs_are_written_and_marked),
        session_test(an_update_that_does_not_start_leaves_the_cache),
        session_test(an_update_that_fails_midway_marks_and_none_clears),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
