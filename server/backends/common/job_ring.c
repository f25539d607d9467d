#include "server/backends/common/job_ring.h"

#include <math.h>

dev_status_t job_ring_open(job_ring_t *ring, const gpu_runtime_t *runtime,
                           const job_ring_calls_t *calls, dev_error_t *err)
{
    ring->base.wake_fd = -1;
    ring->runtime = runtime;
    ring->calls = calls;
    int code = 0;
    for (struct job_run *run = ring->runs; code == 0 && run < ring->runs + JOB_RING_RUNS; run++)
        if ((code = runtime->call.event_create(&run->start, GPU_EVENT_TIMED)) == 0)
            code = runtime->call.event_create(&run->stop, GPU_EVENT_TIMED);
    return gpu_attempt(runtime, code, "set up the queue", err);
}

void job_ring_close(job_ring_t *ring)
{
    for (struct job_run *run = ring->runs; run < ring->runs + JOB_RING_RUNS; run++) {
        if (run->start)
            ring->runtime->call.event_destroy(run->start);
        if (run->stop)
            ring->runtime->call.event_destroy(run->stop);
    }
}

static backend_job_t *job_at(const job_ring_t *ring, uint64_t number)
{
    return ring->slots[number % BACKEND_MAX_JOBS].job;
}

/* ---- Launching ---- */

/* A refused op is in its run too: a part of it may be running on memory that it alone holds. */
static void close_run(job_ring_t *ring)
{
    if (ring->closed == ring->opened || ring->lost)
        return;
    struct job_run *run = &ring->runs[ring->closed % JOB_RING_RUNS];
    backend_job_t *job = job_at(ring, DEV_MIN(ring->launched, ring->submitted - 1));
    run->end = ring->launched;
    ring->lost = gpu_record(ring->runtime, run->stop, &job->error) != DEV_OK;
    ring->closed += !ring->lost;
}

/* What is in the stream cannot be interrupted. A second run hides the gap after the first, unless
 * that is so long that the gap does not matter. */
static bool may_launch(const job_ring_t *ring, const dev_op_t *op)
{
    uint64_t runs = ring->closed - ring->collected;
    double slices = ring->work / (JOB_RING_SLICE_MS * ring->base.info.work_per_ms);
    if (ring->interrupted || ring->lost || runs == JOB_RING_RUNS || slices > (runs < 2 ? 8 : 1))
        return false;
    for (uint64_t i = ring->finished; ring->calls->must_wait && i < ring->launched; i++)
        if (ring->calls->must_wait(op, &job_at(ring, i)->op))
            return false;
    return true;
}

static void launch(job_ring_t *ring, backend_job_t *job)
{
    struct job_run *run = &ring->runs[ring->closed % JOB_RING_RUNS];
    gpu_event_t start = ring->opened == ring->closed ? run->start : NULL;
    run->work = job->work + (start ? 0 : run->work);
    ring->work += job->work;
    ring->opened = ring->closed + 1;
    job->error.status = ring->calls->launch(&ring->base, job, ring->launched % BACKEND_MAX_JOBS,
                                            start, &job->error);
    if (job->error.status != DEV_OK && job->error.status != DEV_ERR_DEVICE_LOST)
        gpu_record(ring->runtime, start, &job->error);
    ring->lost = job->error.status == DEV_ERR_DEVICE_LOST;
}

/* Launches a job or its next slice, and returns whether that is the last of it. The slices depend
 * on the op alone, so its bits do too. */
static bool launch_some(job_ring_t *ring, backend_job_t *job)
{
    double pieces = job->work / (JOB_RING_SLICE_MS * ring->base.info.work_per_ms);
    if (pieces > 1) {
        backend_job_t slice = *job;
        int64_t at = (int64_t)job->resume_at;
        double part = dev_op_slice(&slice.op, pieces, &at);
        if (part < 1) {
            slice.work *= part;
            launch(ring, &slice);
            job->error = slice.error;
            job->kernel = slice.kernel;
            job->resume_at = (uintptr_t)at;
            return at == 0 || job->error.status != DEV_OK;
        }
    }
    launch(ring, job);
    return true;
}

static void launch_jobs(job_ring_t *ring)
{
    while (ring->launched < ring->submitted) {
        backend_job_t *job = job_at(ring, ring->launched);
        if (!may_launch(ring, &job->op)) {
            close_run(ring);
            return;
        }
        bool ends_run = ring->slots[ring->launched % BACKEND_MAX_JOBS].ends_run;
        bool whole = launch_some(ring, job);
        ring->launched += whole;
        if (ends_run || !whole)
            close_run(ring);
    }
}

void job_ring_submit(backend_device_t *device, backend_job_t *job)
{
    job_ring_t *ring = (job_ring_t *)device;
    ring->slots[ring->submitted % BACKEND_MAX_JOBS].job = job;
    ring->slots[ring->submitted++ % BACKEND_MAX_JOBS].ends_run = false;
    launch_jobs(ring);
}

int64_t job_ring_end_run(backend_device_t *device)
{
    job_ring_t *ring = (job_ring_t *)device;
    ring->slots[(ring->submitted - 1) % BACKEND_MAX_JOBS].ends_run = true;
    close_run(ring);
    return 0;
}

void job_ring_interrupt(backend_device_t *device)
{
    ((job_ring_t *)device)->interrupted = true;
}

/* ---- Finishing ---- */

int64_t job_ring_progress(backend_device_t *device)
{
    job_ring_t *ring = (job_ring_t *)device;
    int64_t ns = ring->unreported_ns;
    ring->unreported_ns = 0;
    return ns;
}

/* Returns whether the oldest run has finished. Its first job takes the blame for a lost device. */
static bool collect_run(job_ring_t *ring)
{
    const gpu_runtime_t *runtime = ring->runtime;
    const struct job_run *run = &ring->runs[ring->collected % JOB_RING_RUNS];
    backend_job_t *first = job_at(ring, ring->finished);
    int code = runtime->call.event_query(run->stop);
    if (code == GPU_NOT_READY)
        return false;
    float ms = 0;
    if (code == 0)
        code = runtime->call.event_elapsed(&ms, run->start, run->stop);
    if (gpu_require(runtime, code, "run an op", &first->error) != DEV_OK) {
        ring->lost = true;
        ring->finished++;
        return true;
    }
    ring->unreported_ns += llround(DEV_MAX((double)ms, 0) * 1e6);
    ring->work = ++ring->collected == ring->opened ? 0 : ring->work - run->work;
    if (run->end > ring->finished)
        first->device_ns = job_ring_progress(&ring->base);
    for (; ring->finished < run->end; ring->finished++) {
        backend_job_t *job = job_at(ring, ring->finished);
        if (job->error.status == DEV_OK && ring->calls->check)
            ring->calls->check(&ring->base, job, ring->finished % BACKEND_MAX_JOBS, &job->error);
    }
    return true;
}

/* With no run left to wait for. After a loss, one of the jobs has that as its error. */
static void return_the_rest(job_ring_t *ring)
{
    if (ring->finished < ring->submitted)
        job_at(ring, ring->finished)->device_ns = job_ring_progress(&ring->base);
    for (; ring->finished < ring->submitted; ring->finished++)
        job_at(ring, ring->finished)->unfinished = !ring->lost;
    ring->launched = ring->submitted;
    ring->interrupted = false;
}

backend_job_t *job_ring_poll(backend_device_t *device)
{
    job_ring_t *ring = (job_ring_t *)device;
    while (ring->returned == ring->finished && ring->collected < ring->closed && collect_run(ring))
        launch_jobs(ring);
    if ((ring->interrupted || ring->lost) && ring->collected == ring->closed)
        return_the_rest(ring);
    return ring->returned < ring->finished ? job_at(ring, ring->returned++) : NULL;
}
