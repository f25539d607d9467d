/* Any frames, as messages from a peer: the envelope, the stream's numbers, and the maps of answers.
 * An input is frames, each after a word that has its size, and in the top bit whether more follow.
 */
#include <stdlib.h>
#include <string.h>

#include "proto/transport/stream.h"
#include "proto/wire/caps.h"
#include "proto/wire/info.h"
#include "tests/fuzz/pair.h"
#include "tests/fuzz/script.h"

#define MORE   0x8000
#define PUSHED 3 /* messages that the peer may acknowledge */

static void *sockets[2];
static dev_reader_t reader;

static void add_frame(dev_writer_t *input, const void *frame, size_t size, unsigned more)
{
    uint8_t word[2] = {(uint8_t)size, (uint8_t)((size | more) >> 8)};
    input->packer.callback(input->packer.data, (const char *)word, sizeof word);
    input->packer.callback(input->packer.data, frame, size);
}

static void add_message(dev_writer_t *input, dev_message_kind_t kind, uint8_t sequence, uint8_t ack,
                        const dev_writer_t *body)
{
    uint8_t envelope[22] = {0x94, (uint8_t)kind, 0xC4, DEV_TOKEN_BYTES, 't', [20] = sequence, ack};
    add_frame(input, envelope, sizeof envelope, body ? MORE : 0);
    if (body)
        add_frame(input, body->data, body->size, kind == DEV_MSG_DATA ? MORE : 0);
    if (body && kind == DEV_MSG_DATA)
        add_frame(input, "bulk", 4, 0);
}

unsigned fuzz_start(void)
{
    dev_error_t err;
    pair_open(sockets);
    fuzz_check(dev_reader_init(&reader, &err) == DEV_OK);

    char bytes[4][1024];
    dev_writer_t bodies[3], input;
    for (size_t i = 0; i < DEV_COUNT(bodies); i++)
        dev_writer_init(&bodies[i], bytes[i], sizeof bytes[i]);
    msgpack_pack_map(&bodies[0].packer, 2);
    dev_writer_key_integer(&bodies[0], "status", DEV_ERR_SESSION_LOST);
    dev_writer_key_string(&bodies[0], "message", "s\xC3\xA9\xE2\x82\xAC");
    dev_caps_t caps = dev_caps_all();
    dev_caps_pack(&caps, &bodies[1]);
    dev_info_pack(&dev_device_info_type,
                  &(dev_device_info_t){"cpu:0", "ready", "", "", "", .ops = 1}, &bodies[2]);
    for (size_t i = 0; i < DEV_COUNT(bodies); i++) {
        dev_writer_init(&input, bytes[3], sizeof bytes[3]);
        add_message(&input, i ? DEV_MSG_ANSWER : DEV_MSG_ERROR, 1, 0, &bodies[i]);
        fuzz_seed(input.data, input.size);
    }
    dev_writer_init(&input, bytes[3], sizeof bytes[3]);
    for (const char *sequence = "\1\2\2\4\3"; *sequence; sequence++)
        add_message(&input, DEV_MSG_DATA, (uint8_t)*sequence, 1, &bodies[0]);
    add_message(&input, DEV_MSG_RESUME, 0, 2, NULL);
    add_message(&input, DEV_MSG_ACK, 0, PUSHED, NULL);
    fuzz_seed(input.data, input.size);
    return 20000;
}

static void read_answer(dev_message_t *message)
{
    dev_error_t err;
    msgpack_object map;
    fuzz_check(dev_error_unpack(message, &reader, &err) != DEV_OK);
    fuzz_check(memchr(err.message, 0, sizeof err.message) && !strchr(err.message, '\033'));
    if (dev_message_map(message, &reader, &map, &err) == DEV_OK) {
        dev_caps_unpack(&map);
        free(dev_info_unpack(&dev_device_info_type, &map));
        free(dev_info_unpack(&dev_kernel_info_type, &map));
        free(dev_info_unpack(&dev_session_info_type, &map));
    }
    dev_message_destroy(&message);
}

static void take_message(dev_stream_t *stream, uint64_t *taken)
{
    dev_message_t *message;
    dev_error_t err;
    fuzz_check(pair_has_input(sockets[1]));
    dev_status_t status = pair_receive(sockets[1], &reader, &message, &err);
    fuzz_check((status == DEV_OK) == (message != NULL));
    fuzz_check(!pair_has_input(sockets[1])); /* however bad, it is taken whole */
    if (!message)
        return;
    if (message->envelope.kind < DEV_MSG_DATA || message->envelope.kind > DEV_MSG_RESUME) {
        read_answer(message);
        return;
    }
    bool overclaims = message->envelope.ack > PUSHED;
    fuzz_check((dev_stream_receive(stream, message, &err) != DEV_OK) == overclaims);
    for (; (message = dev_stream_peek(stream)); dev_stream_consume(stream))
        fuzz_check(message->envelope.sequence == ++*taken);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    dev_stream_t stream;
    uint64_t taken = 0;
    dev_stream_init(&stream, &(dev_token_t){{'t'}});
    for (int i = 0; i < PUSHED; i++)
        dev_stream_push(&stream, dev_message_create("x", 1, NULL, 0));
    for (script_t script = {data, size}; script.left > 0;) {
        uint64_t word = script_number(&script, 2);
        script_t frame = script_part(&script, word % MORE);
        bool more = (word & MORE) && script.left > 0;
        pair_send(sockets[0], frame.at, frame.left, more);
        if (!more)
            take_message(&stream, &taken);
    }
    dev_stream_destroy(&stream);
}
