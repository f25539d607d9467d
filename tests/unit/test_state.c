/* States in memory, and what happens to their files. tests/e2e/test_checkpoints.py has the rest. */
#include "client/lib/checkpoint/state.h"
#include "tests/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define assert_fails(call, status, part)                                                           \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_contains(dev_last_error(), part);                                                   \
    } while (0)
#define assert_ok(call) assert_int_equal(call, DEV_OK)

static const dev_layout_t vector = {DEV_F32, 1, {4}};
static char bytes[4096], folder[PATH_MAX];
static dev_file_path_t path;
static dev_state_t *state, *opened;

static int set_up(void **unused)
{
    (void)unused;
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)(i % 251);
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/devd-state-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(folder));
    path = dev_file_path_join(folder, "model.safetensors");
    return dev_state_create(&state);
}

/* The folder goes only if nothing else was left in it. */
static int tear_down(void **unused)
{
    (void)unused;
    dev_state_destroy(&state);
    dev_state_destroy(&opened);
    unlink(path.text);
    return rmdir(folder);
}

static void save_and_open(void)
{
    assert_ok(dev_state_save(state, path.text));
    assert_ok(dev_state_open(path.text, NULL, &opened));
}

static void test_a_tie_shares_its_bytes_and_counts_once(void **unused)
{
    (void)unused;
    char read[4];
    assert_ok(dev_state_add(state, "a", &vector, bytes));
    assert_ok(dev_state_tie(state, "b", "a"));
    assert_ok(dev_state_tie(state, "c", "b"));
    assert_ok(dev_state_set_metadata(state, "key", "first"));
    assert_ok(dev_state_set_metadata(state, "key", "second"));
    save_and_open();
    const dev_contents_t *contents = dev_state_contents(opened);
    assert_int_equal(contents->entry_count, 3);
    assert_int_equal(contents->bytes, 16);
    assert_string_equal(contents->entries[2]->tied_to, "a");
    assert_int_equal(contents->metadata_count, 1);
    assert_string_equal(contents->metadata[0]->value, "second");
    assert_ok(dev_state_read(opened, "c", 12, read, sizeof read));
    assert_memory_equal(read, bytes + 12, sizeof read);
    assert_fails(dev_state_read(opened, "c", 13, read, 4), DEV_ERR_RANGE, "which has 16");
    assert_fails(dev_state_read(opened, "c", SIZE_MAX, read, 4), DEV_ERR_RANGE, "which has 16");
    assert_fails(dev_state_read(opened, "d", 0, read, 4), DEV_ERR_NOT_FOUND, "no entry \"d\"");
}

static void test_a_bad_entry_changes_nothing(void **unused)
{
    (void)unused;
    char long_name[DEV_MAX_NAME_BYTES + 2] = "";
    memset(long_name, 'n', DEV_MAX_NAME_BYTES + 1);
    const int64_t odd[] = {3}, huge[] = {INT64_MAX, INT64_MAX};
    assert_ok(dev_state_add(state, "a", &vector, bytes));
    assert_fails(dev_state_add(state, "a", &vector, bytes), DEV_ERR_INVALID, "already has");
    assert_fails(dev_state_add(state, "", &vector, bytes), DEV_ERR_INVALID, "cannot be named");
    assert_fails(dev_state_add(state, "__metadata__", &vector, bytes), DEV_ERR_INVALID, "named");
    assert_fails(dev_state_add(state, "\xFF", &vector, bytes), DEV_ERR_INVALID, "not UTF-8");
    assert_fails(dev_state_add(state, long_name, &vector, bytes), DEV_ERR_LIMIT, "1025 bytes");
    assert_fails(dev_state_add(state, "b", &vector, NULL), DEV_ERR_INVALID, "data is NULL");
    assert_fails(dev_state_add_opaque(state, "b", "f128", 1, odd, bytes), DEV_ERR_TYPE, "f128");
    assert_fails(dev_state_add_opaque(state, "b", "f4", 1, odd, bytes), DEV_ERR_SHAPE, "4 bits");
    assert_fails(dev_state_add_opaque(state, "b", "f64", 2, huge, bytes), DEV_ERR_LIMIT, "2^48");
    assert_fails(dev_state_tie(state, "b", "z"), DEV_ERR_NOT_FOUND, "no entry \"z\"");
    assert_fails(dev_state_set_metadata(state, "k", "\xC0"), DEV_ERR_INVALID, "not UTF-8");
    assert_int_equal(dev_state_contents(state)->entry_count, 1);
    assert_int_equal(dev_state_contents(state)->bytes, 16);
    assert_ok(dev_state_add(state, long_name + 1, &(dev_layout_t){DEV_MXFP8, 1, {3}}, bytes));
    save_and_open();
    assert_non_null(dev_state_find(opened, long_name + 1));
}

static void test_every_name_is_found_among_many(void **unused)
{
    (void)unused;
    enum { COUNT = 50000 };
    char name[32];
    for (int i = 0; i < COUNT; i++) {
        sprintf(name, "layers.%d.weight", i);
        assert_ok(dev_state_add(state, name, &vector, bytes + i % 251));
    }
    save_and_open();
    for (int i = 0; i < COUNT; i++) {
        sprintf(name, "layers.%d.weight", i);
        assert_int_equal(dev_state_find(opened, name)->index, i);
    }
    assert_null(dev_state_find(opened, "layers.weight"));
}

static void test_quantised_entries_reload_as_they_were(void **unused)
{
    (void)unused;
    static const dev_dtype_t dtypes[] = {DEV_MXFP4, DEV_MXFP8, DEV_MXFP8_E5M2, DEV_QINT8};
    static const dev_layout_t shapes[] = {
        {0, 2, {3, 64}}, {0, 2, {3, 33}}, {0, 1, {32}},
        {0, 2, {0, 32}}, {0, 2, {3, 0}},  {0, 8, {2, 1, 1, 1, 1, 1, 3, 96}},
    };
    char name[32], read[sizeof bytes];
    for (size_t i = 0; i < DEV_COUNT(dtypes) * DEV_COUNT(shapes); i++) {
        dev_layout_t layout = shapes[i / DEV_COUNT(dtypes)];
        layout.dtype = dtypes[i % DEV_COUNT(dtypes)];
        sprintf(name, "w%zu", i);
        assert_ok(dev_state_add(state, name, &layout, bytes + i));
    }
    save_and_open();
    assert_int_equal(dev_state_count(opened), dev_state_count(state));
    assert_int_equal(dev_state_contents(opened)->metadata_count, 0);
    for (size_t i = 0; i < dev_state_count(state); i++) {
        const dev_state_entry_t *before = dev_state_entry(state, i);
        const dev_state_entry_t *after = dev_state_find(opened, before->info.name);
        assert_memory_equal(&after->layout, &before->layout, sizeof after->layout);
        size_t size = before->info.bytes, skipped = size / 2; /* across the two parts */
        assert_ok(dev_state_read(opened, after->info.name, skipped, read, size - skipped));
        assert_memory_equal(read, bytes + i + skipped, size - skipped);
    }
}

static void test_names_that_a_file_cannot_tell_apart_are_refused(void **unused)
{
    (void)unused;
    assert_ok(dev_state_add(state, "w", &(dev_layout_t){DEV_MXFP4, 1, {32}}, bytes));
    assert_ok(dev_state_add(state, "w_scales", &vector, bytes));
    assert_fails(dev_state_save(state, path.text), DEV_ERR_INVALID, "saved as \"w_scales\"");
    assert_ok(dev_state_tie(state, "note", "w"));
    assert_ok(dev_state_set_metadata(state, "note", "hello"));
    assert_fails(dev_state_save(state, path.text), DEV_ERR_INVALID, "\"note\" has another use");
    assert_int_not_equal(access(path.text, F_OK), 0);
}

static dev_status_t fail_late(void *context, const dev_state_entry_t *entry, uint64_t offset,
                              void *data, size_t size, dev_error_t *err)
{
    (void)context;
    memset(data, 0, size);
    return offset + size < entry->info.bytes ? DEV_OK : dev_fail(err, DEV_ERR_TIMEOUT, "too late");
}

static void test_a_failed_save_leaves_the_former_file(void **unused)
{
    (void)unused;
    dev_error_t err;
    assert_ok(dev_state_add(state, "a", &vector, bytes));
    assert_ok(dev_state_save(state, path.text));
    dev_entry_info_t info = {
        .name = "b", .dtype = "uint8", .rank = 1, .shape = &(int64_t){5 << 20}};
    dev_source_t source = {.kind = DEV_SOURCE_READER, .reader.read = fail_late};
    assert_ok(dev_state_append(state, &info, 0, &source, &err));
    assert_fails(dev_state_save(state, path.text), DEV_ERR_TIMEOUT, "too late");
    assert_ok(dev_state_open(path.text, NULL, &opened));
    assert_int_equal(dev_state_count(opened), 1);
}

static void test_a_state_saves_over_its_own_file_and_keeps_the_mode(void **unused)
{
    (void)unused;
    struct stat found;
    char read[16];
    assert_ok(dev_state_add(state, "a", &vector, bytes));
    save_and_open();
    assert_int_equal(chmod(path.text, 0660), 0);
    assert_ok(dev_state_save(opened, path.text));
    assert_ok(dev_state_read(opened, "a", 0, read, sizeof read));
    assert_memory_equal(read, bytes, sizeof read);
    assert_int_equal(stat(path.text, &found), 0);
    assert_int_equal(found.st_mode & 0777, 0660);
    assert_fails(dev_state_save(state, folder), DEV_ERR_SYSTEM, "a folder");
}

static void test_a_file_that_changes_is_an_error(void **unused)
{
    (void)unused;
    char read[16];
    assert_ok(dev_state_add(state, "a", &vector, bytes));
    save_and_open();
    assert_int_equal(truncate(path.text, 4096), 0);
    assert_fails(dev_state_read(opened, "a", 0, read, 16), DEV_ERR_FORMAT, "has changed");
    assert_int_equal(truncate(path.text, 0), 0);
    assert_fails(dev_state_read(opened, "a", 0, read, 16), DEV_ERR_FORMAT, "has changed");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_a_tie_shares_its_bytes_and_counts_once),
        TEST(test_a_bad_entry_changes_nothing),
        TEST(test_every_name_is_found_among_many),
        TEST(test_quantised_entries_reload_as_they_were),
        TEST(test_names_that_a_file_cannot_tell_apart_are_refused),
        TEST(test_a_failed_save_leaves_the_former_file),
        TEST(test_a_state_saves_over_its_own_file_and_keeps_the_mode),
        TEST(test_a_file_that_changes_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
