/* The work in flight on the device, oldest first.
 *
 * Work in a vendor's stream can be neither reordered nor cancelled, so little is let in: two ops,
 * or more while they add up to less than a millisecond. Errors follow the data as jobs retire, in
 * order, so an op that fails late on the device still spoils the ops that were queued after it. */
#ifndef DEV_SERVER_WORKER_EXEC_JOBS_H
#define DEV_SERVER_WORKER_EXEC_JOBS_H

#include "server/worker/session.h"

enum { JOB_OUT = DEV_MAX_INPUTS, JOB_TENSORS };

/* An operand's bytes. The storage is NULL if it is absent. */
typedef struct {
    storage_t *storage;
    dev_span_t spans[DEV_SPAN_COUNT];
} region_t;

typedef struct {
    enum { JOB_OP, JOB_EMPTY_OP, JOB_CLOCK } kind; /* the back end sees only the first */
    session_t *session;                            /* NULL for an op of the worker's own */
    uint64_t id;     /* an op's command number, or a clock's reply id */
    size_t graph_op; /* its number in a graph, from 1; else 0 */
    region_t regions[JOB_TENSORS];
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

/* The op that the next job would run, for the caller to fill; or NULL if the device has no room. */
dev_op_t *jobs_next_op(jobs_t *jobs);

/* Starts that op, now checked, for the session's command in hand. Absent tensors are NULL. With
 * a NULL `session` it is the worker's own op, whose failure only marks its output. */
void jobs_start_op(jobs_t *jobs, session_t *session, tensor_t *const tensors[JOB_TENSORS]);

/* The same two for an op that is already planned. The caller fills the job's op, its work, its
 * regions and `graph_op`. */
job_t *jobs_next(jobs_t *jobs);
void jobs_start(jobs_t *jobs, job_t *job, session_t *session);

/* Has the session's clock read once its earlier jobs are done. False if there is no room. */
bool jobs_start_clock(jobs_t *jobs, session_t *session, uint64_t id);

/* Settles every job that has finished. Starting an op does so too. */
void jobs_retire(jobs_t *jobs);

/* How many jobs have ever been settled. */
uint64_t jobs_retired(const jobs_t *jobs);

#endif
