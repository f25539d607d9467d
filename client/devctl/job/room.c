#include "client/devctl/job/room.h"

#include <inttypes.h>
#include <string.h>

#include "kernels/cpu/limits.h"
#include "proto/base/units.h"

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Loopback may be a tunnel to another host, but the mistake then only makes us careful. */
static bool shares_host_memory(const dev_session_t *session)
{
    static const char *const nearby[] = {"ipc://", "tcp://127.", "tcp://localhost:", "tcp://[::1]"};
    for (size_t i = 0; i < DEV_COUNT(nearby); i++)
        if (starts_with(dev_session_endpoint(session), nearby[i]))
            return starts_with(dev_session_device(session)->name, "cpu:");
    return false;
}

static uint64_t free_bytes(const dev_device_info_t *device)
{
    return device->memory_total - DEV_MIN(device->memory_used, device->memory_total);
}

uint64_t ctl_room_on_device(const dev_session_t *session)
{
    uint64_t on_host = shares_host_memory(session) ? dev_host_available_bytes("") : UINT64_MAX;
    return DEV_MIN(free_bytes(dev_session_device(session)), on_host);
}

dev_status_t ctl_room_check(const dev_session_t *session, uint64_t device_bytes,
                            uint64_t host_bytes, dev_error_t *err)
{
    const dev_device_info_t *device = session ? dev_session_device(session) : NULL;
    if (device && device_bytes > free_bytes(device))
        return dev_fail(err, DEV_ERR_NO_MEMORY,
                        "this needs %s (%" PRIu64 " bytes) of memory on %s, which has %s free of "
                        "%s; choose a smaller size",
                        dev_size_text(device_bytes).text, device_bytes, device->name,
                        dev_size_text(free_bytes(device)).text,
                        dev_size_text(device->memory_total).text);
    bool shared = device && shares_host_memory(session);
    uint64_t needed = host_bytes + (shared ? device_bytes : 0), room = dev_host_available_bytes("");
    if (needed > room)
        return dev_fail(
            err, DEV_ERR_NO_MEMORY,
            "this needs %s of memory on this host%s, where this process may have %s more; "
            "choose a smaller size",
            dev_size_text(needed).text, shared ? " (for devctl and the device)" : "",
            dev_size_text(room).text);
    return DEV_OK;
}
