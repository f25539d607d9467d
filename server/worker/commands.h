/* Validates a session's commands, each once, and carries them out in order. */
#ifndef DEV_SERVER_WORKER_COMMANDS_H
#define DEV_SERVER_WORKER_COMMANDS_H

#include "server/worker/jobs.h"

typedef enum {
    STEP_DONE,             /* a command, or one chunk of a long read */
    STEP_AWAITING_DEVICE,  /* try again when a job has retired */
    STEP_AWAITING_CHANNEL, /* no command has come, or there is no room for a reply */
} step_t;

step_t commands_step(session_t *session, jobs_t *jobs);

#endif
