#include "server/backends/ascend/staging.h"

#include <stdio.h>

#define QUEUED_COPY_ALIGNMENT 64

enum { HUGE_PAGES_FIRST = 0, HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2, HBM = 1 };
enum { EVENT_FOR_WAITS = 1, EVENT_FOR_QUERIES = 2, EVENT_FOR_TIMING = 8 };

static acl_t acl;
static int attached;

const acl_t *ascend_libraries(void)
{
    return &acl;
}

static const char *error_text(int code)
{
    static dev_error_t text;
    text.message[0] = '\0';
    acl_explain(&acl, code, "", &text);
    return *text.message ? text.message : NULL;
}

static int memory_info(size_t *out_free, size_t *out_total)
{
    return acl.aclrtGetMemInfo(HBM, out_free, out_total);
}

static int alloc(void **out_address, size_t size)
{
    return acl.aclrtMalloc(out_address, size, HUGE_PAGES_FIRST);
}

static int alloc_pinned(void **out_host, size_t size, unsigned flags)
{
    (void)flags;
    return acl.aclrtMallocHost(out_host, size);
}

static int zero(void *address, size_t size, gpu_stream_t stream)
{
    return acl.aclrtMemsetAsync(address, size, 0, size, stream);
}

/* Some editions of its page have aclrtMemcpyAsync need aligned addresses. A copy at an odd offset
 * in a tensor therefore blocks, once the copies before it are done. It waits for no operator. */
static int copy(void *to, const void *from, size_t size, int kind, gpu_stream_t stream)
{
    if (((uintptr_t)to | (uintptr_t)from) % QUEUED_COPY_ALIGNMENT == 0)
        return acl.aclrtMemcpyAsync(to, size, from, size, kind, stream);
    int code = acl.aclrtSynchronizeStream(stream);
    return code ? code : acl.aclrtMemcpy(to, size, from, size, kind);
}

static int upload(void *address, const void *pinned, size_t size, gpu_stream_t stream)
{
    return copy(address, pinned, size, HOST_TO_DEVICE, stream);
}

static int download(void *pinned, const void *address, size_t size, gpu_stream_t stream)
{
    return copy(pinned, address, size, DEVICE_TO_HOST, stream);
}

static int stream_create(gpu_stream_t *out_stream, unsigned flags)
{
    (void)flags; /* no ACL stream waits for the default one */
    return acl.aclrtCreateStream(out_stream);
}

static int stream_follow(gpu_stream_t stream, gpu_event_t event, unsigned flags)
{
    (void)flags;
    return acl.aclrtStreamWaitEvent(stream, event);
}

static int event_create(gpu_event_t *out_event, unsigned flags)
{
    uint32_t use = flags == GPU_EVENT_TIMED ? EVENT_FOR_TIMING : EVENT_FOR_WAITS;
    return acl.aclrtCreateEventExWithFlag(out_event, use | EVENT_FOR_QUERIES);
}

/* Only a wait is documented to report a failed task, so a finished event gets one. */
static int event_query(gpu_event_t event)
{
    int finished = 0, code = acl.aclrtQueryEventStatus(event, &finished);
    if (code != 0)
        return code;
    return finished ? acl.aclrtSynchronizeEvent(event) : GPU_NOT_READY;
}

static bool start(gpu_calls_t *out_calls, probe_report_t *report)
{
    if (!acl_start(&acl, report))
        return false;
    *out_calls = (gpu_calls_t){
        .error_text = error_text,
        .memory_info = memory_info,
        .alloc = alloc,
        .free = acl.aclrtFree,
        .alloc_pinned = alloc_pinned,
        .free_pinned = acl.aclrtFreeHost,
        .zero = zero,
        .upload = upload,
        .download = download,
        .stream_create = stream_create,
        .stream_destroy = acl.aclrtDestroyStream,
        .stream_wait = acl.aclrtSynchronizeStream,
        .stream_follow = stream_follow,
        .event_create = event_create,
        .event_destroy = acl.aclrtDestroyEvent,
        .event_record = acl.aclrtRecordEvent,
        .event_query = event_query,
        .event_wait = acl.aclrtSynchronizeEvent,
        .event_elapsed = acl.aclrtEventElapsedTime,
    };
    return true;
}

/* This also gives the thread the device's default context. */
static int attach(int ordinal, gpu_properties_t *out_properties)
{
    attached = ordinal;
    snprintf(out_properties->arch, sizeof out_properties->arch, "%s", acl.soc);
    return acl.aclrtSetDevice(ordinal);
}

static void detach(void)
{
    acl.aclrtResetDevice(attached);
    acl.aclFinalize();
}

const gpu_vendor_t ascend_vendor = {
    .kind = "ascend",
    .title = "ACL",
    .start = start,
    .attach = attach,
    .detach = detach,
    .out_of_memory = ACL_OUT_OF_MEMORY,
};
