/* Times a job and verifies its result: the method of every benchmark of an op. */
#ifndef DEVCTL_JOB_MEASURE_H
#define DEVCTL_JOB_MEASURE_H

#include <jansson.h>

#include "client/devctl/job/job.h"

#define CTL_MAX_ITERS     1000000000
#define CTL_MAX_DIMENSION INT32_MAX

/* Rows for a benchmark's table of options. */
#define CTL_DIMENSION_OPTION(name, value, help, variable)                                          \
    {                                                                                              \
        name, value, help, .integer = (variable), .least = 0, .most = CTL_MAX_DIMENSION            \
    }
#define CTL_ITERS_OPTION(variable)                                                                 \
    {                                                                                              \
        "--iters", "N", "Timed iterations (default about a second's worth)",                       \
            .integer = (variable), .least = 1, .most = CTL_MAX_ITERS                               \
    }
#define CTL_SEED_OPTION(variable)                                                                  \
    {                                                                                              \
        "--seed", "N", "Seed of the random data (default 0)", .integer = (variable), .least = 0,   \
                                                              .most = INT64_MAX                    \
    }

typedef struct {
    const char *label; /* for the progress line */
    int64_t iters;     /* 0: as many as take `seconds` */
    double seconds;

    /* An op that is bound by memory would read this input from the cache every time, so it takes
     * turns among copies. One run reads `streamed_bytes` of it; 0 means no copies. */
    int streamed_input;
    uint64_t streamed_bytes;
} ctl_plan_t;

typedef struct {
    int64_t iters, copies;
    double device_us;  /* the median, by the device's timers */
    double wall_us;    /* the mean, by the client's clock, with the iterations queued */
    double running_us; /* all that the copies, the warm-up and the iterations took */
    char kernel[sizeof((dev_timing_t){0}.kernel)];
    dev_verdict_t verdict;
} ctl_measurement_t;

/* Warms up, poisons the output, runs the iterations and verifies the last. A wrong result is a
 * verdict, not a failure. */
dev_status_t ctl_measure(ctl_job_t *job, const ctl_plan_t *plan, ctl_measurement_t *out,
                         dev_error_t *err);

/* Adds device, kernel, iters, device_us, wall_us, copies, seed and verified to `result`, and
 * returns it. Accepts NULL. */
json_t *ctl_measurement_describe(const ctl_measurement_t *measurement, const ctl_job_t *job,
                                 json_t *result);

#endif
