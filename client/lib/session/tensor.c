/* Making and freeing tensors and views. */
#include "client/lib/session/queue/queue.h"

dev_status_t dev_tensors_adopt(dev_session_t *session, const dev_view_t *view,
                               dev_command_t *command, dev_tensor_t *out_tensor, dev_error_t *err)
{
    DEV_TRY(dev_call_require(out_tensor));
    const int64_t room = dev_divide_up((int64_t)dev_command_bytes(command), DEV_MAX_COMMAND_BYTES);
    DEV_TRY(dev_queue_reserve(session, (size_t)room, 0, err));
    DEV_TRY(dev_handles_add(&session->tensors, view, &out_tensor->id, err));
    command->target = dev_handle_slot(out_tensor->id);
    dev_outbox_add(&session->outbox, command, NULL, 0);
    return DEV_OK;
}

dev_status_t dev_tensors_create(dev_session_t *session, const dev_layout_t *layout,
                                dev_tensor_t *out_tensor, dev_error_t *err)
{
    DEV_TRY(dev_call_require(layout));
    dev_command_t command = {.code = DEV_CMD_CREATE, .params = {{layout->dtype}}};
    dev_params_put_shape(command.params + 1, layout);
    dev_view_t view;
    DEV_TRY(dev_view_create(&command, ++session->storages, &view, err));
    return dev_tensors_adopt(session, &view, &command, out_tensor, err);
}

dev_status_t dev_tensor_create(dev_session_t *session, const dev_layout_t *layout,
                               dev_tensor_t *out_tensor)
{
    DEV_TRY(dev_session_enter(session));
    dev_status_t status = dev_tensors_create(session, layout, out_tensor, dev_call_error());
    return dev_session_leave(session, dev_session_blame(DEV_CMD_CREATE, status));
}

dev_status_t dev_tensors_free(dev_session_t *session, dev_tensor_t *tensor, dev_error_t *err)
{
    if (!dev_handles_find(&session->tensors, tensor->id, "the handle", err))
        return DEV_ERR_HANDLE;
    dev_command_t command = {.code = DEV_CMD_FREE, .target = dev_handle_slot(tensor->id)};
    DEV_TRY(dev_queue_command(session, &command, err));
    dev_handles_remove(&session->tensors, tensor->id);
    tensor->id = 0;
    return DEV_OK;
}

dev_status_t dev_tensor_free(dev_session_t *session, dev_tensor_t *tensor)
{
    if (!tensor || !tensor->id)
        return DEV_OK;
    DEV_TRY(dev_session_enter(session));
    dev_status_t status = dev_tensors_free(session, tensor, dev_call_error());
    return dev_session_leave(session, dev_session_blame(DEV_CMD_FREE, status));
}

static dev_status_t look_up(dev_session_t *session, const char *function, dev_tensor_t tensor,
                            dev_operand_t *out_operand)
{
    DEV_TRY(dev_session_enter_as(session, function));
    const dev_view_t *view =
        dev_handles_find(&session->tensors, tensor.id, "the handle", dev_call_error());
    if (!view) {
        dev_session_leave(session, DEV_ERR_HANDLE);
        return DEV_ERR_HANDLE;
    }
    dev_operand_assign(out_operand, &view->operand);
    return dev_session_leave(session, DEV_OK);
}

dev_status_t dev_tensor_layout(dev_session_t *session, dev_tensor_t tensor,
                               dev_layout_t *out_layout)
{
    dev_operand_t operand;
    DEV_TRY(dev_call_require(out_layout));
    DEV_TRY(look_up(session, __func__, tensor, &operand));
    *out_layout = operand.layout;
    return DEV_OK;
}

dev_status_t dev_tensor_strides(dev_session_t *session, dev_tensor_t tensor,
                                int64_t out_strides[DEV_MAX_RANK])
{
    dev_operand_t operand;
    DEV_TRY(dev_call_require(out_strides));
    DEV_TRY(look_up(session, __func__, tensor, &operand));
    for (uint32_t i = 0; i < operand.layout.rank; i++)
        out_strides[i] = dev_operand_stride(&operand, i);
    return DEV_OK;
}

static dev_status_t derive(dev_session_t *session, dev_tensor_t tensor, dev_command_t *command,
                           dev_tensor_t *out_view, dev_error_t *err)
{
    const dev_view_t *base = dev_handles_find(&session->tensors, tensor.id, "the base", err);
    if (!base)
        return DEV_ERR_HANDLE;
    dev_view_t view;
    DEV_TRY(dev_view_derive(base, command, &view, err));
    command->inputs[0] = dev_handle_slot(tensor.id);
    return dev_tensors_adopt(session, &view, command, out_view, err);
}

static dev_status_t make_view(dev_session_t *session, dev_tensor_t tensor, dev_command_t command,
                              dev_tensor_t *out_view)
{
    DEV_TRY(dev_session_enter(session));
    dev_status_t status = derive(session, tensor, &command, out_view, dev_call_error());
    return dev_session_leave(session, dev_session_blame(command.code, status));
}

dev_status_t dev_tensor_view_rows(dev_session_t *session, dev_tensor_t tensor, int64_t first,
                                  int64_t count, dev_tensor_t *out_view)
{
    dev_command_t command = {.code = DEV_CMD_VIEW_ROWS, .params = {{first}, {count}}};
    return make_view(session, tensor, command, out_view);
}

dev_status_t dev_tensor_view_shape(dev_session_t *session, dev_tensor_t tensor, uint32_t rank,
                                   const int64_t *shape, dev_tensor_t *out_view)
{
    dev_command_t command = {.code = DEV_CMD_VIEW_SHAPE, .params = {{rank}}};
    if (rank)
        DEV_TRY(dev_call_require(shape));
    for (uint32_t i = 0; rank <= DEV_MAX_RANK && i < rank; i++)
        command.params[1 + i].integer = shape[i];
    return make_view(session, tensor, command, out_view);
}

dev_status_t dev_tensor_view_strided(dev_session_t *session, dev_tensor_t tensor,
                                     const dev_layout_t *layout, const int64_t *strides,
                                     size_t offset, dev_tensor_t *out_view)
{
    DEV_TRY(dev_call_require(layout));
    dev_command_t command = {.code = DEV_CMD_VIEW_STRIDED,
                             .params = {{(int64_t)offset}, {layout->dtype}},
                             .data = (const char *)strides,
                             .data_size = strides ? layout->rank * sizeof *strides : 0};
    dev_params_put_shape(command.params + 2, layout);
    return make_view(session, tensor, command, out_view);
}

dev_status_t dev_tensor_view_elements(dev_session_t *session, dev_tensor_t tensor,
                                      dev_tensor_t *out_view)
{
    return make_view(session, tensor, (dev_command_t){.code = DEV_CMD_VIEW_ELEMENTS}, out_view);
}

dev_status_t dev_tensor_view_scales(dev_session_t *session, dev_tensor_t tensor,
                                    dev_tensor_t *out_view)
{
    return make_view(session, tensor, (dev_command_t){.code = DEV_CMD_VIEW_SCALES}, out_view);
}
