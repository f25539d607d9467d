/* What the relays' three files share: relay.c opens and ends them, relay_flow.c moves their bytes,
 * and relay_timers.c finds those whose client or worker has gone. */
#ifndef DEV_SERVER_FRONT_SESSIONS_RELAY_PRIVATE_H
#define DEV_SERVER_FRONT_SESSIONS_RELAY_PRIVATE_H

#include "proto/base/clock.h"
#include "server/front/sessions/relay.h"
#include "server/log.h"

#define GONE_PROBE_NS  (100 * DEV_MS)
#define QUIET_PROBE_NS (10 * DEV_S)
#define TRIM_NS        DEV_S

/* What the front holds for all of one user's sessions. */
typedef struct {
    size_t held, sessions;
} share_t;

struct relay {
    admission_t admission;
    dev_text_t peer_text, program;
    int64_t start_ns;
    supervisor_t *device;
    dev_sender_t peer;
    dev_token_t token;
    dev_stream_t stream;
    dev_channel_t *channel;
    int lifeline; /* -1 unless the channel is lent to the client, and the stream unused */

    share_t *share;
    size_t held; /* as counted there */
    bool full;

    bool awake, in_bulk;
    LIST_ENTRY(relay) awake_link;
    int64_t progress_ns;

    /* Each is DEV_NEVER while it does not apply. */
    int64_t lease_end_ns, orphan_end_ns, trim_ns, probe_ns;
    int64_t probe_interval_ns;
};

static inline void relay_set_timer(relays_t *relays, int64_t *timer, int64_t from_now_ns)
{
    *timer = relays->loop->now_ns + from_now_ns;
    loop_tick_by(relays->loop, *timer);
}

log_subject_t relay_subject(const relay_t *relay);

/* The second first tells the client why. */
void relay_destroy(relays_t *relays, relay_t *relay);
void relay_end(relays_t *relays, relay_t *relay, const dev_error_t *why);

/* Takes over a DATA, ACK or RESUME message. */
dev_status_t relay_receive(relays_t *relays, relay_t *relay, dev_message_t *message,
                           dev_error_t *err);
void relay_transmit(relays_t *relays, relay_t *relay);
void relay_put_to_sleep(relay_t *relay);

/* Starts or ends the lease. During it the session's queued work waits, since the client is most
 * likely dead. */
void relay_note_presence(relays_t *relays, relay_t *relay, bool present);

/* For a channel that has broken. */
void relay_orphan(relays_t *relays, relay_t *relay);

#endif
