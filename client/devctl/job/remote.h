/* Runs the reference's ops (dev_op_t) on a device, through the public API. */
#ifndef DEVCTL_JOB_REMOTE_H
#define DEVCTL_JOB_REMOTE_H

#include "client/devctl/cli/target.h"
#include "kernels/reference/host.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the name */
#define FOR_EACH_OPERAND(i, op)                                                                    \
    for (unsigned i = 0; (i) < DEV_MAX_OPERANDS; (i)++)                                            \
        if ((op)->operands[i].layout.dtype)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The device's side of an op's operands. An absent input is "no tensor". */
typedef union {
    dev_tensor_t operands[DEV_MAX_OPERANDS];
    struct {
        dev_tensor_t out, in[DEV_MAX_INPUTS];
    };
} ctl_tensors_t;

/* Queues a checked op. Its operands are not read. */
dev_status_t ctl_remote_queue(dev_session_t *session, const dev_op_t *op,
                              const ctl_tensors_t *tensors, dev_error_t *err);

/* Move all the bytes of a host operand, to or from a tensor of its dev_operand_storage(). */
dev_status_t ctl_remote_write(dev_session_t *session, dev_tensor_t tensor,
                              const dev_operand_t *operand, dev_error_t *err);
dev_status_t ctl_remote_read(dev_session_t *session, dev_tensor_t tensor,
                             const dev_operand_t *operand, dev_error_t *err);

#endif
