/* Tensors, views, transfers and timers, through a real daemon. */
#include <stdlib.h>

#include "tests/api/fixture.h"

static void transfers_of_every_size_arrive_whole(void **state)
{
    dev_session_t *session = *state;
    /* Around a batch, a chunk, a ring and the window. */
    const size_t sizes[] = {0, 1, 65535, 65536, 65537, 262144, 262145, 2 * MIB + 3, 21 * MIB + 7};
    for (unsigned i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        size_t size = sizes[i];
        dev_tensor_t tensor = make_matrix(session, DEV_UINT8, 1, (int64_t)size + 10);
        uint8_t *sent = make_pattern(size, i), *got = make_pattern(size + 10, 99);
        assert_ok(dev_tensor_write(session, tensor, 7, sent, size));
        assert_ok(dev_tensor_read(session, tensor, 0, got, size + 10));
        assert_memory_equal(got, (uint8_t[7]){0}, 7);
        assert_int_equal(memcmp(got + 7, sent, size), 0);
        assert_memory_equal(got + 7 + size, (uint8_t[3]){0}, 3);
        assert_ok(dev_tensor_read(session, tensor, 7, got, size));
        assert_int_equal(memcmp(got, sent, size), 0);
        assert_ok(dev_tensor_free(session, &tensor));
        free(sent);
        free(got);
    }
}

/* Both directions are far past the window at once, so neither end may wait without reading. */
static void queued_transfers_keep_their_order(void **state)
{
    dev_session_t *session = *state;
    enum { ROUNDS = 3 };
    size_t size = 17 * MIB;
    dev_tensor_t from = make_matrix(session, DEV_UINT8, 1, (int64_t)size);
    dev_tensor_t to = make_matrix(session, DEV_UINT8, 1, (int64_t)size);
    uint8_t *sent[ROUNDS], *got[ROUNDS];
    for (unsigned i = 0; i < ROUNDS; i++) {
        sent[i] = make_pattern(size, i);
        got[i] = calloc(1, size);
        assert_ok(dev_tensor_write_queued(session, from, 0, sent[i], size));
        assert_ok(dev_copy(session, from, to));
        assert_ok(dev_tensor_read_queued(session, to, 0, got[i], size));
    }
    assert_ok(dev_session_wait(session));
    for (int i = 0; i < ROUNDS; i++) {
        assert_int_equal(memcmp(got[i], sent[i], size), 0);
        free(sent[i]);
        free(got[i]);
    }
}

static void many_small_transfers_keep_their_order(void **state)
{
    dev_session_t *session = *state;
    enum { COUNT = 20000 };
    static int32_t got[COUNT];
    dev_tensor_t tensor = make_matrix(session, DEV_INT32, 1, 1);
    for (int32_t i = 0; i < COUNT; i++) {
        assert_ok(dev_tensor_write(session, tensor, 0, &i, sizeof i));
        assert_ok(dev_tensor_read_queued(session, tensor, 0, &got[i], sizeof i));
    }
    assert_ok(dev_session_wait(session));
    for (int32_t i = 0; i < COUNT; i++)
        assert_int_equal(got[i], i);
}

static void offsets_past_4_gib_work(void **state)
{
    dev_session_t *session = *state;
    const int64_t rows = 4100, columns = 1 << 18; /* a row is 1 MiB */
    if (dev_session_device(session)->memory_total < 5000 * MIB)
        skip();
    dev_tensor_t big = make_matrix(session, DEV_F32, rows, columns), last, first;
    assert_ok(dev_tensor_view_rows(session, big, 4097, 3, &last));
    assert_ok(dev_tensor_view_rows(session, big, 0, 4, &first));
    assert_ok(dev_fill(session, 2.5, last));
    uint8_t *sent = make_pattern(MIB, 1), *got = calloc(1, MIB);
    assert_ok(dev_tensor_write(session, big, 4096 * MIB - 5, sent, MIB));
    assert_ok(dev_tensor_read(session, big, 4096 * MIB - 5, got, MIB));
    assert_int_equal(memcmp(got, sent, MIB), 0);
    assert_all(session, last, 2.5F);
    assert_all(session, first, 0); /* where an offset cut to 32 bits would have landed */
    free(sent);
    free(got);
}

static void reused_memory_reads_as_zeros(void **state)
{
    dev_session_t *session = *state;
    for (int64_t columns = 1; columns < 2000000; columns *= 37) {
        for (int round = 0; round < 2; round++) {
            dev_tensor_t tensor = make_matrix(session, DEV_F32, 1, columns);
            assert_all(session, tensor, 0);
            assert_ok(dev_fill(session, 1, tensor));
            assert_ok(dev_tensor_free(session, &tensor));
        }
    }
}

static void views_share_memory_and_outlive_their_base(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t base = make_matrix(session, DEV_F32, 4, 2), middle, flat, one;
    assert_ok(dev_tensor_view_rows(session, base, 1, 2, &middle));
    assert_ok(dev_tensor_view_shape(session, base, 1, (int64_t[]){8}, &flat));
    assert_ok(dev_tensor_view_rows(session, middle, 1, 1, &one));
    assert_ok(dev_tensor_free(session, &base));
    assert_ok(dev_fill(session, 1, middle));
    assert_ok(dev_fill(session, 2, one));
    float got[8];
    assert_ok(dev_tensor_read(session, flat, 0, got, sizeof got));
    assert_memory_equal(got, ((float[8]){0, 0, 1, 1, 2, 2, 0, 0}), sizeof got);
}

static void a_quantised_view_holds_its_own_elements_and_scales(void **state)
{
    dev_session_t *session = *state;
    /* Three rows of 17 bytes of elements, then three rows of two scales. */
    dev_tensor_t base = make_matrix(session, DEV_MXFP4, 3, 33), row, scales;
    uint8_t *sent = make_pattern(57, 5), got[19];
    assert_ok(dev_tensor_write(session, base, 0, sent, 57));
    assert_ok(dev_tensor_view_rows(session, base, 1, 1, &row));
    assert_ok(dev_tensor_read(session, row, 0, got, sizeof got));
    assert_memory_equal(got, sent + 17, 17);
    assert_memory_equal(got + 17, sent + 53, 2);

    assert_ok(dev_tensor_view_scales(session, base, &scales));
    assert_ok(dev_tensor_read(session, scales, 0, got, 6));
    assert_memory_equal(got, sent + 51, 6);
    assert_status(dev_copy(session, make_matrix(session, DEV_UINT8, 3, 1), scales), DEV_ERR_SHAPE,
                  "in is uint8[3, 1] and out is uint8[3, 2]");
    free(sent);
}

static void assert_layout(dev_session_t *session, dev_tensor_t tensor, dev_layout_t wanted)
{
    dev_layout_t layout;
    assert_ok(dev_tensor_layout(session, tensor, &layout));
    assert_int_equal(layout.dtype, wanted.dtype);
    assert_int_equal(layout.rank, wanted.rank);
    assert_memory_equal(layout.shape, wanted.shape, wanted.rank * sizeof *wanted.shape);
}

static void the_parts_of_each_kind_of_type_have_their_layouts(void **state)
{
    dev_session_t *session = *state;
    static const struct {
        const char *type;
        dev_layout_t elements, scales;
    } kinds[] = {
        {"qint4", {DEV_UINT8, 2, {3, 33}}, {DEV_UINT8, 2, {3, 10}}},
        {"qint4_g64_f16", {DEV_UINT8, 2, {3, 33}}, {DEV_F16, 2, {3, 2}}},
        {"qint8_g32", {DEV_INT8, 2, {3, 65}}, {DEV_BF16, 2, {3, 3}}},
        {"qint8_g128_ordered", {DEV_INT8, 2, {3, 65}}, {DEV_UINT8, 1, {3 * 2 + 65 * 4}}},
        {"fp8", {DEV_UINT8, 2, {3, 65}}, {DEV_F32, 1, {3}}},
    };
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        dev_tensor_t whole = make_matrix(session, dev_dtype_from_name(kinds[i].type), 3, 65), part;
        assert_ok(dev_tensor_view_elements(session, whole, &part));
        assert_layout(session, part, kinds[i].elements);
        assert_ok(dev_tensor_view_scales(session, whole, &part));
        assert_layout(session, part, kinds[i].scales);
    }
    assert_ok(dev_session_wait(session));
}

static void an_ordered_tensor_has_views_of_whole_matrices_only(void **state)
{
    dev_session_t *session = *state;
    /* A matrix is 2 × 3 bytes of elements, and then 2 × 2 of scales and 3 × 4 of places. */
    const dev_layout_t layout = {dev_dtype_from_name("qint8_g32_ordered"), 3, {3, 2, 3}};
    dev_tensor_t stack, second, matrix, none;
    uint8_t *sent = make_pattern(66, 6), got[22];
    assert_ok(dev_tensor_create(session, &layout, &stack));
    assert_ok(dev_tensor_write(session, stack, 0, sent, 66));
    assert_ok(dev_tensor_view_rows(session, stack, 1, 1, &second));
    assert_ok(dev_tensor_view_shape(session, second, 2, (int64_t[]){2, 3}, &matrix));
    assert_ok(dev_tensor_read(session, matrix, 0, got, sizeof got));
    assert_memory_equal(got, sent + 6, 6);
    assert_memory_equal(got + 6, sent + 18 + 16, 16);
    assert_status(dev_tensor_view_rows(session, matrix, 0, 1, &none), DEV_ERR_SHAPE,
                  "has no rows to pick");
    assert_status(dev_tensor_view_shape(session, stack, 2, (int64_t[]){6, 3}, &none), DEV_ERR_SHAPE,
                  "cannot be seen as");
    free(sent);
}

/* The matmuls are long enough to run off the worker's main thread. */
static void queued_work_keeps_what_it_uses(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t a = make_matrix(session, DEV_F32, 512, 512);
    dev_tensor_t b = make_matrix(session, DEV_F32, 512, 512);
    dev_tensor_t c = make_matrix(session, DEV_F32, 512, 512);
    dev_tensor_t d = make_matrix(session, DEV_F32, 512, 512);
    const float zeros[512] = {0}; /* few enough to share the matmul's batch */
    assert_ok(dev_fill(session, 1, a));
    assert_ok(dev_fill(session, 2, b));
    assert_ok(dev_matmul(session, a, b, c, NULL));
    assert_ok(dev_tensor_write(session, a, MIB - sizeof zeros, zeros, sizeof zeros));
    assert_ok(dev_matmul(session, c, b, d, NULL));
    assert_ok(dev_tensor_free(session, &b));
    assert_ok(dev_tensor_free(session, &c));
    assert_all(session, d, 1024.0F * 1024);
    daemon_await_memory(&shared_daemon, 2 * MIB);
}

static void empty_matmuls_work(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t out = make_matrix(session, DEV_F32, 3, 5);
    assert_ok(dev_fill(session, 9, out));
    assert_ok(dev_matmul(session, make_matrix(session, DEV_F32, 3, 0),
                         make_matrix(session, DEV_F32, 0, 5), out, NULL));
    assert_all(session, out, 0);
    assert_ok(dev_matmul(session, make_matrix(session, DEV_F32, 0, 3), out,
                         make_matrix(session, DEV_F32, 0, 5), NULL));
    assert_ok(dev_session_wait(session));
}

static void nested_timers_add_up_and_name_the_kernel(void **state)
{
    dev_session_t *session = *state;
    enum { COUNT = 1500 }; /* more clock replies than the worker holds back */
    static dev_timer_t inner[COUNT];
    dev_tensor_t a = make_matrix(session, DEV_F32, 512, 512), few_rows;
    dev_tensor_t c = make_matrix(session, DEV_F32, 512, 512);
    dev_timer_t outer, empty;
    assert_ok(dev_tensor_view_rows(session, c, 0, 1, &few_rows));
    assert_ok(dev_timer_start(session, &outer));
    for (int i = 0; i < COUNT; i++) {
        assert_ok(dev_timer_start(session, &inner[i]));
        assert_ok(i % 500 == 499 ? dev_matmul(session, a, a, c, NULL)
                                 : dev_fill(session, i, few_rows));
        assert_ok(dev_timer_stop(session, inner[i]));
    }
    assert_ok(dev_timer_start(session, &empty));
    dev_timing_t timing = {.size = sizeof timing};
    assert_status(dev_timer_finish(session, &empty, &timing), DEV_ERR_INVALID, "still running");
    assert_ok(dev_timer_stop(session, empty));
    assert_ok(dev_timer_stop(session, outer));

    double sum = 0;
    for (int i = 0; i < COUNT; i++) {
        assert_ok(dev_timer_finish(session, &inner[i], &timing));
        assert_int_equal(strstr(timing.kernel, "fill") == NULL, i % 500 == 499);
        sum += timing.device_us;
    }
    assert_ok(dev_timer_finish(session, &outer, &timing));
    assert_true(sum > 0 && sum > timing.device_us - 0.01 && sum < timing.device_us + 0.01);
    assert_ok(dev_timer_finish(session, &empty, &timing));
    assert_true(timing.device_us == 0);
    assert_string_equal(timing.kernel, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        session_test(transfers_of_every_size_arrive_whole),
        session_test(queued_transfers_keep_their_order),
        session_test(many_small_transfers_keep_their_order),
        session_test(offsets_past_4_gib_work),
        session_test(reused_memory_reads_as_zeros),
        session_test(views_share_memory_and_outlive_their_base),
        session_test(a_quantised_view_holds_its_own_elements_and_scales),
        session_test(the_parts_of_each_kind_of_type_have_their_layouts),
        session_test(an_ordered_tensor_has_views_of_whole_matrices_only),
        session_test(queued_work_keeps_what_it_uses),
        session_test(empty_matmuls_work),
        session_test(nested_timers_add_up_and_name_the_kernel),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
