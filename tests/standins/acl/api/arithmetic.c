/* Operators that combine a tensor, element by element, with another or with scalars. */
#include "tests/standins/acl/core/call.h"

#include <math.h>
#include <stdlib.h>

typedef enum { ADD, MULTIPLY, DIVIDE, CLAMP, AND, OR } operation_t;

/* In `call->scalars`: the second operand or lower bound, then alpha or the upper bound. */
enum { OTHER, EXTRA };

static uint64_t combine_integers(operation_t operation, int64_t x, int64_t y, int64_t extra)
{
    switch (operation) {
    case ADD:
        return (uint64_t)x + (uint64_t)extra * (uint64_t)y;
    case MULTIPLY:
        return (uint64_t)x * (uint64_t)y;
    case CLAMP:
        x = x > extra ? extra : x;
        return x < y ? y : x;
    case AND:
        return x & y;
    default:
        return x | y;
    }
}

static double combine_floats(operation_t operation, double x, double y, double extra)
{
    switch (operation) {
    case ADD:
        return x + (extra == 1 ? y : (float)(extra * y));
    case MULTIPLY:
        return x * y;
    case DIVIDE:
        return x / y;
    default:
        x = x > extra ? extra : x;
        return x < y ? y : x;
    }
}

static uint64_t scalar_code(const sim_call_t *call, int which)
{
    sim_scalar_t scalar = call->scalars[which];
    return scalar.type == SIM_NO_TYPE ? 0 : sim_convert(scalar.type, call->type, scalar.code);
}

static void combine(const sim_call_t *call)
{
    const sim_view_t *a = &call->views[SIM_A], *b = &call->views[SIM_B];
    const sim_view_t *out = &call->views[SIM_OUT];
    uint64_t *xs = sim_read(a), *ys = sim_read(b);
    uint64_t other = scalar_code(call, OTHER), extra = scalar_code(call, EXTRA);
    operation_t operation = (operation_t)call->mode;
    int type = call->type;
    for (int64_t i = 0, count = sim_count(out); i < count; i++) {
        uint64_t x = sim_convert(a->type, type, xs[i]);
        uint64_t y = ys ? sim_convert(b->type, type, ys[i]) : other;
        if (sim_is(type, SIM_INTEGERS))
            x = combine_integers(operation, sim_integer(type, x), sim_integer(type, y),
                                 sim_integer(type, extra));
        else
            x = sim_encode(type, combine_floats(operation, sim_decode(type, x), sim_decode(type, y),
                                                sim_decode(type, extra)));
        xs[i] = sim_convert(type, out->type, x);
    }
    sim_write(out, xs);
    free(xs);
    free(ys);
}

static sim_call_t begin(const char *name, operation_t operation, acl_tensor_t *x, uint64_t types)
{
    sim_call_t call = sim_call(name, combine);
    call.in_place = true;
    call.mode = operation;
    call.type = sim_tensor(&call, SIM_A, "self", x, types)->type;
    call.scalars[OTHER].type = call.scalars[EXTRA].type = SIM_NO_TYPE;
    return call;
}

static void add_tensor(sim_call_t *call, acl_tensor_t *y, uint64_t types)
{
    sim_view_t *a = &call->views[SIM_A], *b = sim_tensor(call, SIM_B, "other", y, types);
    sim_view_t shape = sim_common_shape(a, b, 0);
    sim_require(call, sim_broadcast(a, &shape, 0) && sim_broadcast(b, &shape, 0),
                "self and other do not broadcast");
    call->type = sim_promote(a->type, b->type);
}

static void add_scalar(sim_call_t *call, acl_scalar_t *y, int (*promote)(int tensor, int scalar))
{
    call->scalars[OTHER] = sim_scalar(call, "other", y);
    call->type = promote(call->type, call->scalars[OTHER].type);
}

/* aclnnAdds and aclnnMuls pass the scalar as an f32, even to an integer kernel. The 950 never
 * rounds it to 16 bits; the 910B does, except to multiply bf16. */
static void add_f32_scalar(sim_call_t *call, acl_scalar_t *y)
{
    add_scalar(call, y, sim_promote_scalar);
    sim_scalar_t *other = &call->scalars[OTHER];
    if (!call->error)
        *other = (sim_scalar_t){ACL_F32, sim_convert(other->type, ACL_F32, other->code)};
    if (sim_is(call->type, sim_is_950() ? SIM_HALVES : call->mode == MULTIPLY ? SIM_TYPE(BF16) : 0))
        call->type = ACL_F32;
}

static void add_alpha(sim_call_t *call, acl_scalar_t *alpha)
{
    call->scalars[EXTRA] = sim_scalar(call, "alpha", alpha);
    sim_require(call, sim_can_store(call->scalars[EXTRA].type, call->type),
                "alpha cannot become %s", sim_type_name(call->type));
}

static int finish(sim_call_t *call, acl_tensor_t *out, uint64_t types, uint64_t *bytes,
                  acl_executor_t **executor)
{
    const sim_view_t *a = &call->views[SIM_A],
                     *result = sim_tensor(call, SIM_OUT, "out", out, types);
    uint64_t computable = call->mode >= AND ? SIM_INTEGERS : SIM_ARITHMETIC;
    sim_require(call, sim_is(call->type, computable), "self and other have no common type");
    sim_require(call, sim_can_store(call->type, result->type), "%s cannot be stored as %s",
                sim_type_name(call->type), sim_type_name(result->type));
    sim_require_shape(call, result, a->dims, a->rank);
    return sim_plan(call, bytes, executor);
}

int aclnnAddGetWorkspaceSize(acl_tensor_t *x, acl_tensor_t *y, acl_scalar_t *alpha,
                             acl_tensor_t *out, uint64_t *bytes, acl_executor_t **executor)
{
    sim_call_t call = begin("aclnnAdd", ADD, x, SIM_ARITHMETIC);
    add_tensor(&call, y, SIM_ARITHMETIC);
    add_alpha(&call, alpha);
    return finish(&call, out, SIM_ARITHMETIC, bytes, executor);
}

int aclnnAddsGetWorkspaceSize(acl_tensor_t *x, acl_scalar_t *y, acl_scalar_t *alpha,
                              acl_tensor_t *out, uint64_t *bytes, acl_executor_t **executor)
{
    sim_call_t call = begin("aclnnAdds", ADD, x, SIM_ARITHMETIC);
    add_f32_scalar(&call, y);
    add_alpha(&call, alpha);
    return finish(&call, out, SIM_ARITHMETIC, bytes, executor);
}

int aclnnMulGetWorkspaceSize(acl_tensor_t *x, acl_tensor_t *y, acl_tensor_t *out, uint64_t *bytes,
                             acl_executor_t **executor)
{
    sim_call_t call = begin("aclnnMul", MULTIPLY, x, SIM_ARITHMETIC);
    add_tensor(&call, y, SIM_ARITHMETIC);
    return finish(&call, out, SIM_ARITHMETIC, bytes, executor);
}

int aclnnMulsGetWorkspaceSize(acl_tensor_t *x, acl_scalar_t *y, acl_tensor_t *out, uint64_t *bytes,
                              acl_executor_t **executor)
{
    sim_call_t call = begin("aclnnMuls", MULTIPLY, x, SIM_ARITHMETIC);
    add_f32_scalar(&call, y);
    return finish(&call, out, SIM_ARITHMETIC, bytes, executor);
}

int aclnnDivGetWorkspaceSize(acl_tensor_t *x, acl_tensor_t *y, acl_tensor_t *out, uint64_t *bytes,
                             acl_executor_t **executor)
{
    sim_call_t call = begin("aclnnDiv", DIVIDE, x, SIM_ARITHMETIC);
    add_tensor(&call, y, SIM_ARITHMETIC);
    if (sim_is(call.type, SIM_INTEGERS))
        call.type = ACL_F32;
    return finish(&call, out, SIM_ARITHMETIC, bytes, executor);
}

int aclnnClampGetWorkspaceSize(acl_tensor_t *x, acl_scalar_t *low, acl_scalar_t *high,
                               acl_tensor_t *out, uint64_t *bytes, acl_executor_t **executor)
{
    sim_call_t call = begin("aclnnClamp", CLAMP, x, SIM_ARITHMETIC);
    acl_scalar_t *bounds[] = {[OTHER] = low, [EXTRA] = high};
    for (int i = OTHER; i <= EXTRA; i++) {
        if (bounds[i] || !(low || high)) {
            call.scalars[i] = sim_scalar(&call, "a bound", bounds[i]);
            if (sim_is_950())
                call.type = sim_promote_scalar(call.type, call.scalars[i].type);
        }
    }
    for (int i = OTHER; i <= EXTRA && !call.error; i++) {
        double end = INFINITY;
        if (sim_is(call.type, SIM_INTEGERS))
            end = ldexp(1, sim_type_bits(call.type) - (call.type != ACL_U8));
        double missing = i == EXTRA ? end - 1 : call.type == ACL_U8 ? 0 : -end;
        if (!bounds[i])
            call.scalars[i] = (sim_scalar_t){ACL_F64, sim_encode(ACL_F64, missing)};
    }
    sim_require_rank(&call, &call.views[SIM_A], 1, SIM_MAX_RANK);
    return finish(&call, out, SIM_ARITHMETIC, bytes, executor);
}

int aclnnBitwiseAndScalarGetWorkspaceSize(acl_tensor_t *x, acl_scalar_t *y, acl_tensor_t *out,
                                          uint64_t *bytes, acl_executor_t **executor)
{
    sim_call_t call =
        begin("aclnnBitwiseAndScalar", AND, x, SIM_SIGNED | SIM_TYPE(U8) | SIM_TYPE(U16));
    add_scalar(&call, y, sim_is_950() ? sim_promote_scalar : sim_promote);
    return finish(&call, out, SIM_ARITHMETIC | SIM_TYPE(U16), bytes, executor);
}

int aclnnBitwiseOrTensorGetWorkspaceSize(acl_tensor_t *x, acl_tensor_t *y, acl_tensor_t *out,
                                         uint64_t *bytes, acl_executor_t **executor)
{
    sim_call_t call = begin("aclnnBitwiseOrTensor", OR, x, SIM_INTEGERS);
    add_tensor(&call, y, SIM_INTEGERS);
    return finish(&call, out, sim_is_950() ? SIM_PLAIN : SIM_INTEGERS, bytes, executor);
}

SIM_LAUNCHER(aclnnAdd)
SIM_LAUNCHER(aclnnAdds)
SIM_LAUNCHER(aclnnMul)
SIM_LAUNCHER(aclnnMuls)
SIM_LAUNCHER(aclnnDiv)
SIM_LAUNCHER(aclnnClamp)
SIM_LAUNCHER(aclnnBitwiseAndScalar)
SIM_LAUNCHER(aclnnBitwiseOrTensor)
