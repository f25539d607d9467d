/* Jobs run on an executor: a thread, with its own pool and scratch memory. An interrupted job keeps
 * its executor, whose threads sleep where they are, and other jobs get another. So a long op is
 * never cut or repacked, and costs nothing extra while nobody waits.
 *
 * A short job that finds the stream idle runs on the caller's thread, which saves two wake-ups. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "kernels/cpu/pool.h"
#include "proto/base/clock.h"
#include "server/backends/cpu/cpu_device.h"

#define INLINE_MS     2          /* the longest job for the caller's thread, by its work */
#define CLOCK_MS      0.03       /* of such jobs between two readings of the clock */
#define INLINE_EXTENT (64 << 20) /* of a strided output, whose rows may each be on a new page */

typedef struct executor {
    cpu_stream_t *stream;
    struct executor *next_idle;
    dev_cpu_t *cpus[1 + DEV_ISA_END]; /* by `kernel_wanted`; each is made when first needed */
    pthread_t thread;
    pthread_cond_t changed;
    dev_control_t control;
    bool busy, closing;
    backend_job_t job; /* a copy, since a suspended job may be moved */
} executor_t;

struct cpu_stream {
    backend_device_t *device;
    const char *isa;

    /* The caller's. */
    backend_job_t *ran_inline;
    int64_t inline_since_ns, inline_ns; /* the first is 0 while that clock is stopped */
    double inline_work;
    uint64_t returned;

    pthread_mutex_t lock; /* guards the rest, and each executor's `busy` and `closing` */
    struct {
        backend_job_t *job;
        bool ends_run;
    } queue[BACKEND_MAX_JOBS];
    uint64_t queued;
    _Atomic uint64_t finished;
    executor_t *running; /* the job at `finished` */
    executor_t *idle;    /* the latest first. With no job queued, only the caller touches these */
    int64_t since_ns;    /* up to which the queue's time has been reported */
};

static void run_job(executor_t *executor, backend_job_t *job)
{
    const cpu_stream_t *stream = executor->stream;
    size_t number = job->kernel_wanted;
    const char *isa = number ? stream->device->kernels[number - 1].name : stream->isa;
    dev_cpu_t **cpu = &executor->cpus[number && strcmp(isa, stream->isa) != 0 ? number : 0];
    if (*cpu || dev_cpu_create(isa, stream->device->info.threads, cpu, &job->error) == DEV_OK)
        job->error.status = dev_cpu_run(*cpu, &job->op, &job->kernel, &job->error);
}

static executor_t *executor_of(const backend_job_t *job)
{
    return (executor_t *)job->resume_at; /* NOLINT(performance-no-int-to-ptr) */
}

/* ---- With the lock held ---- */

static int64_t take_time(cpu_stream_t *stream)
{
    int64_t since_ns = stream->since_ns;
    stream->since_ns = dev_now_ns();
    return stream->since_ns - since_ns;
}

static void start_next(cpu_stream_t *stream)
{
    const backend_job_t *job = stream->queue[stream->finished % BACKEND_MAX_JOBS].job;
    executor_t *executor = executor_of(job);
    if (!executor) {
        executor = stream->idle;
        stream->idle = executor->next_idle;
        executor->job = *job;
        executor->busy = true;
    }
    stream->running = executor;
    dev_control_set(&executor->control, DEV_CONTROL_RUN);
    pthread_cond_signal(&executor->changed);
}

/* Returns whether a run has ended. */
static bool finish_running(cpu_stream_t *stream)
{
    size_t slot = stream->finished % BACKEND_MAX_JOBS;
    backend_job_t *job = stream->queue[slot].job;
    const backend_job_t *done = &stream->running->job;
    bool last = stream->finished + 1 == stream->queued;
    bool ends_run = last || stream->queue[slot].ends_run;
    if (done->error.status != DEV_OK)
        job->error = done->error;
    job->kernel = done->kernel;
    job->device_ns = ends_run ? take_time(stream) : 0;
    stream->running = NULL;
    stream->finished++;
    if (!last)
        start_next(stream);
    return ends_run;
}

/* ---- Executors ---- */

static void *execute(void *context)
{
    executor_t *self = context;
    cpu_stream_t *stream = self->stream;
    dev_thread_control = &self->control;
    pthread_mutex_lock(&stream->lock);
    for (bool wake = false;;) {
        while (!wake && !self->busy && !self->closing)
            pthread_cond_wait(&self->changed, &stream->lock);
        bool busy = self->busy, closing = self->closing;
        pthread_mutex_unlock(&stream->lock);
        if (wake)
            eventfd_write(stream->device->wake_fd, 1);
        if (closing)
            return NULL;
        if (busy)
            run_job(self, &self->job);
        pthread_mutex_lock(&stream->lock);
        wake = false;
        while (busy && self->control == DEV_CONTROL_SUSPEND) /* after its last checkpoint */
            pthread_cond_wait(&self->changed, &stream->lock);
        if (busy && stream->running == self) {
            self->busy = false;
            self->next_idle = stream->idle;
            stream->idle = self;
            wake = finish_running(stream);
        }
    }
}

/* Takes `cpu` over, which may be NULL, and makes the only idle executor. */
static dev_status_t add_executor(cpu_stream_t *stream, dev_cpu_t *cpu, dev_error_t *err)
{
    executor_t *executor = malloc(sizeof *executor);
    int failure = ENOMEM;
    if (executor) {
        *executor = (executor_t){stream, .cpus = {cpu}, .changed = PTHREAD_COND_INITIALIZER};
        failure = pthread_create(&executor->thread, NULL, execute, executor);
    }
    if (!failure) {
        stream->idle = executor;
        return DEV_OK;
    }
    free(executor);
    dev_cpu_destroy(&cpu);
    return dev_fail(err, DEV_ERR_SYSTEM, "cannot start a compute thread: %s", strerror(failure));
}

/* Takes one that is suspended, or idle and off the list. */
static void end_executor(executor_t *executor)
{
    pthread_mutex_lock(&executor->stream->lock);
    executor->closing = true;
    dev_control_set(&executor->control, DEV_CONTROL_ABORT);
    pthread_cond_signal(&executor->changed);
    pthread_mutex_unlock(&executor->stream->lock);
    pthread_join(executor->thread, NULL);
    for (size_t i = 0; i < DEV_COUNT(executor->cpus); i++)
        dev_cpu_destroy(&executor->cpus[i]);
    free(executor);
}

static void end_executors(executor_t **list)
{
    for (executor_t *executor; (executor = *list);) {
        *list = executor->next_idle;
        end_executor(executor);
    }
}

/* ---- Jobs ---- */

void cpu_stream_stop_clock(cpu_stream_t *stream)
{
    if (stream->inline_since_ns)
        stream->inline_ns += dev_now_ns() - stream->inline_since_ns;
    stream->inline_since_ns = 0;
}

static int64_t take_inline_time(cpu_stream_t *stream)
{
    cpu_stream_stop_clock(stream);
    int64_t ns = stream->inline_ns;
    stream->inline_ns = 0;
    stream->inline_work = 0;
    return ns;
}

static void run_inline(cpu_stream_t *stream, backend_job_t *job)
{
    stream->ran_inline = job;
    if (!stream->inline_since_ns)
        stream->inline_since_ns = dev_now_ns();
    run_job(stream->idle, job);
    stream->inline_work += job->work;
    if (stream->inline_work >= CLOCK_MS * stream->device->info.work_per_ms)
        job->device_ns = take_inline_time(stream);
}

static bool is_short(const cpu_stream_t *stream, const backend_job_t *job)
{
    const dev_operand_t *out = &job->op.out;
    return !job->resume_at && job->work < INLINE_MS * stream->device->info.work_per_ms &&
           (!out->strided || dev_strides_extent(&out->layout, out->strides) <= INLINE_EXTENT);
}

void cpu_stream_submit(backend_device_t *base, backend_job_t *job)
{
    cpu_stream_t *stream = stream_of(base);
    if (stream->queued == stream->returned && stream->idle && !stream->ran_inline &&
        is_short(stream, job)) {
        run_inline(stream, job);
        return;
    }
    cpu_stream_stop_clock(stream);
    pthread_mutex_lock(&stream->lock);
    stream->queue[stream->queued % BACKEND_MAX_JOBS].job = job;
    stream->queue[stream->queued++ % BACKEND_MAX_JOBS].ends_run = false;
    if (!stream->running) { /* else the running job leaves its executor to the next */
        stream->since_ns = dev_now_ns();
        if (job->resume_at || stream->idle || add_executor(stream, NULL, &job->error) == DEV_OK)
            start_next(stream);
        else
            stream->finished++;
    }
    pthread_mutex_unlock(&stream->lock);
}

backend_job_t *cpu_stream_poll(backend_device_t *base)
{
    cpu_stream_t *stream = stream_of(base);
    backend_job_t *job = stream->ran_inline;
    stream->ran_inline = NULL;
    if (!job && stream->returned < stream->finished)
        job = stream->queue[stream->returned++ % BACKEND_MAX_JOBS].job;
    return job;
}

int64_t cpu_stream_end_run(backend_device_t *base)
{
    cpu_stream_t *stream = stream_of(base);
    if (stream->finished < stream->queued) {
        pthread_mutex_lock(&stream->lock);
        stream->queue[(stream->queued - 1) % BACKEND_MAX_JOBS].ends_run = true;
        pthread_mutex_unlock(&stream->lock);
    }
    return take_inline_time(stream);
}

/* It does not wait for the threads to stop: they touch only memory that the job still holds. */
void cpu_stream_interrupt(backend_device_t *base)
{
    cpu_stream_t *stream = stream_of(base);
    pthread_mutex_lock(&stream->lock);
    if (stream->running) {
        backend_job_t *job = stream->queue[stream->finished % BACKEND_MAX_JOBS].job;
        dev_control_set(&stream->running->control, DEV_CONTROL_SUSPEND);
        job->resume_at = (uintptr_t)stream->running;
        job->device_ns = take_time(stream);
        stream->running = NULL;
    }
    for (; stream->finished < stream->queued; stream->finished++)
        stream->queue[stream->finished % BACKEND_MAX_JOBS].job->unfinished = true;
    pthread_mutex_unlock(&stream->lock);
}

void cpu_stream_abort(const backend_job_t *job)
{
    end_executor(executor_of(job));
}

int64_t cpu_stream_progress(backend_device_t *base)
{
    cpu_stream_t *stream = stream_of(base);
    pthread_mutex_lock(&stream->lock);
    bool answered = stream->running && stream->returned == stream->finished &&
                    dev_control_set(&stream->running->control, DEV_CONTROL_PING) == DEV_CONTROL_RUN;
    int64_t ns = answered ? take_time(stream) : 0;
    pthread_mutex_unlock(&stream->lock);
    return ns;
}

/* ---- Life ---- */

void cpu_stream_trim(cpu_stream_t *stream)
{
    if (stream->queued == stream->returned && stream->idle)
        end_executors(&stream->idle->next_idle);
}

dev_status_t cpu_stream_create(backend_device_t *device, dev_cpu_t *cpu, cpu_stream_t **out_stream,
                               dev_error_t *err)
{
    device->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    cpu_stream_t *stream = device->wake_fd < 0 ? NULL : malloc(sizeof *stream);
    if (!stream) {
        dev_error_set(err, DEV_ERR_SYSTEM, "cannot make the compute stream: %s", strerror(errno));
        dev_cpu_destroy(&cpu);
    } else {
        *stream = (cpu_stream_t){device, dev_cpu_isa(cpu), .lock = PTHREAD_MUTEX_INITIALIZER};
        if (add_executor(stream, cpu, err) == DEV_OK) {
            *out_stream = stream;
            return DEV_OK;
        }
    }
    free(stream);
    if (device->wake_fd >= 0)
        close(device->wake_fd);
    return err->status;
}

void cpu_stream_destroy(cpu_stream_t **stream)
{
    end_executors(&(*stream)->idle);
    close((*stream)->device->wake_fd);
    free(*stream);
    *stream = NULL;
}
