/* Queued work. Nothing runs until the host asks after it, and then only what the stream or event in
 * question depends on. Dependencies are vector clocks, which also reveal races between streams. */
#ifndef DEV_TESTS_ACL_QUEUE_H
#define DEV_TESTS_ACL_QUEUE_H

#include "memory.h"

#define SIM_MAX_STREAMS 32
#define SIM_MAX_RANGES  16

/* For each stream's slot, the number of the last task that comes before some point. */
typedef struct {
    uint64_t after[SIM_MAX_STREAMS];
} sim_clock_t;

typedef struct {
    int device, slot;
    bool has_failure_mode, polled;
    sim_clock_t clock;
} sim_stream_t;

typedef struct {
    const char *function;
    void (*run)(void *argument);
    const void *argument; /* copied */
    size_t argument_size;
    int failure; /* the task fails the device with this code instead of running */
    sim_range_t ranges[SIM_MAX_RANGES];
} sim_work_t;

/* Finds a stream of the current context. */
int sim_stream_get(const char *function, acl_stream_t *handle, sim_stream_t **out);

/* Fails only on a device that has stopped. A race with another stream is a misuse. */
int sim_enqueue(sim_stream_t *stream, const sim_work_t *work);

bool sim_is_pending(const sim_clock_t *clock);

/* Runs everything up to `clock`, or as far as a failed device lets it. */
void sim_run(const sim_clock_t *clock);

/* Runs up to `clock` and returns the device's failure, if any. */
int sim_wait(const char *function, int device, const sim_clock_t *clock);

/* The fault of a device that has stopped for it, else 0. */
int sim_stopped(const char *function, int device);

/* A misuse if queued work writes the range, or reads it while `range.written`. */
void sim_check_idle(const char *function, sim_range_t range);

#endif
