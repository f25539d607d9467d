/* Writes and reads. */
#include "client/lib/session/queue/queue.h"

/* In a channel, a write of this size is worth a record of its own, to save the copy into a batch.
 */
#define DIRECT_WRITE_BYTES (8 * DEV_KIB)

static dev_status_t check_transfer(dev_session_t *session, dev_command_code_t code,
                                   dev_tensor_t tensor, size_t offset, const void *data,
                                   size_t size, dev_error_t *err)
{
    const dev_view_t *view = dev_handles_find(&session->tensors, tensor.id, "the handle", err);
    if (!view)
        return DEV_ERR_HANDLE;
    if (code == DEV_CMD_WRITE)
        DEV_TRY(dev_view_check_writable(view, err));
    if (size)
        DEV_TRY(dev_call_require(data));
    return dev_view_check_range(view, offset, size, err);
}

/* Sends a short write from the caller's memory, unless it would have to wait for room. */
static dev_status_t try_directly(dev_session_t *session, uint32_t handle, size_t offset,
                                 const void *data, size_t size, bool *out_sent, dev_error_t *err)
{
    dev_outbox_t *outbox = &session->outbox;
    *out_sent = false;
    if (session->path != &dev_shared_path || size < DIRECT_WRITE_BYTES || outbox->backlog_count)
        return DEV_OK;
    DEV_TRY(dev_queue_send(session, err));
    DEV_TRY(dev_outbox_lend(outbox, handle, offset, data, size, err));
    dev_status_t status = dev_queue_send(session, err);
    *out_sent = outbox->backlog_count == 0;
    dev_outbox_take_back(outbox);
    return status;
}

dev_status_t dev_tensors_write(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                               const void *data, size_t size, bool wait, dev_error_t *err)
{
    DEV_TRY(check_transfer(session, DEV_CMD_WRITE, tensor, offset, data, size, err));
    uint32_t handle = dev_handle_slot(tensor.id);
    if (size <= DEV_BATCH_BULK) {
        bool sent;
        DEV_TRY(try_directly(session, handle, offset, data, size, &sent, err));
        if (sent)
            return DEV_OK;
        dev_command_t command = {.code = DEV_CMD_WRITE,
                                 .target = handle,
                                 .params = {{(int64_t)offset}, {(int64_t)size}}};
        DEV_TRY(dev_queue_reserve(session, 1, size, err));
        dev_outbox_add(&session->outbox, &command, data, size);
        return DEV_OK;
    }
    DEV_TRY(dev_queue_reserve(session, 0, 0, err));
    DEV_TRY(dev_outbox_lend(&session->outbox, handle, offset, data, size, err));
    dev_status_t status =
        wait ? dev_queue_drain_from(session, data, size, err) : dev_queue_nudge(session, err);
    if (status != DEV_OK)
        dev_outbox_take_back(&session->outbox);
    if (dev_wait_gave_up(status))
        dev_error_append(err, "; the tensor may have only a part of the bytes: write them again");
    return status;
}

static dev_status_t write_call(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                               const void *data, size_t size, bool wait)
{
    DEV_TRY(dev_session_enter_as(session, wait ? "dev_tensor_write" : "dev_tensor_write_queued"));
    dev_status_t status =
        dev_tensors_write(session, tensor, offset, data, size, wait, dev_call_error());
    return dev_session_leave(session, dev_session_blame(DEV_CMD_WRITE, status));
}

dev_status_t dev_tensor_write(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                              const void *data, size_t size)
{
    return write_call(session, tensor, offset, data, size, true);
}

dev_status_t dev_tensor_write_queued(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                                     const void *data, size_t size)
{
    return write_call(session, tensor, offset, data, size, false);
}

dev_status_t dev_tensors_read(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                              void *data, size_t size, dev_error_t *failure, uint64_t *out_id,
                              dev_error_t *err)
{
    DEV_TRY(check_transfer(session, DEV_CMD_READ, tensor, offset, data, size, err));
    dev_command_t command = {.code = DEV_CMD_READ,
                             .inputs = {dev_handle_slot(tensor.id)},
                             .params = {{0}, {(int64_t)offset}, {(int64_t)size}}};
    return dev_queue_question(session, command,
                              (dev_awaited_t){.data = data, .size = size, .failure = failure},
                              out_id, err);
}

/* The device's own error goes to `failure`. */
static dev_status_t read_tensor(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                                void *data, size_t size, dev_error_t *failure, dev_error_t *err)
{
    uint64_t id;
    DEV_TRY(dev_tensors_read(session, tensor, offset, data, size, failure, &id, err));
    dev_status_t status = dev_queue_await(session, id, err);
    dev_replies_abandon(&session->replies, id);
    return status;
}

dev_status_t dev_tensor_read(dev_session_t *session, dev_tensor_t tensor, size_t offset, void *data,
                             size_t size)
{
    dev_error_t *err = dev_call_error(), failure;
    failure.status = DEV_OK;
    DEV_TRY(dev_session_enter(session));
    dev_status_t status = dev_session_blame(
        DEV_CMD_READ, read_tensor(session, tensor, offset, data, size, &failure, err));
    return dev_session_leave(session, status == DEV_OK ? dev_error_pass(err, &failure) : status);
}

dev_status_t dev_tensor_read_queued(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                                    void *data, size_t size)
{
    DEV_TRY(dev_session_enter(session));
    uint64_t id;
    dev_status_t status =
        dev_tensors_read(session, tensor, offset, data, size, NULL, &id, dev_call_error());
    return dev_session_leave(session, dev_session_blame(DEV_CMD_READ, status));
}
