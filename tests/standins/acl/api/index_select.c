/* Slices picked by index. */
#include "tests/standins/acl/core/call.h"

#include <inttypes.h>
#include <stdlib.h>

static void select_slices(const sim_call_t *call)
{
    const sim_view_t *x = &call->views[SIM_A], *index = &call->views[SIM_INDEX];
    int axis = (int)call->mode;
    uint64_t *picks = sim_read(index);
    for (int64_t i = 0, count = sim_count(index); i < count; i++) {
        int64_t pick = sim_integer(index->type, picks[i]);
        if (pick < 0 || pick >= x->dims[axis])
            sim_misuse(call->name, "index %" PRId64 " is outside an axis of %" PRId64, pick,
                       x->dims[axis]);
        sim_view_t from = sim_select(*x, axis, pick),
                   to = sim_select(call->views[SIM_OUT], axis, i);
        uint64_t *codes = sim_read(&from);
        sim_write(&to, codes);
        free(codes);
    }
    free(picks);
}

int aclnnIndexSelectGetWorkspaceSize(acl_tensor_t *x, int64_t axis, acl_tensor_t *index,
                                     acl_tensor_t *out, uint64_t *bytes, acl_executor_t **executor)
{
    sim_call_t call = sim_call("aclnnIndexSelect", select_slices);
    const sim_view_t *from = sim_tensor(&call, SIM_A, "self", x, SIM_PLAIN);
    const sim_view_t *picks =
        sim_tensor(&call, SIM_INDEX, "index", index, SIM_TYPE(I32) | SIM_TYPE(I64));
    const sim_view_t *to = sim_tensor(&call, SIM_OUT, "out", out, UINT64_C(1) << from->type);
    call.mode = sim_axis(&call, from, axis);
    sim_require_rank(&call, picks, 0, 1);
    sim_view_t shape = sim_slice(*from, (int)call.mode, 0, sim_count(picks));
    sim_require_shape(&call, to, shape.dims, shape.rank);
    sim_require_dense(&call, picks);
    sim_require_dense(&call, to);
    return sim_plan(&call, bytes, executor);
}

SIM_LAUNCHER(aclnnIndexSelect)
