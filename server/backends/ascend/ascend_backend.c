/* The operators trust their counts and indices, so those are read back and checked first. A job
 * whose values an earlier job is still writing waits on the host, with the jobs behind it, and a
 * later poll starts it. */
#include "server/backends/ascend/ascend_backend.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/reference/reference.h"
#include "server/backends/ascend/dispatch.h"
#include "server/backends/ascend/memory.h"
#include "server/backends/ascend/staging.h"
#include "server/backends/ascend/tables.h"
#include "server/backends/common/job_ring.h"

#define WORK_PER_MS     1e11
#define STOP_ON_FAILURE 1

typedef struct {
    job_ring_t ring;
    npu_t npu;
} ascend_device_t;

static npu_t *npu_of(backend_device_t *base)
{
    return &((ascend_device_t *)base)->npu;
}

/* ---- Jobs ------------------------------------------------------------------------------------ */

static bool writes_to(const dev_op_t *op, const dev_operand_t *operand)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    DEV_FOR_EACH_WRITTEN (i, def, dev_op_inputs_end(def))
        if (op->operands[i].layout.dtype &&
            operand_touches(&op->operands[i], operand->data, dev_operand_data_bytes(operand)))
            return true;
    return false;
}

static bool needs_values_of(const dev_op_t *op, const dev_op_t *earlier)
{
    for (unsigned set = dev_op_bounded(op); set; set &= set - 1)
        if (writes_to(earlier, &op->operands[__builtin_ctz(set)]))
            return true;
    return false;
}

/* `host` gets the op with no addresses but those of host copies of its counts and indices. The
 * caller ends it with dev_example_free(). */
static dev_status_t check_values(npu_t *npu, const dev_op_t *op, dev_op_t *host, dev_error_t *err)
{
    *host = *op;
    for (unsigned i = 0; i < DEV_MAX_OPERANDS; i++)
        host->operands[i].data = NULL;
    for (unsigned set = dev_op_bounded(op); set; set &= set - 1) {
        const dev_operand_t *values = &op->operands[__builtin_ctz(set)];
        dev_operand_t *copy = &host->operands[__builtin_ctz(set)];
        DEV_TRY(dev_operand_alloc(&values->layout, copy, err));
        DEV_TRY(gpu_memory_download(npu->tensors, copy->data, values->data,
                                    dev_layout_bytes(&values->layout), err));
    }
    return dev_op_check_values(host, err);
}

static dev_status_t launch_job(backend_device_t *base, backend_job_t *job, size_t slot,
                               gpu_event_t start, dev_error_t *err)
{
    (void)slot;
    dev_op_t host;
    dev_status_t status = check_values(npu_of(base), &job->op, &host, err);
    if (status == DEV_OK)
        status = dispatch_job(npu_of(base), job, &host, start, err);
    dev_example_free(&host);
    return status;
}

static dev_status_t ascend_fits(const backend_device_t *base, const dev_op_t *op, dev_error_t *err)
{
    return dispatch_fits(&((const ascend_device_t *)base)->npu, op, err);
}

/* ---- Memory ---------------------------------------------------------------------------------- */

static dev_status_t ascend_alloc(backend_device_t *base, size_t size, void **out_address,
                                 dev_error_t *err)
{
    return npu_alloc(npu_of(base), size, out_address, err);
}

static void ascend_free(backend_device_t *base, void *address, size_t size)
{
    npu_free(npu_of(base), address, size);
}

static dev_status_t ascend_upload(backend_device_t *base, void *address, const void *host,
                                  size_t size, dev_error_t *err)
{
    weights_forget(npu_of(base), address, size);
    return gpu_memory_upload(npu_of(base)->tensors, address, host, size, err);
}

static dev_status_t ascend_download(backend_device_t *base, void *host, const void *address,
                                    size_t size, dev_error_t *err)
{
    return gpu_memory_download(npu_of(base)->tensors, host, address, size, err);
}

static dev_status_t ascend_prefetch(backend_device_t *base, const void *address, size_t size,
                                    dev_error_t *err)
{
    return gpu_memory_prefetch(npu_of(base)->tensors, address, size, err);
}

/* ---- Life ------------------------------------------------------------------------------------ */

static void ascend_probe(probe_report_t *report)
{
    acl_t acl = {.has_mx = false};
    acl_start(&acl, report);
}

static void describe(const npu_t *npu, size_t free_bytes, backend_info_t *info)
{
    snprintf(info->arch, sizeof info->arch, "%s", npu->acl->soc);
    snprintf(info->description, sizeof info->description, "Huawei Ascend NPU%s",
             npu->acl->has_mx ? "" : " (no FP8 or FP4: MX operands are widened to bf16)");
    info->memory_total = free_bytes - free_bytes / 16; /* scratch and ACL itself need the rest */
    info->work_per_ms = WORK_PER_MS;
}

static dev_status_t set_up(ascend_device_t *device, dev_error_t *err)
{
    npu_t *npu = &device->npu;
    const gpu_calls_t *call = &npu->runtime.call;
    size_t free_bytes = 0, total_bytes = 0;
    /* By default a stream runs on after a fault, and later jobs would seem to succeed. */
    int code = npu->acl->aclrtSetStreamFailureMode(npu->runtime.compute, STOP_ON_FAILURE);
    if (code == 0)
        code = call->memory_info(&free_bytes, &total_bytes);
    DEV_TRY(gpu_require(&npu->runtime, code, "set up the device", err));
    static const job_ring_calls_t calls = {launch_job, .must_wait = needs_values_of};
    DEV_TRY(job_ring_open(&device->ring, &npu->runtime, &calls, err));
    describe(npu, free_bytes, &device->ring.base.info);
    dispatch_open(npu);
    device->ring.base.kernels = npu->kernels;
    device->ring.base.kernel_count = npu->kernel_count;
    device->ring.base.info.caps = backend_find_caps(&ascend_backend, &device->ring.base);
    return npu_memory_open(npu, device->ring.base.info.memory_total / 2, err);
}

static void ascend_close(backend_device_t *base)
{
    ascend_device_t *device = (ascend_device_t *)base;
    npu_t *npu = &device->npu;
    npu->runtime.call.stream_wait(npu->runtime.compute);
    dispatch_close(npu);
    tables_close(npu);
    npu_memory_close(npu);
    job_ring_close(&device->ring);
    gpu_runtime_close(&npu->runtime);
    free(device);
}

static dev_status_t ascend_open(int ordinal, const backend_options_t *options,
                                backend_device_t **out_device, dev_error_t *err)
{
    (void)options;
    ascend_device_t *device = calloc(1, sizeof *device);
    if (!device)
        return dev_out_of_memory(err);
    device->npu.acl = ascend_libraries();
    dev_status_t status = gpu_runtime_open(&device->npu.runtime, &ascend_vendor, ordinal, err);
    if (status != DEV_OK)
        free(device);
    else if ((status = set_up(device, err)) != DEV_OK)
        ascend_close(&device->ring.base);
    else
        *out_device = &device->ring.base;
    return status;
}

const backend_t ascend_backend = {
    .kind = "ascend",
    .probe = ascend_probe,
    .open = ascend_open,
    .close = ascend_close,
    .alloc = ascend_alloc,
    .free = ascend_free,
    .upload = ascend_upload,
    .download = ascend_download,
    .fits = ascend_fits,
    JOB_RING_CALLS,
    .prefetch = ascend_prefetch,
};
