#include "server/backends/common/runtime.h"

#include <stdlib.h>

static dev_status_t explain(const gpu_runtime_t *runtime, int code, const char *doing,
                            dev_status_t status, dev_error_t *err)
{
    const char *text = runtime->call.error_text(code);
    return dev_fail(err, status, "cannot %s: %s error %d (%s)", doing, runtime->vendor->title, code,
                    text ? text : "unknown");
}

dev_status_t gpu_require(const gpu_runtime_t *runtime, int code, const char *doing,
                         dev_error_t *err)
{
    return code ? explain(runtime, code, doing, DEV_ERR_DEVICE_LOST, err) : DEV_OK;
}

/* After these, only a new process can use the device: an ECC error, an illegal address, a timeout,
 * an assertion, a fault in a kernel. 719 is left out, since HIP also refuses a launch with it. */
static bool is_sticky(int code)
{
    return code == 214 || code == 226 || code == 700 || code == 702 || code == 710 ||
           (code >= 714 && code <= 718) || code == 721 || code == 999;
}

dev_status_t gpu_attempt(const gpu_runtime_t *runtime, int code, const char *doing,
                         dev_error_t *err)
{
    if (code == 0)
        return DEV_OK;
    if (code == runtime->vendor->out_of_memory)
        return explain(runtime, code, doing, DEV_ERR_NO_MEMORY, err);
    /* Any call may be the first to hear of an earlier kernel's fault, which a wait then repeats. */
    bool lost = is_sticky(code) || runtime->call.stream_wait(runtime->compute) != 0;
    return explain(runtime, code, doing, lost ? DEV_ERR_DEVICE_LOST : DEV_ERR_SYSTEM, err);
}

static dev_status_t start(gpu_runtime_t *runtime, int ordinal, dev_error_t *err)
{
    probe_report_t *report = calloc(1, sizeof *report);
    if (!report)
        return dev_out_of_memory(err);
    dev_status_t status =
        runtime->vendor->start(&runtime->call, report) ? DEV_OK : probe_error(report, err);
    if (status == DEV_OK && ordinal >= report->device_count)
        status = dev_fail(err, DEV_ERR_NO_DEVICE, "the %s runtime's last device is %s:%d",
                          runtime->vendor->title, runtime->vendor->kind, report->device_count - 1);
    free(report);
    return status;
}

dev_status_t gpu_runtime_open(gpu_runtime_t *runtime, const gpu_vendor_t *vendor, int ordinal,
                              dev_error_t *err)
{
    *runtime = (gpu_runtime_t){.vendor = vendor};
    DEV_TRY(start(runtime, ordinal, err));
    int code = vendor->attach(ordinal, &runtime->properties);
    DEV_TRY(gpu_require(runtime, code, "open the device", err));
    code = runtime->call.stream_create(&runtime->compute, GPU_STREAM_NON_BLOCKING);
    if (code && vendor->detach)
        vendor->detach();
    return gpu_require(runtime, code, "create a stream", err);
}

void gpu_runtime_close(gpu_runtime_t *runtime)
{
    runtime->call.stream_destroy(runtime->compute);
    if (runtime->vendor->detach)
        runtime->vendor->detach();
}
