/* The work in flight on the device, oldest first.
 *
 * Work in a vendor's stream can be neither reordered nor cancelled, so little is let in: two ops,
 * or more while they add up to less than a millisecond. Errors follow the data as jobs retire, in
 * order, so an op that fails late on the device still spoils the ops that were queued after it. */
#ifndef DEV_SERVER_WORKER_JOBS_H
#define DEV_SERVER_WORKER_JOBS_H

#include "server/worker/session.h"

enum { JOB_OUT = DEV_MAX_INPUTS, JOB_TENSORS };

typedef struct {
    backend_job_t on_device;
    enum { JOB_OP, JOB_EMPTY_OP, JOB_CLOCK } kind; /* the back end sees only the first */
    session_t *session;                            /* NULL for an op of the worker's own */
    uint64_t id; /* an op's command number, or a clock's reply id */
    double work;
    storage_t *storages[JOB_TENSORS];
    dev_span_t spans[JOB_TENSORS][DEV_SPAN_COUNT];
} job_t;

/* Zeroed but for `device`, it is empty. The other fields are private. */
typedef struct {
    device_t *device;
    job_t ring[BACKEND_MAX_JOBS];
    size_t first, count, ops;
    double work;
    uint64_t retired;
    bool held;
    kernel_choice_t own_choice;
} jobs_t;

bool jobs_idle(const jobs_t *jobs);

/* While the device is held for somebody else, it has no room for an op. */
void jobs_hold(jobs_t *jobs, bool held);

/* The op that the next job would run, for the caller to fill; or NULL if the device has no room. */
dev_op_t *jobs_next_op(jobs_t *jobs);

/* Starts that op, now checked, for the session's command in hand. Absent tensors are NULL. With
 * a NULL `session` it is the worker's own op, whose failure only marks its output. */
void jobs_start_op(jobs_t *jobs, session_t *session, tensor_t *const tensors[JOB_TENSORS]);

/* Has the session's clock read once its earlier jobs are done. False if there is no room. */
bool jobs_start_clock(jobs_t *jobs, session_t *session, uint64_t id);

/* Settles every job that has finished. Starting an op does so too. */
void jobs_retire(jobs_t *jobs);

/* How many jobs have ever been settled. */
uint64_t jobs_retired(const jobs_t *jobs);

#endif
