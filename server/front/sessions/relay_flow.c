/* Moving bytes between a relay's stream and its channel. */
#include <poll.h>
#include <string.h>

#include "server/front/sessions/relay_private.h"

/* How long a quiet relay is watched before sleeping on it: enough for a client's next step to come.
 * In a long transfer the cores have better things to do. */
#define SPIN_NS      (200 * DEV_US)
#define BULK_SPIN_NS (50 * DEV_US)

#define TURN_MESSAGES 4 /* each way, before the next session's turn */

/* What a session may hold each way even if its user is at the limit. With less, its client would
 * owe no acknowledgement, and nothing would wake it. */
#define OWN_BYTES DEV_ACK_BYTES

static void wake(relays_t *relays, relay_t *relay)
{
    if (!relay->awake)
        LIST_INSERT_HEAD(&relays->awake, relay, awake_link);
    relay->awake = true;
}

void relay_put_to_sleep(relay_t *relay)
{
    if (relay->awake)
        LIST_REMOVE(relay, awake_link);
    relay->awake = false;
}

void relay_transmit(relays_t *relays, relay_t *relay)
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
    size_t held = dev_stream_sent_cost(&relay->stream) + dev_stream_received_cost(&relay->stream);
    relay->share->held += held - relay->held;
    relay->held = held;
    uint64_t limit = relay->admission.user.limits.user_queued;
    return limit && relay->share->held >= limit;
}

/* What is declined comes again with all that followed it, so a full inbox is first emptied. */
static void update_fullness(relay_t *relay)
{
    size_t waiting = dev_stream_received_cost(&relay->stream);
    bool at_limit = user_at_limit(relay);
    relay->full = relay->full ? waiting > 0 : at_limit && waiting >= OWN_BYTES;
    dev_stream_set_full(&relay->stream, relay->full);
}

dev_status_t relay_receive(relays_t *relays, relay_t *relay, dev_message_t *message,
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
    if (dev_stream_sent_cost(&relay->stream) >= OWN_BYTES && user_at_limit(relay))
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

/* The client says nothing after its claim, so any input on its lifeline is its end. An event may be
 * an earlier session's, and is checked. */
static void check_lent(relays_t *relays, relay_t *relay)
{
    struct pollfd fds[] = {{relay->lifeline, POLLIN, 0},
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
    if (relay && relay->lifeline >= 0) {
        check_lent(relays, relay);
    } else if (relay) {
        dev_channel_answer_bell(relay->channel);
        wake(relays, relay);
    }
}
