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

typedef struct relay relay_t;

/* Zeroed but for the first three fields, it is empty. The others are private. */
typedef struct {
    loop_t *loop;
    void *router;
    int64_t lease_ns;

    relay_t *slots[MAX_SESSIONS];
    size_t count;
    uint64_t opened;
    LIST_HEAD(, relay) awake;
    int64_t trim_heap_ns;
} relays_t;

/* Opens a session for a connection, in place of any that it had. */
dev_status_t relays_open(relays_t *relays, const dev_sender_t *sender, const user_t *user,
                         supervisor_t *device, dev_token_t *out_token, dev_error_t *err);

/* Takes over a DATA, ACK, RESUME, BYE or CANCEL message. An error is for its sender. */
dev_status_t relays_deliver(relays_t *relays, const dev_sender_t *sender, dev_message_t *message,
                            dev_error_t *err);

/* Lends a session's channel, if that Unix user opened it and has not used it yet. Returns whether
 * it has taken `control_fd` over. */
bool relays_lend(relays_t *relays, const dev_claim_t *claim, uid_t uid, int control_fd);

/* Ends the sessions of one device, or of all if it is NULL, and tells their clients why. */
void relays_end(relays_t *relays, const supervisor_t *device, const dev_error_t *why);

/* Says, for lists and logs, where the session with that token comes from. Both are made printable.
 */
void relays_label(relays_t *relays, const dev_token_t *token, const char *peer,
                  const char *program);

/* The pointers are valid until the session ends. */
typedef struct {
    const admission_t *admission;
    const dev_sender_t *sender; /* of its HELLO */
    supervisor_t *device;
    const char *peer, *program;
    const char *state; /* as in dev_session_info_t */
    int64_t start_ns;
    size_t queued_bytes; /* that the front holds for it, both ways */
} relay_info_t;

/* Describes the session in a slot below MAX_SESSIONS. False if the slot is free. */
bool relays_describe(const relays_t *relays, size_t slot, relay_info_t *out_info);

/* Each takes a slot that is in use. The first tells the client why. The second changes the role and
 * the limits, and leaves it to the caller to tell the worker. */
void relays_end_one(relays_t *relays, size_t slot, const dev_error_t *why);
void relays_update_user(relays_t *relays, size_t slot, const user_t *user);

/* Moves what can be moved. Returns whether to call again before sleeping. */
bool relays_run(relays_t *relays);

void relays_on_bell(relays_t *relays, size_t index);
void relays_on_disconnection(relays_t *relays, int descriptor);
void relays_on_tick(relays_t *relays);

size_t relays_count(const relays_t *relays);

#endif
