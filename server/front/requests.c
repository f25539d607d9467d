#include "server/front/requests.h"

#include <inttypes.h>
#include <string.h>

#include "proto/clock.h"
#include "proto/info.h"

_Static_assert((sizeof(dev_error_t) + sizeof(backend_info_t) + 256) * MAX_DEVICES <= DEV_MAX_BODY,
               "the answer to INFO always fits");

static void pack_device(const supervisor_t *device, dev_writer_t *writer)
{
    dev_device_info_t info = supervisor_describe(device);
    dev_device_info_pack(&info, writer);
}

static void answer_info(const requests_t *requests, dev_writer_t *answer)
{
    msgpack_pack_map(&answer->packer, 3);
    dev_writer_key_string(answer, "version", dev_version());
    dev_writer_key_integer(answer, "sessions", relays_count(requests->relays));
    dev_writer_string(answer, "devices");
    msgpack_pack_array(&answer->packer, requests->device_count);
    for (size_t i = 0; i < requests->device_count; i++)
        pack_device(&requests->devices[i], answer);
}

/* The first device whose name or kind that is. "" is any. */
static dev_status_t find_device(const requests_t *requests, const char *name,
                                supervisor_t **out_device, dev_error_t *err)
{
    size_t size = strlen(name);
    for (size_t i = 0; i < requests->device_count; i++) {
        const char *own = requests->devices[i].name.text;
        if (size == 0 || (strncmp(own, name, size) == 0 && (!own[size] || own[size] == ':'))) {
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

static dev_status_t answer_hello(requests_t *requests, const dev_sender_t *sender,
                                 dev_message_t *message, dev_token_t *out_token,
                                 dev_writer_t *answer, dev_error_t *err)
{
    msgpack_object hello;
    uint64_t protocol;
    dev_text_t name;
    supervisor_t *device;
    DEV_TRY(dev_message_map(message, &requests->reader, &hello, err));
    DEV_TRY(agree_on_protocol(&hello, &protocol, err));
    dev_object_string(dev_map_find(&hello, "device", MSGPACK_OBJECT_STR), name.text,
                      sizeof name.text);
    DEV_TRY(find_device(requests, name.text, &device, err));
    user_t user = {"anonymous", true, {.session_memory = requests->options->session_memory}};
    DEV_TRY(relays_open(requests->relays, sender, &user, device, out_token, err));

    msgpack_pack_map(&answer->packer, 8);
    dev_writer_key_integer(answer, "protocol", protocol);
    dev_writer_key_string(answer, "version", dev_version());
    dev_writer_key_integer(answer, "max_body", DEV_MAX_BODY);
    dev_writer_key_integer(answer, "max_bulk", DEV_MAX_BULK);
    dev_writer_key_integer(answer, "window", DEV_WINDOW);
    dev_writer_key_integer(answer, "lease_ms", (uint64_t)(requests->relays->lease_ns / DEV_MS));
    dev_writer_string(answer, "device");
    pack_device(device, answer);
    dev_writer_string(answer, "capabilities");
    dev_caps_pack(&device->info.caps, answer);
    return DEV_OK;
}

static dev_status_t answer_kernels(requests_t *requests, dev_message_t *message,
                                   dev_writer_t *answer, dev_error_t *err)
{
    msgpack_object request;
    DEV_TRY(dev_message_map(message, &requests->reader, &request, err));
    uint64_t first = dev_map_unsigned(&request, "first");
    const msgpack_object *named = dev_map_find(&request, "device", MSGPACK_OBJECT_STR);
    if (!named)
        return kernel_list_of_node(&requests->kernels, requests->options, first, answer, err);
    dev_text_t name;
    supervisor_t *device;
    dev_object_string(named, name.text, sizeof name.text);
    DEV_TRY(find_device(requests, name.text, &device, err));
    return kernel_list_of_device(device, first, answer, err);
}

static dev_status_t answer_request(requests_t *requests, const dev_sender_t *sender,
                                   dev_message_t *message, dev_error_t *err)
{
    dev_envelope_t envelope = {.kind = DEV_MSG_ANSWER, .sequence = message->envelope.sequence};
    dev_writer_t answer;
    dev_writer_init(&answer, requests->answer, sizeof requests->answer);
    switch (message->envelope.kind) {
    case DEV_MSG_HELLO:
        DEV_TRY(answer_hello(requests, sender, message, &envelope.token, &answer, err));
        break;
    case DEV_MSG_INFO:
        answer_info(requests, &answer);
        break;
    case DEV_MSG_DIAGNOSE:
        return diagnosis_ask(requests->diagnosis, sender, message, &requests->reader, err);
    case DEV_MSG_KERNELS:
        DEV_TRY(answer_kernels(requests, message, &answer, err));
        break;
    case DEV_MSG_PING:
        break;
    default:
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "devd %s takes no message of kind %" PRIu64,
                        dev_version(), message->envelope.kind);
    }
    dev_envelope_send(requests->router, &sender->address, &envelope, answer.size ? &answer : NULL);
    return DEV_OK;
}

bool requests_take(requests_t *requests)
{
    dev_sender_t sender;
    dev_message_t *message;
    dev_error_t err;
    dev_status_t status = dev_message_receive(requests->router, ZMQ_DONTWAIT, &requests->reader,
                                              &sender, &message, &err);
    if (status == DEV_OK && !message)
        return false;
    dev_envelope_t about = message ? message->envelope : (dev_envelope_t){.kind = 0};
    if (about.kind >= DEV_MSG_DATA && about.kind <= DEV_MSG_BYE) {
        status = relays_deliver(requests->relays, &sender, message, &err);
    } else if (message) {
        status = answer_request(requests, &sender, message, &err);
        dev_message_destroy(&message);
    }
    if (status != DEV_OK)
        dev_error_send(requests->router, &sender.address, &about, &err);
    return true;
}
