/* One client: it opens a session on each device, runs tasks, and starts again when a worker dies.
 * Nothing else excuses an error. A cut connection above all must go unnoticed. */
#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/chaos/node.h"
#include "tests/chaos/tasks.h"

#define RETRY_US 100000

/* Of each eight pairs of clients, four have keys and come through the proxy. */
enum { KEYED_PAIRS = 4, SHARED_PAIRS = 3, PAIRS = 8 };

/* The library gives connecting 5 s, and takes three handshakes cut in a row for a wrong key. */
static bool may_retry(dev_status_t status)
{
    return status == DEV_ERR_DEVICE_LOST || status == DEV_ERR_UNREACHABLE ||
           (status == DEV_ERR_DENIED && strstr(dev_last_error(), "hangs up in each handshake"));
}

static dev_status_t open_session(unsigned number, size_t device, dev_session_t **out_session)
{
    unsigned pair = number / DEVICES, route = pair % 2 * KEYED_PAIRS + pair / 2 % KEYED_PAIRS;
    bool keyed = route < KEYED_PAIRS;
    dev_text_t key = node_user_key(number % USERS), server_key = node_file("node.key.pub");
    dev_connect_options_t options = {
        .size = sizeof options,
        .timeout_ms = PATIENCE_NS / DEV_MS,
        .endpoint = keyed ? board->proxy.text : board->ipc.text,
        .device = board->devices[device],
        .key = keyed ? key.text : NULL,
        .server_key = keyed ? server_key.text : NULL,
        .no_shared_memory = route >= KEYED_PAIRS + SHARED_PAIRS,
    };
    int64_t deadline_ns = dev_now_ns() + PATIENCE_NS;
    dev_status_t status;
    while (may_retry(status = dev_session_open(&options, out_session))) {
        if (dev_now_ns() > deadline_ns)
            return DEV_ERR_TIMEOUT;
        board->opens_retried++;
        usleep(RETRY_US);
    }
    board->sessions += status == DEV_OK;
    return status;
}

static bool lost_its_worker(const dev_session_t *session)
{
    for (size_t i = 0; session && i < board->killed_count; i++)
        if ((uint64_t)board->killed_workers[i] == dev_session_device(session)->worker_pid)
            return true;
    return false;
}

static void judge(const client_t *client, const char *doing, dev_status_t status)
{
    if (status == DEV_OK || status == DEV_ERR_MISMATCH)
        return;
    if ((status == DEV_ERR_DEVICE_LOST || status == DEV_ERR_SESSION_LOST) &&
        (lost_its_worker(client->home) || lost_its_worker(client->away)))
        board->sessions_lost++;
    else
        report(status == DEV_ERR_TIMEOUT ? &board->hangs : &board->errors, "client %u, %s: %s: %s",
               client->number, doing, dev_status_name(status), dev_last_error());
}

static void live_once(client_t *client)
{
    const char *doing = "opening";
    dev_status_t status = open_session(client->number, client->number % DEVICES, &client->home);
    if (status == DEV_OK)
        status = open_session(client->number, (client->number + 1) % DEVICES, &client->away);
    if (status == DEV_OK)
        status = tasks_begin(client);
    while (status == DEV_OK && !board->ending) {
        board->heard_ns[client->number] = dev_now_ns();
        task_t task = (task_t)random_below(&client->random, TASKS);
        doing = task_names[task];
        status = tasks_run(client, task);
        board->verified[task] += status == DEV_OK;
    }
    judge(client, doing, status);
    dev_session_close(&client->home);
    dev_session_close(&client->away);
    dev_state_destroy(&client->state);
}

pid_t client_start(unsigned number, uint64_t seed)
{
    board->heard_ns[number] = dev_now_ns();
    pid_t pid = fork_child();
    if (pid != 0)
        return pid;
    client_t client = {number, seed, .sent = malloc(MAX_UPLOAD), .received = malloc(MAX_UPLOAD)};
    if (!client.sent || !client.received)
        err(1, "client %u", number);
    while (!board->ending)
        live_once(&client);
    free(client.sent);
    free(client.received);
    exit(EXIT_SUCCESS);
}
