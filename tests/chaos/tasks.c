#include "tests/chaos/tasks.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_STEPS  8
#define ENTRIES    3
#define CONTENTS   40 /* that an entry can have, so that loads meet each other's in the store */
#define ENTRY_BITS 21

const char *const task_names[TASKS] = {"ops",  "graph", "reads", "cancel",  "upload",
                                       "copy", "load",  "move",  "publish", "attach"};

static dev_status_t compare(const client_t *client, const char *what, const void *got,
                            const void *expected, size_t size)
{
    board->bytes += size;
    if (memcmp(got, expected, size) == 0)
        return DEV_OK;
    size_t at = 0;
    while (((const char *)got)[at] == ((const char *)expected)[at])
        at++;
    report(&board->wrong, "client %u: %s is wrong from byte %zu of %zu", client->number, what, at,
           size);
    return DEV_ERR_MISMATCH;
}

/* Frees the tensor too. */
static dev_status_t verify(client_t *client, dev_session_t *session, const char *what,
                           dev_tensor_t tensor, const void *expected, size_t size)
{
    memset(client->received, 0, size);
    DEV_TRY(dev_tensor_read(session, tensor, 0, client->received, size));
    DEV_TRY(compare(client, what, client->received, expected, size));
    return dev_tensor_free(session, &tensor);
}

static void fill_at_random(uint8_t *bytes, size_t size, uint64_t seed)
{
    for (size_t at = 0; at < size; at += sizeof seed) {
        uint64_t word = random_below(&seed, UINT64_MAX);
        memcpy(bytes + at, &word, DEV_MIN(sizeof word, size - at));
    }
}

/* ---- The tally ---- */

dev_status_t tasks_begin(client_t *client)
{
    dev_session_t *session = client->home;
    float turn[WIDTH][WIDTH] = {{0}};
    for (int i = 0; i < WIDTH; i++)
        turn[(i + 1) % WIDTH][i] = 1;
    memset(client->expected, 0, sizeof client->expected);
    DEV_TRY(dev_tensor_create(session, &(dev_layout_t){DEV_F32, 2, {1, WIDTH}}, &client->tally));
    DEV_TRY(dev_tensor_create(session, &(dev_layout_t){DEV_F32, 2, {1, WIDTH}}, &client->next));
    DEV_TRY(dev_tensor_create(session, &(dev_layout_t){DEV_F32, 1, {WIDTH}}, &client->row));
    DEV_TRY(dev_tensor_create(session, &(dev_layout_t){DEV_F32, 2, {WIDTH, WIDTH}}, &client->turn));
    return dev_tensor_write(session, client->turn, 0, turn, sizeof turn);
}

static dev_status_t queue_ops(client_t *client)
{
    dev_matmul_options_t options = {.size = sizeof options, .bias = client->row};
    DEV_TRY(dev_matmul(client->home, client->tally, client->turn, client->next, &options));
    return dev_copy(client->home, client->next, client->tally);
}

/* By the graph, unless that is zero. Half of the steps leave in a message of their own. */
static dev_status_t step(client_t *client, dev_graph_t graph)
{
    float row[WIDTH], first = client->expected[0];
    for (int i = 0; i < WIDTH; i++) {
        row[i] = (float)random_below(&client->random, 15) - 7;
        client->expected[i] = (i + 1 < WIDTH ? client->expected[i + 1] : first) + row[i];
    }
    DEV_TRY(dev_tensor_write(client->home, client->row, 0, row, sizeof row));
    DEV_TRY(graph.id ? dev_graph_run(client->home, graph, NULL, 0) : queue_ops(client));
    return random_below(&client->random, 2) ? dev_session_flush(client->home) : DEV_OK;
}

static dev_status_t run_steps(client_t *client, dev_graph_t graph)
{
    for (uint64_t left = random_size(&client->random, 6); left > 0; left--)
        DEV_TRY(step(client, graph));
    DEV_TRY(dev_graph_free(client->home, &graph));
    DEV_TRY(
        dev_tensor_read(client->home, client->tally, 0, client->received, sizeof(float[WIDTH])));
    return compare(client, "the tally", client->received, client->expected, sizeof(float[WIDTH]));
}

static dev_status_t run_ops(client_t *client)
{
    return run_steps(client, (dev_graph_t){0});
}

static dev_status_t run_graph(client_t *client)
{
    dev_graph_t graph;
    DEV_TRY(dev_graph_begin(client->home));
    DEV_TRY(queue_ops(client));
    DEV_TRY(dev_graph_end(client->home, NULL, 0, &graph));
    return run_steps(client, graph);
}

/* As an event loop does, so a wake-up that is lost is a hang. */
static dev_status_t await_read(client_t *client, dev_read_t *read)
{
    struct pollfd wake = {.events = POLLIN};
    DEV_TRY(dev_session_descriptor(client->home, &wake.fd));
    for (bool done;;) {
        DEV_TRY(dev_read_test(client->home, *read, &done));
        if (done)
            return dev_read_finish(client->home, read);
        if (poll(&wake, 1, PATIENCE_NS / DEV_MS) == 0)
            return DEV_ERR_TIMEOUT;
    }
}

static dev_status_t run_reads(client_t *client)
{
    const size_t size = sizeof client->expected;
    dev_read_t reads[MAX_STEPS];
    for (size_t i = 0; i < MAX_STEPS; i++) {
        DEV_TRY(step(client, (dev_graph_t){0}));
        memcpy(client->sent + i * size, client->expected, size);
        DEV_TRY(dev_read_start(client->home, client->tally, 0, client->received + i * size, size,
                               &reads[i]));
    }
    for (size_t i = 0; i < MAX_STEPS; i++)
        DEV_TRY(await_read(client, &reads[i]));
    return compare(client, "a tally in flight", client->received, client->sent, MAX_STEPS * size);
}

/* The cancel may be sent again on any later connection, and must never reach later ops. */
static dev_status_t run_cancel(client_t *client)
{
    for (int i = 0; i < 100; i++)
        DEV_TRY(dev_fill(client->home, i, client->next));
    DEV_TRY(dev_session_cancel(client->home));
    return run_ops(client);
}

/* ---- Transfers ---- */

static size_t pick_size(client_t *client)
{
    return random_below(&client->random, 32) ? random_size(&client->random, 21) : MAX_UPLOAD;
}

dev_status_t tasks_transfer(client_t *client, dev_session_t *to, size_t size)
{
    dev_layout_t layout = {DEV_UINT8, 1, {(int64_t)size}};
    dev_tensor_t in, out;
    fill_at_random(client->sent, size, random_below(&client->random, UINT64_MAX));
    DEV_TRY(dev_tensor_create(client->home, &layout, &in));
    DEV_TRY(dev_tensor_create(to, &layout, &out));
    DEV_TRY(dev_tensor_write(client->home, in, 0, client->sent, size));
    DEV_TRY(to == client->home ? dev_copy(to, in, out)
                               : dev_copy_between(client->home, in, to, out));
    DEV_TRY(dev_tensor_free(client->home, &in));
    return verify(client, to, "an upload", out, client->sent, size);
}

static dev_status_t run_upload(client_t *client)
{
    return tasks_transfer(client, client->home, pick_size(client));
}

static dev_status_t run_copy(client_t *client)
{
    return tasks_transfer(client, client->away, pick_size(client));
}

/* ---- Modules. An entry's name is a number, from which its size and its bytes follow. ---- */

static size_t make_entry(uint64_t number, uint8_t *out_bytes)
{
    size_t size = random_size(&number, ENTRY_BITS);
    fill_at_random(out_bytes, size, number);
    return size;
}

static dev_status_t load(client_t *client, dev_module_t *out_module)
{
    dev_state_destroy(&client->state);
    DEV_TRY(dev_state_create(&client->state));
    uint64_t first = random_below(&client->random, 2) ? random_below(&client->random, CONTENTS)
                                                      : random_below(&client->random, UINT32_MAX);
    for (uint64_t i = 0; i < ENTRIES; i++) {
        char name[32];
        uint8_t *bytes = client->sent + (i << ENTRY_BITS);
        dev_layout_t layout = {DEV_UINT8, 1, {(int64_t)make_entry(first + i, bytes)}};
        snprintf(name, sizeof name, "%" PRIu64, first + i);
        DEV_TRY(dev_state_add(client->state, name, &layout, bytes));
    }
    return dev_module_load(client->home, client->state, NULL, out_module);
}

/* Frees the module too. */
static dev_status_t verify_module(client_t *client, dev_session_t *session, dev_module_t module)
{
    const dev_contents_t *contents;
    DEV_TRY(dev_module_contents(session, module, &contents));
    DEV_TRY(compare(client, "a module's count of entries", &contents->entry_count,
                    &(size_t){ENTRIES}, sizeof(size_t)));
    for (size_t i = 0; i < ENTRIES; i++) {
        const char *name = contents->entries[i]->name;
        dev_tensor_t tensor;
        DEV_TRY(dev_module_tensor(session, module, name, &tensor));
        DEV_TRY(verify(client, session, "a module's entry", tensor, client->sent,
                       make_entry(strtoull(name, NULL, 10), client->sent)));
    }
    return dev_module_free(session, &module);
}

static dev_status_t run_load(client_t *client)
{
    dev_module_t module;
    DEV_TRY(load(client, &module));
    return verify_module(client, client->home, module);
}

static dev_status_t run_move(client_t *client)
{
    dev_module_t module;
    DEV_TRY(load(client, &module));
    DEV_TRY(dev_module_move(client->home, &module, client->away));
    return verify_module(client, client->away, module);
}

static dev_text_t module_name(uint64_t client)
{
    dev_text_t name;
    snprintf(name.text, sizeof name.text, "client-%" PRIu64, client);
    return name;
}

static dev_status_t run_publish(client_t *client)
{
    dev_module_t module;
    dev_publish_options_t options = {sizeof options, .keep = random_below(&client->random, 2)};
    DEV_TRY(load(client, &module));
    DEV_TRY(dev_module_publish(client->home, module, module_name(client->number).text, &options));
    board->published[client->number] = true;
    return verify_module(client, client->home, module);
}

/* A name that was once published is there for good, however many workers have died since. */
static dev_status_t run_attach(client_t *client)
{
    uint64_t owner = random_below(&client->random, (uint64_t)board->clients);
    if (!board->published[owner])
        return run_publish(client);
    dev_session_t *session =
        owner % DEVICES == client->number % DEVICES ? client->home : client->away;
    dev_module_t module;
    DEV_TRY(dev_module_attach(session, module_name(owner).text, &module));
    return verify_module(client, session, module);
}

dev_status_t tasks_run(client_t *client, task_t task)
{
    static dev_status_t (*const tasks[TASKS])(client_t * client) = {
        run_ops,  run_graph, run_reads, run_cancel,  run_upload,
        run_copy, run_load,  run_move,  run_publish, run_attach,
    };
    return tasks[task](client);
}
