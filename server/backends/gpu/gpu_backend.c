#include "server/backends/gpu/gpu_backend.h"

#include <stdlib.h>
#include <string.h>

#include "proto/wire/wire.h"
#include "server/backends/gpu/loader.h"

#define WORK_PER_UNIT_MS 2e8 /* a compute unit's, between its matrix cores and its memory */
#define USUAL_UNITS      64

typedef struct {
    job_ring_t ring;
    gpu_runtime_t runtime;
    gpu_dispatcher_t dispatcher;
    gpu_loader_t *loader;
    dev_gpu_status_t *records; /* pinned: one for each slot, and the loader's */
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

static dev_status_t launch_job(backend_device_t *base, backend_job_t *job, size_t slot,
                               gpu_event_t start, dev_error_t *err)
{
    gpu_device_t *device = (gpu_device_t *)base;
    DEV_TRY(gpu_memory_prepare(device->dispatcher.memory, &job->op, err));
    DEV_TRY(gpu_record(&device->runtime, start, err));
    return gpu_dispatch(&device->dispatcher, job, &device->records[slot], err);
}

static dev_status_t check_job(backend_device_t *base, const backend_job_t *job, size_t slot,
                              dev_error_t *err)
{
    return dev_gpu_status_check(&job->op, &((gpu_device_t *)base)->records[slot], err);
}

dev_status_t gpu_fits(const backend_device_t *base, const dev_op_t *op, dev_error_t *err)
{
    return gpu_find_kernel(&((const gpu_device_t *)base)->dispatcher.set, op, err);
}

size_t gpu_choose(const backend_device_t *base, const backend_job_t *job)
{
    return gpu_choose_kernel(&((const gpu_device_t *)base)->dispatcher.set, job);
}

/* ---- Life ---- */

static void describe_kernels(gpu_device_t *device)
{
    device->ring.base.kernels = device->dispatcher.set.listed;
    device->ring.base.kernel_count = GPU_BLAS_KERNELS + device->dispatcher.set.choice.count;
    device->ring.base.info.caps =
        backend_find_caps(&(backend_t){.fits = gpu_fits}, &device->ring.base);
}

dev_status_t gpu_add_kernels(backend_device_t *base, const void *bundle, size_t size,
                             dev_error_t *err)
{
    gpu_device_t *device = (gpu_device_t *)base;
    DEV_TRY(gpu_loader_add(device->loader, bundle, size, err));
    describe_kernels(device);
    return DEV_OK;
}

static dev_status_t open_ring(gpu_device_t *device, dev_error_t *err)
{
    static const job_ring_calls_t calls = {launch_job, .check = check_job};
    void *records = NULL;
    int code = device->runtime.call.alloc_pinned(
        &records, (BACKEND_MAX_JOBS + 1) * sizeof *device->records, 0);
    device->records = records;
    DEV_TRY(gpu_attempt(&device->runtime, code, "set up the queue", err));
    return job_ring_open(&device->ring, &device->runtime, &calls, err);
}

/* Last of all, when the kernels and BLAS have taken their memory. */
static dev_status_t describe(gpu_device_t *device, dev_error_t *err)
{
    const gpu_properties_t *properties = &device->runtime.properties;
    backend_info_t *info = &device->ring.base.info;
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
    DEV_TRY(open_ring(device, err));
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
    if (gpu_runtime_open(&device->runtime, vendor, ordinal, err) != DEV_OK) {
        free(device);
        return err->status;
    }
    if (equip(device, ordinal, options->kernel_dir, err) != DEV_OK) {
        gpu_close(&device->ring.base);
        return err->status;
    }
    *out_device = &device->ring.base;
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
    job_ring_close(&device->ring);
    if (device->records)
        call->free_pinned(device->records);
    gpu_runtime_close(&device->runtime);
    free(device);
}
