/* Puts an entry's source bytes on the device as they arrive. One that is quantised goes through a
 * small buffer, a few rows at a time, so the device never holds the whole of it as floats. */
#ifndef DEV_SERVER_WORKER_MODULES_UPLOADER_H
#define DEV_SERVER_WORKER_MODULES_UPLOADER_H

#include "kernels/cpu/cpu.h"
#include "server/worker/exec/commands.h"
#include "server/worker/modules/module.h"

/* Zeroed but for `jobs`, it is ready. It fills one entry at a time. */
typedef struct {
    jobs_t *jobs;
    storage_t *rows; /* the buffer */
    size_t latest;   /* the entry of the latest conversion, once there is a buffer */

    /* A module that has moved may have a rule that this device lacks. The host then applies it, so
     * that the bytes are the same. */
    struct {
        dev_cpu_t *cpu;
        char *buffer;
        size_t capacity;
    } host;
} uploader_t;

/* Some of an entry's source bytes. Chunks come in order. */
typedef struct {
    size_t entry;
    uint64_t offset;
    const char *data;
    size_t size;
} chunk_t;

void uploader_close(uploader_t *uploader);

/* Refuses an entry that the device cannot quantise to its type, or whose rule is not for that. */
dev_status_t uploader_check_entry(const uploader_t *uploader, const module_t *module, size_t index,
                                  dev_error_t *err);

/* Takes bytes off the start of `chunk`. If some are left, call again once a job has retired. */
dev_status_t uploader_feed(uploader_t *uploader, const module_t *module, chunk_t *chunk,
                           dev_error_t *err);

/* Whether all that it took is on the device. */
bool uploader_idle(const uploader_t *uploader);

/* For one that is idle: how its latest conversion went. Feeding reports the earlier ones. */
dev_status_t uploader_check(const uploader_t *uploader, const module_t *module, dev_error_t *err);

#endif
