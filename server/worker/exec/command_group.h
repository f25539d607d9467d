/* A group of related commands, such as those of graphs. Each keeps its own state for the device and
 * for each session. Everything here happens on the worker's one thread. */
#ifndef DEV_SERVER_WORKER_EXEC_COMMAND_GROUP_H
#define DEV_SERVER_WORKER_EXEC_COMMAND_GROUP_H

#include "server/worker/exec/attempt.h"

/* Any field may be left out. */
typedef struct {
    const handler_t *handlers; /* by the code itself, with gaps */
    size_t handler_count;

    /* After the device has opened; and before it closes, with no session left. */
    dev_status_t (*start)(jobs_t *jobs, dev_error_t *err);
    void (*stop)(device_t *device);

    /* The close comes whether or not the open did, and perhaps in the midst of a command. The
     * session still has its tensors then, and may have jobs in flight. */
    dev_status_t (*open_session)(session_t *session, dev_error_t *err);
    void (*close_session)(session_t *session);

    /* Once a round, before the sessions' turns. True asks for another round without a sleep. */
    bool (*step)(void);
} command_group_t;

/* Each calls that hook of every group: the first of a pair in order, the second in reverse. */
dev_status_t command_groups_start(jobs_t *jobs, dev_error_t *err);
void command_groups_stop(device_t *device);
dev_status_t command_groups_open_session(session_t *session, dev_error_t *err);
void command_groups_close_session(session_t *session);

bool command_groups_step(void);

/* NULL for a code that no group has. */
const handler_t *command_groups_handler(uint64_t code);

#endif
