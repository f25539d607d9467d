/* A timer is two readings of the session's device clock. The worker knows only the clock. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/session/queue/queue.h"

/* On the heap, because replies are stored into it while the handle table may move. */
typedef struct {
    dev_clock_reading_t start, stop;
    uint64_t stop_id; /* 0 while it runs */
} timer_state_t;

static dev_status_t read_clock(dev_session_t *session, dev_clock_reading_t *reading,
                               uint64_t *out_id, dev_error_t *err)
{
    return dev_queue_question(session, (dev_command_t){.code = DEV_CMD_CLOCK},
                              (dev_awaited_t){.reading = reading}, out_id, err);
}

static dev_status_t start(dev_session_t *session, dev_timer_t *out_timer, dev_error_t *err)
{
    uint64_t handle, reply;
    timer_state_t *state = calloc(1, sizeof *state);
    if (!state)
        return dev_out_of_memory(err);
    dev_status_t status = dev_handles_add(&session->timers, &state, &handle, err);
    if (status == DEV_OK && (status = read_clock(session, &state->start, &reply, err)) != DEV_OK)
        dev_handles_remove(&session->timers, handle);
    if (status == DEV_OK)
        out_timer->id = handle;
    else
        free(state);
    return status;
}

dev_status_t dev_timer_start(dev_session_t *session, dev_timer_t *out_timer)
{
    DEV_TRY(dev_call_require(out_timer));
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session, start(session, out_timer, dev_call_error()));
}

static dev_status_t find(dev_session_t *session, dev_timer_t timer, bool stopped,
                         timer_state_t **out_state, dev_error_t *err)
{
    timer_state_t **state = dev_handles_find(&session->timers, timer.id, "the handle", err);
    if (!state)
        return DEV_ERR_HANDLE;
    if (((*state)->stop_id != 0) != stopped)
        return dev_fail(err, DEV_ERR_INVALID, "the timer %s",
                        stopped ? "is still running: stop it first" : "is already stopped");
    *out_state = *state;
    return DEV_OK;
}

dev_status_t dev_timer_stop(dev_session_t *session, dev_timer_t timer)
{
    dev_error_t *err = dev_call_error();
    timer_state_t *state;
    DEV_TRY(dev_session_enter(session));
    dev_status_t status = find(session, timer, false, &state, err);
    if (status == DEV_OK)
        status = read_clock(session, &state->stop, &state->stop_id, err);
    return dev_session_leave(session, status);
}

static dev_status_t finish(dev_session_t *session, dev_timer_t *timer, dev_timing_t *out_timing,
                           dev_error_t *err)
{
    timer_state_t *state;
    DEV_TRY(find(session, *timer, true, &state, err));
    /* The worker holds clock replies back until it has another to send. */
    if (!dev_replies_settled(&session->replies, state->stop_id))
        DEV_TRY(dev_queue_wait(session, true, err));
    dev_timing_t timing = {.device_us =
                               (double)(state->stop.device_ns - state->start.device_ns) / 1e3};
    if (state->stop.busy_spans != state->start.busy_spans)
        memcpy(timing.kernel, state->stop.kernel, sizeof timing.kernel);
    dev_call_put_result(out_timing, &timing, sizeof timing);

    dev_handles_remove(&session->timers, timer->id);
    free(state);
    timer->id = 0;
    return DEV_OK;
}

dev_status_t dev_timer_finish(dev_session_t *session, dev_timer_t *timer, dev_timing_t *out_timing)
{
    DEV_TRY(dev_call_require(timer));
    DEV_TRY(dev_call_check_result(out_timing, "out_timing"));
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session, finish(session, timer, out_timing, dev_call_error()));
}
