/* A ZeroMQ socket in a context of its own, with the options and the monitor that both ends need.
 * One thread at a time may use it. */
#ifndef DEV_PROTO_TRANSPORT_SOCKET_H
#define DEV_PROTO_TRANSPORT_SOCKET_H

#include <sys/types.h>

#include "proto/base/error.h"

typedef struct {
    void *context;
    void *handle;
    void *monitor;
} dev_socket_t;

typedef struct {
    int name, value;
} dev_socket_option_t;

/* `events` is the mask of ZMQ_EVENT_* to report. On failure there is nothing to close. */
dev_status_t dev_socket_open(int type, int events, dev_socket_t *out_socket, dev_error_t *err);

/* Gives unsent messages a moment to leave. Accepts a zeroed socket. */
void dev_socket_close(dev_socket_t *socket);

/* libzmq copies options at bind and connect, so set them before. */
dev_status_t dev_socket_set(dev_socket_t *socket, const dev_socket_option_t *options, size_t count,
                            dev_error_t *err);
dev_status_t dev_socket_set_bytes(dev_socket_t *socket, int name, const void *value, size_t size,
                                  dev_error_t *err);

/* An integer option of any libzmq socket, such as ZMQ_EVENTS or ZMQ_FD; or -1. */
int dev_socket_get(void *handle, int name);

typedef struct {
    int kind;  /* one ZMQ_EVENT_* */
    int value; /* for most kinds, the connection's descriptor */
} dev_socket_event_t;

/* Takes the oldest event, if there is one. Never blocks. */
bool dev_socket_next_event(dev_socket_t *socket, dev_socket_event_t *out_event);

/* Ends a TCP connection whose peer has acknowledged nothing for that long, though asked again and
 * again, and returns whether it did. Any other descriptor, or a stale one, is left alone.
 *
 * Keepalive rests while bytes are in flight, and the kernel retries those for a quarter of an hour.
 * TCP_USER_TIMEOUT would also end a peer that is alive and only not reading. */
bool dev_connection_end_if_silent(int descriptor, unsigned limit_ms);

/* Tells a socket from the next use of its descriptor. 0 if it is no socket. */
ino_t dev_socket_inode(int descriptor);

/* Whether the process could open that many more descriptors; it takes none to find out. Ask before
 * libzmq needs them: it aborts if its threads, or an ipc accept, find none. */
bool dev_descriptors_spare(int count);

/* Bytes from the kernel's generator, for routing ids and tokens. */
dev_status_t dev_random_secret(void *out_bytes, size_t size, dev_error_t *err);

#endif
