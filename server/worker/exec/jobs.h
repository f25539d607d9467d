/* The work in flight on the device, oldest first.
 *
 * A stream cannot be reordered, so little is let in: two ops, or more while they add up to less
 * than a millisecond. A session's small ops go in as a run. A long one can be interrupted: the
 * unfinished jobs are then suspended, each with its session, until that has its next turn.
 *
 * Errors follow the data as jobs retire, in order, so an op that fails late on the device still
 * marks the outputs of the ops that were queued after it.
 *
 * An update is different, since its harm could not be undone by computing it again. It starts only
 * once its inputs are settled, and is skipped if one is marked. Then, or if the back end refuses
 * it, its outputs are marked and the updated tensor is as it was. */
#ifndef DEV_SERVER_WORKER_EXEC_JOBS_H
#define DEV_SERVER_WORKER_EXEC_JOBS_H

#include "proto/base/clock.h"
#include "server/worker/session.h"

/* An operand's bytes. The storage is NULL if it is absent. */
typedef struct {
    storage_t *storage;
    dev_span_t spans[DEV_SPAN_COUNT];
} region_t;

/* How long a job has the device before others can take it. */
#define SLICE_NS (10 * DEV_MS)

typedef struct job {
    enum {
        JOB_OP,
        JOB_SKIPPED,
        JOB_CANCELLED,
        JOB_CLOCK
    } kind;              /* a back end sees only the first */
    struct job *next;    /* among the suspended */
    session_t *session;  /* NULL for an op of the worker's own */
    uint64_t id;         /* an op's command number, or a clock's reply id */
    size_t graph_op;     /* its number in a graph, from 1; else 0 */
    kernel_plan_t *plan; /* that op's, until the job starts; else NULL */
    const dev_op_def_t *def;
    unsigned inputs_end; /* as dev_op_inputs_end() */
    bool is_update, is_long;
    fault_t *fault; /* a reference to why it was skipped or cancelled, or NULL */
    region_t regions[DEV_MAX_OPERANDS];
    backend_job_t on_device;
} job_t;

/* Zeroed but for `device`, it is empty. The other fields are private. */
typedef struct {
    device_t *device;
    job_t ring[BACKEND_MAX_JOBS];
    size_t first, count, ops;
    double work;
    uint64_t retired;
    int64_t round_ns, oldest_since_ns;
    bool held, interrupting;
    job_t *own_suspended;
    struct {
        session_t *session;
        size_t jobs;
        double work;
    } run; /* the one that is open */
    kernel_choice_t own_choice;
} jobs_t;

bool jobs_idle(const jobs_t *jobs);

/* Starts a round of turns, at that time. An op that finds no room keeps the next room for itself:
 * from then, or from jobs_hold(), there is none until the next round. */
void jobs_open_round(jobs_t *jobs, int64_t now_ns);
void jobs_hold(jobs_t *jobs);
bool jobs_held(const jobs_t *jobs);

/* The next job, for the caller to fill; or NULL if the device has no room. */
job_t *jobs_next(jobs_t *jobs);

/* Begins to fill a job. The caller goes on with the op, its work, the regions, `graph_op` and
 * `plan`. */
static inline void job_begin(job_t *job, const dev_op_def_t *def)
{
    if (job->def == def)
        return;
    for (unsigned i = def->operand_count; job->def && i < job->def->operand_count; i++)
        dev_operand_clear(&job->on_device.op.operands[i]);
    job->def = def;
    job->inputs_end = dev_op_inputs_end(def);
    job->is_update = dev_op_is_update(def);
}

/* Fills all of a job from a tensor, or NULL, for each operand, and runs every check on the op. */
dev_status_t job_fill(job_t *job, const device_t *device, const dev_op_def_t *def,
                      tensor_t *const *tensors, const dev_param_t *params, dev_error_t *err);

static inline bool job_is_long(const job_t *job, const device_t *device)
{
    return job->on_device.work * DEV_MS > SLICE_NS * device->handle->info.work_per_ms;
}

/* Of one user, with a long op each. On the CPU, a suspended op keeps threads and scratch memory. */
#define MAX_LONG_SESSIONS 16

/* False for a filled job that must wait: an update while a job in flight writes one of its inputs,
 * or a long op while its user has too many sessions that run one. Those sessions wait too, so that
 * each gives its place up when its ops end. */
static inline bool job_may_start(const job_t *job, const session_t *session)
{
    const account_t *user = session->account->user;
    if (user->long_sessions == MAX_LONG_SESSIONS && job_is_long(job, user->device))
        return false;
    for (unsigned i = 1; job->is_update && i < job->inputs_end; i++)
        if (job->regions[i].storage && job->regions[i].storage->writers)
            return false;
    return true;
}

/* Starts a filled job, for the session's command in hand. With a NULL `session` it is the worker's
 * own op, whose failure only marks its outputs. */
void jobs_start(jobs_t *jobs, job_t *job, session_t *session);

/* Ends the run that the latest jobs began, if there is one. That is due before anything but the
 * same session's next op. */
void jobs_end_run(jobs_t *jobs);

/* If the oldest job has had its slice, charges its session for its progress, and returns it. */
const job_t *jobs_overdue(jobs_t *jobs);

/* When to call that next, if nothing happens before. */
int64_t jobs_next_check_ns(const jobs_t *jobs);

/* Whether any job in flight is not that session's. */
bool jobs_of_others(const jobs_t *jobs, const session_t *session);

/* Has all jobs in flight finish or be suspended, soon. Their sessions are woken then. */
void jobs_interrupt(jobs_t *jobs);

/* Drops those of a session's suspended jobs that it has cancelled, or all if it is closed, and
 * submits the rest. If there is no room for that, there is none for its next job either. */
void jobs_resume(jobs_t *jobs, session_t *session);

/* Has the session's clock read once its earlier jobs are done. False if there is no room. */
bool jobs_start_clock(jobs_t *jobs, session_t *session, uint64_t id);

/* Settles every job that has finished. Starting an op does so too. */
void jobs_retire(jobs_t *jobs);

/* How many jobs have ever been settled. */
uint64_t jobs_retired(const jobs_t *jobs);

#endif
