/* Choosing, keeping and adding a device's kernels. */
#include "client/lib/session/queue/queue.h"

dev_status_t dev_session_use_kernel(dev_session_t *session, uint64_t number)
{
    dev_command_t command = {.code = DEV_CMD_USE_KERNEL, .params = {{0}, {(int64_t)number}}};
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session, dev_queue_ask(session, command, NULL, dev_call_error()));
}

dev_status_t dev_session_keep_kernel(dev_session_t *session)
{
    dev_command_t command = {.code = DEV_CMD_KEEP_KERNEL};
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session, dev_queue_ask(session, command, NULL, dev_call_error()));
}

/* The bytes travel as a tensor. */
static dev_status_t add(dev_session_t *session, const void *bundle, size_t size, dev_error_t *err)
{
    if (size == 0 || size > DEV_MAX_BUNDLE_BYTES)
        return dev_fail(err, DEV_ERR_LIMIT, "the bundle has %zu bytes, but must have from 1 to %d",
                        size, DEV_MAX_BUNDLE_BYTES);
    dev_tensor_t tensor;
    DEV_TRY(
        dev_tensors_create(session, &(dev_layout_t){DEV_UINT8, 1, {(int64_t)size}}, &tensor, err));
    dev_command_t command = {.code = DEV_CMD_ADD_KERNELS, .inputs = {dev_handle_slot(tensor.id)}};
    dev_status_t status = dev_tensors_write(session, tensor, 0, bundle, size, true, err);
    if (status == DEV_OK)
        status = dev_queue_ask(session, command, NULL, err);
    if (status == DEV_OK) /* it may run more than it said at hello, and refuses the rest itself */
        session->caps = dev_caps_all();
    dev_error_t later;
    dev_tensors_free(session, &tensor, &later); /* a session that is lost says so again */
    return status;
}

dev_status_t dev_session_add_kernels(dev_session_t *session, const void *bundle, size_t size)
{
    DEV_TRY(dev_call_require(bundle));
    DEV_TRY(dev_session_enter(session));
    return dev_session_leave(session, add(session, bundle, size, dev_call_error()));
}
