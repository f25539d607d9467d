/* The ops that choose from a row: top_k, route and sample. */
#include "proto/ops/defs/sampling.h"

#include <float.h>
#include <inttypes.h>

#define MAX_TOKENS (INT64_C(1) << 23) /* the integer weights of a row then sum to 2^63 at most */

static dev_status_t require_rows(const dev_layout_t *layout, const char *name, int64_t least,
                                 int64_t most, dev_error_t *err)
{
    if (layout->rank && dev_layout_columns(layout) >= least && dev_layout_columns(layout) <= most)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SHAPE,
                    "%s is %s, but needs a last dimension of %" PRId64 " to %" PRId64, name,
                    dev_layout_text(layout).text, least, most);
}

/* `most` is the number of `what`. */
static dev_status_t require_count(const char *name, int64_t count, int64_t least, int64_t most,
                                  const char *what, dev_error_t *err)
{
    if (count >= least && count <= most)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INVALID,
                    "%s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64
                    ", the number of %s",
                    name, count, least, most, what);
}

/* ---- top_k ---- */

static dev_status_t infer_top_k(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *in = &op->operands[DEV_TOP_K_IN].layout;
    const int64_t k = op->params[DEV_TOP_K_K].integer;
    DEV_TRY(require_rows(in, "in", 0, INT32_MAX, err));
    DEV_TRY(require_count("k", k, 0, dev_layout_columns(in), "elements in a row", err));
    *out = *in;
    out->shape[in->rank - 1] = k;
    out[DEV_TOP_K_INDICES] = dev_layout_as(dev_dtype_or(&out[DEV_TOP_K_INDICES], DEV_INT64), out);
    return DEV_OK;
}

const dev_op_def_t dev_op_top_k = {
    DEV_OP_TOP_K,
    "top_k",
    "out = the k largest or smallest of each row, in order, with their indices",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_FLOAT_TYPES | DEV_INTEGER_TYPES), .type_of = DEV_TOP_K_IN},
                 {"in", DEV_INPUT(DEV_FLOAT_TYPES | DEV_INTEGER_TYPES), DEV_STRIDES_ROWS},
                 {"indices", DEV_OUTPUT(DEV_INDEX_TYPES), .optional = true}),
    DEV_PARAMS({"k", .kind = DEV_PARAM_INTEGER}, {"smallest", DEV_FLAG}),
    .infer = infer_top_k,
};

/* ---- route ---- */

static dev_status_t check_choice(const dev_op_t *op, int64_t experts, dev_error_t *err)
{
    const int64_t k = op->params[DEV_ROUTE_K].integer,
                  kept = op->params[DEV_ROUTE_GROUPS_KEPT].integer;
    const dev_expert_groups_t groups = dev_expert_groups(op);
    if (!op->params[DEV_ROUTE_GROUPS].integer) {
        if (kept > 1 || groups.top > 1)
            return dev_fail(err, DEV_ERR_INVALID, "groups_kept and group_top need groups");
        return require_count("k", k, 1, experts, "experts", err);
    }
    if (experts % groups.count)
        return dev_fail(err, DEV_ERR_SHAPE,
                        "%" PRId64 " experts do not divide into %" PRId64 " groups", experts,
                        groups.count);
    DEV_TRY(require_count("groups_kept", kept, 1, groups.count, "groups", err));
    DEV_TRY(require_count("group_top", groups.top, 1, groups.size, "experts in a group", err));
    return require_count("k", k, 1, kept * groups.size, "experts in the groups kept", err);
}

static dev_status_t infer_route(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *logits = &op->operands[DEV_ROUTE_LOGITS].layout;
    const dev_layout_t *bias = &op->operands[DEV_ROUTE_BIAS].layout;
    DEV_TRY(dev_require_rank(logits, "logits", 2, err));
    DEV_TRY(require_rows(logits, "logits", 1, DEV_MAX_GROUPS, err));
    const int64_t tokens = logits->shape[0], experts = logits->shape[1];
    const int64_t k = op->params[DEV_ROUTE_K].integer;
    DEV_TRY(check_choice(op, experts, err));
    if (tokens * k > INT32_MAX)
        return dev_fail(err, DEV_ERR_SHAPE,
                        "%" PRId64 " tokens with %" PRId64 " experts each are more choices than "
                        "an int32 counts: route fewer tokens at a time",
                        tokens, k);
    *out = (dev_layout_t){dev_dtype_or(out, logits->dtype), 2, {tokens, k}};
    out[DEV_ROUTE_EXPERTS] = out[DEV_ROUTE_PLACES] = dev_layout_as(DEV_INT32, out);
    out[DEV_ROUTE_COUNTS] = (dev_layout_t){DEV_INT32, 1, {experts}};
    out[DEV_ROUTE_ROWS] = (dev_layout_t){DEV_INT32, 1, {tokens * k}};
    return bias->dtype ? dev_require_shape(bias, "bias", &out[DEV_ROUTE_COUNTS], err) : DEV_OK;
}

const dev_op_def_t dev_op_route = {
    DEV_OP_ROUTE,
    "route",
    "out = the weights of the k experts chosen for each token, with the choices sorted by expert",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_FLOAT_TYPES)},
                 {"logits", DEV_INPUT(DEV_FLOAT_TYPES), DEV_STRIDES_ROWS},
                 {"bias", DEV_INPUT(DEV_FLOAT_TYPES), .optional = true},
                 {"experts", DEV_OUTPUT(DEV_TYPE(DEV_INT32))},
                 {"counts", DEV_OUTPUT(DEV_TYPE(DEV_INT32)), .optional = true},
                 {"rows", DEV_OUTPUT(DEV_TYPE(DEV_INT32)), .optional = true},
                 {"places", DEV_OUTPUT(DEV_TYPE(DEV_INT32)), .optional = true}),
    DEV_PARAMS({"k", .kind = DEV_PARAM_INTEGER}, {"scoring", DEV_CHOICE("softmax", "sigmoid")},
               {"normalize", DEV_FLAG}, {"scale", DEV_PARAM_REAL, .usual = 1, .most = FLT_MAX},
               {"groups", DEV_PARAM_INTEGER, .most = DEV_MAX_GROUPS},
               {"groups_kept", DEV_PARAM_INTEGER, .most = DEV_MAX_GROUPS},
               {"group_top", DEV_PARAM_INTEGER, .usual = 1, .most = DEV_MAX_GROUPS}),
    .infer = infer_route,
};

/* ---- sample ---- */

static dev_status_t infer_sample(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *logits = &op->operands[DEV_SAMPLE_LOGITS].layout;
    const dev_layout_t *seeds = &op->operands[DEV_SAMPLE_SEEDS].layout;
    const dev_layout_t *seen = &op->operands[DEV_SAMPLE_SEEN].layout;
    DEV_TRY(require_rows(logits, "logits", 1, MAX_TOKENS, err));
    *out = dev_layout_as(dev_dtype_or(out, DEV_INT64), logits);
    out->shape[--out->rank] = 0;
    if (seeds->dtype)
        DEV_TRY(dev_require_shape(seeds, "seeds", out, err));
    else if (op->params[DEV_SAMPLE_TEMPERATURE].real > 0)
        return dev_fail(err, DEV_ERR_INVALID,
                        "a temperature above 0 needs seeds, an int64 for each row of logits");
    if (seen->dtype)
        return dev_require_shape(seen, "seen", logits, err);
    if (dev_op_value(op, DEV_SAMPLE_PENALTY) != 1)
        return dev_fail(err, DEV_ERR_INVALID,
                        "a penalty needs seen, a bool for each logit that says where it applies");
    return DEV_OK;
}

/* The limits of the temperature and the penalty keep kernels/sampling.h clear of subnormals. */
const dev_op_def_t dev_op_sample = {
    DEV_OP_SAMPLE,
    "sample",
    "out = a token for each row of logits: the likeliest, or one drawn by the row's seed",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_INDEX_TYPES)},
                 {"logits", DEV_INPUT(DEV_FLOAT_TYPES), DEV_STRIDES_ROWS},
                 {"seeds", DEV_INPUT(DEV_TYPE(DEV_INT64)), .optional = true},
                 {"seen", DEV_INPUT(DEV_TYPE(DEV_BOOL)), DEV_STRIDES_ROWS, .optional = true}),
    DEV_PARAMS({"temperature", DEV_PARAM_REAL, .most = 1e6},
               {"top_k", DEV_PARAM_INTEGER, .most = (double)INT64_MAX},
               {"top_p", DEV_PARAM_REAL, .usual = 1, .most = 1},
               {"penalty", DEV_PARAM_REAL, .usual = 1, .least = 1e-6, .most = 1e6}),
    .infer = infer_sample,
};
