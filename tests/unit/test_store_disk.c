/* The store on a disk that fails for a while, hangs, or loses its power. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/unit/store_rig.h"

static const blob_t a = {1, LARGE}, b = {2, LARGE}, c = {3, LARGE};

/* Each is a pattern for the paths that it befalls, or NULL. */
static const char *_Atomic failing_reads, *_Atomic failing_syncs, *_Atomic hanging_syncs;
static atomic_bool hung;

static bool befalls(const char *pattern, int file)
{
    char link[64], path[512] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return pattern && readlink(link, path, sizeof path - 1) > 0 && fnmatch(pattern, path, 0) == 0;
}

/* These two stand in for the C library's. */
ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset)
{
    if (!befalls(failing_reads, fd))
        return syscall(SYS_pread64, fd, buf, nbytes, offset);
    errno = EIO;
    return -1;
}

int fsync(int fd)
{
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
    assert_published(publish_lent(&ann, "n", a, true, NULL), DURABILITY_KEPT, "ann");
}

static void a_blob_that_stays_unreadable_gives_way_to_a_new_copy(void **state)
{
    (void)state;
    publish(&ann, "m", a, true);
    failing_reads = "*/packs/*01";
    assert_false(has(&ann, a));
    assert_refused(publish_lent(&ann, "n", a, true, NULL), DEV_ERR_LIMIT, "load it again");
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

static void a_record_that_was_missed_does_not_outlive_a_drop(void **state)
{
    (void)state;
    publish(&ann, "m", a, true);
    failing_reads = "*/modules/*";
    start_store(64 * DEV_MIB);
    failing_reads = NULL;
    publish(&ann, "m", b, false);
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
        assert_refused(publish(&ann, "n", c, true), DEV_ERR_SYSTEM, "Input/output error");
        failing_syncs = NULL;
        start_store(1);
        start_store(64 * DEV_MIB);
        assert_restores((const char *[]){"m", NULL});
        assert_true(has(&ann, a) && !has(&ann, b));
    }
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
    publication_t empty = {.name = "m", .user = &ann, .keep = true};
    assert_int_equal(blobs_publish(rig.blobs, &empty, &rig.err), DEV_OK);
    for (int ms = 0; !hung; ms++, usleep(1000))
        assert_true(ms < PATIENCE_MS);
}

static void loads_that_a_hung_disk_strands_are_limited_for_each_user(void **state)
{
    (void)state;
    size_t files = open_files();
    blobs_load_t *load;
    unsigned count = 0;
    hang_the_store();
    for (; count < 100 && blobs_load_open(rig.blobs, &ann, &load, &rig.err) == DEV_OK; count++) {
        put(load, (blob_t){count, 100});
        blobs_load_close(&load);
    }
    dev_error_t refusal = rig.err;
    load = open_load(&bob);
    hanging_syncs = NULL;
    assert_int_equal(count, 64);
    assert_contains(refusal.message, "interrupted loads of ann");
    while (store_figures(rig.store).entries < count)
        await_blobs();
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
        rig_test(after_a_power_cut_the_right_copy_of_two_stays),
        rig_test(loads_that_a_hung_disk_strands_are_limited_for_each_user),
        rig_test(a_hung_disk_does_not_keep_the_store_from_closing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
