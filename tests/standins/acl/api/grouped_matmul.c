/* Products whose groups of rows each take a weight of their own. */
#include "tests/standins/acl/core/product.h"

#include <inttypes.h>
#include <stdlib.h>

enum { RUNNING_TOTALS, SIZES, PAIRS };

static void multiply_group(const sim_call_t *call, int64_t group, int64_t first, int64_t rows)
{
    sim_call_t one = *call;
    for (int role = 0; role <= SIM_OUT; role++) {
        bool by_row = role == SIM_A || role == SIM_A_SCALE || role == SIM_OUT;
        one.views[role] = by_row ? sim_slice(call->views[role], 0, first, rows)
                                 : sim_select(call->views[role], 0, group);
    }
    sim_multiply(&one);
}

/* The list is on the device, so the real operator cannot check it. Later rows stay as they are. */
static void multiply_groups(const sim_call_t *call)
{
    const sim_view_t *list = &call->views[SIM_INDEX];
    int64_t *entries = (int64_t *)sim_read(list);
    int64_t groups = list->dims[0], rows = call->views[SIM_A].dims[0], first = 0, next_place = 0;
    for (int64_t i = 0; i < groups; i++) {
        int64_t group = call->mode == PAIRS ? entries[2 * i] : i;
        int64_t size = entries[call->mode == PAIRS ? 2 * i + 1 : i];
        if (call->mode == RUNNING_TOTALS && size >= 0)
            size -= first;
        if (size < 0 || size > rows - first || group < 0 || group >= groups)
            sim_misuse(call->name,
                       "groupList gives group %" PRId64 " %" PRId64 " rows when %" PRId64
                       " are left",
                       group, size, rows - first);
        int64_t place = size ? group : groups + group;
        if (call->mode == PAIRS && place < next_place)
            sim_misuse(call->name, "groupList is not in order, with the empty groups last");
        next_place = place + 1;
        if (size)
            multiply_group(call, group, first, size);
        first += size;
    }
    free(entries);
}

typedef struct {
    uint64_t bias, a_scale, b_scale, weight_scale, weight_offset, out; /* the types allowed */
    sim_role_t needed[2];                                              /* SIM_A stands for none */
} form_t;

static form_t dense_form(int type)
{
    form_t form = {.out = UINT64_C(1) << type};
    form.bias = type == ACL_F16 ? SIM_TYPE(F16) : SIM_TYPE(F32);
    if (sim_is_950())
        form.bias |= SIM_TYPE(F32) | form.out;
    return form;
}

static form_t weight_only_form(int type, int weight)
{
    form_t form = dense_form(type);
    if (type == ACL_F16)
        form.bias = SIM_TYPE(F16);
    form.weight_scale = form.out;
    form.weight_offset = weight == ACL_I8 ? form.out : 0;
    form.needed[0] = SIM_WEIGHT_SCALE;
    form.needed[1] = sim_is_950() ? SIM_A : SIM_WEIGHT_OFFSET;
    return form;
}

static form_t int8_form(int out)
{
    form_t form = {.bias = SIM_TYPE(I32), .out = SIM_HALVES | SIM_TYPE(I32)};
    if (out == ACL_I32)
        return form;
    form.a_scale = SIM_TYPE(F32);
    form.b_scale = out == ACL_BF16 ? SIM_TYPE(BF16) : SIM_TYPE(F32);
    form.needed[0] = SIM_B_SCALE;
    if (sim_is_950()) {
        form.b_scale |= SIM_TYPE(F32);
        form.bias |= SIM_TYPE(F32) | UINT64_C(1) << out;
    }
    return form;
}

static form_t mx_form(int type)
{
    return (form_t){.bias = type == ACL_E2M1 ? SIM_TYPE(F32) : 0,
                    .a_scale = SIM_TYPE(E8M0),
                    .b_scale = SIM_TYPE(E8M0),
                    .out = SIM_FLOATS,
                    .needed = {SIM_A_SCALE, SIM_B_SCALE}};
}

static form_t choose_form(sim_call_t *call, int a, int b, int out)
{
    if (a == b && sim_is(a, SIM_FLOATS))
        return dense_form(a);
    if (a == b && a == ACL_I8)
        return int8_form(out);
    if ((a == b && a == ACL_E2M1) || (sim_is(a, SIM_FP8) && sim_is(b, SIM_FP8)))
        return mx_form(a);
    if (sim_is(a, SIM_HALVES) && sim_is(b, SIM_FP8 | SIM_TYPE(I8)))
        return weight_only_form(a, b);
    sim_require(call, false, "x of %s cannot take an ND weight of %s", sim_type_name(a),
                sim_type_name(b));
    return (form_t){0};
}

/* A transpose is recognised by exact strides, those of axes of size 1 included. */
static void require_exact_strides(sim_call_t *call, const sim_view_t *view)
{
    sim_view_t stored = sim_swap(*view, 1, 2);
    int64_t stride = 1;
    for (int axis = stored.rank - 1; axis >= 0 && !sim_is_dense(*view);
         stride *= stored.dims[axis--])
        sim_require(call, stored.strides[axis] == stride, "%s is not exactly transposed",
                    view->name);
}

static void require_shapes(sim_call_t *call)
{
    const sim_view_t *views = call->views, *x = &views[SIM_A], *weight = &views[SIM_B];
    int64_t m = sim_dim(x, 0), k = sim_dim(x, 1), groups = sim_dim(weight, 0);
    int64_t n = sim_dim(weight, 2), pairs = sim_ceil_div(k, 2L * SIM_MX_BLOCK);
    bool many = !sim_is_950() && sim_is(weight->type, SIM_HALVES) && call->mode != PAIRS;
    sim_require_rank(call, x, 2, 2);
    sim_require_shape(call, weight, SIM_SHAPE(groups, k, n));
    sim_require(call, k > 0, "K is 0");
    sim_require(call, groups > 0 && groups <= (many ? 25600 : 1024),
                "%" PRId64 " groups are too few or too many", groups);
    sim_require_shape(call, &views[SIM_OUT], SIM_SHAPE(m, n));
    sim_require_shape(call, &views[SIM_INDEX], (const int64_t[]){groups, 2},
                      call->mode == PAIRS ? 2 : 1);
    for (int role = SIM_WEIGHT_SCALE; role <= SIM_BIAS; role++)
        sim_require_shape(call, &views[role], SIM_SHAPE(groups, n));
    sim_require_dense(call, x);
    sim_require_dense(call, &views[SIM_OUT]);

    if (sim_is(x->type, SIM_MX)) {
        sim_require_shape(call, &views[SIM_A_SCALE], SIM_SHAPE(m, pairs, 2));
        sim_require_shape(call, &views[SIM_B_SCALE], SIM_SHAPE(groups, pairs, n, 2));
        sim_require_dense(call, &views[SIM_A_SCALE]);
        sim_require_layout(call, weight, &views[SIM_B_SCALE], 1);
        require_exact_strides(call, weight);
        require_exact_strides(call, &views[SIM_B_SCALE]);
        sim_require(call, x->type != ACL_E2M1 || k > 2, "FP4 needs K > 2");
    } else {
        sim_require_shape(call, &views[SIM_A_SCALE], SIM_SHAPE(m));
        sim_require_shape(call, &views[SIM_B_SCALE], SIM_SHAPE(groups, n));
        sim_require_layout(call, weight, NULL, 0);
        sim_require(call, !sim_is(weight->type, SIM_FP8) || sim_is_dense(sim_swap(*weight, 1, 2)),
                    "an FP8 weight under a 16-bit x must be transposed");
    }
    if (!sim_is_950()) {
        sim_require_short_rows(call, x);
        sim_require_short_rows(call, weight);
    }
}

int aclnnGroupedMatmulV5GetWorkspaceSize(
    acl_list_t *a, acl_list_t *b, acl_list_t *bias, acl_list_t *b_scale, acl_list_t *offset,
    acl_list_t *weight_scale, acl_list_t *weight_offset, acl_list_t *a_scale, acl_tensor_t *groups,
    acl_list_t *activation_input, acl_list_t *activation_scale, acl_list_t *activation_offset,
    int64_t split, int64_t group_axis, int64_t list_form, int64_t activation, acl_ints_t *tuning,
    acl_list_t *out, acl_list_t *activation_out, acl_list_t *scale_out, uint64_t *bytes,
    acl_executor_t **executor)
{
    sim_call_t whole = sim_call("aclnnGroupedMatmulV5", multiply_groups), *call = &whole;
    if (group_axis == -1 || group_axis == 2 || activation || tuning)
        sim_unmodelled(call->name, "groups along other than M, an activation, or tuning");
    uint64_t types = SIM_FLOATS | SIM_MX | SIM_TYPE(I8);
    const sim_view_t *x = sim_tensor(call, SIM_A, "x", sim_only(call, a), types);
    const sim_view_t *weight = sim_tensor(call, SIM_B, "weight", sim_only(call, b), types);
    const sim_view_t *y = sim_tensor(call, SIM_OUT, "out", sim_only(call, out), ~UINT64_C(0));
    sim_tensor(call, SIM_INDEX, "groupList", groups, SIM_TYPE(I64));
    call->mode = list_form;
    sim_require(call, (split == 2 || split == 3) && group_axis == 0,
                "one output needs splitItem 2 or 3, and groupType 0");
    sim_require(call, list_form >= RUNNING_TOTALS && list_form <= PAIRS,
                "groupListType must be 0, 1 or 2");
    sim_require(call,
                !offset && !activation_input && !activation_scale && !activation_offset &&
                    !activation_out && !scale_out,
                "offset and the activation's tensors must be NULL");

    form_t form = choose_form(call, x->type, weight->type, y->type);
    sim_require_type(call, y, form.out);
    sim_optional(call, SIM_BIAS, "bias", sim_only(call, bias), form.bias);
    sim_optional(call, SIM_A_SCALE, "perTokenScale", sim_only(call, a_scale), form.a_scale);
    sim_optional(call, SIM_B_SCALE, "scale", sim_only(call, b_scale), form.b_scale);
    sim_optional(call, SIM_WEIGHT_SCALE, "antiquantScale", sim_only(call, weight_scale),
                 form.weight_scale);
    sim_optional(call, SIM_WEIGHT_OFFSET, "antiquantOffset", sim_only(call, weight_offset),
                 form.weight_offset);
    sim_require(call, call->views[form.needed[0]].name && call->views[form.needed[1]].name,
                "a scale or offset that these types need is NULL");
    sim_require(call, list_form != PAIRS || !form.weight_scale || !sim_is_950(),
                "a weight-only product cannot take groupListType 2");
    require_shapes(call);
    return sim_plan(call, bytes, executor);
}

SIM_LAUNCHER(aclnnGroupedMatmulV5)
