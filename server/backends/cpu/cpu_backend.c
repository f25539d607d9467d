/* The compute stream is a thread, so that transfers and other sessions go on during a long op. A
 * short op that finds the stream idle runs at once instead, which saves two wake-ups. */
#include "server/backends/cpu/cpu_backend.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/limits.h"
#include "proto/base/clock.h"
#include "proto/base/units.h"
#include "proto/transport/bulk.h"
#include "server/backends/cpu/cpu_memory.h"

#define WORK_PER_THREAD_MS 5e7

typedef struct {
    backend_device_t base;
    dev_cpu_t *cpu;
    cpu_memory_t memory;
    dev_handover_t handover;

    /* The kernel sets. Any but `cpu`'s own gets its threads when a job first asks for it. */
    backend_kernel_t kernels[DEV_ISA_END];
    dev_cpu_t *others[DEV_ISA_END];

    pthread_t thread;
    pthread_mutex_t lock; /* guards `queued` and `closing` */
    pthread_cond_t news;
    bool closing;

    /* Jobs are numbered as they come. Those that ran at once take no number. */
    backend_job_t *jobs[BACKEND_MAX_JOBS];
    uint64_t queued, returned;
    _Atomic uint64_t finished;
    backend_job_t *ran_at_once;
} cpu_device_t;

static dev_status_t choose_cpu(cpu_device_t *device, size_t number, dev_cpu_t **out_cpu,
                               dev_error_t *err)
{
    const char *isa = number ? device->kernels[number - 1].name : NULL;
    *out_cpu = device->cpu;
    if (!isa || strcmp(isa, dev_cpu_isa(device->cpu)) == 0)
        return DEV_OK;
    dev_cpu_t **other = &device->others[number - 1];
    if (!*other)
        DEV_TRY(dev_cpu_create(isa, dev_cpu_threads(device->cpu), other, err));
    *out_cpu = *other;
    return DEV_OK;
}

static void run_job(cpu_device_t *device, backend_job_t *job)
{
    dev_cpu_t *cpu;
    if (choose_cpu(device, job->kernel_wanted, &cpu, &job->error) != DEV_OK)
        return;
    int64_t start_ns = dev_now_ns();
    job->error.status = dev_cpu_run(cpu, &job->op, &job->kernel, &job->error);
    job->device_ns = dev_now_ns() - start_ns;
}

static void *run_stream(void *context)
{
    cpu_device_t *device = context;
    for (uint64_t next = 0;; next++) {
        pthread_mutex_lock(&device->lock);
        while (next == device->queued && !device->closing)
            pthread_cond_wait(&device->news, &device->lock);
        bool closing = device->closing;
        pthread_mutex_unlock(&device->lock);
        if (closing)
            return NULL;
        run_job(device, device->jobs[next % BACKEND_MAX_JOBS]);
        atomic_store(&device->finished, next + 1);
        eventfd_write(device->base.wake_fd, 1);
    }
}

static dev_status_t cpu_fits(const backend_device_t *base, const dev_op_t *op, dev_error_t *err)
{
    (void)base;
    return dev_cpu_fits(op, err);
}

static void cpu_submit(backend_device_t *base, backend_job_t *job)
{
    cpu_device_t *device = (cpu_device_t *)base;
    if (device->queued == device->returned && !device->ran_at_once &&
        job->work < base->info.work_per_ms / 2) {
        run_job(device, job);
        device->ran_at_once = job;
        return;
    }
    pthread_mutex_lock(&device->lock);
    device->jobs[device->queued++ % BACKEND_MAX_JOBS] = job;
    pthread_mutex_unlock(&device->lock);
    pthread_cond_signal(&device->news);
}

static backend_job_t *cpu_poll(backend_device_t *base)
{
    cpu_device_t *device = (cpu_device_t *)base;
    backend_job_t *job = device->ran_at_once;
    device->ran_at_once = NULL;
    if (!job && device->returned < atomic_load(&device->finished))
        job = device->jobs[device->returned++ % BACKEND_MAX_JOBS];
    return job;
}

static dev_status_t cpu_alloc(backend_device_t *base, size_t size, void **out_address,
                              dev_error_t *err)
{
    void *address = cpu_memory_alloc(&((cpu_device_t *)base)->memory, size);
    if (!address)
        return dev_fail(err, DEV_ERR_NO_MEMORY, "the node's kernel refuses to allocate %s",
                        dev_size_text(size).text);
    *out_address = address;
    return DEV_OK;
}

static void cpu_free(backend_device_t *base, void *address, size_t size)
{
    cpu_memory_free(&((cpu_device_t *)base)->memory, address, size);
}

static void cpu_trim(backend_device_t *base)
{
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
        if (forced && *forced ? strcmp(dev_isa_name(isa), dev_cpu_isa(device->cpu)) == 0
                              : dev_isa_usable(isa))
            device->kernels[device->base.kernel_count++] = kernel_set(isa);
}

static dev_status_t cpu_open(int ordinal, const backend_options_t *options,
                             backend_device_t **out_device, dev_error_t *err)
{
    (void)ordinal;
    cpu_device_t *device = malloc(sizeof *device);
    if (!device)
        return dev_out_of_memory(err);
    *device = (cpu_device_t){.lock = PTHREAD_MUTEX_INITIALIZER, .news = PTHREAD_COND_INITIALIZER};
    const char *forced = getenv("DEVD_CPU_ISA");
    if (dev_cpu_create(forced, options->threads, &device->cpu, err) != DEV_OK)
        goto free_device;
    describe(device->cpu, &device->base.info);
    device->base.info.caps = backend_find_caps(&cpu_backend, &device->base);
    offer_kernels(device, forced);
    device->base.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int result = device->base.wake_fd < 0
                     ? errno
                     : pthread_create(&device->thread, NULL, run_stream, device);
    if (result == 0) {
        *out_device = &device->base;
        return DEV_OK;
    }

    dev_error_set(err, DEV_ERR_SYSTEM, "cannot start the compute thread: %s", strerror(result));
    if (device->base.wake_fd >= 0)
        close(device->base.wake_fd);
    dev_cpu_destroy(&device->cpu);
free_device:
    free(device);
    return err->status;
}

static void cpu_close(backend_device_t *base)
{
    cpu_device_t *device = (cpu_device_t *)base;
    pthread_mutex_lock(&device->lock);
    device->closing = true;
    pthread_mutex_unlock(&device->lock);
    pthread_cond_signal(&device->news);
    pthread_join(device->thread, NULL);
    close(base->wake_fd);
    cpu_trim(base);
    for (size_t i = 0; i < DEV_ISA_END; i++)
        dev_cpu_destroy(&device->others[i]);
    dev_cpu_destroy(&device->cpu);
    free(device);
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
    .submit = cpu_submit,
    .poll = cpu_poll,
    .trim = cpu_trim,
    .list_kernels = cpu_list_kernels,
};
