/* A store in a temporary folder, and a worker's side of it, in one process. */
#ifndef DEV_TESTS_UNIT_STORE_RIG_H
#define DEV_TESTS_UNIT_STORE_RIG_H

#include <ftw.h>
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/wire/codec.h"
#include "server/log.h"
#include "server/store/digest.h"
#include "server/store/store.h"
#include "server/worker/blobs/load.h"
#include "tests/test.h"

#define PATIENCE_MS 120000
#define LARGE       (300 * DEV_KIB) /* two pieces, in a pack of its own */
#define LARGE_PACK  (304 * DEV_KIB) /* what that is charged */

static const user_t ann = {.name = "ann"}, bob = {.name = "../bob"},
                    root = {.name = "root", .admin = true};

static struct {
    char folder[256];
    store_t *store;
    blobs_t *blobs;
    uint64_t user_blobs; /* for the next start */
    dev_error_t err;
} rig;

/* Its bytes follow from the two numbers. */
typedef struct {
    unsigned seed;
    size_t size;
} blob_t;

static inline const char *bytes_of(blob_t blob)
{
    static uint32_t words[2 * DEV_MIB / sizeof(uint32_t)];
    for (uint32_t i = 0; i * sizeof *words < blob.size; i++)
        words[i] = blob.seed + i * 2654435761U;
    return (const char *)words;
}

static inline blob_key_t key_of(blob_t blob)
{
    return digest_key(bytes_of(blob), blob.size);
}

static inline void start_worker(const char *device)
{
    int socket;
    blobs_close(&rig.blobs);
    assert_int_equal(store_connect(rig.store, device, &socket, &rig.err), DEV_OK);
    assert_int_equal(blobs_open(socket, &rig.blobs, &rig.err), DEV_OK);
}

static inline void stop_store(void)
{
    blobs_close(&rig.blobs);
    store_close(&rig.store);
}

static inline void start_store(uint64_t size)
{
    stop_store();
    store_options_t options = {rig.folder, true, size, rig.user_blobs};
    assert_int_equal(store_open(&options, &rig.store, &rig.err), DEV_OK);
    start_worker("cpu:0");
}

static inline int rig_setup(void **state)
{
    (void)state;
    const char *temporary = getenv("TMPDIR");
    snprintf(rig.folder, sizeof rig.folder, "%s/devd-store-XXXXXX", temporary ? temporary : "/tmp");
    assert_non_null(mkdtemp(rig.folder));
    rig.user_blobs = 0;
    log_configure(LOG_ERROR, LOG_TEXT);
    start_store(64 * DEV_MIB);
    return 0;
}

static inline int remove_file(const char *path, const struct stat *about, int kind, struct FTW *at)
{
    (void)about, (void)kind, (void)at;
    return remove(path);
}

static inline int rig_teardown(void **state)
{
    (void)state;
    stop_store();
    return nftw(rig.folder, remove_file, 8, FTW_DEPTH | FTW_PHYS);
}

#define rig_test(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

/* How many of the store's files match. */
static inline size_t find_files(const char *pattern, size_t index, char out_path[512])
{
    char full[512];
    glob_t found;
    snprintf(full, sizeof full, "%s/store/%s", rig.folder, pattern);
    size_t count = glob(full, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    if (out_path) {
        assert_true(index < count);
        snprintf(out_path, 512, "%s", found.gl_pathv[index]);
    }
    globfree(&found);
    return count;
}

static inline void flip_byte(const char *path, long from_end)
{
    FILE *file = fopen(path, "r+");
    fseek(file, -from_end, SEEK_END);
    int byte = fgetc(file);
    fseek(file, -from_end, SEEK_END);
    fputc(byte ^ 1, file);
    fclose(file);
}

static inline void await_input(int fd)
{
    assert_int_equal(poll(&(struct pollfd){fd, POLLIN, 0}, 1, PATIENCE_MS), 1);
}

/* As the worker's loop would. It passes over any notice. */
static inline void await_blobs(void)
{
    notice_t notice;
    await_input(blobs_fd(rig.blobs));
    while (blobs_next_notice(rig.blobs, &notice)) {
    }
}

static inline notice_t next_notice(void)
{
    notice_t notice;
    while (!blobs_next_notice(rig.blobs, &notice))
        await_input(blobs_fd(rig.blobs));
    return notice;
}

static inline blobs_load_t *open_load(const user_t *user)
{
    blobs_load_t *load;
    assert_int_equal(blobs_load_open(rig.blobs, user, &load, &rig.err), DEV_OK);
    return load;
}

/* The first `size` of its bytes. */
static inline void put_as(blobs_load_t *load, blob_t blob, blob_key_t key, size_t size)
{
    const char *bytes = bytes_of(blob);
    for (size_t done = 0; done < size; done += BLOBS_MAX_PIECE)
        while (!blobs_put(load, &key, bytes + done, DEV_MIN(size - done, BLOBS_MAX_PIECE)))
            await_blobs();
}

static inline void put(blobs_load_t *load, blob_t blob)
{
    put_as(load, blob, key_of(blob), blob.size);
}

static inline dev_status_t settle(blobs_load_t *load)
{
    blob_key_t wrong;
    while (!blobs_settle(load, &wrong, &rig.err))
        await_blobs();
    return rig.err.status;
}

static inline bool ask(blobs_load_t *load, blob_t blob)
{
    const bool *answer;
    blob_key_t key = key_of(blob);
    assert_int_equal(blobs_ask(load, &key, 1, &rig.err), DEV_OK);
    while (!(answer = blobs_answer(load)))
        await_blobs();
    return *answer;
}

/* Whether it came back. It must then be right. */
static inline bool get(blobs_load_t *load, blob_t blob)
{
    blob_key_t key = key_of(blob);
    assert_int_equal(blobs_get(load, &key, blob.seed, &rig.err), DEV_OK);
    blobs_piece_t piece = {.last = false};
    size_t size = 0;
    bool same = true;
    for (; !piece.last; blobs_release(load)) {
        while (!blobs_peek(load, &piece))
            await_blobs();
        assert_int_equal(piece.tag, blob.seed);
        same &= memcmp(piece.data, bytes_of(blob) + piece.offset, piece.size) == 0;
        size += piece.size;
    }
    assert_true(piece.lost || (same && size == blob.size));
    return !piece.lost;
}

static inline size_t open_files(void)
{
    glob_t found;
    assert_int_equal(glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &found), 0);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* A load ends some time after its close, and its holds go when the store closes its lines. */
static inline void end_load(blobs_load_t **load, size_t files_before)
{
    blobs_load_close(load);
    for (int ms = 0; open_files() > files_before; ms++, usleep(1000))
        assert_true(ms < PATIENCE_MS);
}

/* Each of these is a whole load. */
static inline void store(const user_t *user, blob_t blob)
{
    size_t files = open_files();
    blobs_load_t *load = open_load(user);
    put(load, blob);
    assert_int_equal(settle(load), DEV_OK);
    end_load(&load, files);
}

static inline bool has(const user_t *user, blob_t blob)
{
    size_t files = open_files();
    blobs_load_t *load = open_load(user);
    bool found = ask(load, blob) && get(load, blob);
    end_load(&load, files);
    return found;
}

/* ---- Names ---- */

#define MANIFEST   "a manifest"
#define KEPT_EXTRA (8 * DEV_KIB) /* what a manifest and a record are charged */

/* Fills in the rest, for a module of that one blob. */
static inline notice_t publish_as(publication_t publication, blob_t blob)
{
    blob_key_t key = key_of(blob);
    publication.tag = 7;
    publication.manifest = MANIFEST;
    publication.manifest_size = sizeof MANIFEST;
    publication.keys = &key;
    publication.key_count = 1;
    size_t files = open_files();
    assert_int_equal(blobs_publish(rig.blobs, &publication, &rig.err), DEV_OK);
    notice_t notice = next_notice();
    assert_int_equal(notice.tag, 7);
    end_load(&(blobs_load_t *){NULL}, files);
    return notice;
}

static inline notice_t publish_lent(const user_t *user, const char *name, blob_t blob, bool keep,
                                    const char *lender)
{
    return publish_as(
        (publication_t){.name = name, .user = user, .lender = lender, .options.keep = keep}, blob);
}

static inline notice_t publish(const user_t *user, const char *name, blob_t blob, bool keep)
{
    store(user, blob);
    return publish_lent(user, name, blob, keep, NULL);
}

static inline void assert_published(notice_t notice, durability_t durability, const char *owner)
{
    if (notice.kind != NOTICE_PUBLISHED || notice.durability != durability)
        fail_msg("kind %d, durability %d: %s", notice.kind, notice.durability,
                 notice.error.message);
    assert_string_equal(notice.owner, owner);
}

static inline void assert_refused(notice_t notice, dev_status_t status, const char *part)
{
    assert_int_equal(notice.kind, NOTICE_REFUSED);
    assert_int_equal(notice.error.status, status);
    assert_contains(notice.error.message, part);
}

static inline store_request_t request(store_request_t asked)
{
    store_submit(rig.store, &asked);
    while (!store_collect(rig.store))
        await_input(store_fd(rig.store));
    return asked;
}

static inline dev_status_t drop(const user_t *user, const char *name, const char *device)
{
    store_request_t asked = {.kind = STORE_DROP, .user = *user};
    snprintf(asked.about.name, sizeof asked.about.name, "%s", name);
    snprintf(asked.about.device, sizeof asked.about.device, "%s", device);
    return request(asked).error.status;
}

/* As msgpack-c prints it. */
static inline const char *page_after(store_cursor_t cursor)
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

static inline const char *listing(void)
{
    return page_after((store_cursor_t){.name = ""});
}

static inline void assert_restores(const char *const *names)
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

#endif
