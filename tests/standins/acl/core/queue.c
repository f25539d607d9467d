#include "queue.h"

#include <stdlib.h>
#include <string.h>

typedef struct task {
    struct task *next;
    uint64_t number;
    int device, slot;
    sim_work_t work;
    max_align_t argument[];
} task_t;

static task_t *tasks, **tail = &tasks; /* of every stream, oldest first */
static uint64_t last_number;

int sim_stream_get(const char *function, acl_stream_t *handle, sim_stream_t **out)
{
    int code = sim_need_context(function);
    if (code)
        return code;
    if (!handle)
        sim_unmodelled(function, "the default stream");
    *out = sim_handle_get(function, SIM_STREAM, handle);
    if ((*out)->device != sim_current)
        return sim_reject(ACL_OTHER_CONTEXT, function, "the stream is of device %d, not of %d",
                          (*out)->device, sim_current);
    return 0;
}

static bool comes_before(const task_t *task, const sim_clock_t *clock)
{
    return task->number <= clock->after[task->slot];
}

static bool conflicts(const task_t *task, sim_range_t range)
{
    if (sim_devices[task->device].failure)
        return false;
    for (int i = 0; i < SIM_MAX_RANGES; i++) {
        sim_range_t used = task->work.ranges[i];
        if ((used.written || range.written) && sim_ranges_overlap(used, range))
            return true;
    }
    return false;
}

void sim_check_idle(const char *function, sim_range_t range)
{
    for (const task_t *task = tasks; task; task = task->next)
        if (conflicts(task, range))
            sim_misuse(function, "the memory is in use by a queued %s", task->work.function);
}

static int describe_failure(const char *function, int device)
{
    int code = sim_devices[device].failure;
    return sim_fail(code, function, "%s on device %d",
                    code == ACL_CORE_FAULT ? "an AI core raised an exception" : "a wait timed out",
                    device);
}

int sim_stopped(const char *function, int device)
{
    bool stopped =
        sim_devices[device].failure == ACL_CORE_FAULT && sim_devices[device].stops_on_failure;
    return stopped ? describe_failure(function, device) : 0;
}

int sim_enqueue(sim_stream_t *stream, const sim_work_t *work)
{
    int code = sim_stopped(work->function, stream->device);
    if (code)
        return code;
    for (const task_t *task = tasks; task; task = task->next)
        for (int i = 0; i < SIM_MAX_RANGES && !comes_before(task, &stream->clock); i++)
            if (conflicts(task, work->ranges[i]))
                sim_misuse(work->function, "races with a %s queued on another stream",
                           task->work.function);

    task_t *task = sim_calloc(1, sizeof *task + work->argument_size);
    task->number = stream->clock.after[stream->slot] = ++last_number;
    task->device = stream->device;
    task->slot = stream->slot;
    task->work = *work;
    memcpy(task->argument, work->argument, work->argument_size);
    *tail = task;
    tail = &task->next;
    return 0;
}

bool sim_is_pending(const sim_clock_t *clock)
{
    for (const task_t *task = tasks; task; task = task->next)
        if (comes_before(task, clock))
            return true;
    return false;
}

/* False if the task stays queued: the device is stuck, or has stopped at a fault. One that goes on
 * after a fault gets through its tasks, but what they should have written is lost. */
static bool try_to_run(task_t *task)
{
    sim_device_t *device = &sim_devices[task->device];
    if (!device->failure)
        device->failure = task->work.failure;
    if (!device->failure)
        task->work.run(task->argument);
    return !device->failure || (device->failure == ACL_CORE_FAULT && !device->stops_on_failure);
}

void sim_run(const sim_clock_t *clock)
{
    for (tail = &tasks; *tail;) {
        task_t *task = *tail;
        if (comes_before(task, clock) && try_to_run(task)) {
            *tail = task->next;
            free(task);
        } else {
            tail = &task->next;
        }
    }
}

int sim_wait(const char *function, int device, const sim_clock_t *clock)
{
    sim_run(clock);
    return sim_devices[device].failure ? describe_failure(function, device) : 0;
}
