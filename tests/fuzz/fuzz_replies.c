/* The client's decoder of replies, with one question of each kind awaited. An input is a byte that
 * says which of them have been given up, then messages: two sizes of a byte each, and the body. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/session/queue/replies.h"
#include "proto/wire/command.h"
#include "tests/fuzz/script.h"

#define READ_BYTES 100

static dev_reader_t reader;

static void add_message(char *bytes, size_t *size, dev_reply_t reply)
{
    dev_writer_t body;
    dev_writer_init(&body, bytes + *size + 2, UINT8_MAX);
    reply.text = reply.text_size ? "a text" : "";
    dev_reply_pack(&reply, &body);
    bytes[*size] = (char)body.size;
    bytes[*size + 1] = (char)reply.value;
    *size += 2 + body.size;
}

unsigned fuzz_start(void)
{
    char bytes[1024] = "";
    size_t size = 1;
    dev_error_t err;
    fuzz_check(dev_reader_init(&reader, &err) == DEV_OK);
    add_message(bytes, &size, (dev_reply_t){.id = 1, .value = 60});
    add_message(bytes, &size, (dev_reply_t){.id = 1, .value = READ_BYTES - 60});
    add_message(bytes, &size, (dev_reply_t){.id = 2, .value = 7, .text_size = 6});
    add_message(bytes, &size, (dev_reply_t){.id = 3, .value = 9, .more = true});
    add_message(bytes, &size, (dev_reply_t){.id = 3, .value = 90, .more = true});
    add_message(bytes, &size, (dev_reply_t){.id = 3, .value = 1});
    add_message(bytes, &size, (dev_reply_t){.id = 4});
    add_message(bytes, &size, (dev_reply_t){.id = 5, .status = DEV_ERR_SHAPE, .text_size = 6});
    fuzz_seed(bytes, size);
    bytes[0] = (char)UINT8_MAX;
    fuzz_seed(bytes, size);
    return 50000;
}

/* Each frame is in memory of exactly its size, so that a sanitizer sees a read past the end. */
static dev_status_t deliver(dev_replies_t *replies, script_t *script, dev_error_t *err)
{
    size_t body_size = script_number(script, 1), bulk_size = script_number(script, 1);
    script_t part = script_part(script, body_size);
    char *body = malloc(DEV_MAX(part.left, 1)), *bulk = malloc(DEV_MAX(bulk_size, 1));
    fuzz_check(body && bulk);
    dev_record_t piece = {memcpy(body, part.at, part.left), memset(bulk, 'b', bulk_size), part.left,
                          bulk_size};
    dev_status_t status = dev_replies_deliver(replies, &piece, &reader, err);
    free(body);
    free(bulk);
    return status;
}

void fuzz_one(const uint8_t *data, size_t size)
{
    dev_replies_t replies = {0};
    dev_document_t document = {NULL, 0, 0};
    dev_clock_reading_t reading;
    dev_error_t err, failure = {DEV_OK, ""};
    uint64_t id, value;
    char *bytes = calloc(1, READ_BYTES);
    const dev_awaited_t awaited[] = {
        {DEV_CMD_READ, bytes, READ_BYTES, .failure = &failure},
        {DEV_CMD_CLOCK, .reading = &reading},
        {(dev_command_code_t)DEV_CMD_MODULE_ATTACH, .document = &document, .value = &value},
        {DEV_CMD_READ, bytes + READ_BYTES, 0, .failure = NULL},
        {DEV_CMD_WAIT, .failure = NULL},
    };
    script_t script = {data, size};
    uint64_t abandoned = script_number(&script, 1);
    for (size_t i = 0; i < DEV_COUNT(awaited); i++) {
        fuzz_check(bytes && dev_replies_expect(&replies, awaited[i], &id, &err) == DEV_OK);
        if (abandoned >> i & 1)
            dev_replies_abandon(&replies, id);
    }
    while (script.left > 0 && deliver(&replies, &script, &err) == DEV_OK) {
    }

    /* A read that is said to be done has all its bytes, and one that was given up has none. */
    if (abandoned & 1)
        fuzz_check(!memchr(bytes, 'b', READ_BYTES));
    else if (dev_replies_settled(&replies, 1) && failure.status == DEV_OK)
        fuzz_check(!memchr(bytes, 0, READ_BYTES));
    fuzz_check(!dev_replies_settled(&replies, id + 1));
    if (dev_replies_report(&replies, &err) != DEV_OK)
        fuzz_check(dev_status_name(err.status) && !strchr(err.message, '\033'));
    dev_document_destroy(&document);
    dev_replies_destroy(&replies);
    free(bytes);
}
