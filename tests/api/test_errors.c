/* What the library refuses at the call, and how the device's errors follow the data. */
#include <stdlib.h>

#include "tests/api/fixture.h"

static void bad_layouts_are_refused(void **state)
{
    dev_session_t *session = *state;
    const struct {
        dev_layout_t layout;
        dev_status_t status;
        const char *message;
    } cases[] = {
        {{(dev_dtype_t)77, 1, {1}}, DEV_ERR_TYPE, "77 is not a type"},
        {{DEV_F32, 9, {1}}, DEV_ERR_SHAPE, "rank is 9"},
        {{DEV_F32, 2, {4, -1}}, DEV_ERR_SHAPE, "f32[4, -1] has a negative"},
        {{DEV_F32, 2, {INT64_C(1) << 32, INT64_C(1) << 32}},
         DEV_ERR_LIMIT,
         "4294967296] overflows"},
        {{DEV_F32, 3, {INT64_MAX, 0, INT64_MAX}}, DEV_ERR_LIMIT, "overflows"},
        {{DEV_MXFP4, 0, {0}}, DEV_ERR_SHAPE, "needs a dimension"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        dev_tensor_t tensor;
        assert_status(dev_tensor_create(session, &cases[i].layout, &tensor), cases[i].status,
                      cases[i].message);
        assert_int_equal(dev_layout_bytes(&cases[i].layout), 0);
    }
    assert_ok(dev_session_wait(session));
}

static void a_refused_call_changes_nothing(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t a = make_matrix(session, DEV_F32, 2, 3), b = make_matrix(session, DEV_F32, 4, 2);
    dev_tensor_t half = make_matrix(session, DEV_F16, 3, 2), view;
    dev_tensor_t out = make_matrix(session, DEV_F32, 2, 2);
    char bytes[17] = "";
    assert_ok(dev_fill(session, 7, out));
    assert_status(dev_matmul(session, a, b, out, NULL), DEV_ERR_SHAPE,
                  "matmul: K differs: a is f32[2, 3], with K = 3, and b is f32[4, 2], with K = 4");
    assert_status(dev_matmul(session, a, half, out, NULL), DEV_ERR_TYPE,
                  "f32 × f16 is not defined");
    assert_status(dev_matmul(session, out, out, out, NULL), DEV_ERR_INVALID,
                  "shares memory with a");
    assert_status(dev_copy(session, a, out), DEV_ERR_SHAPE, "f32[2, 3] and out is f32[2, 2]");
    assert_status(dev_tensor_write(session, out, 0, bytes, 17), DEV_ERR_RANGE,
                  "17 bytes at offset 0 are not all in f32[2, 2], which has 16");
    assert_status(dev_tensor_read(session, out, SIZE_MAX, bytes, 2), DEV_ERR_RANGE,
                  "offset 18446744073709551615");
    assert_status(dev_tensor_view_rows(session, out, 1, 2, &view), DEV_ERR_RANGE,
                  "2 rows from row 1");
    assert_status(dev_tensor_view_rows(session, out, 1, INT64_MAX, &view), DEV_ERR_RANGE, "rows");
    assert_status(dev_tensor_view_shape(session, out, 1, (int64_t[]){5}, &view), DEV_ERR_SHAPE,
                  "f32[2, 2] cannot be seen as f32[5]");
    assert_all(session, out, 7);
    assert_ok(dev_session_wait(session));
}

static void null_freed_and_foreign_handles_are_told_apart(void **state)
{
    dev_session_t *session = *state, *other = daemon_session(&shared_daemon);
    dev_tensor_t foreign = make_matrix(other, DEV_F32, 1, 1);
    dev_tensor_t tensor = make_matrix(session, DEV_F32, 1, 1), freed = tensor;
    assert_ok(dev_tensor_free(session, &tensor));
    assert_ok(dev_tensor_free(session, &tensor));
    dev_tensor_t successor = make_matrix(session, DEV_F32, 1, 1); /* in the same slot */

    assert_status(dev_fill(session, 1, tensor), DEV_ERR_HANDLE, "out is a null tensor");
    assert_status(dev_fill(session, 1, freed), DEV_ERR_HANDLE, "has been freed");
    assert_status(dev_tensor_free(session, &freed), DEV_ERR_HANDLE, "has been freed");
    assert_status(dev_copy(session, foreign, successor), DEV_ERR_HANDLE,
                  "not belong to this session");
    assert_status(dev_fill(session, 1, (dev_tensor_t){UINT64_MAX}), DEV_ERR_HANDLE, "not belong");
    assert_all(session, successor, 0);
    dev_session_close(&other);
}

static void null_pointers_and_bad_options_are_errors(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t a = make_matrix(session, DEV_F32, 1, 1), c = make_matrix(session, DEV_F32, 1, 1);
    assert_status(dev_session_wait(NULL), DEV_ERR_INVALID, "session is NULL");
    assert_status(dev_tensor_create(session, NULL, &a), DEV_ERR_INVALID, "layout is NULL");
    assert_status(dev_tensor_write(session, a, 0, NULL, 4), DEV_ERR_INVALID, "data is NULL");
    assert_status(dev_matmul(session, a, a, c, &(dev_matmul_options_t){.transpose_a = true}),
                  DEV_ERR_INVALID, "size is 0");

    /* An older caller's struct is shorter, and a newer one's is longer. */
    struct {
        dev_matmul_options_t known;
        uint64_t newer;
    } options = {{.size = offsetof(dev_matmul_options_t, bias), .bias = {12345}}, 0};
    assert_ok(dev_matmul(session, a, a, c, &options.known));
    options.known = (dev_matmul_options_t){.size = sizeof options};
    assert_ok(dev_matmul(session, a, a, c, &options.known));
    options.newer = 1;
    assert_status(dev_matmul(session, a, a, c, &options.known), DEV_ERR_UNSUPPORTED, "upgrade");
}

/* A field that was added in padding would leave the size as it was, and read an old caller's junk.
 */
#define assert_ends_with(type, field)                                                              \
    assert_int_equal(offsetof(type, field) + sizeof((type){0}.field), sizeof(type))

static void no_sized_struct_ends_in_padding(void **state)
{
    (void)state;
    assert_ends_with(dev_connect_options_t, reserved);
    assert_ends_with(dev_session_stats_t, bytes_read);
    assert_ends_with(dev_matmul_options_t, bias);
    assert_ends_with(dev_quantize_options_t, zero_point);
    assert_ends_with(dev_activate_options_t, limit);
    assert_ends_with(dev_checkpoint_options_t, exclude);
    assert_ends_with(dev_load_options_t, overrides);
    assert_ends_with(dev_fetch_options_t, context);
    assert_ends_with(dev_publish_options_t, reserved);
    assert_ends_with(dev_timing_t, kernel);
}

static void a_reserved_byte_is_a_newer_option(void **state)
{
    dev_session_t *session = *state, *other;
    dev_node_t *node;
    dev_connect_options_t connecting = {
        .size = sizeof connecting, .endpoint = shared_daemon.endpoint, .reserved = {1}};
    dev_quantize_options_t quantizing = {.size = sizeof quantizing, .reserved = {[2] = 1}};
    dev_publish_options_t publishing = {.size = sizeof publishing, .reserved = {1}};
    dev_tensor_t in = make_matrix(session, DEV_F32, 1, 2),
                 out = make_matrix(session, DEV_QINT8, 1, 2);
    assert_status(dev_session_open(&connecting, &other), DEV_ERR_UNSUPPORTED, "upgrade");
    assert_status(dev_node_open(&connecting, &node), DEV_ERR_UNSUPPORTED, "upgrade");
    assert_status(dev_quantize(session, in, out, &quantizing), DEV_ERR_UNSUPPORTED, "upgrade");
    assert_status(dev_module_publish(session, (dev_module_t){0}, "m", &publishing),
                  DEV_ERR_UNSUPPORTED, "upgrade");
}

static void a_result_fits_an_older_or_a_newer_caller(void **state)
{
    dev_session_t *session = *state;
    make_matrix(session, DEV_F32, 1, 1);
    dev_session_stats_t older = {.size = offsetof(dev_session_stats_t, bytes_read),
                                 .bytes_read = 77};
    assert_ok(dev_session_stats(session, &older));
    assert_int_equal(older.commands, 1);
    assert_int_equal(older.bytes_read, 77);
    assert_status(dev_session_stats(session, &(dev_session_stats_t){0}), DEV_ERR_INVALID,
                  "out_stats->size is 0");

    dev_timer_t timer;
    struct {
        dev_timing_t known;
        uint64_t later;
    } newer = {{.size = sizeof newer}, 77};
    assert_ok(dev_timer_start(session, &timer));
    assert_ok(dev_timer_stop(session, timer));
    assert_ok(dev_timer_finish(session, &timer, &newer.known));
    assert_int_equal(newer.known.size, sizeof newer);
    assert_int_equal(newer.later, 0);
}

static void a_failed_create_spoils_only_what_reads_it(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t huge = make_matrix(session, DEV_F32, INT64_C(1) << 44, 2), row;
    dev_tensor_t first = make_matrix(session, DEV_F32, 1, 2);
    dev_tensor_t second = make_matrix(session, DEV_F32, 1, 2);
    dev_tensor_t other = make_matrix(session, DEV_F32, 1, 2);
    const char *error = "create (command 1): f32[17592186044416, 2]: cannot allocate 128 TiB";
    float values[2] = {3, 3};
    assert_ok(dev_tensor_view_rows(session, huge, 0, 1, &row));
    assert_ok(dev_copy(session, row, first));
    assert_ok(dev_copy(session, first, second));
    assert_ok(dev_fill(session, 5, other));

    assert_all(session, other, 5);
    assert_status(dev_session_wait(session), DEV_ERR_NO_MEMORY, error);
    assert_ok(dev_session_wait(session));
    assert_status(dev_tensor_read(session, second, 0, values, 8), DEV_ERR_NO_MEMORY, error);
    assert_ok(dev_session_wait(session));

    assert_ok(dev_tensor_write(session, second, 0, values, 4));
    assert_status(dev_tensor_read(session, second, 0, values, 4), DEV_ERR_NO_MEMORY, error);
    assert_ok(dev_tensor_write(session, second, 4, values, 4));
    assert_all(session, second, 3);
    assert_ok(dev_copy(session, other, first));
    assert_all(session, first, 5);
    assert_ok(dev_tensor_free(session, &huge));
    assert_ok(dev_session_wait(session));
}

/* Fails on the device, with `index` in its message, and spoils `out`. */
static void gather_badly(dev_session_t *session, int32_t index, dev_tensor_t out)
{
    dev_layout_t layout;
    dev_tensor_t indices;
    assert_ok(dev_tensor_layout(session, out, &layout));
    assert_ok(
        dev_tensor_create(session, &(dev_layout_t){DEV_INT32, 1, {layout.shape[0]}}, &indices));
    assert_ok(dev_fill(session, index, indices));
    assert_ok(
        dev_gather_rows(session, make_matrix(session, DEV_F32, 1, layout.shape[1]), indices, out));
}

/* Behind a long op, the copy is on the device's stream before the gather is known to have failed.
 */
static void a_late_failure_spoils_what_was_queued_behind_it(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t big = make_matrix(session, DEV_F32, 512, 512), good, bad;
    dev_tensor_t both = make_matrix(session, DEV_F32, 2, 4);
    dev_tensor_t copy = make_matrix(session, DEV_F32, 2, 4);
    float value;
    assert_ok(dev_tensor_view_rows(session, both, 0, 1, &good));
    assert_ok(dev_tensor_view_rows(session, both, 1, 1, &bad));
    assert_ok(dev_matmul(session, big, big, make_matrix(session, DEV_F32, 512, 512), NULL));
    gather_badly(session, 41, bad);
    assert_ok(dev_copy(session, both, copy));
    assert_status(dev_tensor_read(session, copy, 0, &value, 4), DEV_ERR_RANGE, "is 41");
    assert_contains(dev_last_error(), "gather_rows (command ");
    assert_all(session, good, 0);
    assert_ok(dev_session_wait(session));
}

static void a_wait_gives_the_first_error_that_no_call_reported(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t outs[3];
    float value;
    for (int i = 0; i < 3; i++)
        gather_badly(session, 100 + i, outs[i] = make_matrix(session, DEV_F32, 1, 1));
    assert_status(dev_tensor_read(session, outs[0], 0, &value, 4), DEV_ERR_RANGE, "is 100");
    assert_ok(dev_tensor_read_queued(session, outs[2], 0, &value, 4));
    assert_status(dev_session_wait(session), DEV_ERR_RANGE, "is 101");
    assert_ok(dev_session_wait(session));

    assert_ok(dev_tensor_read_queued(session, outs[2], 0, &value, 4));
    assert_status(dev_session_wait(session), DEV_ERR_RANGE, "is 102");
}

static void a_timer_leaves_the_errors_to_the_next_wait(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t first = make_matrix(session, DEV_F32, 1, 1);
    dev_timer_t timer;
    float value;
    assert_ok(dev_timer_start(session, &timer));
    gather_badly(session, 100, first);
    gather_badly(session, 101, make_matrix(session, DEV_F32, 1, 1));
    assert_ok(dev_timer_stop(session, timer));
    assert_ok(dev_timer_finish(session, &timer, &(dev_timing_t){.size = sizeof(dev_timing_t)}));
    assert_status(dev_tensor_read(session, first, 0, &value, 4), DEV_ERR_RANGE, "is 100");
    assert_status(dev_session_wait(session), DEV_ERR_RANGE, "is 101");
}

static void counts_on_the_host_are_checked_at_the_call(void **state)
{
    dev_session_t *session = *state;
    dev_tensor_t a = make_matrix(session, DEV_F32, 5, 3), out = make_matrix(session, DEV_F32, 5, 4),
                 b;
    assert_ok(dev_tensor_create(session, &(dev_layout_t){DEV_F32, 3, {2, 3, 4}}, &b));
    assert_status(dev_grouped_matmul_host(session, a, b, (int64_t[]){2, -1}, 2, out, NULL),
                  DEV_ERR_RANGE, "group 1 has the negative count -1");
    assert_status(dev_grouped_matmul_host(session, a, b, (int64_t[]){2, INT64_MAX}, 2, out, NULL),
                  DEV_ERR_RANGE, "past the 5 rows");
    assert_status(dev_grouped_matmul_host(session, a, b, (int64_t[]){2}, 1, out, NULL),
                  DEV_ERR_SHAPE, "counts is int64[1], but must be int64[2]");
    assert_ok(dev_fill(session, 1, a));
    assert_ok(dev_fill(session, 2, b));
    assert_ok(dev_grouped_matmul_host(session, a, b, (int64_t[]){2, 3}, 2, out, NULL));
    assert_all(session, out, 6);
    assert_ok(dev_session_wait(session));
    assert_int_equal(daemon_device(&shared_daemon).memory_used, (15 + 20 + 24) * sizeof(float));
}

static void the_session_memory_limit_is_each_sessions_own(void **state)
{
    (void)state;
    daemon_t daemon = daemon_start((const char *[]){"--session-memory", "3M", NULL});
    dev_session_t *session = daemon_session(&daemon), *other = daemon_session(&daemon);
    dev_tensor_t first = make_matrix(session, DEV_UINT8, 2, MIB);
    make_matrix(session, DEV_UINT8, 2, MIB);
    assert_status(dev_session_wait(session), DEV_ERR_LIMIT,
                  "holds 2 MiB, and devd's --session-memory is 3 MiB");
    make_matrix(other, DEV_UINT8, 3, MIB);
    assert_ok(dev_session_wait(other));
    assert_ok(dev_tensor_free(session, &first));
    make_matrix(session, DEV_UINT8, 3, MIB);
    assert_ok(dev_session_wait(session));
    dev_session_close(&session);
    dev_session_close(&other);
    daemon_stop(&daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        session_test(bad_layouts_are_refused),
        session_test(a_refused_call_changes_nothing),
        session_test(null_freed_and_foreign_handles_are_told_apart),
        session_test(null_pointers_and_bad_options_are_errors),
        cmocka_unit_test(no_sized_struct_ends_in_padding),
        session_test(a_reserved_byte_is_a_newer_option),
        session_test(a_result_fits_an_older_or_a_newer_caller),
        session_test(a_failed_create_spoils_only_what_reads_it),
        session_test(a_late_failure_spoils_what_was_queued_behind_it),
        session_test(a_wait_gives_the_first_error_that_no_call_reported),
        session_test(a_timer_leaves_the_errors_to_the_next_wait),
        session_test(counts_on_the_host_are_checked_at_the_call),
        cmocka_unit_test(the_session_memory_limit_is_each_sessions_own),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
