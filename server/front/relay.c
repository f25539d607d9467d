#include "server/front/relay.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/clock.h"
#include "proto/socket.h"
#include "server/log.h"

#define SPIN_NS        (50 * DEV_US) /* how long a quiet channel is watched before sleeping on it */
#define TURN_MESSAGES  4             /* each way, before the next session's turn */
#define FIRST_PROBE_NS (10 * DEV_MS)
#define GONE_PROBE_NS  (100 * DEV_MS)
#define QUIET_PROBE_NS (10 * DEV_S)
#define SILENCE_MS     45000 /* so the probe after it comes within a minute */
#define TRIM_NS        DEV_S

#define SPARE_DESCRIPTORS 64 /* that sessions leave for those who connect next */

/* A channel usually breaks because its worker is dying, and SIGCHLD will then give the reason. */
#define ORPHAN_NS (2 * DEV_S)

struct relay {
    admission_t admission;
    dev_text_t peer_text, program;
    int64_t start_ns;
    supervisor_t *device;
    dev_sender_t peer;
    dev_token_t token;
    dev_stream_t stream;
    dev_channel_t *channel;

    bool awake;
    LIST_ENTRY(relay) awake_link;
    int64_t progress_ns;

    /* Each is DEV_NEVER while it does not apply. */
    int64_t lease_end_ns, orphan_end_ns, trim_ns, probe_ns;
    int64_t probe_interval_ns;
};

size_t relays_count(const relays_t *relays)
{
    return relays->count;
}

static void set_timer(relays_t *relays, int64_t *timer, int64_t from_now_ns)
{
    *timer = relays->loop->now_ns + from_now_ns;
    loop_tick_by(relays->loop, *timer);
}

static void wake(relays_t *relays, relay_t *relay)
{
    if (!relay->awake)
        LIST_INSERT_HEAD(&relays->awake, relay, awake_link);
    relay->awake = true;
}

static void put_to_sleep(relay_t *relay)
{
    if (relay->awake)
        LIST_REMOVE(relay, awake_link);
    relay->awake = false;
}

static void destroy(relays_t *relays, relay_t *relay)
{
    put_to_sleep(relay);
    loop_forget(relays->loop, dev_channel_bell(relay->channel));
    dev_channel_destroy(&relay->channel);
    dev_stream_destroy(&relay->stream);
    relay->device->sessions--;
    relays->slots[relay->admission.slot] = NULL;
    relays->count--;
    set_timer(relays, &relays->trim_heap_ns, TRIM_NS);
    free(relay);
}

static bool same_address(const dev_address_t *a, const dev_address_t *b)
{
    return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

static bool same_identity(const dev_sender_t *a, const dev_sender_t *b)
{
    return strcmp(a->identity, b->identity) == 0;
}

/* A token is its slot in two bytes, then random ones. */
static size_t slot_of(const dev_token_t *token)
{
    return (size_t)token->bytes[0] << 8 | token->bytes[1];
}

static dev_status_t make_token(size_t slot, dev_token_t *out_token, dev_error_t *err)
{
    *out_token = (dev_token_t){{(uint8_t)(slot >> 8), (uint8_t)slot}};
    return dev_random_secret(out_token->bytes + 2, DEV_TOKEN_BYTES - 2, err);
}

dev_status_t relays_open(relays_t *relays, const dev_sender_t *sender, const user_t *user,
                         supervisor_t *device, dev_token_t *out_token, dev_error_t *err)
{
    size_t slot = MAX_SESSIONS;
    for (size_t i = MAX_SESSIONS; i-- > 0;) {
        if (relays->slots[i] && same_address(&relays->slots[i]->peer.address, &sender->address)) {
            if (!same_identity(&relays->slots[i]->peer, sender))
                return dev_fail(
                    err, DEV_ERR_DENIED,
                    "that routing id belongs to another user's session: choose a random one");
            destroy(relays, relays->slots[i]);
        }
        slot = relays->slots[i] ? slot : i;
    }
    if (slot == MAX_SESSIONS)
        return dev_fail(err, DEV_ERR_LIMIT, "the daemon has %d sessions, which is its limit",
                        MAX_SESSIONS);
    if (!dev_descriptors_spare(SPARE_DESCRIPTORS))
        return dev_fail(err, DEV_ERR_LIMIT,
                        "with %zu sessions the daemon is near its limit of %ld open files: close "
                        "some, or raise its 'ulimit -Hn'",
                        relays->count, sysconf(_SC_OPEN_MAX));
    dev_channel_t *channel;
    DEV_TRY(make_token(slot, out_token, err));
    admission_t admission = {++relays->opened, slot, *user};
    DEV_TRY(supervisor_connect(device, &admission, &channel, err));
    relay_t *relay = malloc(sizeof *relay);
    dev_status_t status = relay ? loop_watch(relays->loop, dev_channel_bell(channel),
                                             (watch_t){WATCH_RELAY, slot}, err)
                                : dev_out_of_memory(err);
    if (status != DEV_OK) {
        free(relay);
        dev_channel_destroy(&channel);
        return status;
    }
    *relay = (relay_t){
        .admission = admission,
        .start_ns = relays->loop->now_ns,
        .device = device,
        .peer = *sender,
        .token = *out_token,
        .channel = channel,
        .lease_end_ns = DEV_NEVER,
        .orphan_end_ns = DEV_NEVER,
        .trim_ns = DEV_NEVER,
        .probe_interval_ns = QUIET_PROBE_NS,
    };
    dev_stream_init(&relay->stream, out_token);
    dev_channel_end_lending(channel);
    if (relays->draining)
        dev_channel_stop_sending(channel);
    set_timer(relays, &relay->probe_ns, QUIET_PROBE_NS);
    relays->slots[slot] = relay;
    relays->count++;
    device->sessions++;
    return DEV_OK;
}

static void end_with(relays_t *relays, relay_t *relay, const dev_error_t *why)
{
    dev_error_send(relays->router, &relay->peer.address, &(dev_envelope_t){.token = relay->token},
                   why);
    destroy(relays, relay);
}

void relays_end(relays_t *relays, const supervisor_t *device, const dev_error_t *why)
{
    for (size_t i = 0; i < MAX_SESSIONS; i++)
        if (relays->slots[i] && (!device || relays->slots[i]->device == device))
            end_with(relays, relays->slots[i], why);
}

void relays_end_one(relays_t *relays, size_t slot, const dev_error_t *why)
{
    end_with(relays, relays->slots[slot], why);
}

void relays_label(relays_t *relays, const dev_token_t *token, const char *peer, const char *program)
{
    relay_t *relay = relays->slots[slot_of(token)];
    relay->peer_text = dev_text_printable(peer, strlen(peer));
    relay->program = dev_text_printable(program, strlen(program));
}

void relays_update_user(relays_t *relays, size_t slot, const user_t *user)
{
    relays->slots[slot]->admission.user = *user;
}

bool relays_describe(const relays_t *relays, size_t slot, relay_info_t *out_info)
{
    const relay_t *relay = relays->slots[slot];
    if (!relay)
        return false;
    *out_info = (relay_info_t){
        .admission = &relay->admission,
        .sender = &relay->peer,
        .device = relay->device,
        .peer = relay->peer_text.text,
        .program = relay->program.text,
        .state = relay->lease_end_ns == DEV_NEVER ? "connected" : "disconnected",
        .start_ns = relay->start_ns,
        .queued_bytes = dev_stream_held(&relay->stream),
    };
    return true;
}

dev_status_t relays_deliver(relays_t *relays, const dev_sender_t *sender, dev_message_t *message,
                            dev_error_t *err)
{
    size_t slot = slot_of(&message->envelope.token);
    relay_t *relay = slot < MAX_SESSIONS ? relays->slots[slot] : NULL;
    bool known = relay && dev_token_equal(&relay->token, &message->envelope.token) &&
                 same_address(&relay->peer.address, &sender->address) &&
                 same_identity(&relay->peer, sender);
    bool bye = message->envelope.kind == DEV_MSG_BYE;
    if (known && !bye) {
        relay->peer.descriptor = sender->descriptor;
        relay->lease_end_ns = DEV_NEVER;
        wake(relays, relay);
        return dev_stream_receive(&relay->stream, message, err);
    }
    dev_message_destroy(&message);
    if (known)
        destroy(relays, relay);
    if (bye)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SESSION_LOST,
                    "session lost: the daemon does not know it, so it has restarted, or the "
                    "connection was gone for longer than the lease of %g s; open a new one",
                    (double)relays->lease_ns / 1e9);
}

void relays_drain(relays_t *relays)
{
    relays->draining = true;
    for (size_t i = 0; i < MAX_SESSIONS; i++)
        if (relays->slots[i])
            dev_channel_stop_sending(relays->slots[i]->channel);
}

bool relays_drained(const relays_t *relays)
{
    for (size_t i = 0; i < MAX_SESSIONS; i++) {
        const relay_t *relay = relays->slots[i];
        if (!relay || relay->lease_end_ns != DEV_NEVER || relay->orphan_end_ns != DEV_NEVER)
            continue;
        if (dev_channel_has_outgoing(relay->channel) || dev_channel_has_incoming(relay->channel) ||
            dev_stream_has_due(&relay->stream))
            return false;
    }
    return true;
}

/* ---- Moving bytes ---- */

static void transmit(relays_t *relays, relay_t *relay)
{
    if (!dev_stream_has_due(&relay->stream))
        return;
    dev_send_result_t result =
        dev_stream_transmit(&relay->stream, relays->router, &relay->peer.address);
    if (result != DEV_SEND_GONE)
        relay->lease_end_ns = DEV_NEVER;
    else if (relay->lease_end_ns == DEV_NEVER)
        set_timer(relays, &relay->lease_end_ns, relays->lease_ns);
    /* The next probe is also the retry. */
    if (result != DEV_SENT && relay->probe_ns > relays->loop->now_ns + GONE_PROBE_NS)
        set_timer(relays, &relay->probe_ns, GONE_PROBE_NS);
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
    dev_stream_consume(&relay->stream);
    return true;
}

static bool move_to_client(relay_t *relay)
{
    dev_record_t record;
    if (!dev_stream_has_credit(&relay->stream) || !dev_channel_peek(relay->channel, &record))
        return false;
    dev_message_t *message =
        dev_message_create(record.body, record.body_size, record.bulk, record.bulk_size);
    if (!message)
        return false;
    dev_channel_release(relay->channel);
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
        transmit(relays, relay);
        relay->progress_ns = moved ? now : relay->progress_ns;
    }
    if (!dev_channel_broken(relay->channel))
        return now - relay->progress_ns < SPIN_NS || !dev_channel_arm(relay->channel);
    if (relay->orphan_end_ns == DEV_NEVER) {
        loop_forget(relays->loop, dev_channel_bell(relay->channel));
        set_timer(relays, &relay->orphan_end_ns, ORPHAN_NS);
    }
    return false;
}

bool relays_run(relays_t *relays)
{
    for (relay_t *relay = LIST_FIRST(&relays->awake), *next; relay; relay = next) {
        next = LIST_NEXT(relay, awake_link);
        if (give_turn(relays, relay))
            continue;
        put_to_sleep(relay);
        set_timer(relays, &relay->trim_ns, TRIM_NS);
        set_timer(relays, &relays->trim_heap_ns, TRIM_NS);
    }
    return !LIST_EMPTY(&relays->awake);
}

void relays_on_bell(relays_t *relays, size_t index)
{
    relay_t *relay = relays->slots[index];
    if (!relay)
        return;
    dev_channel_answer_bell(relay->channel);
    wake(relays, relay);
}

/* ---- Timers ---- */

/* Descriptors are reused, and the ROUTER may not yet know, so this only starts a run of probes. */
void relays_on_disconnection(relays_t *relays, int descriptor)
{
    for (size_t i = 0; i < MAX_SESSIONS; i++) {
        relay_t *relay = relays->slots[i];
        if (relay && relay->peer.descriptor == descriptor)
            set_timer(relays, &relay->probe_ns, relay->probe_interval_ns = FIRST_PROBE_NS);
    }
}

static void probe(relays_t *relays, relay_t *relay)
{
    relay->probe_interval_ns = DEV_MIN(2 * relay->probe_interval_ns, QUIET_PROBE_NS);
    set_timer(relays, &relay->probe_ns, relay->probe_interval_ns);
    if (dev_connection_end_if_silent(relay->peer.descriptor, SILENCE_MS))
        log_line(LOG_INFO, "the host of a client of %s has stopped answering",
                 relay->device->name.text);
    dev_stream_acknowledge(&relay->stream);
    transmit(relays, relay);
}

static void tick(relays_t *relays, relay_t *relay)
{
    int64_t now = relays->loop->now_ns;
    if (now >= relay->probe_ns || now >= relay->lease_end_ns)
        probe(relays, relay);
    if (now >= relay->lease_end_ns) {
        log_line(LOG_INFO, "a client of %s left without closing its session, which is now freed",
                 relay->device->name.text);
        destroy(relays, relay);
        return;
    }
    if (now >= relay->orphan_end_ns) {
        dev_error_t why;
        dev_error_set(&why, DEV_ERR_SESSION_LOST,
                      "session lost: the worker of %s dropped it; the daemon's log may say why",
                      relay->device->name.text);
        end_with(relays, relay, &why);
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
    for (size_t i = 0; i < MAX_SESSIONS; i++)
        if (relays->slots[i])
            tick(relays, relays->slots[i]);
    /* The heap keeps the chunks of a burst of transfers, until all is quiet. */
    if (relays->loop->now_ns >= relays->trim_heap_ns) {
        malloc_trim(0);
        relays->trim_heap_ns = DEV_NEVER;
    }
    loop_tick_by(relays->loop, relays->trim_heap_ns);
}
