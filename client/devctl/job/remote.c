#include "client/devctl/job/remote.h"

dev_status_t ctl_remote_queue(dev_session_t *session, const dev_op_t *op,
                              const ctl_tensors_t *tensors, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    return ctl_call(dev_op_run(session, def, tensors->operands, def->operand_count, op->params,
                               def->param_count),
                    err);
}

dev_status_t ctl_remote_write(dev_session_t *session, dev_tensor_t tensor,
                              const dev_operand_t *operand, dev_error_t *err)
{
    size_t bytes = dev_operand_bytes(operand);
    return ctl_call(dev_tensor_write(session, tensor, 0, operand->data, bytes), err);
}

dev_status_t ctl_remote_read(dev_session_t *session, dev_tensor_t tensor,
                             const dev_operand_t *operand, dev_error_t *err)
{
    size_t bytes = dev_operand_bytes(operand);
    return ctl_call(dev_tensor_read(session, tensor, 0, operand->data, bytes), err);
}
