#include <inttypes.h>

#include "proto/ops/defs/layers.h"

/* Positions are indices, and so stay dense: this broadcasts them as it reads. */
int64_t dev_rope_table_row(const dev_op_t *op, int64_t token)
{
    const dev_operand_t *positions = &op->operands[DEV_ROPE_POSITIONS];
    if (!positions->layout.dtype)
        return token;
    const int64_t *extent = op->out.layout.shape + op->out.layout.rank - 2;
    int64_t at = 0, stride = 1;
    for (uint32_t i = positions->layout.rank; i-- > 0 && token > 0; token /= *extent) {
        extent--;
        at += positions->layout.shape[i] > 1 ? token % *extent * stride : 0;
        stride *= positions->layout.shape[i];
    }
    return dev_index_at(positions, at);
}

static dev_status_t broadcast(dev_operand_t *operand, const char *name, const dev_layout_t *to,
                              const dev_layout_t *in, dev_error_t *err)
{
    if (dev_operand_broadcast(operand, to))
        return DEV_OK;
    const dev_layout_t wanted = dev_layout_as(operand->layout.dtype, to);
    return dev_fail(err, DEV_ERR_SHAPE,
                    "%s is %s, but must broadcast to %s, as in is %s: [..., tokens, heads, size]",
                    name, dev_layout_text(&operand->layout).text, dev_layout_text(&wanted).text,
                    dev_layout_text(in).text);
}

static dev_status_t infer(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *in = &op->operands[DEV_ROPE_IN].layout;
    dev_operand_t *cos = &op->operands[DEV_ROPE_COS], *sin = &op->operands[DEV_ROPE_SIN];
    dev_operand_t positions = op->operands[DEV_ROPE_POSITIONS];
    uint32_t last;
    if (in->rank < 3)
        return dev_fail(err, DEV_ERR_SHAPE, "in is %s, but must be [..., tokens, heads, size]",
                        dev_layout_text(in).text);
    DEV_TRY(dev_require_dimension(&cos->layout, "cos", -1, &last, err));
    DEV_TRY(dev_require_shape(&sin->layout, "sin", &cos->layout, err));
    const int64_t pairs = cos->layout.shape[last], size = dev_layout_columns(in);
    if (2 * pairs > size)
        return dev_fail(err, DEV_ERR_SHAPE,
                        "cos is %s, which turns %" PRId64 " elements, but a head has %" PRId64
                        ": give the tables one column for each pair",
                        dev_layout_text(&cos->layout).text, 2 * pairs, size);
    *out = *in;
    dev_layout_t tokens = *in;
    tokens.rank -= 2;
    if (positions.layout.dtype) {
        DEV_TRY(dev_require_rank(&cos->layout, "cos", 2, err));
        return broadcast(&positions, "positions", &tokens, in, err);
    }
    tokens.shape[tokens.rank++] = pairs;
    DEV_TRY(broadcast(cos, "cos", &tokens, in, err));
    return broadcast(sin, "sin", &tokens, in, err);
}

/* As few rows of `sin` are read as of `cos`, which bounds the positions. */
static double cost(const dev_op_t *op, double *bytes)
{
    bytes[DEV_ROPE_SIN] = bytes[DEV_ROPE_COS];
    return 4 * (double)dev_layout_rows(&op->out.layout) *
           (double)dev_layout_columns(&op->operands[DEV_ROPE_COS].layout);
}

static dev_status_t refuse_position(const dev_op_t *op, int64_t at, int64_t position,
                                    dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_RANGE,
                    "position %" PRId64 " is %" PRId64 ", but cos and sin have %" PRId64
                    " rows: %s",
                    at, position, op->operands[DEV_ROPE_COS].layout.shape[0],
                    position < 0 ? "positions count from 0" : "give longer tables");
}

const dev_op_def_t dev_op_rope = {
    DEV_OP_ROPE,
    "rope",
    "out = in, with pairs of each head's elements turned by their token's cos and sin",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_FLOAT_TYPES), DEV_STRIDES_ROWS,
                  .may_alias = 1 << DEV_ROPE_IN, .type_of = DEV_ROPE_IN},
                 {"in", DEV_INPUT(DEV_FLOAT_TYPES), DEV_STRIDES_ROWS},
                 {"cos", DEV_INPUT(DEV_FLOAT_TYPES), DEV_STRIDES_ROWS},
                 {"sin", DEV_INPUT(DEV_FLOAT_TYPES), DEV_STRIDES_ROWS, .type_of = DEV_ROPE_COS},
                 {"positions", DEV_BOUNDED(DEV_ROLE_INDICES, DEV_ROPE_COS, 0), .optional = true}),
    DEV_PARAMS({"pairing", DEV_CHOICE("halves", "interleaved")}),
    .infer = infer,
    .cost = cost,
    .least_work = dev_layer_least_work,
    .refuse_index = refuse_position,
};
