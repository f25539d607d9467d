/* Opening and closing a session, and the calls on the session as a whole. */
#include "client/lib/session.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/queue.h"
#include "proto/clock.h"
#include "proto/info.h"

#define MAX_DEVICE_NAME 64

static dev_status_t take_welcome(dev_session_t *session, dev_message_t *welcome, dev_error_t *err)
{
    msgpack_object map;
    DEV_TRY(dev_message_map(welcome, &session->link.reader, &map, err));
    uint64_t protocol = dev_map_unsigned(&map, "protocol");
    if (protocol < DEV_PROTOCOL_OLDEST || protocol > DEV_PROTOCOL_VERSION)
        return dev_fail(err, DEV_ERR_VERSION,
                        "the daemon speaks protocol %" PRIu64 ", and this library %d to %d",
                        protocol, DEV_PROTOCOL_OLDEST, DEV_PROTOCOL_VERSION);
    session->device = dev_device_info_unpack(dev_map_find(&map, "device", MSGPACK_OBJECT_MAP));
    if (!session->device)
        return dev_out_of_memory(err);
    session->caps = dev_caps_unpack(dev_map_find(&map, "capabilities", MSGPACK_OBJECT_MAP));
    session->link.lease_ns = (uint32_t)dev_map_unsigned(&map, "lease_ms") * DEV_MS;
    session->reconnects = session->link.reconnects;
    dev_stream_init(&session->stream, &welcome->envelope.token);
    return DEV_OK;
}

static dev_status_t say_hello(dev_session_t *session, const char *device, dev_error_t *err)
{
    char packed[2 * MAX_DEVICE_NAME];
    dev_writer_t hello;
    dev_writer_init(&hello, packed, sizeof packed);
    msgpack_pack_map(&hello.packer, 3);
    dev_writer_key_integer(&hello, "protocol", DEV_PROTOCOL_VERSION);
    dev_writer_key_integer(&hello, "oldest", DEV_PROTOCOL_OLDEST);
    dev_writer_key_string(&hello, "device", device ? device : "");

    dev_message_t *welcome;
    DEV_TRY(dev_link_greet(&session->link, DEV_MSG_HELLO, &hello, &welcome, err));
    dev_status_t status = take_welcome(session, welcome, err);
    dev_message_destroy(&welcome);
    return status;
}

dev_status_t dev_session_open(const dev_connect_options_t *options, dev_session_t **out_session)
{
    dev_error_t *err = dev_call_error();
    dev_connect_options_t given;
    DEV_TRY(dev_call_require(out_session));
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    if (given.device && strlen(given.device) > MAX_DEVICE_NAME)
        return dev_fail(err, DEV_ERR_NO_DEVICE, "the device's name has %zu bytes; the limit is %d",
                        strlen(given.device), MAX_DEVICE_NAME);
    dev_session_t *session = calloc(1, sizeof *session);
    if (!session)
        return dev_out_of_memory(err);
    dev_outbox_init(&session->outbox);
    dev_handles_init(&session->tensors, "tensor", sizeof(dev_view_t));
    dev_handles_init(&session->timers, "timer", sizeof(struct dev_timer_state *));

    dev_status_t status = dev_link_open(&session->link, &given, err);
    if (status == DEV_OK)
        status = say_hello(session, given.device, err);
    if (status == DEV_OK)
        *out_session = session;
    else
        dev_session_close(&session);
    return status;
}

static void destroy(dev_session_t *session)
{
    /* If this is lost, the daemon's lease ends the session instead. */
    if (session->device)
        dev_link_say_last(&session->link,
                          &(dev_envelope_t){.kind = DEV_MSG_BYE, .token = session->stream.token});
    dev_link_close(&session->link);
    dev_stream_destroy(&session->stream);
    dev_outbox_destroy(&session->outbox);
    dev_replies_destroy(&session->replies);
    if (session->destroy_graphs)
        session->destroy_graphs(session);
    if (session->destroy_modules)
        session->destroy_modules(session);
    dev_timers_destroy(session);
    dev_handles_destroy(&session->tensors);
    free(session->device);
    free(session);
}

void dev_session_close(dev_session_t **session)
{
    if (!session || !*session)
        return;
    if (!dev_link_inherited(&(*session)->link))
        destroy(*session);
    *session = NULL;
}

const char *dev_session_endpoint(const dev_session_t *session)
{
    return session ? session->link.endpoint.text : "";
}

const dev_device_info_t *dev_session_device(const dev_session_t *session)
{
    return session ? session->device : NULL;
}

dev_status_t dev_session_enter(dev_session_t *session)
{
    DEV_TRY(dev_call_require(session));
    DEV_TRY(dev_link_enter(&session->link, dev_call_error()));
    if (session->lost.status == DEV_OK)
        return DEV_OK;
    *dev_call_error() = session->lost;
    return dev_session_leave(session, session->lost.status);
}

dev_status_t dev_session_leave(dev_session_t *session, dev_status_t status)
{
    dev_link_leave(&session->link);
    return status;
}

void dev_session_restart_deadline(dev_session_t *session)
{
    session->link.deadline_ns = 0;
}

dev_status_t dev_session_blame(uint64_t code, dev_status_t status)
{
    if (status != DEV_OK && status != DEV_ERR_DEVICE_LOST && status != DEV_ERR_SESSION_LOST)
        dev_error_prefix(dev_call_error(), "%s: ", dev_command_name(code));
    return status;
}

dev_status_t dev_session_set_timeout(dev_session_t *session, uint32_t timeout_ms)
{
    DEV_TRY(dev_call_require(session));
    dev_link_set_timeout(&session->link, timeout_ms);
    return DEV_OK;
}

dev_status_t dev_session_flush(dev_session_t *session)
{
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session, dev_queue_flush(session, dev_call_error()));
}

static dev_status_t wait_for_all(dev_session_t *session, dev_error_t *err)
{
    uint64_t id;
    DEV_TRY(dev_queue_question(session, (dev_command_t){.code = DEV_CMD_WAIT},
                               (dev_awaited_t){.size = 0}, &id, err));
    DEV_TRY(dev_queue_await(session, id, err));
    return dev_replies_report(&session->replies, err);
}

dev_status_t dev_session_wait(dev_session_t *session)
{
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session, wait_for_all(session, dev_call_error()));
}

dev_status_t dev_session_stats(dev_session_t *session, dev_session_stats_t *out_stats)
{
    DEV_TRY(dev_call_require(session));
    DEV_TRY(dev_call_require(out_stats));
    if (out_stats->size < sizeof *out_stats)
        return dev_fail(dev_call_error(), DEV_ERR_INVALID,
                        "set out_stats->size to the sizeof of the struct");
    DEV_TRY(dev_link_enter(&session->link, dev_call_error())); /* a lost session has counts too */
    *out_stats = (dev_session_stats_t){
        .size = out_stats->size,
        .round_trips = session->round_trips,
        .commands = session->outbox.commands,
        .bytes_written = session->outbox.bytes_written,
        .bytes_read = session->replies.bytes_read,
    };
    return dev_session_leave(session, DEV_OK);
}
