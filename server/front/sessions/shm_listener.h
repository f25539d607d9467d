/* The sockets beside the ipc ones, where a client on this host claims its session's channel: see
 * proto/transport/shm_handshake.h. They admit nobody; a claim only names a session that a HELLO has
 * opened. */
#ifndef DEV_SERVER_FRONT_SESSIONS_SHM_LISTENER_H
#define DEV_SERVER_FRONT_SESSIONS_SHM_LISTENER_H

#include "server/front/admission/listener.h"
#include "server/front/sessions/relay.h"

#define MAX_CALLERS 16

/* The fields are private. Zeroed, it has nothing to close. */
typedef struct {
    relays_t *relays;
    struct {
        int fd;
        listener_t name;
    } sockets[MAX_LISTENERS];
    size_t socket_count;
    int64_t resume_ns; /* 0 while the sockets are watched */
    struct {
        int fd; /* 0 is free: the front keeps its standard input open */
        int64_t since_ns;
    } callers[MAX_CALLERS]; /* connected, and yet to make their claim */
} shm_listener_t;

/* Listens beside each of those that is ipc, with the same permissions. Where it cannot, the log
 * says why and clients keep to ZeroMQ. Events come as WATCH_SHM. */
void shm_listener_open(shm_listener_t *shm, relays_t *relays, const listener_t *listeners,
                       size_t count);
void shm_listener_close(shm_listener_t *shm);

void shm_listener_on_input(shm_listener_t *shm, size_t index);
void shm_listener_on_tick(shm_listener_t *shm);

#endif
