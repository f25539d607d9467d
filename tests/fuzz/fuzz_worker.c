/* A whole worker on a thread, with a store, and the target as its front and its client. This
 * reaches what fuzz_commands does not: modules, their names, and the ends of crossings. An input is
 * batches, each after a word that has its size. */
#include <ftw.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/transport/channel.h"
#include "proto/wire/command.h"
#include "proto/wire/manifest.h"
#include "server/backends/cpu/cpu_backend.h"
#include "server/control.h"
#include "server/memory_budget.h"
#include "server/spawn.h"
#include "server/store/digest.h"
#include "server/store/store.h"
#include "server/worker/worker.h"
#include "tests/fuzz/script.h"

#define MAX_BATCHES 8
#define LAST_ID     INT64_C(0x1D1D1D1D1D1D) /* of the wait that ends an input */

const backend_t *const backend_list[] = {&cpu_backend, NULL};

static const user_t user = {"ann", true, {.session_memory = 64 * DEV_KIB}};
static const char zeros[DEV_MAX_BULK];

static int control[2];
static store_t *store;
static status_page_t *page;
static pthread_t thread;
static dev_reader_t reader;

int spawn_adopt(const char *process_name)
{
    (void)process_name;
    return control[1];
}

static void *run_worker(void *unused)
{
    fuzz_check(worker_main("cpu:0") == EXIT_SUCCESS);
    return unused;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void stop_worker(void)
{
    close(control[0]);
    pthread_join(thread, NULL);
    store_close(&store);
    nftw(fuzz_path("state"), remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

/* Nobody takes the tickets, so the socket for them is closed. */
static void start_worker(void)
{
    int fds[CONTROL_MAX_FDS], tickets[2];
    dev_error_t err;
    store_options_t options = {.state_dir = fuzz_path("state"), .size = DEV_MIB};
    fuzz_check(store_open(&options, &store, &err) == DEV_OK);
    fuzz_check((page = shared_page_create(sizeof *page, &fds[0], &err)));
    page->backend.threads = 1;
    fuzz_check(store_connect(store, "cpu:0", &fds[1], &err) == DEV_OK);
    fuzz_check(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, control) == 0);
    fuzz_check(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, tickets) == 0);
    fds[2] = tickets[0];
    close(tickets[1]);
    memory_budget_t *budget = shared_page_create(sizeof *budget, &fds[3], &err);
    fuzz_check(budget);
    shared_page_destroy(budget, sizeof *budget);
    fuzz_check(control_send(control[0], fds, DEV_COUNT(fds), NULL, &err) == DEV_OK);
    for (size_t i = 0; i < DEV_COUNT(fds); i++)
        close(fds[i]);
    fuzz_check(pthread_create(&thread, NULL, run_worker, NULL) == 0);
    fuzz_check(control_receive(control[0], fds, NULL) == 1 && close(fds[0]) == 0);
    fuzz_check(atexit(stop_worker) == 0);
}

static void seed(const dev_command_t *commands, size_t count)
{
    char bytes[2048];
    dev_writer_t batch;
    dev_writer_init(&batch, bytes + 2, sizeof bytes - 2);
    for (size_t i = 0; i < count; i++)
        dev_command_pack(&commands[i], &batch);
    bytes[0] = (char)batch.size;
    bytes[1] = (char)(batch.size >> 8);
    fuzz_seed(bytes, 2 + batch.size);
}

static void seed_modules(void)
{
    static const dev_manifest_entry_t entries[] = {
        {.name = "w", .layout = {DEV_MXFP4, 2, {2, 32}}, .source = DEV_F32, .owner = 0},
        {.name = "b", .layout = {DEV_F32, 1, {2}}, .source = DEV_F32, .owner = 1},
    };
    dev_manifest_t manifest = {.entries = NULL};
    dev_error_t err;
    char *records, hashes[2][DEV_HASH_BYTES];
    size_t size;
    for (size_t i = 0; i < DEV_COUNT(entries); i++) {
        fuzz_check(dev_manifest_add(&manifest, &entries[i], &err) == DEV_OK);
        memcpy(hashes[i], digest_key(zeros, manifest.entries[i].source_bytes).hash, DEV_HASH_BYTES);
    }
    fuzz_check(dev_manifest_pack(&manifest, false, &records, &size, &err) == DEV_OK);
    const dev_command_t commands[] = {
        {DEV_CMD_MODULE_BEGIN, .target = 1},
        {DEV_CMD_MODULE_DESCRIBE, 1, .data = records, .data_size = size},
        {DEV_CMD_MODULE_OFFER, 1, .params = {{1}}, .data = hashes[0], .data_size = sizeof hashes},
        {DEV_CMD_MODULE_WRITE, 1, .params = {{0}, {0}, {256}}},
        {DEV_CMD_MODULE_WRITE, 1, .params = {{1}, {0}, {8}}},
        {DEV_CMD_MODULE_COMMIT, 1, .params = {{2}}},
        {DEV_CMD_MODULE_TENSOR, 1, .inputs = {1}},
        {DEV_CMD_CREATE, 2, .params = {{DEV_F32}, {2}, {2}, {32}}},
        {DEV_CMD_GRAPH_BEGIN, .target = 0},
        {DEV_OP_DEQUANTIZE, 2, .inputs = {1}},
        {DEV_CMD_GRAPH_END, 1, .params = {{3}}},
        {DEV_CMD_MODULE_BEGIN, 2, .inputs = {1}},
        {DEV_CMD_MODULE_DESCRIBE, 2, .data = records, .data_size = size},
        {DEV_CMD_MODULE_OFFER, 2, .params = {{4}}, .data = hashes[0], .data_size = sizeof hashes},
        {DEV_CMD_MODULE_COMMIT, 2, .params = {{5}}},
        {DEV_CMD_MODULE_PUBLISH, 1, .params = {{6}, {1}}, .data = "m", .data_size = 1},
        {DEV_CMD_MODULE_MOVE_NAME, 1, .params = {{8}, {1}}, .data = "cpu:1 m", .data_size = 7},
        {DEV_CMD_MODULE_ATTACH, 3, .params = {{7}}, .data = "m", .data_size = 1},
        {DEV_CMD_MODULE_STACK, 3, .inputs = {3}, .data = zeros, .data_size = 4},
        {DEV_CMD_MODULE_FREE, .target = 1},
        {DEV_CMD_GRAPH_RUN, .target = 1},
        {DEV_CMD_EXPORT_MODULE, .inputs = {3}, .params = {{8}}},
        {DEV_CMD_IMPORT, 2, .params = {{9}}, .data = zeros, .data_size = DEV_TICKET_BYTES},
        {DEV_CMD_IMPORT_MORE, .params = {{10}}},
        {DEV_CMD_WITHDRAW, .target = 0},
        {DEV_CMD_READ, .inputs = {2}, .params = {{11}, {0}, {256}}},
    };
    seed(commands, 7);
    seed(commands, 15);
    seed(commands, DEV_COUNT(commands));
    free(records);
    dev_manifest_destroy(&manifest);
}

unsigned fuzz_start(void)
{
    dev_error_t err;
    fuzz_check(dev_reader_init(&reader, &err) == DEV_OK);
    start_worker();
    seed_modules();
    return 300;
}

static void send_batch(dev_channel_t *channel, const void *body, size_t size, size_t bulk_size)
{
    dev_record_t record;
    fuzz_check(dev_channel_reserve(channel, size, bulk_size, &record));
    memcpy(record.body, body, size);
    dev_channel_commit(channel);
}

/* Calls `see` with each command that decodes, and returns the bulk bytes that they claim. */
static size_t walk(script_t batch, void (*see)(const dev_command_t *command))
{
    dev_command_t command;
    dev_error_t err;
    size_t bulk_size = 0;
    dev_reader_start(&reader, batch.at, batch.left);
    while (!dev_reader_done(&reader) && dev_command_read(&reader, &command, &err) == DEV_OK) {
        bulk_size += DEV_MIN(dev_command_bulk(&command), DEV_MAX_BULK);
        if (see)
            see(&command);
    }
    return DEV_MIN(bulk_size, 64 * DEV_KIB);
}

static void drop_if_published(const dev_command_t *command)
{
    if (command->code != DEV_CMD_MODULE_PUBLISH || command->data_size > MAX_MODULE_NAME)
        return;
    store_request_t request = {.kind = STORE_DROP, .user = user};
    memcpy(request.about.name, command->data, command->data_size);
    store_submit(store, &request);
    while (!store_collect(store))
        poll(&(struct pollfd){store_fd(store), POLLIN, 0}, 1, -1);
}

/* Whatever was asked, every reply is well formed and the last wait is answered. */
static void await_last_reply(dev_channel_t *channel)
{
    for (dev_reply_t reply = {.id = 0}; reply.id != LAST_ID;) {
        dev_record_t record;
        fuzz_check(!dev_channel_broken(channel));
        if (!dev_channel_peek(channel, &record)) {
            if (dev_channel_arm(channel))
                poll(&(struct pollfd){dev_channel_bell(channel), POLLIN, 0}, 1, -1);
            dev_channel_answer_bell(channel);
            continue;
        }
        for (dev_reader_start(&reader, record.body, record.body_size); !dev_reader_done(&reader);) {
            msgpack_object object;
            dev_error_t err;
            fuzz_check(dev_reader_next(&reader, &object, &err) == DEV_OK);
            fuzz_check(dev_reply_unpack(&object, &reply, &err) == DEV_OK);
        }
        dev_channel_release(channel);
    }
}

static dev_channel_t *open_session(void)
{
    static uint64_t sessions;
    dev_channel_t *channel;
    int fds[DEV_CHANNEL_FDS];
    dev_error_t err;
    admission_t admission = {.id = ++sessions, .user = user};
    fuzz_check(dev_channel_create(&channel, fds, &err) == DEV_OK);
    fuzz_check(control_send(control[0], fds, DEV_COUNT(fds), &admission, &err) == DEV_OK);
    close(fds[DEV_CHANNEL_MEMORY]);
    close(fds[DEV_CHANNEL_BELL]);
    return channel;
}

void fuzz_one(const uint8_t *data, size_t size)
{
    script_t script = {data, size}, batches[MAX_BATCHES];
    size_t count = 0;
    dev_channel_t *channel = open_session();
    for (; script.left > 2 && count < MAX_BATCHES; count++) {
        batches[count] = script_part(&script, script_number(&script, 2));
        send_batch(channel, batches[count].at, batches[count].left, walk(batches[count], NULL));
    }
    char bytes[DEV_MAX_COMMAND_BYTES];
    dev_writer_t last;
    dev_writer_init(&last, bytes, sizeof bytes);
    dev_command_pack(&(dev_command_t){DEV_CMD_WAIT, .params = {{LAST_ID}}}, &last);
    send_batch(channel, bytes, last.size, 0);
    await_last_reply(channel);

    /* A leak on the device shows as a time-out here. */
    dev_channel_destroy(&channel);
    for (size_t i = 0; i < count; i++)
        walk(batches[i], drop_if_published);
    while (page->memory_used > 0 || page->total.handles > 0)
        nanosleep(&(struct timespec){0, 20000}, NULL);
}
