/* The jobs in a vendor's compute stream. A run of them lies between one pair of events, which both
 * time it and say when it is done. A long op is launched in slices, where its description allows
 * that, and can be interrupted between them. The calls are those of backend_t. */
#ifndef DEV_SERVER_BACKENDS_COMMON_JOB_RING_H
#define DEV_SERVER_BACKENDS_COMMON_JOB_RING_H

#include "server/backends/backend.h"
#include "server/backends/common/runtime.h"

#define JOB_RING_RUNS 64

/* The work of a slice, in `work_per_ms`. That counts on far less than matrix cores give. */
#define JOB_RING_SLICE_MS 25

/* `slot` is below BACKEND_MAX_JOBS, and is the job's until poll returns it. */
typedef struct {
    /* Queues a job, or a slice of one that has no counts or indices. Unless it fails, it records
     * `start` before the op's own work, if that is not NULL. */
    dev_status_t (*launch)(backend_device_t *device, backend_job_t *job, size_t slot,
                           gpu_event_t start, dev_error_t *err);

    /* The rest may be NULL. */

    /* What the job found in its counts or indices, once it has finished. */
    dev_status_t (*check)(backend_device_t *device, const backend_job_t *job, size_t slot,
                          dev_error_t *err);
    /* Whether an op cannot even be launched until an earlier one has finished. */
    bool (*must_wait)(const dev_op_t *op, const dev_op_t *earlier);
} job_ring_calls_t;

/* A back end's own struct for a device starts with this. The other fields are private. */
typedef struct {
    backend_device_t base;
    const gpu_runtime_t *runtime;
    const job_ring_calls_t *calls;
    struct gpu_memory *memory; /* belongs to memory.c */

    struct {
        backend_job_t *job;
        bool ends_run;
    } slots[BACKEND_MAX_JOBS];
    uint64_t submitted, launched, finished, returned;

    struct job_run {
        gpu_event_t start, stop;
        uint64_t end; /* the jobs before this are finished when it is */
        double work;
    } runs[JOB_RING_RUNS];
    uint64_t opened, closed, collected;

    double work;           /* of the runs that are not collected */
    int64_t unreported_ns; /* of those that are */
    bool interrupted, lost;
} job_ring_t;

/* Takes a zeroed ring, which the caller ends with job_ring_close() even if this fails. */
dev_status_t job_ring_open(job_ring_t *ring, const gpu_runtime_t *runtime,
                           const job_ring_calls_t *calls, dev_error_t *err);
void job_ring_close(job_ring_t *ring);

void job_ring_submit(backend_device_t *device, backend_job_t *job);
backend_job_t *job_ring_poll(backend_device_t *device);
int64_t job_ring_end_run(backend_device_t *device);
void job_ring_interrupt(backend_device_t *device);
int64_t job_ring_progress(backend_device_t *device);

#define JOB_RING_CALLS                                                                             \
    .submit = job_ring_submit, .poll = job_ring_poll, .end_run = job_ring_end_run,                 \
    .interrupt = job_ring_interrupt, .progress = job_ring_progress

#endif
