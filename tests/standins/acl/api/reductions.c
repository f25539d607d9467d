/* The largest element, and the sum, along some axes. */
#include "tests/standins/acl/core/call.h"

#include <math.h>
#include <stdlib.h>

enum { LARGEST, SUM };

static uint64_t reduce_integers(const sim_call_t *call, const uint64_t *codes)
{
    int64_t result = call->mode == SUM ? 0 : INT64_MIN;
    for (int64_t i = 0; i < call->block; i++) {
        int64_t x = sim_integer(call->type, codes[i]);
        if (call->mode == SUM)
            result = (int64_t)((uint64_t)result + (uint64_t)x);
        else if (x > result)
            result = x;
    }
    return result;
}

static uint64_t reduce_floats(const sim_call_t *call, const uint64_t *codes)
{
    double result = call->mode == SUM ? 0 : -INFINITY;
    for (int64_t i = 0; i < call->block; i++) {
        double x = sim_decode(call->type, codes[i]);
        if (call->mode == SUM)
            result = call->type == ACL_F64 ? result + x : (float)(result + x);
        else if (x > result || isnan(x))
            result = x;
    }
    return sim_encode(call->type, result);
}

/* The reduced axes come last in the input, so each result takes `block` elements in a row. */
static void reduce(const sim_call_t *call)
{
    const sim_view_t *x = &call->views[SIM_A], *out = &call->views[SIM_OUT];
    uint64_t *codes = sim_read(x), *results = sim_calloc(sim_count(out), sizeof *results);
    for (int64_t i = 0, count = sim_count(x); i < count; i++)
        codes[i] = sim_convert(x->type, call->type, codes[i]);
    for (int64_t i = 0, count = sim_count(out); i < count; i++)
        results[i] = (sim_is(call->type, SIM_INTEGERS) ? reduce_integers : reduce_floats)(
            call, codes + i * call->block);
    sim_write(out, results);
    free(codes);
    free(results);
}

static sim_call_t begin(const char *name, acl_tensor_t *self, acl_ints_t *dims, bool keep,
                        acl_tensor_t *out)
{
    sim_call_t call = sim_call(name, reduce);
    sim_view_t *x = sim_tensor(&call, SIM_A, "self", self, SIM_ARITHMETIC);
    const sim_view_t *result = sim_tensor(&call, SIM_OUT, "out", out, SIM_ARITHMETIC);
    sim_ints_t axes = sim_ints(&call, "dims", dims);
    unsigned reduced = axes.count ? 0 : ~0U;
    for (size_t i = 0; i < axes.count; i++) {
        unsigned bit = 1U << sim_axis(&call, x, axes.values[i]);
        sim_require(&call, !(reduced & bit), "dims names an axis twice");
        reduced |= bit;
    }

    sim_view_t shape = {0}, input = *x;
    int kept = 0;
    call.type = result->type;
    call.block = 1;
    for (int axis = 0; axis < input.rank; axis++) {
        bool goes = reduced >> axis & 1;
        if (goes)
            call.block *= input.dims[axis];
        else
            *x = sim_swap(*x, kept++, axis);
        if (!goes || keep)
            shape.dims[shape.rank++] = goes ? 1 : input.dims[axis];
    }
    sim_require_shape(&call, result, shape.dims, shape.rank);
    return call;
}

int aclnnAmaxGetWorkspaceSize(acl_tensor_t *x, acl_ints_t *axes, bool keep, acl_tensor_t *out,
                              uint64_t *bytes, acl_executor_t **executor)
{
    sim_call_t call = begin("aclnnAmax", x, axes, keep, out);
    call.mode = LARGEST;
    sim_require(&call, call.views[SIM_A].type == call.type, "self and out differ in type");
    sim_require(&call, call.block > 0, "a reduced axis is empty");
    return sim_plan(&call, bytes, executor);
}

int aclnnReduceSumGetWorkspaceSize(acl_tensor_t *x, acl_ints_t *axes, bool keep, int type,
                                   acl_tensor_t *out, uint64_t *bytes, acl_executor_t **executor)
{
    sim_call_t call = begin("aclnnReduceSum", x, axes, keep, out);
    call.mode = SUM;
    sim_require(&call, type == call.type, "dtype is not the type of out");
    return sim_plan(&call, bytes, executor);
}

SIM_LAUNCHER(aclnnAmax)
SIM_LAUNCHER(aclnnReduceSum)
