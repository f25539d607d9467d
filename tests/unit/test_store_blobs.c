/* What the store keeps, what it evicts, and what it makes of damage. */
#include <sys/resource.h>

#include "tests/unit/store_rig.h"

static const blob_t a = {1, LARGE}, b = {2, LARGE}, c = {3, LARGE}, d = {4, LARGE};

static void blobs_of_every_size_come_back_after_a_restart(void **state)
{
    (void)state;
    const size_t sizes[] = {0, 1, 65536, 65537, MAX_PIECE_BYTES, MAX_PIECE_BYTES + 1, 2 * DEV_MIB};
    transfer_t *load = open_load(&ann);
    for (unsigned i = 0; i < DEV_COUNT(sizes); i++) {
        assert_int_equal(ask(load, (blob_t){i, sizes[i]}), sizes[i] == 0);
        put(load, (blob_t){i, sizes[i]});
    }
    assert_int_equal(flush(load), NO_TAG);
    transfer_close(&load);
    start_store(64 * DEV_MIB);
    for (unsigned i = 0; i < DEV_COUNT(sizes); i++)
        assert_true(has(&ann, (blob_t){i, sizes[i]}));
    assert_int_equal(store_figures(rig.store).entries, DEV_COUNT(sizes) - 1);
}

static void a_hash_gives_no_access_to_the_blob_of_another(void **state)
{
    (void)state;
    store(&ann, a);
    const user_t *const others[] = {&bob, &root};
    for (size_t i = 0; i < DEV_COUNT(others); i++) {
        transfer_t *load = open_load(others[i]);
        assert_false(ask(load, a));
        assert_false(get(load, a));
        transfer_close(&load);
    }
    assert_true(has(&ann, a));
    store_figures_t figures = store_figures(rig.store);
    assert_true(figures.hits == 1 && figures.misses == 2 && figures.damaged == 0);
}

static void bytes_that_lack_their_hash_are_refused(void **state)
{
    (void)state;
    const size_t sizes[] = {100, LARGE};
    for (size_t i = 0; i < DEV_COUNT(sizes); i++) {
        const blob_t claimed = {1, sizes[i]}, sent = {2, sizes[i]}, honest = {3, sizes[i]};
        transfer_t *load = open_load(&ann);
        put_as(load, sent, key_of(claimed), sent.size);
        put(load, honest);
        assert_int_equal(flush(load), sent.seed);
        assert_false(ask(load, claimed));
        assert_true(get(load, honest));
        transfer_close(&load);
    }
    assert_int_equal(find_files("packs/*", 0, NULL), 2);
}

static void an_interrupted_load_leaves_its_whole_blobs(void **state)
{
    (void)state;
    size_t files = open_files();
    transfer_t *load = open_load(&ann);
    assert_false(ask(load, a)); /* so that it has a connection for end_load() to wait for */
    put(load, a);
    put(load, (blob_t){9, 100});
    put_as(load, b, key_of(b), MAX_PIECE_BYTES);
    end_load(&load, files);
    assert_true(has(&ann, a) && has(&ann, (blob_t){9, 100}) && !has(&ann, b));
    assert_int_equal(store_figures(rig.store).bytes, LARGE_PACK + 4096);
    assert_int_equal(find_files("packs/*", 0, NULL), 2);
}

static void the_least_recently_used_goes_first_even_after_a_restart(void **state)
{
    (void)state;
    start_store(3 * LARGE_PACK);
    store(&ann, a);
    store(&bob, b);
    store(&ann, c);
    assert_true(has(&ann, a));
    start_store(3 * LARGE_PACK);
    store(&ann, d);
    assert_false(has(&bob, b));
    assert_true(has(&ann, c) && has(&ann, d) && has(&ann, a));
    assert_int_equal(store_figures(rig.store).evictions, 1);

    start_store(LARGE_PACK);
    assert_int_equal(find_files("packs/*", 0, NULL), 1);
    assert_true(has(&ann, a));
}

static void a_load_holds_its_blobs_until_it_or_its_worker_ends(void **state)
{
    (void)state;
    start_store(2 * LARGE_PACK);
    store(&ann, a);
    transfer_t *load = open_load(&ann);
    assert_true(ask(load, a));
    put(load, b);
    assert_int_equal(flush(load), NO_TAG);
    store(&bob, c);
    assert_false(has(&bob, c));

    store_client_t *former = rig.client;
    rig.client = NULL;
    start_worker("cpu:0");
    store(&bob, c);
    assert_true(has(&bob, c));
    transfer_close(&load);
    store_client_close(&former);
}

static void a_user_past_their_share_evicts_only_their_own(void **state)
{
    (void)state;
    const user_t limited = {.name = "cy", .limits = {.user_store = 2 * LARGE_PACK}};
    store(&ann, a);
    store(&limited, b);
    store(&limited, c);
    store(&limited, d);
    store(&limited, (blob_t){5, 3 * LARGE}); /* it cannot fit, so nothing goes for it */
    assert_false(has(&limited, b) || has(&limited, (blob_t){5, 3 * LARGE}));
    assert_true(has(&ann, a) && has(&limited, c) && has(&limited, d));
}

static void a_damaged_blob_is_dropped_and_its_neighbours_stay(void **state)
{
    (void)state;
    const blob_t first = {1, 100}, second = {2, 100};
    char path[512];
    do { /* they share a pack unless the host stalls between them */
        rig_teardown(NULL);
        rig_setup(NULL);
        transfer_t *load = open_load(&ann);
        put(load, first);
        put(load, second);
        assert_int_equal(flush(load), NO_TAG);
        transfer_close(&load);
    } while (find_files("packs/*", 0, path) != 1);
    start_store(64 * DEV_MIB);
    flip_byte(path, 1);
    assert_true(!has(&ann, second) && has(&ann, first));
    assert_int_equal(store_figures(rig.store).damaged, 1);

    store(&ann, second);
    assert_true(has(&ann, first));
    start_store(64 * DEV_MIB);
    assert_true(has(&ann, second) && has(&ann, first));
    assert_int_equal(store_figures(rig.store).damaged, 0);
}

static void a_pack_that_is_cut_or_deleted_in_use_is_dropped(void **state)
{
    (void)state;
    char path[512];
    store(&ann, a);
    store(&ann, b);
    find_files("packs/*", 0, path);
    assert_int_equal(truncate(path, LARGE - 1), 0);
    find_files("packs/*", 1, path);
    assert_int_equal(unlink(path), 0);
    assert_false(has(&ann, a) || has(&ann, b));
    store_figures_t figures = store_figures(rig.store);
    assert_true(figures.damaged == 2 && figures.bytes == 0 && figures.entries == 0);
}

/* A pack is written from its start to its end, so these are what a kill can leave. */
static void a_pack_that_stops_at_any_byte_is_swept_away(void **state)
{
    (void)state;
    const blob_t blob = {1, 40};
    char path[512], bytes[256];
    store(&ann, blob);
    stop_store();
    find_files("packs/*", 0, path);
    FILE *file = fopen(path, "r");
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    assert_int_equal(size, pack_index_bytes(1) + blob.size);
    for (size_t cut = 0; cut <= size; cut++) {
        snprintf(path, sizeof path, "%s/store/packs/%016zx", rig.folder, cut + 1);
        file = fopen(path, "w");
        fwrite(bytes, 1, cut, file);
        fclose(file);
    }
    start_store(64 * DEV_MIB);
    assert_int_equal(find_files("packs/*", 0, NULL), 1);
    assert_true(has(&ann, blob));
}

static void two_loads_of_one_blob_leave_one_copy(void **state)
{
    (void)state;
    store(&ann, a);
    store(&ann, a);
    assert_int_equal(store_figures(rig.store).bytes, LARGE_PACK);
    assert_int_equal(find_files("packs/*", 0, NULL), 1);
}

static void a_write_that_fails_fails_no_load(void **state)
{
    (void)state;
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGE / 2, before.rlim_max});
    store(&ann, a);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_false(has(&ann, a));
    assert_int_equal(store_figures(rig.store).bytes + find_files("packs/*", 0, NULL), 0);
}

static void many_small_blobs_share_a_few_files(void **state)
{
    (void)state;
    enum { COUNT = 20000, SIZE = 64 };
    transfer_t *load = open_load(&ann);
    for (unsigned i = 0; i < COUNT; i++)
        put(load, (blob_t){i, SIZE});
    assert_int_equal(flush(load), NO_TAG);
    query_t *query = query_create(FIND_TO_READ, COUNT);
    for (unsigned i = 0; i < COUNT; i++)
        query->keys[i] = key_of((blob_t){i, SIZE});
    answer_to(load, query);
    transfer_read(load);
    for (unsigned i = 0; i < COUNT; i++, transfer_release(load)) {
        const blob_piece_t *piece = next_piece(load);
        assert_true(piece->tag == i && piece->last && !piece->lost);
        assert_memory_equal(piece->data, bytes_of((blob_t){i, SIZE}), SIZE);
    }
    transfer_close(&load);
    assert_true(find_files("packs/*", 0, NULL) < COUNT / 100);
    assert_true(store_figures(rig.store).bytes < (uint64_t)3 * COUNT * SIZE);
}

static void no_other_unix_user_can_read_the_store(void **state)
{
    (void)state;
    mode_t before = umask(0);
    stop_store();
    rig_teardown(NULL);
    rig_setup(NULL);
    store(&ann, a);
    umask(before);
    const char *const patterns[] = {".", "packs", "modules", "packs/*", "lock"};
    for (size_t i = 0; i < DEV_COUNT(patterns); i++) {
        char path[512];
        struct stat about;
        find_files(patterns[i], 0, path);
        assert_int_equal(stat(path, &about), 0);
        assert_int_equal(about.st_mode & 077, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(blobs_of_every_size_come_back_after_a_restart),
        rig_test(a_hash_gives_no_access_to_the_blob_of_another),
        rig_test(bytes_that_lack_their_hash_are_refused),
        rig_test(an_interrupted_load_leaves_its_whole_blobs),
        rig_test(the_least_recently_used_goes_first_even_after_a_restart),
        rig_test(a_load_holds_its_blobs_until_it_or_its_worker_ends),
        rig_test(a_user_past_their_share_evicts_only_their_own),
        rig_test(a_damaged_blob_is_dropped_and_its_neighbours_stay),
        rig_test(a_pack_that_is_cut_or_deleted_in_use_is_dropped),
        rig_test(a_pack_that_stops_at_any_byte_is_swept_away),
        rig_test(two_loads_of_one_blob_leave_one_copy),
        rig_test(a_write_that_fails_fails_no_load),
        rig_test(many_small_blobs_share_a_few_files),
        rig_test(no_other_unix_user_can_read_the_store),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
