#include "client/devctl/job/remote.h"

static dev_status_t queue_matmul(dev_session_t *session, const dev_op_t *op,
                                 const ctl_tensors_t *tensors)
{
    const dev_tensor_t *in = tensors->in;
    dev_matmul_options_t options = {
        .size = sizeof options,
        .transpose_a = op->args.matmul.transpose_a,
        .transpose_b = op->args.matmul.transpose_b,
        .bias = in[DEV_IN_BIAS],
    };
    if (op->code == DEV_OP_MATMUL)
        return dev_matmul(session, in[DEV_IN_A], in[DEV_IN_B], tensors->out, &options);
    return dev_grouped_matmul(session, in[DEV_IN_A], in[DEV_IN_B], in[DEV_IN_COUNTS], tensors->out,
                              &options);
}

dev_status_t ctl_remote_queue(dev_session_t *session, const dev_op_t *op,
                              const ctl_tensors_t *tensors, dev_error_t *err)
{
    dev_tensor_t in = tensors->in[DEV_IN_SOURCE], indices = tensors->in[DEV_IN_INDICES];
    dev_tensor_t out = tensors->out;
    switch (op->code) {
    case DEV_OP_COPY:
        return ctl_call(dev_copy(session, in, out), err);
    case DEV_OP_FILL:
        return ctl_call(dev_fill(session, op->args.fill_value, out), err);
    case DEV_OP_CAST:
        return ctl_call(dev_cast(session, in, out), err);
    case DEV_OP_MATMUL:
    case DEV_OP_GROUPED_MATMUL:
        return ctl_call(queue_matmul(session, op, tensors), err);
    case DEV_OP_QUANTIZE: {
        const dev_quantize_args_t *args = &op->args.quantize;
        dev_quantize_options_t options = {.size = sizeof options,
                                          .scale_rounding = args->scale_rounding,
                                          .per_tensor = args->per_tensor};
        return ctl_call(dev_quantize(session, in, out, &options), err);
    }
    case DEV_OP_DEQUANTIZE:
        return ctl_call(dev_dequantize(session, in, out), err);
    case DEV_OP_ACTIVATE: {
        /* Not the arguments' alpha and limit, whose defaults only one function accepts. */
        const dev_activate_args_t *args = &op->args.activate;
        dev_activate_options_t options = {sizeof options, args->gate, (float)op->params[2].real,
                                          (float)op->params[3].real};
        return ctl_call(dev_activate(session, args->function, in, out, &options), err);
    }
    case DEV_OP_GATHER_ROWS:
        return ctl_call(dev_gather_rows(session, in, indices, out), err);
    case DEV_OP_SUM_ROWS:
        return ctl_call(dev_sum_rows(session, in, indices, tensors->in[DEV_IN_WEIGHTS], out), err);
    default:
        break;
    }
    return dev_fail(err, DEV_ERR_UNSUPPORTED, "devctl cannot queue op %d", (int)op->code);
}

dev_status_t ctl_remote_write(dev_session_t *session, dev_tensor_t tensor,
                              const dev_operand_t *operand, dev_error_t *err)
{
    size_t bytes = dev_layout_bytes(&operand->layout);
    return ctl_call(dev_tensor_write(session, tensor, 0, operand->data, bytes), err);
}

dev_status_t ctl_remote_read(dev_session_t *session, dev_tensor_t tensor,
                             const dev_operand_t *operand, dev_error_t *err)
{
    size_t bytes = dev_layout_bytes(&operand->layout);
    return ctl_call(dev_tensor_read(session, tensor, 0, operand->data, bytes), err);
}
