/* A user's operator package, with an aclnnMatmul of its own. */
#include "tests/standins/acl/core/product.h"

#include <stdlib.h>

#define NAME "custom aclnnMatmul"

static void multiply(const sim_call_t *call)
{
    sim_multiply(call);
    if (!sim_setting("ACL_STANDIN_CUSTOM_BUG", 0))
        return;
    const sim_view_t *out = &call->views[SIM_OUT];
    uint64_t *codes = sim_read(out);
    for (int64_t i = 0, count = sim_count(out); i < count; i++)
        codes[i] = sim_encode(out->type, -sim_decode(out->type, codes[i]));
    sim_write(out, codes);
    free(codes);
}

int aclnnMatmulGetWorkspaceSize(acl_tensor_t *a, acl_tensor_t *b, acl_tensor_t *out, int8_t math,
                                uint64_t *bytes, acl_executor_t **executor)
{
    sim_call_t call = sim_call(NAME, multiply);
    sim_gather_matmul(&call, a, b, out, math);
    return sim_plan(&call, bytes, executor);
}

int aclnnMatmul(void *workspace, uint64_t bytes, acl_executor_t *executor, acl_stream_t *stream)
{
    return sim_launch(NAME, workspace, bytes, executor, stream);
}
