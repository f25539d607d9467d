/* Two honest ends of the numbered streams, in any order of events and with connections cut
 * anywhere. Each message must arrive once and in turn, and the two must never be left waiting on
 * each other. */
#include <string.h>

#include "proto/transport/stream.h"
#include "tests/fuzz/pair.h"
#include "tests/fuzz/script.h"

typedef struct {
    dev_stream_t stream;
    void *socket;
    uint64_t pushed, consumed;
} end_t;

static void *sockets[2];
static dev_reader_t reader;

unsigned fuzz_start(void)
{
    dev_error_t err;
    pair_open(sockets);
    fuzz_check(dev_reader_init(&reader, &err) == DEV_OK);
    script_seed_at_random(8);
    return 100;
}

static void push(end_t *end, size_t bulk_size)
{
    static char bulk[DEV_MAX_BULK];
    if (!dev_stream_has_credit(&end->stream))
        return;
    end->pushed++;
    dev_message_t *message = dev_message_create(&end->pushed, sizeof end->pushed, NULL, 0);
    fuzz_check(message && zmq_msg_init_data(&message->bulk, bulk, bulk_size, NULL, NULL) == 0);
    dev_stream_push(&end->stream, message);
    fuzz_check(end->stream.unacked_cost <= DEV_WINDOW);
}

static bool receive(end_t *end, bool lose)
{
    dev_message_t *message;
    dev_error_t err;
    if (!pair_has_input(end->socket))
        return false;
    fuzz_check(pair_receive(end->socket, &reader, &message, &err) == DEV_OK);
    if (lose)
        dev_message_destroy(&message);
    else
        fuzz_check(dev_stream_receive(&end->stream, message, &err) == DEV_OK);
    return true;
}

static bool consume(end_t *end)
{
    dev_message_t *message = dev_stream_peek(&end->stream);
    if (!message)
        return false;
    end->consumed++;
    fuzz_check(memcmp(zmq_msg_data(&message->body), &end->consumed, sizeof end->consumed) == 0);
    dev_stream_consume(&end->stream);
    return true;
}

/* Only the client, which is the first end, learns of a cut. */
static void cut(end_t ends[2])
{
    while (receive(&ends[0], true) || receive(&ends[1], true)) {
    }
    dev_stream_resume(&ends[0].stream);
}

/* The choice's bits: 0 the end, 1 to 3 the event, and the rest how much of it. */
static void act(end_t ends[2], unsigned choice)
{
    end_t *end = &ends[choice & 1];
    unsigned amount = choice >> 4, event = choice >> 1 & 7;
    for (unsigned i = 0; i <= amount; i++)
        if (event < 2)
            push(end, event ? DEV_MAX_BULK : 0);
        else if (event < 4)
            receive(end, false);
        else if (event == 4)
            consume(end);
    if (event == 5)
        fuzz_check(dev_stream_transmit(&end->stream, end->socket, NULL) == DEV_SENT);
    else if (event == 6)
        dev_stream_set_full(&ends[1].stream, amount & 1);
    else if (event == 7 && amount < 4)
        cut(ends);
    else if (event == 7)
        dev_stream_acknowledge(&end->stream);
}

static bool go_on(end_t *end)
{
    bool moved = dev_stream_has_due(&end->stream);
    dev_stream_transmit(&end->stream, end->socket, NULL);
    while (receive(end, false) || consume(end))
        moved = true;
    return moved;
}

void fuzz_one(const uint8_t *data, size_t size)
{
    end_t ends[2] = {{.socket = sockets[0]}, {.socket = sockets[1]}};
    for (int i = 0; i < 2; i++)
        dev_stream_init(&ends[i].stream, &(dev_token_t){{'t'}});
    for (size_t i = 0; i < DEV_MIN(size, 128); i++)
        act(ends, data[i]);

    dev_stream_set_full(&ends[1].stream, false);
    while (go_on(&ends[0]) || go_on(&ends[1])) {
    }
    for (int i = 0; i < 2; i++) {
        fuzz_check(ends[i].consumed == ends[1 - i].pushed);
        fuzz_check(dev_stream_has_credit(&ends[i].stream));
        dev_stream_destroy(&ends[i].stream);
    }
}
