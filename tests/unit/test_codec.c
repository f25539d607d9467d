/* MessagePack, commands and replies, from good, damaged and random bytes. */
#include "kernels/reference/host.h"
#include "proto/wire/caps.h"
#include "proto/wire/view.h"
#include "tests/test.h"

static dev_reader_t reader;
static dev_error_t err;

static dev_status_t unpack(const void *bytes, size_t size, dev_command_t *out_command)
{
    msgpack_object object;
    dev_reader_start(&reader, bytes, size);
    DEV_TRY(dev_reader_next(&reader, &object, &err));
    return dev_command_unpack(&object, out_command, &err);
}

#define UNPACK(literal, command) unpack(literal, sizeof(literal) - 1, command)

static void the_largest_command_fits_and_every_prefix_is_truncated(void **state)
{
    (void)state;
    dev_command_t sent = {.code = DEV_CMD_CREATE, .target = INT64_MAX}, got = {0};
    for (int i = 0; i < 2 + DEV_MAX_RANK; i++)
        sent.params[i].integer = INT64_MIN + i;
    char bytes[DEV_MAX_COMMAND_BYTES];
    dev_writer_t writer;
    dev_writer_init(&writer, bytes, sizeof bytes);
    dev_command_pack(&sent, &writer);
    assert_false(writer.overflowed);
    assert_int_equal(unpack(bytes, writer.size, &got), DEV_OK);
    assert_int_equal(got.target, sent.target);
    assert_memory_equal(got.params, sent.params, sizeof got.params);
    for (size_t size = 0; size < writer.size; size++) {
        assert_int_equal(unpack(bytes, size, &got), DEV_ERR_PROTOCOL);
        assert_contains(err.message, "is truncated");
    }
}

static void claimed_counts_and_depth_are_bounded(void **state)
{
    (void)state;
    dev_command_t command;
    assert_int_equal(UNPACK("\xDD\x15\x55\x55\x55", &command), DEV_ERR_PROTOCOL);
    assert_contains(err.message, "at byte 0 of 5 is truncated");
    assert_int_equal(UNPACK("\x92\xDF\xFF\xFF\xFF\xFF\x01", &command), DEV_ERR_PROTOCOL);
    assert_contains(err.message, "is truncated");
    char nested[100] = "";
    memset(nested, 0x91, sizeof nested - 1);
    assert_int_equal(unpack(nested, sizeof nested, &command), DEV_ERR_PROTOCOL);
    assert_contains(err.message, "nests deeper than 32");
}

static void other_encoders_numbers_are_understood(void **state)
{
    (void)state;
    dev_command_t command = {0};
    /* [fill, 2.0, [], [3]]: a whole float for a handle, an integer for a real. */
    assert_int_equal(UNPACK("\x94\x11\xCA\x40\x00\x00\x00\x90\x91\x03", &command), DEV_OK);
    assert_true(command.target == 2 && command.params[0].real == 3 && !command.too_new);
    assert_int_equal(UNPACK("\x92\x11\xCA\x40\x20\x00\x00", &command), DEV_ERR_PROTOCOL); /* 2.5 */
}

static void empty_data_has_an_address(void **state)
{
    (void)state;
    dev_command_t command = {0};
    char bytes[] = {'\x95', DEV_CMD_MODULE_PUBLISH, 1, '\x90', '\x90', '\xA0'};
    assert_int_equal(unpack(bytes, sizeof bytes, &command), DEV_OK);
    assert_int_equal(command.data_size, 0);
    assert_non_null(command.data);
}

static void only_what_can_be_ignored_is(void **state)
{
    (void)state;
    dev_command_t command = {0};
    assert_int_equal(UNPACK("\x95\x10\x01\x92\x02\x00\x91\x00\xA1x", &command), DEV_OK);
    assert_false(command.too_new);
    assert_int_equal(UNPACK("\x93\x10\x01\x92\x02\x03", &command), DEV_OK); /* copy has one input */
    assert_true(command.too_new);
    assert_int_equal(UNPACK("\x92\x7F\x01", &command), DEV_OK);
    assert_true(command.too_new);
}

/* The scan ahead of msgpack-c must end each object where msgpack-c does, whatever its first byte.
 */
static void the_scan_agrees_with_msgpack_on_every_format(void **state)
{
    (void)state;
    dev_random_t random = {1};
    for (int round = 0; round < 256 * 40; round++) {
        char bytes[64] = {(char)round};
        /* A 32-bit count stays small, since msgpack-c alone would allocate for it. */
        bool wide = (round & 0xFF) == 0xDD || (round & 0xFF) == 0xDF;
        for (int64_t i = wide ? 4 : 1 + dev_random_below(&random, 4); i < 64; i++)
            bytes[i] = (char)dev_random_below(&random, 9);
        msgpack_object object;
        msgpack_zone zone;
        size_t used = 0;
        msgpack_zone_init(&zone, 4096);
        bool whole = msgpack_unpack(bytes, sizeof bytes, &used, &zone, &object) > 0;
        msgpack_zone_destroy(&zone);
        dev_reader_start(&reader, bytes, sizeof bytes);
        assert_int_equal(dev_reader_next(&reader, &object, &err) == DEV_OK, whole);
        assert_true(!whole || reader.offset == used);
    }
}

static void check_inside(const dev_view_t *view, size_t storage_bytes)
{
    assert_int_equal(dev_layout_check(&view->layout, &err), DEV_OK);
    assert_int_equal(view->spans[DEV_SPAN_DATA].size, dev_layout_data_bytes(&view->layout));
    assert_int_equal(view->spans[DEV_SPAN_SCALES].size, dev_layout_scale_bytes(&view->layout));
    for (int i = 0; i < DEV_SPAN_COUNT; i++)
        assert_true(view->spans[i].offset + view->spans[i].size <= storage_bytes);
}

static dev_command_t random_command(uint64_t code, dev_random_t *random)
{
    static const int64_t values[] = {0, 0, 1,  1,  1,         2,         2,      3,
                                     4, 6, 33, -1, INT64_MAX, INT64_MIN, 1 << 24};
    dev_command_t command = {.code = code};
    for (int i = 0; i < DEV_MAX_PARAMS; i++)
        command.params[i].integer = values[dev_random_below(random, DEV_COUNT(values))];
    return command;
}

static void no_chain_of_views_leaves_its_storage(void **state)
{
    (void)state;
    dev_random_t random = {2};
    int derived = 0;
    for (int round = 0; round < 20000; round++) {
        dev_command_t command = random_command(DEV_CMD_CREATE, &random);
        command.params[0].integer = dev_random_below(&random, DEV_DTYPE_END + 1);
        while (round % 2 && command.params[0].integer >= DEV_QINT4 && dev_random_below(&random, 16))
            command.params[0].integer = dev_dtype_next((dev_dtype_t)command.params[0].integer);
        dev_view_t view, next;
        if (dev_view_create(&command, 1, &view, &err) != DEV_OK)
            continue;
        size_t storage_bytes = dev_view_storage_bytes(&view);
        for (int step = 0; step < 12; step++) {
            command = random_command(DEV_CMD_VIEW_ROWS + dev_random_below(&random, 4), &random);
            if (dev_view_derive(&view, &command, &next, &err) != DEV_OK)
                continue;
            check_inside(&next, storage_bytes);
            view = next;
            derived++;
        }
    }
    assert_true(derived > 5000);
}

static void a_device_lists_what_it_has(void **state)
{
    (void)state;
    dev_caps_t sent = {.ops = DEV_OP_BIT(DEV_OP_MATMUL) | DEV_OP_BIT(DEV_OP_FILL)};
    sent.matmul[DEV_F16][DEV_F16] = sent.matmul[DEV_F16][DEV_QINT8] = true;
    char bytes[256];
    dev_writer_t writer;
    msgpack_object map;
    dev_writer_init(&writer, bytes, sizeof bytes);
    dev_caps_pack(&sent, &writer);
    assert_int_equal(
        dev_reader_only(&reader, bytes, writer.size, MSGPACK_OBJECT_MAP, "", &map, &err), DEV_OK);
    dev_caps_t caps = dev_caps_unpack(&map);
    assert_memory_equal(&caps, &sent, sizeof caps);

    dev_op_t op = {DEV_OP_MATMUL, .in = {{.layout.dtype = DEV_MXFP8}, {.layout.dtype = DEV_MXFP4}}};
    assert_int_equal(dev_caps_check(&caps, &op, &err), DEV_ERR_UNSUPPORTED);
    assert_string_equal(err.message,
                        "this device lacks mxfp8 × mxfp4; it has f16 × f16, f16 × qint8");
    op.code = DEV_OP_CAST;
    assert_int_equal(dev_caps_check(&caps, &op, &err), DEV_ERR_UNSUPPORTED);
    assert_contains(err.message, "it has fill, matmul");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_largest_command_fits_and_every_prefix_is_truncated),
        cmocka_unit_test(claimed_counts_and_depth_are_bounded),
        cmocka_unit_test(other_encoders_numbers_are_understood),
        cmocka_unit_test(empty_data_has_an_address),
        cmocka_unit_test(only_what_can_be_ignored_is),
        cmocka_unit_test(the_scan_agrees_with_msgpack_on_every_format),
        cmocka_unit_test(no_chain_of_views_leaves_its_storage),
        cmocka_unit_test(a_device_lists_what_it_has),
    };
    dev_reader_init(&reader, &err);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    dev_reader_destroy(&reader);
    return failed;
}
