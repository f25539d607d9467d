#include "server/front/sessions/relay.h"

#include <malloc.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/transport/socket.h"
#include "server/log.h"

#define SPARE_DESCRIPTORS 64 /* that sessions leave for those who connect next */

#define GONE_PROBE_NS  (100 * DEV_MS)
#define QUIET_PROBE_NS (10 * DEV_S)
#define TRIM_NS        DEV_S

#define FIRST_PROBE_NS (10 * DEV_MS)
#define SILENCE_MS     45000 /* so the probe after it comes within a minute */

/* A channel usually breaks because its worker is dying, and SIGCHLD will then give the reason. */
#define ORPHAN_NS (2 * DEV_S)

/* How long a quiet relay is watched before sleeping on it: enough for a client's next step to come.
 * In a long transfer the cores have better things to do. */
#define SPIN_NS      (200 * DEV_US)
#define BULK_SPIN_NS (50 * DEV_US)

#define TURN_MESSAGES 4 /* each way, before the next session's turn */

/* What a session may hold each way even if its user is at the limit. With less, its client would
 * owe no acknowledgement, and nothing would wake it. */
#define OWN_BYTES DEV_ACK_BYTES

/* What the front holds for all of one user's sessions. */
typedef struct share {
    size_t held, sessions;
} share_t;

static void relay_set_timer(relays_t *relays, int64_t *timer, int64_t from_now_ns)
{
    *timer = relays->loop->now_ns + from_now_ns;
    loop_tick_by(relays->loop, *timer);
}

/* For a channel that has broken. */
static void relay_orphan(relays_t *relays, relay_t *relay)
{
    if (relay->orphan_end_ns != DEV_NEVER)
        return;
    loop_forget(relays->loop, dev_channel_bell(relay->channel));
    relay_set_timer(relays, &relay->orphan_end_ns, ORPHAN_NS);
}

/* Starts or ends the lease. During it the session's queued work waits, since the client is most
 * likely dead. */
static void relay_note_presence(relays_t *relays, relay_t *relay, bool present)
{
    if (present == (relay->lease_end_ns == DEV_NEVER))
        return;
    dev_channel_pause(relay->channel, !present);
    if (present)
        relay->lease_end_ns = DEV_NEVER;
    else
        relay_set_timer(relays, &relay->lease_end_ns, relays->lease_ns);
}

static void wake(relays_t *relays, relay_t *relay)
{
    if (!relay->awake)
        LIST_INSERT_HEAD(&relays->awake, relay, awake_link);
    relay->awake = true;
}

static void relay_put_to_sleep(relay_t *relay)
{
    if (relay->awake)
        LIST_REMOVE(relay, awake_link);
    relay->awake = false;
}

/* ---- Opening, finding, lending and ending ---- */

log_subject_t relay_subject(const relay_t *relay)
{
    return (log_subject_t){.device = relay->device->name.text,
                           .user = relay->admission.user.name,
                           .peer = relay->peer_text.text,
                           .session = relay->admission.id};
}

static void relay_destroy(relays_t *relays, relay_t *relay)
{
    log_about(relay_subject(relay), LOG_DEBUG, "closed a session");
    relay_put_to_sleep(relay);
    loop_forget(relays->loop, dev_channel_bell(relay->channel));
    dev_channel_destroy(&relay->channel);
    if (relay->control_fd >= 0) {
        loop_forget(relays->loop, relay->control_fd);
        close(relay->control_fd);
    }
    dev_stream_destroy(&relay->stream);
    relay->share->held -= relay->held;
    if (--relay->share->sessions == 0)
        free(relay->share);
    relay->device->sessions--;
    relays->slots[relay->admission.slot] = NULL;
    TAILQ_REMOVE(&relays->all, relay, link);
    relays->count--;
    relay_set_timer(relays, &relays->trim_heap_ns, TRIM_NS);
    free(relay);
}

static bool same_identity(const dev_sender_t *a, const dev_sender_t *b)
{
    return strcmp(a->identity.text, b->identity.text) == 0;
}

/* That of the user's other sessions, or a new one; NULL if the host is out of memory. */
static share_t *share_of(const relays_t *relays, const user_t *user)
{
    FOR_EACH_RELAY (relay, relays)
        if (strcmp(relay->admission.user.name, user->name) == 0)
            return relay->share;
    return calloc(1, sizeof(share_t));
}

/* Ends the session that the connection has, if any, and finds the first free slot. */
static dev_status_t clear_slot(relays_t *relays, const dev_sender_t *sender, size_t *out_slot,
                               dev_error_t *err)
{
    FOR_EACH_RELAY (relay, relays) {
        if (!dev_address_equal(&relay->peer.address, &sender->address))
            continue;
        if (!same_identity(&relay->peer, sender))
            return dev_fail(
                err, DEV_ERR_DENIED,
                "that routing id belongs to another user's session: choose a random one");
        relay_destroy(relays, relay);
    }
    size_t slot = 0;
    while (slot < MAX_SESSIONS && relays->slots[slot])
        slot++;
    if (slot == MAX_SESSIONS)
        return dev_fail(err, DEV_ERR_LIMIT, "the daemon has %d sessions, which is its limit",
                        MAX_SESSIONS);
    *out_slot = slot;
    return DEV_OK;
}

dev_status_t relays_open(relays_t *relays, const dev_sender_t *sender, const user_t *user,
                         supervisor_t *device, relay_t **out_relay, dev_error_t *err)
{
    size_t slot;
    DEV_TRY(clear_slot(relays, sender, &slot, err));
    if (!dev_descriptors_spare(SPARE_DESCRIPTORS))
        return dev_fail(err, DEV_ERR_LIMIT,
                        "with %zu sessions the daemon is near its limit of %ld open files: close "
                        "some, or raise its 'ulimit -Hn'",
                        relays->count, sysconf(_SC_OPEN_MAX));
    dev_channel_t *channel;
    dev_token_t token = {{(uint8_t)(slot >> 8), (uint8_t)slot}};
    DEV_TRY(dev_random_secret(token.bytes + 2, DEV_TOKEN_BYTES - 2, err));
    admission_t admission = {++relays->opened, slot, *user};
    DEV_TRY(supervisor_connect(device, &admission, &channel, err));
    relay_t *relay = malloc(sizeof *relay);
    share_t *share = relay ? share_of(relays, user) : NULL;
    dev_status_t status = share ? loop_watch(relays->loop, dev_channel_bell(channel),
                                             (watch_t){WATCH_RELAY, slot}, err)
                                : dev_out_of_memory(err);
    if (status != DEV_OK) {
        if (share && !share->sessions)
            free(share);
        free(relay);
        dev_channel_destroy(&channel);
        return status;
    }
    *relay = (relay_t){
        .admission = admission,
        .start_ns = relays->loop->now_ns,
        .device = device,
        .peer = *sender,
        .token = token,
        .channel = channel,
        .control_fd = -1,
        .share = share,
        .lease_end_ns = DEV_NEVER,
        .orphan_end_ns = DEV_NEVER,
        .trim_ns = DEV_NEVER,
        .probe_interval_ns = QUIET_PROBE_NS,
    };
    dev_stream_init(&relay->stream, &token);
    share->sessions++;
    if (!sender->by_ipc)
        dev_channel_end_lending(channel);
    relay_set_timer(relays, &relay->probe_ns, QUIET_PROBE_NS);
    *out_relay = relays->slots[slot] = relay;
    TAILQ_INSERT_TAIL(&relays->all, relay, link);
    relays->count++;
    device->sessions++;
    return DEV_OK;
}

void relay_end(relays_t *relays, relay_t *relay, const dev_error_t *why)
{
    if (relay->control_fd >= 0)
        dev_shm_send_reason(relay->control_fd, why);
    else
        dev_error_send(relays->router, &relay->peer.address,
                       &(dev_envelope_t){.token = relay->token}, why);
    relay_destroy(relays, relay);
}

void relays_end(relays_t *relays, const supervisor_t *device, const dev_error_t *why)
{
    FOR_EACH_RELAY (relay, relays)
        if (!device || relay->device == device)
            relay_end(relays, relay, why);
}

const char *relay_state(const relay_t *relay)
{
    if (relay->control_fd >= 0)
        return "shared memory";
    return relay->lease_end_ns == DEV_NEVER ? "connected" : "disconnected";
}

/* A token is its slot in two bytes, then random ones. */
static relay_t *in_slot_of(const relays_t *relays, const dev_token_t *token)
{
    size_t slot = (size_t)token->bytes[0] << 8 | token->bytes[1];
    return slot < MAX_SESSIONS ? relays->slots[slot] : NULL;
}

static bool is_claimed(const relay_t *relay, const dev_token_t *half, uid_t uid)
{
    dev_token_t whole = relay->token;
    memcpy(whole.bytes, half->bytes, DEV_HALF_TOKEN);
    return dev_token_equal(&whole, &relay->token) && relay->peer.uid == uid;
}

bool relays_lend(relays_t *relays, const dev_claim_t *claim, uid_t uid, int control_fd)
{
    dev_token_t half = {{0}};
    memcpy(half.bytes, claim->first_half, DEV_HALF_TOKEN);
    relay_t *relay = in_slot_of(relays, &half);
    int fds[DEV_CHANNEL_FDS];
    if (!relay || !is_claimed(relay, &half, uid) || !dev_channel_lendable(relay->channel, fds))
        return false;
    relay->control_fd = control_fd;
    relay_note_presence(relays, relay, true);
    relay->probe_ns = relay->trim_ns = DEV_NEVER;
    relay_put_to_sleep(relay);

    watch_t owner = {WATCH_RELAY, relay->admission.slot};
    dev_error_t ignored;
    loop_forget(relays->loop, fds[DEV_CHANNEL_BELL]);
    if ((relay->orphan_end_ns != DEV_NEVER ||
         loop_watch_end(relays->loop, fds[DEV_CHANNEL_BELL], owner, &ignored) == DEV_OK) &&
        loop_watch(relays->loop, control_fd, owner, &ignored) == DEV_OK &&
        dev_shm_grant(control_fd, &relay->token, fds))
        dev_channel_end_lending(relay->channel);
    else
        relay_destroy(relays, relay); /* the client then says HELLO again */
    return true;
}

/* ---- Moving bytes between the stream and the channel ---- */

static void relay_transmit(relays_t *relays, relay_t *relay)
{
    if (!dev_stream_has_due(&relay->stream))
        return;
    dev_send_result_t result =
        dev_stream_transmit(&relay->stream, relays->router, &relay->peer.address);
    relay_note_presence(relays, relay, result != DEV_SEND_GONE);
    /* The next probe is also the retry. */
    if (result != DEV_SENT && relay->probe_ns > relays->loop->now_ns + GONE_PROBE_NS)
        relay_set_timer(relays, &relay->probe_ns, GONE_PROBE_NS);
}

static bool user_at_limit(relay_t *relay)
{
    size_t held = relay->stream.unacked_cost + relay->stream.inbox_cost;
    relay->share->held += held - relay->held;
    relay->held = held;
    uint64_t limit = relay->admission.user.limits.user_queued;
    return limit && relay->share->held >= limit;
}

/* What is declined comes again with all that followed it, so a full inbox is first emptied. */
static void update_fullness(relay_t *relay)
{
    size_t waiting = relay->stream.inbox_cost;
    bool at_limit = user_at_limit(relay);
    relay->full = relay->full ? waiting > 0 : at_limit && waiting >= OWN_BYTES;
    dev_stream_set_full(&relay->stream, relay->full);
}

/* Takes over a DATA, ACK or RESUME message. */
static dev_status_t relay_receive(relays_t *relays, relay_t *relay, dev_message_t *message,
                                  dev_error_t *err)
{
    wake(relays, relay);
    dev_status_t status = dev_stream_receive(&relay->stream, message, err);
    update_fullness(relay);
    return status;
}

static bool move_to_worker(relay_t *relay)
{
    dev_message_t *message = dev_stream_peek(&relay->stream);
    dev_record_t record;
    if (!message || !dev_channel_reserve(relay->channel, zmq_msg_size(&message->body),
                                         zmq_msg_size(&message->bulk), &record))
        return false;
    memcpy(record.body, zmq_msg_data(&message->body), record.body_size);
    memcpy(record.bulk, zmq_msg_data(&message->bulk), record.bulk_size);
    dev_channel_commit(relay->channel);
    relay->in_bulk = record.bulk_size == DEV_MAX_BULK;
    dev_stream_consume(&relay->stream);
    return true;
}

static bool move_to_client(relay_t *relay)
{
    dev_record_t record;
    if (relay->stream.unacked_cost >= OWN_BYTES && user_at_limit(relay))
        return false;
    if (!dev_stream_has_credit(&relay->stream) || !dev_channel_peek(relay->channel, &record))
        return false;
    dev_message_t *message =
        dev_message_create(record.body, record.body_size, record.bulk, record.bulk_size);
    if (!message)
        return false;
    dev_channel_release(relay->channel);
    relay->in_bulk = record.bulk_size == DEV_MAX_BULK;
    dev_stream_push(&relay->stream, message);
    return true;
}

/* Returns whether the relay stays awake. */
static bool give_turn(relays_t *relays, relay_t *relay)
{
    int64_t now = relays->loop->now_ns;
    bool moved = true;
    for (int i = 0; moved && i < TURN_MESSAGES; i++) {
        moved = move_to_worker(relay);
        moved |= move_to_client(relay);
        update_fullness(relay);
        relay_transmit(relays, relay);
        relay->progress_ns = moved ? now : relay->progress_ns;
    }
    bool spin = now - relay->progress_ns < (relay->in_bulk ? BULK_SPIN_NS : SPIN_NS) &&
                !dev_spinner_resting(&relays->loop->spinner, now);
    if (!dev_channel_broken(relay->channel))
        return moved || spin || !dev_channel_arm(relay->channel);
    relay_orphan(relays, relay);
    return false;
}

bool relays_run(relays_t *relays)
{
    for (relay_t *relay = LIST_FIRST(&relays->awake), *next; relay; relay = next) {
        next = LIST_NEXT(relay, awake_link);
        if (give_turn(relays, relay))
            continue;
        relay_put_to_sleep(relay);
        relay_set_timer(relays, &relay->trim_ns, TRIM_NS);
        relay_set_timer(relays, &relays->trim_heap_ns, TRIM_NS);
    }
    return !LIST_EMPTY(&relays->awake);
}

/* The client says nothing after its claim, so any input on its control socket is its end. An event
 * may be an earlier session's, and is checked. */
static void check_lent(relays_t *relays, relay_t *relay)
{
    struct pollfd fds[] = {{relay->control_fd, POLLIN, 0},
                           {dev_channel_bell(relay->channel), POLLRDHUP, 0}};
    poll(fds, DEV_COUNT(fds), 0);
    if (fds[0].revents)
        relay_destroy(relays, relay);
    else if (fds[1].revents)
        relay_orphan(relays, relay);
}

void relays_on_bell(relays_t *relays, size_t index)
{
    relay_t *relay = relays->slots[index];
    if (relay && relay->control_fd >= 0) {
        check_lent(relays, relay);
    } else if (relay) {
        dev_channel_answer_bell(relay->channel);
        wake(relays, relay);
    }
}

dev_status_t relays_deliver(relays_t *relays, const dev_sender_t *sender, dev_message_t *message,
                            dev_error_t *err)
{
    dev_envelope_t envelope = message->envelope;
    relay_t *relay = in_slot_of(relays, &envelope.token);
    bool known = relay && dev_token_equal(&relay->token, &envelope.token) &&
                 dev_address_equal(&relay->peer.address, &sender->address) &&
                 same_identity(&relay->peer, sender);
    bool relayed = known && relay->control_fd < 0;
    if (relayed && envelope.kind != DEV_MSG_BYE && envelope.kind != DEV_MSG_CANCEL) {
        relay->peer.descriptor = sender->descriptor;
        relay_note_presence(relays, relay, true);
        dev_channel_end_lending(relay->channel);
        return relay_receive(relays, relay, message, err);
    }
    dev_message_destroy(&message);
    if (envelope.kind == DEV_MSG_BYE) {
        if (known)
            relay_destroy(relays, relay);
        return DEV_OK;
    }
    if (relayed) {
        dev_channel_cancel(relay->channel, envelope.sequence);
        return DEV_OK;
    }
    if (known)
        return dev_fail(err, DEV_ERR_PROTOCOL,
                        "the session has claimed its channel, and takes commands only there");
    return dev_fail(err, DEV_ERR_SESSION_LOST,
                    "session lost: the daemon does not know it, so it has restarted, or the "
                    "connection was gone for longer than the lease of %g s; open a new one",
                    (double)relays->lease_ns / 1e9);
}

/* ---- Probes, leases and trimming ---- */

/* Descriptors are reused, and the ROUTER may not yet know, so this only starts a run of probes. */
void relays_on_disconnection(relays_t *relays, int descriptor)
{
    FOR_EACH_RELAY (relay, relays)
        if (relay->control_fd < 0 && relay->peer.descriptor == descriptor)
            relay_set_timer(relays, &relay->probe_ns, relay->probe_interval_ns = FIRST_PROBE_NS);
}

static void probe(relays_t *relays, relay_t *relay)
{
    relay->probe_interval_ns = DEV_MIN(2 * relay->probe_interval_ns, QUIET_PROBE_NS);
    relay_set_timer(relays, &relay->probe_ns, relay->probe_interval_ns);
    if (dev_connection_end_if_silent(relay->peer.descriptor, SILENCE_MS))
        log_about(relay_subject(relay), LOG_INFO,
                  "the host of a client of %s has stopped answering", relay->device->name.text);
    dev_stream_acknowledge(&relay->stream);
    relay_transmit(relays, relay);
}

static void tick(relays_t *relays, relay_t *relay)
{
    int64_t now = relays->loop->now_ns;
    if (now >= relay->probe_ns || now >= relay->lease_end_ns)
        probe(relays, relay);
    if (now >= relay->lease_end_ns) {
        log_about(relay_subject(relay), LOG_INFO,
                  "a client of %s left without closing its session, which is now freed",
                  relay->device->name.text);
        relay_destroy(relays, relay);
        return;
    }
    if (now >= relay->orphan_end_ns) {
        dev_error_t why;
        dev_error_set(&why, DEV_ERR_SESSION_LOST,
                      "session lost: the worker of %s dropped it; the daemon's log may say why",
                      relay->device->name.text);
        relay_end(relays, relay, &why);
        return;
    }
    if (now >= relay->trim_ns)
        relay->trim_ns =
            relay->awake || dev_channel_trim(relay->channel) ? DEV_NEVER : now + TRIM_NS;
    loop_tick_by(relays->loop, DEV_MIN(relay->probe_ns, relay->lease_end_ns));
    loop_tick_by(relays->loop, DEV_MIN(relay->trim_ns, relay->orphan_end_ns));
}

void relays_on_tick(relays_t *relays)
{
    FOR_EACH_RELAY (relay, relays)
        tick(relays, relay);
    /* The heap keeps the chunks of a burst of transfers, until all is quiet. */
    if (relays->loop->now_ns >= relays->trim_heap_ns) {
        malloc_trim(0);
        relays->trim_heap_ns = DEV_NEVER;
    }
    loop_tick_by(relays->loop, relays->trim_heap_ns);
}
