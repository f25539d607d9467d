/* Validates a session's commands, each once, and carries them out in order. */
#ifndef DEV_SERVER_WORKER_EXEC_COMMANDS_H
#define DEV_SERVER_WORKER_EXEC_COMMANDS_H

#include "server/worker/exec/attempt.h"

/* Adds the bytes that it moved to *bytes. */
step_t commands_step(session_t *session, jobs_t *jobs, size_t *bytes);

#endif
