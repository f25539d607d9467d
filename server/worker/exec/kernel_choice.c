#include "server/worker/exec/kernel_choice.h"

#include <string.h>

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
