#include "client/devctl/job/measure.h"

#include <inttypes.h>
#include <string.h>

#include "client/devctl/cli/report.h"
#include "client/devctl/job/room.h"
#include "client/devctl/job/samples.h"

#define MIB (UINT64_C(1) << 20)

/* The client cannot see the device's caches, so the copies outgrow those of any usual device. */
#define STREAMED_BYTES (512 * MIB)
#define MAX_COPY_BYTES (2048 * MIB)
#define MAX_COPIES     1024

#define MAX_TIMERS    255 /* a timer is two more commands, so a long run times only a sample */
#define MIN_ITERS     3
#define WARM_UP_SHARE 0.1
#define ROUND_US      500e3 /* queued between waits, which keeps each far from the timeout */

typedef struct {
    ctl_job_t *job;
    const ctl_plan_t *plan;
    dev_tensor_t pool;
    dev_tensor_t copies[MAX_COPIES]; /* the job's own, then views of the pool */
    int64_t copy_count, turn;
    dev_timer_t timers[MAX_TIMERS];
    size_t timer_count;
} run_t;

static int64_t copies_wanted(const run_t *run, uint64_t copy_bytes)
{
    uint64_t streamed = run->plan->streamed_bytes;
    if (streamed < STREAMED_BYTES / MAX_COPIES)
        return 1; /* so small that the op's fixed cost is what shows */
    uint64_t room = ctl_room_on_device(run->job->session) / 2;
    room -= DEV_MIN(room, ctl_op_bytes(&run->job->op));
    uint64_t affordable = 1 + DEV_MIN(room, MAX_COPY_BYTES) / copy_bytes;
    return (int64_t)DEV_MIN((STREAMED_BYTES + streamed - 1) / streamed, affordable);
}

/* One tensor holds all the extra copies. It shrinks until the daemon's limits allow it. */
static dev_status_t create_pool(run_t *run, const dev_layout_t *layout, int64_t *out_count,
                                dev_error_t *err)
{
    dev_session_t *session = run->job->session;
    for (*out_count = copies_wanted(run, dev_layout_bytes(layout)) - 1; *out_count > 0;
         *out_count /= 2) {
        dev_layout_t pool = *layout;
        pool.shape[0] *= *out_count;
        CTL_TRY(dev_tensor_create(session, &pool, &run->pool), err);
        dev_status_t status = ctl_call(dev_session_wait(session), err);
        if (!ctl_room_ran_out(status))
            return status;
        dev_tensor_free(session, &run->pool);
    }
    return DEV_OK;
}

static dev_status_t make_copies(run_t *run, dev_error_t *err)
{
    dev_session_t *session = run->job->session;
    const dev_layout_t *layout = &run->job->op.in[run->plan->streamed_input].layout;
    int64_t extra, rows = layout->shape[0];
    run->copies[run->copy_count++] = run->job->tensors.in[run->plan->streamed_input];
    DEV_TRY(create_pool(run, layout, &extra, err));
    for (int64_t i = 0; i < extra; i++) {
        dev_tensor_t *copy = &run->copies[run->copy_count++];
        CTL_TRY(dev_tensor_view_rows(session, run->pool, i * rows, rows, copy), err);
        CTL_TRY(dev_copy(session, run->copies[0], *copy), err);
    }
    return DEV_OK;
}

static dev_status_t queue_iteration(run_t *run, dev_error_t *err)
{
    ctl_tensors_t tensors = run->job->tensors;
    tensors.in[run->plan->streamed_input] = run->copies[run->turn++ % run->copy_count];
    return ctl_remote_queue(run->job->session, &run->job->op, &tensors, err);
}

/* Also finds out about how long an iteration takes. */
static dev_status_t warm_up(run_t *run, double *out_iteration_us, dev_error_t *err)
{
    CTL_TRY(dev_session_wait(run->job->session), err);
    int64_t start_ns = dev_now_ns();
    for (int64_t count = 1;; count *= 2) {
        int64_t round_ns = dev_now_ns();
        for (int64_t i = 0; i < count; i++)
            DEV_TRY(queue_iteration(run, err));
        CTL_TRY(dev_session_wait(run->job->session), err);
        *out_iteration_us = ctl_us_since(round_ns) / (double)count;
        if (ctl_us_since(start_ns) >= run->plan->seconds * 1e6 * WARM_UP_SHARE)
            return DEV_OK;
    }
}

static dev_status_t queue_timed_iteration(run_t *run, dev_error_t *err)
{
    dev_timer_t *timer = &run->timers[run->timer_count++];
    CTL_TRY(dev_timer_start(run->job->session, timer), err);
    DEV_TRY(queue_iteration(run, err));
    return ctl_call(dev_timer_stop(run->job->session, *timer), err);
}

static dev_status_t time_iterations(run_t *run, double iteration_us, ctl_measurement_t *out,
                                    dev_error_t *err)
{
    int64_t round = 1 + (int64_t)(ROUND_US / iteration_us);
    int64_t stride = (out->iters + MAX_TIMERS - 1) / MAX_TIMERS;
    double total_us = 0;
    CTL_TRY(dev_session_wait(run->job->session), err);
    for (int64_t done = 0; done < out->iters;) {
        ctl_progress("%s: timing, %" PRId64 " of %" PRId64, run->plan->label, done, out->iters);
        int64_t start_ns = dev_now_ns();
        for (int64_t end = DEV_MIN(done + round, out->iters); done < end; done++)
            DEV_TRY(done % stride ? queue_iteration(run, err) : queue_timed_iteration(run, err));
        CTL_TRY(dev_session_wait(run->job->session), err);
        total_us += ctl_us_since(start_ns);
    }
    out->wall_us = total_us / (double)out->iters;
    return DEV_OK;
}

static dev_status_t collect_timers(run_t *run, ctl_measurement_t *out, dev_error_t *err)
{
    double samples[MAX_TIMERS];
    dev_timing_t timing = {.size = sizeof timing};
    for (size_t i = 0; i < run->timer_count; i++) {
        CTL_TRY(dev_timer_finish(run->job->session, &run->timers[i], &timing), err);
        samples[i] = timing.device_us;
    }
    out->device_us = ctl_samples_spread(samples, run->timer_count).median;
    memcpy(out->kernel, timing.kernel, sizeof out->kernel);
    return DEV_OK;
}

static dev_status_t measure(run_t *run, ctl_measurement_t *out, dev_error_t *err)
{
    const ctl_plan_t *plan = run->plan;
    double iteration_us;
    int64_t start_ns = dev_now_ns();
    ctl_progress("%s: warming up", plan->label);
    DEV_TRY(make_copies(run, err));
    DEV_TRY(warm_up(run, &iteration_us, err));
    int64_t fitting = DEV_MAX((int64_t)(plan->seconds * 1e6 / iteration_us), MIN_ITERS);
    *out = (ctl_measurement_t){
        .iters = plan->iters ? plan->iters : fitting,
        .copies = run->copy_count,
    };
    DEV_TRY(ctl_job_poison(run->job, err));
    DEV_TRY(time_iterations(run, iteration_us, out, err));
    DEV_TRY(collect_timers(run, out, err));
    out->running_us = ctl_us_since(start_ns);
    ctl_progress("%s: checking the result", plan->label);
    return ctl_job_verify(run->job, &out->verdict, err);
}

dev_status_t ctl_measure(ctl_job_t *job, const ctl_plan_t *plan, ctl_measurement_t *out,
                         dev_error_t *err)
{
    run_t run = {.job = job, .plan = plan};
    dev_status_t status = measure(&run, out, err);
    for (int64_t i = 1; i < run.copy_count; i++)
        dev_tensor_free(job->session, &run.copies[i]);
    dev_tensor_free(job->session, &run.pool);
    return status;
}

json_t *ctl_measurement_describe(const ctl_measurement_t *measurement, const ctl_job_t *job,
                                 json_t *result)
{
    return ctl_json_merge(result, json_pack("{so so sI sf sf sI sI sb}", "device",
                                            ctl_json_text(dev_session_device(job->session)->name),
                                            "kernel", ctl_json_text(measurement->kernel), "iters",
                                            (json_int_t)measurement->iters, "device_us",
                                            measurement->device_us, "wall_us", measurement->wall_us,
                                            "copies", (json_int_t)measurement->copies, "seed",
                                            (json_int_t)job->seed, "verified",
                                            measurement->verdict.passed));
}
