#include "server/front/meter.h"

#include <limits.h>
#include <linux/tcp.h> /* glibc's tcp_info stops short of the byte counts */
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* A Unix socket keeps no count. But each ordinary read lowers its peek offset by the bytes taken,
 * and libzmq never peeks, so that serves as a counter to be wound up. */
static void wind_up(int descriptor)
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
    *meter = (meter_t){own.ss_family == AF_UNIX, 0};
    if (meter->is_unix)
        wind_up(descriptor);
    return true;
}

static void read_unix(meter_t *meter, int descriptor)
{
    int offset;
    socklen_t size = sizeof offset;
    if (getsockopt(descriptor, SOL_SOCKET, SO_PEEK_OFF, &offset, &size) != 0 || offset < 0 ||
        offset == INT_MAX)
        return;
    wind_up(descriptor);
    meter->bytes += (uint64_t)(INT_MAX - offset);
}

static void read_tcp(meter_t *meter, int descriptor)
{
    struct tcp_info tcp = {.tcpi_bytes_received = 0};
    socklen_t size = sizeof tcp;
    int unread;
    if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &tcp, &size) == 0 &&
        tcp.tcpi_bytes_received > meter->bytes && ioctl(descriptor, FIONREAD, &unread) == 0 &&
        tcp.tcpi_bytes_received > meter->bytes + (uint64_t)unread)
        meter->bytes = tcp.tcpi_bytes_received - (uint64_t)unread;
}

uint64_t meter_read(meter_t *meter, int descriptor)
{
    if (meter->is_unix)
        read_unix(meter, descriptor);
    else
        read_tcp(meter, descriptor);
    return meter->bytes;
}
