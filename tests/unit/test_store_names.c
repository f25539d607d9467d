/* Who may publish and drop a name, what it pins, and what comes back. */
#include "tests/unit/store_rig.h"

static const blob_t a = {1, LARGE}, b = {2, LARGE}, c = {3, LARGE};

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
    assert_int_equal(next_event().kind, EVENT_DROPPED);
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
    assert_published(publish_copy(&bob, "copy", b, true, "ann"), DURABILITY_KEPT, bob.name);
    assert_true(has(&bob, b) && !has(&bob, a));
    assert_published(publish_copy(&bob, "guess", a, false, NULL), DURABILITY_VOLATILE, bob.name);
}

static void a_published_module_pins_its_blobs_until_it_is_dropped(void **state)
{
    (void)state;
    start_store(LARGE_PACK + KEPT_EXTRA);
    assert_published(publish(&ann, "m", a, true), DURABILITY_KEPT, "ann");
    store_event_t event = publish(&ann, "n", b, false);
    assert_published(event, DURABILITY_VOLATILE, "ann");
    assert_contains(event.error.message, "--store-size is 312");
    assert_refused(publish(&ann, "m", b, true), DEV_ERR_LIMIT, "cannot keep the module \"m\"");

    start_store(1);
    assert_true(has(&ann, a));
    start_store(LARGE_PACK + KEPT_EXTRA);
    assert_int_equal(next_event().kind, EVENT_RESTORE);
    assert_int_equal(drop(&ann, "m", ""), DEV_OK);
    assert_published(publish(&ann, "n", b, true), DURABILITY_KEPT, "ann");
    assert_false(has(&ann, a));
}

static void a_blob_that_is_sent_again_is_pinned_again(void **state)
{
    (void)state;
    char path[512];
    start_store(LARGE_PACK + KEPT_EXTRA);
    publish(&ann, "m", a, true);
    find_files("packs/*", 0, path);
    flip_byte(path, 5);
    assert_false(has(&ann, a));
    store(&ann, a);
    store(&ann, b);
    assert_true(has(&ann, a) && !has(&ann, b));
}

static void each_durability_outlives_what_it_says(void **state)
{
    (void)state;
    publish(&ann, "../kept", a, true);
    publish(&ann, "stored", b, false);
    assert_published(publish_copy(&ann, "volatile", c, false, NULL), DURABILITY_VOLATILE, "ann");
    start_worker("cpu:0");
    assert_restores((const char *[]){"../kept", "stored", NULL});
    assert_int_equal(store_figures(rig.store).modules, 2);
    start_store(64 * DEV_MIB);
    assert_restores((const char *[]){"../kept", NULL});
    assert_int_equal(drop(&ann, "../kept", ""), DEV_OK);
    start_store(64 * DEV_MIB);
    assert_restores((const char *[]){NULL});
    assert_int_equal(find_files("modules/*", 0, NULL), 0);
}

static void a_replacement_is_as_durable_as_what_it_replaces(void **state)
{
    (void)state;
    publish(&ann, "kept", a, true);
    publish(&ann, "stored", a, false);
    assert_refused(publish_copy(&ann, "kept", c, false, NULL), DEV_ERR_LIMIT, "cannot keep");
    assert_refused(publish_copy(&ann, "stored", c, false, NULL), DEV_ERR_LIMIT, "cannot store");
    assert_published(publish(&ann, "kept", b, false), DURABILITY_KEPT, "ann");
    assert_published(publish(&root, "kept", c, false), DURABILITY_KEPT, "ann");
    assert_published(publish(&ann, "stored", b, false), DURABILITY_STORED, "ann");
    start_store(1);
    assert_restores((const char *[]){"kept", NULL});
    assert_true(has(&ann, c) && !has(&ann, a) && !has(&ann, b));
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

static void only_the_module_that_keeps_ending_its_worker_is_given_up(void **state)
{
    (void)state;
    publish(&ann, "m", a, false);
    publish(&ann, "n", b, false);
    for (int i = 0; i < 3; i++) {
        start_worker("cpu:0");
        store_client_report(rig.client,
                            &(report_t){REPORT_RESTORING, .version = next_event().version});
    }
    start_worker("cpu:0");
    assert_contains(next_event().error.message, "3 workers in a row");
    assert_restores((const char *[]){"n", NULL});
    assert_contains(listing(), "3 workers in a row");
}

static void a_module_that_finds_its_device_full_loses_nothing(void **state)
{
    (void)state;
    publish(&ann, "m", a, true);
    start_store(LARGE_PACK + KEPT_EXTRA);
    store_client_report(rig.client,
                        &(report_t){REPORT_RESTORED, next_event().version,
                                    .error = {DEV_ERR_NO_MEMORY, "the device is full"}});
    assert_contains(listing(), "the device is full");
    store(&bob, b);
    start_store(LARGE_PACK + KEPT_EXTRA);
    assert_restores((const char *[]){"m", NULL});
    assert_true(has(&ann, a));
}

static void records_count_against_the_limits(void **state)
{
    (void)state;
    const user_t limited = {.name = "cy", .limits = {.user_store = LARGE_PACK + KEPT_EXTRA}};
    assert_published(publish(&limited, "m", a, true), DURABILITY_KEPT, "cy");
    assert_refused(publish_copy(&limited, "n", a, true, NULL), DEV_ERR_LIMIT, "the user's share");
    assert_published(publish(&root, "m", b, true), DURABILITY_KEPT, "cy");
    start_store(LARGE_PACK + KEPT_EXTRA);
    assert_restores((const char *[]){"m", NULL});
    assert_int_equal(store_figures(rig.store).bytes, LARGE_PACK + KEPT_EXTRA);
    assert_refused(publish_copy(&limited, "n", b, true, NULL), DEV_ERR_LIMIT, "cannot keep");
    assert_int_equal(drop(&limited, "m", ""), DEV_OK);
    assert_int_equal(store_figures(rig.store).bytes, LARGE_PACK + KEPT_EXTRA / 2);
}

static void a_user_has_only_so_many_blobs(void **state)
{
    (void)state;
    rig.user_blobs = 3;
    start_store(64 * DEV_MIB);
    store(&bob, a);
    publish(&ann, "m", a, false);
    store(&ann, b);
    store(&ann, c);
    assert_true(has(&bob, a) && has(&ann, a) && !has(&ann, b));
    assert_published(publish(&ann, "n", b, false), DURABILITY_STORED, "ann");
    assert_refused(publish(&ann, "o", c, true), DEV_ERR_LIMIT, "hold 3 tensors");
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
    report_attached(old, "cy", 1);
    uint64_t new = publish(&ann, "m", b, false).version;
    const char *const users[] = {"zed", "cy", "ann", "zed"};
    for (size_t i = 0; i < DEV_COUNT(users); i++)
        report_attached(new, users[i], 1);
    report_attached(old, "cy", -1);
    report_attached(new, "ann", -1);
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
        report_attached(version, user, 1);
    }
    for (store_event_t none; !strstr(listing(), "\"sessions\"=>258");)
        assert_false(take_event(&none)); /* it sends what the socket refused */
    assert_contains(listing(), "\"more\"=>1");
    assert_contains(listing(), "\"u255\"]}]");
    const char *next = page_after((store_cursor_t){"m", "cpu:0", "u255"});
    assert_contains(next, "[\"u256\", \"u257\"]}, {\"name\"=>\"n\"");
    assert_contains(next, "\"more\"=>0");
}

static void a_worker_learns_that_its_socket_has_closed(void **state)
{
    (void)state;
    store_event_t event;
    assert_false(take_event(&event) || rig.client->lost);
    shutdown(rig.client->reports.socket, SHUT_RDWR);
    await_transfers();
    assert_true(rig.client->lost);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(only_the_owner_or_an_admin_replaces_or_drops),
        rig_test(a_name_keeps_its_owner_who_gets_the_blobs),
        rig_test(a_published_module_pins_its_blobs_until_it_is_dropped),
        rig_test(a_blob_that_is_sent_again_is_pinned_again),
        rig_test(each_durability_outlives_what_it_says),
        rig_test(a_replacement_is_as_durable_as_what_it_replaces),
        rig_test(a_kept_module_waits_for_its_device),
        rig_test(only_the_module_that_keeps_ending_its_worker_is_given_up),
        rig_test(a_module_that_finds_its_device_full_loses_nothing),
        rig_test(records_count_against_the_limits),
        rig_test(a_user_has_only_so_many_blobs),
        rig_test(a_damaged_record_costs_only_its_own_module),
        rig_test(a_damaged_manifest_is_not_published_again),
        rig_test(users_are_those_of_the_version_that_has_the_name),
        rig_test(many_users_continue_on_the_next_page),
        rig_test(a_worker_learns_that_its_socket_has_closed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
