/* The runtime: streams and events. */
#include "tests/standins/acl/core/queue.h"

#include <time.h>

typedef struct event {
    struct event *next; /* among those whose record has not run */
    int device;
    uint32_t flags;
    bool polled;
    uint64_t record; /* the number of the latest; 0 before the first */
    int slot;
    sim_clock_t clock;
    int64_t time_ns;
} event_t;

static bool slot_taken[SIM_MAX_STREAMS];
static event_t *unstamped;
static uint64_t last_record;

/* The first question finds the work unfinished, as it would on a device; the second runs it. */
static int poll(const char *function, int device, const sim_clock_t *clock, bool *polled,
                bool *out_pending)
{
    if (*polled)
        sim_run(clock);
    *polled = *out_pending = sim_is_pending(clock);
    return sim_stopped(function, device);
}

/* ---- Streams --------------------------------------------------------------------------------- */

int aclrtCreateStream(acl_stream_t **out)
{
    SIM_LOCKED();
    int code = sim_need_context(__func__);
    if (code)
        return code;
    if (!out)
        return sim_reject(ACL_BAD_ARGUMENT, __func__, "stream is NULL");
    sim_stream_t stream = {.device = sim_current};
    while (slot_taken[stream.slot])
        if (++stream.slot == SIM_MAX_STREAMS)
            sim_unmodelled(__func__, "so many streams");
    slot_taken[stream.slot] = true;
    *out = sim_handle_new(SIM_STREAM, &stream, sizeof stream);
    return 0;
}

int aclrtDestroyStream(acl_stream_t *handle)
{
    SIM_LOCKED();
    sim_stream_t *stream;
    int code = sim_stream_get(__func__, handle, &stream);
    if (code)
        return code;
    sim_run(&stream->clock);
    slot_taken[stream->slot] = false;
    sim_handle_destroy(__func__, SIM_STREAM, handle);
    return 0;
}

int aclrtSetStreamFailureMode(acl_stream_t *handle, uint64_t mode)
{
    SIM_LOCKED();
    sim_stream_t *stream;
    int code = sim_stream_get(__func__, handle, &stream);
    if (code)
        return code;
    if (mode > 1 || stream->has_failure_mode)
        return sim_reject(ACL_BAD_ARGUMENT, __func__, "the mode is 0 or 1, and is set once");
    stream->has_failure_mode = true;
    sim_devices[stream->device].stops_on_failure |= mode == 1;
    return 0;
}

int aclrtSynchronizeStream(acl_stream_t *handle)
{
    SIM_LOCKED();
    sim_stream_t *stream;
    int code = sim_stream_get(__func__, handle, &stream);
    return code ? code : sim_wait(__func__, stream->device, &stream->clock);
}

int aclrtSynchronizeStreamWithTimeout(acl_stream_t *handle, int32_t ms)
{
    if (ms < -1)
        return sim_reject(ACL_BAD_ARGUMENT, __func__, "the timeout is %d ms", ms);
    return aclrtSynchronizeStream(handle);
}

int aclrtStreamQuery(acl_stream_t *handle, int *busy)
{
    SIM_LOCKED();
    sim_stream_t *stream;
    int code = sim_stream_get(__func__, handle, &stream);
    if (code)
        return code;
    if (!busy)
        return sim_reject(ACL_BAD_ARGUMENT, __func__, "status is NULL");
    bool pending;
    code = poll(__func__, stream->device, &stream->clock, &stream->polled, &pending);
    if (!code)
        *busy = pending;
    return code;
}

/* ---- Events ---------------------------------------------------------------------------------- */

static int get_event(const char *function, acl_event_t *handle, event_t **out)
{
    int code = sim_need_context(function);
    if (code)
        return code;
    *out = sim_handle_get(function, SIM_EVENT, handle);
    return 0;
}

/* Takes the event with that record off the list; NULL if it was destroyed or recorded anew. */
static event_t *take_unstamped(uint64_t record)
{
    event_t **link = &unstamped;
    while (*link && (*link)->record != record)
        link = &(*link)->next;
    event_t *event = *link;
    if (event)
        *link = event->next;
    return event;
}

static void stamp(void *record)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event_t *event = take_unstamped(*(uint64_t *)record);
    if (event)
        event->time_ns = now.tv_sec * 1000000000 + now.tv_nsec;
}

int aclrtCreateEventExWithFlag(acl_event_t **out, uint32_t flags)
{
    SIM_LOCKED();
    int code = sim_need_context(__func__);
    if (code)
        return code;
    if (!out || !flags || flags & ~(ACL_EVENT_CROSS_STREAM | ACL_EVENT_PROGRESS | ACL_EVENT_TIMING))
        return sim_reject(ACL_BAD_ARGUMENT, __func__, "event is NULL or the flags %#x are wrong",
                          flags);
    event_t event = {.device = sim_current, .flags = flags};
    *out = sim_handle_new(SIM_EVENT, &event, sizeof event);
    return 0;
}

int aclrtDestroyEvent(acl_event_t *handle)
{
    SIM_LOCKED();
    event_t *event;
    int code = get_event(__func__, handle, &event);
    if (code)
        return code;
    take_unstamped(event->record);
    sim_handle_destroy(__func__, SIM_EVENT, handle);
    return 0;
}

int aclrtRecordEvent(acl_event_t *handle, acl_stream_t *on)
{
    SIM_LOCKED();
    sim_stream_t *stream;
    int code = sim_stream_get(__func__, on, &stream);
    if (code)
        return code;
    event_t *event = sim_handle_get(__func__, SIM_EVENT, handle);
    if (event->device != stream->device)
        return sim_reject(ACL_OTHER_CONTEXT, __func__, "the event is of device %d", event->device);
    uint64_t record = ++last_record;
    sim_work_t work = {
        .function = __func__, .run = stamp, .argument = &record, .argument_size = sizeof record};
    code = sim_enqueue(stream, &work);
    if (code)
        return code;
    take_unstamped(event->record);
    *event = (event_t){.next = unstamped,
                       .device = event->device,
                       .flags = event->flags,
                       .record = record,
                       .slot = stream->slot,
                       .clock = stream->clock};
    unstamped = event;
    return 0;
}

int aclrtStreamWaitEvent(acl_stream_t *handle, acl_event_t *awaited)
{
    SIM_LOCKED();
    sim_stream_t *stream;
    int code = sim_stream_get(__func__, handle, &stream);
    if (code)
        return code;
    const event_t *event = sim_handle_get(__func__, SIM_EVENT, awaited);
    if (!(event->flags & ACL_EVENT_CROSS_STREAM))
        return sim_reject(ACL_UNSUPPORTED, __func__, "the event was made without the sync flag");
    for (int slot = 0; slot < SIM_MAX_STREAMS; slot++)
        if (stream->clock.after[slot] < event->clock.after[slot])
            stream->clock.after[slot] = event->clock.after[slot];
    return sim_stopped(__func__, stream->device);
}

int aclrtQueryEventStatus(acl_event_t *handle, int *done)
{
    SIM_LOCKED();
    event_t *event;
    int code = get_event(__func__, handle, &event);
    if (code)
        return code;
    if (!done)
        return sim_reject(ACL_BAD_ARGUMENT, __func__, "status is NULL");
    bool pending;
    code = poll(__func__, event->device, &event->clock, &event->polled, &pending);
    if (!code)
        *done = !pending;
    return code;
}

int aclrtSynchronizeEvent(acl_event_t *handle)
{
    SIM_LOCKED();
    event_t *event;
    int code = get_event(__func__, handle, &event);
    return code ? code : sim_wait(__func__, event->device, &event->clock);
}

int aclrtEventElapsedTime(float *ms, acl_event_t *from, acl_event_t *to)
{
    SIM_LOCKED();
    event_t *start;
    int code = get_event(__func__, from, &start);
    if (code)
        return code;
    const event_t *end = sim_handle_get(__func__, SIM_EVENT, to);
    if (!ms)
        return sim_reject(ACL_BAD_ARGUMENT, __func__, "ms is NULL");
    if (!(start->flags & end->flags & ACL_EVENT_TIMING) || !start->time_ns || !end->time_ns)
        return sim_reject(ACL_NO_TIMESTAMP, __func__, "both events must be timed and complete");
    if (start->slot != end->slot)
        sim_misuse(__func__, "the events were recorded on different streams");
    if (start->record > end->record)
        return sim_reject(ACL_TIMESTAMPS_REVERSED, __func__, "the end comes before the start");
    *ms = (float)(end->time_ns - start->time_ns) / 1e6F;
    return 0;
}
