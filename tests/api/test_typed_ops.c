/* Each typed call of a model's ops puts its arguments and options in their right places. The
 * kernels have their own tests; test_attention.c and test_decoder.c use the options that are not
 * here. */
#include <math.h>

#include "tests/api/fixture.h"

static dev_session_t *session;

#define LAYOUT(type, ...)                                                                          \
    ((dev_layout_t){type, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define OPTIONS(op, ...)                                                                           \
    (&(dev_##op##_options_t){.size = sizeof(dev_##op##_options_t), __VA_ARGS__})
#define VALUES(...) (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__})

static dev_tensor_t empty(dev_layout_t layout)
{
    dev_tensor_t tensor;
    assert_ok(dev_tensor_create(session, &layout, &tensor));
    return tensor;
}

static dev_tensor_t make(dev_layout_t layout, const float *values, size_t bytes)
{
    dev_tensor_t tensor = empty(layout);
    layout.dtype = DEV_F32;
    dev_tensor_t floats = empty(layout);
    assert_ok(dev_tensor_write(session, floats, 0, values, bytes));
    assert_ok(dev_cast(session, floats, tensor));
    return tensor;
}

static void assert_values(dev_tensor_t tensor, const float *wanted, size_t bytes)
{
    float found[8];
    dev_layout_t layout;
    assert_ok(dev_tensor_layout(session, tensor, &layout));
    layout.dtype = DEV_F32;
    assert_int_equal(dev_layout_bytes(&layout), bytes);
    dev_tensor_t floats = empty(layout);
    assert_ok(dev_cast(session, tensor, floats));
    assert_ok(dev_tensor_read(session, floats, 0, found, bytes));
    for (size_t i = 0; i < bytes / sizeof *found; i++)
        if (!(fabsf(found[i] - wanted[i]) < 1e-5F))
            fail_msg("element %zu is %g, not %g", i, found[i], wanted[i]);
}

static void test_arithmetic(void **state)
{
    session = *state;
    dev_layout_t row = LAYOUT(DEV_F32, 3);
    dev_tensor_t a = empty(row), b = empty(row), out = empty(row);
    assert_ok(dev_arange(session, 1, 2, a));
    assert_values(a, VALUES(1, 3, 5));
    assert_ok(dev_unary(session, DEV_UNARY_RECIPROCAL, make(row, VALUES(1, 0.5F, 2)), b));
    assert_values(b, VALUES(1, 2, 0.5F));
    assert_ok(dev_binary(session, DEV_BINARY_SUB, a, b, out));
    assert_values(out, VALUES(0, 1, 4.5F));
    assert_ok(dev_select(session, make(LAYOUT(DEV_BOOL, 3), VALUES(0, 1, 0)), a, b, out));
    assert_values(out, VALUES(1, 3, 0.5F));
}

static void test_indexing(void **state)
{
    session = *state;
    dev_tensor_t in = make(LAYOUT(DEV_F32, 2, 2), VALUES(1, 2, 4, 8));
    dev_tensor_t indices = make(LAYOUT(DEV_INT32, 2, 2), VALUES(1, 0, 1, 1));
    dev_tensor_t values = make(LAYOUT(DEV_F32, 2, 2), VALUES(10, 20, 30, 40));
    dev_tensor_t out = empty(LAYOUT(DEV_F32, 2, 2));
    assert_ok(dev_reduce(session, DEV_REDUCE_CUMSUM, in, 0, out));
    assert_values(out, VALUES(1, 2, 5, 10));
    assert_ok(dev_gather(session, in, -1, indices, out));
    assert_values(out, VALUES(2, 1, 8, 8));
    assert_ok(
        dev_scatter(session, in, 0, indices, values, out, OPTIONS(scatter, .accumulate = true)));
    assert_values(out, VALUES(1, 22, 44, 48));
}

static void test_layers(void **state)
{
    session = *state;
    dev_layout_t row = LAYOUT(DEV_F32, 2);
    dev_tensor_t in = make(row, VALUES(1, 5)), out = empty(row), sum = empty(row);
    assert_ok(dev_layer_norm(session, in, out,
                             OPTIONS(norm, .eps = 7, .weight = make(row, VALUES(3, 7)),
                                     .bias = make(row, VALUES(10, 20)), .weight_offset = 1,
                                     .residual = make(row, VALUES(1, 3)), .sum = sum)));
    assert_values(sum, VALUES(2, 8));
    assert_values(out, VALUES(7, 26));
    assert_ok(
        dev_softmax(session, make(row, VALUES(0, logf(3))), out, OPTIONS(softmax, .log = true)));
    assert_values(out, VALUES(logf(0.25F), logf(0.75F)));

    dev_tensor_t head = make(LAYOUT(DEV_F32, 1, 1, 4), VALUES(1, 2, 3, 4));
    dev_tensor_t cos = make(LAYOUT(DEV_F32, 1, 2), VALUES(0, 1));
    dev_tensor_t sin = make(LAYOUT(DEV_F32, 1, 2), VALUES(1, 0));
    assert_ok(
        dev_rope(session, head, cos, sin, head, OPTIONS(rope, .pairing = DEV_PAIR_INTERLEAVED)));
    assert_values(head, VALUES(-2, 1, 3, 4));
}

static void test_attention(void **state)
{
    session = *state;
    dev_tensor_t q = make(LAYOUT(DEV_F32, 1, 1, 1, 1), VALUES(1));
    dev_tensor_t k = make(LAYOUT(DEV_F32, 1, 2, 1, 1), VALUES(2, 9));
    dev_tensor_t v = make(LAYOUT(DEV_F32, 1, 2, 1, 1), VALUES(1, 9));
    dev_tensor_t out = empty(LAYOUT(DEV_F32, 1, 1, 1, 1));
    assert_ok(dev_attention(session, q, k, v, out,
                            OPTIONS(attention, .scale = 0.5F, .soft_cap = 3,
                                    .mask = make(LAYOUT(DEV_BOOL, 1, 1, 1, 2), VALUES(1, 0)),
                                    .sinks = make(LAYOUT(DEV_F32, 1), VALUES(2)))));
    assert_values(out, VALUES(1 / (1 + expf(2 - 3 * tanhf(1.0F / 3)))));
}

static void test_choosing(void **state)
{
    session = *state;
    dev_tensor_t out = empty(LAYOUT(DEV_F32, 1, 2)), chosen = empty(LAYOUT(DEV_INT32, 1, 2));
    dev_tensor_t in = make(LAYOUT(DEV_F32, 1, 3), VALUES(5, 9, 3));
    assert_ok(dev_top_k(session, in, 2, out, chosen, OPTIONS(top_k, .smallest = true)));
    assert_values(out, VALUES(3, 5));
    assert_values(chosen, VALUES(2, 0));

    /* The first group has the best expert, and the last the best two. */
    dev_tensor_t bias = make(LAYOUT(DEV_F32, 6), VALUES(9, 0, 1, 1, 5, 6));
    assert_ok(dev_route(session, empty(LAYOUT(DEV_F32, 1, 6)), 2, out, chosen,
                        OPTIONS(route, .scoring = DEV_SCORE_SIGMOID, .bias = bias, .groups = 3,
                                .groups_kept = 1, .group_top = 2, .scale = 3)));
    assert_values(out, VALUES(1.5F, 1.5F));
    assert_values(chosen, VALUES(5, 4));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        session_test(test_arithmetic), session_test(test_indexing), session_test(test_layers),
        session_test(test_attention),  session_test(test_choosing),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
