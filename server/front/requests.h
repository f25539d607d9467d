/* Takes each message that reaches the ROUTER: answers a request at once, and passes a session's to
 * its relay. Whatever is wrong with a message goes back to its sender, and harms nobody else. */
#ifndef DEV_SERVER_FRONT_REQUESTS_H
#define DEV_SERVER_FRONT_REQUESTS_H

#include "server/front/admission/connections.h"
#include "server/front/admission/gate.h"
#include "server/front/sessions/relay.h"

typedef struct {
    void *router;
    gate_t *gate;
    connections_t *connections;
    relays_t *relays;
    probes_t *probes;
    store_t *store;
    supervisor_t *devices;
    size_t device_count;
    const options_t *options;
    bool draining; /* no more sessions open */
    uint64_t refused_sessions;

    struct held_message *held, *last_held; /* from senders whose logins are being looked up */
    size_t held_bytes;
    size_t waiting_for_store;
    dev_reader_t reader;
    char answer[DEV_MAX_BODY];
} requests_t;

typedef struct {
    const dev_sender_t *sender;
    user_t user;
    msgpack_object body;     /* a map, perhaps empty; it ends with the handler */
    dev_envelope_t envelope; /* of the answer */
    dev_writer_t answer;     /* may stay empty */
    bool answer_later;       /* set by a handler that sends the answer itself */
} request_t;

/* One for each kind of request, listed in requests.c. An error goes to the sender. */
typedef dev_status_t request_handler_t(requests_t *requests, request_t *request, dev_error_t *err);

/* In modules.c. The last sends the answers that the store has finished, for input on store_fd(). */
request_handler_t modules_answer_list, modules_answer_drop;
void modules_send_answers(requests_t *requests);

/* In devices/. A diagnosis leaves from a later diagnosis_answer(), within the request's `wait_ms`
 * unless that is 0. Call that for SIGCHLD and for a tick, after the probes have had it: it answers
 * everyone if they have ended, and otherwise those who can wait no longer. */
request_handler_t kernel_list_answer, diagnosis_ask;
void diagnosis_answer(requests_t *requests);

/* The first device whose name or kind that is. "" is any. */
dev_status_t requests_find_device(const requests_t *requests, const char *name,
                                  supervisor_t **out_device, dev_error_t *err);

/* Takes one message, if one is waiting, and returns whether it did. */
bool requests_take(requests_t *requests);

/* After gate_on_logins(): takes the messages that waited for those, in order. */
void requests_take_held(requests_t *requests);

void requests_close(requests_t *requests);

#endif
