/* A back end drives one kind of device, behind a submit-and-poll vtable.
 *
 * Only a worker opens one, and calls it from one thread. All that it is given has been validated.
 * DEV_ERR_DEVICE_LOST, from any call or job, ends the worker, and the front starts another. */
#ifndef DEV_SERVER_BACKEND_H
#define DEV_SERVER_BACKEND_H

#include <limits.h>

#include "proto/wire/caps.h"
#include "server/backends/common/probe.h"

#define BACKEND_MAX_JOBS    256 /* submitted, and not yet returned by poll */
#define BACKEND_MAX_ORDINAL 63
#define BACKEND_MAX_KERNELS 136

typedef struct {
    unsigned threads;          /* of a CPU device; 0: as many as the host allows */
    char kernel_dir[PATH_MAX]; /* where bundles may be; "" or absent for nowhere */
} backend_options_t;

typedef struct {
    char description[128];
    char arch[32];
    uint64_t memory_total; /* what sessions may have between them */
    bool uses_host_memory; /* all such devices of a daemon then share that total */
    unsigned threads;
    double work_per_ms; /* roughly, in dev_op_work()'s unit: it decides how much is in flight */
    dev_caps_t caps;
} backend_info_t;

/* A kernel that can be listed and chosen. The fields are those of dev_kernel_info_t. */
typedef struct {
    char arch[32], name[64], origin[64], why_off[256];
    dev_op_set_t ops;
} backend_kernel_t;

typedef void backend_visit_t(void *context, const char *kind, const backend_kernel_t *kernel);

typedef struct {
    /* It is checked and fits, and has device addresses and something to write. The operands that
     * its description lacks are absent. */
    dev_op_t op;
    double work; /* dev_op_work() of it */
    /* For a matmul, one of the device's kernels, counted from 1; 0 leaves the choice to the back
     * end. So does one that cannot run the op, unless `insist` makes that DEV_ERR_UNSUPPORTED. */
    size_t kernel_wanted;
    bool insist;

    /* Set by the time that poll returns the job. */
    bool unfinished; /* it was interrupted, and is to be submitted again or aborted */
    dev_error_t error;
    int64_t device_ns;  /* not yet reported. One job of a run may report the time of all */
    const char *kernel; /* lives as long as the device */

    /* The back end's note of how far an unfinished job has got; 0 if it has not started. The job
     * may be moved until it is submitted again. */
    uintptr_t resume_at;
} backend_job_t;

/* A back end's own struct for a device starts with this. */
typedef struct {
    backend_info_t info;
    /* An eventfd that the back end writes when a job finishes after submit has returned, and that
     * the worker reads. -1 if it cannot: the worker then polls while jobs are in flight. */
    int wake_fd;
    /* None if there is nothing to choose between. Only add_kernels changes them. */
    const backend_kernel_t *kernels;
    size_t kernel_count;
} backend_device_t;

typedef struct {
    const char *kind; /* "cpu" */

    /* Counts the devices or says why there are none, and opens none. It runs in a process of its
     * own, which then ends, so it need undo nothing. NULL for a kind that needs no hardware: any
     * number then names a device, and it is served only if asked for or if nothing else is. */
    void (*probe)(probe_report_t *report);

    dev_status_t (*open)(int ordinal, const backend_options_t *options,
                         backend_device_t **out_device, dev_error_t *err);
    /* No job is in flight, and all memory has been freed. */
    void (*close)(backend_device_t *device);

    /* `size` is not 0. The memory reads as zeros, and is aligned for any kernel. */
    dev_status_t (*alloc)(backend_device_t *device, size_t size, void **out_address,
                          dev_error_t *err);
    /* No job in flight uses the memory. */
    void (*free)(backend_device_t *device, void *address, size_t size);

    /* Copies of at most DEV_MAX_BULK bytes, to an allocation that no job in flight uses, or from
     * one that none writes. They do not wait for the compute stream, and are done with `host` when
     * they return. Whatever is asked for later sees an upload. */
    dev_status_t (*upload)(backend_device_t *device, void *address, const void *host, size_t size,
                           dev_error_t *err);
    dev_status_t (*download)(backend_device_t *device, void *host, const void *address, size_t size,
                             dev_error_t *err);

    /* Whether the device runs that very op, which is checked and may have no addresses. If not,
     * DEV_ERR_UNSUPPORTED with the reason. It is asked before every op, so it is quick. */
    dev_status_t (*fits)(const backend_device_t *device, const dev_op_t *op, dev_error_t *err);

    /* Puts a job on the one compute stream, and borrows it until poll returns it. A job that the
     * device refuses comes back in its turn too, with its error. Counts and indices in device
     * memory may be anything: they give DEV_ERR_RANGE, and never an access out of range. An
     * update is never run twice, and one that gives DEV_ERR_RANGE or DEV_ERR_UNSUPPORTED has
     * changed nothing of what it updates. */
    void (*submit)(backend_device_t *device, backend_job_t *job);
    /* The oldest job if it has finished, else NULL. Never blocks. */
    backend_job_t *(*poll)(backend_device_t *device);

    /* The rest may be NULL. */

    /* The `kernel_wanted` to submit a job with, which spares submit the search. The op fits, and
     * may have no addresses. A graph asks once, when it is recorded. */
    size_t (*choose)(const backend_device_t *device, const backend_job_t *job);

    /* The jobs submitted since the last call are a run: they are timed together, and need not come
     * back before this call. Returns the device time of those that have come back without it. No
     * upload or download is asked for within a run. */
    int64_t (*end_run)(backend_device_t *device);

    /* Makes all jobs in flight come back soon, perhaps unfinished; after one that is, so are the
     * rest. It is called between runs, and nothing is submitted until all are back. */
    void (*interrupt)(backend_device_t *device);
    /* Forgets an unfinished job that has started, which then touches no more memory. */
    void (*abort)(const backend_job_t *job);
    /* The oldest job's device time that is not yet reported, or 0 if it has made no progress. */
    int64_t (*progress)(backend_device_t *device);

    /* Says that these bytes are to be downloaded next, in order, DEV_MAX_BULK at a time. That may
     * never happen, and they may change first. */
    dev_status_t (*prefetch)(backend_device_t *device, const void *address, size_t size,
                             dev_error_t *err);

    /* The device has been idle for a while: it may give back the freed memory that it keeps. */
    void (*trim)(backend_device_t *device);

    /* As dev_session_add_kernels(), with any bytes. Jobs may be in flight. */
    dev_status_t (*add_kernels)(backend_device_t *device, const void *bundle, size_t size,
                                dev_error_t *err);

    /* Visits all that a device of this kind could run. The front calls it: no vendor code loads. */
    void (*list_kernels)(const char *kind, const char *kernel_dir, backend_visit_t *visit,
                         void *context);
} backend_t;

/* What a device offers, as its `fits` answers for a small example of each op and pair of types. */
dev_caps_t backend_find_caps(const backend_t *backend, const backend_device_t *device);

/* For a `fits`: refuses an op with an operand that is strided or broadcast. */
dev_status_t backend_require_dense(const dev_op_t *op, dev_error_t *err);

/* For `fits`: refuses an operand of the DEV_FAMILY_TYPES, and a product of qint8 and mxfp4. */
dev_status_t backend_refuse_types(const dev_op_t *op, dev_error_t *err);

/* Refuses a quantize that is given its scale, and unless `can_search` one that searches for it. */
dev_status_t backend_refuse_scales(const dev_op_t *op, bool can_search, dev_error_t *err);

/* Every back end of this build, then NULL. */
extern const backend_t *const backend_list[];

typedef struct {
    const backend_t *backend;
    int ordinal; /* -1: all of that kind */
} backend_choice_t;

/* "cpu:0", or "cpu" alone. */
dev_status_t backend_parse_name(const char *name, backend_choice_t *out_choice, dev_error_t *err);

#endif
