/* Opening and closing a session, and the calls on the session as a whole. */
#include "client/lib/session/session.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/session/queue/queue.h"
#include "proto/base/clock.h"
#include "proto/wire/info.h"

#define MAX_DEVICE_NAME 64
#define SECOND_HELLO_NS (5 * DEV_S)

static dev_status_t take_welcome(dev_session_t *session, dev_message_t *welcome, dev_error_t *err)
{
    msgpack_object map;
    DEV_TRY(dev_message_map(welcome, &session->link.reader, &map, err));
    uint64_t protocol = dev_map_unsigned(&map, "protocol");
    if (protocol < DEV_PROTOCOL_OLDEST || protocol > DEV_PROTOCOL_VERSION)
        return dev_fail(err, DEV_ERR_VERSION,
                        "the daemon speaks protocol %" PRIu64
                        ", and this library %d to %d: upgrade the older of them",
                        protocol, DEV_PROTOCOL_OLDEST, DEV_PROTOCOL_VERSION);
    free(session->device);
    session->device =
        dev_info_unpack(&dev_device_info_type, dev_map_find(&map, "device", MSGPACK_OBJECT_MAP));
    if (!session->device)
        return dev_out_of_memory(err);
    session->caps = dev_caps_unpack(dev_map_find(&map, "capabilities", MSGPACK_OBJECT_MAP));
    session->has_op_supported = dev_map_unsigned(&map, "op_supported");
    session->link.lease_ns = (uint32_t)dev_map_unsigned(&map, "lease_ms") * DEV_MS;
    session->reconnects = session->link.reconnects;
    dev_stream_init(&session->stream, &welcome->envelope.token);
    session->path = &dev_zmq_path;
    return DEV_OK;
}

_Static_assert(offsetof(dev_session_t, link) == 0, "a session's link leads back to it");

static dev_status_t say_hello(dev_link_t *link, const dev_connect_options_t *options,
                              dev_error_t *err)
{
    const char *device = options->device;
    char packed[256];
    dev_writer_t hello;
    dev_writer_init(&hello, packed, sizeof packed);
    msgpack_pack_map(&hello.packer, 4);
    dev_writer_key_integer(&hello, "protocol", DEV_PROTOCOL_VERSION);
    dev_writer_key_integer(&hello, "oldest", DEV_PROTOCOL_OLDEST);
    const char *holder = link->device; /* of the module that the options name */
    dev_writer_key_string(&hello, "device", *holder ? holder : device ? device : "");
    dev_text_t program = dev_text_format("%.40s[%d]", program_invocation_short_name, (int)getpid());
    dev_writer_key_string(&hello, "program", dev_text_shown(program.text).text);

    dev_message_t *welcome;
    DEV_TRY(dev_link_greet(link, DEV_MSG_HELLO, &hello, &welcome, err));
    dev_status_t status = take_welcome((dev_session_t *)link, welcome, err);
    dev_message_destroy(&welcome);
    return status;
}

static dev_status_t choose_path(dev_session_t *session, const dev_connect_options_t *options,
                                dev_error_t *err)
{
    dev_link_t *link = &session->link;
    switch (dev_shared_open(&session->shared, link, &session->stream.token)) {
    case DEV_SHARED_GRANTED:
        session->path = &dev_shared_path;
        dev_link_detach(link); /* which saves two threads */
        break;
    case DEV_SHARED_FAILED:
        link->deadline_ns = dev_now_ns() + DEV_MIN(link->timeout_ms * DEV_MS, SECOND_HELLO_NS);
        return say_hello(link, options, err);
    case DEV_SHARED_ABSENT:
        break;
    }
    return DEV_OK;
}

static dev_status_t connect_session(dev_session_t *session, const dev_connect_options_t *options,
                                    dev_error_t *err)
{
    int64_t start_ns = dev_now_ns();
    DEV_TRY(dev_link_open(&session->link, options, say_hello, err));
    DEV_TRY(dev_trace_open(session, start_ns, err));
    if (!options->no_shared_memory)
        DEV_TRY(choose_path(session, options, err));
    if (session->trace)
        dev_trace_opened(session);
    return DEV_OK;
}

dev_status_t dev_session_open(const dev_connect_options_t *options, dev_session_t **out_session)
{
    dev_error_t *err = dev_call_error();
    dev_connect_options_t given;
    DEV_TRY(dev_call_require(out_session));
    DEV_TRY(dev_call_options(options, &given, offsetof(dev_connect_options_t, reserved)));
    if (given.device && strlen(given.device) > MAX_DEVICE_NAME)
        return dev_fail(err, DEV_ERR_NO_DEVICE, "the device's name has %zu bytes; the limit is %d",
                        strlen(given.device), MAX_DEVICE_NAME);
    dev_session_t *session = calloc(1, sizeof *session);
    if (!session)
        return dev_out_of_memory(err);
    dev_outbox_init(&session->outbox);
    dev_handles_init(&session->tensors, "tensor", sizeof(dev_view_t));
    dev_handles_init(&session->timers, "timer", sizeof(void *));
    dev_handles_init(&session->modules, "module", sizeof(void *));

    dev_status_t status = connect_session(session, &given, err);
    if (status == DEV_OK)
        *out_session = session;
    else
        dev_session_close(&session);
    return status;
}

static void destroy(dev_session_t *session)
{
    if (session->trace)
        dev_trace_close(session);
    dev_reads_destroy(session->reads);
    if (session->path)
        session->path->close(session);
    dev_link_close(&session->link);
    dev_stream_destroy(&session->stream);
    dev_outbox_destroy(&session->outbox);
    dev_replies_destroy(&session->replies);
    if (session->destroy_graphs)
        session->destroy_graphs(session);
    dev_handles_destroy(&session->modules, session->destroy_module);
    dev_handles_destroy(&session->timers, free);
    dev_handles_destroy(&session->tensors, NULL);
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

dev_status_t dev_session_enter_even_if_lost(dev_session_t *session, const char *function)
{
    DEV_TRY(dev_call_require(session));
    DEV_TRY(dev_link_enter(&session->link, dev_call_error()));
    if (session->trace)
        dev_trace_enter(session, function);
    return DEV_OK;
}

dev_status_t dev_session_enter_as(dev_session_t *session, const char *function)
{
    DEV_TRY(dev_session_enter_even_if_lost(session, function));
    if (session->lost.status == DEV_OK)
        return DEV_OK;
    return dev_session_leave(session, dev_error_pass(dev_call_error(), &session->lost));
}

dev_status_t dev_session_leave(dev_session_t *session, dev_status_t status)
{
    if (session->trace)
        dev_trace_leave(session, status);
    if (session->reads && session->path_used)
        dev_reads_keep_watch(session);
    session->path_used = false;
    dev_link_leave(&session->link);
    return status;
}

dev_status_t dev_session_deliver(dev_session_t *session, const dev_record_t *piece,
                                 dev_error_t *err)
{
    int64_t start_ns = dev_trace_now(session->trace);
    DEV_TRY(dev_replies_deliver(&session->replies, piece, &session->link.reader, err));
    if (session->trace) {
        dev_trace_piece(session, "receive", piece, start_ns);
        dev_trace_received(session);
    }
    return DEV_OK;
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

dev_status_t dev_session_wait(dev_session_t *session)
{
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session, dev_queue_wait(session, false, dev_call_error()));
}

dev_status_t dev_session_cancel(dev_session_t *session)
{
    DEV_TRY(dev_session_enter(session));
    session->path->cancel(session, session->outbox.commands);
    return dev_session_leave(session, dev_queue_wait(session, true, dev_call_error()));
}

dev_status_t dev_session_stats(dev_session_t *session, dev_session_stats_t *out_stats)
{
    DEV_TRY(dev_call_check_result(out_stats, "out_stats"));
    DEV_TRY(dev_session_enter_even_if_lost(session, __func__));
    dev_session_stats_t stats = {
        .shared_memory = session->path == &dev_shared_path,
        .round_trips = session->round_trips,
        .commands = session->outbox.commands,
        .bytes_written = session->outbox.bytes_written,
        .bytes_read = session->replies.bytes_read,
    };
    dev_call_put_result(out_stats, &stats, sizeof stats);
    return dev_session_leave(session, DEV_OK);
}
