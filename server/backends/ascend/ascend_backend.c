/* Huawei Ascend NPUs, through the ACL runtime and the aclnn operators.
 *
 * The operators trust their counts and indices, so those are read back and checked first. A job
 * whose values an earlier job is still writing waits on the host, with the jobs behind it, and a
 * later poll starts it. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/reference/reference.h"
#include "server/backends/ascend/route.h"

#define WORK_PER_MS     1e11
#define STOP_ON_FAILURE 1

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
        DEV_TRY(gpu_memory_download(&npu->ring.base, copy->data, values->data,
                                    dev_layout_bytes(&values->layout), err));
    }
    return dev_op_check_values(host, err);
}

static dev_status_t launch_job(backend_device_t *base, backend_job_t *job, size_t slot,
                               gpu_event_t start, dev_error_t *err)
{
    (void)slot;
    dev_op_t host;
    dev_status_t status = check_values((npu_t *)base, &job->op, &host, err);
    if (status == DEV_OK)
        status = dispatch_job((npu_t *)base, job, &host, start, err);
    dev_example_free(&host);
    return status;
}

/* ---- Memory ---------------------------------------------------------------------------------- */

static dev_status_t ascend_upload(backend_device_t *base, void *address, const void *host,
                                  size_t size, dev_error_t *err)
{
    weights_forget((npu_t *)base, address, size);
    return gpu_memory_upload(base, address, host, size, err);
}

/* ---- Life ------------------------------------------------------------------------------------ */

static void ascend_probe(probe_report_t *report)
{
    ascend_vendor.start(&(gpu_calls_t){0}, report);
}

static dev_status_t set_up(npu_t *npu, dev_error_t *err)
{
    backend_info_t *info = &npu->ring.base.info;
    size_t free_bytes = 0, total_bytes = 0;
    /* By default a stream runs on after a fault, and later jobs would seem to succeed. */
    int code = acl.aclrtSetStreamFailureMode(npu->runtime.compute, STOP_ON_FAILURE);
    if (code == 0)
        code = npu->runtime.call.memory_info(&free_bytes, &total_bytes);
    DEV_TRY(gpu_require(&npu->runtime, code, "set up the device", err));
    static const job_ring_calls_t calls = {launch_job, .must_wait = needs_values_of};
    DEV_TRY(job_ring_open(&npu->ring, &npu->runtime, &calls, err));
    snprintf(info->arch, sizeof info->arch, "%s", acl.soc);
    snprintf(info->description, sizeof info->description, "Huawei Ascend NPU%s",
             acl.has_mx ? "" : " (no FP8 or FP4: MX operands are widened to bf16)");
    info->memory_total = free_bytes - free_bytes / 16; /* scratch and ACL itself need the rest */
    info->work_per_ms = WORK_PER_MS;
    dispatch_open(npu);
    npu->ring.base.kernels = npu->kernels;
    info->caps = backend_find_caps(&(backend_t){.fits = dispatch_fits}, &npu->ring.base);
    return npu_memory_open(npu, info->memory_total / 2, err);
}

static void ascend_close(backend_device_t *base)
{
    npu_t *npu = (npu_t *)base;
    npu->runtime.call.stream_wait(npu->runtime.compute);
    dispatch_close(npu);
    npu_memory_close(npu);
    job_ring_close(&npu->ring);
    gpu_runtime_close(&npu->runtime);
    free(npu);
}

static dev_status_t ascend_open(int ordinal, const backend_options_t *options,
                                backend_device_t **out_device, dev_error_t *err)
{
    (void)options;
    npu_t *npu = calloc(1, sizeof *npu);
    if (!npu)
        return dev_out_of_memory(err);
    dev_status_t status = gpu_runtime_open(&npu->runtime, &ascend_vendor, ordinal, err);
    if (status != DEV_OK)
        free(npu);
    else if ((status = set_up(npu, err)) != DEV_OK)
        ascend_close(&npu->ring.base);
    else
        *out_device = &npu->ring.base;
    return status;
}

const backend_t ascend_backend = {
    .kind = "ascend",
    .probe = ascend_probe,
    .open = ascend_open,
    .close = ascend_close,
    .alloc = npu_alloc,
    .free = npu_free,
    .upload = ascend_upload,
    .download = gpu_memory_download,
    .fits = dispatch_fits,
    JOB_RING_CALLS,
    .prefetch = gpu_memory_prefetch,
};
