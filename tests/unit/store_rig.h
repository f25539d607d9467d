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

#include "proto/codec.h"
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
    assert_int_equal(store_open(&(store_options_t){rig.folder, true, size}, &rig.store, &rig.err),
                     DEV_OK);
    start_worker("cpu:0");
}

static inline int rig_setup(void **state)
{
    (void)state;
    const char *temporary = getenv("TMPDIR");
    snprintf(rig.folder, sizeof rig.folder, "%s/devd-store-XXXXXX", temporary ? temporary : "/tmp");
    assert_non_null(mkdtemp(rig.folder));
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

#endif
