/* The dense, quantised and weight-only products. */
#include "tests/standins/acl/core/product.h"

#include <inttypes.h>

int aclnnMatmulGetWorkspaceSize(acl_tensor_t *a, acl_tensor_t *b, acl_tensor_t *out, int8_t math,
                                uint64_t *bytes, acl_executor_t **executor)
{
    sim_call_t call = sim_call("aclnnMatmul", sim_multiply);
    sim_gather_matmul(&call, a, b, out, math);
    return sim_plan(&call, bytes, executor);
}

static void require_elements(sim_call_t *call)
{
    for (const sim_view_t *view = call->views; view < call->views + SIM_ROLES; view++)
        sim_require(call, sim_count(view) > 0, "%s is empty", view->name);
}

/* The bias is (N), (1,N) where `may_be_row`, or (batch,1,N) for a result of rank 3. */
static void require_bias(sim_call_t *call, bool may_be_row)
{
    const sim_view_t *bias = &call->views[SIM_BIAS], *out = &call->views[SIM_OUT];
    int64_t n = sim_dim(out, -1);
    sim_require_dense(call, bias);
    if (bias->rank == 3 && out->rank == 3)
        sim_require_shape(call, bias, SIM_SHAPE(out->dims[0], 1, n));
    else if (bias->rank == 2 && out->rank == 2 && may_be_row)
        sim_require_shape(call, bias, SIM_SHAPE(1, n));
    else
        sim_require_shape(call, bias, SIM_SHAPE(n));
}

/* ---- aclnnQuantMatmulV5 ---------------------------------------------------------------------- */

/* Checks the scales of a matrix as they were given, and then transposes both if asked to. */
static void take_mx_operand(sim_call_t *call, sim_view_t *matrix, sim_view_t *scale, bool k_last,
                            bool transpose)
{
    if (!sim_require(call, scale->name, "MX operands need both scales"))
        return;
    int k_axis = k_last ? -1 : -2;
    sim_view_t shape =
        sim_slice(*matrix, k_axis, 0, sim_ceil_div(sim_dim(matrix, k_axis), 2L * SIM_MX_BLOCK));
    shape.dims[shape.rank++] = 2;
    sim_require_type(call, scale, SIM_TYPE(E8M0));
    sim_require_shape(call, scale, shape.dims, shape.rank);
    sim_require_layout(call, matrix, scale, 1);
    if (transpose) {
        *matrix = sim_swap(*matrix, -1, -2);
        *scale = sim_swap(*scale, -2, -3);
    }
}

static void require_mx(sim_call_t *call, bool transpose_a, bool transpose_b, int64_t group_size)
{
    sim_view_t *a = &call->views[SIM_A], *b = &call->views[SIM_B];
    const sim_view_t *bias = &call->views[SIM_BIAS], *out = &call->views[SIM_OUT];
    if (call->views[SIM_B_SCALE].type != ACL_E8M0)
        sim_unmodelled(call->name, "FP8 or FP4 with other than MX scales");
    take_mx_operand(call, a, &call->views[SIM_A_SCALE], !transpose_a, transpose_a);
    take_mx_operand(call, b, &call->views[SIM_B_SCALE], transpose_b, transpose_b);
    sim_require(call, group_size == INT64_C(0x100010020) || group_size == SIM_MX_BLOCK,
                "groupSize %" PRId64 " is not (1,1,32)", group_size);
    int64_t k = sim_dim(a, -1);
    if (a->type == ACL_E4M3 && b->type == ACL_E2M1) {
        sim_require(call, sim_is_dense(*a) && sim_is_dense(sim_swap(*b, -1, -2)),
                    "FP8 by FP4 needs x2, and only x2, transposed");
        sim_require(call, a->rank == 2 && b->rank == 2 && k % 8 == 0,
                    "FP8 by FP4 takes no batch, and K must be a multiple of 8");
        sim_require_type(call, out, SIM_HALVES);
        sim_require_type(call, bias, UINT64_C(1) << out->type);
        sim_require_shape(call, bias, SIM_SHAPE(1, sim_dim(b, -1)));
        return;
    }
    sim_require_type(call, b, a->type == ACL_E2M1 ? SIM_TYPE(E2M1) : SIM_FP8);
    sim_require(call, a->type != ACL_E2M1 || k > 2, "FP4 needs K > 2");
    sim_require_type(call, out, SIM_FLOATS);
    sim_require_type(call, bias, SIM_TYPE(F32));
    require_bias(call, true);
}

static void require_int8(sim_call_t *call, bool transpose_a, bool transpose_b, int64_t group_size)
{
    sim_view_t *a = &call->views[SIM_A], *b = &call->views[SIM_B];
    const sim_view_t *a_scale = &call->views[SIM_A_SCALE], *b_scale = &call->views[SIM_B_SCALE];
    const sim_view_t *bias = &call->views[SIM_BIAS], *out = &call->views[SIM_OUT];
    if (sim_is(b_scale->type, SIM_TYPE(I64) | SIM_TYPE(U64)))
        sim_unmodelled(call->name, "a packed 64-bit scale");
    sim_require_type(call, b, SIM_TYPE(I8));
    sim_require(call, group_size == 0, "groupSize must be 0 with scales of rank 1");
    for (sim_view_t *matrix = a; matrix <= b; matrix++) {
        sim_require_layout(call, matrix, NULL, 0);
        if (!sim_is_950() && !a_scale->name)
            sim_require_short_rows(call, matrix);
        if (matrix == a ? transpose_a : transpose_b)
            *matrix = sim_swap(*matrix, -1, -2);
    }
    sim_require_type(call, a_scale, out->type == ACL_I32 ? 0 : SIM_TYPE(F32));
    sim_require_type(call, b_scale, SIM_TYPE(F32) | (out->type == ACL_F16 ? 0 : SIM_TYPE(BF16)));
    sim_require_type(call, out, SIM_TYPE(I32) | (a_scale->name ? SIM_HALVES : SIM_TYPE(BF16)));
    sim_require_type(call, bias,
                     SIM_TYPE(I32) | UINT64_C(1) << out->type |
                         (out->type == ACL_I32 ? 0 : SIM_TYPE(F32)));
    sim_require_shape(call, a_scale, SIM_SHAPE(sim_dim(a, -2)));
    sim_require_shape(call, b_scale, SIM_SHAPE(sim_count(b_scale) == 1 ? 1 : sim_dim(b, -1)));
    require_bias(call, sim_is_950());
}

int aclnnQuantMatmulV5GetWorkspaceSize(acl_tensor_t *a, acl_tensor_t *b, acl_tensor_t *a_scale,
                                       acl_tensor_t *b_scale, acl_tensor_t *out_scale,
                                       acl_tensor_t *a_offset, acl_tensor_t *b_offset,
                                       acl_tensor_t *out_offset, acl_tensor_t *bias,
                                       bool transpose_a, bool transpose_b, int64_t group_size,
                                       acl_tensor_t *out, uint64_t *bytes,
                                       acl_executor_t **executor)
{
    uint64_t scales = SIM_FLOATS | SIM_TYPE(E8M0) | SIM_TYPE(I64) | SIM_TYPE(U64);
    sim_call_t call = sim_call("aclnnQuantMatmulV5", sim_multiply);
    const sim_view_t *left = sim_tensor(&call, SIM_A, "x1", a, SIM_MX | SIM_TYPE(I8));
    sim_require_rank(&call, left, 2, 6);
    sim_require_rank(&call, sim_tensor(&call, SIM_B, "x2", b, SIM_MX | SIM_TYPE(I8)), 2, 6);
    sim_optional(&call, SIM_A_SCALE, "x1Scale", a_scale, scales);
    sim_tensor(&call, SIM_B_SCALE, "x2Scale", b_scale, scales);
    sim_optional(&call, SIM_BIAS, "bias", bias, SIM_FLOATS | SIM_TYPE(I32));
    sim_tensor(&call, SIM_OUT, "out", out, SIM_FLOATS | SIM_TYPE(I32));
    require_elements(&call);
    if (sim_require(&call, !out_scale && !a_offset && !b_offset && !out_offset,
                    "yScale and the offsets must be NULL"))
        (left->type == ACL_I8 ? require_int8 : require_mx)(&call, transpose_a, transpose_b,
                                                           group_size);
    sim_require_product(&call);
    return sim_plan(&call, bytes, executor);
}

/* ---- aclnnWeightQuantBatchMatmulV2 ----------------------------------------------------------- */

static void require_weight_scale(sim_call_t *call)
{
    const sim_view_t *weight = &call->views[SIM_B], *scale = &call->views[SIM_WEIGHT_SCALE];
    const sim_view_t *offset = &call->views[SIM_WEIGHT_OFFSET];
    int64_t k = sim_dim(weight, 0), n = sim_dim(weight, 1), group = call->block;
    bool allowed = group == 0 || (group > 0 && group < k && group % SIM_MX_BLOCK == 0);
    if (sim_is(weight->type, SIM_MX))
        allowed = group == (weight->type == ACL_E2M1 ? SIM_MX_BLOCK : 0);
    if (!sim_require(call, allowed,
                     "antiquantGroupSize cannot be %" PRId64 " for %s and K = %" PRId64, group,
                     sim_type_name(weight->type), k))
        return;
    if (!group && sim_count(scale) == 1 && weight->type != ACL_E4M3)
        n = 1;
    if (group || scale->rank == 2)
        sim_require_shape(call, scale, SIM_SHAPE(group ? sim_ceil_div(k, group) : 1, n));
    else
        sim_require_shape(call, scale, SIM_SHAPE(n));
    sim_require_shape(call, offset, scale->dims, scale->rank);
    sim_require_layout(call, weight, scale, 0);
    sim_require_layout(call, weight, offset, 0);
}

int aclnnWeightQuantBatchMatmulV2GetWorkspaceSize(acl_tensor_t *a, acl_tensor_t *b,
                                                  acl_tensor_t *scale, acl_tensor_t *offset,
                                                  acl_tensor_t *out_scale, acl_tensor_t *out_offset,
                                                  acl_tensor_t *bias, int group_size,
                                                  acl_tensor_t *out, uint64_t *bytes,
                                                  acl_executor_t **executor)
{
    uint64_t integers = SIM_TYPE(I8) | SIM_TYPE(I4);
    sim_call_t call = sim_call("aclnnWeightQuantBatchMatmulV2", sim_multiply);
    const sim_view_t *x = sim_tensor(&call, SIM_A, "x", a, SIM_HALVES);
    const sim_view_t *weight =
        sim_tensor(&call, SIM_B, "weight", b, integers | SIM_TYPE(E4M3) | SIM_TYPE(E2M1));
    uint64_t as_x = UINT64_C(1) << x->type, biases = as_x;
    if (x->type == ACL_BF16 && sim_is(weight->type, integers))
        biases = SIM_TYPE(F32) | (sim_is_950() ? as_x : 0);
    sim_tensor(&call, SIM_WEIGHT_SCALE, "antiquantScale", scale,
               weight->type == ACL_E2M1 ? SIM_TYPE(E8M0) : as_x);
    sim_optional(&call, SIM_WEIGHT_OFFSET, "antiquantOffset", offset,
                 sim_is(weight->type, integers) ? as_x : 0);
    sim_optional(&call, SIM_BIAS, "bias", bias, biases);
    sim_tensor(&call, SIM_OUT, "y", out, as_x);
    call.block = group_size;

    sim_require(&call, !out_scale && !out_offset, "quantScale and quantOffset need an INT8 y");
    sim_require_rank(&call, x, 2, 2);
    sim_require_rank(&call, weight, 2, 2);
    require_elements(&call);
    if (sim_is_950()) {
        sim_require_dense(&call, x);
    } else {
        sim_require_layout(&call, x, NULL, 0);
        sim_require_short_rows(&call, x);
        sim_require(&call, sim_dim(weight, 0) <= UINT16_MAX && sim_dim(weight, 1) <= UINT16_MAX,
                    "K and N must not exceed 65535");
    }
    require_weight_scale(&call);
    require_bias(&call, true);
    sim_require_product(&call);
    return sim_plan(&call, bytes, executor);
}

SIM_LAUNCHER(aclnnMatmul)
SIM_LAUNCHER(aclnnQuantMatmulV5)
SIM_LAUNCHER(aclnnWeightQuantBatchMatmulV2)
