/* Validates a session's commands, each once, and carries them out in order: what a command's
 * handler is given, and how it says what happened.
 *
 * A command changes nothing until it can succeed, so one that must wait is simply tried again. One
 * that fails while its session has jobs is tried again once they are done, which keeps errors and
 * marks in the queue's order, and lets a create use the memory that those jobs were holding. */
#ifndef DEV_SERVER_WORKER_EXEC_COMMANDS_H
#define DEV_SERVER_WORKER_EXEC_COMMANDS_H

#include <inttypes.h>

#include "server/worker/exec/jobs.h"

typedef enum {
    STEP_DONE,             /* a command, or one piece of a long one */
    STEP_AWAITING_DEVICE,  /* try again when a job has retired */
    STEP_AWAITING_CHANNEL, /* no command has come, or there is no room for a reply */
    STEP_AWAITING_WAKE,    /* try again after worker_wake(), or perhaps sooner */
} step_t;

/* One attempt at a command. It has failed if a handler returns an error, which is in `err` unless
 * the command fails with an earlier one's `fault`. Otherwise `step` says how it went. */
typedef struct {
    session_t *session;
    jobs_t *jobs;
    device_t *device;
    const dev_command_t *command;
    step_t step;
    bool unfinished; /* it did one piece of a long command, and is to be called for the next */
    size_t bytes;    /* that it moved, which count against the session's turn */
    fault_t *fault;
    dev_error_t err;
} attempt_t;

/* What becomes of a command's error, besides being kept for the next wait. */
typedef enum {
    MARKS_TARGET, /* whoever reads the target, or another output of an op, gets it */
    BINDS_TARGET, /* the new tensor's handle stands for it */
    IS_ANSWERED,  /* it is the reply, and so counts as reported */
    IS_ONLY_NOTED,
    FAILS_RECORDING, /* the end of the recording is answered with it */
    FAILS_RUN,       /* whoever reads one of the graph's results gets it */
} consequence_t;

typedef struct {
    dev_status_t (*run)(attempt_t *attempt);
    consequence_t consequence;
    bool after_jobs; /* it runs once the session has no job in flight, so a failure is final */
} handler_t;

static inline dev_status_t await(attempt_t *attempt, step_t step)
{
    attempt->step = step;
    return DEV_OK;
}

static inline dev_status_t fail_with(attempt_t *attempt, fault_t *fault)
{
    attempt->fault = fault;
    return fault->status;
}

static inline dev_status_t no_such_handle(attempt_t *attempt, uint64_t handle)
{
    return dev_fail(&attempt->err, DEV_ERR_HANDLE,
                    "this session has no tensor %" PRIu64 ": it was freed, or never made", handle);
}

static inline dev_status_t find(attempt_t *attempt, uint64_t handle, tensor_t **out_tensor)
{
    tensor_t *tensor = *out_tensor = session_find(attempt->session, handle);
    if (!tensor)
        return no_such_handle(attempt, handle);
    return tensor->fault ? fail_with(attempt, tensor->fault) : DEV_OK;
}

/* As session_cancellation(), for the command in hand. */
static inline fault_t *cancellation(const attempt_t *attempt)
{
    session_t *session = attempt->session;
    if (!session_has_cancelled(session, session->command_number))
        return NULL;
    return session_cancellation(session, session->command_number,
                                dev_command_name(attempt->command->code));
}

/* Looks up the operands of the op in hand, and calls job_fill(). Absent ones are NULL. */
dev_status_t make_job(attempt_t *attempt, tensor_t **out_tensors, job_t *job);

/* A new reference to the fault of an attempt that has failed. */
fault_t *fault_of_attempt(const attempt_t *attempt);

/* An answered command's first parameter. */
static inline uint64_t reply_id(const attempt_t *attempt)
{
    return (uint64_t)attempt->command->params[0].integer;
}

/* Ends an answered command with success. The reply leaves when the ring has room. */
dev_status_t answer(attempt_t *attempt, uint64_t value);

/* A group of related commands, such as those of graphs. Each keeps its own state for the device and
 * for each session. The worker's one thread calls the first hook of a pair in the groups' order,
 * and the second in reverse. Any field may be left out. */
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

/* The commands below the ops: tensors, transfers, waits, clocks and the choice of kernels. */
extern const command_group_t tensor_group;

/* NULL for a code that no group has. */
const handler_t *command_groups_handler(uint64_t code);

/* Adds the bytes that it moved to *bytes. */
step_t commands_step(session_t *session, jobs_t *jobs, size_t *bytes);

#endif
