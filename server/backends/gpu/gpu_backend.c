/* A job is a launch or two between a pair of events, which both time it and say when it is done. */
#include "server/backends/gpu/gpu_backend.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/wire/wire.h"
#include "server/backends/gpu/loader.h"

#define WORK_PER_UNIT_MS 2e8 /* a compute unit's, between its matrix cores and its memory */
#define USUAL_UNITS      64

typedef struct {
    backend_job_t *job;
    gpu_event_t start, stop;
    dev_gpu_status_t *status;
} slot_t;

typedef struct {
    backend_device_t base;
    gpu_runtime_t runtime;
    gpu_dispatcher_t dispatcher;
    gpu_loader_t *loader;
    dev_gpu_status_t *records; /* pinned: one for each slot, and the loader's */
    slot_t slots[BACKEND_MAX_JOBS];
    uint64_t submitted, returned;
} gpu_device_t;

static gpu_memory_t *memory_of(backend_device_t *base)
{
    return ((gpu_device_t *)base)->dispatcher.memory;
}

dev_status_t gpu_alloc(backend_device_t *base, size_t size, void **out_address, dev_error_t *err)
{
    return gpu_memory_alloc(memory_of(base), size, out_address, err);
}

void gpu_free(backend_device_t *base, void *address, size_t size)
{
    (void)size;
    gpu_memory_free(memory_of(base), address);
}

dev_status_t gpu_upload(backend_device_t *base, void *address, const void *host, size_t size,
                        dev_error_t *err)
{
    return gpu_memory_upload(memory_of(base), address, host, size, err);
}

dev_status_t gpu_download(backend_device_t *base, void *host, const void *address, size_t size,
                          dev_error_t *err)
{
    return gpu_memory_download(memory_of(base), host, address, size, err);
}

dev_status_t gpu_prefetch(backend_device_t *base, const void *address, size_t size,
                          dev_error_t *err)
{
    return gpu_memory_prefetch(memory_of(base), address, size, err);
}

/* ---- Jobs ---- */

static dev_status_t record(const gpu_runtime_t *runtime, gpu_event_t event, dev_error_t *err)
{
    return gpu_require(runtime, runtime->call.event_record(event, runtime->compute),
                       "record an event", err);
}

/* A refused op has its events too: a part of it may be running on memory that it alone holds. */
static dev_status_t enqueue(gpu_device_t *device, slot_t *slot, dev_error_t *err)
{
    DEV_TRY(gpu_memory_prepare(device->dispatcher.memory, &slot->job->op, err));
    DEV_TRY(record(&device->runtime, slot->start, err));
    dev_status_t status = gpu_dispatch(&device->dispatcher, slot->job, slot->status, err);
    if (status != DEV_ERR_DEVICE_LOST)
        DEV_TRY(record(&device->runtime, slot->stop, err));
    return status;
}

dev_status_t gpu_fits(const backend_device_t *base, const dev_op_t *op, dev_error_t *err)
{
    return gpu_find_kernel(&((const gpu_device_t *)base)->dispatcher.set, op, err);
}

void gpu_submit(backend_device_t *base, backend_job_t *job)
{
    gpu_device_t *device = (gpu_device_t *)base;
    slot_t *slot = &device->slots[device->submitted++ % BACKEND_MAX_JOBS];
    slot->job = job;
    job->error.status = enqueue(device, slot, &job->error);
}

/* `code` is what the query of its last event gave. */
static dev_status_t finish(const gpu_runtime_t *runtime, const slot_t *slot, int code)
{
    backend_job_t *job = slot->job;
    float ms = 0;
    if (code == 0)
        code = runtime->call.event_elapsed(&ms, slot->start, slot->stop);
    DEV_TRY(gpu_require(runtime, code, "run a kernel", &job->error));
    job->device_ns = llround(DEV_MAX((double)ms, 0) * 1e6);
    DEV_TRY(job->error.status);
    return dev_gpu_status_check(&job->op, slot->status, &job->error);
}

backend_job_t *gpu_poll(backend_device_t *base)
{
    gpu_device_t *device = (gpu_device_t *)base;
    if (device->returned == device->submitted)
        return NULL;
    const slot_t *slot = &device->slots[device->returned % BACKEND_MAX_JOBS];
    if (slot->job->error.status != DEV_ERR_DEVICE_LOST) {
        int code = device->runtime.call.event_query(slot->stop);
        if (code == GPU_NOT_READY)
            return NULL;
        slot->job->error.status = finish(&device->runtime, slot, code);
    }
    device->returned++;
    return slot->job;
}

/* ---- Life ---- */

static void describe_kernels(gpu_device_t *device)
{
    device->base.kernels = device->dispatcher.set.listed;
    device->base.kernel_count = GPU_BLAS_KERNELS + device->dispatcher.set.choice.count;
    device->base.info.caps = backend_find_caps(&(backend_t){.fits = gpu_fits}, &device->base);
}

dev_status_t gpu_add_kernels(backend_device_t *base, const void *bundle, size_t size,
                             dev_error_t *err)
{
    gpu_device_t *device = (gpu_device_t *)base;
    DEV_TRY(gpu_loader_add(device->loader, bundle, size, err));
    describe_kernels(device);
    return DEV_OK;
}

static int prepare_slots(gpu_device_t *device)
{
    const gpu_calls_t *call = &device->runtime.call;
    void *records = NULL;
    int code = call->alloc_pinned(&records, (BACKEND_MAX_JOBS + 1) * sizeof *device->records, 0);
    device->records = records;
    for (size_t i = 0; i < BACKEND_MAX_JOBS && code == 0; i++) {
        slot_t *slot = &device->slots[i];
        slot->status = &device->records[i];
        code = call->event_create(&slot->start, GPU_EVENT_TIMED);
        if (code == 0)
            code = call->event_create(&slot->stop, GPU_EVENT_TIMED);
    }
    return code;
}

/* Last of all, when the kernels and BLAS have taken their memory. */
static dev_status_t describe(gpu_device_t *device, dev_error_t *err)
{
    const gpu_properties_t *properties = &device->runtime.properties;
    backend_info_t *info = &device->base.info;
    DEV_TRY(gpu_memory_set_budget(device->dispatcher.memory, &info->memory_total, err));

    const char *name = *properties->name ? properties->name : properties->arch;
    dev_text_copy(info->description, sizeof info->description, name, strlen(name));
    dev_text_copy(info->arch, sizeof info->arch, properties->arch, strlen(properties->arch));
    int units = properties->compute_units;
    info->work_per_ms = WORK_PER_UNIT_MS * (units > 0 && units < 4096 ? units : USUAL_UNITS);
    describe_kernels(device);
    return DEV_OK;
}

static dev_status_t equip(gpu_device_t *device, int ordinal, const char *kernel_dir,
                          dev_error_t *err)
{
    gpu_dispatcher_t *dispatcher = &device->dispatcher;
    dispatcher->runtime = &device->runtime;
    DEV_TRY(gpu_attempt(&device->runtime, prepare_slots(device), "set up the queue", err));
    DEV_TRY(gpu_memory_create(&device->runtime, &dispatcher->memory, err));
    DEV_TRY(gpu_loader_create(dispatcher, ordinal, kernel_dir, &device->records[BACKEND_MAX_JOBS],
                              &device->loader, err));
    return describe(device, err);
}

dev_status_t gpu_open(const gpu_vendor_t *vendor, int ordinal, const backend_options_t *options,
                      backend_device_t **out_device, dev_error_t *err)
{
    gpu_device_t *device = calloc(1, sizeof *device);
    if (!device)
        return dev_out_of_memory(err);
    device->base.wake_fd = -1;
    if (gpu_runtime_open(&device->runtime, vendor, ordinal, err) != DEV_OK) {
        free(device);
        return err->status;
    }
    if (equip(device, ordinal, options->kernel_dir, err) != DEV_OK) {
        gpu_close(&device->base);
        return err->status;
    }
    *out_device = &device->base;
    return DEV_OK;
}

void gpu_close(backend_device_t *base)
{
    gpu_device_t *device = (gpu_device_t *)base;
    const gpu_calls_t *call = &device->runtime.call;
    gpu_loader_destroy(&device->loader);
    gpu_memory_destroy(&device->dispatcher.memory);
    if (device->dispatcher.scratch)
        call->free(device->dispatcher.scratch);
    for (slot_t *slot = device->slots; slot < device->slots + BACKEND_MAX_JOBS; slot++) {
        if (slot->start)
            call->event_destroy(slot->start);
        if (slot->stop)
            call->event_destroy(slot->stop);
    }
    if (device->records)
        call->free_pinned(device->records);
    gpu_runtime_close(&device->runtime);
    free(device);
}
