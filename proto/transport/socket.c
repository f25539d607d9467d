#include "proto/transport/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#include "proto/wire/wire.h"

#define MONITOR_ENDPOINT "inproc://monitor"
#define CURVE_OVERHEAD   33 /* bytes a frame, which count against the frame limit */

/* ZMQ_HEARTBEAT_* is absent on purpose: with a full queue it aborts the process. */
static const dev_socket_option_t common_options[] = {
    /* The window is the flow control. These marks lie above all that it allows. */
    {ZMQ_SNDHWM, 2 * DEV_WINDOW / DEV_MESSAGE_COST},
    {ZMQ_RCVHWM, 2 * DEV_WINDOW / DEV_MESSAGE_COST},
    {ZMQ_LINGER, 500},
    {ZMQ_HANDSHAKE_IVL, 5000},
    /* While nothing is in flight, a host that vanishes is noticed within a minute. */
    {ZMQ_TCP_KEEPALIVE, 1},
    {ZMQ_TCP_KEEPALIVE_IDLE, 30},
    {ZMQ_TCP_KEEPALIVE_INTVL, 10},
    {ZMQ_TCP_KEEPALIVE_CNT, 3},
};

static dev_status_t refused(const char *what, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_SYSTEM, "libzmq cannot %s: %s", what, zmq_strerror(errno));
}

/* The I/O thread sends events with a blocking call, so the reader connects at once: a full or
 * absent one stops all traffic. A client, which reads them only during calls, sets no high-water
 * mark. A ROUTER does, since that is the only brake on how fast libzmq accepts connections. */
static dev_status_t attach_monitor(dev_socket_t *socket, int type, int events, dev_error_t *err)
{
    int mark = type == ZMQ_ROUTER; /* beyond the sender's own 1,000 */
    socket->monitor = zmq_socket(socket->context, ZMQ_PAIR);
    if (!socket->monitor || zmq_setsockopt(socket->monitor, ZMQ_RCVHWM, &mark, sizeof mark) != 0 ||
        TEMP_FAILURE_RETRY(zmq_socket_monitor(socket->handle, MONITOR_ENDPOINT, events)) != 0)
        return refused("monitor a socket", err);
    if (TEMP_FAILURE_RETRY(zmq_connect(socket->monitor, MONITOR_ENDPOINT)) != 0)
        return refused("monitor a socket", err);
    return DEV_OK;
}

static dev_status_t build(dev_socket_t *socket, int type, int events, dev_error_t *err)
{
    int64_t max_frame = DEV_MAX_BULK + CURVE_OVERHEAD;
    socket->context = zmq_ctx_new();
    socket->handle = socket->context ? zmq_socket(socket->context, type) : NULL;
    if (!socket->handle)
        return refused("make a socket", err);
    DEV_TRY(dev_socket_set(socket, common_options, DEV_COUNT(common_options), err));
    DEV_TRY(dev_socket_set_bytes(socket, ZMQ_MAXMSGSIZE, &max_frame, sizeof max_frame, err));
    return attach_monitor(socket, type, events, err);
}

dev_status_t dev_socket_open(int type, int events, dev_socket_t *out_socket, dev_error_t *err)
{
    *out_socket = (dev_socket_t){NULL, NULL, NULL};
    dev_status_t status = build(out_socket, type, events, err);
    if (status != DEV_OK)
        dev_socket_close(out_socket);
    return status;
}

void dev_socket_close(dev_socket_t *socket)
{
    /* The I/O thread may be blocked on the monitor, with the lock that ending it takes. */
    for (dev_socket_event_t event; socket->monitor && dev_socket_next_event(socket, &event);) {
    }
    if (socket->handle) {
        zmq_socket_monitor(socket->handle, NULL, 0);
        zmq_close(socket->handle);
    }
    if (socket->monitor)
        zmq_close(socket->monitor);
    if (socket->context)
        TEMP_FAILURE_RETRY(zmq_ctx_term(socket->context));
    *socket = (dev_socket_t){NULL, NULL, NULL};
}

dev_status_t dev_socket_set_bytes(dev_socket_t *socket, int name, const void *value, size_t size,
                                  dev_error_t *err)
{
    if (zmq_setsockopt(socket->handle, name, value, size) == 0)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SYSTEM, "libzmq refuses socket option %d: %s", name,
                    zmq_strerror(errno));
}

dev_status_t dev_socket_set(dev_socket_t *socket, const dev_socket_option_t *options, size_t count,
                            dev_error_t *err)
{
    for (size_t i = 0; i < count; i++)
        DEV_TRY(dev_socket_set_bytes(socket, options[i].name, &options[i].value, sizeof(int), err));
    return DEV_OK;
}

int dev_socket_get(void *handle, int name)
{
    int value = -1;
    TEMP_FAILURE_RETRY(zmq_getsockopt(handle, name, &value, &(size_t){sizeof value}));
    return value;
}

bool dev_socket_next_event(dev_socket_t *socket, dev_socket_event_t *out_event)
{
    uint16_t kind;
    int32_t value;
    char event[sizeof kind + sizeof value], endpoint[1];
    if (TEMP_FAILURE_RETRY(zmq_recv(socket->monitor, event, sizeof event, ZMQ_DONTWAIT)) < 0)
        return false;
    TEMP_FAILURE_RETRY(zmq_recv(socket->monitor, endpoint, sizeof endpoint, ZMQ_DONTWAIT));
    memcpy(&kind, event, sizeof kind);
    memcpy(&value, event + sizeof kind, sizeof value);
    *out_event = (dev_socket_event_t){kind, value};
    return true;
}

bool dev_connection_end_if_silent(int descriptor, unsigned limit_ms)
{
    struct tcp_info tcp;
    socklen_t size = sizeof tcp;
    return getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &tcp, &size) == 0 &&
           tcp.tcpi_retransmits + tcp.tcpi_probes >= 2 && tcp.tcpi_last_ack_recv >= limit_ms &&
           shutdown(descriptor, SHUT_RDWR) == 0; /* the descriptor is libzmq's to close */
}

ino_t dev_socket_inode(int descriptor)
{
    struct stat file;
    return fstat(descriptor, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

bool dev_descriptors_spare(int count)
{
    for (long fd = sysconf(_SC_OPEN_MAX); count > 0 && fd-- > 0;)
        count -= fcntl((int)fd, F_GETFD) < 0;
    return count <= 0;
}

dev_status_t dev_random_secret(void *out_bytes, size_t size, dev_error_t *err)
{
    while (getrandom(out_bytes, size, 0) != (ssize_t)size)
        if (errno != EINTR)
            return dev_fail(err, DEV_ERR_SYSTEM, "cannot get random bytes: %s", strerror(errno));
    return DEV_OK;
}
