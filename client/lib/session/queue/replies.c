#include "client/lib/session/queue/replies.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/array.h"
#include "proto/transport/bulk.h"

static dev_awaited_t *entry(const dev_replies_t *replies, uint64_t id)
{
    return &replies->ring[id & (replies->capacity - 1)];
}

void dev_replies_destroy(dev_replies_t *replies)
{
    free(replies->ring);
}

static dev_status_t grow(dev_replies_t *replies, dev_error_t *err)
{
    uint64_t capacity = DEV_MAX(2 * replies->capacity, 64);
    dev_awaited_t *ring = malloc(capacity * sizeof *ring);
    if (!ring)
        return dev_out_of_memory(err);
    for (uint64_t id = replies->settled + 1; id <= replies->issued; id++)
        ring[id & (capacity - 1)] = *entry(replies, id);
    free(replies->ring);
    replies->ring = ring;
    replies->capacity = capacity;
    return DEV_OK;
}

dev_status_t dev_replies_expect(dev_replies_t *replies, dev_awaited_t awaited, uint64_t *out_id,
                                dev_error_t *err)
{
    if (replies->issued - replies->settled == replies->capacity)
        DEV_TRY(grow(replies, err));
    *out_id = ++replies->issued;
    *entry(replies, *out_id) = awaited;
    return DEV_OK;
}

bool dev_replies_settled(const dev_replies_t *replies, uint64_t id)
{
    return id <= replies->settled;
}

void dev_replies_abandon(dev_replies_t *replies, uint64_t id)
{
    if (dev_replies_settled(replies, id))
        return;
    dev_awaited_t *awaited = entry(replies, id);
    *awaited = (dev_awaited_t){.code = awaited->code, .size = awaited->size};
}

static void take_failure(dev_replies_t *replies, const dev_reply_t *reply, dev_error_t *failure)
{
    bool held = replies->unreported.status != DEV_OK;
    if (failure && held && replies->unreported_command == reply->value)
        replies->unreported.status = DEV_OK;
    if (!failure) {
        if (held && replies->unreported_command <= reply->value)
            return;
        replies->unreported_command = reply->value;
        failure = &replies->unreported;
    }
    failure->status = reply->status;
    dev_text_copy(failure->message, sizeof failure->message, reply->text, reply->text_size);
}

static void take_clock(dev_clock_reading_t *clock, const dev_reply_t *reply)
{
    clock->device_ns += reply->value;
    if (reply->text_size == 0)
        return;
    clock->busy_spans++;
    dev_text_copy(clock->kernel, sizeof clock->kernel, reply->text, reply->text_size);
}

void dev_document_destroy(dev_document_t *document)
{
    free(document->data);
    *document = (dev_document_t){NULL, 0, 0};
}

static dev_status_t extend(dev_document_t *document, const char *bytes, size_t size,
                           dev_error_t *err)
{
    size_t total = document->size + size;
    if (total > DEV_MAX_DOCUMENT_BYTES)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "the daemon's answer is longer than the limit of %zu bytes",
                        DEV_MAX_DOCUMENT_BYTES);
    if (!DEV_ARRAY_RESERVE(document->data, document->capacity, total))
        return dev_out_of_memory(err);
    memcpy(document->data + document->size, bytes, size);
    document->size = total;
    return DEV_OK;
}

static void take_chunk(dev_replies_t *replies, dev_awaited_t *awaited, const char *bytes,
                       size_t size)
{
    dev_error_t err;
    if (!awaited->document || size == 0 || extend(awaited->document, bytes, size, &err) == DEV_OK)
        return;
    dev_document_destroy(awaited->document);
    awaited->document = NULL;
    dev_reply_t refusal = {.status = err.status,
                           .value = UINT64_MAX,
                           .text = err.message,
                           .text_size = strlen(err.message)};
    take_failure(replies, &refusal, awaited->failure);
}

static void take_bytes(dev_replies_t *replies, dev_awaited_t *awaited, const char *bytes,
                       size_t size)
{
    if (awaited->data) {
        dev_bulk_store(awaited->data, bytes, size);
        awaited->data += size;
    }
    awaited->size -= size;
    replies->bytes_read += size;
}

/* `bulk` is what is left of the message's bulk bytes. */
static dev_status_t take_reply(dev_replies_t *replies, const dev_reply_t *reply, const char **bulk,
                               size_t *bulk_size, dev_error_t *err)
{
    if (reply->id == 0 && reply->status != DEV_OK)
        return dev_fail(err, DEV_ERR_PROTOCOL,
                        "the daemon cannot decode this library's commands: %s",
                        dev_text_printable(reply->text, reply->text_size).text);
    if (reply->id != replies->settled + 1 || reply->id > replies->issued)
        return dev_fail(err, DEV_ERR_PROTOCOL, "reply %" PRIu64 " is out of turn", reply->id);

    dev_awaited_t *awaited = entry(replies, reply->id);
    bool read = awaited->code == DEV_CMD_READ || awaited->size > 0, last = true;
    size_t most = read ? DEV_MIN(awaited->size, *bulk_size) : *bulk_size;
    if (reply->status != DEV_OK) {
        /* To give a read up and then cancel its work is no error. */
        if (reply->status != DEV_ERR_CANCELLED || awaited->data || awaited->failure)
            take_failure(replies, reply, awaited->failure);
    } else if (awaited->code == DEV_CMD_CLOCK) {
        take_clock(&replies->clock, reply);
        if (awaited->reading)
            *awaited->reading = replies->clock;
    } else if (!read && !reply->more) {
        if (awaited->value)
            *awaited->value = reply->value;
    } else if (reply->value > most) {
        return dev_fail(err, DEV_ERR_PROTOCOL,
                        "a reply claims %" PRIu64 " bytes, where %zu are awaited and %zu came",
                        reply->value, awaited->size, *bulk_size);
    } else {
        (read ? take_bytes : take_chunk)(replies, awaited, *bulk, reply->value);
        last = read && awaited->size == 0;
        *bulk += reply->value;
        *bulk_size -= reply->value;
    }
    replies->settled += last;
    return DEV_OK;
}

dev_status_t dev_replies_deliver(dev_replies_t *replies, const dev_record_t *piece,
                                 dev_reader_t *reader, dev_error_t *err)
{
    const char *bulk = piece->bulk;
    size_t bulk_size = piece->bulk_size;
    dev_reader_start(reader, piece->body, piece->body_size);
    while (!dev_reader_done(reader)) {
        msgpack_object object;
        dev_reply_t reply;
        DEV_TRY(dev_reader_next(reader, &object, err));
        DEV_TRY(dev_reply_unpack(&object, &reply, err));
        DEV_TRY(take_reply(replies, &reply, &bulk, &bulk_size, err));
    }
    return DEV_OK;
}

dev_status_t dev_replies_report(dev_replies_t *replies, dev_error_t *err)
{
    dev_status_t status = dev_error_pass(err, &replies->unreported);
    replies->unreported.status = DEV_OK;
    return status;
}
