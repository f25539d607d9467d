/* A part of the worker brings commands of its own, and keeps its own state for the device and for
 * each session. Everything here happens on the worker's one thread. */
#ifndef DEV_SERVER_WORKER_EXEC_PART_H
#define DEV_SERVER_WORKER_EXEC_PART_H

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
} part_t;

/* Each calls that hook of every part: the first of a pair in order, the second in reverse. */
dev_status_t parts_start(jobs_t *jobs, dev_error_t *err);
void parts_stop(device_t *device);
dev_status_t parts_open_session(session_t *session, dev_error_t *err);
void parts_close_session(session_t *session);

bool parts_step(void);

/* NULL for a code that no part has. */
const handler_t *parts_handler(uint64_t code);

#endif
