#include "product.h"

#include "kernels/formats.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* In place of a type in `call->type`: f32 with the last 12 bits of its mantissa rounded away. */
#define HF32 (SIM_NO_TYPE - 1)

typedef struct {
    int64_t m, n, k;
    float *of[SIM_OUT]; /* each input's elements; NULL if it is absent */
} operands_t;

static float round_to(int type, float value)
{
    if (type != HF32)
        return (float)sim_decode(type, sim_encode(type, value));
    return isfinite(value) ? dev_f32_from_bits(dev_shift_to_even(dev_f32_bits(value), 12) << 12)
                           : value;
}

static void narrow(float *values, int64_t count, int type)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = round_to(type, values[i]);
}

/* The matrix unit takes 16-bit operands, so the widened weight is rounded to A's type. */
static void widen_weight(const sim_call_t *call, const operands_t *x)
{
    const float *scale = x->of[SIM_WEIGHT_SCALE], *offset = x->of[SIM_WEIGHT_OFFSET];
    bool single = sim_count(&call->views[SIM_WEIGHT_SCALE]) == 1;
    int type = call->views[SIM_A].type;
    for (int64_t k = 0; k < x->k; k++) {
        for (int64_t n = 0; n < x->n; n++) {
            int64_t at = single ? 0 : (call->block ? k / call->block : 0) * x->n + n;
            float *weight = &x->of[SIM_B][k * x->n + n];
            if (offset)
                *weight = round_to(type, *weight + offset[at]);
            *weight = round_to(type, *weight * scale[at]);
        }
    }
}

static void add_products(const operands_t *x, int64_t m, int64_t first, int64_t end,
                         float *restrict sums)
{
    for (int64_t k = first; k < end; k++) {
        float a = x->of[SIM_A][m * x->k + k];
        const float *b = x->of[SIM_B] + k * x->n;
        for (int64_t n = 0; n < x->n; n++)
            sums[n] += a * b[n];
    }
}

/* The device works on whole pairs of blocks, so a NaN in the scale that pads a row spoils it. */
static void add_scaled_blocks(const operands_t *x, int64_t m, float *sums)
{
    int64_t blocks = 2 * sim_ceil_div(x->k, 2L * SIM_MX_BLOCK);
    float *part = sim_calloc(x->n, sizeof *part);
    for (int64_t block = 0; block < blocks; block++) {
        int64_t first = block * SIM_MX_BLOCK, end = first + SIM_MX_BLOCK;
        add_products(x, m, first, end < x->k ? end : x->k, part);
        double a_scale = x->of[SIM_A_SCALE][m * blocks + block];
        const float *b_scales = x->of[SIM_B_SCALE] + block / 2 * x->n * 2 + block % 2;
        for (int64_t n = 0; n < x->n; n++) {
            sums[n] += (float)(part[n] * a_scale * b_scales[2 * n]);
            part[n] = 0;
        }
    }
    free(part);
}

static void float_row(const sim_call_t *call, const operands_t *x, int64_t m, uint64_t *out)
{
    float *sums = sim_calloc(x->n, sizeof *sums);
    const float *bias = x->of[SIM_BIAS];
    if (x->of[SIM_B_SCALE])
        add_scaled_blocks(x, m, sums);
    else
        add_products(x, m, 0, x->k, sums);
    for (int64_t n = 0; n < x->n; n++)
        out[n] = sim_encode(call->views[SIM_OUT].type, bias ? sums[n] + bias[n] : sums[n]);
    free(sums);
}

/* An int32 bias joins the sum before the scales, a float one after; an int32 result ignores them.
 */
static void integer_row(const sim_call_t *call, const operands_t *x, int64_t m, uint64_t *out)
{
    const sim_view_t *views = call->views;
    uint64_t *early_bias = views[SIM_BIAS].type == ACL_I32 ? sim_read(&views[SIM_BIAS]) : NULL;
    for (int64_t n = 0; n < x->n; n++)
        out[n] = early_bias ? early_bias[n] : 0;
    for (int64_t k = 0; k < x->k; k++)
        for (int64_t n = 0; n < x->n; n++)
            out[n] += (int32_t)(x->of[SIM_A][m * x->k + k] * x->of[SIM_B][k * x->n + n]);
    for (int64_t n = 0; n < x->n && views[SIM_OUT].type != ACL_I32; n++) {
        float value = (float)sim_integer(ACL_I32, out[n]);
        value *= x->of[SIM_B_SCALE][n % sim_count(&views[SIM_B_SCALE])];
        if (x->of[SIM_A_SCALE])
            value *= x->of[SIM_A_SCALE][m];
        if (x->of[SIM_BIAS] && !early_bias)
            value += x->of[SIM_BIAS][n];
        out[n] = sim_encode(views[SIM_OUT].type, value);
    }
    free(early_bias);
}

static void multiply_matrices(const sim_call_t *call)
{
    const sim_view_t *a = &call->views[SIM_A], *out = &call->views[SIM_OUT];
    operands_t x = {.m = sim_dim(out, 0), .n = sim_dim(out, 1), .k = sim_dim(a, 1)};
    for (int role = 0; role < SIM_OUT; role++)
        x.of[role] = sim_read_floats(&call->views[role]);
    if (x.of[SIM_WEIGHT_SCALE])
        widen_weight(call, &x);
    if (call->type != ACL_F32) {
        narrow(x.of[SIM_A], x.m * x.k, call->type);
        narrow(x.of[SIM_B], x.k * x.n, call->type);
    }
    uint64_t *codes = sim_calloc(x.m * x.n, sizeof *codes);
    for (int64_t m = 0; m < x.m; m++)
        (a->type == ACL_I8 ? integer_row : float_row)(call, &x, m, codes + m * x.n);
    sim_write(out, codes);
    free(codes);
    for (int role = 0; role < SIM_OUT; role++)
        free(x.of[role]);
}

void sim_multiply(const sim_call_t *call)
{
    const sim_view_t *out = &call->views[SIM_OUT];
    int64_t batches = 1;
    for (int axis = 0; axis < out->rank - 2; axis++)
        batches *= out->dims[axis];
    for (int64_t batch = 0; batch < batches; batch++) {
        sim_call_t one = *call;
        int64_t rest = batch;
        for (int axis = out->rank - 3; axis >= 0; rest /= out->dims[axis--])
            for (int role = 0; role <= SIM_OUT; role++)
                if (call->views[role].rank > 2)
                    one.views[role] = sim_select(one.views[role], axis, rest % out->dims[axis]);
        multiply_matrices(&one);
    }
}

/* ---- Checks ---------------------------------------------------------------------------------- */

void sim_require_product(sim_call_t *call)
{
    sim_view_t *a = &call->views[SIM_A], *b = &call->views[SIM_B], *out = &call->views[SIM_OUT];
    if (!sim_require(call, sim_dim(a, -1) == sim_dim(b, -2),
                     "K is %" PRId64 " in %s but %" PRId64 " in %s", sim_dim(a, -1), a->name,
                     sim_dim(b, -2), b->name))
        return;
    sim_view_t shape = sim_common_shape(a, b, 2);
    shape.dims[shape.rank - 2] = sim_dim(a, -2);
    shape.dims[shape.rank - 1] = sim_dim(b, -1);
    sim_require(call, sim_broadcast(a, &shape, 2) && sim_broadcast(b, &shape, 2),
                "the batch axes do not broadcast");
    sim_require_shape(call, out, shape.dims, shape.rank);
    sim_require_dense(call, out);
    shape.rank++;
    for (int role = SIM_A_SCALE; role <= SIM_B_SCALE; role++)
        if (call->views[role].type == ACL_E8M0)
            sim_broadcast(&call->views[role], &shape, 3);
}

void sim_require_layout(sim_call_t *call, const sim_view_t *matrix, const sim_view_t *scale,
                        int scale_tail)
{
    bool plain = sim_is_dense(*matrix), transposed = sim_is_dense(sim_swap(*matrix, -1, -2));
    sim_require(call, plain || transposed, "%s is neither contiguous nor exactly transposed",
                matrix->name);
    if (!scale || !scale->name)
        return;
    plain &= sim_is_dense(*scale);
    transposed &= sim_is_dense(sim_swap(*scale, -1 - scale_tail, -2 - scale_tail));
    sim_require(call, plain || transposed, "%s and %s must be both contiguous or both transposed",
                matrix->name, scale->name);
}

void sim_require_short_rows(sim_call_t *call, const sim_view_t *matrix)
{
    bool transposed = matrix->rank >= 2 && matrix->strides[matrix->rank - 1] != 1;
    int64_t length = sim_dim(matrix, transposed ? -2 : -1);
    sim_require(call, length <= UINT16_MAX,
                "the stored rows of %s have %" PRId64 " > 65535 elements", matrix->name, length);
}

void sim_gather_matmul(sim_call_t *call, acl_tensor_t *a, acl_tensor_t *b, acl_tensor_t *out,
                       int8_t math)
{
    enum { KEEP, MAY_REDUCE, USE_F16, USE_HF32, PRECISE };
    const sim_view_t *left = sim_tensor(call, SIM_A, "self", a, SIM_FLOATS);
    const sim_view_t *right = sim_tensor(call, SIM_B, "mat2", b, SIM_FLOATS);
    sim_require_rank(call, left, 1, 6);
    sim_require_rank(call, right, 1, 6);
    sim_tensor(call, SIM_OUT, "out", out, SIM_FLOATS);
    if (left->rank == 1 || right->rank == 1)
        sim_unmodelled(call->name, "an operand of rank 1");
    int type = sim_promote(left->type, right->type);
    sim_require(call, sim_is_950() || (left->type == ACL_BF16) == (right->type == ACL_BF16),
                "%s cannot mix BFLOAT16 with another type", sim_soc());
    sim_require(call,
                math >= KEEP && math <= PRECISE && (math != USE_F16 || type != ACL_BF16) &&
                    (math != USE_HF32 || type == ACL_F32),
                "cubeMathType %d does not suit %s", math, sim_type_name(type));
    if (math == USE_F16)
        call->type = ACL_F16;
    else if (type == ACL_F32 && (math == MAY_REDUCE || math == USE_HF32))
        call->type = HF32;
    sim_require_product(call);
}
