#include "server/front/sessions/sessions.h"

#include <inttypes.h>
#include <string.h>

#include "proto/base/clock.h"
#include "proto/wire/info.h"

#define LEAST_ROUTING_ID 16
#define PAGE_SESSIONS    64 /* in one answer */

_Static_assert((4 * sizeof(dev_text_t) + 256) * (PAGE_SESSIONS - 1) <= DEV_MAX_BODY,
               "a page of sessions always fits, since a user's and a device's names are short");

/* ---- Opening ---- */

static dev_status_t check_count(const relays_t *relays, const request_t *request, dev_error_t *err)
{
    const dev_address_t *address = &request->sender->address;
    uint64_t limit = request->user.limits.user_sessions, count = 0;
    FOR_EACH_RELAY (relay, relays)
        count += !dev_address_equal(&relay->peer.address, address) &&
                 strcmp(relay->admission.user.name, request->user.name) == 0;
    if (!limit || count < limit)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_LIMIT,
                    "%s has %" PRIu64 " sessions, and the limit is %" PRIu64
                    " (--user-sessions): close one, or see them in 'devctl top'",
                    request->user.name, count, limit);
}

/* Whoever connects with a session's routing id is sent that session's replies, so where users are
 * told apart the id must be too long to guess. */
static dev_status_t check_routing_id(const dev_sender_t *sender, dev_error_t *err)
{
    if (sender->address.size >= LEAST_ROUTING_ID || !gate_tells_apart(sender))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_PROTOCOL,
                    "the routing id has %d bytes: a session needs one of %d or more random bytes",
                    sender->address.size, LEAST_ROUTING_ID);
}

dev_status_t sessions_open(requests_t *requests, request_t *request, supervisor_t *device,
                           dev_error_t *err)
{
    const dev_sender_t *sender = request->sender;
    if (requests->draining)
        return dev_fail(err, DEV_ERR_SESSION_LOST,
                        "the daemon was told to stop, and opens no more sessions");
    DEV_TRY(check_routing_id(sender, err));
    DEV_TRY(check_count(requests->relays, request, err));
    relay_t *relay;
    DEV_TRY(relays_open(requests->relays, sender, &request->user, device, &relay, err));
    request->envelope.token = relay->token;

    char program[64];
    dev_map_string(&request->body, "program", program, sizeof program);
    relay->peer_text = dev_text_shown(connections_peer(sender->descriptor).text);
    relay->program = dev_text_shown(program);
    log_about(relay_subject(relay), LOG_DEBUG, "opened a session for %s",
              *program ? program : "a client");
    return DEV_OK;
}

/* ---- Listing and ending ---- */

dev_session_info_t sessions_describe(const relay_t *relay)
{
    const usage_t *usage = supervisor_usage(relay->device, &relay->admission);
    return (dev_session_info_t){
        .id = relay->admission.id,
        .user = relay->admission.user.name,
        .device = relay->device->name.text,
        .peer = relay->peer_text.text,
        .program = relay->program.text,
        .state = relay_state(relay),
        .age_ms = (uint64_t)((dev_now_ns() - relay->start_ns) / DEV_MS),
        .memory_used = usage->memory,
        .handles = usage->handles,
        .ops = usage->ops,
        .device_ns = usage->device_ns,
        .bytes_written = usage->bytes_written,
        .bytes_read = usage->bytes_read,
    };
}

static bool is_visible(const relay_t *relay, const user_t *user)
{
    return user->admin || strcmp(relay->admission.user.name, user->name) == 0;
}

dev_status_t sessions_answer_list(requests_t *requests, request_t *request, dev_error_t *err)
{
    (void)err;
    const relay_t *found[MAX_SESSIONS];
    uint64_t after = dev_map_unsigned(&request->body, "after");
    size_t count = 0;
    FOR_EACH_RELAY (relay, requests->relays)
        if (is_visible(relay, &request->user) && relay->admission.id > after)
            found[count++] = relay;

    dev_writer_t *answer = &request->answer;
    msgpack_pack_map(&answer->packer, 2);
    dev_writer_key_integer(answer, "more", count > PAGE_SESSIONS);
    dev_writer_string(answer, "sessions");
    msgpack_pack_array(&answer->packer, DEV_MIN(count, PAGE_SESSIONS));
    for (size_t i = 0; i < DEV_MIN(count, PAGE_SESSIONS); i++) {
        dev_session_info_t info = sessions_describe(found[i]);
        dev_info_pack(&dev_session_info_type, &info, answer);
    }
    return DEV_OK;
}

dev_status_t sessions_answer_end(requests_t *requests, request_t *request, dev_error_t *err)
{
    uint64_t id = dev_map_unsigned(&request->body, "id");
    FOR_EACH_RELAY (relay, requests->relays) {
        if (relay->admission.id != id)
            continue;
        if (!is_visible(relay, &request->user))
            return dev_fail(err, DEV_ERR_DENIED,
                            "session %" PRIu64 " is another user's, and only an admin may end it",
                            id);
        dev_error_t why;
        dev_error_set(&why, DEV_ERR_SESSION_LOST, "session lost: %s ended it", request->user.name);
        log_about(relay_subject(relay), LOG_INFO, "%s", why.message);
        relay_end(requests->relays, relay, &why);
        return DEV_OK;
    }
    return dev_fail(err, DEV_ERR_NOT_FOUND, "there is no session %" PRIu64 ": it may have ended",
                    id);
}

/* ---- Reviewing ---- */

static void review(relays_t *relays, relay_t *relay, const gate_t *gate)
{
    const user_t *old = &relay->admission.user;
    dev_sender_t sender = relay->peer;
    user_t user;
    dev_error_t why;
    dev_status_t status = gate_identify(gate, &sender, &user, &why);
    if (status == DEV_OK && strcmp(user.name, old->name) != 0)
        status = dev_fail(&why, DEV_ERR_DENIED, "it belonged to %s, and this client is now %s",
                          old->name, user.name);
    if (status == DEV_OK &&
        (user.admin != old->admin || memcmp(&user.limits, &old->limits, sizeof user.limits) != 0)) {
        relay->admission.user = user;
        status = supervisor_update(relay->device, &relay->admission, &why);
    }
    if (status == DEV_OK)
        return;
    why.status = DEV_ERR_SESSION_LOST;
    dev_error_prefix(&why, "session lost: ");
    log_about(relay_subject(relay), LOG_INFO, "%s", why.message);
    relay_end(relays, relay, &why);
}

void sessions_review(relays_t *relays, const gate_t *gate)
{
    FOR_EACH_RELAY (relay, relays)
        review(relays, relay, gate);
}
