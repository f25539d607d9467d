#include "client/lib/outbox.h"

#include <stdlib.h>
#include <string.h>

/* A sealed batch, or else what is left of a lent write. */
struct dev_parcel {
    STAILQ_ENTRY(dev_parcel) link;
    dev_message_t *batch;
    uint32_t handle;
    size_t offset, size;
    const char *data;
};

void dev_outbox_init(dev_outbox_t *outbox)
{
    dev_writer_init(&outbox->body, outbox->body_bytes, sizeof outbox->body_bytes);
    outbox->bulk_size = outbox->backlog_count = 0;
    STAILQ_INIT(&outbox->backlog);
}

static dev_status_t append(dev_outbox_t *outbox, dev_parcel_t contents, dev_error_t *err)
{
    dev_parcel_t *parcel = malloc(sizeof *parcel);
    if (!parcel) {
        dev_message_destroy(&contents.batch);
        return dev_out_of_memory(err);
    }
    *parcel = contents;
    STAILQ_INSERT_TAIL(&outbox->backlog, parcel, link);
    outbox->backlog_count++;
    return DEV_OK;
}

static void discard(dev_outbox_t *outbox, dev_parcel_t *parcel)
{
    STAILQ_REMOVE(&outbox->backlog, parcel, dev_parcel, link);
    outbox->backlog_count--;
    dev_message_destroy(&parcel->batch);
    free(parcel);
}

void dev_outbox_destroy(dev_outbox_t *outbox)
{
    while (!STAILQ_EMPTY(&outbox->backlog))
        discard(outbox, STAILQ_FIRST(&outbox->backlog));
}

bool dev_outbox_fits(const dev_outbox_t *outbox, size_t body_size, size_t bulk_size)
{
    return outbox->body.size + body_size <= DEV_BATCH_BODY &&
           bulk_size <= DEV_BATCH_BULK - outbox->bulk_size;
}

bool dev_outbox_is_open(const dev_outbox_t *outbox)
{
    return outbox->body.size > 0;
}

void dev_outbox_add(dev_outbox_t *outbox, const dev_command_t *command, const void *bulk,
                    size_t bulk_size)
{
    dev_command_pack(command, &outbox->body);
    if (bulk_size)
        memcpy(outbox->bulk_bytes + outbox->bulk_size, bulk, bulk_size);
    outbox->bulk_size += bulk_size;
    outbox->bytes_written += bulk_size;
    outbox->commands++;
}

dev_status_t dev_outbox_seal(dev_outbox_t *outbox, dev_error_t *err)
{
    if (outbox->body.size == 0)
        return DEV_OK;
    dev_message_t *batch = dev_message_create(outbox->body_bytes, outbox->body.size,
                                              outbox->bulk_bytes, outbox->bulk_size);
    if (!batch)
        return dev_out_of_memory(err);
    DEV_TRY(append(outbox, (dev_parcel_t){.batch = batch}, err));
    outbox->body.size = outbox->bulk_size = 0;
    return DEV_OK;
}

static size_t chunks_in(size_t size)
{
    return (size + DEV_MAX_BULK - 1) / DEV_MAX_BULK;
}

dev_status_t dev_outbox_lend(dev_outbox_t *outbox, uint32_t handle, size_t offset, const void *data,
                             size_t size, dev_error_t *err)
{
    DEV_TRY(dev_outbox_seal(outbox, err));
    DEV_TRY(append(outbox,
                   (dev_parcel_t){.handle = handle, .offset = offset, .size = size, .data = data},
                   err));
    outbox->commands += chunks_in(size);
    outbox->bytes_written += size;
    return DEV_OK;
}

void dev_outbox_take_back(dev_outbox_t *outbox)
{
    dev_parcel_t *parcel = STAILQ_FIRST(&outbox->backlog);
    while (parcel && STAILQ_NEXT(parcel, link))
        parcel = STAILQ_NEXT(parcel, link);
    if (!parcel)
        return;
    outbox->commands -= chunks_in(parcel->size);
    outbox->bytes_written -= parcel->size;
    discard(outbox, parcel);
}

/* Copies the next chunk of a lent write into a message of its own. */
static dev_message_t *cut_chunk(dev_parcel_t *write)
{
    size_t size = DEV_MIN(write->size, DEV_MAX_BULK);
    dev_command_t command = {.code = DEV_CMD_WRITE,
                             .target = write->handle,
                             .params = {{(int64_t)write->offset}, {(int64_t)size}}};
    char packed[DEV_MAX_COMMAND_BYTES];
    dev_writer_t body;
    dev_writer_init(&body, packed, sizeof packed);
    dev_command_pack(&command, &body);
    dev_message_t *chunk = dev_message_create(packed, body.size, write->data, size);
    if (chunk) {
        write->data += size;
        write->offset += size;
        write->size -= size;
    }
    return chunk;
}

dev_status_t dev_outbox_feed(dev_outbox_t *outbox, dev_stream_t *stream, dev_error_t *err)
{
    dev_parcel_t *parcel = STAILQ_FIRST(&outbox->backlog);
    dev_message_t *message = parcel->batch ? parcel->batch : cut_chunk(parcel);
    if (!message)
        return dev_out_of_memory(err);
    dev_stream_push(stream, message);
    parcel->batch = NULL;
    if (parcel->size == 0)
        discard(outbox, parcel);
    return DEV_OK;
}

size_t dev_outbox_backlog(const dev_outbox_t *outbox)
{
    return outbox->backlog_count;
}
