/* The routes of the ops that move or map elements. */
#include <math.h>

#include "kernels/reference/host.h"
#include "proto/ops/defs/pointwise.h"
#include "server/backends/ascend/operators.h"
#include "server/backends/ascend/route.h"

static array_t flat(array_t dense)
{
    return array_reshape(dense, SHAPE(array_elements(dense)));
}

/* ---- Copy, fill and cast --------------------------------------------------------------------- */

/* By their bytes. Elements move as these, which keeps every bit. */
static const acl_type_t integers[] = {[1] = ACL_U8, [2] = ACL_I16, [4] = ACL_I32, [8] = ACL_I64};

/* An array has only the last few dimensions, so this walks any that come before those. */
static void store_strided(npu_t *npu, const dev_operand_t *in, const dev_operand_t *out)
{
    const dev_layout_t *layout = &out->layout;
    int64_t element = (int64_t)dev_row_bytes(layout->dtype, 1), inner = 1;
    array_t from = {.type = integers[element],
                    .shape.rank = (int)DEV_MIN(layout->rank, ARRAY_MAX_RANK)},
            to = from;
    for (int axis = 0; axis < to.shape.rank; axis++) {
        uint32_t dimension = layout->rank - (uint32_t)(to.shape.rank - axis);
        inner *= from.shape.dims[axis] = to.shape.dims[axis] = layout->shape[dimension];
        from.strides[axis] = dev_operand_stride(in, dimension);
        to.strides[axis] = dev_operand_stride(out, dimension);
    }
    for (int64_t at = 0; at < dev_layout_elements(layout) && !npu_failed(npu); at += inner) {
        int64_t columns = dev_layout_columns(layout);
        from.address = (uintptr_t)dev_operand_at(in, at / columns, 0);
        to.address = (uintptr_t)dev_operand_at(out, at / columns, 0);
        nn_store(npu, from, to);
    }
}

static void copy(npu_t *npu, const dev_op_t *op)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    if (dev_op_is_dense(op))
        nn_store(npu, flat(array_of_bytes(in)), flat(array_of_bytes(&op->out)));
    else
        store_strided(npu, in, &op->out);
    if (in->scales)
        nn_store(npu, flat(array_of_scale_bytes(in)), flat(array_of_scale_bytes(&op->out)));
}

/* The value is rounded here and sent as an integer, since the operator would round it twice. A
 * strided output gets a broadcast copy of one element. */
static void fill(npu_t *npu, const dev_op_t *op)
{
    int64_t bits = 0;
    dev_operand_t element = {.layout = {.dtype = op->out.layout.dtype}, .data = &bits};
    dev_operand_set(&element, 0, 0, op->params[0].real);
    acl_type_t type = integers[dev_row_bytes(element.layout.dtype, 1)];
    array_t filled = op->out.strided ? scratch_array(npu, type, SHAPE(1))
                                     : array_retype(flat(array_of(&op->out)), type);
    nn_fill_bits(npu, bits, filled);
    if (op->out.strided)
        store_strided(npu, &(dev_operand_t){op->out.layout, array_pointer(filled), .strided = true},
                      &op->out);
}

static void cast(npu_t *npu, const dev_op_t *op)
{
    nn_store(npu, flat(array_of(&op->in[DEV_IN_SOURCE])), flat(array_of(&op->out)));
}

static bool takes_cast(const route_t *route, const dev_op_t *op)
{
    (void)route;
    return dev_cast_is_dense_floats(op);
}

const route_t copy_routes[] = {{copy, .main = ACLNN_InplaceCopy}, {.run = NULL}};
const route_t fill_routes[] = {{fill, .main = ACLNN_InplaceFillScalar}, {.run = NULL}};
const route_t cast_routes[] = {{cast, takes_cast, .main = ACLNN_Cast}, {.run = NULL}};

/* ---- Activations ----------------------------------------------------------------------------- */

/* Half 0 is the gates of `in`, and half 1 is the values. */
static array_t half_of(npu_t *npu, array_t in, dev_gate_t gate, int64_t half)
{
    int64_t rows = in.shape.dims[0], columns = in.shape.dims[1] / 2;
    array_t view = gate == DEV_GATE_SPLIT
                       ? array_slice(in, 1, half * columns, columns)
                       : array_pick(array_reshape(in, SHAPE(rows, columns, 2)), 2, half);
    return nn_cast(npu, view, ACL_F32);
}

static array_t activated(npu_t *npu, dev_activation_t function, array_t in)
{
    array_t out = scratch_array(npu, in.type, in.shape);
    nn_activate(npu, function, in, out);
    return out;
}

static array_t gated(npu_t *npu, const dev_activate_args_t *args, array_t in)
{
    array_t gates = half_of(npu, in, args->gate, 0), values = half_of(npu, in, args->gate, 1);
    if (args->function != DEV_SWIGLU_CLAMPED)
        return nn_multiply(npu, activated(npu, args->function, gates), values);
    gates = nn_clamp(npu, gates, -INFINITY, args->limit);
    gates =
        nn_multiply(npu, gates, activated(npu, args->function, nn_times(npu, gates, args->alpha)));
    values = nn_plus(npu, nn_clamp(npu, values, -args->limit, args->limit), 1);
    return nn_multiply(npu, gates, values);
}

/* Whatever takes more than one operator is done in f32, so that the result rounds once. */
static void activate(npu_t *npu, const dev_op_t *op)
{
    const dev_activate_args_t *args = &op->args.activate;
    array_t in = array_of(&op->in[DEV_IN_SOURCE]), out = array_of(&op->out);
    if (args->gate != DEV_GATE_NONE) {
        for (chunk_t chunk = {0}; chunk_next(npu, &chunk, in.shape.dims[0], in.shape.dims[1]);)
            nn_store(npu, gated(npu, args, chunk_of(in, chunk)), chunk_of(out, chunk));
    } else if (in.type == out.type) {
        nn_activate(npu, args->function, flat(in), flat(out));
    } else {
        for (chunk_t chunk = {0}; chunk_next(npu, &chunk, array_elements(in), 1);) {
            array_t wide = nn_cast(npu, chunk_of(flat(in), chunk), ACL_F32);
            nn_store(npu, activated(npu, args->function, wide), chunk_of(flat(out), chunk));
        }
    }
}

static bool has_function(const route_t *route, const dev_op_t *op)
{
    static const acl_operator_t operators[] = {
        [DEV_RELU] = ACLNN_Relu,
        [DEV_GELU] = ACLNN_GeluV2,
        [DEV_GELU_TANH] = ACLNN_GeluV2,
        [DEV_SILU] = ACLNN_Silu,
        [DEV_SWIGLU_CLAMPED] = ACLNN_Sigmoid,
    };
    return operators[op->args.activate.function] == route->main;
}

const route_t activate_routes[] = {
    {activate, has_function, .main = ACLNN_Relu, .approximate = true},
    {activate, has_function, .main = ACLNN_GeluV2, .approximate = true},
    {activate, has_function, .main = ACLNN_Silu, .approximate = true},
    {activate, has_function, .main = ACLNN_Sigmoid, .approximate = true},
    {.run = NULL},
};

/* ---- Rows by index --------------------------------------------------------------------------- */

static void gather(npu_t *npu, const dev_op_t *op)
{
    const dev_operand_t *in = &op->in[DEV_IN_SOURCE];
    array_t indices = flat(array_of(&op->in[DEV_IN_INDICES]));
    nn_select(npu, array_of_bytes(in), indices, array_of_bytes(&op->out));
    if (in->scales)
        nn_select(npu, array_of_scale_bytes(in), indices, array_of_scale_bytes(&op->out));
}

static void sum(npu_t *npu, const dev_op_t *op)
{
    array_t in = array_of(&op->in[DEV_IN_SOURCE]), out = array_of(&op->out);
    array_t indices = array_of(&op->in[DEV_IN_INDICES]);
    array_t weights = array_of(&op->in[DEV_IN_WEIGHTS]);
    int64_t terms = indices.shape.dims[1], columns = out.shape.dims[1];
    if (terms == 0) {
        nn_zero(npu, out);
        return;
    }
    for (chunk_t chunk = {0}; chunk_next(npu, &chunk, out.shape.dims[0], terms * columns);) {
        array_t rows = scratch_array(npu, in.type, SHAPE(chunk.count * terms, columns));
        nn_select(npu, in, flat(chunk_of(indices, chunk)), rows);
        rows = array_reshape(nn_cast(npu, rows, ACL_F32), SHAPE(chunk.count, terms, columns));
        array_t factors = nn_cast(npu, chunk_of(weights, chunk), ACL_F32);
        nn_multiply_into(npu, rows, array_reshape(factors, SHAPE(chunk.count, terms, 1)), rows);
        nn_store(npu, array_pick(nn_sum(npu, rows, 1), 1, 0), chunk_of(out, chunk));
    }
}

static bool keeps_type(const route_t *route, const dev_op_t *op)
{
    (void)route;
    return op->in[DEV_IN_SOURCE].layout.dtype == op->out.layout.dtype;
}

const route_t gather_routes[] = {{gather, keeps_type, .main = ACLNN_IndexSelect}, {.run = NULL}};
const route_t sum_routes[] = {{sum, .main = ACLNN_ReduceSum}, {.run = NULL}};
