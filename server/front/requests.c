#include "server/front/requests.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/clock.h"
#include "proto/transport/message.h"
#include "proto/wire/info.h"
#include "server/front/sessions/sessions.h"

#define MAX_HELD_BYTES (16 * DEV_MIB)

_Static_assert((sizeof(dev_error_t) + sizeof(backend_info_t) + 384) * MAX_DEVICES <= DEV_MAX_BODY,
               "the answer to INFO always fits");

static void pack_device(const supervisor_t *device, dev_writer_t *writer)
{
    dev_device_info_t info = supervisor_describe(device);
    dev_info_pack(&dev_device_info_type, &info, writer);
}

static dev_status_t answer_info(requests_t *requests, request_t *request, dev_error_t *err)
{
    (void)err;
    dev_writer_t *answer = &request->answer;
    msgpack_pack_map(&answer->packer, 6);
    dev_writer_key_string(answer, "version", dev_version());
    dev_writer_key_string(answer, "user", request->user.name);
    dev_writer_key_integer(answer, "admin", request->user.admin);
    dev_writer_key_integer(answer, "stopping", requests->draining);
    dev_writer_key_integer(answer, "sessions", requests->relays->count);
    dev_writer_string(answer, "devices");
    msgpack_pack_array(&answer->packer, requests->device_count);
    for (size_t i = 0; i < requests->device_count; i++)
        pack_device(&requests->devices[i], answer);
    return DEV_OK;
}

dev_status_t requests_find_device(const requests_t *requests, const char *name,
                                  supervisor_t **out_device, dev_error_t *err)
{
    for (size_t i = 0; i < requests->device_count; i++) {
        if (dev_device_matches(requests->devices[i].name.text, name)) {
            *out_device = &requests->devices[i];
            return DEV_OK;
        }
    }
    dev_error_set(err, DEV_ERR_NO_DEVICE, "the node has no device \"%s\"; it has", name);
    for (size_t i = 0; i < requests->device_count; i++)
        dev_error_append(err, "%s %s", i ? "," : "", requests->devices[i].name.text);
    return DEV_ERR_NO_DEVICE;
}

static dev_status_t agree_on_protocol(const msgpack_object *hello, uint64_t *out_protocol,
                                      dev_error_t *err)
{
    uint64_t newest = dev_map_unsigned(hello, "protocol"),
             oldest = dev_map_unsigned(hello, "oldest");
    oldest = oldest ? oldest : newest;
    *out_protocol = DEV_MIN(newest, DEV_PROTOCOL_VERSION);
    if (*out_protocol >= DEV_MAX(oldest, DEV_PROTOCOL_OLDEST))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_VERSION,
                    "the client speaks protocol %" PRIu64 " to %" PRIu64
                    ", and devd %s speaks %d to %d: upgrade the older of the two",
                    oldest, newest, dev_version(), DEV_PROTOCOL_OLDEST, DEV_PROTOCOL_VERSION);
}

static dev_status_t answer_hello(requests_t *requests, request_t *request, dev_error_t *err)
{
    uint64_t protocol;
    dev_text_t name;
    supervisor_t *device;
    DEV_TRY(agree_on_protocol(&request->body, &protocol, err));
    dev_map_string(&request->body, "device", name.text, sizeof name.text);
    DEV_TRY(requests_find_device(requests, name.text, &device, err));
    dev_status_t status = sessions_open(requests, request, device, err);
    requests->refused_sessions += status != DEV_OK;
    DEV_TRY(status);

    dev_writer_t *answer = &request->answer;
    msgpack_pack_map(&answer->packer, 9);
    dev_writer_key_integer(answer, "protocol", protocol);
    dev_writer_key_string(answer, "version", dev_version());
    dev_writer_key_integer(answer, "max_body", DEV_MAX_BODY);
    dev_writer_key_integer(answer, "max_bulk", DEV_MAX_BULK);
    dev_writer_key_integer(answer, "window", DEV_WINDOW);
    dev_writer_key_integer(answer, "lease_ms", (uint64_t)(requests->relays->lease_ns / DEV_MS));
    dev_writer_key_integer(answer, "op_supported", 1);
    dev_writer_string(answer, "device");
    pack_device(device, answer);
    dev_writer_string(answer, "capabilities");
    dev_caps_pack(&device->page->info.caps, answer); /* which a sent bundle changes */
    return DEV_OK;
}

static dev_status_t answer_ping(requests_t *requests, request_t *request, dev_error_t *err)
{
    (void)requests, (void)request, (void)err;
    return DEV_OK;
}

static request_handler_t *const handlers[] = {
    [DEV_MSG_HELLO] = answer_hello,
    [DEV_MSG_PING] = answer_ping,
    [DEV_MSG_INFO] = answer_info,
    [DEV_MSG_DIAGNOSE] = diagnosis_ask,
    [DEV_MSG_KERNELS] = kernel_list_answer,
    [DEV_MSG_MODULES] = modules_answer_list,
    [DEV_MSG_DROP_MODULE] = modules_answer_drop,
    [DEV_MSG_SESSIONS] = sessions_answer_list,
    [DEV_MSG_END_SESSION] = sessions_answer_end,
};

/* The keys of each request's map, and their types. A value of the wrong type must not pass for an
 * absent one: a drop without its "device" is a drop on every device. */

typedef struct {
    uint64_t kind;
    const char *name;
    enum { TEXT, NUMBER } type;
} request_key_t;

static const request_key_t keys[] = {
    {DEV_MSG_HELLO, "protocol", NUMBER},   {DEV_MSG_HELLO, "oldest", NUMBER},
    {DEV_MSG_HELLO, "device", TEXT},       {DEV_MSG_HELLO, "program", TEXT},
    {DEV_MSG_DIAGNOSE, "wait_ms", NUMBER}, {DEV_MSG_KERNELS, "first", NUMBER},
    {DEV_MSG_KERNELS, "device", TEXT},     {DEV_MSG_MODULES, "name", TEXT},
    {DEV_MSG_MODULES, "device", TEXT},     {DEV_MSG_MODULES, "user", TEXT},
    {DEV_MSG_DROP_MODULE, "name", TEXT},   {DEV_MSG_DROP_MODULE, "device", TEXT},
    {DEV_MSG_SESSIONS, "after", NUMBER},   {DEV_MSG_END_SESSION, "id", NUMBER},
};

static bool make_text(msgpack_object *object)
{
    msgpack_object_str text;
    if (dev_object_bytes(object, &text))
        *object = (msgpack_object){.type = MSGPACK_OBJECT_STR, .via.str = text};
    return object->type == MSGPACK_OBJECT_STR;
}

static const request_key_t *find_key(uint64_t kind, msgpack_object_str name)
{
    for (const request_key_t *key = keys; key < keys + DEV_COUNT(keys); key++)
        if (key->kind == kind && strlen(key->name) == name.size &&
            memcmp(key->name, name.ptr, name.size) == 0)
            return key;
    return NULL;
}

/* Fails, naming the key, if one that this kind of request knows has a value of another type than
 * its own or nil. Makes a str of each bin, key or value, since some languages send text so. */
static dev_status_t check_keys(uint64_t kind, msgpack_object *map, dev_error_t *err)
{
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        msgpack_object_kv *pair = &map->via.map.ptr[i];
        const request_key_t *key = make_text(&pair->key) ? find_key(kind, pair->key.via.str) : NULL;
        if (!key || pair->val.type == MSGPACK_OBJECT_NIL)
            continue;
        uint64_t number;
        if (key->type == TEXT ? !make_text(&pair->val) : !dev_object_unsigned(&pair->val, &number))
            return dev_fail(err, DEV_ERR_PROTOCOL, "the request's \"%s\" must be %s", key->name,
                            key->type == TEXT ? "a str or a bin" : "an integer from 0 to 2^63 - 1");
    }
    return DEV_OK;
}

static dev_status_t answer_request(requests_t *requests, const dev_sender_t *sender,
                                   const user_t *user, dev_message_t *message, dev_error_t *err)
{
    uint64_t kind = message->envelope.kind;
    /* On a full node, an admin must still be able to learn whom to stop. */
    if (!user->admin || !gate_tells_apart(sender) || kind == DEV_MSG_HELLO)
        DEV_TRY(connections_admit(requests->connections, sender->descriptor, err));
    if (kind >= DEV_COUNT(handlers) || !handlers[kind])
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "devd %s takes no message of kind %" PRIu64,
                        dev_version(), kind);
    request_t request = {
        .sender = sender,
        .user = *user,
        .body = {.type = MSGPACK_OBJECT_MAP},
        .envelope = {.kind = DEV_MSG_ANSWER, .sequence = message->envelope.sequence},
    };
    bool ignores_body = kind == DEV_MSG_PING || kind == DEV_MSG_INFO;
    if (kind == DEV_MSG_HELLO || (zmq_msg_size(&message->body) && !ignores_body))
        DEV_TRY(dev_message_map(message, &requests->reader, &request.body, err));
    DEV_TRY(check_keys(kind, &request.body, err));
    dev_writer_init(&request.answer, requests->answer, sizeof requests->answer);
    DEV_TRY(handlers[kind](requests, &request, err));
    connections_on_answer(requests->connections, sender->descriptor, request.answer.size);
    if (!request.answer_later)
        dev_envelope_send(requests->router, &sender->address, &request.envelope,
                          request.answer.size ? &request.answer : NULL);
    return DEV_OK;
}

static bool is_for_a_session(uint64_t kind)
{
    return (kind >= DEV_MSG_DATA && kind <= DEV_MSG_BYE) || kind == DEV_MSG_CANCEL;
}

/* Takes over the message. */
static dev_status_t dispatch(requests_t *requests, dev_sender_t *sender, dev_message_t *message,
                             dev_error_t *err)
{
    /* A session is tied to the identity that opened it, and ends when that is no longer admitted.
     */
    if (is_for_a_session(message->envelope.kind))
        return relays_deliver(requests->relays, sender, message, err);
    user_t user;
    dev_status_t status = gate_identify(requests->gate, sender, &user, err);
    if (status == DEV_OK)
        status = answer_request(requests, sender, &user, message, err);
    else
        gate_note_refusal(requests->gate, sender, err);
    dev_message_destroy(&message);
    return status;
}

/* ---- Taking messages ---- */

typedef struct held_message {
    struct held_message *next;
    dev_sender_t sender;
    dev_message_t *message;
} held_message_t;

static size_t cost_of_holding(const dev_sender_t *sender)
{
    return sizeof(held_message_t) + sizeof(dev_message_t) + sender->bytes;
}

/* Takes over the message. */
static dev_status_t hold(requests_t *requests, const dev_sender_t *sender, dev_message_t *message,
                         dev_error_t *err)
{
    size_t bytes = requests->held_bytes + cost_of_holding(sender);
    held_message_t *held = bytes <= MAX_HELD_BYTES ? malloc(sizeof *held) : NULL;
    if (!held) {
        dev_message_destroy(&message);
        return dev_fail(err, DEV_ERR_LIMIT,
                        "the daemon is still looking up your login, and has no room for more "
                        "requests meanwhile: try again");
    }
    *held = (held_message_t){NULL, *sender, message};
    *(requests->held ? &requests->last_held->next : &requests->held) = held;
    requests->last_held = held;
    requests->held_bytes = bytes;
    return DEV_OK;
}

static void send_error(requests_t *requests, const dev_sender_t *sender,
                       const dev_envelope_t *about, const dev_error_t *err)
{
    connections_on_answer(requests->connections, sender->descriptor, strlen(err->message));
    dev_error_send(requests->router, &sender->address, about, err);
}

/* Takes over the message. */
static void take_message(requests_t *requests, dev_sender_t *sender, dev_message_t *message)
{
    dev_envelope_t about = message->envelope;
    dev_error_t err;
    dev_status_t status = DEV_OK;
    switch (gate_resolve(requests->gate, sender)) {
    case SENDER_KNOWN:
        connections_on_sender(requests->connections, sender);
        status = dispatch(requests, sender, message, &err);
        break;
    case SENDER_PENDING:
        status = hold(requests, sender, message, &err);
        break;
    case SENDER_GONE: /* as if the connection had broken a moment earlier */
        dev_message_destroy(&message);
        break;
    }
    if (status != DEV_OK)
        send_error(requests, sender, &about, &err);
}

bool requests_take(requests_t *requests)
{
    dev_sender_t sender;
    sender.user[0] = '\0';
    sender.uid = -1;
    dev_message_t *message;
    dev_error_t err;
    dev_status_t status = dev_message_receive(requests->router, ZMQ_DONTWAIT, &requests->reader,
                                              &sender, &message, &err);
    bool taken = status != DEV_OK || message;
    connections_on_take(requests->connections, taken ? &sender : NULL);
    if (message)
        take_message(requests, &sender, message);
    else if (taken)
        send_error(requests, &sender, &(dev_envelope_t){.kind = 0}, &err);
    return taken;
}

void requests_take_held(requests_t *requests)
{
    held_message_t *held = requests->held;
    requests->held = NULL;
    requests->held_bytes = 0;
    for (held_message_t *next; held; held = next) {
        next = held->next;
        take_message(requests, &held->sender, held->message);
        free(held);
    }
}

void requests_close(requests_t *requests)
{
    for (held_message_t *held = requests->held, *next; held; held = next) {
        next = held->next;
        dev_message_destroy(&held->message);
        free(held);
    }
    dev_reader_destroy(&requests->reader);
}
