#include "server/worker/session.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

dev_status_t session_create(device_t *device, const admission_t *admission,
                            const int fds[DEV_CHANNEL_FDS], session_t **out_session,
                            dev_error_t *err)
{
    dev_channel_t *channel;
    DEV_TRY(dev_channel_attach(fds, &channel, err));
    session_t *session = calloc(1, sizeof *session);
    if (!session || dev_reader_init(&session->reader, err) != DEV_OK) {
        free(session);
        dev_channel_destroy(&channel);
        return dev_out_of_memory(err);
    }
    session->channel = channel;
    session->admission = *admission;
    session->account = (account_t){device, 0, admission->user.limits.session_memory};
    unreported_init(&session->unreported);
    dev_writer_init(&session->replies, session->reply_bytes, sizeof session->reply_bytes);
    *out_session = session;
    return DEV_OK;
}

void session_close(session_t *session)
{
    dev_channel_destroy(&session->channel);
    for (size_t handle = 0; handle < session->tensor_capacity; handle++)
        if (session->tensors[handle])
            session_unbind(session, handle);
}

void session_destroy(session_t **session)
{
    unreported_clear(&(*session)->unreported);
    dev_reader_destroy(&(*session)->reader);
    free((*session)->tensors);
    free(*session);
    *session = NULL;
}

/* ---- Commands in ---- */

static bool batch_done(const session_t *session)
{
    return dev_reader_done(&session->reader) && session->bulk_size == 0;
}

/* The peer can change the ring at any time, so the body is decoded from a copy. */
static bool fetch_batch(session_t *session)
{
    if (session->has_batch)
        dev_channel_release(session->channel);
    dev_record_t record;
    session->has_batch = dev_channel_peek(session->channel, &record);
    if (!session->has_batch)
        return false;
    memcpy(session->body, record.body, record.body_size);
    dev_reader_start(&session->reader, session->body, record.body_size);
    session->bulk = record.bulk;
    session->bulk_size = record.bulk_size;
    return true;
}

static dev_status_t decode(session_t *session, dev_error_t *err)
{
    if (dev_reader_done(&session->reader))
        return dev_fail(err, DEV_ERR_PROTOCOL, "%zu bulk bytes belong to no write",
                        session->bulk_size);
    msgpack_object object;
    DEV_TRY(dev_reader_next(&session->reader, &object, err));
    DEV_TRY(dev_command_unpack(&object, &session->command, err));
    if (session->command.code != DEV_CMD_WRITE)
        return DEV_OK;
    int64_t size = session->command.params[1].integer;
    if ((uint64_t)size > session->bulk_size)
        return dev_fail(err, DEV_ERR_PROTOCOL,
                        "a write claims %" PRId64 " bytes, but the message has %zu left", size,
                        session->bulk_size);
    session->payload = session->bulk;
    session->bulk += size;
    session->bulk_size -= (size_t)size;
    return DEV_OK;
}

bool session_fetch(session_t *session)
{
    while (batch_done(session))
        if (!fetch_batch(session))
            return false;
    session->has_command = true;
    session->command_number++;
    session->bytes_read = 0;
    session->malformed.status = decode(session, &session->malformed);
    if (session->malformed.status != DEV_OK) {
        /* There is no telling where the next command or its bulk bytes start. */
        dev_reader_start(&session->reader, session->body, 0);
        session->bulk_size = 0;
    }
    return true;
}

/* ---- Handles ---- */

tensor_t *session_find(const session_t *session, uint64_t handle)
{
    return handle < session->tensor_capacity ? session->tensors[handle] : NULL;
}

dev_status_t session_prepare_handle(session_t *session, uint64_t handle, dev_error_t *err)
{
    if (handle < 1 || handle > DEV_MAX_HANDLE)
        return dev_fail(err, DEV_ERR_HANDLE, "the handle is %" PRIu64 ", but must be from 1 to %u",
                        handle, DEV_MAX_HANDLE);
    if (session_find(session, handle))
        return dev_fail(err, DEV_ERR_HANDLE, "handle %" PRIu64 " is in use", handle);
    size_t old = session->tensor_capacity, capacity = DEV_MAX(old, 64);
    while (capacity <= handle)
        capacity *= 2;
    if (capacity == old)
        return DEV_OK;
    tensor_t **tensors = realloc(session->tensors, capacity * sizeof *tensors);
    if (!tensors)
        return dev_out_of_memory(err);
    memset(tensors + old, 0, (capacity - old) * sizeof *tensors);
    session->tensors = tensors;
    session->tensor_capacity = capacity;
    return DEV_OK;
}

static void release_tensor(tensor_t *tensor)
{
    storage_release(&tensor->storage);
    fault_release(&tensor->fault);
}

dev_status_t session_bind(session_t *session, uint64_t handle, tensor_t tensor, dev_error_t *err)
{
    tensor_t *bound = session->tensors[handle] = malloc(sizeof *bound);
    if (!bound) {
        release_tensor(&tensor);
        return dev_out_of_memory(err);
    }
    *bound = tensor;
    return DEV_OK;
}

void session_unbind(session_t *session, uint64_t handle)
{
    release_tensor(session->tensors[handle]);
    free(session->tensors[handle]);
    session->tensors[handle] = NULL;
}

/* ---- Replies out ---- */

bool session_reserve_reply(session_t *session, const dev_reply_t *last, size_t bulk_size,
                           char **out_bulk)
{
    dev_writer_t *replies = &session->replies;
    size_t held = replies->size;
    if (last)
        dev_reply_pack(last, replies);
    dev_record_t record;
    bool reserved = dev_channel_reserve(session->channel, replies->size, bulk_size, &record);
    if (reserved) {
        memcpy(record.body, replies->data, replies->size);
        *out_bulk = record.bulk;
    }
    replies->size = held;
    return reserved;
}

void session_commit_reply(session_t *session)
{
    dev_channel_commit(session->channel);
    session->replies.size = 0;
    session->trimmed = false;
}

bool session_reply(session_t *session, const dev_reply_t *last)
{
    char *no_bulk;
    if (!session_reserve_reply(session, last, 0, &no_bulk))
        return false;
    session_commit_reply(session);
    return true;
}
