/* Who gets in, and as whom. libzmq asks once for each connection (its ZAP protocol), and the answer
 * is an identity that then comes with every message: a public key, a Unix user, or nobody in
 * particular. The user behind it is looked up for each request, since the clients file can change.
 */
#ifndef DEV_SERVER_FRONT_ADMISSION_GATE_H
#define DEV_SERVER_FRONT_ADMISSION_GATE_H

#include "proto/key.h"
#include "proto/message.h"
#include "proto/socket.h"
#include "server/front/admission/clients.h"
#include "server/front/admission/logins.h"
#include "server/log.h"
#include "server/options.h"

typedef struct {
    void *handler;         /* the socket that libzmq asks on: watch it for gate_on_input() */
    logins_t logins;       /* and its `answers` too */
    uint64_t refused_keys; /* handshakes with a key that is not listed */
    clients_t clients;
    dev_key_pair_t key;

    /* The rest is private. */
    const options_t *options;
    int64_t own_uid;
    log_ration_t log;
} gate_t;

/* Reads the key and the clients file. Close the gate even after a failure. */
dev_status_t gate_open(gate_t *gate, const options_t *options, dev_error_t *err);

/* Starts to answer for the router. Comes before any bind: libzmq admits anyone if nobody answers.
 */
dev_status_t gate_attach(gate_t *gate, dev_socket_t *router, dev_error_t *err);

/* Sets the router's options for its next bind. */
dev_status_t gate_prepare_bind(const gate_t *gate, dev_socket_t *router, bool ipc,
                               dev_error_t *err);

/* Comes just before the router's close, which would wait for it. */
void gate_close(gate_t *gate);

void gate_on_input(gate_t *gate);

/* Reads the clients file again. A failure changes nothing. */
dev_status_t gate_reload(gate_t *gate, dev_error_t *err);

/* Finds the user behind the sender's identity, and sets the sender's `user` and `uid`. Fails with
 * DEV_ERR_DENIED for a key that is no longer listed. */
dev_status_t gate_identify(const gate_t *gate, dev_sender_t *sender, user_t *out_user,
                           dev_error_t *err);

/* False for an identified sender who could be anybody: by TCP, to a daemon without keys. */
bool gate_tells_apart(const gate_t *gate, const dev_sender_t *sender);

#endif
