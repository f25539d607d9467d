/* A relay is a session in the front: it joins the numbered streams of one connection to one
 * channel.
 *
 * A session lives as long as its connection, however idle. A ROUTER is never told that a peer has
 * left, but it does refuse to send to one, so each relay probes its peer: rarely, and at once after
 * a disconnection that may have been its own. The lease starts at the first refusal.
 *
 * A client on this host may borrow the channel instead. Its relay then moves nothing, and lives as
 * long as the client's control socket.
 *
 * Once a user's relays hold `user_queued` bytes, each that has a mebibyte of its own leaves replies
 * in the channel, and declines commands, which it asks for again later. */
#ifndef DEV_SERVER_FRONT_SESSIONS_RELAY_H
#define DEV_SERVER_FRONT_SESSIONS_RELAY_H

#include "proto/transport/shm_handshake.h"
#include "proto/transport/stream.h"
#include "server/front/devices/supervisor.h"
#include "server/log.h"

typedef struct relay {
    admission_t admission; /* whoever changes its user's role or limits also tells the worker */
    dev_text_t peer_text, program; /* printable, for lists and logs */
    int64_t start_ns;
    supervisor_t *device;
    dev_sender_t peer; /* of its HELLO */
    size_t held;       /* bytes that the front holds for it, both ways, as counted in `share` */
    dev_token_t token;
    TAILQ_ENTRY(relay) link;

    /* The rest is private. */
    dev_stream_t stream;
    dev_channel_t *channel;
    int control_fd; /* -1 unless the channel is lent to the client, and the stream unused */

    struct share *share;
    bool full;

    bool awake, in_bulk;
    LIST_ENTRY(relay) awake_link;
    int64_t progress_ns;

    /* Each is DEV_NEVER while it does not apply. */
    int64_t lease_end_ns, orphan_end_ns, trim_ns, probe_ns;
    int64_t probe_interval_ns;
} relay_t;

/* The owner sets the first three fields, initialises `all`, and zeroes the rest. */
typedef struct {
    loop_t *loop;
    void *router;
    int64_t lease_ns;

    TAILQ_HEAD(, relay) all; /* in the order of their ids */
    size_t count;

    /* The rest is private. */
    relay_t *slots[MAX_SESSIONS];
    uint64_t opened;
    LIST_HEAD(, relay) awake;
    int64_t trim_heap_ns;
} relays_t;

/* The body may end that relay, and no other. */
#define FOR_EACH_RELAY(each, relays)                                                               \
    for (relay_t * (each) = TAILQ_FIRST(&(relays)->all), *next_;                                   \
         (each) && (next_ = TAILQ_NEXT(each, link), true); (each) = next_)

/* Opens a session for a connection, in place of any that it had. */
dev_status_t relays_open(relays_t *relays, const dev_sender_t *sender, const user_t *user,
                         supervisor_t *device, relay_t **out_relay, dev_error_t *err);

/* Takes over a DATA, ACK, RESUME, BYE or CANCEL message. An error is for its sender. */
dev_status_t relays_deliver(relays_t *relays, const dev_sender_t *sender, dev_message_t *message,
                            dev_error_t *err);

/* Lends a session's channel, if that Unix user opened it and has not used it yet. Returns whether
 * it has taken `control_fd` over. */
bool relays_lend(relays_t *relays, const dev_claim_t *claim, uid_t uid, int control_fd);

/* Ends the sessions of one device, or of all if it is NULL, and tells their clients why. */
void relays_end(relays_t *relays, const supervisor_t *device, const dev_error_t *why);

/* Tells the client why, and destroys the relay. */
void relay_end(relays_t *relays, relay_t *relay, const dev_error_t *why);

/* As in dev_session_info_t. */
const char *relay_state(const relay_t *relay);

log_subject_t relay_subject(const relay_t *relay);

/* Moves what can be moved. Returns whether to call again before sleeping. */
bool relays_run(relays_t *relays);

void relays_on_bell(relays_t *relays, size_t index);
void relays_on_disconnection(relays_t *relays, int descriptor);
void relays_on_tick(relays_t *relays);

#endif
