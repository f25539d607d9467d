/* Streams and events. Work runs as late as the rules allow. */
#include <stdlib.h>
#include <string.h>

#include "proto/base/clock.h"
#include "tests/gpu/standin/device.h"

typedef struct task {
    STAILQ_ENTRY(task) link;
    int (*run)(void *work);
    max_align_t work[];
} task_t;

typedef struct {
    object_t object;
    STAILQ_HEAD(, task) tasks;
    uint64_t queued, done;
} stream_t;

/* The point in a stream where `count` tasks are done. With no stream, it has always passed. */
typedef struct {
    stream_t *stream;
    uint64_t count;
} place_t;

typedef struct {
    object_t object;
    place_t place;
    int64_t passed_ns;
    bool timed, queried;
} event_t;

int stream_queue(void *handle, int (*run)(void *work), const void *work, size_t size)
{
    stream_t *stream = object_check(STREAM, handle);
    if (device_state())
        return device_state();
    task_t *task = malloc(sizeof *task + size);
    if (!task)
        return GPU_OUT_OF_MEMORY;
    task->run = run;
    memcpy(task->work, work, size);
    STAILQ_INSERT_TAIL(&stream->tasks, task, link);
    stream->queued++;
    return 0;
}

static bool has_passed(place_t place)
{
    return !place.stream || ((stream_t *)object_check(STREAM, place.stream))->done >= place.count;
}

/* It is also the task of a stream that follows another. */
static int run_to(void *work)
{
    place_t place = *(place_t *)work;
    while (!has_passed(place)) {
        task_t *task = STAILQ_FIRST(&place.stream->tasks);
        STAILQ_REMOVE_HEAD(&place.stream->tasks, link);
        if (!device_state())
            device_break(task->run(task->work));
        free(task);
        place.stream->done++;
    }
    return device_state();
}

static int wait_for(place_t place)
{
    if (has_passed(place))
        return device_state();
    memory_expose(true);
    int code = run_to(&place);
    memory_expose(false);
    return code;
}

int standin_stream_create(void **out_stream, unsigned flags)
{
    if (flags != GPU_STREAM_NON_BLOCKING)
        standin_misuse("a stream that the null stream would hold up");
    stream_t *stream = *out_stream = object_create(STREAM, sizeof *stream);
    STAILQ_INIT(&stream->tasks);
    return device_state();
}

int standin_stream_wait(void *handle)
{
    stream_t *stream = object_check(STREAM, handle);
    return wait_for((place_t){stream, stream->queued});
}

int standin_wait_for_all(void)
{
    for (void *stream = NULL; (stream = object_next(STREAM, stream));)
        standin_stream_wait(stream);
    return device_state();
}

int standin_stream_destroy(void *stream)
{
    standin_wait_for_all(); /* another may be following it */
    object_destroy(STREAM, stream);
    return device_state();
}

int standin_stream_follow(void *stream, void *handle, unsigned flags)
{
    const event_t *event = object_check(EVENT, handle);
    int code = flags ? STANDIN_BAD_VALUE : fault_at("follow", "");
    return code ? DEV_MAX(code, 0) : stream_queue(stream, run_to, &event->place, sizeof(place_t));
}

/* ---- Events ---- */

int standin_event_create(void **out_event, unsigned flags)
{
    event_t *event = *out_event = object_create(EVENT, sizeof *event);
    event->timed = !(flags & GPU_EVENT_UNTIMED);
    return device_state();
}

int standin_event_destroy(void *event)
{
    object_destroy(EVENT, event);
    return device_state();
}

static int stamp(void *work)
{
    for (event_t *event = NULL; (event = object_next(EVENT, event));)
        if (event == *(void **)work) /* it may have been destroyed, which is allowed */
            event->passed_ns = dev_now_ns();
    return 0;
}

int standin_event_record(void *handle, void *stream)
{
    event_t *event = object_check(EVENT, handle);
    int code = stream_queue(stream, stamp, &handle, sizeof handle);
    event->place = (place_t){stream, ((stream_t *)stream)->queued};
    event->queried = false;
    return code;
}

int standin_event_wait(void *handle)
{
    const event_t *event = object_check(EVENT, handle);
    return wait_for(event->place);
}

/* The first query finds the work still to do. */
int standin_event_query(void *handle)
{
    event_t *event = object_check(EVENT, handle);
    if (event->queried || has_passed(event->place))
        return wait_for(event->place);
    event->queried = true;
    return GPU_NOT_READY;
}

int standin_event_elapsed(float *out_ms, void *start, void *stop)
{
    const event_t *first = object_check(EVENT, start), *last = object_check(EVENT, stop);
    if (!first->timed || !last->timed || !first->place.stream || !last->place.stream)
        standin_misuse("the time between events that are untimed, or were never recorded");
    if (!has_passed(first->place) || !has_passed(last->place))
        return GPU_NOT_READY;
    *out_ms = (float)(last->passed_ns - first->passed_ns) / 1e6F;
    return device_state();
}
