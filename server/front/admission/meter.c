#include "server/front/admission/meter.h"

#include <limits.h>
#include <linux/tcp.h> /* glibc's tcp_info stops short of the byte counts */
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "proto/base/error.h"

/* A Unix socket keeps no count. But each ordinary read lowers its peek offset by the bytes taken,
 * and libzmq never peeks, so that serves as a counter that runs down from INT_MAX. */
static void reset_offset(int descriptor)
{
    int offset = INT_MAX;
    setsockopt(descriptor, SOL_SOCKET, SO_PEEK_OFF, &offset, sizeof offset);
}

bool meter_start(meter_t *meter, int descriptor)
{
    struct sockaddr_storage own = {.ss_family = AF_UNSPEC};
    socklen_t size = sizeof own;
    if (getsockname(descriptor, (struct sockaddr *)&own, &size) != 0 ||
        size <= sizeof own.ss_family) /* half of a socket pair has no name */
        return false;
    *meter = (meter_t){.is_unix = own.ss_family == AF_UNIX, .offset = INT_MAX};
    if (meter->is_unix)
        reset_offset(descriptor);
    return true;
}

/* A read at the same moment can undo a reset, so counting resumes at the next look. */
static meter_reading_t read_unix(meter_t *meter, int descriptor)
{
    int offset;
    socklen_t size = sizeof offset;
    if (getsockopt(descriptor, SOL_SOCKET, SO_PEEK_OFF, &offset, &size) == 0 && offset >= 0) {
        meter->bytes += (uint64_t)DEV_MAX(meter->offset - offset, 0);
        meter->offset = offset < INT_MAX / 2 ? 0 : offset;
        if (!meter->offset)
            reset_offset(descriptor);
    }
    return (meter_reading_t){meter->bytes, meter->bytes};
}

/* What was read is what arrived less what is waiting. No one call gives both, and megabytes can
 * arrive between two. */
static meter_reading_t read_tcp(int descriptor)
{
    struct tcp_info tcp = {.tcpi_bytes_received = 0};
    socklen_t size = sizeof tcp;
    int before, after;
    if (ioctl(descriptor, FIONREAD, &before) != 0 ||
        getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &tcp, &size) != 0 ||
        ioctl(descriptor, FIONREAD, &after) != 0)
        return (meter_reading_t){0, UINT64_MAX};
    uint64_t arrived = tcp.tcpi_bytes_received;
    return (meter_reading_t){arrived - DEV_MIN(arrived, (uint64_t)after),
                             arrived - DEV_MIN(arrived, (uint64_t)before)};
}

meter_reading_t meter_read(meter_t *meter, int descriptor)
{
    return meter->is_unix ? read_unix(meter, descriptor) : read_tcp(descriptor);
}
