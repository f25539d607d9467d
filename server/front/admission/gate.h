/* Who gets in, and as whom. libzmq asks once for each connection (its ZAP protocol), and the answer
 * is an identity that then comes with every message: a public key, a Unix user, or under --insecure
 * nobody in particular. The user behind it is looked up for each request, since the clients file
 * can change. */
#ifndef DEV_SERVER_FRONT_ADMISSION_GATE_H
#define DEV_SERVER_FRONT_ADMISSION_GATE_H

#include "proto/transport/endpoint.h"
#include "proto/transport/key.h"
#include "proto/transport/message.h"
#include "proto/transport/socket.h"
#include "server/front/admission/accepted.h"
#include "server/front/admission/clients.h"
#include "server/front/admission/logins.h"
#include "server/log.h"
#include "server/options.h"

typedef struct {
    void *handler;          /* the socket that libzmq asks on */
    logins_t logins;        /* watch its `answers` too */
    uint64_t refused_keys;  /* handshakes with a key that is not listed */
    uint64_t refused_users; /* requests of Unix users who are not admitted, or not known */
    clients_t clients;
    dev_key_pair_t key;

    /* The rest is private. */
    const options_t *options;
    int64_t own_uid, overflow_uid;
    int sock_diag; /* from socket_owner_open() */
    gid_t group;
    accepted_t accepted;
    log_ration_t log;
} gate_t;

/* Reads the key and the clients file, and finds the group. Close the gate even after a failure. */
dev_status_t gate_open(gate_t *gate, const options_t *options, dev_error_t *err);

/* Starts to answer for the router. Comes before any bind: libzmq admits anyone if nobody answers.
 */
dev_status_t gate_attach(gate_t *gate, dev_socket_t *router, dev_error_t *err);

/* Sets the router's options for its next bind. */
dev_status_t gate_prepare_bind(const gate_t *gate, dev_socket_t *router,
                               const dev_endpoint_t *endpoint, dev_error_t *err);

/* Comes just before the router's close, which would wait for it. */
void gate_close(gate_t *gate);

/* For each connection that the router's monitor reports, in order. */
void gate_on_accept(gate_t *gate, int descriptor);

/* For input on `logins.answers`. Ask for handshakes afterwards, since this can swallow the signal
 * that one has come. */
void gate_on_logins(gate_t *gate);

/* Between these two, pass every waiting event of the monitor to gate_on_accept(): a connection must
 * be counted before its handshake is answered. */
bool gate_has_handshake(gate_t *gate);
void gate_answer_handshake(gate_t *gate);

typedef enum {
    SENDER_KNOWN,
    SENDER_PENDING, /* its login is being looked up: try again after gate_on_logins() */
    SENDER_GONE,    /* its connection ended long ago, and whose it was is forgotten */
} sender_state_t;

/* For each message, before anything else reads its identity. On keyless TCP the handshake gives
 * only a count (see accepted.h), which this replaces with the Unix user. */
sender_state_t gate_resolve(gate_t *gate, dev_sender_t *sender);

/* Reads the clients file again, and forgets the logins. A failure changes nothing. */
dev_status_t gate_reload(gate_t *gate, dev_error_t *err);

/* Finds the user behind the sender's identity, and sets the sender's `user` and `uid`. Fails with
 * DEV_ERR_DENIED, and says how to be admitted. */
dev_status_t gate_identify(const gate_t *gate, dev_sender_t *sender, user_t *out_user,
                           dev_error_t *err);

/* Counts and logs a request that gate_identify() refused. */
void gate_note_refusal(gate_t *gate, const dev_sender_t *sender, const dev_error_t *why);

/* False for a sender who could be anybody: by TCP, under --insecure. */
bool gate_tells_apart(const dev_sender_t *sender);

#endif
