/* To and from MX blocks. */
#include "kernels/formats.h"
#include "tests/standins/acl/core/product.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FLOOR_OF_LARGEST, CEILING_OF_QUOTIENT };

static dev_minifloat_t format_of(int type)
{
    if (type == ACL_E2M1)
        return dev_format_e2m1();
    return type == ACL_E4M3 ? dev_format_e4m3() : dev_format_e5m2();
}

static int64_t scales_in_a_row(const sim_call_t *call)
{
    return 2 * sim_ceil_div(sim_dim(&call->views[SIM_A], -1), 2 * call->block);
}

static int choose_scale(const sim_call_t *call, const float *values, int64_t count)
{
    dev_minifloat_t format = format_of(call->type);
    float top = dev_minifloat_to_f32(format, format.largest), largest = 0;
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            return DEV_E8M0_NAN;
        largest = fmaxf(largest, fabsf(values[i]));
    }
    if (call->mode == FLOOR_OF_LARGEST) {
        int code = largest > 0 ? ilogbf(largest) - ilogbf(top) + 127 : 0;
        return code < 0 ? 0 : code;
    }
    uint32_t quotient = dev_f32_bits(largest / top), mantissa = quotient & 0x7FFFFF;
    int code = (int)(quotient >> 23);
    return code + (code ? code < 254 && mantissa > 0 : mantissa > 0x400000);
}

/* The kernel multiplies by the scale's reciprocal, for which it takes 0 under the least scale, and
 * NaN under NaN. FP4 has no code for that. Elements saturate. */
static uint64_t encode(const sim_call_t *call, float value, int scale)
{
    if (scale == DEV_E8M0_NAN)
        return call->type == ACL_E2M1 ? 0 : 0x7F;
    return dev_minifloat_saturate(format_of(call->type),
                                  scale ? ldexpf(value, 127 - scale) : value * 0);
}

static void quantise(const sim_call_t *call)
{
    const sim_view_t *x = &call->views[SIM_A];
    int64_t length = sim_dim(x, -1), rows = sim_count(x) / length, width = scales_in_a_row(call);
    float *values = sim_read_floats(x);
    uint64_t *codes = sim_calloc(rows * length, sizeof *codes);
    uint64_t *scales = sim_calloc(rows * width, sizeof *scales);
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t k = 0; k < length; k += call->block) {
            int64_t at = row * length + k,
                    count = length - k < call->block ? length - k : call->block;
            int scale = choose_scale(call, values + at, count);
            scales[row * width + k / call->block] = scale;
            for (int64_t i = at; i < at + count; i++)
                codes[i] = encode(call, values[i], scale);
        }
    }
    sim_write(&call->views[SIM_OUT], codes);
    sim_write(&call->views[SIM_OUT_SCALE], scales);
    free(values);
    free(codes);
    free(scales);
}

static void dequantise(const sim_call_t *call)
{
    const sim_view_t *x = &call->views[SIM_A];
    int64_t length = sim_dim(x, -1), width = scales_in_a_row(call);
    uint64_t *codes = sim_read(x);
    float *scales = sim_read_floats(&call->views[SIM_A_SCALE]);
    for (int64_t i = 0, count = sim_count(x); i < count; i++) {
        float scale = scales[i / length * width + i % length / call->block];
        codes[i] = sim_encode(call->type, sim_decode(x->type, codes[i]) * scale);
    }
    sim_write(&call->views[SIM_OUT], codes);
    free(codes);
    free(scales);
}

static void require_blocks(sim_call_t *call, const sim_view_t *scales, int64_t axis, int64_t type)
{
    const sim_view_t *x = &call->views[SIM_A], *out = &call->views[SIM_OUT];
    call->type = out->type;
    sim_require(call, type == out->type, "dstType is %" PRId64 " but y is %s", type,
                sim_type_name(out->type));
    sim_require_rank(call, x, 1, 7);
    sim_require_shape(call, out, x->dims, x->rank);
    int index = sim_axis(call, x, axis);
    if (call->error)
        return;
    if (index != x->rank - 1)
        sim_unmodelled(call->name, "blocks along other than the last axis");
    sim_view_t shape = sim_slice(*x, -1, 0, scales_in_a_row(call) / 2);
    shape.dims[shape.rank++] = 2;
    sim_require_shape(call, scales, shape.dims, shape.rank);
}

int aclnnDynamicMxQuantGetWorkspaceSize(acl_tensor_t *x, int64_t axis, const char *rounding,
                                        int64_t type, int64_t block, int64_t rule,
                                        acl_tensor_t *out, acl_tensor_t *scales, uint64_t *bytes,
                                        acl_executor_t **executor)
{
    sim_call_t call = sim_call("aclnnDynamicMxQuant", quantise);
    sim_require_950(&call);
    const sim_view_t *from = sim_tensor(&call, SIM_A, "x", x, SIM_FLOATS);
    const sim_view_t *to = sim_tensor(&call, SIM_OUT, "y", out, SIM_MX);
    const sim_view_t *scale = sim_tensor(&call, SIM_OUT_SCALE, "mxscale", scales, SIM_TYPE(E8M0));
    call.mode = rule;
    call.block = block;
    sim_require(&call, block > 0 && block <= 1024 && block % SIM_MX_BLOCK == 0,
                "blocksize %" PRId64 " is not a multiple of 32 up to 1024", block);
    sim_require(&call,
                rule == FLOOR_OF_LARGEST || (rule == CEILING_OF_QUOTIENT && type != ACL_E2M1),
                "scaleAlg %" PRId64 " is not offered for %s", rule, sim_type_name(to->type));
    if (rounding && strcmp(rounding, "rint") != 0) {
        if (type == ACL_E2M1 && (!strcmp(rounding, "floor") || !strcmp(rounding, "round")))
            sim_unmodelled(call.name, "a roundMode other than rint");
        sim_require(&call, false, "roundMode cannot be \"%s\"", rounding);
    }
    if (from->type == ACL_F32)
        sim_require(&call, block == SIM_MX_BLOCK && sim_dim(from, -1) >= SIM_MX_BLOCK,
                    "a FLOAT x needs blocksize 32 and an axis of at least 32");
    sim_require_dense(&call, to);
    sim_require_dense(&call, scale);
    require_blocks(&call, scale, axis, type);
    return sim_plan(&call, bytes, executor);
}

int aclnnAntiMxQuantGetWorkspaceSize(acl_tensor_t *x, acl_tensor_t *scales, int64_t axis,
                                     int64_t type, acl_tensor_t *out, uint64_t *bytes,
                                     acl_executor_t **executor)
{
    sim_call_t call = sim_call("aclnnAntiMxQuant", dequantise);
    sim_require_950(&call);
    const sim_view_t *from = sim_tensor(&call, SIM_A, "x", x, SIM_MX);
    const sim_view_t *scale = sim_tensor(&call, SIM_A_SCALE, "mxscale", scales, SIM_TYPE(E8M0));
    const sim_view_t *to = sim_tensor(&call, SIM_OUT, "y", out, SIM_FLOATS);
    call.block = SIM_MX_BLOCK;
    if (from->type == ACL_E2M1) {
        sim_require_dense(&call, from);
        sim_require_dense(&call, to);
    }
    require_blocks(&call, scale, axis, type);
    return sim_plan(&call, bytes, executor);
}

SIM_LAUNCHER(aclnnDynamicMxQuant)
SIM_LAUNCHER(aclnnAntiMxQuant)
