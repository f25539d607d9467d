#include "server/worker/exec/kernel_choice.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proto/wire/wire.h"
#include "server/log.h"

void kernels_publish(const device_t *device)
{
    const backend_device_t *handle = device->handle;
    for (size_t i = 0; i < handle->kernel_count; i++)
        device->page->kernels[i] = handle->kernels[i];
    device->page->info.caps = handle->info.caps;
    atomic_store(&device->page->kernel_count, handle->kernel_count);
}

static size_t number_of(const backend_device_t *handle, const char *name)
{
    for (size_t i = 0; name && i < handle->kernel_count; i++)
        if (strcmp(handle->kernels[i].name, name) == 0)
            return i + 1;
    return 0;
}

kernel_plan_t kernels_plan(device_t *device, const kernel_choice_t *choice, backend_job_t *job)
{
    bool is_matmul = dev_op_def(job->op.code)->is_matmul;
    job->kernel_wanted = is_matmul ? choice->number : 0;
    job->insist = job->kernel_wanted != 0;
    if (is_matmul && !job->insist) {
        tuning_shape_t shape = tuning_shape_of(&job->op);
        job->kernel_wanted = number_of(device->handle, tuning_find(&device->tuning, &shape));
    }
    if (device->backend->choose)
        job->kernel_wanted = device->backend->choose(device->handle, job);
    return (kernel_plan_t){job->kernel_wanted, choice->number, device->tuning.version};
}

void kernels_choose(device_t *device, kernel_choice_t *choice, kernel_plan_t *plan,
                    backend_job_t *job)
{
    bool is_matmul = dev_op_def(job->op.code)->is_matmul;
    if (is_matmul)
        choice->latest = tuning_shape_of(&job->op);
    if (plan && plan->insisted == choice->number && plan->version == device->tuning.version) {
        job->kernel_wanted = plan->kernel;
        job->insist = is_matmul && choice->number;
        return;
    }
    kernel_plan_t made = kernels_plan(device, choice, job);
    if (plan)
        *plan = made;
}

static dev_status_t check_number(const device_t *device, int64_t number, dev_error_t *err)
{
    const backend_device_t *handle = device->handle;
    if ((uint64_t)number > handle->kernel_count)
        return dev_fail(err, DEV_ERR_RANGE, "%s has %zu kernels, and so no kernel %" PRId64,
                        device->name, handle->kernel_count, number);
    const backend_kernel_t *kernel = number ? &handle->kernels[number - 1] : NULL;
    if (kernel && kernel->why_off[0])
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s is off: %s", kernel->name, kernel->why_off);
    return DEV_OK;
}

dev_status_t kernels_use(const device_t *device, kernel_choice_t *choice, int64_t number,
                         dev_error_t *err)
{
    DEV_TRY(check_number(device, number, err));
    choice->number = (size_t)number;
    return DEV_OK;
}

dev_status_t kernels_keep(device_t *device, const kernel_choice_t *choice, dev_error_t *err)
{
    if (!choice->latest.code)
        return dev_fail(err, DEV_ERR_INVALID,
                        "the session has run no matmul, so there is no shape");
    DEV_TRY(check_number(device, (int64_t)choice->number, err));
    const char *name = choice->number ? device->handle->kernels[choice->number - 1].name : NULL;
    return tuning_store(&device->tuning, &choice->latest, name, err);
}

static dev_status_t add_from(device_t *device, const char *address, char *bytes, size_t size,
                             dev_error_t *err)
{
    for (size_t at = 0; at < size; at += DEV_MAX_BULK)
        DEV_TRY(device->backend->download(device->handle, bytes + at, address + at,
                                          DEV_MIN(size - at, DEV_MAX_BULK), err));
    log_line(LOG_INFO, "%s: a client has sent a kernel bundle of %zu bytes", device->name, size);
    return device->backend->add_kernels(device->handle, bytes, size, err);
}

dev_status_t kernels_add(device_t *device, const tensor_t *bundle, dev_error_t *err)
{
    if (!device->backend->add_kernels)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s takes no kernel bundles", device->name);
    if (!device->page->allow_sent_kernels)
        return dev_fail(err, DEV_ERR_UNSUPPORTED,
                        "this devd runs no code that a client sends; its operator can allow that "
                        "with --allow-sent-kernels");
    DEV_TRY(dev_view_require_dense(&bundle->view, "the bundle", err));
    dev_span_t span = bundle->view.spans[DEV_SPAN_DATA];
    if (span.size == 0 || span.size > DEV_MAX_BUNDLE_BYTES)
        return dev_fail(err, DEV_ERR_LIMIT, "the bundle has %zu bytes, but must have from 1 to %d",
                        span.size, DEV_MAX_BUNDLE_BYTES);
    char *bytes = malloc(span.size);
    if (!bytes)
        return dev_out_of_memory(err);
    dev_status_t status =
        add_from(device, bundle->storage->address + span.offset, bytes, span.size, err);
    free(bytes);
    DEV_TRY(device_outcome(device, status, err));
    device->tuning.version++;
    kernels_publish(device);
    return DEV_OK;
}
