/* The work in flight on the device, oldest first.
 *
 * Work in a vendor's stream can be neither reordered nor cancelled, so little is let in: two ops,
 * or more while they add up to less than a millisecond. Errors follow the data as jobs retire, in
 * order, so an op that fails late on the device still spoils the ops that were queued after it.
 *
 * An update is different, since its harm could not be undone by computing it again. It starts only
 * once its inputs are settled, and is skipped if one is marked. Then, or if the back end refuses
 * it, its outputs are marked and the updated tensor is as it was. */
#ifndef DEV_SERVER_WORKER_EXEC_JOBS_H
#define DEV_SERVER_WORKER_EXEC_JOBS_H

#include "server/worker/session.h"

/* An operand's bytes. The storage is NULL if it is absent. */
typedef struct {
    storage_t *storage;
    dev_span_t spans[DEV_SPAN_COUNT];
} region_t;

typedef struct {
    enum { JOB_OP, JOB_SKIPPED, JOB_CLOCK } kind; /* the back end sees only the first */
    session_t *session;                           /* NULL for an op of the worker's own */
    uint64_t id;     /* an op's command number, or a clock's reply id */
    size_t graph_op; /* its number in a graph, from 1; else 0 */
    const dev_op_def_t *def;
    unsigned inputs_end; /* as dev_op_inputs_end() */
    bool is_update;
    fault_t *fault; /* a reference to why an update was skipped, or NULL */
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
    int64_t round_ns;
    bool held;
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

/* Begins to fill a job. The caller goes on with the op, its work, the regions and `graph_op`. */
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

/* False for a filled update that must wait, since a job in flight writes one of its inputs. */
static inline bool job_may_start(const job_t *job)
{
    for (unsigned i = 1; job->is_update && i < job->inputs_end; i++)
        if (job->regions[i].storage && job->regions[i].storage->writers)
            return false;
    return true;
}

/* Starts a filled job, for the session's command in hand. With a NULL `session` it is the worker's
 * own op, whose failure only marks its outputs. */
void jobs_start(jobs_t *jobs, job_t *job, session_t *session);

/* Has the session's clock read once its earlier jobs are done. False if there is no room. */
bool jobs_start_clock(jobs_t *jobs, session_t *session, uint64_t id);

/* Settles every job that has finished. Starting an op does so too. */
void jobs_retire(jobs_t *jobs);

/* How many jobs have ever been settled. */
uint64_t jobs_retired(const jobs_t *jobs);

#endif
