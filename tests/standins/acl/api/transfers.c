/* The runtime: allocating, copying and setting memory. */
#include "tests/standins/acl/core/queue.h"

typedef struct {
    uintptr_t to, from;
    size_t size;
    int byte;
} transfer_t;

static size_t device_bytes(void)
{
    return (size_t)sim_setting("ACL_STANDIN_MEMORY_MIB", 4096) << 20;
}

int aclrtGetMemInfo(int attribute, size_t *free_bytes, size_t *total_bytes)
{
    SIM_LOCKED();
    int code = sim_need_context(__func__);
    if (code)
        return code;
    if (!free_bytes || !total_bytes)
        return sim_reject(ACL_BAD_ARGUMENT, __func__, "free or total is NULL");
    if (attribute != 1)
        sim_unmodelled(__func__, "memory other than HBM");
    *total_bytes = device_bytes();
    *free_bytes = *total_bytes - sim_devices[sim_current].used_bytes;
    return 0;
}

static int allocate(const char *function, bool pinned, void **out, size_t size)
{
    SIM_LOCKED();
    int code = sim_need_context(function);
    if (code)
        return code;
    if (!out || !size)
        return sim_reject(ACL_BAD_ARGUMENT, function, "the result is NULL or the size is 0");
    bool fits = pinned || (size <= device_bytes() - sim_devices[sim_current].used_bytes &&
                           !sim_injected(ACL_NO_MEMORY));
    const sim_block_t *block = fits ? sim_block_new(pinned ? SIM_PINNED : sim_current, size) : NULL;
    if (!block)
        return sim_fail(ACL_NO_MEMORY, function, "no memory for %zu bytes", size);
    *out = (void *)block->address;
    sim_trace(function);
    return 0;
}

static int release(const char *function, bool pinned, void *address)
{
    SIM_LOCKED();
    int code = sim_need_context(function);
    if (code)
        return code;
    sim_block_t *block = sim_block_at((uintptr_t)address);
    if (!block || block->address != (uintptr_t)address || pinned != (block->device == SIM_PINNED))
        return sim_reject(ACL_BAD_ARGUMENT, function, "%p is not the start of such an allocation",
                          address);
    sim_check_idle(function, (sim_range_t){block->address, block->size, true});
    sim_block_destroy(block);
    return 0;
}

int aclrtMalloc(void **out, size_t size, int policy)
{
    if (policy < 0 || policy > 2)
        sim_unmodelled(__func__, "a policy other than 0, 1 and 2");
    return allocate(__func__, false, out, size);
}

int aclrtFree(void *address)
{
    return release(__func__, false, address);
}

int aclrtMallocHost(void **out, size_t size)
{
    return allocate(__func__, true, out, size);
}

int aclrtFreeHost(void *address)
{
    return release(__func__, true, address);
}

static void check_side(const char *function, const char *what, sim_range_t range, bool on_device)
{
    const sim_block_t *block = sim_block_at(range.address);
    if (on_device)
        sim_check_on_device(function, what, range);
    else if (block && block->device != SIM_PINNED)
        sim_misuse(function, "%s is device memory, which the kind of copy denies", what);
    else if (block && range.size > block->address + block->size - range.address)
        sim_misuse(function, "%s runs past its pinned allocation", what);
}

static int check_target(const char *function, sim_range_t to, size_t room, bool on_device)
{
    if (!to.address || !to.size || to.size > room)
        return sim_reject(ACL_BAD_ARGUMENT, function, "cannot put %zu bytes in the %zu at %#zx",
                          to.size, room, to.address);
    check_side(function, "the destination", (sim_range_t){to.address, room, true}, on_device);
    return 0;
}

static void run_copy(void *argument)
{
    const transfer_t *copy = argument;
    sim_copy(copy->to, copy->from, copy->size);
}

static int plan_copy(const char *function, const transfer_t *copy, size_t room, int kind,
                     sim_work_t *out)
{
    sim_range_t to = {copy->to, copy->size, true}, from = {copy->from, copy->size, false};
    *out = (sim_work_t){.function = function,
                        .run = run_copy,
                        .argument = copy,
                        .argument_size = sizeof *copy,
                        .ranges = {to, from}};
    if (!from.address || kind < ACL_HOST_TO_HOST || kind > ACL_DEVICE_TO_DEVICE)
        return sim_reject(ACL_BAD_ARGUMENT, function, "the source is NULL or %d is no kind", kind);
    int code = check_target(function, to, room,
                            kind == ACL_HOST_TO_DEVICE || kind == ACL_DEVICE_TO_DEVICE);
    if (code)
        return code;
    check_side(function, "the source", from, kind >= ACL_DEVICE_TO_HOST);
    if (sim_ranges_overlap(to, from))
        sim_misuse(function, "the source and the destination overlap");
    return 0;
}

int aclrtMemcpy(void *to, size_t room, const void *from, size_t size, int kind)
{
    SIM_LOCKED();
    transfer_t copy = {.to = (uintptr_t)to, .from = (uintptr_t)from, .size = size};
    sim_work_t work;
    int code = sim_need_context(__func__);
    if (!code)
        code = plan_copy(__func__, &copy, room, kind, &work);
    if (code)
        return code;
    sim_check_idle(__func__, work.ranges[0]);
    sim_check_idle(__func__, work.ranges[1]);
    run_copy(&copy);
    return 0;
}

int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t size, int kind,
                     acl_stream_t *on)
{
    SIM_LOCKED();
    transfer_t copy = {.to = (uintptr_t)to, .from = (uintptr_t)from, .size = size};
    sim_stream_t *stream;
    sim_work_t work;
    if (kind == ACL_HOST_TO_HOST)
        return sim_reject(ACL_UNSUPPORTED, __func__, "a copy within the host cannot be queued");
    if ((copy.to | copy.from) % 64)
        sim_misuse(__func__, "%p and %p are not both aligned to 64 bytes", to, from);
    int code = sim_stream_get(__func__, on, &stream);
    if (!code)
        code = plan_copy(__func__, &copy, room, kind, &work);
    if (!code)
        code = sim_enqueue(stream, &work);
    bool pageable = !sim_block_at(copy.to) || !sim_block_at(copy.from);
    return !code && pageable ? sim_wait(__func__, stream->device, &stream->clock) : code;
}

static void run_fill(void *argument)
{
    const transfer_t *fill = argument;
    sim_fill(fill->to, fill->byte, fill->size);
}

int aclrtMemsetAsync(void *to, size_t room, int32_t byte, size_t size, acl_stream_t *on)
{
    SIM_LOCKED();
    transfer_t fill = {.to = (uintptr_t)to, .size = size, .byte = byte};
    sim_work_t work = {.function = __func__,
                       .run = run_fill,
                       .argument = &fill,
                       .argument_size = sizeof fill,
                       .ranges = {{fill.to, size, true}}};
    const sim_block_t *block = sim_block_at(fill.to);
    sim_stream_t *stream;
    int code = sim_stream_get(__func__, on, &stream);
    if (!code)
        code = check_target(__func__, work.ranges[0], room, !block || block->device != SIM_PINNED);
    return code ? code : sim_enqueue(stream, &work);
}
