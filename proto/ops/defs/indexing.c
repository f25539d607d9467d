/* Gather and scatter, along any dimension. */
#include "proto/ops/defs/indexing.h"

#include <inttypes.h>

static int64_t bound(const dev_op_t *op, unsigned operand)
{
    (void)operand;
    return op->in[DEV_IN_SOURCE].layout.shape[dev_op_dimension(op, DEV_INDEXING_DIMENSION)];
}

/* As much is read as is written, which for a scatter in place is no more than its values. */
static double cost(const dev_op_t *op, double *bytes)
{
    if (op->in_place)
        bytes[0] = DEV_MIN(bytes[0], bytes[1 + DEV_IN_VALUES]);
    bytes[1 + DEV_IN_SOURCE] = bytes[0];
    return 0;
}

/* How many pieces move. The last dimensions make one piece, as long as they share an index. */
static double count_pieces(const dev_op_t *op, const dev_layout_t *moves)
{
    const dev_layout_t *indices = &op->in[DEV_IN_INDICES].layout;
    const uint32_t along = dev_op_dimension(op, DEV_INDEXING_DIMENSION);
    dev_layout_t pieces = *moves;
    while (pieces.rank > along + 1 && indices->shape[pieces.rank - 1] == 1)
        pieces.rank--;
    return (double)dev_layout_elements(&pieces);
}

/* The shape of the moves: that of the indices along the dimension, and else the broadcast one. */
static dev_status_t infer_moves(const dev_op_t *op, bool broadcasts_in, dev_layout_t *out_moves,
                                dev_error_t *err)
{
    const dev_layout_t *in = &op->in[DEV_IN_SOURCE].layout;
    const dev_layout_t *indices = &op->in[DEV_IN_INDICES].layout;
    uint32_t along;
    DEV_TRY(
        dev_require_dimension(in, "in", op->params[DEV_INDEXING_DIMENSION].integer, &along, err));
    DEV_TRY(dev_require_rank(indices, "indices", in->rank, err));
    *out_moves = *in;
    for (uint32_t i = 0; i < in->rank; i++) {
        if (i == along || (broadcasts_in && in->shape[i] == 1))
            out_moves->shape[i] = indices->shape[i];
        else if (indices->shape[i] != in->shape[i] && indices->shape[i] != 1)
            return dev_fail(err, DEV_ERR_SHAPE,
                            "in is %s and indices is %s, but dimension %" PRIu32
                            " of indices must be that of in, or 1: only dimension %" PRIu32
                            " is indexed",
                            dev_layout_text(in).text, dev_layout_text(indices).text, i, along);
    }
    return dev_layout_check(out_moves, err);
}

/* The indices keep their own shape in the op, so that they stay dense and each is checked once. */
static dev_moves_t moves_of(const dev_op_t *op, const dev_operand_t *table,
                            const dev_operand_t *listed, const dev_layout_t *shape)
{
    const uint32_t along = dev_op_dimension(op, DEV_INDEXING_DIMENSION);
    dev_moves_t moves = {*table, *listed, op->in[DEV_IN_INDICES], dev_operand_stride(table, along)};
    for (uint32_t i = 0; i < shape->rank; i++)
        moves.table.strides[i] =
            i == along || table->layout.shape[i] == 1 ? 0 : dev_operand_stride(table, i);
    moves.table.layout = dev_layout_as(table->layout.dtype, shape);
    moves.table.strided = dev_layout_is_strided(shape, moves.table.strides);
    dev_operand_broadcast(&moves.listed, shape);
    dev_operand_broadcast(&moves.indices, shape);
    return moves;
}

dev_moves_t dev_gather_moves(const dev_op_t *op)
{
    return moves_of(op, &op->in[DEV_IN_SOURCE], &op->out, &op->out.layout);
}

static dev_status_t infer_gather(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    return infer_moves(op, true, out, err);
}

static double gather_least_work(const dev_op_t *op)
{
    return DEV_MISS_WORK * count_pieces(op, &op->out.layout);
}

const dev_op_def_t dev_op_gather = {
    DEV_OP_GATHER,
    "gather",
    "out[..., i, ...] = in[..., indices[..., i, ...], ...], along a dimension",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_PLAIN_TYPES), .type_of = 1},
                 {"in", DEV_INPUT(DEV_PLAIN_TYPES), DEV_STRIDES_ANY},
                 {"indices", DEV_BOUNDED(DEV_ROLE_INDICES, 1, 0)}),
    DEV_PARAMS({"dimension", .kind = DEV_PARAM_INTEGER}),
    .infer = infer_gather,
    .cost = cost,
    .least_work = gather_least_work,
    .bound = bound,
};

dev_moves_t dev_scatter_moves(const dev_op_t *op)
{
    const dev_operand_t *values = &op->in[DEV_IN_VALUES];
    return moves_of(op, &op->out, values, &values->layout);
}

static dev_status_t infer_scatter(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    dev_operand_t *values = &op->in[DEV_IN_VALUES];
    dev_layout_t moves;
    DEV_TRY(infer_moves(op, false, &moves, err));
    if (!dev_operand_broadcast(values, &moves))
        return dev_fail(err, DEV_ERR_SHAPE, "values is %s, but must broadcast to %s",
                        dev_layout_text(&values->layout).text, dev_layout_text(&moves).text);
    *out = op->in[DEV_IN_SOURCE].layout;
    /* The device skips an op whose output is empty, and so would not refuse these indices. */
    if (dev_layout_elements(out) == 0 && dev_layout_elements(&moves) > 0)
        return dev_fail(err, DEV_ERR_RANGE, "in is %s, which has no place for an index to name",
                        dev_layout_text(out).text);
    return DEV_OK;
}

static double scatter_least_work(const dev_op_t *op)
{
    return dev_scattered_work(count_pieces(op, &op->in[DEV_IN_VALUES].layout), &op->out);
}

const dev_op_def_t dev_op_scatter = {
    DEV_OP_SCATTER,
    "scatter",
    "out = in, but out[..., indices[..., i, ...], ...] = values[..., i, ...], along a dimension",
    DEV_OPERANDS(
        {"out", DEV_OUTPUT(DEV_PLAIN_TYPES), DEV_STRIDES_ANY, .may_alias = 1 << 1, .type_of = 1},
        {"in", DEV_INPUT(DEV_PLAIN_TYPES), DEV_STRIDES_ANY},
        {"indices", DEV_BOUNDED(DEV_ROLE_INDICES, 1, 0)},
        {"values", DEV_INPUT(DEV_PLAIN_TYPES), DEV_STRIDES_ANY, .type_of = 1}),
    DEV_PARAMS({"dimension", .kind = DEV_PARAM_INTEGER}, {"accumulate", DEV_FLAG}),
    .infer = infer_scatter,
    .cost = cost,
    .least_work = scatter_least_work,
    .bound = bound,
};
