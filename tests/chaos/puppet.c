/* A client of $DEVD_ENDPOINT that takes an order a line, and answers each with a line: the status,
 * and after a colon the message. An order is a task's name, or one of those in obey(). */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/chaos/tasks.h"

static dev_status_t open_sessions(client_t *client)
{
    DEV_TRY(dev_session_open(NULL, &client->home));
    DEV_TRY(dev_session_open(NULL, &client->away));
    DEV_TRY(tasks_begin(client));
    return dev_session_wait(client->home);
}

static dev_status_t close_sessions(client_t *client)
{
    dev_session_close(&client->home);
    dev_session_close(&client->away);
    return DEV_OK;
}

/* One write and one read of more than 4 GiB. Each word holds its own place. */
static dev_status_t send_huge(dev_session_t *session)
{
    const size_t count = ((size_t)1 << 29) + 513, size = count * sizeof(uint64_t);
    dev_tensor_t tensor;
    DEV_TRY(dev_tensor_create(session, &(dev_layout_t){DEV_INT64, 1, {(int64_t)count}}, &tensor));
    uint64_t *words = malloc(size);
    if (!words)
        err(1, "cannot allocate %zu bytes", size);
    for (size_t i = 0; i < count; i++)
        words[i] = ~i;
    dev_status_t status = dev_session_set_timeout(session, 10 * PATIENCE_NS / DEV_MS);
    if (status == DEV_OK)
        status = dev_tensor_write(session, tensor, 0, words, size);
    if (status == DEV_OK)
        status = dev_tensor_read(session, tensor, 0, memset(words, 0, size), size);
    for (size_t i = 0; i < count && status == DEV_OK; i++)
        status = words[i] == ~i ? DEV_OK : DEV_ERR_MISMATCH;
    free(words);
    return status;
}

static dev_status_t obey(client_t *client, const char *order, uint32_t number)
{
    if (strcmp(order, "open") == 0)
        return open_sessions(client);
    if (strcmp(order, "close") == 0)
        return close_sessions(client);
    if (strcmp(order, "send") == 0)
        return tasks_transfer(client, client->home, DEV_MIN(number, MAX_UPLOAD));
    if (strcmp(order, "huge") == 0)
        return send_huge(client->home);
    if (strcmp(order, "timeout") == 0) {
        DEV_TRY(dev_session_set_timeout(client->home, number));
        return dev_session_set_timeout(client->away, number);
    }
    for (task_t task = 0; task < TASKS; task++)
        if (strcmp(order, task_names[task]) == 0)
            return tasks_run(client, task);
    errx(2, "\"%s\" is no order", order);
}

int main(void)
{
    static board_t own = {.clients = 1};
    static uint8_t sent[MAX_UPLOAD], received[MAX_UPLOAD];
    client_t client = {.sent = sent, .received = received};
    board = &own;
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        char *rest = line;
        const char *order = strsep(&rest, " \n");
        dev_status_t status = obey(&client, order, rest ? (uint32_t)strtoul(rest, NULL, 10) : 0);
        printf("%s: %s\n", dev_status_name(status), status == DEV_OK ? "" : dev_last_error());
    }
    close_sessions(&client);
    dev_state_destroy(&client.state);
    return EXIT_SUCCESS;
}
