#include "server/backends/ascend/route.h"

#include "server/backends/ascend/memory.h"

dev_status_t route_queue(npu_t *npu, const route_t *route, const dev_op_t *op,
                         const dev_operand_t *counts, dev_error_t *err)
{
    DEV_TRY(gpu_memory_prepare(npu->tensors, op, err));
    weights_forget(npu, op->out.data, dev_layout_data_bytes(&op->out.layout));
    weights_forget(npu, op->out.scales, dev_layout_scale_bytes(&op->out.layout));
    npu->error.status = DEV_OK;
    npu->op = op;
    npu->counts = counts;
    route->run(npu, route, op);
    scratch_end_op(npu);
    if (npu_failed(npu))
        *err = npu->error;
    /* ACL allocates for itself too, and cannot ask for what the pools have cached. */
    if (npu->error.status == DEV_ERR_NO_MEMORY)
        npu_memory_relieve(npu);
    return npu->error.status;
}
