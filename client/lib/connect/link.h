/* A client's connection to a daemon, and the lock and the deadline of the calls that use it. */
#ifndef DEV_CLIENT_CONNECT_LINK_H
#define DEV_CLIENT_CONNECT_LINK_H

#include <devclient.h>
#include <pthread.h>
#include <stdatomic.h>

#include "client/lib/connect/close_on_fork.h"
#include "proto/transport/endpoint.h"
#include "proto/transport/key.h"
#include "proto/transport/message.h"
#include "proto/transport/socket.h"

/* Which kind of handshake a listener offers. */
typedef enum {
    DEV_GREETING_NONE, /* it hung up, fell silent, or speaks something else */
    DEV_GREETING_PLAIN,
    DEV_GREETING_CURVE,
} dev_greeting_t;

typedef struct {
    dev_endpoint_text_t endpoint;
    dev_sockaddr_t address;
    char device[64]; /* the one for which this node was chosen among others; else "" */
    bool has_keys;
    dev_socket_t socket;
    dev_close_on_fork_t close_on_fork;
    dev_reader_t reader;
    unsigned process;

    pthread_mutex_t lock;
    _Atomic uint32_t timeout_ms;
    int64_t deadline_ns; /* of the call that holds the lock; 0 until it first waits */
    bool (*interrupted)(void *context);
    void *context;

    uint64_t requests;
    int slice_ms;        /* the socket's receive timeout */
    int64_t down_ns;     /* when the connection was seen to be gone; 0 while it is up */
    int64_t lease_ns;    /* how long it may stay gone */
    unsigned reconnects; /* a change means that messages may have been lost */
    bool handshake_done;
    bool refused;               /* the daemon does not list the key, and libzmq has given up */
    unsigned failed_handshakes; /* before the first that succeeded */
    bool was_reset;             /* in one of those */
    dev_greeting_t greeting;
} dev_link_t;

/* Asks the node that a link has just been attached to for a session. */
typedef dev_status_t dev_hello_t(dev_link_t *link, const dev_connect_options_t *options,
                                 dev_error_t *err);

/* Connects to a node that accepts `hello`. With NULL the link is for questions alone, which may be
 * put to an unhealthy node if none is healthy, and the deadline is left set for a first request.
 * Close `link` even after a failure. */
dev_status_t dev_link_open(dev_link_t *link, const dev_connect_options_t *options,
                           dev_hello_t *hello, dev_error_t *err);

/* Gives the link a socket to that address, encrypted unless `key` is NULL; and takes it away. */
dev_status_t dev_link_attach(dev_link_t *link, const dev_sockaddr_t *address,
                             const dev_key_pair_t *key, const dev_key_t *server_key,
                             dev_error_t *err);
void dev_link_detach(dev_link_t *link);

void dev_link_close(dev_link_t *link);

/* Whether this is the child of a fork() since the open. It must then neither use nor close the
 * link: libzmq's threads are gone, and another thread may have been in the middle of a call. */
bool dev_link_inherited(const dev_link_t *link);

/* Every public call on a link runs between these two. */
dev_status_t dev_link_enter(dev_link_t *link, dev_error_t *err);
void dev_link_leave(dev_link_t *link);

void dev_link_set_timeout(dev_link_t *link, uint32_t timeout_ms);

/* For each round of a wait. Starts the call's deadline, and gives how long to sleep at most. Fails
 * with DEV_ERR_TIMEOUT at the deadline, or with DEV_ERR_INTERRUPTED if the caller says so. */
dev_status_t dev_link_wait_limit(dev_link_t *link, int *out_ms, dev_error_t *err);

/* Notes what has become of the connection. Fails once it has been gone for the lease. */
dev_status_t dev_link_check(dev_link_t *link, dev_error_t *err);

/* Takes a message, with zmq_msg_recv()'s flags, or gives NULL. */
dev_status_t dev_link_receive(dev_link_t *link, int flags, dev_message_t **out_message,
                              dev_error_t *err);

/* The same after a short wait, which is shorter still if the caller has something to send. Fails
 * as dev_link_wait_limit() does, and with DEV_ERR_UNREACHABLE once the lease has run out. */
dev_status_t dev_link_wait(dev_link_t *link, bool sending, dev_message_t **out_message,
                           dev_error_t *err);

/* Sends a request, again if the connection is cut, and waits for its answer. `body` may be NULL.
 * The caller destroys *out_answer. */
dev_status_t dev_link_request(dev_link_t *link, dev_message_kind_t kind, const dev_writer_t *body,
                              dev_message_t **out_answer, dev_error_t *err);

/* The same for the first request, where silence means that the listener is no daemon. */
dev_status_t dev_link_greet(dev_link_t *link, dev_message_kind_t kind, const dev_writer_t *body,
                            dev_message_t **out_answer, dev_error_t *err);

/* Sends a message that the close then gives a moment to leave, if the connection is up. */
void dev_link_send_before_close(dev_link_t *link, const dev_envelope_t *envelope);

/* Checks by a plain connection that something listens, since libzmq would retry for ever and never
 * say why it fails. It waits until the deadline, and can be interrupted. *out_refused says that the
 * host answered, and nothing does. */
dev_status_t dev_link_dial(dev_link_t *link, const dev_sockaddr_t *address, bool *out_refused,
                           dev_error_t *err);

/* In endpoint_pick.c. Attaches the link by its deadline, as dev_link_open() says. If it cannot, the
 * error gives each address's cause. */
dev_status_t dev_link_pick_endpoint(dev_link_t *link, const dev_connect_options_t *options,
                                    dev_hello_t *hello, dev_error_t *err);

#endif
