/* Puts an entry's source bytes on the device as they arrive. One that is quantised goes through a
 * small buffer, a few rows at a time, so the device never holds the whole of it as floats. */
#ifndef DEV_SERVER_WORKER_MODULES_FILLER_H
#define DEV_SERVER_WORKER_MODULES_FILLER_H

#include "server/worker/exec/jobs.h"
#include "server/worker/modules/module.h"

/* Zeroed but for `jobs`, it is ready. It fills one entry at a time. */
typedef struct {
    jobs_t *jobs;
    storage_t *rows; /* the buffer */
    size_t latest;   /* the entry of the latest conversion, once there is a buffer */
} filler_t;

/* A run of an entry's source bytes, which is within the entry. Runs come in order. */
typedef struct {
    size_t entry;
    uint64_t offset;
    const char *data;
    size_t size;
} run_t;

/* Takes bytes off the start of `run`. If some are left, call again once a job has retired. */
dev_status_t filler_feed(filler_t *filler, const module_t *module, run_t *run, dev_error_t *err);

/* Whether all that it took is on the device. */
bool filler_idle(const filler_t *filler);

/* For one that is idle: how its latest conversion went. Feeding reports the earlier ones. */
dev_status_t filler_check(const filler_t *filler, const module_t *module, dev_error_t *err);

void filler_destroy(filler_t *filler);

#endif
