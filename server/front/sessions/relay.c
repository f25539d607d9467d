/* Opening, finding, lending and ending relays. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/transport/socket.h"
#include "server/front/sessions/address.h"
#include "server/front/sessions/relay_private.h"

#define SPARE_DESCRIPTORS 64 /* that sessions leave for those who connect next */

size_t relays_count(const relays_t *relays)
{
    return relays->count;
}

log_subject_t relay_subject(const relay_t *relay)
{
    return (log_subject_t){.device = relay->device->name.text,
                           .user = relay->admission.user.name,
                           .peer = relay->peer_text.text,
                           .session = relay->admission.id};
}

void relay_destroy(relays_t *relays, relay_t *relay)
{
    log_about(relay_subject(relay), LOG_DEBUG, "closed a session");
    relay_put_to_sleep(relay);
    loop_forget(relays->loop, dev_channel_bell(relay->channel));
    dev_channel_destroy(&relay->channel);
    if (relay->lifeline >= 0) {
        loop_forget(relays->loop, relay->lifeline);
        close(relay->lifeline);
    }
    dev_stream_destroy(&relay->stream);
    relay->share->held -= relay->held;
    if (--relay->share->sessions == 0)
        free(relay->share);
    relay->device->sessions--;
    relays->slots[relay->admission.slot] = NULL;
    relays->count--;
    relay_set_timer(relays, &relays->trim_heap_ns, TRIM_NS);
    free(relay);
}

static bool same_identity(const dev_sender_t *a, const dev_sender_t *b)
{
    return strcmp(a->identity.text, b->identity.text) == 0;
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

/* That of the user's other sessions, or a new one; NULL if the host is out of memory. */
static share_t *share_of(const relays_t *relays, const user_t *user)
{
    for (size_t i = 0; i < MAX_SESSIONS; i++)
        if (relays->slots[i] && strcmp(relays->slots[i]->admission.user.name, user->name) == 0)
            return relays->slots[i]->share;
    return calloc(1, sizeof(share_t));
}

/* Ends the session that the connection has, if any, and finds the first free slot. */
static dev_status_t clear_slot(relays_t *relays, const dev_sender_t *sender, size_t *out_slot,
                               dev_error_t *err)
{
    size_t slot = MAX_SESSIONS;
    for (size_t i = MAX_SESSIONS; i-- > 0;) {
        if (relays->slots[i] &&
            address_is_same(&relays->slots[i]->peer.address, &sender->address)) {
            if (!same_identity(&relays->slots[i]->peer, sender))
                return dev_fail(
                    err, DEV_ERR_DENIED,
                    "that routing id belongs to another user's session: choose a random one");
            relay_destroy(relays, relays->slots[i]);
        }
        slot = relays->slots[i] ? slot : i;
    }
    if (slot == MAX_SESSIONS)
        return dev_fail(err, DEV_ERR_LIMIT, "the daemon has %d sessions, which is its limit",
                        MAX_SESSIONS);
    *out_slot = slot;
    return DEV_OK;
}

dev_status_t relays_open(relays_t *relays, const dev_sender_t *sender, const user_t *user,
                         supervisor_t *device, dev_token_t *out_token, dev_error_t *err)
{
    size_t slot;
    DEV_TRY(clear_slot(relays, sender, &slot, err));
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
        .token = *out_token,
        .channel = channel,
        .lifeline = -1,
        .share = share,
        .lease_end_ns = DEV_NEVER,
        .orphan_end_ns = DEV_NEVER,
        .trim_ns = DEV_NEVER,
        .probe_interval_ns = QUIET_PROBE_NS,
    };
    dev_stream_init(&relay->stream, out_token);
    share->sessions++;
    if (!sender->by_ipc)
        dev_channel_end_lending(channel);
    relay_set_timer(relays, &relay->probe_ns, QUIET_PROBE_NS);
    relays->slots[slot] = relay;
    relays->count++;
    device->sessions++;
    return DEV_OK;
}

void relay_end(relays_t *relays, relay_t *relay, const dev_error_t *why)
{
    if (relay->lifeline >= 0)
        dev_shm_send_reason(relay->lifeline, why);
    else
        dev_error_send(relays->router, &relay->peer.address,
                       &(dev_envelope_t){.token = relay->token}, why);
    relay_destroy(relays, relay);
}

void relays_end(relays_t *relays, const supervisor_t *device, const dev_error_t *why)
{
    for (size_t i = 0; i < MAX_SESSIONS; i++)
        if (relays->slots[i] && (!device || relays->slots[i]->device == device))
            relay_end(relays, relays->slots[i], why);
}

void relays_end_one(relays_t *relays, size_t slot, const dev_error_t *why)
{
    relay_end(relays, relays->slots[slot], why);
}

void relays_label(relays_t *relays, const dev_token_t *token, const char *peer, const char *program)
{
    relay_t *relay = relays->slots[slot_of(token)];
    relay->peer_text = dev_text_printable(peer, strlen(peer));
    relay->program = dev_text_printable(program, strlen(program));
    log_about(relay_subject(relay), LOG_DEBUG, "opened a session for %s",
              *program ? program : "a client");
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
        .state = relay->lifeline >= 0               ? "shared memory"
                 : relay->lease_end_ns == DEV_NEVER ? "connected"
                                                    : "disconnected",
        .start_ns = relay->start_ns,
        .queued_bytes = relay->held,
    };
    return true;
}

static relay_t *in_slot_of(const relays_t *relays, const dev_token_t *token)
{
    return slot_of(token) < MAX_SESSIONS ? relays->slots[slot_of(token)] : NULL;
}

static bool is_claimed(const relay_t *relay, const dev_token_t *half, uid_t uid)
{
    dev_token_t whole = relay->token;
    memcpy(whole.bytes, half->bytes, DEV_HALF_TOKEN);
    return dev_token_equal(&whole, &relay->token) && relay->peer.uid == uid;
}

bool relays_lend(relays_t *relays, const dev_claim_t *claim, uid_t uid, int lifeline)
{
    dev_token_t half = {{0}};
    memcpy(half.bytes, claim->first_half, DEV_HALF_TOKEN);
    relay_t *relay = in_slot_of(relays, &half);
    int fds[DEV_CHANNEL_FDS];
    if (!relay || !is_claimed(relay, &half, uid) || !dev_channel_lendable(relay->channel, fds))
        return false;
    relay->lifeline = lifeline;
    relay_note_presence(relays, relay, true);
    relay->probe_ns = relay->trim_ns = DEV_NEVER;
    relay_put_to_sleep(relay);

    watch_t owner = {WATCH_RELAY, relay->admission.slot};
    dev_error_t ignored;
    loop_forget(relays->loop, fds[DEV_CHANNEL_BELL]);
    if ((relay->orphan_end_ns != DEV_NEVER ||
         loop_watch_end(relays->loop, fds[DEV_CHANNEL_BELL], owner, &ignored) == DEV_OK) &&
        loop_watch(relays->loop, lifeline, owner, &ignored) == DEV_OK &&
        dev_shm_grant(lifeline, &relay->token, fds))
        dev_channel_end_lending(relay->channel);
    else
        relay_destroy(relays, relay); /* the client then says HELLO again */
    return true;
}

dev_status_t relays_deliver(relays_t *relays, const dev_sender_t *sender, dev_message_t *message,
                            dev_error_t *err)
{
    dev_envelope_t envelope = message->envelope;
    relay_t *relay = in_slot_of(relays, &envelope.token);
    bool known = relay && dev_token_equal(&relay->token, &envelope.token) &&
                 address_is_same(&relay->peer.address, &sender->address) &&
                 same_identity(&relay->peer, sender);
    bool relayed = known && relay->lifeline < 0;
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
