/* dev_quantize()'s options, and tensors that are only scales, through a daemon. */
#include "tests/api/fixture.h"

#define OPTIONS(...)                                                                               \
    (&(dev_quantize_options_t){.size = sizeof(dev_quantize_options_t), __VA_ARGS__})

static dev_session_t *session;

static dev_tensor_t matrix(const char *dtype, int64_t rows, int64_t columns)
{
    return make_matrix(session, dev_dtype_from_name(dtype), rows, columns);
}

static dev_tensor_t written(dev_tensor_t tensor, const void *bytes, size_t size)
{
    assert_ok(dev_tensor_write(session, tensor, 0, bytes, size));
    return tensor;
}

static dev_tensor_t scalar(float value)
{
    return written(matrix("f32", 1, 1), &value, sizeof value);
}

static void assert_bytes(dev_tensor_t tensor, const void *wanted, size_t size)
{
    uint8_t found[32];
    assert_ok(dev_tensor_read(session, tensor, 0, found, size));
    assert_memory_equal(found, wanted, size);
}

static void a_given_scale_and_zero_point_are_used_and_stored(void **state)
{
    session = *state;
    const float values[] = {0.625F, -1, 100, -100};
    const struct {
        int8_t elements[4];
        float scale;
        int8_t zero_point[4];
    } wanted = {{0, -7, 127, -128}, 0.25F, {-3}};
    dev_tensor_t in = written(matrix("f32", 1, 4), values, sizeof values);
    dev_tensor_t out = matrix("qint8_row_zp", 1, 4);
    assert_ok(
        dev_quantize(session, in, out, OPTIONS(.scale = scalar(0.25F), .zero_point = scalar(-3))));
    assert_bytes(out, &wanted, sizeof wanted);
}

static void what_has_no_meaning_is_refused_by_name(void **state)
{
    session = *state;
    const dev_tensor_t in = matrix("f32", 2, 64), one = scalar(1);
    const struct {
        const char *dtype;
        const dev_quantize_options_t *options;
        dev_status_t status;
        const char *message;
    } cases[] = {
        {"hif8", NULL, DEV_ERR_TYPE, "nothing quantises to hif8"},
        {"qint4_g32_ordered", NULL, DEV_ERR_TYPE, "nothing quantises to an ordered type"},
        {"qint4", OPTIONS(.scale_rounding = DEV_SCALE_CEIL), DEV_ERR_INVALID,
         "scale_rounding does not apply to qint4"},
        {"fp8_g32", OPTIONS(.per_tensor = true), DEV_ERR_INVALID, "per_tensor does not apply"},
        {"qint8_g32", OPTIONS(.scale = one), DEV_ERR_INVALID, "scale does not apply"},
        {"qint8", OPTIONS(.scale = one, .zero_point = one), DEV_ERR_INVALID, "zero_point does not"},
        {"qint8_row_zp", OPTIONS(.zero_point = one), DEV_ERR_INVALID, "but scale is not"},
        {"fp8", OPTIONS(.scale = one, .per_tensor = true), DEV_ERR_INVALID, "exclude each other"},
        {"fp8", OPTIONS(.scale = in), DEV_ERR_SHAPE, "scale is f32[2, 64], but must have one"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_status(dev_quantize(session, in, matrix(cases[i].dtype, 2, 64), cases[i].options),
                      cases[i].status, cases[i].message);
}

static void tensors_of_no_elements_keep_their_scales_and_places(void **state)
{
    session = *state;
    const uint32_t words[] = {3, 1, 0, 2}, swapped[] = {0, 2, 3, 1}, zeros[4] = {0};
    const int32_t rows[] = {1, 0};
    dev_tensor_t indices, out = matrix("qint8_row_zp", 2, 0);
    dev_tensor_t table = written(matrix("qint8_row_zp", 2, 0), words, sizeof words);
    assert_ok(dev_tensor_create(session, &(dev_layout_t){DEV_INT32, 1, {2}}, &indices));
    assert_ok(dev_copy(session, table, out));
    assert_bytes(out, words, sizeof words);
    assert_ok(dev_gather_rows(session, table, written(indices, rows, sizeof rows), out));
    assert_bytes(out, swapped, sizeof swapped);
    assert_ok(dev_quantize(session, matrix("f32", 2, 0), out, NULL));
    assert_bytes(out, zeros, sizeof zeros);

    dev_tensor_t ordered = matrix("qint4_g32_ordered", 0, 4);
    assert_ok(dev_copy(session, written(matrix("qint4_g32_ordered", 0, 4), words, sizeof words),
                       ordered));
    assert_bytes(ordered, words, sizeof words);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        session_test(a_given_scale_and_zero_point_are_used_and_stored),
        session_test(what_has_no_meaning_is_refused_by_name),
        session_test(tensors_of_no_elements_keep_their_scales_and_places),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
