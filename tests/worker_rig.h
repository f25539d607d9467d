/* A worker's sessions, jobs and scheduler in the test's own process, a round at a time, so that
 * what happens has one order. It has the core's commands and the graphs'. One file of a program
 * includes it. */
#ifndef DEV_TESTS_WORKER_RIG_H
#define DEV_TESTS_WORKER_RIG_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/worker/exec/scheduler.h"
#include "server/worker/graph/graph_commands.h"

typedef struct {
    session_t *session;
    dev_channel_t *channel;
    dev_writer_t batch;
    char bytes[DEV_MAX_BODY];
} rig_client_t;

static struct {
    status_page_t page;
    device_t device;
    jobs_t jobs;
    scheduler_t scheduler;
    uint64_t sessions;
} rig;

const backend_t *const backend_list[] = {NULL};

_Noreturn void device_give_up(device_t *device, const dev_error_t *err)
{
    fprintf(stderr, "%s: %s\n", device->name, err->message);
    abort();
}

void worker_wake(session_t *session)
{
    scheduler_wake(&rig.scheduler, session);
}

const handler_t *command_groups_handler(uint64_t code)
{
    const command_group_t *group = code < DEV_CMD_GRAPH_BEGIN ? &tensor_group : &graphs_group;
    return code < group->handler_count && group->handlers[code].run ? &group->handlers[code] : NULL;
}

static inline void rig_require(bool condition)
{
    if (!condition)
        abort();
}

static inline void rig_refuse_close(session_t *session)
{
    rig_require(!session);
}

static inline void rig_start(const backend_t *backend, backend_device_t *handle)
{
    rig.device =
        (device_t){.name = "rig:0", .backend = backend, .handle = handle, .page = &rig.page};
    rig.jobs = (jobs_t){.device = &rig.device};
    scheduler_init(&rig.scheduler, &rig.jobs, rig_refuse_close);
}

static inline round_t rig_round(void)
{
    static int64_t now_ns;
    now_ns += SPIN_NS;
    jobs_open_round(&rig.jobs, now_ns);
    jobs_retire(&rig.jobs);
    return scheduler_run_round(&rig.scheduler, now_ns);
}

static inline rig_client_t *rig_open(const user_t *user)
{
    rig_client_t *client = malloc(sizeof *client);
    admission_t admission = {rig.sessions + 1, rig.sessions % MAX_SESSIONS, *user};
    int fds[DEV_CHANNEL_FDS];
    dev_error_t err;
    rig.sessions++;
    rig_require(client && dev_channel_create(&client->channel, fds, &err) == DEV_OK &&
                session_create(&rig.device, &admission, fds, &client->session, &err) == DEV_OK);
    dev_writer_init(&client->batch, client->bytes, sizeof client->bytes);
    return client;
}

/* Takes one with no job in flight. */
static inline void rig_close(rig_client_t *client)
{
    graphs_group.close_session(client->session);
    scheduler_remove(&rig.scheduler, client->session);
    session_close(client->session);
    jobs_resume(&rig.jobs, client->session);
    scheduler_on_departure(&rig.scheduler, client->session);
    session_destroy(&client->session);
    dev_channel_destroy(&client->channel);
    free(client);
}

/* Sends the batch, with that many bulk bytes of any value. False if the ring is full. */
static inline bool rig_send(rig_client_t *client, size_t bulk_size)
{
    dev_record_t record;
    size_t size = client->batch.size;
    client->batch.size = 0;
    if (!dev_channel_reserve(client->channel, size, bulk_size, &record))
        return false;
    memcpy(record.body, client->bytes, size);
    dev_channel_commit(client->channel);
    scheduler_wake(&rig.scheduler, client->session);
    return true;
}

static inline void rig_add(rig_client_t *client, dev_command_t command)
{
    if (client->batch.size + dev_command_bytes(&command) > DEV_MAX_BODY)
        rig_require(rig_send(client, 0));
    dev_command_pack(&command, &client->batch);
}

static inline void rig_create(rig_client_t *client, uint64_t handle, int64_t rows, int64_t columns)
{
    rig_add(client, (dev_command_t){.code = DEV_CMD_CREATE,
                                    .target = handle,
                                    .params = {{DEV_F32}, {2}, {rows}, {columns}}});
}

#endif
