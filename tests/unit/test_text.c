/* What people type: endpoints, sizes and times; and others' text made safe to print. */
#include "proto/base/units.h"
#include "proto/transport/endpoint.h"
#include "tests/test.h"

#include <stdio.h>
#include <stdlib.h>

static dev_error_t err;

static void endpoints_take_every_documented_form(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"node7", "tcp://node7:7717"},
        {"node7:80", "tcp://node7:80"},
        {"tcp://10.0.0.1:0", "tcp://10.0.0.1:0"},
        {"tcp://node-7.example", "tcp://node-7.example:7717"},
        {"*:1", "tcp://*:1"},
        {"::1", "tcp://[::1]:7717"},
        {"[::1]", "tcp://[::1]:7717"},
        {"tcp://[fe80::1%lo]:9", "tcp://[fe80::1%lo]:9"},
        {"ipc://a b/é.sock", "ipc://a b/é.sock"},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++) {
        dev_endpoint_t endpoint;
        assert_int_equal(dev_endpoint_parse(cases[i][0], &endpoint, &err), DEV_OK);
        assert_string_equal(dev_endpoint_text(&endpoint).text, cases[i][1]);
    }
}

static void bad_endpoints_name_their_fault(void **state)
{
    (void)state;
    char long_path[128] = "ipc://";
    memset(long_path + 6, 'x', 108);
    const char *const cases[][2] = {
        {"", "HOST:PORT"},
        {":80", "HOST:PORT"},
        {"a b", "HOST:PORT"},
        {"/run/devd.sock", "ipc://PATH"},
        {"[::1]x", "HOST:PORT"},
        {"node:", "its port is \"\""},
        {"node:65536", "from 0 to 65535"},
        {"udp://node", "tcp:// or ipc://"},
        {"ipc://", "has 0 bytes"},
        {long_path, "has 108 bytes, but must have 1 to 107"},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++) {
        dev_endpoint_t endpoint;
        assert_int_equal(dev_endpoint_parse(cases[i][0], &endpoint, &err), DEV_ERR_INVALID);
        assert_contains(err.message, cases[i][1]);
    }
}

static void sizes_are_read_as_people_type_them(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {
        {"0", 0},        {"4096", 4096},     {"12B", 12},          {"256M", 1U << 28},
        {"64kb", 65536}, {"2GiB", 1U << 31}, {"1.5 Gi", 3U << 29}, {"1024T", UINT64_C(1) << 50}};
    static const char *const bad[] = {"", "M", "-1", "1.5", "1e3", "2X", "1MiBs", "1025T", "1..2K"};
    uint64_t bytes;
    for (size_t i = 0; i < DEV_COUNT(good); i++) {
        assert_int_equal(dev_parse_size("--size", good[i].text, &bytes, &err), DEV_OK);
        assert_int_equal(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < DEV_COUNT(bad); i++)
        assert_int_equal(dev_parse_size("--size", bad[i], &bytes, &err), DEV_ERR_INVALID);
    assert_string_equal(dev_size_text(1023).text, "1023 B");
    assert_string_equal(dev_size_text(3U << 29).text, "1.5 GiB");
}

static void seconds_are_positive(void **state)
{
    (void)state;
    int64_t ns;
    assert_int_equal(dev_parse_seconds("--lease", "0.25", &ns, &err), DEV_OK);
    assert_int_equal(ns, 250000000);
    assert_int_equal(dev_parse_seconds("--lease", "0", &ns, &err), DEV_ERR_INVALID);
    assert_int_equal(dev_parse_seconds("--lease", "nan", &ns, &err), DEV_ERR_INVALID);
    assert_contains(err.message, "--lease is \"nan\"");
}

static void others_text_becomes_printable_utf8(void **state)
{
    (void)state;
    static const char text[] = "é×😀 a\nb\0c\x1B[0m \xC2\x9B \xC0\xAF \xED\xA0\x80 \xFF \xE2\x82";
    assert_string_equal(dev_text_printable(text, sizeof text - 1).text,
                        "é×😀 a?b?c?[0m ?? ?? ??? ? ??");
}

static void json_escapes_what_text_replaces(void **state)
{
    (void)state;
    static const unsigned codes[] = {0x061C, 0x200E, 0x200F, 0x2028, 0x2029, 0x202A, 0x202B,
                                     0x202C, 0x202D, 0x202E, 0x2066, 0x2067, 0x2068, 0x2069};
    size_t found = 0;
    for (unsigned code = 0xA0; code < 0xD800; code++) {
        char text[4] = {(char)(0xE0 | code >> 12), (char)(0x80 | (code >> 6 & 63)),
                        (char)(0x80 | (code & 63))};
        if (code < 0x800)
            text[1] |= 0x40;
        const char *character = text + (code < 0x800);
        char name[4], escape[8];
        bool listed = found < DEV_COUNT(codes) && code == codes[found];
        found += listed;
        snprintf(escape, sizeof escape, "\\u%04X", code);
        assert_string_equal(dev_text_printable(character, strlen(character)).text,
                            listed ? &"???"[code < 0x800] : character);
        char *json = dev_text_escape_json(character);
        assert_string_equal(json, listed ? escape : character);
        free(json);
        dev_text_copy_name(name, sizeof name, character, strlen(character));
        assert_string_equal(name, character);
    }
    assert_int_equal(found, DEV_COUNT(codes));

    char *json = dev_text_escape_json("[\n\"\x7F\xC2\x9B\xFF😀\"]");
    assert_string_equal(json, "[\n\"\\u007F\\u009B?😀\"]");
    free(json);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(endpoints_take_every_documented_form),
        cmocka_unit_test(bad_endpoints_name_their_fault),
        cmocka_unit_test(sizes_are_read_as_people_type_them),
        cmocka_unit_test(seconds_are_positive),
        cmocka_unit_test(others_text_becomes_printable_utf8),
        cmocka_unit_test(json_escapes_what_text_replaces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
