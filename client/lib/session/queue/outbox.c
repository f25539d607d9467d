#include "client/lib/session/queue/outbox.h"

#include <stdlib.h>
#include <string.h>

/* A sealed batch, whose bytes follow it; or else, with no body, what is left of a lent write. */
struct dev_entry {
    STAILQ_ENTRY(dev_entry) link;
    dev_record_t piece;
    uint32_t handle;
    size_t offset;
    char bytes[];
};

void dev_outbox_init(dev_outbox_t *outbox)
{
    dev_writer_init(&outbox->body, outbox->body_bytes, sizeof outbox->body_bytes);
    outbox->commands = outbox->bytes_written = outbox->bulk_size = outbox->backlog_count = 0;
    STAILQ_INIT(&outbox->backlog);
}

static dev_entry_t *append(dev_outbox_t *outbox, size_t bytes)
{
    dev_entry_t *entry = malloc(sizeof *entry + bytes);
    if (entry) {
        STAILQ_INSERT_TAIL(&outbox->backlog, entry, link);
        outbox->backlog_count++;
    }
    return entry;
}

static void discard(dev_outbox_t *outbox, dev_entry_t *entry)
{
    STAILQ_REMOVE(&outbox->backlog, entry, dev_entry, link);
    outbox->backlog_count--;
    free(entry);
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

void dev_outbox_add(dev_outbox_t *outbox, const dev_command_t *command, const void *bulk,
                    size_t bulk_size)
{
    dev_command_pack(command, &outbox->body);
    if (bulk_size)
        memcpy(outbox->bulk_bytes + outbox->bulk_size, bulk, bulk_size);
    outbox->bulk_size += bulk_size;
    outbox->bytes_written += bulk_size;
    outbox->commands++;
    outbox->highest_code = DEV_MAX(outbox->highest_code, command->code);
}

dev_status_t dev_outbox_seal(dev_outbox_t *outbox, dev_error_t *err)
{
    size_t body_size = outbox->body.size, bulk_size = outbox->bulk_size;
    if (body_size == 0)
        return DEV_OK;
    dev_entry_t *batch = append(outbox, body_size + bulk_size);
    if (!batch)
        return dev_out_of_memory(err);
    memcpy(batch->bytes, outbox->body_bytes, body_size);
    memcpy(batch->bytes + body_size, outbox->bulk_bytes, bulk_size);
    batch->piece = (dev_record_t){batch->bytes, batch->bytes + body_size, body_size, bulk_size};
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
    if (size == 0)
        return DEV_OK;
    dev_entry_t *write = append(outbox, 0);
    if (!write)
        return dev_out_of_memory(err);
    write->piece = (dev_record_t){.bulk = (char *)data, .bulk_size = size};
    write->handle = handle;
    write->offset = offset;
    outbox->commands += chunks_in(size);
    outbox->bytes_written += size;
    return DEV_OK;
}

void dev_outbox_take_back(dev_outbox_t *outbox)
{
    dev_entry_t *entry = STAILQ_FIRST(&outbox->backlog);
    while (entry && STAILQ_NEXT(entry, link))
        entry = STAILQ_NEXT(entry, link);
    if (!entry)
        return;
    outbox->commands -= chunks_in(entry->piece.bulk_size);
    outbox->bytes_written -= entry->piece.bulk_size;
    discard(outbox, entry);
}

static dev_record_t next_chunk(dev_outbox_t *outbox, const dev_entry_t *write)
{
    size_t size = DEV_MIN(write->piece.bulk_size, DEV_MAX_BULK);
    dev_command_t command = {.code = DEV_CMD_WRITE,
                             .target = write->handle,
                             .params = {{(int64_t)write->offset}, {(int64_t)size}}};
    dev_writer_t body;
    dev_writer_init(&body, outbox->chunk_command, sizeof outbox->chunk_command);
    dev_command_pack(&command, &body);
    return (dev_record_t){outbox->chunk_command, write->piece.bulk, body.size, size};
}

bool dev_outbox_peek(dev_outbox_t *outbox, bool open_too, dev_record_t *out_piece)
{
    const dev_entry_t *entry = STAILQ_FIRST(&outbox->backlog);
    if (entry)
        *out_piece = entry->piece.body ? entry->piece : next_chunk(outbox, entry);
    else
        *out_piece = (dev_record_t){outbox->body_bytes, outbox->bulk_bytes, outbox->body.size,
                                    outbox->bulk_size};
    return entry || (open_too && outbox->body.size > 0);
}

void dev_outbox_pop(dev_outbox_t *outbox)
{
    dev_entry_t *entry = STAILQ_FIRST(&outbox->backlog);
    if (!entry) {
        outbox->body.size = outbox->bulk_size = 0;
    } else if (entry->piece.body || entry->piece.bulk_size <= DEV_MAX_BULK) {
        discard(outbox, entry);
    } else {
        entry->piece.bulk += DEV_MAX_BULK;
        entry->piece.bulk_size -= DEV_MAX_BULK;
        entry->offset += DEV_MAX_BULK;
    }
}
