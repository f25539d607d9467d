/* Bounds what libzmq does not: how many connections it accepts, how much of an unfinished message
 * it holds, and how many answers it keeps for a peer that does not read.
 *
 * The descriptors are libzmq's. They are only looked at here, and shut down, which makes libzmq
 * close them and free what it holds. */
#ifndef DEV_SERVER_FRONT_ADMISSION_CONNECTIONS_H
#define DEV_SERVER_FRONT_ADMISSION_CONNECTIONS_H

#include <signal.h>
#include <sys/queue.h>

#include "proto/transport/socket.h"
#include "server/front/admission/gate.h"
#include "server/front/sessions/relay.h"
#include "server/log.h"

typedef struct connection connection_t;
typedef TAILQ_HEAD(connection_list, connection) connection_list_t;

typedef struct {
    size_t count, limit;
    uint64_t refused;    /* to keep to the limit */
    uint64_t misbehaved; /* for an endless message, or for never reading */

    /* The rest is private. */
    dev_socket_t *router;
    relays_t *relays;
    loop_t *loop;
    gate_t *gate;
    const char *limited_by;
    size_t known_count, stranded;
    connection_t **by_descriptor;
    size_t capacity;
    /* Oldest first. A connection is known once it has sent a message, and fits the limits. */
    connection_list_t pending, known;
    int64_t purge_ns, dismiss_ns, look_ns;
    int memory_file;
    int64_t recheck_ns, sweep_ns, trim_ns;
    uint64_t resident_pages, turns;
    log_ration_t log;
} connections_t;

/* The router's monitor reports CONNECTIONS_EVENTS. The gate is told of each new connection, and
 * the relays of each disconnection. */
#define CONNECTIONS_EVENTS (ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED)
void connections_open(connections_t *connections, dev_socket_t *router, relays_t *relays,
                      gate_t *gate, uint64_t max_connections);
void connections_close(connections_t *connections);

/* For the monitor's input. */
void connections_on_events(connections_t *connections);

/* For each try at the ROUTER: whom a message came from, or NULL if none was waiting. */
void connections_on_take(connections_t *connections, const dev_sender_t *sender);

/* For each message, once gate_resolve() knows its sender. */
void connections_on_sender(connections_t *connections, const dev_sender_t *sender);

/* For each answer or error, which no window bounds; before it is sent and fills the socket. */
void connections_on_answer(connections_t *connections, int descriptor, size_t bytes);

/* The process cannot grow without using the CPU, so connections are examined by its CPU time, and
 * an idle daemon is never woken. The front blocks this signal, and calls the first for it. */
#define CONNECTIONS_SIGNAL SIGPROF
void connections_on_signal(connections_t *connections);
void connections_on_tick(connections_t *connections);

/* For each tick. Whether to call listener_renew() now: libzmq holds dead connections, and either
 * they are many or there is no live one to disturb. */
bool connections_want_new_listeners(connections_t *connections);

/* After the gate's reload. The connections of a removed user are closed a lease later. */
void connections_review(connections_t *connections);

/* For each request. Fails if its connection is one too many, for the daemon or for its user. */
dev_status_t connections_admit(connections_t *connections, int descriptor, dev_error_t *err);

/* "10.0.0.7:51324", or "uid 1000, pid 4711". */
dev_text_t connections_peer(int descriptor);

#endif
