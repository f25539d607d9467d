/* Cast, copy and fill. */
#include "tests/standins/acl/core/call.h"

#include <stdlib.h>

static void convert(const sim_call_t *call)
{
    const sim_view_t *x = &call->views[SIM_A], *out = &call->views[SIM_OUT];
    /* The device reaches e2m1 only from bf16, so wider types are rounded twice. */
    int through = out->type == ACL_E2M1 ? ACL_BF16 : out->type;
    uint64_t *codes = sim_read(x);
    for (int64_t i = 0, count = sim_count(out); i < count; i++)
        codes[i] = sim_convert(through, out->type, sim_convert(x->type, through, codes[i]));
    sim_write(out, codes);
    free(codes);
}

static bool has_cast(int from, int to)
{
    if (to == ACL_I4)
        return from == ACL_I32 && sim_is_950();
    if (!sim_is(from, SIM_MX) && !sim_is(to, SIM_MX))
        return true;
    return sim_is(from, SIM_FLOATS) || sim_is(to, SIM_FLOATS) ||
           (sim_is(from, SIM_FP8) && to == ACL_E2M1) || (from == ACL_E2M1 && sim_is(to, SIM_FP8));
}

int aclnnCastGetWorkspaceSize(acl_tensor_t *x, int type, acl_tensor_t *out, uint64_t *bytes,
                              acl_executor_t **executor)
{
    sim_call_t call = sim_call("aclnnCast", convert);
    const sim_view_t *from = sim_tensor(&call, SIM_A, "self", x, SIM_PLAIN | SIM_MX);
    const sim_view_t *to =
        sim_tensor(&call, SIM_OUT, "out", out, SIM_PLAIN | SIM_MX | SIM_TYPE(I4));
    call.in_place = true;
    sim_require(&call, type == to->type, "dtype is %s but out is %s", sim_type_name(type),
                sim_type_name(to->type));
    sim_require(&call, has_cast(from->type, to->type), "there is no cast from %s to %s",
                sim_type_name(from->type), sim_type_name(to->type));
    sim_require_shape(&call, to, from->dims, from->rank);
    if (from->type == ACL_E2M1 || to->type == ACL_I4)
        sim_require_dense(&call, from);
    if (sim_type_bits(to->type) == 4)
        sim_require_dense(&call, to);
    return sim_plan(&call, bytes, executor);
}

static bool has_copy(int from, int to)
{
    if (from == to || (sim_is(from, SIM_PLAIN) && sim_is(to, SIM_PLAIN)))
        return true;
    return (sim_is(from, SIM_FP8) && sim_is(to, SIM_FLOATS)) ||
           (from == ACL_F32 && sim_is(to, SIM_FP8));
}

int aclnnInplaceCopyGetWorkspaceSize(acl_tensor_t *out, acl_tensor_t *x, uint64_t *bytes,
                                     acl_executor_t **executor)
{
    uint64_t types = SIM_PLAIN | SIM_FP8 | SIM_TYPE(E8M0);
    sim_call_t call = sim_call("aclnnInplaceCopy", convert);
    const sim_view_t *to = sim_tensor(&call, SIM_OUT, "selfRef", out, types);
    sim_view_t *from = sim_tensor(&call, SIM_A, "src", x, types);
    call.in_place = true;
    sim_require(&call, has_copy(from->type, to->type), "there is no copy from %s to %s",
                sim_type_name(from->type), sim_type_name(to->type));
    sim_require(&call, sim_broadcast(from, to, 0), "src does not broadcast to selfRef");
    return sim_plan(&call, bytes, executor);
}

static void fill(const sim_call_t *call)
{
    const sim_view_t *out = &call->views[SIM_OUT];
    int64_t count = sim_count(out);
    uint64_t *codes = sim_calloc(count, sizeof *codes);
    uint64_t code = sim_convert(call->scalars[0].type, out->type, call->scalars[0].code);
    for (int64_t i = 0; i < count; i++)
        codes[i] = code;
    sim_write(out, codes);
    free(codes);
}

int aclnnInplaceFillScalarGetWorkspaceSize(acl_tensor_t *out, acl_scalar_t *value, uint64_t *bytes,
                                           acl_executor_t **executor)
{
    sim_call_t call = sim_call("aclnnInplaceFillScalar", fill);
    const sim_view_t *to = sim_tensor(&call, SIM_OUT, "selfRef", out, SIM_PLAIN);
    call.scalars[0] = sim_scalar(&call, "value", value);
    sim_require(&call, sim_can_store(call.scalars[0].type, to->type), "value cannot become %s",
                sim_type_name(to->type));
    return sim_plan(&call, bytes, executor);
}

SIM_LAUNCHER(aclnnCast)
SIM_LAUNCHER(aclnnInplaceCopy)
SIM_LAUNCHER(aclnnInplaceFillScalar)
