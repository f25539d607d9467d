#include "server/backends/cpu/cpu_backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/limits.h"
#include "proto/base/units.h"
#include "server/backends/cpu/cpu_device.h"

#define WORK_PER_THREAD_MS 5e7

/* To allocate or free less takes about as long as reading the clock. */
#define UNTIMED_FROM (16 << 10)

static dev_status_t cpu_fits(const backend_device_t *base, const dev_op_t *op, dev_error_t *err)
{
    (void)base;
    return dev_cpu_fits(op, err);
}

static dev_status_t cpu_alloc(backend_device_t *base, size_t size, void **out_address,
                              dev_error_t *err)
{
    if (size >= UNTIMED_FROM)
        cpu_stream_stop_clock(stream_of(base));
    void *address = cpu_memory_alloc(&((cpu_device_t *)base)->memory, size);
    if (!address)
        return dev_fail(err, DEV_ERR_NO_MEMORY, "the node's kernel refuses to allocate %s",
                        dev_size_text(size).text);
    *out_address = address;
    return DEV_OK;
}

static void cpu_free(backend_device_t *base, void *address, size_t size)
{
    if (size >= UNTIMED_FROM)
        cpu_stream_stop_clock(stream_of(base));
    cpu_memory_free(&((cpu_device_t *)base)->memory, address, size);
}

static void cpu_trim(backend_device_t *base)
{
    cpu_stream_trim(stream_of(base));
    cpu_memory_trim(&((cpu_device_t *)base)->memory);
}

static dev_status_t cpu_upload(backend_device_t *base, void *to, const void *from, size_t size,
                               dev_error_t *err)
{
    (void)base, (void)err;
    dev_bulk_store(to, from, size);
    return DEV_OK;
}

static dev_status_t cpu_download(backend_device_t *base, void *to, const void *from, size_t size,
                                 dev_error_t *err)
{
    (void)err;
    dev_bulk_hand_over(&((cpu_device_t *)base)->handover, to, from, size);
    return DEV_OK;
}

static void read_model_name(char *out_name, size_t capacity)
{
    snprintf(out_name, capacity, "CPU");
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        const char *name = strstr(line, ": ");
        if (name && strncmp(line, "model name", strlen("model name")) == 0) {
            dev_text_copy(out_name, capacity, name + 2, strcspn(name + 2, "\n"));
            break;
        }
    }
    fclose(file);
}

static void describe(const dev_cpu_t *cpu, backend_info_t *info)
{
    read_model_name(info->description, sizeof info->description);
    snprintf(info->arch, sizeof info->arch, "%s", dev_cpu_isa(cpu));
    /* Pages are committed as they are touched, so this limit is all that stands between a client
     * and the out-of-memory killer. An eighth is left for the system. */
    info->memory_total = dev_host_memory_bytes() / 8 * 7;
    info->uses_host_memory = true;
    info->threads = dev_cpu_threads(cpu);
    info->work_per_ms = WORK_PER_THREAD_MS * info->threads;
}

static backend_kernel_t kernel_set(dev_isa_t isa)
{
    backend_kernel_t kernel = {.origin = "embedded", .ops = DEV_ALL_OPS};
    snprintf(kernel.arch, sizeof kernel.arch, "%s", dev_isa_name(isa));
    snprintf(kernel.name, sizeof kernel.name, "%s", dev_isa_name(isa));
    return kernel;
}

static void cpu_list_kernels(const char *kind, const char *kernel_dir, backend_visit_t *visit,
                             void *context)
{
    (void)kernel_dir;
    for (dev_isa_t isa = 0; isa <= DEV_ISA_HIGHEST; isa++) {
        backend_kernel_t kernel = kernel_set(isa);
        visit(context, kind, &kernel);
    }
}

/* A set that is forced is the only one. */
static void offer_kernels(cpu_device_t *device, const char *forced)
{
    device->base.kernels = device->kernels;
    for (dev_isa_t isa = 0; isa < DEV_ISA_END; isa++)
        if (forced && *forced ? strcmp(dev_isa_name(isa), device->base.info.arch) == 0
                              : dev_isa_usable(isa))
            device->kernels[device->base.kernel_count++] = kernel_set(isa);
}

static dev_status_t cpu_open(int ordinal, const backend_options_t *options,
                             backend_device_t **out_device, dev_error_t *err)
{
    (void)ordinal;
    cpu_device_t *device = calloc(1, sizeof *device);
    if (!device)
        return dev_out_of_memory(err);
    const char *forced = getenv("DEVD_CPU_ISA");
    dev_cpu_t *cpu;
    dev_status_t status = dev_cpu_create(forced, options->threads, &cpu, err);
    if (status == DEV_OK) {
        describe(cpu, &device->base.info);
        device->base.info.caps = backend_find_caps(&cpu_backend, &device->base);
        offer_kernels(device, forced);
        status = cpu_stream_create(&device->base, cpu, &device->stream, err);
    }
    if (status == DEV_OK)
        *out_device = &device->base;
    else
        free(device);
    return status;
}

static void cpu_close(backend_device_t *base)
{
    cpu_trim(base);
    cpu_stream_destroy(&((cpu_device_t *)base)->stream);
    free(base);
}

const backend_t cpu_backend = {
    .kind = "cpu",
    .open = cpu_open,
    .close = cpu_close,
    .alloc = cpu_alloc,
    .free = cpu_free,
    .upload = cpu_upload,
    .download = cpu_download,
    .fits = cpu_fits,
    .submit = cpu_stream_submit,
    .poll = cpu_stream_poll,
    .end_run = cpu_stream_end_run,
    .interrupt = cpu_stream_interrupt,
    .abort = cpu_stream_abort,
    .progress = cpu_stream_progress,
    .trim = cpu_trim,
    .list_kernels = cpu_list_kernels,
};
