#include "server/backends/gpu/gpu_backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/backends/gpu/device.h"

#define WORK_PER_UNIT_MS 2e8 /* a compute unit's, between its matrix cores and its memory */
#define USUAL_UNITS      64

static dev_status_t check_job(backend_device_t *base, const backend_job_t *job, size_t slot,
                              dev_error_t *err)
{
    return dev_gpu_status_check(&job->op, &((gpu_device_t *)base)->records[slot], err);
}

static dev_status_t set_up(gpu_device_t *device, const char *kernel_dir, dev_error_t *err)
{
    static const job_ring_calls_t calls = {gpu_dispatch, .check = check_job};
    void *records = NULL;
    int code = device->runtime.call.alloc_pinned(
        &records, (BACKEND_MAX_JOBS + 1) * sizeof *device->records, 0);
    device->records = records;
    DEV_TRY(gpu_attempt(&device->runtime, code, "set up the queue", err));
    DEV_TRY(job_ring_open(&device->ring, &device->runtime, &calls, err));
    DEV_TRY(gpu_memory_open(&device->ring, err));
    DEV_TRY(gpu_load_kernels(device, kernel_dir, err));

    const gpu_properties_t *properties = &device->runtime.properties;
    backend_info_t *info = &device->ring.base.info;
    const char *name = *properties->name ? properties->name : properties->arch;
    dev_text_copy(info->description, sizeof info->description, name, strlen(name));
    dev_text_copy(info->arch, sizeof info->arch, properties->arch, strlen(properties->arch));
    int units = properties->compute_units;
    info->work_per_ms = WORK_PER_UNIT_MS * (units > 0 && units < 4096 ? units : USUAL_UNITS);
    /* Last of all, when the kernels and BLAS have taken their memory. */
    return gpu_memory_set_budget(&device->ring.base, &info->memory_total, err);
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
    snprintf(device->name, sizeof device->name, "%s:%d", vendor->kind, ordinal);
    if (set_up(device, options->kernel_dir, err) != DEV_OK) {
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
    gpu_unload_kernels(device);
    gpu_memory_close(&device->ring);
    if (device->scratch)
        call->free(device->scratch);
    job_ring_close(&device->ring);
    if (device->records)
        call->free_pinned(device->records);
    gpu_runtime_close(&device->runtime);
    free(device);
}
