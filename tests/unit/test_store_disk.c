/* The store on a disk that fills, fails for a while, hangs, or loses its power. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdatomic.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/unit/store_rig.h"

#define KILLED 9

static const blob_t a = {1, LARGE}, b = {2, LARGE}, c = {3, LARGE};

/* Each is a pattern for the paths that it befalls, or NULL. */
static const char *_Atomic failing_reads, *_Atomic failing_syncs, *_Atomic hanging_syncs;
static atomic_bool hung;
static atomic_int syncs_to_live;       /* the process ends at the sync that brings it to 0 */
static _Atomic uint64_t capacity;      /* of the disk, which has only packs; 0 if it gives none */
static const char *_Atomic over_quota; /* these writes fail while the first pack exists */

static uint64_t bytes_on_disk(void)
{
    char pattern[512];
    glob_t found;
    struct stat about;
    uint64_t bytes = 0;
    snprintf(pattern, sizeof pattern, "%s/store/packs/*", rig.folder);
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    for (size_t i = 0; i < count; i++)
        bytes += stat(found.gl_pathv[i], &about) == 0 ? (uint64_t)about.st_size : 0;
    globfree(&found);
    return bytes;
}

static bool befalls(const char *pattern, int file)
{
    char link[64], path[512] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return pattern && readlink(link, path, sizeof path - 1) > 0 && fnmatch(pattern, path, 0) == 0;
}

/* These stand in for the C library's. */
ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    if (!befalls(over_quota, fd) || !find_files("packs/*01", 0, NULL))
        return syscall(SYS_pwrite64, fd, buf, n, offset);
    errno = EDQUOT;
    return -1;
}

int fstatvfs(int fildes, struct statvfs *buf)
{
    (void)fildes;
    *buf = (struct statvfs){.f_frsize = 1, .f_blocks = capacity};
    uint64_t used = buf->f_blocks ? bytes_on_disk() : 0;
    buf->f_bavail = buf->f_blocks - DEV_MIN(buf->f_blocks, used);
    return 0;
}

ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset)
{
    if (!befalls(failing_reads, fd))
        return syscall(SYS_pread64, fd, buf, nbytes, offset);
    errno = EIO;
    return -1;
}

int fsync(int fd)
{
    if (syncs_to_live && --syncs_to_live == 0)
        _exit(KILLED);
    for (; befalls(hanging_syncs, fd); usleep(1000))
        hung = true;
    if (!befalls(failing_syncs, fd))
        return 0;
    errno = EIO;
    return -1;
}

static void a_read_error_that_passes_costs_no_blob(void **state)
{
    (void)state;
    publish(&ann, "m", a, true);
    failing_reads = "*/packs/*";
    assert_false(has(&ann, a));
    start_store(64 * DEV_MIB);
    failing_reads = NULL;
    start_store(64 * DEV_MIB);
    assert_restores((const char *[]){"m", NULL});
    failing_reads = "*/packs/*";
    assert_false(has(&ann, a));
    failing_reads = NULL;
    assert_true(has(&ann, a));
    assert_published(publish_copy(&ann, "n", a, true, NULL), DURABILITY_KEPT, "ann");
}

static void a_blob_that_stays_unreadable_gives_way_to_a_new_copy(void **state)
{
    (void)state;
    publish(&ann, "m", a, true);
    failing_reads = "*/packs/*01";
    assert_false(has(&ann, a));
    assert_refused(publish_copy(&ann, "n", a, true, NULL), DEV_ERR_LIMIT, "load it again");
    store(&ann, a);
    assert_true(has(&ann, a));
    assert_int_equal(find_files("packs/*01", 0, NULL), 0);
    failing_reads = NULL;
}

static void a_record_that_cannot_be_read_keeps_its_blobs(void **state)
{
    (void)state;
    publish(&ann, "m", a, true);
    failing_reads = "*/modules/*";
    start_store(LARGE_PACK + KEPT_EXTRA);
    failing_reads = NULL;
    store(&bob, b);
    start_store(LARGE_PACK + KEPT_EXTRA);
    assert_restores((const char *[]){"m", NULL});
    assert_true(has(&ann, a));
}

/* They share a pack unless the host stalls between them. */
static void store_together(const blob_t *blobs, size_t count)
{
    do {
        rig_teardown(NULL);
        rig_setup(NULL);
        size_t files = open_files();
        transfer_t *load = open_load(&ann);
        for (size_t i = 0; i < count; i++)
            put(load, blobs[i]);
        assert_int_equal(flush(load), NO_TAG);
        end_load(&load, files);
    } while (find_files("packs/*", 0, NULL) != 1);
}

static void a_record_that_cannot_be_read_keeps_blobs_that_share_a_pack(void **state)
{
    (void)state;
    static char record[512];
    const blob_t small[] = {{1, 40000}, {2, 40000}};
    store_together(small, DEV_COUNT(small));
    publish_copy(&ann, "m", small[0], true, NULL);
    publish_copy(&ann, "n", small[1], true, NULL);
    snprintf(record, sizeof record, "*/%s", record_file_name("m", "cpu:0").text);
    failing_reads = record;
    start_store(1);
    failing_reads = NULL;
    assert_true(has(&ann, small[0]) && has(&ann, small[1]));
}

static void a_record_that_was_missed_does_not_outlive_a_drop(void **state)
{
    (void)state;
    publish(&ann, "m", a, true);
    failing_reads = "*/modules/*";
    start_store(64 * DEV_MIB);
    failing_reads = NULL;
    assert_published(publish(&ann, "m", b, false), DURABILITY_KEPT, "ann");
    assert_int_equal(drop(&ann, "m", ""), DEV_OK);
    start_store(64 * DEV_MIB);
    assert_restores((const char *[]){NULL});
}

static void a_replacement_that_fails_at_any_step_leaves_the_old_module(void **state)
{
    (void)state;
    const char *const steps[] = {"*/packs/*", "*/packs", "*/modules/draft", "*/modules"};
    publish(&ann, "m", a, true);
    for (size_t i = 0; i < DEV_COUNT(steps); i++) {
        failing_syncs = steps[i];
        assert_refused(publish(&ann, "m", b, true), DEV_ERR_SYSTEM, "Input/output error");
        assert_refused(publish(&ann, "m", b, false), DEV_ERR_SYSTEM, "Input/output error");
        assert_refused(publish(&ann, "n", c, true), DEV_ERR_SYSTEM, "Input/output error");
        failing_syncs = NULL;
        start_store(1);
        start_store(64 * DEV_MIB);
        assert_restores((const char *[]){"m", NULL});
        assert_true(has(&ann, a) && !has(&ann, b));
    }
}

static void a_blob_whose_sync_failed_is_not_trusted_until_it_is_read(void **state)
{
    (void)state;
    failing_syncs = "*/packs/*";
    assert_refused(publish(&ann, "m", a, true), DEV_ERR_SYSTEM, "Input/output error");
    failing_syncs = NULL;
    assert_refused(publish_copy(&ann, "m", a, true, NULL), DEV_ERR_LIMIT, "load it again");
    assert_true(has(&ann, a));
    assert_published(publish_copy(&ann, "m", a, true, NULL), DURABILITY_KEPT, "ann");
}

static void a_load_that_ends_before_its_read_leaves_a_blob_untrusted(void **state)
{
    (void)state;
    failing_syncs = "*/packs/*";
    assert_refused(publish(&ann, "m", a, true), DEV_ERR_SYSTEM, "Input/output error");
    failing_syncs = NULL;
    transfer_t *load = open_load(&ann);
    assert_false(query_lacks(answer_to(load, query_of(FIND_OFFERED, a)), 0));
    transfer_close(&load);
    assert_refused(publish_copy(&ann, "m", a, true, NULL), DEV_ERR_LIMIT, "load it again");
}

static void a_blob_whose_sync_failed_is_asked_for_again(void **state)
{
    (void)state;
    failing_syncs = "*/packs/*";
    assert_refused(publish(&ann, "m", a, true), DEV_ERR_SYSTEM, "Input/output error");
    failing_syncs = NULL;
    transfer_t *transfer = open_load(&ann);
    query_t *query = publication_of("m", a, (publish_options_t){.keep = true});
    query->publish.can_supply = true;
    assert_true(answer_to(transfer, query)->needs_blobs && query_lacks(query, 0));
    put(transfer, a);
    assert_int_equal(flush(transfer), NO_TAG);
    assert_published(publish_copy(&ann, "m", a, true, NULL), DURABILITY_KEPT, "ann");
    transfer_close(&transfer);
}

static void a_failed_sync_casts_doubt_on_every_blob_of_its_pack(void **state)
{
    (void)state;
    const blob_t small[] = {{1, 40000}, {2, 40000}};
    store_together(small, DEV_COUNT(small));
    failing_syncs = "*/packs/*01";
    assert_refused(publish_copy(&ann, "m", small[0], true, NULL), DEV_ERR_SYSTEM, "Input/output");
    failing_syncs = NULL;
    assert_refused(publish_copy(&ann, "n", small[1], true, NULL), DEV_ERR_LIMIT, "load it again");
}

static void a_replacement_that_cannot_be_undone_keeps_the_blobs_of_both(void **state)
{
    (void)state;
    start_store(2 * (LARGE_PACK + KEPT_EXTRA));
    publish(&ann, "m", a, true);
    failing_syncs = "*/modules";
    assert_refused(publish(&ann, "m", b, true), DEV_ERR_SYSTEM, "Input/output error");
    failing_syncs = NULL;
    store(&ann, c);
    assert_true(has(&ann, a) && has(&ann, b));
}

static store_event_t move_here(void)
{
    start_worker("cpu:1");
    return publish_as(&ann, publication_of("m", a, (publish_options_t){.from = "cpu:0"}));
}

static void a_move_that_fails_at_any_step_leaves_its_source(void **state)
{
    (void)state;
    const char *const steps[] = {"*/packs/*", "*/packs", "*/modules/draft", "*/modules"};
    publish(&ann, "m", a, true);
    for (size_t i = 0; i < DEV_COUNT(steps); i++) {
        failing_syncs = steps[i];
        assert_refused(move_here(), DEV_ERR_SYSTEM, "Input/output error");
        failing_syncs = NULL;
        start_store(64 * DEV_MIB);
        assert_restores((const char *[]){"m", NULL});
        assert_int_equal(store_figures(rig.store).modules, 1);
    }
}

static store_event_t replace_without_keep(void)
{
    return publish(&ann, "m", b, false);
}

/* Kills the change at each of its syncs in turn. The start then evicts all that no record names. */
static void assert_kept_through_kills(store_event_t (*change)(void), int least_syncs)
{
    int status, syncs = 0;
    do {
        rig_teardown(NULL);
        rig_setup(NULL);
        publish(&ann, "m", a, true);
        stop_store();
        syncs++;
        pid_t child = fork();
        if (child == 0) {
            alarm(PATIENCE_MS / 1000);
            start_store(64 * DEV_MIB);
            next_event();
            syncs_to_live = syncs;
            _exit(change().durability == DURABILITY_KEPT ? 0 : 1);
        }
        assert_int_equal(waitpid(child, &status, 0), child);
        start_store(1);
        assert_contains(listing(), "\"kept\"");
        assert_true(has(&ann, a) != has(&ann, b));
    } while (WEXITSTATUS(status) == KILLED);
    assert_int_equal(status, 0);
    assert_true(syncs > least_syncs);
    assert_int_equal(store_figures(rig.store).modules, 1);
}

static void a_kill_during_a_replacement_or_a_move_loses_no_kept_module(void **state)
{
    (void)state;
    assert_kept_through_kills(replace_without_keep, 5);
    assert_true(has(&ann, b));
    assert_kept_through_kills(move_here, 6);
    assert_contains(listing(), "cpu:1");
}

static void a_write_that_meets_a_quota_evicts_and_goes_on(void **state)
{
    (void)state;
    const char *const writes[] = {"*/packs/*", "*/modules/draft"};
    for (size_t i = 0; i < DEV_COUNT(writes); i++) {
        rig_teardown(NULL);
        rig_setup(NULL);
        store(&bob, a);
        store(&bob, c);
        over_quota = writes[i];
        store_event_t event = publish(&ann, "m", b, true);
        over_quota = NULL;
        assert_published(event, DURABILITY_KEPT, "ann");
        assert_true(has(&ann, b) && has(&bob, c) && !has(&bob, a));
    }
}

static void a_quota_evicts_nothing_that_is_published(void **state)
{
    (void)state;
    publish(&bob, "n", a, false);
    over_quota = "*/packs/*";
    store_event_t event = publish(&ann, "m", b, true);
    over_quota = NULL;
    assert_refused(event, DEV_ERR_SYSTEM, strerror(EDQUOT));
    assert_true(has(&bob, a));
}

/* The disk has room for three beside its reserve, and would take a fourth without one. */
static void packs_that_are_being_written_count_in_full(void **state)
{
    (void)state;
    enum { LOADS = 3, SIZE = 1000 * DEV_KIB };
    transfer_t *loads[LOADS];
    capacity = 4 * DEV_MIB;
    store(&bob, (blob_t){9, SIZE});
    for (unsigned i = 0; i < LOADS; i++) {
        loads[i] = open_load(&ann);
        put_as(loads[i], (blob_t){i, SIZE}, key_of((blob_t){i, SIZE}), MAX_PIECE_BYTES);
        assert_int_equal(flush(loads[i]), NO_TAG);
        assert_int_equal(store_figures(rig.store).evictions, i == LOADS - 1);
    }
    assert_refused(publish(&bob, "m", (blob_t){8, SIZE}, true), DEV_ERR_SYSTEM,
                   "that it leaves free");
    capacity = 0;
    for (unsigned i = 0; i < LOADS; i++)
        transfer_close(&loads[i]);
}

static void unused_blobs_go_from_a_pack_that_is_partly_in_use(void **state)
{
    (void)state;
    blob_t small[9];
    for (unsigned i = 0; i < DEV_COUNT(small); i++)
        small[i] = (blob_t){10 + i, 60000};
    store_together(small, DEV_COUNT(small));
    char path[512];
    find_files("packs/*", 0, path);
    int pack = open(path, O_WRONLY);
    int refused = fallocate(pack, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, DEV_MIB, 1);
    close(pack);
    if (refused) {
        print_message("the temporary folder's file system makes no holes\n");
        skip();
    }
    publish_copy(&ann, "m", small[4], true, NULL);
    for (int restarts = 0; restarts < 2; restarts++) {
        start_store(2 * LARGE_PACK);
        next_event();
        assert_true(has(&ann, small[4]) && has(&ann, small[0]) == !restarts);
        assert_published(publish(&ann, "n", a, true), DURABILITY_KEPT, "ann");
        assert_int_equal(drop(&ann, "n", ""), DEV_OK);
        assert_in_range(store_figures(rig.store).bytes, LARGE_PACK, LARGE_PACK + 100 * DEV_KIB);
    }
    assert_int_equal(store_figures(rig.store).damaged, 0);
}

/* Tensors with equal bytes are common, and a load puts both. */
static void an_evicted_blob_is_not_listed_again_through_its_duplicate(void **state)
{
    (void)state;
    const blob_t small[] = {{1, 60000}, {2, 60000}, {2, 60000}};
    store_together(small, DEV_COUNT(small));
    publish_copy(&ann, "m", small[0], true, NULL);
    start_store(1);
    start_store(64 * DEV_MIB);
    transfer_t *load = open_load(&ann);
    bool found = ask(load, small[1]);
    transfer_close(&load);
    assert_false(found);
}

/* The deletion of a damaged pack is lost, and its new copy had reached the disk. */
static void after_a_power_cut_the_right_copy_of_two_stays(void **state)
{
    (void)state;
    char path[512], aside[520];
    store(&ann, a);
    find_files("packs/*", 0, path);
    flip_byte(path, 5);
    snprintf(aside, sizeof aside, "%s/aside", rig.folder);
    assert_int_equal(rename(path, aside), 0);
    assert_false(has(&ann, a));
    publish(&ann, "m", a, true);
    stop_store();
    assert_int_equal(rename(aside, path), 0);
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
    start_store(64 * DEV_MIB);
    assert_true(has(&ann, a));
    assert_int_equal(store_figures(rig.store).bytes, LARGE_PACK + KEPT_EXTRA);
}

static void hang_the_store(void)
{
    hung = false;
    hanging_syncs = "*/modules/draft";
    transfer_t *transfer = open_load(&root);
    query_t *empty = publication_of("m", (blob_t){0, 0}, (publish_options_t){.keep = true});
    empty->publish.module.manifest.size = 0;
    transfer_ask(transfer, empty);
    transfer_close(&transfer);
    for (int ms = 0; !hung; ms++, usleep(1000))
        assert_true(ms < PATIENCE_MS);
}

static void loads_that_a_hung_disk_strands_are_limited_for_each_user(void **state)
{
    (void)state;
    size_t files = open_files();
    transfer_t *load;
    unsigned count = 0;
    hang_the_store();
    for (; count < 100 && transfer_open(rig.client, &ann, &load, &rig.err) == DEV_OK; count++) {
        put(load, (blob_t){count, 100});
        transfer_close(&load);
    }
    dev_error_t refusal = rig.err;
    load = open_load(&bob);
    hanging_syncs = NULL;
    assert_int_equal(count, 64);
    assert_contains(refusal.message, "interrupted loads of ann");
    while (store_figures(rig.store).entries < count)
        await_transfers();
    end_load(&load, files);
}

static void a_hung_disk_does_not_keep_the_store_from_closing(void **state)
{
    (void)state;
    stop_store();
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_MS / 1000);
        start_store(64 * DEV_MIB);
        hang_the_store();
        store_close(&rig.store);
        _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(a_read_error_that_passes_costs_no_blob),
        rig_test(a_blob_that_stays_unreadable_gives_way_to_a_new_copy),
        rig_test(a_record_that_cannot_be_read_keeps_its_blobs),
        rig_test(a_record_that_was_missed_does_not_outlive_a_drop),
        rig_test(a_replacement_that_fails_at_any_step_leaves_the_old_module),
        rig_test(a_record_that_cannot_be_read_keeps_blobs_that_share_a_pack),
        rig_test(a_blob_whose_sync_failed_is_not_trusted_until_it_is_read),
        rig_test(a_load_that_ends_before_its_read_leaves_a_blob_untrusted),
        rig_test(a_blob_whose_sync_failed_is_asked_for_again),
        rig_test(a_failed_sync_casts_doubt_on_every_blob_of_its_pack),
        rig_test(a_replacement_that_cannot_be_undone_keeps_the_blobs_of_both),
        rig_test(a_move_that_fails_at_any_step_leaves_its_source),
        rig_test(a_kill_during_a_replacement_or_a_move_loses_no_kept_module),
        rig_test(a_write_that_meets_a_quota_evicts_and_goes_on),
        rig_test(a_quota_evicts_nothing_that_is_published),
        rig_test(packs_that_are_being_written_count_in_full),
        rig_test(unused_blobs_go_from_a_pack_that_is_partly_in_use),
        rig_test(an_evicted_blob_is_not_listed_again_through_its_duplicate),
        rig_test(after_a_power_cut_the_right_copy_of_two_stays),
        rig_test(loads_that_a_hung_disk_strands_are_limited_for_each_user),
        rig_test(a_hung_disk_does_not_keep_the_store_from_closing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
