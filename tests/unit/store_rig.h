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
#include "server/store/client/transfer.h"
#include "server/store/store.h"
#include "tests/test.h"

#define PATIENCE_MS 120000
#define LARGE       (300 * DEV_KIB) /* two pieces, in a pack of its own */
#define LARGE_PACK  (304 * DEV_KIB) /* what that is charged */

static const user_t ann = {.name = "ann"}, bob = {.name = "../bob"},
                    root = {.name = "root", .admin = true};

static struct {
    char folder[256];
    store_t *store;
    store_client_t *client;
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
    store_client_close(&rig.client);
    assert_int_equal(store_connect(rig.store, device, &socket, &rig.err), DEV_OK);
    assert_int_equal(store_client_open(socket, &rig.client, &rig.err), DEV_OK);
}

static inline void stop_store(void)
{
    store_client_close(&rig.client);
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

/* False if there is none yet. */
static inline bool take_event(store_event_t *out_event)
{
    while (store_client_next_event(rig.client, out_event))
        if (out_event->kind != EVENT_UP_TO_DATE)
            return true;
    return false;
}

/* As the worker's loop would. It passes over any event. */
static inline void await_transfers(void)
{
    store_event_t event;
    await_input(rig.client->poller);
    while (take_event(&event)) {
    }
}

static inline store_event_t next_event(void)
{
    store_event_t event;
    while (!take_event(&event))
        await_input(rig.client->poller);
    return event;
}

static inline void report_attached(uint64_t version, const char *user, int change)
{
    report_t report = {.kind = REPORT_ATTACHED, .version = version, .change = change};
    snprintf(report.user.name, sizeof report.user.name, "%s", user);
    store_client_report(rig.client, &report);
}

static inline transfer_t *open_load(const user_t *user)
{
    transfer_t *load;
    assert_int_equal(transfer_open(rig.client, user, &load, &rig.err), DEV_OK);
    return load;
}

/* The first `size` of its bytes. */
static inline void put_as(transfer_t *load, blob_t blob, blob_key_t key, size_t size)
{
    const char *bytes = bytes_of(blob);
    for (size_t done = 0; done < size; done += MAX_PIECE_BYTES) {
        blob_piece_t piece = {blob.seed, key, bytes + done,
                              .size = DEV_MIN(size - done, MAX_PIECE_BYTES)};
        while (!transfer_put(load, &piece))
            await_transfers();
    }
}

static inline void put(transfer_t *load, blob_t blob)
{
    put_as(load, blob, key_of(blob), blob.size);
}

/* Returns the seed of the first blob that did not have its hash, or NO_TAG. */
static inline size_t flush(transfer_t *load)
{
    size_t wrong;
    while (!transfer_flush(load, &wrong))
        await_transfers();
    return wrong;
}

static inline query_t *query_of(find_purpose_t purpose, blob_t blob)
{
    query_t *query = query_create(purpose, 1);
    assert_non_null(query);
    query->first_tag = blob.seed;
    query->keys[0] = key_of(blob);
    return query;
}

static inline const query_t *answer_to(transfer_t *load, query_t *query)
{
    transfer_ask(load, query);
    while (!transfer_answer(load))
        await_transfers();
    return query;
}

static inline bool ask(transfer_t *load, blob_t blob)
{
    return !query_lacks(answer_to(load, query_of(FIND_OFFERED, blob)), 0);
}

static inline const blob_piece_t *next_piece(transfer_t *load)
{
    const blob_piece_t *piece;
    while (!(piece = transfer_peek(load)))
        await_transfers();
    return piece;
}

/* Whether it came back. It must then be right. */
static inline bool get(transfer_t *load, blob_t blob)
{
    if (query_lacks(answer_to(load, query_of(FIND_TO_READ, blob)), 0))
        return false;
    transfer_read(load);
    blob_piece_t piece = {.last = !blob.size};
    size_t size = 0;
    bool same = true;
    for (; !piece.last; transfer_release(load)) {
        piece = *next_piece(load);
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

/* A load ends some time after its close, and its holds go when the store closes its connection. */
static inline void end_load(transfer_t **load, size_t files_before)
{
    transfer_close(load);
    for (int ms = 0; open_files() > files_before; ms++, usleep(1000))
        assert_true(ms < PATIENCE_MS);
}

/* Each of these is a whole load. */
static inline void store(const user_t *user, blob_t blob)
{
    size_t files = open_files();
    transfer_t *load = open_load(user);
    put(load, blob);
    assert_int_equal(flush(load), NO_TAG);
    end_load(&load, files);
}

static inline bool has(const user_t *user, blob_t blob)
{
    size_t files = open_files();
    transfer_t *load = open_load(user);
    bool found = ask(load, blob) && get(load, blob);
    end_load(&load, files);
    return found;
}

/* ---- Names ---- */

#define MANIFEST   "a manifest"
#define KEPT_EXTRA (8 * DEV_KIB) /* what a manifest and a record are charged */

/* For a module of that one blob. */
static inline query_t *publication_of(const char *name, blob_t blob, publish_options_t options)
{
    query_t *query = query_of(FIND_TO_PUBLISH, blob);
    query->publish = (publish_request_t){7, {.manifest.size = sizeof MANIFEST}, .options = options};
    snprintf(query->publish.module.name, sizeof query->publish.module.name, "%s", name);
    assert_non_null(query->manifest = strdup(MANIFEST));
    return query;
}

/* A refusal has only its error. */
static inline store_event_t publish_as(const user_t *user, query_t *query)
{
    size_t files = open_files();
    transfer_t *transfer = open_load(user);
    transfer_ask(transfer, query);
    store_event_t event = {.version = 0};
    while (!take_event(&event)) {
        if (transfer_answer(transfer) && query->error.status != DEV_OK) {
            event = (store_event_t){.tag = 7, .error = query->error};
            break;
        }
        await_input(rig.client->poller);
    }
    assert_int_equal(event.tag, 7);
    end_load(&transfer, files);
    return event;
}

static inline store_event_t publish_copy(const user_t *user, const char *name, blob_t blob,
                                         bool keep, const char *blob_owner)
{
    query_t *query = publication_of(name, blob, (publish_options_t){.keep = keep});
    snprintf(query->blob_owner, sizeof query->blob_owner, "%s", blob_owner ? blob_owner : "");
    return publish_as(user, query);
}

static inline store_event_t publish(const user_t *user, const char *name, blob_t blob, bool keep)
{
    store(user, blob);
    return publish_copy(user, name, blob, keep, NULL);
}

static inline void assert_published(store_event_t event, durability_t durability, const char *owner)
{
    if (event.kind != EVENT_PUBLISHED || !event.version || event.durability != durability)
        fail_msg("kind %d, durability %d: %s", event.kind, event.durability, event.error.message);
    assert_string_equal(event.owner, owner);
}

static inline void assert_refused(store_event_t event, dev_status_t status, const char *part)
{
    assert_int_equal(event.version, 0);
    assert_int_equal(event.error.status, status);
    assert_contains(event.error.message, part);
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
    store_event_t event;
    blob_key_t manifest = digest_key(MANIFEST, sizeof MANIFEST);
    for (; *names; names++) {
        event = next_event();
        assert_int_equal(event.kind, EVENT_RESTORE);
        assert_string_equal(event.name, *names);
        assert_memory_equal(&event.manifest, &manifest, sizeof manifest);
        store_client_report(rig.client, &(report_t){REPORT_RESTORED, .version = event.version});
    }
    assert_null(strstr(listing(), "\"restoring\""));
    assert_false(take_event(&event));
}

#endif
