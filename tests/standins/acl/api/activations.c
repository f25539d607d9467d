/* Activations, computed in f32 and rounded once. */
#include "tests/standins/acl/core/call.h"

#include <math.h>
#include <stdlib.h>

typedef enum { GELU_ERF, GELU_TANH, RELU, SILU, SIGMOID } activation_t;

static float apply(activation_t activation, float x)
{
    switch (activation) {
    case GELU_ERF:
        return x * (erfcf(-x * (float)M_SQRT1_2) / 2);
    case GELU_TANH:
        return x / (1 + expf(-(float)(M_2_SQRTPI * M_SQRT2) * (x + 0.044715F * x * x * x)));
    case SILU:
        return x / (1 + expf(-x));
    default:
        return 1 / (1 + expf(-x));
    }
}

static void activate(const sim_call_t *call)
{
    const sim_view_t *out = &call->views[SIM_OUT];
    uint64_t *codes = sim_read(&call->views[SIM_A]);
    for (int64_t i = 0, count = sim_count(out); i < count; i++) {
        double x = sim_decode(out->type, codes[i]);
        if (call->mode != RELU)
            codes[i] = sim_encode(out->type, apply((activation_t)call->mode, (float)x));
        else if (x <= 0)
            codes[i] = 0;
    }
    sim_write(out, codes);
    free(codes);
}

static int plan(const char *name, activation_t activation, acl_tensor_t *self, acl_tensor_t *out,
                uint64_t *bytes, acl_executor_t **executor)
{
    uint64_t types = SIM_FLOATS;
    if (activation == RELU)
        types |= SIM_TYPE(I8) | SIM_TYPE(I32) | SIM_TYPE(I64);
    sim_call_t call = sim_call(name, activate);
    const sim_view_t *x = sim_tensor(&call, SIM_A, "self", self, types);
    const sim_view_t *y = sim_tensor(&call, SIM_OUT, "out", out, types);
    call.in_place = true;
    call.mode = activation;
    sim_require(&call, x->type == y->type, "self and out differ in type");
    sim_require_shape(&call, y, x->dims, x->rank);
    return sim_plan(&call, bytes, executor);
}

int aclnnReluGetWorkspaceSize(acl_tensor_t *x, acl_tensor_t *out, uint64_t *bytes,
                              acl_executor_t **executor)
{
    return plan("aclnnRelu", RELU, x, out, bytes, executor);
}

int aclnnGeluV2GetWorkspaceSize(acl_tensor_t *x, int64_t approximate, acl_tensor_t *out,
                                uint64_t *bytes, acl_executor_t **executor)
{
    if (approximate != GELU_ERF && approximate != GELU_TANH)
        return sim_reject(ACLNN_BAD_ARGUMENT, "aclnnGeluV2", "approximate must be 0 or 1");
    return plan("aclnnGeluV2", (activation_t)approximate, x, out, bytes, executor);
}

int aclnnSiluGetWorkspaceSize(acl_tensor_t *x, acl_tensor_t *out, uint64_t *bytes,
                              acl_executor_t **executor)
{
    return plan("aclnnSilu", SILU, x, out, bytes, executor);
}

int aclnnSigmoidGetWorkspaceSize(acl_tensor_t *x, acl_tensor_t *out, uint64_t *bytes,
                                 acl_executor_t **executor)
{
    return plan("aclnnSigmoid", SIGMOID, x, out, bytes, executor);
}

SIM_LAUNCHER(aclnnRelu)
SIM_LAUNCHER(aclnnGeluV2)
SIM_LAUNCHER(aclnnSilu)
SIM_LAUNCHER(aclnnSigmoid)
