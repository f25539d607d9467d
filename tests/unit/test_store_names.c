/* Who may publish and drop a name, what it pins, and what comes back. */
#include "tests/unit/store_rig.h"

#define MANIFEST      "a manifest"
#define MANIFEST_PACK 4096

static const blob_t a = {1, LARGE}, b = {2, LARGE}, c = {3, LARGE};

static notice_t publish_lent(const user_t *user, const char *name, blob_t blob, bool keep,
                             const char *lender)
{
    blob_key_t key = key_of(blob);
    publication_t publication = {.tag = 7,
                                 .name = name,
                                 .user = user,
                                 .lender = lender,
                                 .keep = keep,
                                 .manifest = MANIFEST,
                                 .manifest_size = sizeof MANIFEST,
                                 .keys = &key,
                                 .key_count = 1};
    size_t files = open_files();
    assert_int_equal(blobs_publish(rig.blobs, &publication, &rig.err), DEV_OK);
    notice_t notice = next_notice();
    assert_int_equal(notice.tag, 7);
    end_load(&(blobs_load_t *){NULL}, files);
    return notice;
}

static notice_t publish(const user_t *user, const char *name, blob_t blob, bool keep)
{
    store(user, blob);
    return publish_lent(user, name, blob, keep, NULL);
}

static void assert_published(notice_t notice, durability_t durability, const char *owner)
{
    if (notice.kind != NOTICE_PUBLISHED || notice.durability != durability)
        fail_msg("kind %d, durability %d: %s", notice.kind, notice.durability,
                 notice.error.message);
    assert_string_equal(notice.owner, owner);
}

static void assert_refused(notice_t notice, dev_status_t status, const char *part)
{
    assert_int_equal(notice.kind, NOTICE_REFUSED);
    assert_int_equal(notice.error.status, status);
    assert_contains(notice.error.message, part);
}

static store_request_t request(store_request_t asked)
{
    store_submit(rig.store, &asked);
    while (!store_collect(rig.store))
        await_input(store_fd(rig.store));
    return asked;
}

static dev_status_t drop(const user_t *user, const char *name, const char *device)
{
    store_request_t asked = {.kind = STORE_DROP, .user = *user};
    snprintf(asked.about.name, sizeof asked.about.name, "%s", name);
    snprintf(asked.about.device, sizeof asked.about.device, "%s", device);
    return request(asked).error.status;
}

/* As msgpack-c prints it. */
static const char *page_after(store_cursor_t cursor)
{
    static char answer[DEV_MAX_BODY], text[2 * DEV_MAX_BODY];
    size_t size = request((store_request_t){.kind = STORE_LIST, .about = cursor, .answer = answer})
                      .answer_size;
    msgpack_unpacked page;
    msgpack_unpacked_init(&page);
    assert_int_equal(msgpack_unpack_next(&page, answer, size, NULL), MSGPACK_UNPACK_SUCCESS);
    msgpack_object_print_buffer(text, sizeof text, page.data);
    msgpack_unpacked_destroy(&page);
    return text;
}

static const char *listing(void)
{
    return page_after((store_cursor_t){.name = ""});
}

static void only_the_owner_or_an_admin_replaces_or_drops(void **state)
{
    (void)state;
    assert_published(publish(&ann, "m", a, false), DURABILITY_STORED, "ann");
    assert_refused(publish(&bob, "m", b, false), DEV_ERR_DENIED, "belongs to ann");
    assert_int_equal(drop(&bob, "m", ""), DEV_ERR_DENIED);
    start_worker("cpu:1");
    assert_refused(publish(&bob, "m", b, false), DEV_ERR_DENIED, "belongs to ann");
    assert_published(publish(&ann, "m", a, false), DURABILITY_STORED, "ann");

    assert_int_equal(drop(&ann, "m", "cpu:1"), DEV_OK);
    assert_int_equal(next_notice().kind, NOTICE_DROPPED);
    assert_int_equal(drop(&ann, "m", "cpu:1"), DEV_ERR_NOT_FOUND);
    assert_int_equal(drop(&root, "m", ""), DEV_OK);
    assert_published(publish(&bob, "m", b, false), DURABILITY_STORED, bob.name);
}

static void a_name_keeps_its_owner_who_gets_the_blobs(void **state)
{
    (void)state;
    publish(&ann, "m", a, true);
    assert_published(publish(&root, "m", b, true), DURABILITY_KEPT, "ann");
    assert_true(has(&ann, b));
    assert_published(publish_lent(&bob, "copy", b, true, "ann"), DURABILITY_KEPT, bob.name);
    assert_true(has(&bob, b) && !has(&bob, a));
    assert_published(publish_lent(&bob, "guess", a, false, NULL), DURABILITY_VOLATILE, bob.name);
}

static void a_published_module_pins_its_blobs_until_it_is_dropped(void **state)
{
    (void)state;
    start_store(LARGE_PACK + MANIFEST_PACK);
    assert_published(publish(&ann, "m", a, true), DURABILITY_KEPT, "ann");
    notice_t notice = publish(&ann, "n", b, false);
    assert_published(notice, DURABILITY_VOLATILE, "ann");
    assert_contains(notice.error.message, "--store-size is 308");
    assert_refused(publish(&ann, "m", b, true), DEV_ERR_LIMIT, "cannot keep the module \"m\"");

    start_store(1);
    assert_true(has(&ann, a));
    start_store(LARGE_PACK + MANIFEST_PACK);
    assert_int_equal(next_notice().kind, NOTICE_RESTORE);
    assert_int_equal(drop(&ann, "m", ""), DEV_OK);
    assert_published(publish(&ann, "n", b, true), DURABILITY_KEPT, "ann");
    assert_false(has(&ann, a));
}

static void a_blob_that_is_sent_again_is_pinned_again(void **state)
{
    (void)state;
    char path[512];
    start_store(LARGE_PACK + MANIFEST_PACK);
    publish(&ann, "m", a, true);
    find_files("packs/*", 0, path);
    flip_byte(path, 5);
    assert_false(has(&ann, a));
    store(&ann, a);
    store(&ann, b);
    assert_true(has(&ann, a) && !has(&ann, b));
}

static void assert_restores(const char *const *names)
{
    notice_t notice;
    blob_key_t manifest = digest_key(MANIFEST, sizeof MANIFEST);
    for (; *names; names++) {
        notice = next_notice();
        assert_int_equal(notice.kind, NOTICE_RESTORE);
        assert_string_equal(notice.name, *names);
        assert_memory_equal(&notice.manifest, &manifest, sizeof manifest);
        blobs_report_restored(rig.blobs, notice.version, NULL);
    }
    assert_null(strstr(listing(), "\"restoring\""));
    assert_false(blobs_next_notice(rig.blobs, &notice));
}

static void each_durability_outlives_what_it_says(void **state)
{
    (void)state;
    publish(&ann, "../kept", a, true);
    publish(&ann, "once kept", a, true);
    publish(&ann, "once kept", b, false);
    assert_published(publish_lent(&ann, "volatile", c, false, NULL), DURABILITY_VOLATILE, "ann");
    start_worker("cpu:0");
    assert_restores((const char *[]){"../kept", "once kept", NULL});
    assert_int_equal(store_figures(rig.store).modules, 2);
    start_store(64 * DEV_MIB);
    assert_restores((const char *[]){"../kept", NULL});
    assert_int_equal(drop(&ann, "../kept", ""), DEV_OK);
    start_store(64 * DEV_MIB);
    assert_restores((const char *[]){NULL});
    assert_int_equal(find_files("modules/*", 0, NULL), 0);
}

static void a_kept_module_waits_for_its_device(void **state)
{
    (void)state;
    start_worker("hip:3");
    publish(&ann, "m", a, true);
    start_store(64 * DEV_MIB);
    assert_contains(listing(), "\"failed\"");
    assert_contains(listing(), "does not serve hip:3");
    start_worker("hip:3");
    assert_restores((const char *[]){"m", NULL});
    assert_contains(listing(), "\"ready\"");
}

static void a_module_that_keeps_ending_its_worker_is_given_up(void **state)
{
    (void)state;
    publish(&ann, "m", a, false);
    for (int i = 0; i < 3; i++) {
        start_worker("cpu:0");
        assert_int_equal(next_notice().kind, NOTICE_RESTORE);
    }
    start_worker("cpu:0");
    assert_restores((const char *[]){NULL});
    assert_contains(listing(), "3 workers in a row");
}

static void a_damaged_record_costs_only_its_own_module(void **state)
{
    (void)state;
    char path[512];
    publish(&ann, "m", a, true);
    find_files("modules/*", 0, path);
    publish(&ann, "n", b, true);
    flip_byte(path, 40);
    start_store(64 * DEV_MIB);
    assert_restores((const char *[]){"n", NULL});
    publish(&ann, "m", a, true);
    start_store(64 * DEV_MIB);
    assert_restores((const char *[]){"m", "n", NULL});
}

static void a_damaged_manifest_is_not_published_again(void **state)
{
    (void)state;
    char path[512];
    publish(&ann, "m", a, false);
    find_files("packs/*", 1, path);
    flip_byte(path, 1);
    assert_published(publish(&ann, "m", a, true), DURABILITY_KEPT, "ann");
    assert_int_equal(store_figures(rig.store).damaged, 1);
}

static void users_are_those_of_the_version_that_has_the_name(void **state)
{
    (void)state;
    uint64_t old = publish(&ann, "m", a, false).version;
    blobs_report_attached(rig.blobs, old, "cy", 1);
    uint64_t new = publish(&ann, "m", b, false).version;
    const char *const users[] = {"zed", "cy", "ann", "zed"};
    for (size_t i = 0; i < DEV_COUNT(users); i++)
        blobs_report_attached(rig.blobs, new, users[i], 1);
    blobs_report_attached(rig.blobs, old, "cy", -1);
    blobs_report_attached(rig.blobs, new, "ann", -1);
    assert_contains(listing(), "\"sessions\"=>3, \"users\"=>[\"cy\", \"zed\"]");
    start_worker("cpu:0");
    assert_contains(listing(), "\"sessions\"=>0, \"users\"=>[]");
}

static void many_users_continue_on_the_next_page(void **state)
{
    (void)state;
    uint64_t version = publish(&ann, "m", a, false).version;
    publish(&ann, "n", a, false);
    for (int i = 0; i < 258; i++) {
        char user[16];
        snprintf(user, sizeof user, "u%03d", i);
        blobs_report_attached(rig.blobs, version, user, 1);
    }
    for (notice_t none; !strstr(listing(), "\"sessions\"=>258");)
        assert_false(blobs_next_notice(rig.blobs, &none)); /* it sends what the socket refused */
    assert_contains(listing(), "\"more\"=>1");
    assert_contains(listing(), "\"u255\"]}]");
    const char *next = page_after((store_cursor_t){"m", "cpu:0", "u255"});
    assert_contains(next, "[\"u256\", \"u257\"]}, {\"name\"=>\"n\"");
    assert_contains(next, "\"more\"=>0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(only_the_owner_or_an_admin_replaces_or_drops),
        rig_test(a_name_keeps_its_owner_who_gets_the_blobs),
        rig_test(a_published_module_pins_its_blobs_until_it_is_dropped),
        rig_test(a_blob_that_is_sent_again_is_pinned_again),
        rig_test(each_durability_outlives_what_it_says),
        rig_test(a_kept_module_waits_for_its_device),
        rig_test(a_module_that_keeps_ending_its_worker_is_given_up),
        rig_test(a_damaged_record_costs_only_its_own_module),
        rig_test(a_damaged_manifest_is_not_published_again),
        rig_test(users_are_those_of_the_version_that_has_the_name),
        rig_test(many_users_continue_on_the_next_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
