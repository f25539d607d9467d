#include "client/devctl/commands/bench/block.h"

#include <math.h>
#include <string.h>

#include "client/devctl/job/room.h"
#include "kernels/reference/host.h"

#define FOR_EACH_TENSOR(i, block) for (size_t i = 1; (i) < (block)->tensor_count; (i)++)

/* ---- The two blocks ---- */

static size_t add_tensor(ctl_block_t *block, unsigned role, dev_layout_t layout)
{
    block->tensors[block->tensor_count].host.layout = layout;
    block->tensors[block->tensor_count].role = role;
    return block->tensor_count++;
}

/* Returns its output, [rows, columns]. */
static size_t add_op(ctl_block_t *block, dev_op_t op, const size_t in[DEV_MAX_INPUTS], int64_t rows,
                     int64_t columns)
{
    size_t at = block->op_count++;
    block->ops[at].op = op;
    memcpy(block->ops[at].in, in, sizeof block->ops[at].in);
    return block->ops[at].out =
               add_tensor(block, CTL_RESULT, (dev_layout_t){block->spec.dtype, 2, {rows, columns}});
}

/* A linear layer, or with `counts` one for each expert. */
static size_t add_linear(ctl_block_t *block, size_t in, int64_t outputs)
{
    const ctl_block_spec_t *spec = &block->spec;
    const int64_t *shape = block->tensors[in].host.layout.shape;
    dev_dtype_t dtype = spec->weight_dtype == DEV_INT8 ? DEV_QINT8 : spec->weight_dtype;
    size_t weights =
        add_tensor(block, CTL_WEIGHT,
                   spec->experts ? (dev_layout_t){dtype, 3, {spec->experts, outputs, shape[1]}}
                                 : (dev_layout_t){dtype, 2, {outputs, shape[1]}});
    dev_op_t op = {spec->experts ? DEV_OP_GROUPED_MATMUL : DEV_OP_MATMUL, .params = {{0}, {1}}};
    return add_op(block, op, (size_t[DEV_MAX_INPUTS]){in, weights, 0, block->counts}, shape[0],
                  outputs);
}

static size_t add_mlp(ctl_block_t *block, size_t in, dev_activation_t function, dev_gate_t gate)
{
    const ctl_block_spec_t *spec = &block->spec;
    size_t wide = add_linear(block, in, 2 * spec->inner);
    size_t gated = add_op(block, (dev_op_t){DEV_OP_ACTIVATE, .params = {{function}, {gate}}},
                          (size_t[DEV_MAX_INPUTS]){wide}, block->tensors[in].host.layout.shape[0],
                          spec->inner);
    return add_linear(block, gated, spec->hidden);
}

/* As in gpt-oss, with the router left to the host. */
static void add_mixture(ctl_block_t *block, size_t in)
{
    const ctl_block_spec_t *spec = &block->spec;
    int64_t rows = spec->tokens * spec->top;
    dev_layout_t choices = {DEV_INT64, 2, {spec->tokens, spec->top}};
    block->order = add_tensor(block, CTL_STEP_INPUT, (dev_layout_t){DEV_INT64, 1, {rows}});
    block->counts =
        add_tensor(block, CTL_STEP_INPUT, (dev_layout_t){DEV_INT64, 1, {spec->experts}});
    block->places = add_tensor(block, CTL_STEP_INPUT, choices);
    choices.dtype = DEV_F32;
    size_t shares = add_tensor(block, CTL_STEP_INPUT, choices);
    size_t sorted = add_op(block, (dev_op_t){.code = DEV_OP_GATHER_ROWS},
                           (size_t[DEV_MAX_INPUTS]){in, block->order}, rows, spec->hidden);
    size_t results = add_mlp(block, sorted, DEV_SWIGLU_CLAMPED, DEV_GATE_INTERLEAVED);
    add_op(block, (dev_op_t){.code = DEV_OP_SUM_ROWS},
           (size_t[DEV_MAX_INPUTS]){results, block->places, shares}, spec->tokens, spec->hidden);
}

/* Each step sends each token to other experts, so that no step finds its weights in a cache. */
static void route(ctl_block_t *block)
{
    const ctl_block_spec_t *spec = &block->spec;
    int64_t *order = block->tensors[block->order].host.data;
    int64_t *counts = block->tensors[block->counts].host.data;
    int64_t *places = block->tensors[block->places].host.data;
    int64_t rows = spec->tokens * spec->top;
    dev_random_t random = {spec->seed + block->steps};
    memset(counts, 0, (size_t)spec->experts * sizeof *counts);
    for (int64_t token = 0; token < spec->tokens; token++) {
        int64_t first = dev_random_below(&random, spec->experts);
        for (int64_t j = 0; j < spec->top; j++)
            counts[places[token * spec->top + j] = (first + j) % spec->experts]++;
    }
    /* A counting sort: each count becomes its expert's end, then its start, then itself again. */
    for (int64_t e = 1; e < spec->experts; e++)
        counts[e] += counts[e - 1];
    for (int64_t i = rows; i-- > 0;)
        order[places[i] = --counts[places[i]]] = i / spec->top;
    for (int64_t e = 0; e < spec->experts; e++)
        counts[e] = (e + 1 < spec->experts ? counts[e + 1] : rows) - counts[e];
}

/* ---- Both sides ---- */

/* The op with its operands as the host has them, and its tensors. */
static dev_op_t bind_op(const ctl_block_t *block, size_t at, ctl_tensors_t *out_tensors)
{
    dev_op_t op = block->ops[at].op;
    for (int i = 0; i < DEV_MAX_INPUTS; i++) {
        op.in[i] = block->tensors[block->ops[at].in[i]].host;
        out_tensors->in[i] = block->tensors[block->ops[at].in[i]].device;
    }
    op.out = block->tensors[block->ops[at].out].host;
    out_tensors->out = block->tensors[block->ops[at].out].device;
    return op;
}

static dev_status_t check(ctl_block_t *block, uint64_t *out_bytes, uint64_t *out_scratch,
                          dev_error_t *err)
{
    FOR_EACH_TENSOR (i, block) {
        DEV_TRY(dev_layout_check(&block->tensors[i].host.layout, err));
        *out_bytes += dev_layout_bytes(&block->tensors[i].host.layout);
    }
    for (size_t i = 0; i < block->op_count; i++) {
        ctl_tensors_t unused;
        block->ops[i].op = bind_op(block, i, &unused);
        DEV_TRY(dev_op_check(&block->ops[i].op, err));
        *out_scratch = DEV_MAX(*out_scratch, dev_verify_quickly_bytes(&block->ops[i].op));
    }
    return DEV_OK;
}

/* The weights are of unit size, so small inputs keep the sums in the range of f16. */
static void shrink(const dev_operand_t *in)
{
    int64_t columns = dev_layout_columns(&in->layout);
    double scale = 0.25 / sqrt((double)columns);
    for (int64_t row = 0; row < dev_layout_rows(&in->layout); row++)
        for (int64_t column = 0; column < columns; column++)
            dev_operand_set(in, row, column, scale * dev_operand_get(in, row, column));
}

static dev_status_t fill(ctl_block_t *block, dev_error_t *err)
{
    dev_random_t random = {block->spec.seed};
    FOR_EACH_TENSOR (i, block)
        CTL_TRY(dev_tensor_create(block->session, &block->tensors[i].host.layout,
                                  &block->tensors[i].device),
                err);
    CTL_TRY(dev_session_wait(block->session), err);
    FOR_EACH_TENSOR (i, block) {
        dev_operand_t *host = &block->tensors[i].host;
        dev_layout_t layout = host->layout;
        DEV_TRY(dev_operand_alloc(&layout, host, err));
        dev_operand_randomize(host, &random);
        DEV_TRY(ctl_remote_write(block->session, block->tensors[i].device, host, err));
    }
    shrink(&block->tensors[1].host);
    return DEV_OK;
}

static dev_status_t record(ctl_block_t *block, dev_error_t *err)
{
    CTL_TRY(dev_graph_begin(block->session), err);
    for (size_t i = 0; i < block->op_count; i++) {
        ctl_tensors_t tensors;
        dev_op_t op = bind_op(block, i, &tensors);
        DEV_TRY(ctl_remote_queue(block->session, &op, &tensors, err));
    }
    return ctl_call(dev_graph_end(block->session, NULL, 0, &block->graph), err);
}

dev_status_t ctl_block_open(ctl_block_t *block, ctl_target_t *target, const ctl_block_spec_t *spec,
                            dev_error_t *err)
{
    *block = (ctl_block_t){.spec = *spec, .tensor_count = 1};
    size_t in = add_tensor(block, CTL_STEP_INPUT,
                           (dev_layout_t){spec->dtype, 2, {spec->tokens, spec->hidden}});
    if (spec->experts)
        add_mixture(block, in);
    else
        add_mlp(block, in, DEV_SILU, DEV_GATE_SPLIT);
    uint64_t bytes = 0, scratch = 0;
    if (check(block, &bytes, &scratch, err) != DEV_OK)
        return err->status = DEV_ERR_INVALID;
    DEV_TRY(ctl_target_session(target, &block->session, err));
    DEV_TRY(ctl_room_check(block->session, bytes, bytes + scratch, err));
    DEV_TRY(fill(block, err));
    return record(block, err);
}

void ctl_block_close(ctl_block_t *block)
{
    if (!block->session)
        return;
    dev_graph_free(block->session, &block->graph);
    FOR_EACH_TENSOR (i, block) {
        dev_tensor_free(block->session, &block->tensors[i].device);
        dev_operand_free(&block->tensors[i].host);
    }
}

dev_status_t ctl_block_start_step(ctl_block_t *block, dev_error_t *err)
{
    if (block->spec.experts)
        route(block);
    block->steps++;
    FOR_EACH_TENSOR (i, block)
        if (block->tensors[i].role == CTL_STEP_INPUT)
            DEV_TRY(ctl_remote_write(block->session, block->tensors[i].device,
                                     &block->tensors[i].host, err));
    return ctl_call(dev_graph_run(block->session, block->graph, NULL, 0), err);
}

static dev_status_t fetch(ctl_block_t *block, size_t tensor, dev_error_t *err)
{
    return ctl_remote_read(block->session, block->tensors[tensor].device,
                           &block->tensors[tensor].host, err);
}

dev_status_t ctl_block_finish_step(ctl_block_t *block, dev_error_t *err)
{
    return fetch(block, block->tensor_count - 1, err);
}

/* The last op is verified by what the step itself read. */
dev_status_t ctl_block_verify(ctl_block_t *block, dev_verdict_t *out_verdict, dev_error_t *err)
{
    out_verdict->passed = true;
    for (size_t i = 0; i < block->op_count && out_verdict->passed; i++) {
        ctl_tensors_t unused;
        if (i + 1 < block->op_count)
            DEV_TRY(fetch(block, block->ops[i].out, err));
        dev_op_t op = bind_op(block, i, &unused);
        DEV_TRY(dev_verify_quickly(&op, block->spec.seed, out_verdict, err));
    }
    return DEV_OK;
}
